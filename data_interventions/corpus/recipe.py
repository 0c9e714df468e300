"""What a condition does to its control's data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from data_interventions.corpus.user_files import UserCode, named_fingerprints
from data_interventions.corpus.view import Shape
from data_interventions.operations import (
    Operation,
    is_custom,
    is_users_class,
    operation_code,
    parse_operation,
)
from data_interventions.sources.files import Files
from shadows_core.fingerprint import fingerprint

if TYPE_CHECKING:
    from data_interventions.corpus.context import Context
    from data_interventions.corpus.draw import Draw


@dataclass(frozen=True)
class Step:
    """An operation in its place."""

    name: str
    operation: Operation
    #: Where it stands in the configuration.
    key: str
    #: Of its settings, its code and the files that it reads.
    fingerprint: str = ""
    #: Of a user's class, whose reading of files is followed.
    code: UserCode | None = None

    def apply(self, draw: "Draw", context: "Context") -> "Draw":
        if self.code is None:
            return self.operation.apply(draw, context)
        with self.code.running() as opened, opened:
            return self.operation.apply(draw, context)


@dataclass(frozen=True)
class Recipe:
    condition: str
    data: tuple[dict[str, Any], ...] = ()
    window: tuple[float, float] = (0.0, 1.0)

    def steps(self, files: Files) -> tuple[Step, ...]:
        return tuple(
            make_step(mapping, f"conditions.{self.condition}.data.{index}", files)
            for index, mapping in enumerate(self.data)
        )


@dataclass(frozen=True)
class Trunk:
    """The corpus of a run that a branch leaves."""

    lineage: tuple[Recipe, ...]
    shape: Shape
    seed: int
    #: How many of its steps came before the branch.
    steps: int
    #: Whether the branch reads from the beginning of the data, whatever this run has read.
    repeats: bool = False


def make_step(mapping: Mapping[str, Any], key: str, files: Files) -> Step:
    operation, name = parse_operation(mapping, key), mapping["op"]
    inputs = None
    if hasattr(operation, "inputs"):
        inputs = operation.inputs(files, key)
    elif is_custom(name):
        inputs = named_fingerprints(dict(mapping, op=None), files)
    parts, code = [mapping, inputs, operation_code(name)], None
    if is_custom(name):
        code = UserCode(name, {setting: mapping[setting] for setting in mapping if setting != "op"})
        parts += filter(None, [code.changed_files(files)])
    return Step(
        name, operation, key, fingerprint(parts), code if is_users_class(operation) else None
    )
