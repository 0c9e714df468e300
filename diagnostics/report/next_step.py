"""Whether a finding holds across settings and sizes, and the one thing to run next."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from diagnostics.effects.rounds import (
    FIRST_SEEDS,
    expected_seeds,
    open_verdicts,
    seeds_to_settle,
)
from diagnostics.effects.verdicts import APART, Verdict
from diagnostics.forecast import FEWEST_RUNGS
from diagnostics.report.marks import code, joined, stating
from diagnostics.report.numbers import count, counted
from diagnostics.report.statements import MOST_SEEDS, row
from diagnostics.report.wording import listed, metric_title
from shadows_core.numbers import duration

_MOST_NAMED = 4


@dataclass(frozen=True)
class Reach:
    """Where a condition was tried."""

    #: The factors of the grid that cross it.
    factors: Sequence[str] = ()
    #: The sizes of model at which it ran; 0 where that is not known.
    sizes: int = 0


@dataclass(frozen=True)
class Progress:
    """What a study has shown so far, and what its runs cost. The mappings are by condition."""

    #: The primary verdicts of its questions, among which are no placebos or other checks.
    verdicts: Sequence[Verdict]
    seeds: Mapping[str, int]
    labels: Mapping[str, str] = field(default_factory=dict)
    #: Of one run. Only a study knows them, and only a study can run `shadows decide`.
    tokens: Mapping[str, int] = field(default_factory=dict)
    #: The baselines that have a stalled run.
    unsteady: Sequence[str] = ()
    #: The conditions whose data shift in more than they declare, and that have no matched placebo.
    confounded: Sequence[str] = ()
    sizes: int = 0
    #: Of one run, with all its stages.
    seconds: Mapping[str, float] = field(default_factory=dict)

    #: The conditions that change only the learning rate.
    rate_controls: Collection[str] = ()

    def names(self, conditions: Sequence[str]) -> str:
        names = [self.labels.get(name, name) for name in dict.fromkeys(conditions)]
        return listed(names) if len(names) <= _MOST_NAMED else counted(len(names), "condition")

    def price(self, runs: Mapping[str, int]) -> str:
        tokens = sum(amount * self.tokens.get(name, 0) for name, amount in runs.items())
        is_known = all(name in self.tokens for name in runs)
        text = counted(sum(runs.values()), "run") + f", or {count(tokens)} tokens" * is_known
        if runs and runs.keys() <= self.seconds.keys():
            seconds = sum(amount * self.seconds[name] for name, amount in runs.items())
            text += f" (about {duration(seconds)}, one after another)"
        return text

    def runs_of(self, verdicts: Sequence[Verdict]) -> dict[str, int]:
        """Those that it takes to run these contrasts again."""
        names = (name for one in verdicts for name in (one.condition, str(one.control)))
        return {name: max(self.seeds.get(name, 0), FIRST_SEEDS) for name in names}


def robustness(verdicts: Sequence[Verdict], reach: Reach) -> str:
    """`verdicts` are those of one condition on its leading metrics."""
    return stating(_robustness(verdicts, reach), *map(row, verdicts))


def _robustness(verdicts: Sequence[Verdict], reach: Reach) -> str:
    states = {verdict.robust for verdict in verdicts}
    one_size = ", and only one size was tried" * (reach.sizes == 1)
    if states == {"untested"}:
        return f"It was tried in one setting{' and at one size' * (reach.sizes == 1)}."
    factors = listed(reach.factors).replace("_", " ")
    if "depends" in states:
        return f"The effect depends on the {_changing(verdicts)}{one_size}."
    if "undecided" in states:
        return f"Whether this holds at every {factors} is undecided{one_size}."
    varies = f", though its size varies with the {on}" if (on := _changing(verdicts)) else ""
    return f"This holds at every {factors} that was tried{varies}{one_size}."


def next_step(progress: Progress) -> str:
    """The one thing that would do most to make the findings firm, and its price."""
    if not progress.verdicts:
        return ""
    return _mend(progress) or _add_seeds(progress) or _widen(progress)


def _mend(progress: Progress) -> str:
    if progress.unsteady:
        tune = ["run ", code("shadows tune"), ", or "] * bool(progress.tokens)
        how = (
            "lengthen its warm-up or lower its learning rate. Running the comparisons again then "
            f"costs {progress.price(progress.runs_of(progress.verdicts))}."
        )
        what = f"Before adding seeds, make the runs of {progress.names(progress.unsteady)} steady: "
        return joined([what, *tune, how])
    if stopped := [one for one in progress.verdicts if one.stopped or one.hangs_on]:
        runs = {one.condition: progress.seeds.get(one.condition, 0) for one in stopped}
        return (
            f"Mend the runs that stopped or stalled, which leave {progress.names(list(runs))} "
            f"undecided; a lower learning rate or dose often does. That costs "
            f"{progress.price(runs)}."
        )
    return ""


def _add_seeds(progress: Progress) -> str:
    waiting = open_verdicts(progress.verdicts)
    totals = seeds_to_settle(waiting, MOST_SEEDS)
    runs = {name: total - progress.seeds.get(name, 0) for name, total in totals.items()}
    if not (runs := {name: more for name, more in runs.items() if more > 0}):
        return ""
    if all(one.descriptive for one in waiting):
        gain = "One seed cannot tell an effect from noise."
    else:
        gain = _gain(waiting, progress)
    least, most = min(totals[name] for name in runs), max(totals[name] for name in runs)
    span = f"{least} seeds" if least == most else f"between {least} and {most} seeds"
    text = f"Bring {progress.names(list(runs))} to {span}, which costs {progress.price(runs)}."
    can_decide = progress.tokens and not any(one.fixed_seeds for one in waiting)
    command = [code(f"shadows decide --budget {sum(runs.values())}runs"), "adds them as needed."]
    return joined([text, gain, *(command if can_decide else ())], " ")


def _gain(waiting: Sequence[Verdict], progress: Progress) -> str:
    """Which verdicts the seeds are for, and which they will leave open."""

    def named(verdicts: Sequence[Verdict], seeds: str = "") -> str:
        if len(verdicts) > _MOST_NAMED:
            return stating(f"{len(verdicts)} open verdicts{seeds}", *map(row, verdicts))
        return listed([stating(subject(one) + (seeds or need(one)), row(one)) for one in verdicts])

    def subject(one: Verdict) -> str:
        against = f" against {progress.names([str(one.control)])}" * one.further
        return f"{progress.names([one.condition])}{against} in {metric_title(one.metric)}"

    def need(one: Verdict) -> str:
        return "" if one.descriptive else f" ({one.seeds_to_settle} seeds to settle)"

    within = [one for one in waiting if (expected_seeds(one) or MOST_SEEDS + 1) <= MOST_SEEDS]
    parts = ["That would probably settle ", named(within)]
    if beyond := [one for one in waiting if one not in within]:
        parts += [", but not ", named(beyond, f" (over {MOST_SEEDS} seeds to settle)")]
    return joined([*parts, "."])


def _widen(progress: Progress) -> str:
    """What is left when more seeds are not the answer."""
    verdicts = progress.verdicts
    found = [one for one in verdicts if one.ending in APART]
    if shifted := [one for one in found if one.condition in progress.confounded]:
        runs = {one.condition: progress.seeds.get(one.condition, 0) for one in shifted}
        text = f"Control for the confound in {progress.names(list(runs))}, with a matched placebo ("
        return joined([text, code("placebo=true"), f"). That costs {progress.price(runs)}."])
    if not found:
        unsettled = [one for one in verdicts if one.state != "settled"]
        if unsettled and all(one.saturated for one in unsettled):
            return "Choose a primary metric that is not saturated. That costs no runs."
        why = "Nothing differs by more than the tolerance"
        if unsettled:
            is_fixed = any(one.fixed_seeds for one in unsettled)
            why = "The seeds were fixed" if is_fixed else "A few more seeds would settle nothing"
        price = progress.price(progress.runs_of(unsettled or verdicts))
        return f"{why}, so try a larger dose or a longer run. At this length that costs {price}."
    # What is shown to hold everywhere needs no further level, and a control is no data to try.
    found = [one for one in found if one.condition not in progress.rate_controls] or found
    states = {one.robust for one in found}
    weakest = {"depends"} if "depends" in states else states - {"holds"} or states
    found = [one for one in found if one.robust in weakest]
    what = progress.names([one.condition for one in found])
    price = progress.price(progress.runs_of(found))
    if "depends" in states:
        setting = _changing(found)
        return f"Measure {what} at the {setting} that you will train with. That costs {price}."
    if states != {"holds"}:
        return f"Repeat {what} under another optimiser or learning rate. That costs {price}."
    if progress.sizes >= FEWEST_RUNGS:
        text = f"Forecast {what} at your own size, with "
        return joined([text, code("shadows forecast"), ". That costs no runs."])
    runs_a_size = counted(sum(progress.runs_of(found).values()), "run")
    return (
        f"Repeat {what} on a ladder of sizes, and forecast it at your own. That costs "
        f"{runs_a_size} a size."
    )


def _changing(verdicts: Sequence[Verdict]) -> str:
    return listed(list(dict.fromkeys(v.depends_on for v in verdicts if v.depends_on))).replace(
        "_", " "
    )
