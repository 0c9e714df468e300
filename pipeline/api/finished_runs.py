"""The results of a study or of an import, as the tables that forecasts and mixtures take."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from diagnostics.runs.audit import Audit, require_passed
from diagnostics.runs.csv_files import read_csv
from diagnostics.runs.measurements import diverged_in
from pipeline.api.study import Study
from pipeline.layout import Layout
from shadows_core.errors import InputError

RUN = ["condition", "seed"]
_NEAR_THE_END = 0.98


@dataclass(frozen=True, eq=False)
class Results:
    #: None for an import.
    layout: Layout | None
    folder: Path
    #: `condition, seed, params, tokens` of each run that finished.
    runs: pd.DataFrame
    notes: list[str]

    def table(self, name: str, *columns: str) -> pd.DataFrame:
        """One that is not there has the `columns` and no rows."""
        path = self.folder / f"{name}.csv"
        return read_csv(path) if path.exists() else pd.DataFrame(columns=list(columns))

    def final(self, table: pd.DataFrame) -> pd.DataFrame:
        """The rows of each finished run's last checkpoint, with its size."""
        last = table[table["step"] == table.groupby(RUN)["step"].transform("max")]
        return last.dropna(subset="value").merge(self.runs, on=RUN)


def results_in(given: Any) -> Results | None:
    """Of a study, of an import's folder, or of the study here; None for anything else."""
    if isinstance(given, list | tuple) and len(given) < 2:
        given = given[0] if given else None
    if given is None or isinstance(given, Study):
        return _of_study(Layout(given.root) if given else Layout.find())
    if not (isinstance(given, str | os.PathLike) and (folder := Path(given).resolve()).is_dir()):
        return None
    return _of_study(Layout(folder)) if Layout(folder).exists else _of_import(folder)


def ladder_of(results: Results) -> tuple[pd.DataFrame, list[str]]:
    """The final scores. A condition's cells are one curve, but for factors that keep the size."""
    measurements = results.table("measurements")
    scores = measurements[measurements["benchmark"] != ""]
    rows = results.final(scores if len(scores) else measurements)
    design = results.table("design", "condition", "base", "factor", "level").astype("str")
    sized = design.merge(results.runs, on="condition")
    names = dict(zip(design["condition"], design["base"], strict=True))
    for factor, cells in sized.groupby("factor", sort=False):
        sizes = cells.groupby("level")[["params", "tokens"]].min()
        if (sizes.max() < 1.1 * sizes.min()).all():
            first = design.loc[design["factor"] == factor, "level"].iloc[0]
            for name, level in cells[["condition", "level"]].drop_duplicates().to_numpy():
                names[name] += "" if level == first else f" ({factor} {level})"
    rows["condition"] = [names.get(name, name) for name in rows["condition"]]
    columns = [*RUN, "params", "tokens", "metric", "value"]
    if len(twice := rows[rows.duplicated(columns[:-1])]):
        raise InputError(
            f"Two cells of {twice['condition'].iloc[0]} have the same size, and differ in a factor "
            "that also changes sizes. Give each level of that factor a size of its own."
        )
    return rows[columns].astype({"params": float, "tokens": float}), list(results.notes)


def _of_study(layout: Layout) -> Results:
    from pipeline.api.results import why_stale  # it brings DVC

    audit = Audit.read(layout.results / "audit.json")
    require_passed(audit, layout.results)
    with layout.entered():
        notes = [stale] if (stale := why_stale(layout)) else []
    notes += _left_out([(r.condition, r.seed) for r in audit.runs if r.diverged_at is not None])
    if imported := ", ".join(dict.fromkeys(name for name, _ in audit.imported)):
        notes.append(f"Imported conditions are left out, as their sizes are not known: {imported}.")
    whole = [run for run in audit.runs if run.diverged_at is None]
    sizes = [(run.condition, run.seed, run.parameters, run.tokens) for run in whole]
    runs = pd.DataFrame(sizes, columns=[*RUN, "params", "tokens"])
    return Results(layout, layout.tables, runs, notes)


def _of_import(folder: Path) -> Results:
    if not all((folder / f"{name}.csv").exists() for name in ("scores", "measurements")):
        raise InputError(
            f"{folder} is neither a study nor an import with scores. Give one, or a table."
        )
    scores = read_csv(folder / "scores.csv")
    runs = scores.reindex(columns=[*RUN, "params", "tokens"]).drop_duplicates(RUN)
    if len(bare := runs[~(runs[["params", "tokens"]] > 0).all(axis=1)]):
        raise InputError(
            f"{folder}: the size of {bare['condition'].iloc[0]} is unknown. Give each run of the "
            "manifest its `params` and `tokens`, and import it again."
        )
    early = _scored_early(scores)
    diverged = diverged_in(scores)
    lost = sorted({(one.condition, one.seed) for one in diverged} & {*early})
    lost += sorted({(one.condition, one.seed) for one in diverged if one.ends_run} - {*early})
    early = [run for run in early if run not in lost]
    is_whole = [
        run not in (*lost, *early) for run in zip(runs["condition"], runs["seed"], strict=True)
    ]
    notes = _left_out(lost) + _left_out(early, "were not scored at their last step")
    return Results(None, folder, runs.loc[is_whole], notes)


def _scored_early(scores: pd.DataFrame) -> list[tuple[str, int]]:
    """The imported runs whose log, or another seed, goes on well past their last finite score.

    `measurements.csv` has only finite values, so there an earlier step would pass for their end.
    """
    rows = scores.assign(
        end=scores.groupby("condition")["step"].transform("max"),
        step=scores["step"].where(np.isfinite(scores["value"]), 0),
    )
    scored = rows[rows["benchmark"] != ""]
    last = (scored if len(scored) else rows).groupby(RUN, as_index=False)[["step", "end"]].max()
    early = last[last["step"] < _NEAR_THE_END * last["end"]]
    return list(zip(early["condition"], early["seed"], strict=True))


def _left_out(runs: list[tuple[str, int]], cause: str = "diverged") -> list[str]:
    names = ", ".join(f"{condition}-{seed}" for condition, seed in runs)
    return [f"Runs that {cause} are left out: {names}."] if runs else []
