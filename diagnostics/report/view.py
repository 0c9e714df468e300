"""A comparison as the report reads it: one baseline and its conditions, with labels and colours."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from diagnostics.effects.categories import Member
from diagnostics.effects.contrasts import Contrast
from diagnostics.effects.interactions import DesignRow
from diagnostics.effects.noise_floors import NoiseFloor
from diagnostics.effects.plan import GridCell
from diagnostics.effects.result import Comparison, records
from diagnostics.effects.verdicts import Verdict
from diagnostics.report.charts import Colours
from diagnostics.report.marks import code, joined, naming
from diagnostics.report.page import Cell
from diagnostics.report.wording import metric_title
from diagnostics.runs.metrics import Metric
from diagnostics.statistics.pairing import Controls, families

_WORD = re.compile(r"[^\s,:;()]*[^\s,:;().]")


@dataclass(frozen=True, eq=False)
class View:
    """Conditions that share a baseline share their steps, so they can share a figure."""

    whole: Comparison
    #: Those of this view only, the baseline first.
    controls: Controls
    labels: Mapping[str, str]
    colours: Colours
    #: Tells this view's figures and tables from those of the first.
    suffix: str = ""

    @property
    def conditions(self) -> list[str]:
        return list(self.controls)

    @property
    def baseline(self) -> str:
        return self.conditions[0]

    @property
    def compared(self) -> list[str]:
        """The conditions that have a control."""
        return self.conditions[1:]

    @cached_property
    def measurements(self) -> pd.DataFrame:
        return self.own(self.whole.measurements)

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        """Those that these conditions have, the primary ones first."""
        rows = self.whole.metrics.rename(columns={"metric": "name"})
        rows = rows[rows["name"].isin(self.measurements["metric"].unique())]
        metrics = {metric.name: metric for metric in records(rows, Metric)}
        for (condition, name), verdict in self.verdicts.items():
            if condition == self.baseline and name in metrics:
                metrics[name] = replace(
                    metrics[name], tolerance=verdict.tolerance, primary=verdict.primary
                )
        return dict(sorted(metrics.items(), key=lambda item: not item[1].primary))

    @property
    def primary(self) -> list[Metric]:
        return [metric for metric in self.metrics.values() if metric.primary]

    @cached_property
    def verdicts(self) -> dict[tuple[str, str], Verdict]:
        """By condition and metric."""
        found = self._verdicts(self.own(self.whole.verdicts))
        return {(verdict.condition, verdict.metric): verdict for verdict in found}

    def _verdicts(self, rows: pd.DataFrame) -> list[Verdict]:
        return [
            replace(one, hangs_on=self.in_words(one.hangs_on, *self.labels))
            if one.hangs_on
            else one
            for one in records(rows, Verdict)
        ]

    @cached_property
    def last_contrasts(self) -> dict[tuple[str, str], Contrast]:
        rows = self.own(self.whole.contrasts)
        found = records(rows[rows["last"].astype(bool)], Contrast)
        return {(contrast.condition, contrast.metric): contrast for contrast in found}

    def contrasts(self, condition: str, metric: str) -> list[Contrast]:
        """Of a primary metric, at every checkpoint."""
        rows = self._primary_contrasts
        return records(
            rows[(rows["condition"] == condition) & (rows["metric"] == metric)], Contrast
        )

    @cached_property
    def _primary_contrasts(self) -> pd.DataFrame:
        rows = self.whole.contrasts
        return self.own(rows[rows["metric"].isin([metric.name for metric in self.primary])])

    @cached_property
    def levels(self) -> pd.DataFrame:
        """Each metric of each condition at each step, over seeds."""
        return over_seeds(self.measurements, ["metric", "condition", "step"])

    @cached_property
    def final_levels(self) -> dict[tuple[str, str], float]:
        """By condition and metric, the mean at the last step that it shares with its control."""
        last = self.levels.sort_values("step").drop_duplicates(["condition", "metric"], keep="last")
        own = {(c, m): value for c, m, value in last[["condition", "metric", "value"]].to_numpy()}
        for key, verdict in self.verdicts.items():
            if verdict.stopped and verdict.step is None:
                own.pop(key, None)  # its last value may be from before any training
        return own | {key: contrast.value for key, contrast in self.last_contrasts.items()}

    @cached_property
    def categories(self) -> dict[str, list[Member]]:
        categories: dict[str, list[Member]] = {}
        for member in records(self.of_baseline(self.whole.categories), Member):
            categories.setdefault(member.category, []).append(member)
        return categories

    @cached_property
    def noise_floors(self) -> dict[tuple[str, str], NoiseFloor]:
        found = records(self.own(self.whole.noise_floors), NoiseFloor)
        return {(floor.condition, floor.metric): floor for floor in found}

    @cached_property
    def further(self) -> list[Verdict]:
        """Those of the further pairs whose first condition is one of these."""
        rows = self.whole.verdicts
        rows = rows[rows["further"]] if "further" in rows else rows[:0]
        return self._verdicts(rows[rows["condition"].isin(self.conditions)])

    @cached_property
    def pairs(self) -> dict[str, dict[str, dict[str, Verdict]]]:
        """By condition, rival and metric. Its control comes first, and then any further pairs."""
        found: dict[str, dict[str, dict[str, Verdict]]]
        found = {name: {str(self.controls[name]): {}} for name in self.compared}
        for one in (*self.verdicts.values(), *self.further):
            if one.control:
                found.setdefault(one.condition, {}).setdefault(one.control, {})[one.metric] = one
        return found

    @cached_property
    def pairing(self) -> str:
        """In words, for a caption."""
        tests = {contrast.test for contrast in self.last_contrasts.values()}
        if tests <= {"paired", "none"}:
            return "paired by seed"
        return "paired by seed where both have several" if "paired" in tests else "not paired"

    @cached_property
    def _cells(self) -> dict[str, GridCell]:
        cells: dict[str, GridCell] = {}
        for row in records(self.whole.design, DesignRow):
            known = cells[row.condition].levels if row.condition in cells else {}
            cells[row.condition] = GridCell(row.base, {**known, row.factor: row.level})
        return cells

    def base(self, condition: str) -> str:
        """The condition that a grid crossed to make this one; itself if none did."""
        return self._cells[condition].base if condition in self._cells else condition

    def setting(self, condition: str) -> str:
        """Its levels, as in `optimizer=muon`; empty outside a grid."""
        return self._cells[condition].setting if condition in self._cells else ""

    def setting_in_words(self, condition: str) -> str:
        return self.setting(condition).replace("=", " ").replace("_", " ")

    def in_other_cells(self, verdict: Verdict) -> list[Verdict]:
        """The same contrast in the other cells of its grid."""
        base, rows = self.base(verdict.condition), self.whole.verdicts
        cells = {name for name, cell in self._cells.items() if cell.base == base}
        rows = rows[rows["condition"].isin(cells - {verdict.condition})]
        found = self._verdicts(rows[rows["metric"] == verdict.metric])
        return [one for one in found if one.control and not one.further]

    def of_baseline(self, table: pd.DataFrame) -> pd.DataFrame:
        """The rows of a table that has its own for each baseline."""
        return table[table["control"] == self.baseline]

    def own(self, table: pd.DataFrame) -> pd.DataFrame:
        """The rows of these conditions, in their order, without those of further pairs."""
        if "control" in table:
            controls = {name: control or "" for name, control in self.controls.items()}
            table = table[table["control"].fillna("") == table["condition"].map(controls)]
        rank = table["condition"].map({name: index for index, name in enumerate(self.controls)})
        return table.loc[rank.dropna().sort_values(kind="stable").index]

    def has(self, table: pd.DataFrame) -> bool:
        """Whether any row is of these conditions. Imported runs need not have every table."""
        return len(table) > 0 and len(self.own(table)) > 0

    def labelled(self, table: pd.DataFrame) -> pd.DataFrame:
        """The rows of these conditions, with labels for names, as a figure needs them."""
        rows = self.own(table)
        return rows.assign(condition=rows["condition"].map(self.labels))

    def colours_of(self, conditions: Sequence[str]) -> Colours:
        return self.colours.only(self.labels[name] for name in conditions or self.conditions)

    def in_words(self, message: str, *subjects: str) -> str:
        """A stored message, with labels and titles for the names of conditions and metrics.

        A name that is a plain word, such as `placebo`, is taken for one only where it is one of the
        `subjects`, and only once. A name within an override stays.
        """
        unnamed, metrics = set(subjects), set(self.whole.metrics["metric"])

        def word(found: re.Match[str]) -> str:
            name = found[0]
            if name in self.labels and (name in unnamed or not name.isalpha()):
                unnamed.discard(name)
                return self.labels[name]
            return metric_title(name) if name in metrics else name

        return _WORD.sub(word, message)

    def name_cell(self, condition: str, detail: str = "", rival: str | None = None) -> Cell:
        label = self.labels[condition]
        detail = "\n".join(filter(None, [detail, self.against(condition, rival)]))
        return Cell(naming(label, condition), detail=detail, swatch=self.colours.of(label))

    def introduced(self, condition: str) -> str:
        """Where it is first described: its label, and the exact name that commands take."""
        label = self.labels[condition]
        return label if label == condition else joined([label, code(condition)], " ")

    def heading(self, condition: str) -> str:
        return naming(str(self.name_cell(condition)), condition)

    def against(self, condition: str, rival: str | None = None) -> str:
        """Names the control where it is not the baseline, which a reader would take it to be."""
        control = rival or self.controls[condition]
        return f"against {self.labels[control]}" if control and control != self.baseline else ""

    def name(self, stem: str) -> str:
        return stem + self.suffix

    def title(self, title: str) -> str:
        if self.suffix:
            return f"{title} (baseline: {self.labels[self.baseline]})"
        setting = self.setting_in_words(self.baseline)
        return f"{title} ({setting})" if setting else title


def views_of(
    comparison: Comparison, controls: Controls, labels: Mapping[str, str] | None = None
) -> list[View]:
    given = {name: (labels or {}).get(name, name) for name in controls}
    uses = Counter(given.values())
    # A label stands for its condition in the figures, so no two may be the same.
    shown = {name: text if uses[text] == 1 else f"{text} [{name}]" for name, text in given.items()}
    groups = list(families(controls).values())
    colours = Colours.assign("condition", [shown[name] for group in groups for name in group])
    return [
        View(
            comparison,
            {name: controls[name] for name in group},
            shown,
            colours.only(shown[name] for name in group),
            _suffix(group[0], index),
        )
        for index, group in enumerate(groups)
    ]


def _suffix(baseline: str, index: int) -> str:
    """It goes into the names of files, and a table's conditions may be any text."""
    safe = re.sub(r"[^A-Za-z0-9_-]+", "_", baseline)[:80]
    return "" if not index else f"_{safe}" if safe == baseline else f"_{safe.strip('_')}_{index}"


def over_seeds(table: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """The mean `value` of each group, with its `low` and `high` end."""
    groups = table.groupby(list(by), sort=False)["value"]
    return groups.agg(value="mean", low="min", high="max").reset_index()


def thinned(steps: Sequence[int], most: int) -> list[int]:
    """At most so many of the steps, evenly spaced and ending with the last."""
    return sorted(steps[:: -max(1, math.ceil(len(steps) / most))])
