"""How the global batch is divided among processes and passes."""

from dataclasses import dataclass

from shadows_core.errors import InputError


@dataclass(frozen=True)
class BatchLayout:
    """Each process takes `passes` micro-batches of `micro_batch_size` rows."""

    micro_batch_size: int
    passes: int

    def rows(self, rank: int) -> slice:
        share = self.micro_batch_size * self.passes
        return slice(rank * share, (rank + 1) * share)


def rows_per_process(batch_size: int, world_size: int) -> int:
    if batch_size % world_size:
        raise InputError(
            f"training.batch_size is {batch_size}, which {world_size} processes cannot share "
            f"equally. Make launcher.processes times launcher.nodes a divisor of {batch_size}."
        )
    return batch_size // world_size


def batch_layout(batch_size: int, world_size: int, most_rows: int) -> BatchLayout:
    """The fewest passes of one shape with at most `most_rows` rows each."""
    share = rows_per_process(batch_size, world_size)
    size = max(n for n in range(1, min(share, max(1, most_rows)) + 1) if share % n == 0)
    return BatchLayout(size, share // size)
