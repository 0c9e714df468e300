"""A table's curves with their metrics, as every part of the comparison reads them."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

import pandas as pd

from diagnostics.effects import categories
from diagnostics.effects.config import MetricRule
from diagnostics.effects.contrasts import Case
from diagnostics.effects.plan import AnalysisPlan
from diagnostics.runs.metrics import (
    CATEGORY_MEAN,
    Metric,
    apply_rules,
    check_rules,
    covered,
    default_metric,
    is_loss,
    primary_by_default,
)
from diagnostics.statistics.estimates import Term
from diagnostics.statistics.outliers import Outlier, outliers
from diagnostics.statistics.pairing import (
    COLUMNS,
    Curve,
    Curves,
    curves_of,
    families,
    pair,
)


@dataclass(frozen=True, eq=False)
class Measured:
    plan: AnalysisPlan
    #: With the means of the categories.
    table: pd.DataFrame
    curves: Curves
    #: Under the first baseline, the primary ones first.
    metrics: Mapping[str, Metric]
    #: By metric and condition. A relative τ is a share of the value of that one's own baseline.
    scaled: Mapping[tuple[str, str], Metric]
    members: Sequence[categories.Member]
    #: The conditions that have primary metrics of their own.
    apart: Collection[str]

    @classmethod
    def of(cls, table: pd.DataFrame, plan: AnalysisPlan) -> "Measured":
        columns = [*COLUMNS, "benchmark", "category", *({"stderr"} & set(table))]
        table = table.reindex(columns=columns, fill_value="")
        # The means of an earlier comparison are worked out afresh.
        table = table[~table["metric"].str.endswith(f"/{CATEGORY_MEAN}")]
        table = _before_divergence(table, plan)
        rules = (*plan.fine_tuning_primary, *plan.primary, *plan.rules)
        curves = curves_of(table)
        metrics = {
            name: apply_rules(_default(name, curves[name], plan.controls), rules) for name in curves
        }
        direct = set(metrics)

        members = categories.members(table, plan.controls, metrics)
        averaged = members + categories.by_likelihood(members, metrics)
        means = categories.category_means(table, plan.controls, averaged)
        table = pd.concat([table, *means], ignore_index=True)
        curves = curves_of(table)
        for mean in categories.category_metrics(averaged, metrics):
            if mean.name in curves:
                metrics[mean.name] = apply_rules(mean, rules)
        check_rules(plan.primary, list(metrics), "primary")
        check_rules((*plan.rules, *plan.outcomes), list(metrics), "exploratory")
        by_default = primary_by_default([metrics[name] for name in direct]) - {*plan.exploratory}
        primary = set(covered(plan.primary, metrics)) if plan.primary else by_default
        of_fine_tuning = _of_fine_tuning(curves, plan)
        apart = plan.fine_tuning if of_fine_tuning else ()

        scaled: dict[tuple[str, str], Metric] = {}
        for baseline, conditions in families(plan.controls).items():
            for name, metric in metrics.items():
                if name in direct and baseline in curves[name]:
                    own = apply_rules(_default(name, curves[name], [baseline]), rules)
                    metric = replace(metric, tolerance=own.tolerance)
                chosen = of_fine_tuning if baseline in apart else primary
                metric = replace(metric, primary=name in chosen)
                scaled |= {(name, condition): metric for condition in conditions}
        for name in primary | of_fine_tuning:
            metrics[name] = replace(metrics[name], primary=True)
        metrics = dict(sorted(metrics.items(), key=lambda item: not item[1].primary))
        return cls(plan, table, curves, metrics, scaled, members, apart)

    def case(self, metric: str, condition: str, control: str) -> Case:
        by_seed = self.pairs_by_seed(metric, [condition, control])
        paired = pair(self.curves, metric, condition, control, by_seed=by_seed)
        stops = [s for name in (condition, control) for s in self.plan.diverged_at(metric, name)]
        if paired.steps == [0] and any(stops):  # only the untrained models were measured
            paired = replace(paired, values={}, control_values={})
        plan = self.plan
        return Case(
            paired,
            self.scaled[metric, condition],
            plan.noise,
            plan.stopping,
            "fine_tuning" if condition in self.apart else "",
            (plan.training_of(condition), plan.training_of(control)),
            plan.parts_at.get(condition) if plan.controls[condition] == control else None,
            (self.outlying(metric, condition), self.outlying(metric, control)),
        )

    def pairs_by_seed(self, metric: str, conditions: Collection[str]) -> bool:
        """Pairing a lone run would throw away the other side's other seeds."""
        counts = {
            len({seed for cell in self.curve(metric, name).values() for seed in cell})
            for name in conditions
        }
        paired = self.plan.paired and not any(name in self.plan.unpaired for name in conditions)
        return paired and not (1 in counts and max(counts) > 1)

    def curve(self, metric: str, condition: str) -> Curve:
        return self.curves[metric].get(condition, {})

    def last_step(self, metric: str, condition: str) -> int:
        """The last that any of its runs has; -1 for none."""
        return max(self.curve(metric, condition), default=-1)

    def term(self, weight: float, metric: str, condition: str, step: int | None = None) -> Term:
        """At its own last step, if none is given."""
        step = self.last_step(metric, condition) if step is None else step
        curve = self.curve(metric, condition)
        return Term(weight, condition, curve, step, self.outlying(metric, condition))

    def outlying(self, metric: str, condition: str) -> frozenset[int]:
        """The seeds. A run whose loss is out of line is suspect in every metric."""
        return frozenset(
            one.seed
            for one in self.outliers
            if one.condition == condition and (one.metric == metric or is_loss(one.metric))
        )

    @cached_property
    def outliers(self) -> list[Outlier]:
        found: list[Outlier] = []
        for baseline, conditions in families(self.plan.controls).items():
            metrics = {name: self.scaled[name, baseline] for name in self.metrics}
            found += outliers(self.curves, metrics, conditions)
        return found


def _before_divergence(table: pd.DataFrame, plan: AnalysisPlan) -> pd.DataFrame:
    """Without what a run scored once its loss was NaN."""
    losses = [one for one in plan.diverged if one.metric and one.ends_run]
    ends = {(o.condition, o.seed): o.step for o in sorted(losses, key=lambda one: -one.step)}
    if not ends:
        return table
    rows = zip(table["condition"], table["seed"], table["step"], strict=True)
    return table.loc[[step < ends.get((name, seed), math.inf) for name, seed, step in rows]]


def _default(name: str, by_condition: Mapping[str, Curve], conditions: Iterable[str]) -> Metric:
    first = next(by_condition[c] for c in conditions if c in by_condition)
    values = [v for curve in by_condition.values() for c in curve.values() for v in c.values()]
    return default_metric(name, fmean(first[max(first)].values()), max(values), min(values))


def _of_fine_tuning(curves: Curves, plan: AnalysisPlan) -> set[str]:
    """A pattern may match nothing, since instruction data names its own benchmarks."""
    names = [name for name, own in curves.items() if not own.keys().isdisjoint(plan.fine_tuning)]
    rules: Sequence[MetricRule] = plan.fine_tuning_primary if names else ()
    check_rules([rule for rule in rules if "*" not in rule.metric], names, "fine_tuning_primary")
    return set(covered(rules, names))
