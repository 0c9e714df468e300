"""`shadows.compare`: conditions against a control, from any long table of measurements."""

import math
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import get_args

import pandas as pd

from diagnostics.comparison import compare as statistics
from diagnostics.comparison.config import (
    ComparisonConfig,
    Direction,
    FigureFormat,
    MetricRule,
    NoiseModel,
)
from diagnostics.comparison.long_table import LongTable, read_long_tables
from diagnostics.comparison.metrics import CATEGORY_MEAN, check_rules, score_name
from diagnostics.comparison.noise_floors import ITEM_COLUMNS
from diagnostics.comparison.plan import Plan
from diagnostics.comparison.result import Comparison
from diagnostics.comparison.table_rows import Source
from pipeline.api.tables import (
    Names,
    Table,
    as_names,
    as_sources,
    check_choice,
    check_names,
    publish,
)
from shadows_core.errors import InputError
from shadows_core.fingerprint import file_fingerprint, fingerprint
from shadows_core.numbers import Mark

RATE_CONTROL = "lr_control"


def compare(
    tables: Table | Sequence[Table],
    control: str,
    *,
    out: str | os.PathLike[str] | None = None,
    primary: Names = (),
    exploratory: Names = (),
    direction: Mapping[str, Direction] | None = None,
    tolerance: Mapping[str, float] | None = None,
    effect: Mapping[str, float] | None = None,
    outcome: Names = (),
    rate_control: Names = (),
    factor: Names = (),
    choose_by: str | None = None,
    noise: NoiseModel = "own",
    unpaired: bool = False,
    items: pd.DataFrame | None = None,
    power: float = 0.8,
    decimal: Mark | None = None,
    figure_format: FigureFormat = "svg",
    show: bool = False,
) -> Comparison:
    """Compare each condition with `control`. The result has a DataFrame for each table.

    `tables` are files or DataFrames with `condition, seed, step, metric, value`. With `out`, the
    tables and `report.html` are also written there. `show` prints the findings; without it, the
    rows of `.warnings` are Python warnings. `items` has scores item by item, as `condition, seed,
    step, metric, item, value` and perhaps `weight`. The rest are the flags of `shadows compare`.
    """
    check_choice("--noise", noise, get_args(NoiseModel))
    check_choice("--figure-format", figure_format, get_args(FigureFormat))
    check_choice("--decimal", decimal or ".", get_args(Mark))
    for name, way in (direction or {}).items():
        check_choice(f"The direction of {name}", way, get_args(Direction))
    if items is not None and (absent := [c for c in ITEM_COLUMNS[:-1] if c not in items]):
        raise InputError(f'items has no column "{absent[0]}". Give {", ".join(ITEM_COLUMNS[:-1])}.')
    rules = {
        "--primary": [MetricRule(name) for name in as_names(primary)],
        "--outcome": [MetricRule(name) for name in as_names(outcome)],
        "--direction": [MetricRule(name, way) for name, way in (direction or {}).items()],
        "--tolerance": [MetricRule(m, tolerance=v) for m, v in _sizes("tolerance", tolerance)],
        "--effect": [MetricRule(m, effect=v) for m, v in _sizes("effect", effect)],
    }
    power = ComparisonConfig(power=power).power
    sources = as_sources(tables)
    table = read_long_tables(sources, decimal, as_names(factor))
    rows = table.measurements
    means = [score_name(name, CATEGORY_MEAN) for name in rows["category"].unique() if name]
    for flag, own in rules.items():
        check_rules(own, [*rows["metric"].unique(), *means], flag)
    check_names("--choose-by", "metric", as_names(choose_by or ()), list(rows["metric"].unique()))
    bases = {name: cell.base for name, cell in table.cells.items()}
    bases = bases or {name: name for name in rows["condition"].unique()}
    for flag, names in (("--control", [str(control)]), ("--rate-control", as_names(rate_control))):
        check_names(flag, "condition", names, list(dict.fromkeys(bases.values())))
    rates = as_names(rate_control) or [RATE_CONTROL]
    plan = Plan(
        controls=_controls(table, bases, str(control)),
        primary=tuple(rules["--primary"]),
        rules=(*rules["--direction"], *rules["--tolerance"], *rules["--effect"]),
        rate_controls=tuple(name for name, base in bases.items() if base in rates),
        outcomes=tuple(rules["--outcome"]),
        power=power,
        noise=noise,
        paired=not unpaired,
        cells=table.cells,
        choose_by=choose_by,
        diverged=table.diverged,
        exploratory=tuple(as_names(exploratory)),
    )
    comparison = statistics.compare(rows, plan, items)
    if comparison.contrasts.empty:
        hint = "" if unpaired else " For runs that share no seeds, use --unpaired."
        raise InputError(
            f'Nothing pairs with "{control}". Another condition needs rows with the same '
            f"{'' if unpaired else 'seed, '}step and metric as the control's, after step 0.{hint}"
        )
    if out is not None or show:
        folder = None if out is None else Path(out)
        _report(comparison, plan, table, sources, folder, figure_format, show)
    for message in () if show else comparison.warnings["message"]:
        warnings.warn(message, stacklevel=2)
    return comparison


def _controls(table: LongTable, bases: Mapping[str, str], control: str) -> dict[str, str | None]:
    """In a grid, each cell is set against the control's cell at the same levels."""
    settings = {name: table.cells[name].setting if table.cells else "" for name in bases}
    baselines = {settings[name]: name for name, base in bases.items() if base == control}
    controls: dict[str, str | None] = dict.fromkeys(baselines.values())
    for name, setting in settings.items():
        if setting not in baselines:
            raise InputError(
                f'"{bases[name]}" has rows with {setting}, and the control "{control}" has none. '
                "Add the control's, or leave those rows out."
            )
        controls.setdefault(name, baselines[setting])
    return controls


def _report(
    comparison: Comparison,
    plan: Plan,
    table: LongTable,
    sources: Sequence[Source],
    out: Path | None,
    figure_format: str,
    show: bool,
) -> None:
    from diagnostics.report.compare_page import compare_page
    from diagnostics.report.view import views_of

    hashes = [
        (one.name, file_fingerprint(one))
        if isinstance(one, Path)
        else ("a DataFrame", fingerprint(one.to_csv()))
        for one in sources
    ]
    views = views_of(comparison, plan.controls)
    page = compare_page(views, hashes, table.without_value, table.unused)
    publish(comparison.tables(), page, sources, out, figure_format, sections_shown=2 * show)


def _sizes(what: str, sizes: Mapping[str, float] | None) -> list[tuple[str, float]]:
    if sizes is not None and not (
        isinstance(sizes, Mapping)
        and all(isinstance(size, int | float) and math.isfinite(size) for size in sizes.values())
    ):
        raise InputError(f'{what} is {sizes!r}. Give a number for each metric: {{"acc": 0.01}}.')
    return list((sizes or {}).items())
