"""Which verdicts more seeds can settle, and the seeds that this takes."""

import math
from collections.abc import Collection, Iterable

from diagnostics.effects.verdicts import Verdict
from diagnostics.statistics.correction import share_of_level
from diagnostics.statistics.student import LEVEL, critical_t

#: The first look, which has half of the level.
FIRST_SEEDS = 3
#: Fewer seeds than this say too little of the noise to give a contrast up.
_TRUSTED = 5


def open_verdicts(verdicts: Iterable[Verdict], without: Collection[str] = ()) -> list[Verdict]:
    """The primary ones that wait for seeds, but for those of the conditions `without`."""
    return [v for v in verdicts if v.primary and v.state == "open" and v.condition not in without]


def within_reach(waiting: Iterable[Verdict], most: int) -> list[Verdict]:
    """Without those that have `most` seeds, or are too noisy for so many to settle them.

    A difference near the tolerance is not given up, since the next seeds often move it away.
    """

    def is_worth_it(one: Verdict) -> bool:
        if (seeds := one.fewest_seeds) < _TRUSTED:
            return True
        noise = (one.high - one.low) / 2 / critical_t(seeds - 1) * math.sqrt(seeds)
        critical = critical_t(most - 1, LEVEL * share_of_level(most, "anytime"))
        return critical * noise / math.sqrt(most) < max(one.tolerance, abs(one.difference))

    return [one for one in waiting if one.fewest_seeds < most and is_worth_it(one)]


def next_round(waiting: Iterable[Verdict]) -> dict[str, int]:
    """The seeds in all that each condition and control should have before the next look.

    A look costs no error, so rounds are small: one more seed, or later a quarter more.
    """
    counts = ((one, one.fewest_seeds) for one in waiting)
    return _of_both_sides((one, max(FIRST_SEEDS, n + max(1, n // 4))) for one, n in counts)


def expected_seeds(verdict: Verdict) -> int | None:
    """The seeds in all that would probably settle an open verdict; None if no number would.

    That takes the difference and the noise to be as they now appear. One seed shows no noise, so
    the first step is to three.
    """
    return FIRST_SEEDS if verdict.descriptive else verdict.seeds_to_settle


def seeds_to_settle(waiting: Iterable[Verdict], most: int) -> dict[str, int]:
    """By condition, the seeds in all that would settle those that need `most` at the most."""
    needs = ((one, expected_seeds(one)) for one in waiting)
    return _of_both_sides((one, seeds) for one, seeds in needs if seeds and seeds <= most)


def _of_both_sides(needs: Iterable[tuple[Verdict, int]]) -> dict[str, int]:
    seeds: dict[str, int] = {}
    for verdict, count in needs:
        for name in (verdict.condition, str(verdict.control)):
            seeds[name] = max(count, seeds.get(name, 0))
    return seeds
