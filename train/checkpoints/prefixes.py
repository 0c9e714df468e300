"""The store of trained prefixes: for runs that are alike up to a step or the end, and branches.

    <store>/<prefix>-<course>/       a resume checkpoint, and links to the checkpoints before it
    <store>/whole-<prefix>-<run>/    links to a finished run, which needs no optimiser's state

`prefix` stands for all that was to determine the state, the launcher included, so a run can tell
before training that it would arrive at the same bits. `course` stands for what the run recorded on
the way, so a branch finds the very state that its trunk's tables describe.

Nothing is locked, and no run waits for another. A state appears whole, by a rename, and is never
replaced. Runs that start together each train the prefix, which costs only time.
"""

import csv
import logging
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shadows_core.atomic import first_to_finish, link_or_copy, scratch_beside
from shadows_core.fingerprint import file_fingerprint, fingerprint
from shadows_core.formats import RUN
from train.checkpoints.history import StepRecord
from train.config import SCHEDULE_KEYS, learning_rate
from train.plan import RunPlan
from train.state import SAVE, RunState, first_changed, seal

_KEYS = ("condition", "step", "optimizer_steps", "losses", "files", "checkpoints")
#: In place of a prefix, for a state that no run may take as its own.
_MIXED, _STAND_IN = "mixed", "replayed"
_WHOLE = "whole"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class KeptState:
    folder: Path
    #: Of the run that trained it.
    condition: str
    step: int
    optimizer_steps: int
    #: A fingerprint of the losses that led to it.
    losses: str
    #: The fingerprints of its own files, and of those of the checkpoints.
    files: dict[str, str]
    checkpoints: dict[str, str]

    @classmethod
    def read(cls, folder: Path) -> "KeptState":
        content = SAVE.read(folder / "save.json")
        return cls(folder, *(content[key] for key in _KEYS))

    @property
    def optimizer_hash(self) -> str:
        tensors = {n: v for n, v in self.files.items() if n.endswith(".safetensors")}
        del tensors["weights.safetensors"]
        return fingerprint([tensors, self.optimizer_steps])

    @property
    def is_stand_in(self) -> bool:
        """It was trained again for a run that had not kept it, and came out differently."""
        return self.folder.name.startswith(_STAND_IN)


@dataclass(frozen=True)
class KeptRun:
    folder: Path
    #: Its run.json.
    record: dict[str, Any]
    #: The fingerprints of the files of its checkpoints.
    checkpoints: dict[str, str]

    @property
    def outputs(self) -> Path:
        return self.folder / "outputs"

    @property
    def curves(self) -> Path:
        """What its trackers wrote."""
        return self.folder / "curves"


@dataclass(frozen=True)
class Sharing:
    """One run's part in the store. Only the writing rank touches that."""

    plan: RunPlan
    hashes: Mapping[str, str]
    #: A fingerprint of the launcher, the machines and the code.
    numerics: str

    @property
    def steps(self) -> list[int]:
        return sorted(self.plan.prefixes.data) if self.plan.prefixes else []

    def furthest_beyond(self, start: int) -> KeptState | None:
        """The latest state that this run would arrive at, if that is after `start`."""
        prefixes = self.plan.prefixes
        if prefixes is None or not prefixes.take:
            return None
        steps = [step for step in reversed(self.steps) if start < step < self.plan.last_step]
        patterns = (f"{self._share_key(step)}-*" for step in steps)
        found = _whole(path for one in patterns for path in sorted(prefixes.store.glob(one)))
        # A run that is trained again under its own name is meant to be.
        own = None if self.plan.until else self.plan.condition
        return next((kept for kept in found if kept.condition != own), None)

    def free_place(self, state: RunState, history: Sequence[StepRecord]) -> Path | None:
        """Where to keep the state after these steps, unless it is there already."""
        assert self.plan.prefixes is not None
        # After a resume under another launcher, the state is not what either would give alone.
        is_pure = {attempt.get("numerics") for attempt in state.attempts()} == {self.numerics}
        prefix = self._share_key(history[-1].step) if is_pure else _MIXED
        rows = [(r.loss, r.learning_rate, r.grad_norm, r.batch_hash) for r in history]
        course = _course(self.plan.settings, self.plan.seed, self.hashes, rows)
        place = self.plan.prefixes.store / f"{prefix}-{course}"
        return None if any(_whole([place])) else place

    @contextmanager
    def keeping(
        self, place: Path, state: RunState, history: Sequence[StepRecord], optimizer_steps: int
    ) -> Iterator[Path]:
        """Yield a folder to fill as a resume checkpoint, which then becomes the kept state."""
        with first_to_finish(place) as scratch:
            yield scratch
            files, checkpoints = seal(scratch), state.trained_files
            for name in checkpoints:
                link_or_copy(state.outputs / name, scratch / name)
            step, losses = history[-1].step, fingerprint([record.loss for record in history])
            values = (self.plan.condition, step, optimizer_steps, losses, files, checkpoints)
            SAVE.write(scratch / "save.json", dict(zip(_KEYS, values, strict=True)))

    def _share_key(self, step: int) -> str:
        plan = self.plan
        assert plan.prefixes is not None
        rates = [learning_rate(plan.training, own) for own in range(step - plan.first_step)]
        start = [plan.seed, self.hashes, plan.first_step]
        settings = [_unscheduled(plan.settings), plan.probe and plan.probe.fingerprint]
        return fingerprint([settings, start, rates, plan.prefixes.data[step], self.numerics])


def keep_run(store: Path, prefix: str, run: Path, curves: Path) -> None:
    """Link a finished run into the store, unless it is there."""
    place = store / f"{_WHOLE}-{prefix}-{file_fingerprint(run / 'run.json')}"
    if place.exists():
        return
    with first_to_finish(place) as scratch:
        link_or_copy(run, scratch / "outputs")
        (scratch / "curves").mkdir()
        if curves.is_dir():
            link_or_copy(curves, scratch / "curves")
        files = {path.name: file_fingerprint(path) for path in run.iterdir() if path.is_file()}
        checkpoints = RUN.read(run / "run.json").get("checkpoint_files") or {  # 0.1.0 has none
            path.relative_to(run).as_posix(): file_fingerprint(path) for path in run.glob("step*/*")
        }
        SAVE.write(scratch / "save.json", {"files": files, "checkpoints": checkpoints})


def kept_runs(store: Path, prefix: str) -> Iterator[KeptRun]:
    """The finished runs with this prefix. `whole_runs` verifies them."""
    for folder in sorted(store.glob(f"{_WHOLE}-{prefix}-*")):
        manifest = SAVE.read_if_valid(folder / "save.json", "files", "checkpoints")
        record = RUN.read_if_valid(folder / "outputs/run.json", "condition", "seed", "settings")
        if manifest and record:
            yield KeptRun(folder, record, manifest["checkpoints"])
        else:
            discard(folder)


def whole_runs(runs: Iterable[KeptRun]) -> Iterator[KeptRun]:
    return (run for run in runs if _is_whole(run.folder, run.outputs))


def discard(folder: Path) -> None:
    with suppress(OSError):  # another run has removed it, or it is another user's
        shutil.rmtree(folder.rename(scratch_beside(folder)))


def state_of(run: Path, step: int, stores: Sequence[Path]) -> KeptState | None:
    """The state at `step` of the finished run in this folder, if it was kept and is whole."""
    return next(_whole(kept_for(run, step, stores)), None)


def kept_for(run: Path, step: int, stores: Sequence[Path]) -> list[Path]:
    pattern = f"*-{course_of(run, step)}"
    found = [path for store in stores for path in sorted(store.glob(pattern))]
    # Once a branch has left from a stand-in, its siblings must leave from there too.
    return sorted(found, key=lambda path: not path.name.startswith(_STAND_IN))


def keep_stand_in(state: KeptState, run: Path, store: Path) -> None:
    """Let a state that was trained again stand for that of `run`, whose rounding was another."""
    with first_to_finish(store / f"{_STAND_IN}-{course_of(run, state.step)}") as scratch:
        link_or_copy(state.folder, scratch)


def course_of(run: Path, step: int) -> str:
    """A fingerprint of how the finished run in this folder came to its state at `step`."""
    record, rows = RUN.read(run / "run.json"), _rows_of(run, step)
    hashes = {key: value for key, value in record["hashes"].items() if key != "batches"}
    return _course(record["settings"], record["seed"], hashes, rows)


def losses_of(run: Path, step: int) -> str:
    """As `KeptState.losses`, by the run's own log."""
    return fingerprint([loss for loss, *_ in _rows_of(run, step)])


def _rows_of(run: Path, step: int) -> list[tuple[Any, ...]]:
    with (
        (run / "log.csv").open(newline="", encoding="utf-8") as log,
        (run / "batches.csv").open(newline="", encoding="utf-8") as batches,
    ):
        return [
            (*(float(row[key]) for key in ("loss", "learning_rate", "grad_norm")), batch["hash"])
            for row, batch in zip(csv.DictReader(log), csv.DictReader(batches), strict=True)
            if int(row["step"]) <= step
        ]


def _course(
    settings: Mapping[str, Any], seed: int, hashes: Mapping[str, str], rows: Sequence[Any]
) -> str:
    return fingerprint([_unscheduled(settings), seed, hashes, rows])


def _unscheduled(settings: Mapping[str, Any]) -> dict[str, Any]:
    training = {k: v for k, v in settings["training"].items() if k not in SCHEDULE_KEYS}
    return {**settings, "training": training}


def _whole(folders: Iterable[Path]) -> Iterator[KeptState]:
    present = filter(Path.exists, folders)
    return (KeptState.read(folder) for folder in present if _is_whole(folder, folder, *_KEYS))


def _is_whole(folder: Path, files: Path, *keys: str) -> bool:
    """A damaged entry is removed, so that a whole one can take its name."""
    damaged: Path | None = folder / "save.json"
    if content := SAVE.read_if_valid(folder / "save.json", "files", "checkpoints", *keys):
        damaged = first_changed(files, content["files"] | content["checkpoints"])
    if damaged:
        _log.warning(f"{damaged} is damaged or missing, so that kept state is not used.")
        discard(folder)
    return not damaged
