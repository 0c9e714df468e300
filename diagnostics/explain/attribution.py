"""Splitting an effect among slices, testing each, and saying which comes first."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from diagnostics.effects.config import Stopping
from diagnostics.explain.slices import FIELD, Labels
from diagnostics.explain.text import Floats, Ints
from diagnostics.statistics.correction import corrected_search
from diagnostics.statistics.moderation import moderated
from diagnostics.statistics.pairing import ROUNDING
from diagnostics.statistics.student import LEVEL, t_interval, t_test

#: Slices rank by their excess, less two standard errors, over this power of their size. With 0 a
#: large slice would come before the word in it that moved, and with 1 a token before its domain.
_SIZE_POWER = 1 / 4
#: Of the level, the part for the plain test of each slice. The rest is for standing out.
_PLAIN_SHARE = 0.2
#: The slices that go with the first one have this part of its rank's measure.
_LIKE_THE_FIRST, _MOST_IN_FOCUS = 1 / 3, 20
#: Slices of at most this part of another's tokens explain it, with this part of its change.
_FAR_SMALLER, _MOST_OF_IT = 0.25, 0.75
#: An effect is concentrated if its focus has this part of it, at so many times the others' rate,
#: in no more than this share of the text.
_LEAST_PART, _LEAST_RATIO, _LARGEST_SHARE = 0.5, 3, 2 / 3


@dataclass(frozen=True, eq=False)
class Losses:
    """In bits, with a row a seed and a column a unit: a token, or a benchmark's item."""

    condition: Floats
    control: Floats
    #: The bytes of each unit.
    sizes: Ints

    @property
    def changes(self) -> Floats:
        return self.condition - self.control


def attribute(
    losses: Losses, kinds: Mapping[str, Labels], stopping: Stopping, level_share: float = 1.0
) -> pd.DataFrame:
    """A row a slice, in the order of rank. All kinds together use `level_share` of the level.

    A slice *stands out* if it moved, and further than the text as a whole. That excess is free of
    the luck of a whole run, so its noise follows its size, and slices can share what they know.
    """
    changes, units = losses.changes, len(losses.sizes)
    rows = np.vstack(
        [np.ones(units), losses.sizes, (losses.condition + losses.control).mean(0) / 2]
    )
    parts = [_sums(np.vstack([rows, changes]), labels) for labels in kinds.values()]
    groups = np.repeat(np.arange(len(kinds)), [len(names) for names, _ in parts])
    totals = np.hstack([sums for _, sums in parts])
    (counts, sizes, bits), sums, seeds = totals[:3], totals[3:], len(changes)

    mean, error = sums.mean(0), sums.std(0, ddof=1) / np.sqrt(seeds)
    rest = 1 - counts / units
    excess = (sums - np.outer(changes.sum(1), counts / units)) * (rest > 0)
    reach = np.maximum(counts * rest, 0.5)
    covariates = np.log([reach, np.maximum(np.abs(bits) / counts, 0.01)]).T
    # Seeds that agree exactly, as they can on an item's accuracy, show no noise to test against.
    plain = np.where(error > ROUNDING * np.abs(mean), t_test(mean, error, seeds - 1), 1)
    beyond = np.maximum(excess.mean(0) * np.sign(mean), 0)
    noise, freedom = moderated(excess, covariates, groups)
    further = np.where(noise > ROUNDING * beyond, t_test(beyond, noise, freedom), 1)

    shares = level_share * _shares(list(kinds), groups)
    outstanding = corrected_search(further, shares * (1 - _PLAIN_SHARE), seeds, stopping)
    outstanding = np.maximum(outstanding, plain)
    moved = corrected_search(plain, shares * _PLAIN_SHARE, seeds, stopping)
    low, high = t_interval(mean, error, seeds - 1)
    table = pd.DataFrame(
        {
            "kind": np.array(list(kinds))[groups],
            "slice": np.concatenate([names for names, _ in parts]),
            "share": sizes / losses.sizes.sum(),
            "difference": mean / np.maximum(sizes, 1),
            "low": low / np.maximum(sizes, 1),
            "high": high / np.maximum(sizes, 1),
            "contribution": mean / losses.sizes.sum(),
            "p_adjusted": np.minimum(outstanding, moved),
            "stands_out": outstanding < LEVEL,
            "prominence": (beyond - 2 * noise) / reach**_SIZE_POWER,
            "tokens": counts.astype(np.int64),
        }
    )
    table = _ranked(table)
    table["prominence"] *= 1 - _explained_away(table, kinds, changes.mean(0))
    return _ranked(table)


def _ranked(slices: pd.DataFrame) -> pd.DataFrame:
    return slices.sort_values("prominence", ascending=False, kind="stable", ignore_index=True)


def _explained_away(slices: pd.DataFrame, kinds: Mapping[str, Labels], changes: Floats) -> Floats:
    """For each of the first slices, the part of its change that a few far smaller ones have.

    Without this, a domain with several leaked documents would come before each of them.
    """
    focuses = (focus_of(own) for _, own in slices.groupby("kind", sort=False))
    smaller = [marks_of(focus, kinds) for focus in focuses if len(focus)]
    parts = np.zeros(len(slices))
    for place in range(min(_MOST_IN_FOCUS, len(slices)) if smaller else 0):
        own = marks_of(slices[place : place + 1], kinds)
        for marks in smaller:
            if (total := changes[own].sum()) and marks.sum() <= _FAR_SMALLER * own.sum():
                parts[place] = max(parts[place], min(changes[own & marks].sum() / total, 1))
    return np.where(parts >= _MOST_OF_IT, parts, 0)


def marks_of(slices: pd.DataFrame, kinds: Mapping[str, Labels]) -> NDArray[np.bool_]:
    """The units of these slices, which are of one kind."""
    names = set(slices["slice"])
    return np.array([label in names for label in kinds[slices["kind"].iloc[0]].tolist()])


def _sums(rows: Floats, labels: Labels) -> tuple[Labels, Floats]:
    places: dict[str, int] = {}  # pandas would end a text at a NUL
    codes = np.array([places.setdefault(label, len(places)) for label in labels.tolist()])
    return np.array(list(places), object), np.array([np.bincount(codes, row) for row in rows])


def _shares(kinds: list[str], groups: NDArray[np.int64]) -> Floats:
    """Each kind has an equal share, which its slices divide. All fields are as one kind."""
    fields = sum(kind.startswith(FIELD) for kind in kinds)
    of_kind = np.array([1 / fields if kind.startswith(FIELD) else 1 for kind in kinds])
    return np.asarray((of_kind / of_kind.sum() / np.bincount(groups))[groups])


def focus_of(slices: pd.DataFrame) -> pd.DataFrame:
    """The first slice that stands out, with those of its kind and sign that come close to it."""
    if (slices := slices[slices["stands_out"]]).empty:
        return slices
    first = slices.iloc[0]
    is_alike = (slices["kind"] == first["kind"]) & (slices["difference"] * first["difference"] > 0)
    is_close = slices["prominence"] >= _LIKE_THE_FIRST * first["prominence"]
    focus: pd.DataFrame = slices[is_alike & is_close]
    return focus.head(_MOST_IN_FOCUS)


def is_concentrated(focus: pd.DataFrame, effect: float) -> bool:
    """Whether these slices of one kind are where the effect lies. If not, it is diffuse."""
    if focus.empty:
        return False
    own, share = focus["contribution"].sum(), focus["share"].sum()
    is_denser = abs(own) * (1 - share) >= _LEAST_RATIO * np.sign(own) * (effect - own) * share
    return bool(abs(own) >= _LEAST_PART * abs(effect) and is_denser and share <= _LARGEST_SHARE)
