"""Each check passes as things are, and fails once the fault that it looks for is planted.

The functions of CUDA's checks run here with the CPU as their device.
"""

import errno
import fcntl
import json
import os
import socket
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import yaml

import pipeline
from diagnostics.benchmarks.engine import generation, likelihood
from diagnostics.weights import lapack
from pipeline.doctor import examine, machine, measures, nodes, speed, training
from pipeline.doctor.check import Check, Failed, Site, Skipped
from pipeline.doctor.examine import checks
from pipeline.doctor.worker import Worker
from shadows_core.errors import InputError
from train.checkpoints import tensors
from train.config import ModelConfig
from train.engines.engine import Engine
from train.launch import Placement

PROJECT = Path(pipeline.__file__).parent.parent


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


def test_libraries_that_the_trainer_cannot_use(site, monkeypatch):
    assert torch.__version__ in machine.libraries(site)
    monkeypatch.setitem(sys.modules, "train.run", None)
    with pytest.raises(Failed, match="does not import"):
        machine.libraries(site)


@pytest.mark.parametrize("only", [(), ("resume",)])
def test_a_broken_install_ends_the_examination(tmp_path, monkeypatch, capsys, only):
    (tmp_path / "torch.py").write_text("raise OSError('libcudnn.so.9: cannot open shared object')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    first, *later = findings = examine.examine(tmp_path / "out", only)
    assert (first.name, first.status) == ("libraries", "failed")
    assert "libcudnn.so.9" in first.detail and "pip install" in first.detail
    assert {(f.status, f.detail) for f in later} == {
        ("skipped", "Not run, since libraries failed.")
    }
    assert "cpu_resume" in [finding.name for finding in later]
    assert len(capsys.readouterr().out.splitlines()) == 2
    assert examine.conclude(findings, tmp_path / "out") == 1


def test_a_disk_without_hard_links(site, monkeypatch):
    monkeypatch.setattr(os, "link", raising(OSError(errno.EPERM, "Not permitted")))
    with pytest.raises(Failed, match="Not permitted"):
        machine.disk(site)


@pytest.mark.parametrize(
    ("flock", "cause"),
    [(raising(OSError(errno.ENOSYS, "Not there")), "no flock"), (lambda *_: None, "two holders")],
)
def test_a_file_system_without_locks(site, monkeypatch, flock, cause):
    machine.flock(site)
    monkeypatch.setattr(fcntl, "flock", flock)
    with pytest.raises(Failed, match=cause):
        machine.flock(site)


def test_gpus_that_torch_cannot_use(site, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", bool)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(Skipped):
        machine.driver(site)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with pytest.raises(InputError, match=r"has GPUs, but torch.*(Install|install)"):
        machine.driver(site)


def test_a_compiler_that_fails(site, monkeypatch):
    monkeypatch.setenv("CXX", "sh")
    monkeypatch.setattr(torch, "compile", raising(RuntimeError("Python.h: No such file")))
    with pytest.raises(InputError, match=r"Python\.h.*Install"):
        machine.compiler(site)


@pytest.mark.parametrize("precision", ["float32", "bf16"])
def test_gradients_that_are_a_tenth_too_large(site, monkeypatch, precision):
    """AdamW hides their scale, so only their norm tells."""
    backward = Engine._backward
    monkeypatch.setattr(Engine, "_backward", lambda engine, loss: backward(engine, 1.1 * loss))
    with pytest.raises(Failed, match=r"by 1\.0e-01"):
        training.loss(site, "cpu", precision)


def test_ranks_that_do_not_exchange_their_gradients(site, monkeypatch):
    launch, step = training.launch, Engine.step

    def first_rank_alone(engine, tensors, counted, *rest):
        return step(
            engine, {key: rows[:8].repeat(2, 1) for key, rows in tensors.items()}, counted, *rest
        )

    def launch_here(plan, launcher, *rest, **options):
        monkeypatch.setattr(Engine, "step", first_rank_alone if launcher.processes > 1 else step)
        launch(plan, replace(launcher, processes=1), *rest, **options)

    monkeypatch.setattr(training, "launch", launch_here)
    with pytest.raises(Failed, match="from those of one process"):
        training.ranks(site)


def test_a_resume_that_loses_the_optimisers_state(site, monkeypatch):
    class InThisProcess(Worker):
        def begin(self, _, plan, launcher):
            with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
                patch.setattr("pipeline.doctor.trial.time", SimpleNamespace(sleep=lambda _: 1 / 0))
                training.train(plan, launcher)

    monkeypatch.setattr(training, "Worker", InThisProcess)
    monkeypatch.setattr(tensors, "load_optimizer_state", lambda *_: None)
    with pytest.raises(Failed, match="differs from an undisturbed one"):
        training.resume(site)


def test_eigenvalues_in_single_precision(site, monkeypatch):
    measures.spectra(site, "cpu")

    def single(matrix):
        w = torch.from_numpy(matrix if len(matrix) < len(matrix.T) else matrix.T)
        return torch.linalg.eigvalsh(w @ w.T).double().numpy()

    monkeypatch.setattr(lapack, "gram_eigenvalues", single)
    with pytest.raises(Failed):
        measures.spectra(site, "cpu")


@pytest.mark.parametrize("part", ["likelihoods", "prompts", "answers"])
def test_attention_to_the_wrong_tokens(site, monkeypatch, part):
    monkeypatch.setattr(measures, "_SCORE_TOLERANCES", {"bfloat16": 0.5})  # the looser one
    reader = generation._Reading if part == "prompts" else generation._Cohort
    mask, attend = likelihood._tree_mask, reader.attend
    if part == "likelihoods":
        monkeypatch.setattr(likelihood, "_tree_mask", lambda ends, dtype: mask(ends + 999, dtype))
    else:

        def crossed(own, layer, query, states, scaling):
            # A prompt's keys and values are a place apart, and an answer's are swapped.
            shifted = torch.stack([states[0], states[1].roll(1, dims=2)])
            return attend(
                own, layer, query, shifted if part == "prompts" else states.flip(0), scaling
            )

        monkeypatch.setattr(reader, "attend", crossed)
    with pytest.raises(Failed):
        measures.scores(site, "cpu")


@pytest.fixture
def tiny_shape(monkeypatch):
    monkeypatch.setitem(speed.SHAPES, "small", (ModelConfig(layers=1, hidden_size=8), 16, 2, 8))


def test_a_peak_above_the_estimate(site, monkeypatch, tiny_shape):
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda: 1000)
    assert "2 rows" in speed.memory(site, "cpu")
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda: 10**9)
    with pytest.raises(Failed, match=r"took 1\.0 GB"):
        speed.memory(site, "cpu")


def test_steps_that_are_all_overhead(site, monkeypatch, tiny_shape):
    monkeypatch.setattr("train.engines.setup.peak_flops", lambda *_: 1e9)
    with pytest.raises(Failed, match=r"is 0% of .* counted causally"):
        speed.speed(site)


@pytest.mark.parametrize("preset", ["gpu", "paper"])
def test_speed_is_measured_at_the_presets_shape(preset):
    model, run = (
        yaml.safe_load((PROJECT / f"conf/{group}/{preset}.yaml").read_text())
        for group in ("model", "training")
    )
    shape, _, _, length = speed.SHAPES[preset]
    del model["defaults"]
    assert (shape, length) == (ModelConfig(**model), run["sequence_length"])


@pytest.fixture
def two_nodes(site):
    """Two processes on this machine. The second can be given a folder of its own."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]

    def place(second='"$@"'):
        prefix = ("bash", "-c", f'NODE=0 "$@"; NODE=1 {second}', "-")
        return replace(site, placement=Placement(prefix, "127.0.0.1", port, "NODE"))

    return place


def test_nodes_that_share_no_disk_or_no_locks(two_nodes, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("LOCAL", str(tmp_path_factory.mktemp("local")))
    for check, cause in [(nodes.disk, "No such file"), (nodes.flock, "does not hold across")]:
        check(two_nodes())
        with pytest.raises(Failed, match=cause):
            check(two_nodes('"${@:1:6}" "$LOCAL"'))
    with pytest.raises(Failed, match="1 of two nodes"):
        nodes.disk(two_nodes("false"))


def test_nodes_that_cannot_connect(two_nodes, monkeypatch):
    assert "the second by lo" in nodes.interface(two_nodes())
    with pytest.raises(Failed, match="GLOO_SOCKET_IFNAME is none9"):
        nodes.interface(two_nodes('GLOO_SOCKET_IFNAME=none9 "$@"'))

    def bound_but_deaf(address, port):
        deaf = socket.socket()
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        deaf.bind((address, port))
        return deaf

    monkeypatch.setattr(nodes, "listen", bound_but_deaf)
    with pytest.raises(Failed, match="cannot be reached"):
        nodes.interface(two_nodes())


def test_a_crash_a_hang_and_an_error_are_findings_with_a_remedy(tmp_path, monkeypatch):
    planted = [
        Check("error", "machine.is_locked", "Mend it."),
        Check("skip", "nodes.disk", "Mend it."),
        Check("hang", "machine.flock", "Mend it."),
        Check("crash", "machine.flock", "Mend it."),
        Check("fine", "machine.disk", "Mend it."),
    ]
    begin, call = Worker.begin, examine._call

    def troubled(worker, check, site):
        monkeypatch.setattr(examine, "_MOST_SECONDS", 0.2 if check.name == "hang" else 60)
        if check.name == "crash":
            worker.begin(check.function, site)
            worker._child[0].kill()
            return worker.result(60)
        if check.name == "hang":  # opening a pipe waits for its reader
            os.mkfifo(site.folder / "lock")
        return call(worker, check, site)

    monkeypatch.setattr(examine, "checks", lambda _: planted)
    monkeypatch.setattr(examine, "_call", troubled)
    # Counting the GPUs would import torch.
    monkeypatch.setattr(
        Worker, "begin", lambda w, f, *a: begin(w, f if a else "machine.absent", *a)
    )
    assert examine.conclude(examine.examine(tmp_path, ()), tmp_path) == 1
    report = json.loads((tmp_path / "doctor.json").read_text())
    found = {check["name"]: (check["status"], check["detail"]) for check in report["checks"]}
    assert report["passed"] is False
    assert found["crash"] == ("failed", "Its process ended with SIGKILL. Mend it.")
    assert found["hang"] == ("failed", "It did not end within 0.2 s. Mend it.")
    assert found["error"][0] == "failed" and "AttributeError" in found["error"][1]
    assert (found["skip"][0], found["fine"][0]) == ("skipped", "passed")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["doctor.json", "doctor.log"]


def test_the_manual_names_every_check_and_a_misspelt_one_is_refused(tmp_path):
    page = (PROJECT / "docs/doctor.md").read_text()
    assert [check.name for check in checks("cuda") if f"`{check.name}`" not in page] == []
    with pytest.raises(InputError, match='Did you mean "flock"'):
        examine.examine(tmp_path, ["flok"])
