"""A result is recorded under the inputs that made it. The stages run in this process."""

import json
import random
import shutil
from types import SimpleNamespace

import pandas as pd
import pytest

import benchmark_shadows as shadows
from data_interventions.config import Source
from data_interventions.sources.files import Files
from data_interventions.sources.hub import Stream
from pipeline.config.params import load_study
from pipeline.execution.stage import execute
from pipeline.layout import Layout, Run
from pipeline.stages import specs
from pipeline.stages.resolve import resolve, write_specs
from shadows_core.errors import InputError
from shadows_core.hub import model_folder

MINE = Run("mine", 0)
DROPS = "def keep(document):\n    return document.domain != {!r}\n"


def write_texts(path, seed=0):
    chance = random.Random(seed)
    words = ["".join(chance.choices("abdegiklmnoprstu", k=5)) for _ in range(200)]
    rows = ({"text": " ".join(chance.choices(words, k=30)), "domain": d} for d in "abc" * 100)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def submit(layout):
    with layout.entered():
        study = load_study(layout)
        write_specs(study, resolve(study))


def run(layout, stage, one=None):
    with layout.entered():
        execute(layout, stage, one)


def domains(layout):
    """Those that the corpus of `mine` has after a `dvc repro`."""
    submit(layout)
    if specs.last_executed(layout, "corpus", MINE) != specs.read_spec(layout, "corpus", MINE):
        run(layout, "corpus", MINE)
    table = pd.read_csv(layout.proof(MINE) / "domains.csv").query("part == 'window' and share > 0")
    return "".join(sorted(table.domain))


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    study = shadows.Study.create(tmp_path_factory.mktemp("inputs") / "study", blank=True)
    write_texts(study.root / "texts.jsonl")
    (study.root / "quiz.csv").write_text("question,answer\nWho wrote it all down?,Nobody\n")
    study.configure(
        *("preset=smoke", "source=files", "source.paths=[texts.jsonl]", "source.out_of_domain=[]"),
        *("source.domain_field=domain", "pool.tokenizer.vocab_size=300", "training.steps=4"),
        "+benchmarks.quiz={path:quiz.csv}",
    )
    submit(layout := Layout(study.root))
    for stage in ("pool", "tasks", "overlap"):
        run(layout, stage)
    return layout


@pytest.fixture
def layout(prepared, tmp_path):
    return Layout(shutil.copytree(prepared.root, tmp_path / "study"))


def declare(layout, code, operation="{op:own.keep}"):
    (layout.root / "own.py").write_text(code)
    shadows.Study(layout.root).configure(f"+conditions.mine={{data:[{operation}]}}")


def test_an_operation_that_is_edited_in_the_queue_is_refused_by_name(layout):
    declare(layout, DROPS.format("a"))
    submit(layout)
    (layout.root / "own.py").write_text(DROPS.format("b"))
    with pytest.raises(InputError, match=r"conditions.mine.data.0 \(own.keep\).*own.py"):
        run(layout, "corpus", MINE)
    assert not layout.view(MINE).exists()
    (layout.root / "own.py").write_text(DROPS.format("a"))
    assert domains(layout) == "bc"


@pytest.mark.parametrize(
    ("stage", "name", "words"),
    [
        ("pool", "texts.jsonl", "source.*texts.jsonl"),
        ("tasks", "quiz.csv", "benchmarks.quiz.*quiz.csv"),
    ],
)
def test_a_file_that_is_edited_in_the_queue_is_refused_by_name(layout, stage, name, words):
    submit(layout)
    lines = (layout.root / name).read_text().splitlines(keepends=True)
    (layout.root / name).write_text("".join([*lines, lines[-1]]))
    with pytest.raises(InputError, match=words):
        run(layout, stage)


def test_a_source_file_that_appears_during_the_work_leaves_no_pool(layout, monkeypatch):
    from data_interventions.pool import build

    shadows.Study(layout.root).configure("source.paths=['*.jsonl']")
    submit(layout)
    assemble = build.assemble
    monkeypatch.setattr(
        build,
        "assemble",
        lambda *a, **k: [write_texts(layout.root / "new.jsonl"), assemble(*a, **k)],
    )
    with pytest.raises(InputError, match=r"new\.jsonl"):
        run(layout, "pool")
    assert not layout.pool.exists()


@pytest.mark.parametrize("setting", ["", ",path:drop.txt"], ids=["opened", "named"])
def test_an_edit_that_is_undone_during_the_work_leaves_nothing_in_the_cache(layout, setting):
    """The function has a child process edit the file, as a user would meanwhile."""
    code = """
import os

def keep(document, path=None):
    if os.path.exists(".armed"):
        open(path or "dr" + "op.txt").close()
        os.system("rm .armed; printf b > drop.txt; touch -d 2001-01-01 drop.txt")
    return document.domain != open(path or "dr" + "op.txt").read()
"""
    (layout.root / "drop.txt").write_text("a")
    (layout.root / ".armed").touch()
    declare(layout, code, f"{{op:own.keep{setting}}}")
    with pytest.raises(InputError, match=r"drop\.txt changed while it was in use"):
        domains(layout)
    (layout.root / "drop.txt").write_text("a")
    assert domains(layout) == "bc"


OPENING = {
    "at import": (
        "D = open('dr' + 'op.txt').read()\ndef keep(d): return d.domain != D",
        "op:own.keep",
    ),
    "when called": (
        "def keep(d): return float(d.domain != open('dr' + 'op.txt').read())",
        "op:filter,function:own.keep,min:1",
    ),
    "without Python": (
        "import pyarrow as pa\n"
        "def keep(d): return d.domain != chr(pa.OSFile('drop.txt').read()[0])",
        "op:own.keep",
    ),
    "in a class": (
        "import dataclasses\n@dataclasses.dataclass(frozen=True)\nclass Keep:\n"
        "  def apply(self, draw, context):\n"
        "    return draw[context.domains(draw) != open('dr' + 'op.txt').read()]",
        "op:own.Keep",
    ),
}


@pytest.mark.parametrize("how", OPENING)
def test_an_edit_to_a_file_that_an_operation_opens_rebuilds_its_corpus(layout, how):
    (path := layout.root / "drop.txt").write_text("a")
    declare(layout, OPENING[how][0], f"{{{OPENING[how][1]}}}")
    submit(layout)
    first = specs.read_spec(layout, "corpus", MINE)
    assert domains(layout) == "bc"
    submit(layout)
    assert specs.read_spec(layout, "corpus", MINE) == first  # finding the file outdated nothing
    shutil.rmtree(layout.root / "pins")  # as if it had not been committed
    path.write_text("b")
    assert domains(layout) == "ac"
    path.write_text("a")
    assert domains(layout) == "bc" and specs.read_spec(layout, "corpus", MINE) == first


def test_a_file_that_an_operation_writes_is_no_input(layout):
    declare(
        layout,
        "def keep(d):\n  with open('own.log', 'a') as f: f.write('.')\n  return d.domain != 'a'",
    )
    assert domains(layout) == "bc"
    first = specs.read_spec(layout, "corpus", MINE)
    for _ in range(2):
        shutil.rmtree(layout.cache / "data/measures")
        submit(layout)
        run(layout, "corpus", MINE)
    assert specs.read_spec(layout, "corpus", MINE) == first


def test_a_small_stage_looks_at_no_source_file(layout):
    declare(layout, DROPS.format("a"))
    submit(layout)
    (layout.root / "texts.jsonl").unlink()
    run(layout, "corpus", MINE)
    assert layout.view(MINE).exists()


def test_a_hub_name_stays_at_the_commit_that_the_study_first_used(layout, tmp_path, monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    repository, (old, new) = tmp_path / "hub/models--lab--scorer", ("a" * 40, "b" * 40)
    (repository / "refs").mkdir(parents=True)
    for commit in (old, new):
        (repository / "snapshots" / commit).mkdir(parents=True)
        (repository / "snapshots" / commit / "config.json").write_text("{}")
    (repository / "refs/main").write_text(old)
    with layout.entered():
        assert model_folder("lab/scorer").name == old
        (repository / "refs/main").write_text(new)
        shutil.rmtree(layout.work)  # as in a fresh clone
        assert model_folder("lab/scorer").name == old
        assert model_folder("lab/scorer", new).name == new
    assert model_folder("lab/scorer").name == new


def test_a_tag_of_a_data_set_stays_at_its_first_commit(layout, monkeypatch):
    commits, asked = iter(["a" * 40, "b" * 40]), []
    info = lambda *_, **__: SimpleNamespace(sha=next(commits))  # noqa: E731
    monkeypatch.setattr("huggingface_hub.HfApi.dataset_info", info)
    monkeypatch.setattr("datasets.load_dataset", lambda *_, **k: asked.append(k["revision"]) or [])
    with layout.entered():
        for _ in range(2):
            list(
                Stream(Source(name="us/text", revision="v1"), Files(layout.root), "").records(None)
            )
    assert asked == ["a" * 40] * 2


def test_one_of_many_source_files_that_was_other_while_it_was_read_is_read_again(
    layout, monkeypatch
):
    from data_interventions.pool.intake import Intake

    (folder := layout.root / "many").mkdir()
    for number, line in enumerate((layout.root / "texts.jsonl").read_text().splitlines()[:120]):
        (folder / f"{number}.jsonl").write_text(line)
    path, read = folder / "7.jsonl", Intake.read

    def read_while_edited(*arguments):
        content = path.read_text()
        path.write_text(json.dumps({"text": "Another text.", "domain": "edited"}))
        read(*arguments)
        path.write_text(content)

    shadows.Study(layout.root).configure("source.paths=[many]")
    submit(layout)
    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"many/7\.jsonl changed"):
        patch.setattr(Intake, "read", read_while_edited)
        run(layout, "pool")
    run(layout, "pool")
    assert "edited" not in (layout.pool / "pool.json").read_text()
