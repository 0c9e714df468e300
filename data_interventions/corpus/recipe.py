"""What a condition does to its control's data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from data_interventions.operations import Operation, operation_code, parse_operation
from data_interventions.sources.files import Files
from shadows_core.fingerprint import fingerprint


@dataclass(frozen=True)
class Step:
    """An operation in its place."""

    name: str
    operation: Operation
    #: Where it stands in the configuration.
    key: str
    #: Of its settings, its code and the files that it reads.
    fingerprint: str = ""


@dataclass(frozen=True)
class Recipe:
    condition: str
    data: tuple[dict[str, Any], ...] = ()
    window: tuple[float, float] = (0.0, 1.0)

    def steps(self, files: Files) -> tuple[Step, ...]:
        return tuple(
            _step(mapping, f"conditions.{self.condition}.data.{index}", files)
            for index, mapping in enumerate(self.data)
        )


def _step(mapping: Mapping[str, Any], key: str, files: Files) -> Step:
    operation, name = parse_operation(mapping, key), mapping["op"]
    inputs = operation.inputs(files, key) if hasattr(operation, "inputs") else None
    return Step(name, operation, key, fingerprint([mapping, inputs, operation_code(name)]))
