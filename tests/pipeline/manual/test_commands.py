"""Every `sh`, `console` and `python` block of the README and the manual runs, as it is written.

A page starts in a copy of the finished smoke study, among the files of programs/readers_files.py,
and its commands run in one shell, programs/reader.sh. That makes a study a toy just before it
trains. Whatever else a command needs, and each command that cannot run here, is in `NEEDS`.
"""

import os
import re
import runpy
import shlex
import socket
import subprocess
import sys
import textwrap
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import pytest
from filelock import FileLock

import pipeline

PROJECT = Path(pipeline.__file__).parent.parent
PROGRAMS = Path(__file__).parent / "programs"
PAGES = {"README": PROJECT / "README.md"} | {
    str(path.relative_to(PROJECT / "docs").with_suffix("")): path
    for path in sorted(PROJECT.glob("docs/**/*.md"))
}


@dataclass(frozen=True)
class Need:
    #: What the reader does first, in the shell.
    before: str = ""
    #: The Python that the block takes as given.
    given: str = ""
    #: Put at the command's end, mostly flags that make it small.
    add: str = ""
    #: Takes the place of the text by which the command is named.
    instead: str | None = None
    #: Why it is not run.
    not_run: str = ""
    #: The test that runs it, from this page.
    run_by: str = ""


ANEW = Need("anew")
HUB_DATA = Need(not_run="It reads a data set from the Hub, which the tests cannot reach.")
IN_A_BUCKET = Need(not_run="tests/pipeline/test_apply.py runs it on a real bucket.")
ONE_CHECK = Need(add="--only disk")  # tests/pipeline/doctor runs each check
MY_BATCHES = """
cp -r work/pool/tokenizer . && cat > "$PAGE/mine.py" <<END
import numpy as np
class MyBatches:
    def batch(self, step, rows):
        ids = np.random.default_rng(step).integers(100, size=(8, 129))[rows]
        return {"input_ids": ids[:, :-1], "targets": ids[:, 1:]}
END"""

#: By page, and then by some text that one command of it has.
NEEDS = {
    "README": {
        "make study": Need(
            not_run="It installs, and trains for 20 minutes by the commands of the next block."
        ),
        "make test": Need(not_run="It runs these tests."),
        "shadows decide --budget 40runs": Need(
            # `explain` needs two seeds, which `shrink` would take away.
            "shrink && shadows configure seeds=[0,1]",
            instead="command shadows decide --budget 6runs",
        ),
        "pip install torch": Need(not_run="It downloads gigabytes; `make install` does the same."),
        "pip install -c": Need(not_run="test_install.py installs the wheel, with no download."),
    },
    "apply": {
        **dict.fromkeys(
            ("shadows init", "shadows configure", "shadows decide", "shadows apply"), IN_A_BUCKET
        ),
        "pd.read_json": IN_A_BUCKET,
        "ApplyRecipe(": IN_A_BUCKET,
        "perf/apply.py": Need(add="--shards 1 --megabytes 1 --rounds 1"),
    },
    "benchmarks": {
        "--task gsm8k ": HUB_DATA,
        "+benchmarks.blimp": ANEW,
    },
    "branches": {"cool={start": ANEW, "study:../big": Need('anew && cp -a "$SMOKE" ../big')},
    "case-study": {"import json": ANEW, "> sample_results.json": ANEW},
    "conditions": {
        "source.domain_field=_file": Need("ln -s ../corpus"),
        "shadows tune\n": Need(add="--values 0.0001,0.01,1 --confirm 0"),
        "--key weight_decay": Need(add="--values 0,30 --confirm 0"),
    },
    "corpora": {
        # A toy run would keep under five documents of so small a source.
        "size:5e10": Need(instead="size:2e12", add="'conditions.science.data.0.share=[0.1,0.8]'")
    },
    "decide": {"40runs": Need(instead="3runs")},
    "detect": {
        "shadows detect": Need(
            "zcat gsm8k_train.jsonl.gz | sed -n 1,12p | gzip > gsm8k_test.jsonl.gz",
            add="--set max_new_tokens=2 --passages 10",
        ),
    },
    "doctor": {
        "--out /shared/doctor": ONE_CHECK,
        "gpu_hour.py mfu idle": Need(instead="gpu_hour.py mfu --toy"),
        "gpu_hour.py\n": Need(add="--table"),
        "doctor --slurm\n": Need(add="--only nodes_disk"),
        "--gres=gpu:8": Need(add="--only nodes_disk --sbatch=-pmain --sbatch=--gres=none"),
        "-m pipeline.doctor": Need(f"cd {shlex.quote(str(PROJECT))}", add="--only disk --out ~/x"),
    },
    "explain": {
        # It needs two seeds, which `shrink` would take away.
        "--out why\n": Need(
            "shrink && shadows configure seeds=[0,1] && command shadows submit --local"
        ),
        "shadows submit": Need(instead="command shadows submit"),
    },
    "filters": {"my_classifier": ANEW},
    "forecast": {
        "+grid.size={": Need("cd ~/mixture"),
        "ladder=laptop": Need("anew && shadows configure --reset"),
        "forecast runs.csv": Need("cp ladder.csv runs.csv"),
        "forecast imported/": Need("shadows import ladder.yaml --out imported"),
    },
    "formats": {
        "git push": Need(
            "git init -q --bare ~/origin && git remote add origin ~/origin && "
            "git config push.default current"
        )
    },
    "insertion": {
        "shadows submit": Need("shadows configure training.steps=36 benchmarks.arc.every=4")
    },
    "inspect": {
        'inspect({"tuned"': Need(
            given="from transformers import AutoModelForCausalLM as Model\n"
            "model = Model.from_pretrained('HuggingFaceTB/SmolLM2-135M-Instruct')"
        )
    },
    "mixture": {
        "+mixtures=": Need(
            # Two domains need the fewest runs.
            add="'source.paths=[../books,../modern]' source.domain_field=_folder training.steps=36"
        ),
        "mixture runs.csv": Need("anew && cp mixtures.csv runs.csv"),
    },
    "operations": {
        "class ShortOnly": Need(run_by="tests/data_interventions/operations/test_custom.py")
    },
    "other-trainers": {
        "class Recording": Need(run_by="tests/data_interventions/corpus/test_round_trip.py"),
        "shadows import": Need('cp "$PAGE/0.yaml" pythia.yaml'),
    },
    "python": {"Study.create": Need(run_by="tests/pipeline/test_api.py")},
    "slurm": {
        "launcher/slurm=ours": Need('cp "$PAGE/0.yaml" conf/launcher/slurm/ours.yaml'),
        "shadows doctor": Need(
            "module() { :; } && export -f module && "
            "shadows configure preset=smoke launcher.processes=1 launcher.slurm.evaluate.gpus=0 "
            "launcher.slurm.default.{cpus=1,memory=null} "
            "launcher.slurm.train.{partition=main,gpus=0,cpus=1}",
            add="--only slurm_limits",
        ),
        "shadows status": Need(add="&& shadows submit --wait"),
    },
    "tokens": {"export coverage": ANEW},
    "training": {
        "SHADOWS_NODE_RANK=0": Need(
            "anew && "
            "shadows configure launcher=ddp launcher.{processes=1,nodes=2,main_address=127.0.0.1} "
            'launcher.main_port="$PORT" training.steps=4 && dvc repro corpus@coverage-0',
            add="&",
        ),
        # Without this, it would wait for ever if the main node had failed.
        "SHADOWS_NODE_RANK=1 ": Need(instead="SHADOWS_NODE_RANK=1 timeout 600 ", add="&& wait $!"),
        "steps=1000": Need(MY_BATCHES, given="from mine import MyBatches", instead="steps=2"),
    },
    "your-data": {
        "s3://bucket": Need(not_run="test_bucket.py runs it on a real bucket."),
        "source=hub": HUB_DATA,
        "+source.mix": ANEW,
    },
    "performance": {
        "--items 50": Need(add="--rounds 1 --items 2"),
        "--items 256": Need(add="--rounds 1 --items 2 --generate 4 --batch-sizes 2"),
        "data_view.py": Need(add="--documents 50000 --tokens-a-document 100"),
        "data_scale.py": Need(add="--millions 0.05 --cases coverage --no-peer"),
        "data_export.py": Need(add="--documents 50000 --tokens-a-document 20"),
        "data_operations.py": Need(add="--documents 200"),
        "--scale 100 1000": Need(instead="--scale 1 2"),
        "commands.py": Need(not_run="It fails by the clock, and takes minutes."),
        "study_time.py\n": Need(not_run="It runs three whole studies, one by an earlier release."),
        "--study FOLDER": Need(instead="--study ."),
        "--measure FOLDER": Need(not_run="It needs an earlier commit, from the history."),
        "plan_time.py": Need(not_run="It fails by the clock, on a machine that is not idle."),
        "wide 30m --no": Need(instead="laptop --steps 6 --rounds 1 --no"),
        "time_to_loss.py": Need(not_run="It fails unless it reaches the loss of a full run."),
        "shared_prefix.py": Need(add="preset=smoke training.steps=200 training.batch_size=1"),
        "training_memory.py": Need(not_run="Its subject is a corpus of five billion tokens."),
        "memory_estimate.py": Need(add="neox"),
        "weights.py 4b": Need(
            not_run="It is the command before it, on matrices that take minutes."
        ),
        "weights.py memory": Need(not_run="Its subject is a model of 20 wide layers."),
    },
}

#: Pages that go on from one another, in one shell.
SEQUELS = ("mixture", "forecast")
#: What stands for a place of the reader's, on any page.
PLACES = {
    r"(?<![\w/])/(corpora|shared)/": r"{home}/\1/",
    r"\bperf/": f"{PROJECT}/perf/",
    r"\bTEXT\b": "corpus/news.jsonl.gz",
}
ON_SLURM = re.compile(r"--slurm|shadows submit(?! --local)")

_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
_COMMAND = r"(.*<<'?(\w+)'?\n(?:.*\n)*?\2\n|(?:.*\\\n)*.+\n)"


def blocks(page):
    found = _BLOCK.findall(PAGES[page].read_text())
    return [(language, textwrap.dedent(text)) for language, text in found]


def commands(page):
    """A Python block is one command. In a `console` block, a line without a prompt is output."""
    for language, text in blocks(page):
        if language == "python":
            yield language, text
        elif language in ("sh", "console"):
            prompt = r"^\$ " if language == "console" else "^"
            found = re.findall(prompt + _COMMAND, text, re.MULTILINE)
            assert found, f"{page} has a block with no command: {text}"
            for command, has_document in found:
                yield "sh", command if has_document else re.sub(r" +# .*", "", command)


def steps(page):
    """The commands of a page that run here. Another test runs all its Python, or none."""
    needs = NEEDS.get(page, {})
    has_own_test = any(need.run_by for need in needs.values())
    for language, text in commands(page):
        name, need = next((item for item in needs.items() if item[0] in text), ("", Need()))
        if not need.not_run and not (has_own_test and language == "python"):
            yield language, text.replace(name, need.instead or name).rstrip(), need


def script(pages, folder):
    """It goes on after a failure, so that one run shows them all."""
    yield f"source {shlex.quote(str(PROGRAMS / 'reader.sh'))}"
    for page in pages:
        for number, (language, text, need) in enumerate(steps(page)):
            for place, ours in PLACES.items():
                text = re.sub(place, ours.format(home=folder.parent / "home"), text)
            yield f"echo; echo {shlex.quote(f'$ {text}')}"
            failed = f"echo {shlex.quote(f'FAILED in {page}: {text.splitlines()[0]}')}"
            if language == "python":
                (folder / f"block{number}.py").write_text(f"{need.given}\n{text}\n")
                text = f'python "$PAGE/block{number}.py"'
            for line in filter(None, (need.before, f"{text} {need.add}".rstrip())):
                yield f"{{ {line}\n}} || {failed}"


def walks():
    for pages in (SEQUELS, *((page,) for page in PAGES if page not in SEQUELS)):
        if texts := "\n".join(text for page in pages for _, text, _ in steps(page)):
            marks = [pytest.mark.xdist_group("slurm")] if ON_SLURM.search(texts) else []
            yield pytest.param(pages, texts, id=pages[0], marks=marks)


@pytest.fixture(scope="session")
def readers_files(smoke):
    folder = smoke.root.parent / "readers files"
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            program, scratch = PROGRAMS / "readers_files.py", Path(f"{folder}.new")
            smoke.run(sys.executable, program, scratch, "work/pool/tokenizer")
            scratch.rename(folder)
    return folder


def cluster():
    tests = runpy.run_path(str(PROJECT / "tests/pipeline/execution/test_slurm.py"))
    return tests["started_cluster"]("start")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.mark.long
@pytest.mark.parametrize(("pages", "texts"), list(walks()))
def test_the_commands_of_a_page_run(pages, texts, smoke, readers_files, tmp_path):
    folder, home = tmp_path / "page", tmp_path / "home"
    folder.mkdir()
    home.mkdir()
    (folder / "commands").write_text(texts)
    (folder / "script").write_text("\n".join(script(pages, folder)))
    for number, text in enumerate(text for kind, text in blocks(pages[0]) if kind == "yaml"):
        (folder / f"{number}.yaml").write_text(text)
    (home / ".gitconfig").write_text("[user]\nname = A reader\nemail = reader@example.org\n")
    variables = {
        "HOME": home,
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"),
        "HF_HUB_CACHE": home / "hub",
        "PROGRAMS": PROGRAMS,
        "PAGE": folder,
        "SMOKE": smoke.root,
        "FILES": readers_files,
        "PORT": free_port(),
    }
    reader = type(smoke)(home, {name: str(value) for name, value in variables.items()})
    log = folder / "output"
    with cluster() if ON_SLURM.search(texts) else nullcontext(), log.open("w") as output:
        shell = reader.start("bash", folder / "script", stdin=subprocess.DEVNULL, stdout=output)
        status = shell.wait(timeout=1800)
    print(printed := log.read_text())
    assert re.findall(r"^(?:FAILED in |Traceback).*", printed, re.MULTILINE) == []
    assert status == 0


@pytest.mark.parametrize("page", NEEDS)
def test_each_need_is_that_of_one_command(page):
    texts = [text for _, text in commands(page)]
    named = [[text for text in texts if name in text] for name in NEEDS[page]]
    assert dict(zip(NEEDS[page], map(len, named), strict=True)) == dict.fromkeys(NEEDS[page], 1)
    assert len({text for (text,) in named}) == len(named)
    for test in filter(None, (need.run_by for need in NEEDS[page].values())):
        assert PAGES[page].name in (PROJECT / test).read_text()


def test_no_block_has_a_language_that_hides_it():
    languages = {language for page in PAGES for language, _ in blocks(page)}
    assert languages <= {"sh", "console", "python", "yaml", "json", "csv", "text", ""}
    unmarked = [text for page in PAGES for language, text in blocks(page) if not language]
    assert [text for text in unmarked if re.search(r"^(\$|shadows|dvc) ", text, re.M)] == []


@pytest.mark.long
def test_every_perf_script_imports():
    """Also those that are not run."""
    names = [path.stem for path in PROJECT.glob("perf/*.py")]
    subprocess.run(
        [sys.executable, "-c", f"import {','.join(names)}"], cwd=PROJECT / "perf", check=True
    )
