"""From the runs' tables to one number for each run, checkpoint and metric."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from diagnostics.effects.plan import Divergence
from diagnostics.runs.metrics import (
    BLOCKS,
    HELD_OUT,
    OF_A_BLOCK,
    OF_CONCENTRATION,
    OF_SPECTRA,
    SINCE_THE_START,
    VALIDATION,
    score_name,
)
from diagnostics.runs.readers.long_table import divergences
from diagnostics.weights.power_law import WELL_CONDITIONED

CHECKPOINT = ["condition", "seed", "step"]
_LARGEST_VALUE = 1e100


def measurements_of(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """The long table that `compare` takes. What could not be measured has no row."""
    scores = pd.concat([tables["scores"], *_by_domain(tables)], ignore_index=True)
    columns = [*CHECKPOINT, "benchmark", "category", "metric", "value", "stderr"]
    scores = scores.reindex(columns=columns)
    names = list(map(score_name, scores["benchmark"], scores["metric"]))
    # The text that chooses among levels is no result, and enters no mean.
    scores["category"] = scores["category"].mask(np.array(names, str) == VALIDATION, "")
    weights = [rows.assign(benchmark="", category="") for rows in _of_weights(tables)]
    rows = pd.concat([*weights, scores.assign(metric=names)], ignore_index=True)
    rows["value"] = rows["value"].astype(float)
    return rows[rows["value"].abs() < _LARGEST_VALUE].reset_index(drop=True)


def diverged_in(scores: pd.DataFrame) -> tuple[Divergence, ...]:
    """The runs whose scores end in values that are not finite."""
    values = scores["value"].astype(float)
    names = list(map(score_name, scores["benchmark"], scores["metric"]))
    finite = values.where(values.abs() < _LARGEST_VALUE)
    return divergences(scores[CHECKPOINT].assign(metric=names, value=finite))


def is_well_conditioned(alpha: "pd.Series[float]") -> "pd.Series[float]":
    """100 or 0 for each matrix, and NaN for one with no fit, which no share counts."""
    return (100.0 * alpha.between(*WELL_CONDITIONED)).where(alpha.notna())


def _by_domain(tables: Mapping[str, pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """A domain of held-out text counts as a benchmark, in no category."""
    if len(rows := tables.get("scores_by_kind", pd.DataFrame())):
        rows = rows[rows["benchmark"] == HELD_OUT.partition("/")[0]]
        yield rows.assign(benchmark=rows["benchmark"] + "/" + rows["kind"].astype(str), category="")


def _of_weights(tables: Mapping[str, pd.DataFrame]) -> Iterator[pd.DataFrame]:
    if "spectra" not in tables:
        return
    spectra, changes = tables["spectra"], tables["changes"]
    spectra = spectra.assign(well_conditioned=is_well_conditioned(spectra["alpha"]))
    yield _summed_up(spectra, OF_SPECTRA)
    for block in BLOCKS:
        metrics = {f"{block}_{name}": how for name, how in OF_A_BLOCK.items()}
        yield _summed_up(spectra[spectra["block"] == block], metrics)
    yield _summed_up(changes[changes["reference"] == "initial"], SINCE_THE_START)
    if (spread := tables.get("concentration")) is not None:
        over_matrices = (spread["reference"] == "initial") & (spread["across"] == "matrix")
        yield _summed_up(spread[over_matrices], OF_CONCENTRATION)


def _summed_up(rows: pd.DataFrame, metrics: Mapping[str, tuple[str, str]]) -> pd.DataFrame:
    wide = rows.groupby([*CHECKPOINT, "part"], sort=False).agg(**metrics).reset_index()
    long = wide.melt([*CHECKPOINT, "part"], var_name="metric")
    parts = long["part"].replace("decoder", "")
    return long.assign(metric=list(map(score_name, parts, long["metric"]))).drop(columns="part")
