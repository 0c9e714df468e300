"""The shadow of a condition that trains on a benchmark: over training, and in its four parts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from diagnostics.benchmarks.api import Difference, paired_differences
from diagnostics.benchmarks.evaluation import Scored
from diagnostics.benchmarks.own_text import OWN_TEXT
from diagnostics.benchmarks.scoring.outcomes import Score
from diagnostics.detect.parts import LEAST_ITEMS, Part, four_parts, leak_part, own_text_gains
from diagnostics.effects.forgetting import Folders
from diagnostics.effects.result import frame
from diagnostics.runs.design import Declaration
from diagnostics.runs.metrics import HELD_OUT, HELD_OUT_ELSEWHERE, score_name
from diagnostics.statistics.pairing import Controls, baseline_of
from shadows_core.checkpoints import checkpoints_in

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
_REFERENCES = ("withheld", "spare", "validation", "train")
_UNSETTLED = (
    "Its plain 95% interval lies above 0, but not once the study's other tests and its stopping "
    "rule are allowed for. It takes more seeds to tell."
)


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


def parts_table(
    contrasts: pd.DataFrame,
    design: Sequence[Declaration],
    tables: Mapping[str, pd.DataFrame],
    folders: Folders,
) -> pd.DataFrame:
    """shadow.csv: the four parts at the last checkpoint, as `shadows detect` gives them."""
    last, found = contrasts[contrasts["last"].astype(bool)], []
    by_name = {one.name: one for one in design}
    for one in design:
        own = last[(last["condition"] == one.name) & (last["control"] == one.control)]
        names = [each.benchmark for each in one.doses] + [each.benchmark for each in one.insertions]
        for name in dict.fromkeys(names):
            if len(gain := own[own["metric"] == score_name(name, "logprob")]):
                step, control = int(gain["step"].iloc[0]), by_name[str(one.control)]
                pair = _Pair(one, control, step, own, tables, folders)
                found += [(one.name, one.control, part) for part in pair.parts(name)]
    leading = pd.DataFrame([row[:2] for row in found], columns=["condition", "control"])
    return leading.join(frame(Part, [part for *_, part in found]))


@dataclass(frozen=True, eq=False)
class _Pair:
    """A condition and its control at their last step, with the contrasts between them."""

    one: Declaration
    control: Declaration
    step: int
    contrasts: pd.DataFrame
    tables: Mapping[str, pd.DataFrame]
    folders: Folders

    def runs(self) -> Iterator[tuple[int, Path, Path]]:
        """Each seed that took both to the end, with the folders of their scores."""
        for (name, seed), (_, ours) in self.folders.items():
            if name == self.one.name and (other := self.folders.get((self.control.name, seed))):
                ends = {max(checkpoints_in(f / "items"), default=0) for f in (ours, other[1])}
                yield from [(seed, ours, other[1])] * (ends == {self.step})

    def parts(self, benchmark: str) -> list[Part]:
        """On the intervals that verdicts rest on. What only the plain one shows is not cleared."""

        def judged(*ends: str) -> list[Part]:
            text = self.differences(HELD_OUT.partition("/")[0], ends).get("bits_per_byte")
            return four_parts(benchmark, self.differences(benchmark, ends), leak, text)

        leak = self.leak(benchmark)
        pairs = zip(judged("verdict_low", "verdict_high"), judged("low", "high"), strict=True)
        return [
            part.untold(_UNSETTLED) if part.verdict == "not found" and plain.found else part
            for part, plain in pairs
        ]

    def differences(self, benchmark: str, ends: Sequence[str]) -> dict[str, Difference]:
        """With those columns' intervals, which are over seeds; with one seed, over items."""
        rows, prefix = self.contrasts.dropna(subset="verdict_low"), score_name(benchmark, "")
        columns = ["metric", "difference", *ends]
        if found := {
            metric.removeprefix(prefix): Difference(*numbers)
            for metric, *numbers in rows[columns].to_numpy()
            if metric.startswith(prefix)
        }:
            return found | ({"wording_gap": found["shadow"]} if "shadow" in found else {})
        for seed, *folders in self.runs():
            ours, theirs = (
                self._scored(name, seed, folder, benchmark)
                for name, folder in zip((self.one.name, self.one.control), folders, strict=True)
            )
            return paired_differences(ours, theirs) if ours.scores and theirs.scores else {}
        return {}

    def _scored(self, condition: str | None, seed: int, folder: Path, benchmark: str) -> Scored:
        scores, keys = self.tables["scores"], ["condition", "seed", "step", "benchmark"]
        own = scores[(scores[keys] == [condition, seed, self.step, benchmark]).all(axis=1)]
        rows = own[["metric", "value", "stderr", "items"]].to_numpy()
        items = checkpoints_in(folder / "items")[self.step] / f"{benchmark}.jsonl"
        return Scored(tuple(Score(*row) for row in rows), items)

    def leak(self, benchmark: str) -> Part:
        runs, reference = [], None
        for seed, *folders in self.runs():
            ours, theirs = (folder / OWN_TEXT / benchmark for folder in folders)
            if ours.is_dir() and theirs.is_dir():
                items = own_text_gains(ours, ours / "items.jsonl", theirs / "items.jsonl")
                items, reference = self._with_reference(items, benchmark, seed)
                runs.append(items[items["group"].isin(["test", reference])])
        if not runs:
            reason = (
                "No pair of runs has the items' own text scored at its last step. That takes "
                "comparison.leak_test, which a study of an earlier release lacks."
            )
            return Part(benchmark, "leak", reason=reason)
        if reference is None:
            reason = (
                "No items of its kind were left unread. Insert only a part of the test items. To "
                "align on them, give the benchmark a training split; to align on that, a limit."
            )
            return Part(benchmark, "leak", reason=reason)
        return leak_part(benchmark, runs, are_drawn_alike=reference in ("withheld", "spare"))

    def _with_reference(
        self, items: pd.DataFrame, benchmark: str, seed: int
    ) -> tuple[pd.DataFrame, str | None]:
        """With the group most like the test items among those that the condition did not read.

        A training split that only the control read is none either: it would add to the leak.
        """
        doses = [dose for dose in self.one.doses if dose.benchmark == benchmark]
        read = {"spare" if dose.contaminated else "train" for dose in doses}
        if any(
            dose.benchmark == benchmark and not dose.contaminated for dose in self.control.doses
        ):
            read.add("train")
        if any(each.benchmark == benchmark for each in self.one.insertions):
            shown, keys = self.tables["insertions"], ["condition", "seed", "benchmark"]
            shown = shown[(shown[keys] == [self.one.name, seed, benchmark]).all(axis=1)]
            read |= {"train"} & set(shown["split"])
            times = shown[shown["split"] == "test"].groupby("item")["times"].sum()
            is_withheld = (items["group"] == "test") & (items["item"].map(times) == 0)
            if "spare" not in read:
                items = items.assign(group=items["group"].mask(is_withheld, "withheld"))
        sizes = items["group"].value_counts()
        unread = [name for name in _REFERENCES if name not in read and name in sizes]
        return items, next((name for name in unread if sizes[name] >= LEAST_ITEMS), None)
