"""Our steps around a stage's command leave what `dvc repro` leaves."""

import errno
import fcntl
import subprocess
from pathlib import Path

import pytest
import yaml

from pipeline.execution.graph import Node, outdated
from pipeline.execution.repository import open_repository
from pipeline.layout import Layout
from shadows_core.errors import InputError

LONG = 'a long command, which DVC folds over lines of dvc.lock; it\'s \\"quoted\\" # é ' * 2
STAGES = {
    "first": {
        "cmd": ["mkdir -p work/first", "cp input work/first/copy"],
        "deps": ["input"],
        "outs": ["work/first"],
    },
    "each": {
        "foreach": ["a-0", "b-1"],
        "do": {
            "cmd": f'echo "${{item}} {LONG}" | cat - work/first/copy > work/${{item}}',
            "deps": ["work/first", "work/first"],
            "outs": ["work/${item}"],
        },
    },
}


def bring_up_to_date(study):
    """The stages whose commands ran."""
    ran = []
    with open_repository(Layout(study.root)) as repository:
        for stage in repository.stages().values():
            if (commands := repository.prepare(stage)) is not None:
                for command in commands:
                    subprocess.run(["bash", "-c", command], cwd=stage.folder, check=True)
                repository.record(stage)
                ran += [stage.name] if commands else []
    return ran


def state(study):
    files = [study.root / "dvc.lock", *study.root.glob(".dvc/cache/**/*")]
    files += study.root.glob("work/[!j]*")
    return {path.relative_to(study.root): path.read_bytes() for path in files if path.is_file()}


@pytest.fixture
def twins(study_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path / "dvc-site"))
    monkeypatch.chdir(study_folder.root)
    (study_folder.root / "dvc.yaml").write_text(yaml.safe_dump({"stages": STAGES}))
    return study_folder, study_folder.copy_to(tmp_path / "theirs")


def test_the_lock_file_cache_and_run_cache_are_dvcs_own_byte_for_byte(twins):
    ours, theirs = twins
    for text, stages in (("one", 3), ("second", 3), ("one", 0)):  # the last is in the run cache
        for study in twins:
            (study.root / "input").write_text(text)
        ran = bring_up_to_date(ours)
        assert (ran, len(ran)) == (theirs.repro(), stages)
        assert state(ours) == state(theirs)
    assert bring_up_to_date(ours) == []


def test_a_stage_that_another_process_recorded_meanwhile_stays_in_the_lock_file(twins):
    study = twins[0]
    (study.root / "input").write_text("one")
    layout = Layout(study.root)
    with open_repository(layout) as one, open_repository(layout) as other:
        for repository, name in ((one, "first"), (other, "each@a-0"), (one, "each@b-1")):
            stage = repository.stage(name)
            for command in repository.prepare(stage):
                subprocess.run(["bash", "-c", command], cwd=stage.folder, check=True)
            repository.record(stage)
    assert study.outdated() == set()


def test_without_flock_stages_are_recorded_even_after_a_holder_was_killed(twins, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    study = twins[0]
    (study.root / "input").write_text("one")
    monkeypatch.setattr(fcntl, "flock", flock)
    with open_repository(Layout(study.root)) as killed:
        killed.dvc.lock.lock()
    assert len(bring_up_to_date(study)) == 3
    assert study.outdated() == set()


def test_another_node_reads_a_large_file_only_if_it_has_changed(twins, tmp_path, monkeypatch):
    from dvc_data.hashfile import hash as hashing

    study, read, own = twins[0], [], hashing.file_md5
    (study.root / "input").write_bytes(bytes(2**20))
    bring_up_to_date(study)
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path / "another node"))
    monkeypatch.setattr(
        hashing, "file_md5", lambda path, *a, **k: read.append(path) or own(path, *a, **k)
    )
    with open_repository(Layout(study.root)) as repository:
        assert repository.evict_damaged() == 0
    assert bring_up_to_date(study) == []
    assert not any(Path(path).is_file() and Path(path).stat().st_size >= 2**20 for path in read)

    (study.root / "input").write_bytes(b"x" * 2**20)
    assert len(bring_up_to_date(study)) == 3
    assert str(study.root / "input") in read
    assert study.outdated() == set()


def test_targets_bring_the_outdated_stages_that_they_need():
    nodes = [
        Node("pool", (), None),
        Node("corpus@a-0", (), "new"),
        Node("corpus@b-0", (), "new"),
        Node("train@a-0", ("corpus@a-0",), "new"),
        Node("train@b-0", ("corpus@b-0",), "new"),
        Node("evaluate@a-0", ("train@a-0",), "new"),
    ]

    def names(*targets):
        return [node.name for node in outdated(nodes, targets)]

    assert names("evaluate@a-0") == ["corpus@a-0", "train@a-0", "evaluate@a-0"]
    assert names("train") == [node.name for node in nodes[1:5]]
    assert (names("pool"), len(names())) == ([], 5)
    with pytest.raises(InputError, match='Did you mean "train@a-0"'):
        names("trian@a-0")


def test_dvc_draws_no_bars_of_its_own_on_a_terminal(twins, monkeypatch, capsys):
    study, _ = twins
    (study.root / "input").write_text("text")
    monkeypatch.setenv("DVC_IGNORE_ISATTY", "1")
    assert bring_up_to_date(study)
    assert "\r" not in capsys.readouterr().err
