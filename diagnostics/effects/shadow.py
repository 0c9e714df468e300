"""The shadow: the gain in the trained wording, less the gain on the same items reworded."""

from collections.abc import Sequence

import pandas as pd

from diagnostics.runs.design import Declaration
from diagnostics.runs.metrics import HELD_OUT, HELD_OUT_ELSEWHERE, score_name
from diagnostics.statistics.pairing import Controls, baseline_of

#: The contrasts that are shown together, by their name in shadows.csv.
_OF_THE_BENCHMARK = {
    "gain": "logprob",
    "gain_reworded": "logprob_reworded",
    "shadow": "shadow",
    "gain_unseen": "logprob_unseen",
}
_COSTS = {"heldout_cost": HELD_OUT, "out_of_domain_cost": HELD_OUT_ELSEWHERE}
_CONTRAST = ["step", "last", "difference", "low", "high", "p_adjusted", "seeds"]
_CONTRAST += ["verdict_low", "verdict_high"]
_COLUMNS = ["condition", "control", "benchmark", "share", "quantity", "metric", *_CONTRAST]


def with_shadows(scores: pd.DataFrame, controls: Controls) -> pd.DataFrame:
    """The scores, with a `shadow` for each `wording_gap`: the run's gap less its baseline's.

    A difference of gaps is a difference of gains, so the contrast of this metric between any
    condition and its own control is that condition's shadow.
    """
    gaps = scores[scores["metric"] == "wording_gap"]
    cell = ["seed", "step", "benchmark"]
    theirs = gaps[["condition", *cell, "value"]]
    theirs = theirs.rename(columns={"condition": "baseline", "value": "baseline_gap"})
    baselines = [baseline_of(name, controls) for name in gaps["condition"]]
    both = gaps.assign(baseline=pd.array(baselines, "str")).merge(theirs, on=["baseline", *cell])
    shadows = both.assign(metric="shadow", value=both["value"] - both["baseline_gap"])
    # The error over items does not carry over to a difference of two runs.
    shadows = shadows[scores.columns].assign(stderr=float("nan"))
    return pd.concat([scores, shadows], ignore_index=True)


def shadow_table(contrasts: pd.DataFrame, design: Sequence[Declaration]) -> pd.DataFrame:
    """For each benchmark that a condition is aligned with: the gains, the shadow and the cost."""
    parts = []
    for declaration in design:
        own = contrasts[contrasts["condition"] == declaration.name]
        own = own[own["control"] == declaration.control]
        for dose in declaration.doses:
            names = {q: score_name(dose.benchmark, m) for q, m in _OF_THE_BENCHMARK.items()}
            for quantity, metric in (names | _COSTS).items():
                rows = own[own["metric"] == metric]
                rows = rows.assign(benchmark=dose.benchmark, share=dose.share, quantity=quantity)
                parts.append(rows[_COLUMNS])
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=_COLUMNS)
