"""The resume state of a run on disk. Only the writing rank changes it.

    progress.json                  the step reached, with the recent loss and seconds a step
    lock                           held by the process that trains
    most-rows-*                    limits on the micro-batch, once memory has run out
    <identity>/outputs/            the run's folder so far; the published files are links to these
    <identity>/saves/step<N>/      a resume checkpoint: weights, optimiser state, history, and
                                   save.json with their fingerprints
    <identity>/finished.json       the fingerprints of all outputs, once there is a run.json
    <identity>/attempts.json       each start of the run, with its step

The identity is a fingerprint of all that determines the run, followed by the version of the
code, so state from other settings is never even looked at.
"""

import logging
import math
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shadows_core.atomic import SCRATCH_PREFIX, atomic_file, atomic_folder, link_or_copy
from shadows_core.checkpoints import checkpoints_in
from shadows_core.fingerprint import file_fingerprint
from shadows_core.formats import RUN, Format
from shadows_core.versions import declared_version, same_version
from train.errors import TrainingError

if TYPE_CHECKING:
    from filelock import BaseFileLock

PROGRESS = Format("benchmark-shadows-progress", 1)
SAVE = Format("benchmark-shadows-save", 1)
ATTEMPTS = Format("benchmark-shadows-attempts", 1)

_RESUME_CHECKPOINTS_KEPT = 2

_log = logging.getLogger(__name__)


def state_lock(root: Path) -> "BaseFileLock":
    """The system releases it when its holder dies, however that happens."""
    from filelock import FileLock

    return FileLock(root / "lock")


def try_to_acquire(lock: "BaseFileLock") -> bool:
    try:
        lock.acquire(blocking=False)
    except TimeoutError:
        return False
    return True


def discard_finished(state: str | Path) -> None:
    """Delete the state of a finished run, once its outputs are safe elsewhere."""
    state = Path(state)
    if not any(state.glob("*/outputs/run.json")) or not try_to_acquire(lock := state_lock(state)):
        return
    try:
        # The state's folder is the caller's choice, so only what a run put there goes.
        for folder in _state_folders(state):
            shutil.rmtree(folder, ignore_errors=True)
        (state / "progress.json").unlink(missing_ok=True)
        Path(lock.lock_file).unlink(missing_ok=True)
    finally:
        lock.release()
    with suppress(OSError):
        state.rmdir()


def tidy(root: Path, output: Path, identity: str) -> None:
    """Remove what a killed trainer left half written, and finished state that has since changed.

    The published files are hard links to those of the state, so damage to one is damage to both.
    """
    for path in [*root.rglob(f"{SCRATCH_PREFIX}*"), *output.glob(f"{SCRATCH_PREFIX}*")]:
        _remove(path)
    for record in list(root.glob(f"{identity}-*/outputs/run.json")):
        outputs, manifest = record.parent, record.parents[1] / "finished.json"
        if manifest.exists():
            content = SAVE.read_if_valid(manifest, "files")
            damaged = first_changed(outputs, content["files"]) if content else manifest
        else:  # release 0.1.0 wrote none
            damaged = None if RUN.read_if_valid(record) else record
        if damaged:
            _log.warning(f"{damaged} has changed or gone, so the finished run is trained again.")
            record.unlink()  # first, so that a kill here leaves nothing that looks finished
            _remove(outputs.parent)


def _state_folders(root: Path) -> list[Path]:
    return [attempts.parent for attempts in root.glob("*/attempts.json")]


def state_folder(root: Path, identity: str, code: str, keep_other_code: bool) -> Path:
    """The folder of this run's state. That of other code is used only on request."""

    def reached(folder: Path) -> float:
        is_finished = (folder / "outputs" / "run.json").exists()
        return math.inf if is_finished else max(_saved_steps(folder), default=0)

    def is_own(folder: Path) -> bool:
        # A caller's own fingerprint looks like one of release 0.1.0, but stands for no version.
        is_declared = code in map(declared_version, ("train", "follow_up")) or code.startswith(
            "version"
        )
        return is_declared and same_version(folder.name.removeprefix(f"{identity}-"), code)

    stored = sorted(root.glob(f"{identity}-*"))
    own = max([root / f"{identity}-{code}", *filter(is_own, stored)], key=reached)
    furthest = max([own, *stored], key=reached)
    if furthest == own or keep_other_code:
        return furthest
    if reached(furthest) < math.inf:
        _log.warning(
            f"The resume checkpoint at step {reached(furthest)} in {furthest} is from other "
            "training code, and is not used. To continue from it, stop now and set keep_runs=true."
        )
    return own


def _saved_steps(folder: Path) -> list[int]:
    """The newest first."""
    return sorted(checkpoints_in(folder / "saves"), reverse=True)


class RunState:
    def __init__(self, folder: Path, output: Path, first_step: int = 0) -> None:
        self.root, self.folder, self.output = folder.parent, folder, output
        self.outputs = folder / "outputs"
        self._saves, self._first_step = folder / "saves", first_step
        #: The fingerprint of each file of each checkpoint so far, taken when it was written.
        self.checkpoint_files: dict[str, str] = {}

    @property
    def is_finished(self) -> bool:
        return (self.outputs / "run.json").is_file()

    @property
    def trained_files(self) -> dict[str, str]:
        """The first checkpoint is written again at every start, so nothing has to vouch for it."""
        first = f"step{self._first_step}/"
        return {n: v for n, v in self.checkpoint_files.items() if not n.startswith(first)}

    def resume_checkpoint(self, step: int) -> Path:
        return self._saves / f"step{step}"

    def begin(self) -> int:
        """Tidy up after any earlier attempt, and give the step to resume from, or 0."""
        (self.output / "run.json").unlink(missing_ok=True)
        # A run that finished under other settings.
        leftovers = [record.parents[1] for record in self.root.glob("*/outputs/run.json")]
        step = self._newest_valid_step()
        leftovers += [
            self.resume_checkpoint(later) for later in _saved_steps(self.folder) if later > step
        ]
        for path in [*leftovers, *self.output.glob("step[0-9]*")]:
            _remove(path)
        for checkpoint in self.outputs.glob("step*"):
            self._publish(checkpoint)
        return step

    def _newest_valid_step(self) -> int:
        lost_checkpoint = None
        for step in _saved_steps(self.folder):
            folder = self.resume_checkpoint(step)
            manifest = SAVE.read_if_valid(folder / "save.json", "files", "checkpoints")
            if manifest is None:
                damaged: Path | None = folder / "save.json"
            elif not (damaged := first_changed(folder, manifest["files"])):
                damaged = lost_checkpoint = first_changed(self.outputs, manifest["checkpoints"])
                if not damaged:
                    self.checkpoint_files = manifest["checkpoints"]
                    return step
            _log.warning(
                f"{damaged} is damaged or missing, so the resume checkpoint at step {step} "
                "is not used."
            )
        if lost_checkpoint:
            raise TrainingError(
                f"{lost_checkpoint} has changed or gone since it was written, and no resume "
                "checkpoint is old enough to make it again. Restore it, or delete "
                f"{self.root} to train from step 0."
            )
        return 0

    def attempts(self) -> list[dict[str, Any]]:
        content = ATTEMPTS.read_if_valid(self.folder / "attempts.json", "attempts")
        return list(content["attempts"]) if content else []

    def note_attempt(self, step: int, code: str, source: str = "", **more: str) -> None:
        """Record a start. One from the first step owes nothing to those before it."""
        attempts = self.attempts() if step > self._first_step else []
        attempts.append({"step": step, "code": code, "source": source, **more})
        ATTEMPTS.write(self.folder / "attempts.json", {"attempts": attempts})

    def start_over(self) -> None:
        """Forget the earlier attempts, and what they trained."""
        _remove(self._saves)
        ATTEMPTS.write(self.folder / "attempts.json", {"attempts": []})

    def take(
        self, step: int, folder: Path, files: Mapping[str, str], checkpoints: Mapping[str, str]
    ) -> None:
        """Make another run's state at `step`, and its checkpoints so far, this run's own."""
        for checkpoint in checkpoints_in(folder).values():
            with atomic_folder(self.outputs / checkpoint.name) as scratch:
                link_or_copy(checkpoint, scratch)
            self._publish(self.outputs / checkpoint.name)
        self.checkpoint_files = dict(checkpoints)
        with atomic_folder(self.resume_checkpoint(step)) as scratch:
            for name in files:
                link_or_copy(folder / name, scratch / name)
            SAVE.write(scratch / "save.json", {"files": files, "checkpoints": checkpoints})

    def note_progress(self, step: int, steps: int, **recent: float) -> None:
        PROGRESS.write(self.root / "progress.json", {"step": step, "steps": steps, **recent})

    @contextmanager
    def new_checkpoint(self, step: int) -> Iterator[Path]:
        """Yield a folder to fill, which then becomes the checkpoint and is published."""
        checkpoint = self.outputs / f"step{step}"
        with atomic_folder(checkpoint) as scratch:
            yield scratch
            files = seal(scratch)
        self.checkpoint_files |= {f"step{step}/{name}": value for name, value in files.items()}
        self._publish(checkpoint)

    @contextmanager
    def new_resume_checkpoint(self, step: int) -> Iterator[Path]:
        """Yield a folder to fill, which then becomes the newest resume checkpoint."""
        with atomic_folder(self.resume_checkpoint(step)) as scratch:
            yield scratch
            manifest = {"files": seal(scratch), "checkpoints": self.trained_files}
            SAVE.write(scratch / "save.json", manifest)
            _flush(scratch / "save.json")
        for older in _saved_steps(self.folder)[_RESUME_CHECKPOINTS_KEPT:]:
            _remove(self.resume_checkpoint(older))

    def write_record(self, record: dict[str, Any]) -> None:
        """Write run.json, which makes the run a finished one. Its tables must be there already."""
        for step, folder in checkpoints_in(self.outputs).items():
            if step not in record["checkpoints"]:  # an earlier attempt diverged later than this one
                _remove(folder)
                _remove(self.output / folder.name)
        tables = {path.name: _seal_file(path) for path in self.outputs.glob("*.csv")}
        with atomic_file(self.outputs / "run.json") as scratch:
            scratch.write_bytes(RUN.text(record).encode())
            files = self.checkpoint_files | tables | {"run.json": _seal_file(scratch)}
            SAVE.write(self.folder / "finished.json", {"files": files})
            _flush(self.folder / "finished.json")

    def finish(self) -> None:
        """Publish the finished run, run.json last, and keep nothing but links to its files."""
        for path in sorted(self.outputs.iterdir(), key=lambda path: path.name == "run.json"):
            self._publish(path)
        _remove(self._saves)
        for other in set(_state_folders(self.root)) - {self.folder}:
            _remove(other)

    def _publish(self, path: Path) -> None:
        if path.is_dir():
            with atomic_folder(self.output / path.name) as scratch:
                link_or_copy(path, scratch)
        else:
            link_or_copy(path, self.output / path.name)


def first_changed(folder: Path, fingerprints: dict[str, str]) -> Path | None:
    for name, expected in fingerprints.items():
        if not (folder / name).is_file() or file_fingerprint(folder / name) != expected:
            return folder / name
    return None


def seal(folder: Path) -> dict[str, str]:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): _seal_file(path) for path in files}


def _seal_file(path: Path) -> str:
    """Bring the file to the disk, so that it outlasts a power cut, and fingerprint it."""
    _flush(path)
    return file_fingerprint(path)


def _flush(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
