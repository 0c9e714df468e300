"""What an insertion taught, on the items that it showed and on the others, and what stayed."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from diagnostics.benchmarks.item_scores import COLUMNS, ITEMS, item_rows
from diagnostics.effects.config import Stopping
from diagnostics.effects.result import frame
from diagnostics.runs.csv_files import read_csv
from diagnostics.runs.design import Declaration, Insertion
from diagnostics.runs.metrics import default_metric, score_name
from diagnostics.statistics.correction import holm, share_of_level
from diagnostics.statistics.decay import Band, Samples, band, half_life
from diagnostics.statistics.student import LEVEL
from shadows_core.checkpoints import checkpoints_in

#: `memorised` is the gain on the inserted items less that on the withheld ones.
Items = Literal["inserted", "withheld", "memorised"]
Trend = Literal["Retained", "Fading", "Forgotten", "Learnt", "No gain", "Inconclusive"]
#: What an interval is taken over: seeds or, with one seed, items.
Over = Literal["seeds", "items"]
#: A run's own folder, and that of its checkpoints' scores.
Folders = Mapping[tuple[str, int], tuple[Path, Path]]

_VALUES = ["logprob", "acc"]


@dataclass(frozen=True)
class Gain:
    """A row of forgetting.csv: the condition less its control, in nats an item."""

    condition: str
    benchmark: str
    step: int
    items: Items
    difference: float
    low: float
    high: float
    control: str
    #: Since the window's end, and so negative within and before it.
    steps_since: int
    over: Over
    acc_difference: float
    acc_low: float
    acc_high: float


@dataclass(frozen=True)
class Retention:
    """A row of retention.csv: a gain from the window's end on."""

    condition: str
    control: str
    benchmark: str
    times: int
    items: Items
    trend: Trend
    over: Over
    seeds: int
    tolerance: float
    #: The window's first step, and its end.
    opens: int
    closes: int
    #: The first step scored from then on. The gain is tested here, since the peak is chosen.
    first_step: int
    first: float
    first_low: float
    first_high: float
    p_adjusted: float
    peak_step: int
    peak: float
    peak_low: float
    peak_high: float
    #: In steps from the peak; infinite if training ends before, and NaN if no gain is shown.
    half_life: float
    half_life_low: float
    half_life_high: float
    last_step: int
    last: float
    last_low: float
    last_high: float

    @property
    def is_learnt(self) -> bool:
        return self.first > self.tolerance and self.p_adjusted < LEVEL


def read_item_scores(design: Sequence[Declaration], folders: Folders) -> pd.DataFrame:
    """Each inserted benchmark item by item, at every step at which both sides were scored."""
    wanted = {
        (name, insertion.benchmark)
        for one in design
        for insertion in one.insertions
        for name in (one.name, one.control)
    }
    parts, columns = [], ["condition", "seed", "step", *COLUMNS[ITEMS]]
    for (condition, seed), (run, scores) in folders.items():
        benchmarks = sorted(benchmark for name, benchmark in wanted if name == condition)
        if benchmarks and (path := run / f"{ITEMS}.csv").exists():
            during = read_csv(path)
            parts.append(during[during["benchmark"].isin(benchmarks)])
        rows = [
            (condition, seed, step, *row)
            for benchmark in benchmarks
            for step, folder in checkpoints_in(scores / "items").items()
            for row in item_rows(
                benchmark,
                map(json.loads, (folder / f"{benchmark}.jsonl").read_bytes().splitlines()),
            )
        ]
        parts += [pd.DataFrame(rows, columns=columns)] if rows else []
    table = pd.concat(parts) if parts else pd.DataFrame(columns=columns)
    return table.astype(dict.fromkeys(_VALUES, float)).drop_duplicates(columns[:5])


def forgetting_tables(
    design: Sequence[Declaration],
    scores: pd.DataFrame,
    inserted: pd.DataFrame,
    tolerances: Mapping[str, float],
    stopping: Stopping = "anytime",
) -> dict[str, pd.DataFrame]:
    """`scores` is from `read_item_scores`, and `inserted` is insertions.csv."""
    gains: list[Gain] = []
    found: list[tuple[Retention, Band]] = []
    for one in design:
        for insertion in one.insertions:
            metric = score_name(insertion.benchmark, "logprob")
            tolerance = tolerances.get(metric, default_metric(metric, 0, 0).tolerance)
            if len(differences := _differences(one, insertion.benchmark, scores, inserted)):
                for curve in _curves(one, insertion, differences):
                    gains += curve.gains() if curve.items != "memorised" else []
                    found += curve.retention(tolerance, stopping)
    rows = _corrected([row for row, _ in found], stopping)
    rows = [
        replace(row, trend=_trend(row, lost)) for row, (_, lost) in zip(rows, found, strict=True)
    ]
    return {"forgetting": frame(Gain, gains), "retention": frame(Retention, rows)}


def _share(seeds: int, stopping: Stopping, tests: int = 1) -> float:
    """One seed's intervals are over items, and describe that run."""
    return share_of_level(seeds, stopping, tests) if seeds > 1 else 1.0


def _corrected(rows: list[Retention], stopping: Stopping) -> list[Retention]:
    """Over the conditions. As for a verdict, the interval holds 0 unless the gain is found."""
    families: dict[tuple[str, Items], list[int]] = {}
    for index, row in enumerate(rows):
        if not math.isnan(row.p_adjusted):
            families.setdefault((row.benchmark, row.items), []).append(index)
    for indices in families.values():
        own = [rows[i].p_adjusted / _share(rows[i].seeds, stopping, len(indices)) for i in indices]
        for index, p in zip(indices, holm(own), strict=True):
            row = rows[index] = replace(rows[index], p_adjusted=p)
            if p >= LEVEL:
                low, high = min(row.first_low, 0.0), max(row.first_high, 0.0)
                rows[index] = replace(row, first_low=low, first_high=high)
    return rows


def _differences(
    one: Declaration, benchmark: str, scores: pd.DataFrame, inserted: pd.DataFrame
) -> pd.DataFrame:
    """By seed, step and item, with whether the item was inserted."""
    scores = scores[scores["benchmark"] == benchmark].dropna(subset="logprob")
    ours, theirs = (
        scores[scores["condition"] == name].set_index(["seed", "step", "item"])[_VALUES]
        for name in (one.name, one.control)
    )
    rows = (ours - theirs).dropna(subset="logprob").reset_index()
    # A run that diverged has no later scores, and a mean of other seeds there would be no curve.
    rows = rows[rows.groupby("step")["seed"].transform("nunique") == rows["seed"].nunique()]
    own = inserted[(inserted["condition"] == one.name) & (inserted["benchmark"] == benchmark)]
    own = own.loc[own["split"] == "test", ["seed", "item", "times"]]
    # With only its training split inserted, all of a benchmark's test items are withheld.
    rows = rows.merge(own, on=["seed", "item"]) if len(own) else rows.assign(times=0)
    return rows.assign(items=np.where(rows["times"] > 0, "inserted", "withheld"))


@dataclass(frozen=True)
class _Curve:
    one: Declaration
    insertion: Insertion
    items: Items
    steps: list[int]
    seeds: int
    logprob: Samples
    acc: Samples

    @property
    def over(self) -> Over:
        return "seeds" if self.seeds > 1 else "items"

    def gains(self) -> Iterator[Gain]:
        logprob, acc, closes = band(self.logprob), band(self.acc), self.insertion.window_steps[1]
        for at, step in enumerate(self.steps):
            names = (self.one.name, self.insertion.benchmark, step, self.items)
            place = (str(self.one.control), step - closes, self.over)
            yield Gain(*names, *logprob.at(at), *place, *acc.at(at))

    def retention(self, tolerance: float, stopping: Stopping) -> Iterator[tuple[Retention, Band]]:
        """With a p that is not yet corrected, and what was lost since the first step."""
        level = LEVEL * _share(self.seeds, stopping)
        opens, closes = self.insertion.window_steps
        steps = [step for step in self.steps if step >= closes]
        if not steps:
            return
        samples = [sample[:, -len(steps) :] for sample in self.logprob]
        gain = band(samples, level)
        peak, lives = int(gain.mean.argmax()), (math.nan, math.nan, math.nan)
        if gain.low[0] > 0 and len(steps) > 1:
            lives = half_life([s[:, peak:] for s in samples], np.array(steps[peak:], float), level)
        row = Retention(
            self.one.name,
            str(self.one.control),
            self.insertion.benchmark,
            self.insertion.times,
            self.items,
            "Inconclusive",
            self.over,
            self.seeds,
            tolerance,
            opens,
            closes,
            steps[0],
            *gain.at(0),
            float(gain.p[0]),
            steps[peak],
            *gain.at(peak),
            *lives,
            steps[-1],
            *gain.at(-1),
        )
        yield row, band([sample[:, :1] - sample[:, -1:] for sample in samples], level)


def _curves(one: Declaration, insertion: Insertion, rows: pd.DataFrame) -> Iterator[_Curve]:
    steps, seeds = sorted(set(rows["step"].tolist())), rows["seed"].nunique()
    means = rows.groupby(["items", "seed" if seeds > 1 else "item", "step"])[_VALUES].mean()
    groups: list[Items] = [name for name in ("inserted", "withheld") if name in means.index]
    sample = {
        (group, value): means[value].xs(group).unstack().reindex(columns=steps).to_numpy()
        for group in groups
        for value in _VALUES
    }
    for group in groups:
        logprob, acc = ([sample[group, value]] for value in _VALUES)
        yield _Curve(one, insertion, group, steps, seeds, logprob, acc)
    if len(groups) == 2:
        shown, others = (sample[group, "logprob"] for group in groups)
        # The two groups share their seeds, and no items.
        excess = [shown - others] if seeds > 1 else [shown, -others]
        yield _Curve(one, insertion, "memorised", steps, seeds, excess, [])


def _trend(row: Retention, lost: Band) -> Trend:
    """The first that applies."""
    if not row.is_learnt:
        return "No gain" if row.first_high <= row.tolerance else "Inconclusive"
    if row.last_high <= row.tolerance:
        return "Forgotten"
    if lost.mean[0] > row.tolerance and lost.low[0] > 0:
        return "Fading"
    is_kept = row.last_step > row.first_step and row.half_life_low == math.inf
    return "Retained" if is_kept else "Learnt"
