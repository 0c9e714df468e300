"""An explanation, and the words for it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from diagnostics.explain.attribution import focus_of, is_concentrated
from diagnostics.explain.slices import FIELD, Labels
from diagnostics.explain.text import Floats, Text
from diagnostics.report.numbers import count, estimate, number
from diagnostics.statistics.student import LEVEL

_NAMES = {
    "token": "the token {}",
    "word": "the word {}",
    "domain": "the domain {}",
    "document": "the document {}",
    "passage": "the passage {}",
    "item": "the item {}",
    "frequency": "tokens by frequency, {}",
    "position": "the positions {}",
}
_OWN_WORDS = ("token_class", "in_context", "frequency", "position")
_LONGEST_NAME = 60


@dataclass(frozen=True)
class Effect:
    """A row of the study's `contrasts.csv`."""

    condition: str
    control: str
    step: int
    seeds: int
    difference: float
    low: float
    high: float
    p_adjusted: float


@dataclass(frozen=True, eq=False)
class Explanation:
    effect: Effect
    slices: pd.DataFrame
    documents: pd.DataFrame
    items: pd.DataFrame
    leads: pd.DataFrame
    text: Text
    #: For each token: its mean change in bits and, by kind, its slice.
    changes: Floats
    kinds: dict[str, Labels]
    notes: Sequence[str] = ()

    def tables(self) -> dict[str, pd.DataFrame]:
        return {name: getattr(self, name) for name in ("slices", "documents", "items", "leads")}

    @property
    def is_concentrated(self) -> bool:
        return is_concentrated(focus_of(self.slices), self.effect.difference)

    @property
    def sentence(self) -> str:
        effect = self.effect
        size, interval = estimate(effect.difference, effect.low, effect.high)
        doubt = "" if effect.p_adjusted < LEVEL else ", which is not significant after correction"
        return (
            f"Against {effect.control}, {effect.condition} changes held-out loss by {size} bits "
            f"per byte {interval}{doubt}. {self.where}{self._exposures}"
        )

    @property
    def _exposures(self) -> str:
        focus = focus_of(self.slices)
        focus = focus if self.is_concentrated else focus[:1]
        if len(focus) != 1 or focus["exposures"].isna().item() or self.is_open:
            return ""
        ours, theirs = map(count, focus[["exposures", "control_exposures"]].iloc[0])
        kind = focus["kind"].item()
        if kind == "domain" or kind.startswith(FIELD):
            return f" A run read {ours} tokens of such text, and its control {theirs}."
        what = "it" if kind in ("token", "word") else "such tokens"
        return f" A run read {what} {ours} times, and its control {theirs} times."

    @property
    def where(self) -> str:
        focus, first = focus_of(self.slices), self.slices[:1]
        is_shown = self.effect.low > 0 or self.effect.high < 0
        if is_shown and focus["contribution"].sum() * self.effect.difference < 0:
            along = self.slices[self.slices["difference"] * self.effect.difference > 0]
            text = replace(self, slices=along).where
            return f"{text} What moved the other way is {self._described(focus, False)}."
        if self.is_concentrated:
            text = f"The change lies in {self._described(focus, is_shown)}."
        elif len(focus):
            text = "The effect is diffuse. " * is_shown
            text += f"What stands out most is {self._described(focus[:1], is_shown)}."
        elif is_shown and not self.is_open:
            text = "The effect is diffuse: no slice is shown to move further than the rest."
        else:
            text = "No slice is shown to move further than the rest."
        if self.is_open:
            text += (
                f" First in rank, though it may be noise, is {self._described(first, is_shown)}."
            )
        return text

    @property
    def is_open(self) -> bool:
        """Whether the first slice would be the answer, had it enough seeds to stand out."""
        first = self.slices[:1]
        is_near = first["p_adjusted"].item() < 1 and not first["stands_out"].item()
        return is_near and is_concentrated(first, self.effect.difference)

    def _described(self, slices: pd.DataFrame, with_part: bool) -> str:
        name = slice_name(*slices[["kind", "slice"]].iloc[0])
        name += f" and {len(slices) - 1} more of its kind" * (len(slices) > 1)
        own, share = slices["contribution"].sum(), slices["share"].sum()
        text = f"{name}: {number(own / share, 2, signed=True)} bits per byte"
        text += f" on {percent(share)} of the text"
        if with_part and (part := own / self.effect.difference) > 0:
            text += f", which is {percent(part)} of the effect"
        return text


def slice_name(kind: str, label: str) -> str:
    if kind.startswith(FIELD):
        return f"text whose {kind.removeprefix(FIELD)} is {shown(kind, label)}"
    if kind == "in_context":
        return "tokens that are new in their context" if label == "new" else f"tokens {label}"
    return _NAMES.get(kind, "{}").format(shown(kind, label))


def shown(kind: str, label: str) -> str:
    """Users' text in quotes, with all that cannot be seen spelt out."""
    if kind in _OWN_WORDS:
        return label
    label = label if len(label) <= _LONGEST_NAME else f"{label[:_LONGEST_NAME]}…"
    label = label if label.strip() else label.replace(" ", "␣")
    return f"“{''.join(c if c.isprintable() else json.dumps(c)[1:-1] for c in label)}”"


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 else f"{100 * share:.2g}%"
