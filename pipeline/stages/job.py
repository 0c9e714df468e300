"""What a stage is given besides its spec."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from pipeline.config.launcher import LauncherConfig
from pipeline.layout import Layout, Run

if TYPE_CHECKING:
    from data_interventions.workers import Executor
    from train.launch import Placement


@dataclass(frozen=True)
class Runtime:
    """Settings that change how a stage runs, and never what it produces."""

    launcher: LauncherConfig
    save_every: int
    #: Whether a run may continue from a resume checkpoint that other training code wrote.
    keep_runs: bool = False
    #: By run, the steps at which its state is kept for other runs, or taken from one.
    kept_steps: dict[str, tuple[int, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    """One execution of a stage."""

    layout: Layout
    #: Of the spec's settings, without the code.
    fingerprint: str
    #: The stage's declared version, or the fingerprint of the code that it imports.
    code: str
    runtime: Runtime
    #: The cores that this job may use.
    workers: int
    _run: Run | None = None
    #: The nodes of a training job that has several.
    placement: "Placement | None" = None
    #: Spreads shards over the cluster; with None, `workers` processes share them.
    executor: "Executor | None" = None
    #: Whether a cluster has given it GPUs, so that running on CPUs instead would be a fault.
    holds_gpus: bool = False

    @property
    def stays_on_cpu(self) -> bool:
        """Whether the user has asked that no stage take a GPU."""
        return self.runtime.launcher.device == "cpu"

    @property
    def run(self) -> Run:
        if self._run is None:
            raise TypeError("This stage belongs to the whole study, and has no run.")
        return self._run
