"""A stage in a warm worker behaves as it does in a process of its own."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import yaml

import pipeline
from pipeline.execution.lifetime import is_alive

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has warm workers")

# Puts a test's own code in the place of every stage, behind the real command.
SITE = """
import importlib.util, sys

class Finder:
    def find_spec(name, *_):
        if name == "pipeline.execution.stage":
            return importlib.util.spec_from_file_location(name, "stage.py")

sys.meta_path.insert(0, Finder)
sys.dont_write_bytecode = True
"""
STAGE = """
import atexit, json, os, signal, sys, time
from pathlib import Path

def save(*_):
    Path("saved").touch()
    sys.exit(75)

def wait():
    Path("pid.new").write_text(str(os.getpid()))
    Path("pid.new").rename("pid")
    time.sleep(600)

def execute(layout, stage, run):
    """
SUBMIT = ("shadows", "submit", "--local")


class Toy:
    def __init__(self, study, owner):
        self.study, self.root, self.owner = study, study.root, owner

    def stage_is(self, *lines):
        (self.root / "stage.py").write_text(STAGE + "\n    ".join(lines) + "\n")

    def submits(self, *lines, command="shadows stage toy"):
        stages = {
            "resolve": {"cmd": "true", "always_changed": True},
            "toy": {"cmd": command, "outs": ["out"]},
        }
        (self.root / "dvc.yaml").write_text(yaml.safe_dump({"stages": stages}))
        self.stage_is(*lines)

    def start(self, *arguments, **options):
        return self.study.start("shadows", "stage", "toy", *arguments, **options)

    def tell(self, expression, *arguments):
        self.stage_is(f"print(json.dumps({expression}))")
        return json.loads(self.study.run("shadows", "stage", "toy", *arguments))

    def worker(self, wait_for):
        wait_for((self.root / "pid").exists, seconds=120)
        return psutil.Process(int((self.root / "pid").read_text()))


@pytest.fixture
def toy(study_folder, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(SITE)
    path = os.pathsep.join([str(tmp_path / "site"), str(Path(pipeline.__file__).parents[1])])
    with subprocess.Popen(["sleep", "900"]) as owner:
        study_folder.env |= {"PYTHONPATH": path, "SHADOWS_OWNER": str(owner.pid)}
        yield Toy(study_folder, owner)
        owner.kill()


def test_stages_share_a_server_but_not_their_code_variables_or_random_numbers(toy):
    seen = "[os.getppid(), os.environ.get('SHADOWS_X'), sys.modules['numpy'].random.rand(), %d]"
    toy.study.env["SHADOWS_X"] = "first"
    first = toy.tell(seen % 1)
    del toy.study.env["SHADOWS_X"]
    second = toy.tell(seen % 2)
    assert "execution.warm" in " ".join(psutil.Process(first[0]).cmdline())
    assert first[0] == second[0]
    assert [first[1], second[1]] == ["first", None]
    assert first[2] != second[2]
    assert [first[3], second[3]] == [1, 2]
    toy.study.env["CUDA_VISIBLE_DEVICES"] = "3"
    server, gpus = toy.tell("[os.getppid(), os.environ['CUDA_VISIBLE_DEVICES']]")
    assert (server != first[0], gpus) == (True, "3")


def test_one_worker_measures_run_after_run_until_it_fails_or_our_code_changes(
    toy, tmp_path, wait_for
):
    copy = shutil.copytree(Path(pipeline.__file__).parent, tmp_path / "site/pipeline")
    toy.stage_is(
        "print(os.getpid(), os.environ['SHADOWS_X'], sys.modules['pipeline.cli'].__doc__)",
        "if run.condition == 'bad': raise KeyError('x')",
        "if run.condition == 'slow': wait()",
    )

    def worker(condition, stage="spectra", status=0, code="The `shadows` command."):
        toy.study.env["SHADOWS_X"] = condition
        output = toy.study.run("shadows", "stage", stage, "--condition", condition, status=status)
        pid, *seen = output.splitlines()[0].split(" ", 2)
        assert seen == [condition, code]
        return int(pid)

    first = worker("a")
    assert worker("b") == first != worker("c", stage="toy")
    assert worker("bad", status=1) == first
    second = worker("a")
    os.kill(second, signal.SIGKILL)  # as it waits
    third = worker("a")
    assert len({first, second, third}) == 3

    stand_in = toy.study.start("shadows", "stage", "spectra", "--condition", "slow")
    assert toy.worker(wait_for).pid == third
    beside = worker("a")
    stand_in.terminate()
    stand_in.communicate(timeout=120)
    assert stand_in.returncode == -signal.SIGTERM
    assert worker("b") == beside

    with (copy / "cli.py").open("a") as file:
        file.write("__doc__ = 'Edited.'\n")
    residents = [psutil.Process(pid) for pid in (beside, worker("a", code="Edited."))]
    toy.owner.kill()
    wait_for(lambda: not any(map(is_alive, residents)), seconds=60)


def test_streams_and_exit_statuses_are_those_of_a_cold_stage(toy):
    def outcome(warm):
        toy.study.env["SHADOWS_WARM"] = warm
        stage = toy.start(stdin=subprocess.PIPE, stderr=subprocess.PIPE)
        out, error = stage.communicate("typed\n", timeout=120)
        return stage.returncode, out, error.splitlines()[-1:]

    endings = {
        "atexit.register(print, 'at exit')": (0, "typed\nat exit\n", []),
        "sys.exit(75)": (75, "typed\n", []),
        "raise KeyError('x')": (1, "typed\n", ["KeyError: 'x'"]),
        "raise sys.modules['shadows_core.errors'].InputError('Y.')": (2, "typed\n", ["Error: Y."]),
        "sys.stdout.flush(); os.kill(os.getpid(), signal.SIGKILL)": (-9, "typed\n", []),
    }
    for ending, expected in endings.items():
        toy.stage_is("print(input())", ending)
        assert outcome(warm="1") == outcome(warm="0") == expected


def test_a_library_that_cannot_be_imported_leaves_the_stage_to_its_own_process(toy, tmp_path):
    (tmp_path / "site/tqdm.py").write_text("raise RuntimeError('broken')\n")
    assert toy.tell("os.getppid()") == os.getpid()


@pytest.mark.long
@pytest.mark.parametrize("to_group", [False, True])
@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 75), (signal.SIGINT, 130)])
def test_a_signal_reaches_the_stage_which_may_finish_cleaning_up(
    toy, wait_for, number, status, to_group
):
    toy.stage_is(
        "stop = lambda *_: (signal.signal(signal.SIGTERM, lambda *_: None), sys.exit(75))",
        "signal.signal(signal.SIGTERM, stop)",
        "try: wait()",
        "finally: time.sleep(0.3); print('cleaned up')",
    )
    stage = toy.start(
        start_new_session=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    toy.worker(wait_for)
    (os.killpg if to_group else os.kill)(stage.pid, number)
    assert "cleaned up" in stage.communicate(timeout=120)[0]
    assert stage.returncode == status


@pytest.mark.long
@pytest.mark.parametrize("victim", ["stage", "server"])
def test_a_worker_dies_with_its_stand_in_or_its_server(toy, wait_for, victim):
    toy.stage_is("wait()")
    stage = toy.start()
    worker = toy.worker(wait_for)
    (stage if victim == "stage" else worker.parent()).kill()
    stage.communicate(timeout=120)
    assert stage.returncode == -signal.SIGKILL
    wait_for(lambda: not is_alive(worker), seconds=60)


@pytest.mark.parametrize("warm", ["1", pytest.param("0", marks=pytest.mark.long)])
def test_a_stage_saves_and_ends_when_dvc_is_killed(toy, wait_for, warm):
    del toy.study.env["SHADOWS_OWNER"]
    toy.study.env["SHADOWS_WARM"] = warm
    # With a second command, a shell stays between DVC and the stage.
    stages = "stages: {toy: {cmd: 'shadows stage toy && true', outs: [out]}}\n"
    (toy.root / "dvc.yaml").write_text(stages)
    toy.stage_is("signal.signal(signal.SIGTERM, save)", "wait()")
    dvc = toy.study.start("dvc", "repro")
    worker = toy.worker(wait_for)
    started = psutil.Process(dvc.pid).children(recursive=True)
    assert ("execution.warm" in " ".join(worker.cmdline())) == (warm == "1")
    dvc.kill()
    dvc.communicate(timeout=120)
    wait_for(lambda: not any(map(is_alive, started)), seconds=60)
    assert (toy.root / "saved").exists()


def test_the_scheduler_gives_a_worker_its_folder_log_threads_and_gpus(toy):
    del toy.study.env["SHADOWS_OWNER"]
    toy.study.env |= {"CUDA_VISIBLE_DEVICES": "GPU-7", "OMP_NUM_THREADS": "1"}
    toy.submits(
        "names = 'DVC_STAGE', 'CUDA_VISIBLE_DEVICES', 'MKL_NUM_THREADS'",
        "seen = [os.getcwd(), 'numpy' in sys.modules, *map(os.getenv, names)]",
        "print(json.dumps(seen), flush=True)",
        "sys.exit('Error: so far.')",
    )
    assert "toy failed: Error: so far." in toy.study.run(*SUBMIT, status=1)
    log = (toy.root / "work/jobs/toy.log").read_text()
    assert json.loads(log.splitlines()[0]) == [str(toy.root), True, "toy", "", "1"]


def test_a_stage_saves_when_its_scheduler_is_killed_and_the_next_one_waits_for_it(toy, wait_for):
    del toy.study.env["SHADOWS_OWNER"]
    toy.submits(
        "if Path('saved').exists(): return Path('out').touch()",
        "def save_slowly(*_):",
        "    while not Path('go').exists(): time.sleep(0.05)",
        "    save()",
        "signal.signal(signal.SIGTERM, save_slowly)",
        "wait()",
    )
    killed = toy.study.start(*SUBMIT)
    toy.worker(wait_for)
    killed.kill()
    killed.communicate()
    again = toy.study.start(*SUBMIT)
    assert "saving their work" in again.stdout.readline()
    (toy.root / "go").touch()
    assert "[1/1] toy" in again.communicate(timeout=120)[0]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_a_run_saves_on_a_signal_from_the_terminal_and_has_not_failed(toy, wait_for, number):
    del toy.study.env["SHADOWS_OWNER"]
    for slow in ("torch", "transformers", "accelerate", "dvclive"):  # the server would import them
        (toy.root.parent / f"site/{slow}.py").write_text("raise ModuleNotFoundError\n")
    toy.submits("signal.signal(signal.SIGTERM, save)", "wait()", command="shadows stage train")
    submit = toy.study.start(
        *SUBMIT, start_new_session=True, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)
    )
    toy.worker(wait_for)
    os.killpg(submit.pid, number)
    assert "Stopping" in submit.communicate(timeout=120)[0]
    assert submit.returncode == 128 + number and (toy.root / "saved").exists()
    assert toy.study.states()["toy"]["state"] == "waiting"


def test_only_a_small_model_gets_one_thread_unasked(toy):
    def threads(asked, **model):
        toy.study.env["OMP_NUM_THREADS"] = asked
        spec = toy.root / "work/specs/train/a-0.json"
        spec.parent.mkdir(parents=True, exist_ok=True)
        spec.write_text(json.dumps({"settings": {"model": {"pretrained": None} | model}}))
        return toy.tell("os.environ['OMP_NUM_THREADS']", "--condition", "a")

    toy.study.env["SHADOWS_WARM"] = "0"
    assert threads("", hidden_size=128) == "1"
    assert threads("2", hidden_size=128) == "2"
    assert threads("", hidden_size=768) == ""
    assert threads("", hidden_size=128, pretrained="a/model") == ""
