"""What a check is given, and how it can end."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from train.launch import Placement

Status = Literal["passed", "failed", "skipped"]


class Failed(Exception):
    """What a check found. The table of checks has the remedy."""


class Skipped(Exception):
    """Why a check could not run."""


@dataclass(frozen=True)
class Site:
    #: A scratch folder, on the disk that is tried.
    folder: Path
    #: Those of this node that torch can use.
    gpus: int = 0
    #: Of two nodes, within a Slurm job.
    placement: Placement | None = None

    @property
    def device(self) -> Literal["cpu", "cuda"]:
        return "cuda" if self.gpus else "cpu"

    def require(self, device: str) -> None:
        if device != self.device:
            raise Skipped("torch has no GPU to use here.")

    def nodes(self) -> Placement:
        if self.placement is None:
            raise Skipped("It takes two nodes, which `shadows doctor --slurm` asks for.")
        return self.placement


@dataclass(frozen=True)
class Check:
    name: str
    #: As `module.function` of this package. It takes a Site and `arguments`, and gives the detail.
    function: str
    remedy: str
    arguments: tuple[object, ...] = ()
    #: Its failure means a broken install, on which later checks would only mislead.
    is_vital: bool = False


@dataclass(frozen=True)
class Finding:
    name: str
    status: Status
    detail: str
    seconds: float = 0.0
