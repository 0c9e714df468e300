"""The options that the commands on users' tables share."""

import math
from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import Annotated

import typer

from diagnostics.effects.config import Direction
from shadows_core.errors import InputError


class Mark(StrEnum):
    point = "."
    comma = ","


class Format(StrEnum):
    svg = "svg"
    pdf = "pdf"


class Noise(StrEnum):
    own = "own"
    pooled = "pooled"
    equal = "equal"


def repeated(metavar: str, text: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar=metavar, help=f"{text} Repeatable.")
    return option


DecimalOption = Annotated[
    Mark | None, typer.Option(help="The decimal mark, where a file leaves it open.")
]
DirectionOption = Annotated[
    list[str] | None, repeated("METRIC=higher|lower", "A metric's better direction.")
]
FixedSeedsOption = Annotated[
    bool,
    typer.Option("--fixed-seeds", help="The number of seeds was chosen beforehand, and is final."),
]
FormatOption = Annotated[Format, typer.Option(help="Of the files in figures/.")]
NoiseOption = Annotated[
    Noise | None,
    typer.Option(help="Each contrast's own, pooled (the default), or declared equal in all runs."),
]
ToleranceOption = Annotated[
    list[str] | None, repeated("METRIC=SIZE", "The smallest difference that matters.")
]
UnpairedOption = Annotated[
    bool, typer.Option("--unpaired", help="Runs of one seed have nothing in common.")
]


def directions(settings: Sequence[str]) -> Iterator[tuple[str, Direction]]:
    for setting in settings:
        metric, _, way = setting.rpartition("=")
        if not metric or way not in ("higher", "lower"):
            raise InputError(f'--direction is "{setting}". Write METRIC=higher or METRIC=lower.')
        yield metric, "higher" if way == "higher" else "lower"


def sizes(flag: str, settings: Sequence[str] | None) -> Iterator[tuple[str, float]]:
    for setting in settings or ():
        metric, _, text = setting.rpartition("=")
        try:
            size = float(text)
        except ValueError:
            size = math.nan
        if not metric or not math.isfinite(size):
            raise InputError(f'{flag} is "{setting}". Write METRIC=SIZE, such as acc=0.01.')
        yield metric, size
