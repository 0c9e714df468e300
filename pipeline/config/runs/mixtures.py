"""`mixtures`: conditions on random weights of the domains, for `shadows mixture` to fit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from data_interventions.operations import parse_operation
from shadows_core.errors import InputError

OPERATION = "sample_mixture"
_MOST = 1000


@dataclass(frozen=True)
class MixturesConfig:
    count: int
    #: The condition whose data they reweight, and that they are tested against; by default the
    #: baseline. Mixtures of a branch are branches too.
    compare_to: str | None = None
    window: tuple[float, ...] = (0.0, 1.0)
    #: By default the study's first: another mixture tells more than another seed.
    seeds: tuple[int, ...] | None = None
    #: The settings of the operation.
    seed: int = 0
    concentration: float = 1.0
    by: Literal["domain", "source"] = "domain"
    max_passes: float = 1.0

    def __post_init__(self) -> None:
        if not 1 <= self.count <= _MOST:
            raise InputError(f"count is {self.count}, but should be from 1 to {_MOST}.")


def mixture_conditions(
    config: MixturesConfig, written: Mapping[str, Any], baseline: str, seed: int
) -> dict[str, Any]:
    """The conditions as a user would write them. A higher count keeps the earlier ones."""
    conditions = {}
    for number in range(config.count):
        settings = {key: vars(config)[key] for key in ("seed", "concentration", "by", "max_passes")}
        operation = {"op": OPERATION, "number": number, **settings}
        parse_operation(operation, "mixtures")
        if (name := f"mixture_{number:02d}") in written:
            raise InputError(f'mixtures: there is a condition "{name}" already. Rename it.')
        conditions[name] = {
            "label": f"Mixture {number}",
            "data": [operation],
            "window": list(config.window),
            "compare_to": config.compare_to or baseline,
            "seeds": list(config.seeds or [seed]),
        }
    return conditions
