"""The data stages of a study on a user's own files, run without DVC."""

import json
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from pipeline.commands import configure, corpus, stage
from pipeline.config.params import load_study
from pipeline.layout import Layout
from pipeline.stages.pool import tokens_available
from shadows_core.errors import InputError

SETTINGS = [
    *("preset=smoke", "training.steps=8", "source=files", "source.paths=[texts]"),
    *("source.out_of_domain=[]", "source.domain_field=_file", "~conditions.aligned"),
]


def write_texts(path, seed):
    words = np.random.default_rng(seed).choice(
        ["red", "fox", "runs", "far", "at", "dawn"], (99, 40)
    )
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps({"text": " ".join(row)}) + "\n" for row in words))


@pytest.fixture
def study(make_study, monkeypatch):
    root = make_study().root
    monkeypatch.chdir(root)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    write_texts(root / "texts" / "a.jsonl", 0)
    write_texts(root / "texts" / "b.jsonl", 1)
    configure.command(SETTINGS)
    yield Layout(root)
    sys.modules.pop("my_ops", None)


def specs(layout):
    stage.command("resolve")
    paths = layout.specs.rglob("*.json")
    return {path.relative_to(layout.specs).as_posix(): path.read_bytes() for path in paths}


def changed(before, after):
    return {name for name in before if after[name] != before[name]} - {
        "compare.json",
        "report.json",
        "runtime.json",  # no stage depends on it
    }


def test_an_edit_outdates_the_stages_that_read_the_file_and_no_other(study):
    write_texts(study.root / "extra.jsonl", 2)
    (study.root / "my_ops.py").write_text("def keep(document):\n    return True\n")
    start = specs(study)
    configure.command(
        [
            "+conditions.mixed={data:[{op:mix,source:{paths:[extra.jsonl]},share:0.5}]}",
            "+conditions.mine={data:[{op:my_ops.keep}]}",
        ]
    )
    before = specs(study)
    assert not changed(start, before)

    write_texts(study.root / "extra.jsonl", 3)
    (study.root / "my_ops.py").write_text("def keep(document):\n    return 'a' in document.text\n")
    after = specs(study)
    assert {name for name in changed(before, after) if name.startswith(("corpus", "pool"))} == {
        "corpus/mixed-0.json",
        "corpus/mine-0.json",
    }
    write_texts(study.root / "texts" / "c.jsonl", 4)
    assert "pool.json" in changed(after, specs(study))


def test_a_run_s_text_is_shown_and_exported(study):
    assert not tokens_available(load_study(study)).exact
    for name in ("resolve", "pool", "overlap"):
        stage.command(name)
    stage.command("corpus", "repetition", 0)
    available = tokens_available(load_study(study))
    assert available.exact and available.tokens == np.load(study.pool / "token_counts.npy").sum()

    def run(*words):
        return CliRunner().invoke(corpus.app, words, catch_exceptions=False).stdout

    run("export", "repetition", "--out", "out.jsonl")
    rows = [json.loads(line) for line in (study.root / "out.jsonl").read_text().splitlines()]
    steps = [json.loads(run("show", "repetition", "--step", str(n), "--json")) for n in range(8)]
    shown = "".join(text for step in steps for text in step)
    assert shown.startswith(f"<|endoftext|>{rows[0]['text']}<|endoftext|>")
    assert shown.replace("<|endoftext|>", "") == "".join(row["text"] for row in rows)
    assert {row["domain"] for row in rows} == {"a", "b"}
    with pytest.raises(InputError, match='Did you mean "repetition"'):
        run("show", "repetiton")
    stage.command("instructions")
    stage.command("corpus", "duplicated", 0)
    with pytest.raises(InputError, match=r"duplicated is a follow-up.*prompts\.csv"):
        run("show", "duplicated")


def test_a_wrong_name_is_refused_before_any_stage_runs(study):
    refusals = {
        "source.paths=[nowhere/*.csv]": "source.paths: no file matches",
        "decontamination.keep=[fact]": 'Did you mean "facts"',
        "+conditions.a={data:[{op:align,benchmark:fact,share:0.1}]}": 'Did you mean "facts"',
    }
    for override, message in refusals.items():
        with pytest.raises(InputError, match=message):
            configure.command([override])
