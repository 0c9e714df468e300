"""The weights and the optimiser's state that a branch leaves from, as they lie on disk."""

import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline.config.runs.starts import other_layout
from pipeline.config.runs.table import Branch
from pipeline.layout import Layout, Run
from shadows_core.errors import InputError
from shadows_core.fingerprint import file_fingerprint, fingerprint
from shadows_core.formats import RUN
from train.checkpoints.prefixes import (
    KeptState,
    course_of,
    keep_stand_in,
    kept_for,
    losses_of,
    state_of,
)
from train.plan import BranchPoint, RunPlan

if TYPE_CHECKING:
    from pipeline.config.study import Study
    from pipeline.stages.job import Job

#: Gives the plan that a trunk was trained by.
Planner = Callable[["TrunkRun"], RunPlan]


@dataclass(frozen=True)
class TrunkRun:
    """A finished run, and the step at which another leaves it."""

    layout: Layout
    run: Run
    step: int

    @classmethod
    def of(cls, start: Branch, seed: int, root: Path) -> "TrunkRun":
        return cls(other_layout(root, start.study), start.run(seed), start.step)

    @classmethod
    def recorded(cls, record: Mapping[str, Any], layout: Layout) -> "TrunkRun":
        """The one that the run with this record left from."""
        start = record["start"]
        run = Run(start["condition"], start.get("seed", record["seed"]))
        return cls(other_layout(layout.root, start.get("study")), run, start["step"])

    @property
    def folder(self) -> Path:
        return self.layout.run(self.run)

    @property
    def checkpoint(self) -> Path:
        return self.folder / f"step{self.step}"

    def record(self) -> dict[str, Any]:
        record = RUN.read(self.folder / "run.json")
        if record.get("diverged_at", self.step + 1) <= self.step:
            raise InputError(
                f"{self.folder} diverged at step {record['diverged_at']}, so nothing can start "
                f"from its step {self.step}. Lower its learning rate, or start earlier."
            )
        return record

    def lineage(self) -> list["TrunkRun"]:
        """The runs that its weights have been through, by their records, and then itself."""
        record = self.record()
        if not record.get("first_step"):
            return [self]
        return [*TrunkRun.recorded(record, self.layout).lineage(), self]

    def origin(self, optimizer: bool) -> str:
        """A fingerprint of what a run has from here, whatever this one is called."""
        if optimizer or self.step not in self.record()["checkpoints"]:
            return fingerprint([course_of(self.folder, self.step), optimizer])
        if not self.checkpoint.is_dir():
            raise InputError(f"{self.checkpoint} is missing. Run `dvc repro`, or `dvc pull`.")
        return fingerprint(
            {path.name: file_fingerprint(path) for path in self.checkpoint.glob("*")}
        )


def recorded_origin(layout: Layout, record: Mapping[str, Any]) -> str | None:
    """`TrunkRun.origin` of a finished run's start, unless it has no trunk or that has changed."""
    start = record.get("start")
    if not isinstance(start, dict):
        return None
    if "losses" not in start:
        return start.get("files")
    trunk = TrunkRun.recorded(record, layout)
    with suppress(OSError, ValueError, KeyError):  # the trunk has gone, or is damaged
        kept = kept_for(trunk.folder, trunk.step, [layout.states, trunk.layout.states])
        stand_ins = (KeptState.read(folder).losses for folder in kept)
        if start["losses"] == losses_of(trunk.folder, trunk.step) or start["losses"] in stand_ins:
            return trunk.origin(start.get("optimizer", False))
    return None


def branch_point(
    trunk: TrunkRun, optimizer: bool, job: "Job", planner: Planner
) -> tuple[Path, BranchPoint, dict[str, Any]]:
    """The checkpoint to build the model from, the point, and what ties both to the trunk."""
    record = trunk.record()
    training = record["settings"]["training"]
    later = (record["steps"] - trunk.step) * training["batch_size"] * training["sequence_length"]
    point = BranchPoint(trunk.run.condition, trunk.step, record["tokens"] - later)
    if not optimizer and trunk.step in record["checkpoints"]:
        return trunk.checkpoint, point, {"files": trunk.origin(optimizer)}
    stores = [job.layout.states, trunk.layout.states]
    state = state_of(trunk.folder, trunk.step, stores) or _trained_again(trunk, job, planner)
    return (
        trunk.folder / f"step{record['checkpoints'][0]}",
        replace(point, state=state.folder, optimizer=optimizer),
        {"losses": state.losses, "stand_in": state.is_stand_in},
    )


def replays(layout: Layout, run: Run) -> Path:
    """Where a branch's job trains again what its trunks did not keep."""
    return layout.cache / "replays" / run.path


def _trained_again(trunk: TrunkRun, job: "Job", planner: Planner) -> KeptState:
    from train.launch import launch

    plan, store = planner(trunk), job.layout.states
    print(
        f"{trunk.run} has kept no state at step {trunk.step}, so it is trained up to there again.",
        file=sys.stderr,
    )
    folder = replays(job.layout, job.run) / fingerprint([trunk.folder, trunk.step])
    plan = replace(
        plan,
        output=folder / "run",
        state=folder / "resume",
        until=trunk.step,
        trackers=(),
        probe=None,
        divergence_is_result=False,
    )
    launch(plan, replace(job.runtime.launcher, trackers=()), job.placement, job.workers)
    if not (state := state_of(trunk.folder, trunk.step, [store])):
        if not (again := state_of(plan.output, trunk.step, [store])):
            raise InputError(f"The state that {folder} kept has gone. Delete it, and run again.")
        keep_stand_in(again, trunk.folder, store)
        state = state_of(trunk.folder, trunk.step, [store])
    assert state is not None
    return state


def lacking_states(study: "Study", runs: Collection[Run]) -> dict[TrunkRun, list[Run]]:
    """Of these runs, those whose trunk has finished without keeping the state that they need."""
    needing: dict[TrunkRun, list[Run]] = {}
    for run in (run for run in study.runs if run in runs):
        condition = study.conditions[run.condition]
        start = condition.start
        if isinstance(start, Branch) and condition.reads == "tokens":
            trunk = TrunkRun.of(start, run.seed, study.root)
            is_finished = start.study or trunk.run not in runs
            record = RUN.read_if_valid(trunk.folder / "run.json", "checkpoints")
            if is_finished and record and (start.optimizer or not trunk.checkpoint.is_dir()):
                needing.setdefault(trunk, []).append(run)
    return {
        trunk: own
        for trunk, own in needing.items()
        if not kept_for(trunk.folder, trunk.step, [study.layout.states, trunk.layout.states])
    }
