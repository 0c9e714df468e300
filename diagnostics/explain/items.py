"""The effect on each benchmark, by item, from the scores that the study has kept."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from diagnostics.benchmarks.scoring.outcomes import is_per_byte
from diagnostics.effects.config import Stopping
from diagnostics.explain.attribution import Losses, attribute
from diagnostics.runs.metrics import HELD_OUT, score_name

_COLUMNS = ["benchmark", "metric", "item", "share", "difference", "low", "high", "contribution"]
_COLUMNS += ["p_adjusted", "stands_out"]
#: These move while accuracy is still at chance.
_PREFERRED = ("bits_per_byte", "logprob", "acc")


def by_item(
    folders: Sequence[Sequence[Path]],
    metrics: Mapping[str, Sequence[str]],
    stopping: Stopping,
    level_share: float,
) -> pd.DataFrame:
    """`folders` has each side's `items/stepN`, by seed. A benchmark gets one of its `metrics`."""
    tables = []
    for benchmark, names in metrics.items():
        runs = [_records(folder / f"{benchmark}.jsonl") for side in folders for folder in side]
        for metric in dict.fromkeys(name for name in (*_PREFERRED, *names) if name in names):
            if found := _losses(runs, metric):
                table = attribute(
                    found[0], {"item": found[1]}, stopping, level_share / len(metrics)
                )
                tables.append(table.assign(benchmark=benchmark, metric=metric, item=table["slice"]))
                break
    return (
        pd.concat(tables, ignore_index=True)[_COLUMNS] if tables else pd.DataFrame(columns=_COLUMNS)
    )


def moved_items(items: pd.DataFrame, contrasts: pd.DataFrame) -> pd.DataFrame:
    """Those that stand out; then those that moved most where a benchmark outran held-out text.

    When all items leak, or others in each seed, the benchmark moves and none of them stands out.
    """
    rows, stands_out = contrasts.set_index("metric"), items["stands_out"].astype(bool)
    least, most = rows.loc[HELD_OUT, ["low", "high"]].to_numpy()
    own = rows.reindex([score_name(name, "bits_per_byte") for name in items["benchmark"]])
    way = np.select([own["low"] > max(most, 0), own["high"] < min(least, 0)], [1, -1])
    along = (items["difference"] * items["share"] * way)[~stands_out]
    return items.loc[[*items.index[stands_out], *along[along > 0].sort_values().index[::-1]]]


def _records(path: Path) -> pd.DataFrame:
    records = map(json.loads, path.read_bytes().splitlines())
    return pd.DataFrame([record for record in records if record["form"] == "trained"])


def _losses(runs: Sequence[pd.DataFrame], metric: str) -> tuple[Losses, np.ndarray] | None:
    """None unless every item has a number, as it has not for a metric of a whole corpus."""
    if not all(metric in run for run in runs):
        return None
    values = np.array([pd.to_numeric(run[metric], errors="coerce") for run in runs], float)
    if not np.isfinite(values).all():
        return None
    sizes = runs[0]["bytes"].to_numpy() if is_per_byte(metric) else np.ones(values.shape[1], int)
    condition, control = np.split(values * sizes, 2)
    return Losses(condition, control, sizes), runs[0]["id"].astype(str).to_numpy(object)
