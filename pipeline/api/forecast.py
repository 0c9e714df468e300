"""`shadows.forecast`: from a ladder of small runs to each condition at a larger scale."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

import pandas as pd

from diagnostics.effects.config import Direction, FigureFormat
from diagnostics.forecast import forecast as forecasting
from diagnostics.forecast.reading import count_of, read_ladder
from diagnostics.runs.readers.table_rows import Source, matches
from pipeline.api.arguments import writable_folder
from pipeline.api.finished_runs import Results, ladder_of, results_in
from pipeline.api.study import Study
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
from shadows_core.numbers import Mark


def forecast(
    tables: Table | Study | Sequence[Table] | None = None,
    params: float | str | None = None,
    tokens: float | str | None = None,
    *,
    out: str | Path | None = None,
    metric: Names = (),
    direction: Mapping[str, Direction] | None = None,
    confidence: float = 0.95,
    decimal: Mark | None = None,
    figure_format: FigureFormat = "svg",
    show: bool = False,
) -> forecasting.Forecast:
    """Forecast each condition at `params` and `tokens`. The result has a DataFrame for each table.

    `tables` are files or DataFrames with `condition, seed, params, tokens, metric, value`; or a
    study, or the folder of an import. Without any, they are the study in the working folder. With
    `out`, the tables and `report.html` are also written there. `show` prints the findings; without
    it, the rows of `.warnings` are Python warnings. The rest are the flags of `shadows forecast`.
    """
    check_choice("--figure-format", figure_format, get_args(FigureFormat))
    check_choice("--decimal", decimal or ".", get_args(Mark))
    if not 0.75 <= confidence < 1:
        raise InputError(f"--confidence is {confidence}. Give 0.75 or more, and less than 1.")
    if params is None or tokens is None:
        raise InputError("Give the target's `params` and `tokens`, such as 7e9 and 1.4e11.")
    target = count_of(params, "--params"), count_of(tokens, "--tokens")
    folder = None if out is None else writable_folder(out)
    if results := results_in(tables):
        sources: list[Source] = []
        runs, notes = ladder_of(results)
        direction = {**_stated_directions(results, runs), **(direction or {})}
    else:
        sources = as_sources(tables)
        runs, notes = read_ladder(sources, decimal)
    names = list(runs["metric"].unique())
    for name, way in (direction or {}).items():
        check_names("--direction", "metric", [name], names)
        check_choice(f"The direction of {name}", way, get_args(Direction))
    if globs := as_names(metric):
        unmatched = [glob for glob in globs if not any(matches(name, [glob]) for name in names)]
        check_names("--metric", "metric", unmatched, names)
        runs = runs[runs["metric"].isin([name for name in names if matches(name, globs)])]
    result = forecasting.forecast(runs, *target, direction, confidence)
    messages = [*notes, *result.warnings["message"]]
    result = replace(result, warnings=pd.DataFrame({"message": messages}, dtype="str"))
    if folder or show:
        from diagnostics.report.forecast_page import forecast_page

        publish(result.tables(), forecast_page(result), sources, folder, figure_format, int(show))
    for message in () if show else messages:
        warnings.warn(message, stacklevel=2)
    return result


def _stated_directions(results: Results, runs: pd.DataFrame) -> dict[str, Direction]:
    """Those that the runs' files or settings gave. Stored results may also hold `assumed` ones."""
    rows = results.table("metrics", "metric", "direction", "basis")
    rows = rows[rows["direction"].isin(get_args(Direction)) & (rows["basis"] != "assumed")]
    return dict(rows.loc[rows["metric"].isin(runs["metric"]), ["metric", "direction"]].to_numpy())
