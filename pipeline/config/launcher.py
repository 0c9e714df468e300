"""How and where stages run. Nothing here is part of a spec."""

from dataclasses import dataclass, field

from train.config import LaunchConfig


@dataclass(frozen=True)
class Resources:
    """What one Slurm job asks for. A null leaves it to `slurm.default`, then to the cluster."""

    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    #: Minutes, or any form that sbatch takes.
    time: int | str | None = None
    #: For each node.
    gpus: int | str | None = None
    cpus: int | None = None
    memory: str | None = None
    #: Shell lines that run first, after those of `slurm.default`.
    setup: tuple[str, ...] = ()
    #: Further sbatch flags, after those of `slurm.default`.
    flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class SlurmConfig:
    """Resources by kind of stage."""

    default: Resources = field(default_factory=Resources)
    data: Resources = field(default_factory=Resources)
    train: Resources = field(default_factory=Resources)
    spectra: Resources = field(default_factory=Resources)
    evaluate: Resources = field(default_factory=Resources)
    report: Resources = field(default_factory=Resources)
    #: How long before its time limit a run is told to save.
    warning_seconds: int = 300
    #: How many array tasks share the shards of a pool; with 0 the stage's own cores do.
    array_tasks: int = 0


@dataclass(frozen=True)
class LauncherConfig(LaunchConfig):
    slurm: SlurmConfig = field(default_factory=SlurmConfig)
