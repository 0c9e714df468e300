"""How and where stages run. Nothing here is part of a spec."""

import dataclasses
from dataclasses import dataclass, field

from shadows_core.errors import InputError
from shadows_core.schema import plain
from train.config import LaunchConfig

#: As `time` or `memory`: worked out from the stage's work.
AUTO = "auto"
_KINDS = {
    "train": "train",
    "spectra": "spectra",
    "evaluate": "evaluate",
    "compare": "report",
    "report": "report",
}


@dataclass(frozen=True)
class Need:
    """What a stage is expected to take on each of its nodes."""

    gigabytes: int
    minutes: int


#: For work whose size cannot be told.
UNKNOWN_NEED = Need(gigabytes=32, minutes=240)


@dataclass(frozen=True)
class Resources:
    """What one Slurm job asks for. `conf/launcher/slurm/default.yaml` describes the keys."""

    partition: str | None = None
    account: str | int | None = None
    qos: str | None = None
    time: int | str | None = None
    gpus: int | str | None = None
    cpus: int | None = None
    memory: str | None = None
    setup: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for key, value in plain(self).items():
            text = "".join(value) if key == "flags" else str(value)
            if key != "setup" and not text.isprintable():
                raise InputError(f"{key} has a line break or a control character. Remove it.")
        for flag in self.flags:
            if not flag.startswith("-"):
                raise InputError(f'flags has "{flag}". Write each as one item: --name=value.')


@dataclass(frozen=True)
class SlurmConfig:
    default: Resources = field(default_factory=Resources)
    data: Resources = field(default_factory=Resources)
    train: Resources = field(default_factory=Resources)
    spectra: Resources = field(default_factory=Resources)
    evaluate: Resources = field(default_factory=Resources)
    report: Resources = field(default_factory=Resources)
    warning_seconds: int = 300
    array_tasks: int = 0
    offline: bool = False
    max_jobs: int | None = None
    max_minutes: int = 1440

    def __post_init__(self) -> None:
        if not 0 < self.warning_seconds < 2**16:
            raise InputError("warning_seconds is out of Slurm's range. Set it from 1 to 65535.")
        if self.array_tasks < 0:
            raise InputError("array_tasks is negative. Set it to 0 or more.")
        if self.max_jobs is not None and self.max_jobs < 3:
            raise InputError("max_jobs leaves no room to top the queue up. Set it to 3 or more.")
        if self.max_minutes < 1:
            raise InputError("max_minutes is below 1. Set it to the partition's time limit.")

    def resources(self, stage: str) -> Resources:
        """Those of the stage's kind, over `default`; set-up lines and flags add to its."""
        own: Resources = getattr(self, _KINDS.get(stage, "data"))
        given = {key: value for key, value in vars(own).items() if value is not None}
        given["setup"] = self.default.setup + own.setup
        given["flags"] = self.default.flags + own.flags
        return dataclasses.replace(self.default, **given)

    def request(self, stage: str, need: Need) -> Resources:
        """The stage's resources, with `need` in place of `auto`."""
        own = self.resources(stage)
        return dataclasses.replace(
            own,
            time=min(need.minutes, self.max_minutes) if own.time == AUTO else own.time,
            memory=f"{need.gigabytes}G" if own.memory == AUTO else own.memory,
        )


@dataclass(frozen=True)
class LauncherConfig(LaunchConfig):
    #: Whether runs that are the same up to a step train that part once.
    share_prefix: bool = True
    slurm: SlurmConfig = field(default_factory=SlurmConfig)
