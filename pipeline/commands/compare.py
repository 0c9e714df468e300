"""`shadows compare`."""

import math
from collections.abc import Iterator, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from diagnostics.comparison.config import ComparisonConfig, MetricRule
from diagnostics.comparison.metric_names import CATEGORY_MEAN, score_name
from shadows_core.errors import InputError, nearest

if TYPE_CHECKING:
    from diagnostics.comparison.compare import Plan
    from diagnostics.comparison.long_table import LongTable

_RATE_CONTROL = "lr_control"


class _Mark(StrEnum):
    point = "."
    comma = ","


class _Format(StrEnum):
    svg = "svg"
    pdf = "pdf"


def _repeated(metavar: str, text: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar=metavar, help=f"{text} Repeatable.")
    return option


def command(
    tables: Annotated[
        list[Path], typer.Argument(help="Tables with condition, seed, step, metric and value.")
    ],
    control: Annotated[str, typer.Option(help="The condition that the others are compared with.")],
    out: Annotated[Path, typer.Option(help="The folder for the tables and report.html.")],
    primary: Annotated[
        list[str] | None, _repeated("METRIC", "A primary metric; by default all are.")
    ] = None,
    direction: Annotated[
        list[str] | None, _repeated("METRIC=higher|lower", "A metric's better direction.")
    ] = None,
    tolerance: Annotated[
        list[str] | None, _repeated("METRIC=SIZE", "The smallest difference that matters.")
    ] = None,
    effect: Annotated[
        list[str] | None, _repeated("METRIC=SIZE", "Work out the seeds needed for this effect.")
    ] = None,
    outcome: Annotated[
        list[str] | None, _repeated("METRIC", "A score to relate the diagnostics to.")
    ] = None,
    rate_control: Annotated[
        list[str] | None,
        _repeated("NAME", f"A condition that changes the optimiser; by default {_RATE_CONTROL}."),
    ] = None,
    power: Annotated[float, typer.Option(help="The chance of detection to plan for.")] = 0.8,
    decimal: Annotated[
        _Mark | None, typer.Option(help="The decimal mark, where a file leaves it open.")
    ] = None,
    figure_format: Annotated[_Format, typer.Option(help="Of the files in figures/.")] = _Format.svg,
) -> None:
    """Compare conditions with a control, from any long table of measurements."""
    from diagnostics.comparison.compare import Plan
    from diagnostics.comparison.long_table import read_long_tables
    from diagnostics.comparison.metrics import check_rules

    flags = {
        "--primary": [MetricRule(name) for name in primary or ()],
        "--outcome": [MetricRule(name) for name in outcome or ()],
        "--direction": list(_directions(direction or ())),
        "--tolerance": [MetricRule(m, tolerance=v) for m, v in _sizes("--tolerance", tolerance)],
        "--effect": [MetricRule(m, effect=v) for m, v in _sizes("--effect", effect)],
    }
    power = ComparisonConfig(power=power).power
    table = read_long_tables(tables, decimal.value if decimal else None)
    rows = table.measurements
    means = [score_name(name, CATEGORY_MEAN) for name in rows["category"].unique() if name]
    for flag, rules in flags.items():
        check_rules(rules, [*rows["metric"].unique(), *means], flag)
    conditions = list(rows["condition"].unique())
    _check_conditions(conditions, "--control", [control])
    _check_conditions(conditions, "--rate-control", rate_control or ())
    plan = Plan(
        controls={control: None} | {name: control for name in conditions if name != control},
        primary=tuple(flags["--primary"]),
        rules=(*flags["--direction"], *flags["--tolerance"], *flags["--effect"]),
        rate_controls=tuple(rate_control or [_RATE_CONTROL]),
        outcomes=tuple(flags["--outcome"]),
        power=power,
    )
    _compare(table, plan, tables, out, figure_format.value)


def _compare(table: "LongTable", plan: "Plan", paths: list[Path], out: Path, kind: str) -> None:
    from diagnostics.comparison.compare import compare
    from diagnostics.comparison.csv_files import write_tables
    from diagnostics.report.compare_page import compare_page
    from diagnostics.report.export import export_figures, export_tables
    from diagnostics.report.html_page import write_page
    from diagnostics.report.page import Text
    from diagnostics.report.terminal import show
    from diagnostics.report.view import views_of
    from shadows_core.fingerprint import file_fingerprint

    comparison = compare(table.measurements, plan)
    if comparison.contrasts.empty:
        raise InputError(
            f'Nothing pairs with "{next(iter(plan.controls))}". Another condition needs rows with '
            "the same seed, step and metric as the control's, after step 0."
        )
    outputs = {(out / f"{name}.csv").resolve() for name in comparison.tables()}
    if clash := [path for path in paths if path.resolve() in outputs]:
        raise InputError(f"{clash[0]} would be overwritten by a result. Choose another --out.")
    (view,) = views_of(comparison, plan.controls)
    sources = [(path.name, file_fingerprint(path)) for path in paths]
    page = compare_page(view, sources, table.without_value)
    write_tables(comparison.tables(), out)
    export_tables(page, out / "paper")
    export_figures(page, out / "figures", [kind])
    write_page(page, out / "report.html")
    show(*page.sections[0].blocks, Text(str(out / "report.html"), lead="Report:"))


def _check_conditions(conditions: list[str], flag: str, names: Sequence[str]) -> None:
    for name in names:
        if name not in conditions:
            raise InputError(
                f'{flag}: there is no condition "{name}".{nearest(name, conditions)} '
                f"The conditions are {', '.join(conditions)}."
            )


def _directions(settings: Sequence[str]) -> Iterator[MetricRule]:
    for setting in settings:
        metric, _, way = setting.rpartition("=")
        if not metric or way not in ("higher", "lower"):
            raise InputError(f'--direction is "{setting}". Write METRIC=higher or METRIC=lower.')
        yield MetricRule(metric, "higher" if way == "higher" else "lower")


def _sizes(flag: str, settings: Sequence[str] | None) -> Iterator[tuple[str, float]]:
    for setting in settings or ():
        metric, _, text = setting.rpartition("=")
        try:
            size = float(text)
        except ValueError:
            size = math.nan
        if not metric or not math.isfinite(size):
            raise InputError(f'{flag} is "{setting}". Write METRIC=SIZE, such as acc=0.01.')
        yield metric, size
