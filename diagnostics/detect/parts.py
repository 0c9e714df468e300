"""The four parts of a shadow and their verdicts, for a released model as for a condition."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Literal

import numpy as np
import pandas as pd

from diagnostics.benchmarks.api import Difference, item_records
from diagnostics.benchmarks.frozen import Frozen
from diagnostics.detect.leak import are_unlike, excess_gain
from diagnostics.statistics.student import t_interval

Name = Literal["gain", "leak", "wording", "breadth"]
Verdict = Literal["found", "not found", "cannot tell"]

LEAST_ITEMS = 10
UNITS: dict[Name, str] = {
    "gain": "nats an item",
    "leak": "bits per byte",
    "wording": "nats an item",
    "breadth": "bits per byte",
}


@dataclass(frozen=True)
class Part:
    """A row of shadow.csv. Above 0 is a gain, a leak, a need for the wording, or a loss."""

    benchmark: str
    part: Name
    difference: float = math.nan
    low: float = math.nan
    high: float = math.nan
    #: Never empty, since a script would read NaN as true. It is `verdict` that clears.
    found: bool = False
    verdict: Verdict = "cannot tell"
    #: What the numbers alone do not say.
    reason: str = ""

    def untold(self, reason: str) -> "Part":
        return replace(self, found=False, verdict="cannot tell", reason=reason)


def judged(benchmark: str, part: Name, effect: Difference | None, lacking: str = "") -> Part:
    """Found if its interval lies above 0. `lacking` says why there may be no effect to judge."""
    if effect is None or math.isnan(effect.difference):
        return Part(benchmark, part, reason=lacking or "A model has no finite score for it.")
    # Items that all differ alike, as those of a model against itself, leave no doubt.
    low, high = (effect.difference if end is None else end for end in (effect.low, effect.high))
    verdict: Verdict = "found" if low > 0 else "not found"
    return Part(benchmark, part, effect.difference, low, high, bool(low > 0), verdict)


def accuracy_among(metrics: Iterable[str]) -> str | None:
    """The first that counts right answers. A harness task ends its name with a filter's."""
    own = (name for name in metrics if not name.endswith(("_reworded", "_paraphrased", "_unseen")))
    return next((name for name in own if name == "acc" or name.startswith("exact_match")), None)


def gain_part(benchmark: str, scores: Mapping[str, Difference]) -> Part:
    """Log-probability decides, unless accuracy says otherwise: confidence alone moves it too."""
    gain = judged(benchmark, "gain", scores.get("logprob"))
    accuracy = judged(benchmark, "gain", scores.get(accuracy_among(scores) or ""))
    if gain.found and accuracy.high < 0:
        return gain.untold(
            "The right answers are likelier, but accuracy fell. A model can gain so merely by "
            "being less sure of its wrong answers."
        )
    if gain.verdict == "not found" and accuracy.found:
        return gain.untold(
            "Accuracy rose, but the right answers are not shown to be likelier. A model can lose "
            "so by being surer of its wrong answers."
        )
    return gain


def four_parts(
    benchmark: str, scores: Mapping[str, Difference], leak: Part, text: Difference | None
) -> list[Part]:
    """`scores` has the benchmark's differences by metric, and `text` that in bits per byte."""
    no_wording = "The items were scored in no other wording. Give the benchmark rewordings."
    return [
        gain_part(benchmark, scores),
        leak,
        judged(benchmark, "wording", scores.get("wording_gap"), no_wording * ("logprob" in scores)),
        judged(benchmark, "breadth", text, "No general text has a finite score."),
    ]


def own_text_gains(folder: Path, model: Path, base: Path) -> pd.DataFrame:
    """A row for each item of a frozen `own_text`, with its bits per byte under both models."""
    rows = [(i.id, *i.id.split("/", 1), i.kind, i.options[0]) for i in Frozen.read(folder).items]
    table = pd.DataFrame(rows, columns=["key", "group", "item", "kind", "text"])
    for name, path in (("base", base), ("model", model)):
        bits = {record["id"]: record["bits_per_byte"] for record in item_records(path)}
        table[name] = table["key"].map(bits).astype(float)
    return table.drop(columns="key").assign(gain=table["base"] - table["model"])


def leak_part(benchmark: str, runs: Sequence[pd.DataFrame], are_drawn_alike: bool = False) -> Part:
    """From `own_text_gains` of the group `test` and of one other, for each pair of runs.

    Runs share their items, so more of them do not narrow the interval. `are_drawn_alike` says that
    chance alone made an item a test item.
    """
    part, excesses = Part(benchmark, "leak"), []
    for items in runs:
        is_test, texts = (items["group"] == "test").to_numpy(), items["text"].tolist()
        if min(is_test.sum(), (~is_test).sum()) < LEAST_ITEMS:
            return part.untold(
                f"It takes {LEAST_ITEMS} different test items and {LEAST_ITEMS} reference items "
                f"that are not among them, and there are {is_test.sum()} and {(~is_test).sum()}."
            )
        if items["gain"].isna().any():
            return judged(benchmark, "leak", None)
        gain, base = items["gain"].to_numpy(), items["base"].to_numpy()
        kinds = items["kind"].tolist()
        excesses.append(excess_gain(gain, is_test, base, texts, kinds))
    mean, error = fmean(one.difference for one in excesses), fmean(one.error for one in excesses)
    low, high = map(float, t_interval(mean, error, excesses[0].freedom))
    part = judged(benchmark, "leak", Difference(mean, low, high))
    if not are_drawn_alike and are_unlike(texts, is_test, kinds):
        return part.untold(
            "The reference is of another kind: its words alone tell it from the test items, so a "
            "model could gain more on either without having read it."
        )
    return part


def of_unknown_data(leak: Part, items: pd.DataFrame) -> Part:
    """A study knows that its reference is unread. A released model or its base may have read it."""
    if leak.found:
        if _easier(items, "base")[1] < 0 and _easier(items, "model")[0] <= 0:
            return leak.untold(
                "The base finds the reference easier than the test items, so it was probably "
                "trained on it. Forgetting the reference looks the same as reading the test items."
            )
        return replace(leak, reason="This holds only if the base has not read the reference.")
    if leak.verdict != "not found":
        return leak
    if leak.high < 0:
        return leak.untold(
            "The model gained more on the reference than on the test items. It was probably "
            "trained on the reference, which hides a leak."
        )
    return replace(leak, reason="This holds only if the model has not read the reference as well.")


def _easier(items: pd.DataFrame, role: str) -> tuple[float, float]:
    """The interval of how many bits per byte fewer the test items take, for one model alone."""
    bits, is_test = items[role].to_numpy(), (items["group"] == "test").to_numpy()
    texts, kinds = items["text"].tolist(), items["kind"].tolist()
    excess = excess_gain(-bits, is_test, np.zeros(len(bits)), texts, kinds)
    low, high = t_interval(excess.difference, excess.error, excess.freedom)
    return float(low), float(high)
