"""Each look at a study's results, and what was changed in its design after one.

The intervals allow for added seeds. They cannot allow for a metric, a tolerance or a condition
that was chosen with the results in view, so readers are told of those.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

from shadows_core.errors import first_few

_MOST_NAMED = 6


@dataclass(frozen=True)
class Arm:
    #: Its own control, and those of its further pairs.
    controls: tuple[str, ...]
    #: The fingerprint of what it trains, and on what.
    settings: str
    seeds: tuple[int, ...]


@dataclass(frozen=True)
class DesignAtLook:
    """The design at one look."""

    arms: dict[str, Arm]
    #: By primary metric, its rule in words.
    metrics: dict[str, str]
    noise: str
    stopping: str


@dataclass(frozen=True)
class Look:
    question: DesignAtLook
    #: The condition, control, metric, seeds and trend of each primary verdict.
    trends: tuple[tuple[str, str, str, int, str], ...]
    kind: Literal["look"] = "look"


@dataclass(frozen=True)
class LookRow:
    """A row of looks.csv."""

    look: int
    condition: str
    control: str
    metric: str
    seeds: int
    trend: str
    #: In the design, since the look before.
    changed: str | None


def designs_in_turn(looks: Sequence[Look], present: DesignAtLook) -> int:
    """How many there have been. Recording a look at the present one leaves this as it is."""
    return len(list(groupby([*(look.question for look in looks), present])))


def look_rows(looks: Sequence[Look]) -> Iterator[LookRow]:
    for number, look in enumerate(looks, 1):
        earlier = looks[max(number - 2, 0)].question
        changed = "; ".join(_changes(earlier, look.question)) or None
        yield from (LookRow(number, *trend, changed) for trend in look.trends)


def changes_in_words(rows: Iterable[LookRow]) -> list[str]:
    """A warning for each look that was followed by another design, the latest first."""
    changed = {row.look: row.changed for row in rows if row.changed}
    return [
        f"After look {number - 1} at the results: {what}. The verdicts do not allow for a choice "
        "that was made with the results in view; looks.csv has the earlier ones."
        for number, what in reversed(changed.items())
    ]


def _changes(old: DesignAtLook, new: DesignAtLook) -> Iterator[str]:
    for metric in old.metrics | new.metrics:
        before, now = old.metrics.get(metric), new.metrics.get(metric)
        if before is None or now is None:
            yield f"{metric} {'became' if before is None else 'is no longer'} primary"
        elif before != now:
            yield f"{metric} went from {before} to {now}"
    for key in ("noise", "stopping"):
        if (before := getattr(old, key)) != (now := getattr(new, key)):
            yield f"comparison.{key} went from {before} to {now}"
    both = {name: (old.arms[name], arm) for name, arm in new.arms.items() if name in old.arms}
    gained = [name for name, (a, b) in both.items() if set(b.seeds) - set(a.seeds)]
    named = {
        "added": [name for name in new.arms if name not in both],
        "dropped": [name for name in old.arms if name not in both],
        "changed the settings of": [n for n, (a, b) in both.items() if a.settings != b.settings],
        "changed the controls of": [n for n, (a, b) in both.items() if a.controls != b.controls],
        "dropped seeds of": [n for n, (a, b) in both.items() if set(a.seeds) - set(b.seeds)],
        "added to the fixed seeds of": gained if new.stopping == "fixed" else [],
    }
    yield from (f"{what} {first_few(names, _MOST_NAMED)}" for what, names in named.items() if names)
