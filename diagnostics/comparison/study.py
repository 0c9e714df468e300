"""The comparison of a study's runs, from their gathered tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from diagnostics.comparison.audit import Audit
from diagnostics.comparison.compare import compare
from diagnostics.comparison.config import ComparisonConfig, MetricRule
from diagnostics.comparison.design import Declaration, controls_of
from diagnostics.comparison.headline import headline
from diagnostics.comparison.instrument import InstrumentCheck, instrument_checks
from diagnostics.comparison.measurements import measurements_of
from diagnostics.comparison.metrics import Metric, is_held_out, score_name
from diagnostics.comparison.noise_floors import read_items
from diagnostics.comparison.plan import Divergence, GridCell, Plan
from diagnostics.comparison.result import frame, records
from diagnostics.comparison.shadow import shadow_table, with_shadows
from diagnostics.comparison.verdicts import Verdict


@dataclass(frozen=True, eq=False)
class Imports:
    """What the files of a study's imported runs add to its comparison."""

    unpaired: tuple[str, ...]
    #: The better direction of the metrics whose files state it.
    rules: tuple[MetricRule, ...]
    diverged: tuple[Divergence, ...]
    #: Their logged samples, in `ITEM_COLUMNS`.
    items: pd.DataFrame | None


def compare_study(
    tables: Mapping[str, pd.DataFrame],
    design: Sequence[Declaration],
    config: ComparisonConfig,
    pairs: Sequence[tuple[str, str]],
    audit: Audit,
    items: Mapping[tuple[str, int], Path] | None = None,
    imports: Imports | None = None,
) -> tuple[dict[str, pd.DataFrame], dict[str, Any]]:
    """All the tables of a study that passed its audit, and its headline numbers.

    `pairs` are the contrasts beyond each condition against its control. `items` has each run's
    folder of scores, by condition and seed, for the error over items.
    """
    plan = _plan(design, config, pairs, audit)
    tables = {**tables, "scores": with_shadows(tables["scores"], plan.controls)}
    by_item = read_items(items, _itemised(tables["scores"], config)) if items else None
    if imports:
        rules, diverged = (*imports.rules, *plan.rules), (*plan.diverged, *imports.diverged)
        plan = replace(plan, rules=rules, diverged=diverged, unpaired=imports.unpaired)
        if imports.items is not None:
            by_item = pd.concat([by_item, imports.items], ignore_index=True)
    comparison = compare(measurements_of(tables), plan, by_item)
    metrics = records(comparison.metrics.rename(columns={"metric": "name"}), Metric)
    checks = instrument_checks(design, records(comparison.verdicts, Verdict), metrics)
    own = {
        "shadows": shadow_table(comparison.contrasts, design),
        "instrument_checks": frame(InstrumentCheck, checks),
    }
    return tables | comparison.tables() | own, headline(comparison)


def _plan(
    design: Sequence[Declaration],
    config: ComparisonConfig,
    pairs: Sequence[tuple[str, str]],
    audit: Audit,
) -> Plan:
    return Plan(
        controls_of(design),
        config.primary,
        config.exploratory,
        rate_controls=tuple(one.name for one in design if one.is_rate_control),
        mixed=tuple(one.name for one in design if one.is_mixed),
        power=config.power,
        pairs=tuple((condition, control) for condition, control in pairs),
        noise=config.noise,
        cells={one.name: GridCell(one.crossed, one.factors) for one in design if one.crossed},
        diverged=tuple(
            Divergence(run.condition, run.seed, run.diverged_at)
            for run in audit.runs
            if run.diverged_at is not None
        ),
        fine_tuning=tuple(one.name for one in design if one.kind == "fine_tuning"),
        fine_tuning_primary=config.fine_tuning_primary,
        imported=tuple(one.name for one in design if one.imported),
    )


def _itemised(scores: pd.DataFrame, config: ComparisonConfig) -> list[tuple[str, str]]:
    """The benchmarks and metrics whose items are read: held-out text, and what is primary."""
    rules = (*config.primary, *config.fine_tuning_primary)
    return [
        (benchmark, metric)
        for benchmark, metric in scores[["benchmark", "metric"]].drop_duplicates().to_numpy()
        if is_held_out(benchmark) or any(r.covers(score_name(benchmark, metric)) for r in rules)
    ]
