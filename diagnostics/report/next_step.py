"""Whether a finding holds across settings and sizes, and what to run next."""

from collections.abc import Sequence
from dataclasses import dataclass

from diagnostics.comparison.verdicts import Verdict
from diagnostics.forecast import FEWEST_RUNGS
from diagnostics.report.wording import MOST_SEEDS, listed


@dataclass(frozen=True)
class Reach:
    """Where a condition was tried."""

    #: The factors of the grid that cross it.
    factors: Sequence[str] = ()
    #: The sizes of model at which it ran; 0 where that is not known.
    sizes: int = 0


def robustness(verdicts: Sequence[Verdict], reach: Reach) -> str:
    """`verdicts` are those of one condition on its leading metrics."""
    states = {verdict.robust for verdict in verdicts}
    one_size = ", and only one size was tried" * (reach.sizes == 1)
    if states == {"untested"}:
        return f"It was tried in one setting{' and at one size' * (reach.sizes == 1)}."
    factors = listed(reach.factors)
    if "depends" in states:
        return f"The effect depends on the {_changing(verdicts)}{one_size}."
    if "undecided" in states:
        return f"Whether this holds at every {factors} is undecided{one_size}."
    varies = f", though its size varies with the {on}" if (on := _changing(verdicts)) else ""
    return f"This holds at every {factors} that was tried{varies}{one_size}."


def next_step(verdicts: Sequence[Verdict], reach: Reach, *, confounded: bool) -> str:
    """The one thing that would do most to make the finding firm."""
    states = {verdict.robust for verdict in verdicts}
    unsettled = [v for v in verdicts if v.trend == "Inconclusive" and not v.saturated]
    if any(verdict.stopped for verdict in verdicts):
        return "Mend the runs that stopped; a lower learning rate or dose often does."
    if all(verdict.descriptive for verdict in verdicts):
        return "Run three seeds or more."
    if all(verdict.saturated for verdict in verdicts):
        return "Choose a primary metric that is not saturated."
    if confounded:
        return "Control for the confound."
    if unsettled:
        needs = [verdict.seeds_to_settle or MOST_SEEDS + 1 for verdict in unsettled]
        if within := [seeds for seeds in needs if seeds <= MOST_SEEDS]:
            what = "it" if len(within) == len(needs) else "some of it"
            return f"Run {max(within)} seeds in all, which would probably settle {what}."
        return "Try a larger dose or a longer run, since a few more seeds would not settle it."
    if "depends" in states:
        return f"Measure it at the {_changing(verdicts)} that you will train with."
    if "undecided" in states:
        return "Add seeds, to decide whether it holds."
    if "untested" in states:
        return "Repeat it in a grid, under another optimiser or learning rate."
    if reach.sizes >= FEWEST_RUNGS:
        return "Forecast it at your own size, with shadows forecast."
    return "Repeat it on a ladder of sizes, and forecast it at your own."


def _changing(verdicts: Sequence[Verdict]) -> str:
    return listed(list(dict.fromkeys(v.depends_on for v in verdicts if v.depends_on)))
