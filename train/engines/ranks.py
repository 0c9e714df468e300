"""This process among those of the run, and what they tell each other on the host."""

from dataclasses import dataclass
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    """Rank and size come from torch.distributed: Accelerate miscounts under DeepSpeed on CPUs."""

    device: torch.device
    rank: int = 0
    size: int = 1
    #: A Gloo group, so that small messages never wait for a GPU.
    host_group: Any = None

    @property
    def writes(self) -> bool:
        """Whether this is the one process that writes files."""
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in the order of the ranks."""
        if self.size == 1:
            return [value]
        values = cast(list[T], [None] * self.size)
        dist.all_gather_object(values, value, group=self.host_group)
        return values

    def from_writer(self, value: T) -> T:
        return self.gather(value)[0]

    def wait_for_all(self) -> None:
        self.gather(None)

    def sum(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor
