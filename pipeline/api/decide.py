"""`shadows decide`: seeds in rounds, where the answer is open, until it is settled or paid for."""

import math
import re
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, count, islice

from diagnostics.effects.rounds import expected_seeds, next_round, open_verdicts, within_reach
from diagnostics.effects.verdicts import Verdict
from pipeline.api.configure import configure
from pipeline.api.results import verdicts_of
from pipeline.api.rounds import RunStages, append
from pipeline.config.ledger import AddedSeeds, Seeds, settings_of, with_seeds
from pipeline.config.runs.table import Branch, RunTable
from pipeline.config.study import Study
from pipeline.execution.estimate import Estimator
from pipeline.execution.graph import Node, read_graph
from pipeline.execution.timetable import OF_A_RUN
from pipeline.layout import Layout, Run
from pipeline.stages.pool import tokens_available
from pipeline.stages.resolve import resolve
from shadows_core.errors import InputError

_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3_600, "d": 86_400}
#: Runs side by side, on a cluster that has no limit.
_MANY = 16


@dataclass
class Budget:
    """So many more runs, or so much more time on the clock."""

    amount: float
    in_runs: bool
    runs_spent: int = 0
    #: Where the runs go: to this machine, with at most so many `jobs`, or to Slurm.
    local: bool = True
    jobs: int | None = None
    #: How many runs go side by side; None for as many as there are.
    at_once: int | None = 1
    #: By how much the last round took longer than its runs should, as for waiting in a queue.
    pace: float = 1.0
    started: float = field(default_factory=time.monotonic)

    @classmethod
    def parse(cls, text: str) -> "Budget":
        given = re.fullmatch(r"(\d+\.?\d*) ?(runs?|s|m|min|h|d)", str(text).strip().lower())
        if not given or not float(given[1]):
            raise InputError(f'--budget is "{text}". Give runs or a time: 40runs, 30m or 12h.')
        return cls(float(given[1]) * _SECONDS.get(given[2], 1), given[2] not in _SECONDS)

    @property
    def left(self) -> float:
        return self.amount - (self.runs_spent if self.in_runs else time.monotonic() - self.started)

    def cost(self, runs: Collection[Run], seconds: Mapping[str, float]) -> float:
        """`seconds` are those that a run of each condition takes."""
        return len(runs) if self.in_runs else self.pace * self.clock(runs, seconds)

    def clock(self, runs: Collection[Run], seconds: Mapping[str, float]) -> float:
        each = [seconds.get(run.condition, 0.0) for run in runs]
        return max(sum(each) / (self.at_once or math.inf), *each, 0.0)


def decide(
    layout: Layout,
    text: str,
    run_stages: RunStages,
    say: Callable[[str], None],
    local: bool = True,
    jobs: int | None = None,
) -> None:
    """`local` and `jobs` say where `run_stages` runs them."""
    budget, study = replace(Budget.parse(text), local=local, jobs=jobs), configure(layout, [])
    if study.comparison.stopping == "fixed":
        raise InputError(
            "comparison.stopping is fixed, so adding seeds after a look would raise the rate of "
            "false findings. Run `shadows configure comparison.stopping=anytime` first."
        )
    if not study.table.contrasts:
        raise InputError("The study compares nothing yet. Add a condition, and run this again.")
    runs = _untrained(study, run_stages)
    if runs and not budget.in_runs and not _estimator(study, runs, budget).finished:
        first = next(run for run in study.runs if run in runs)
        say(f"First {first} alone, to see how long a run takes.")
        run_stages(study, [f"train@{first}"])
        runs.remove(first)
        budget.runs_spent += 1
    if runs and budget.cost(runs, _seconds(study, budget, runs)) > budget.left:
        raise InputError(
            f"The study's own {len(runs)} runs that are not trained yet would cost more than "
            f"{text}. Raise --budget, or run `shadows submit` first."
        )
    if runs:
        say(f"First the study's own {len(runs)} runs that are not trained yet.")

    for number in count(1):
        seconds, waiting = _train(study, runs, budget, run_stages), _waiting(study)
        hopeful = affordable(study.table, waiting, budget, seconds)
        if number == 1:
            say(_expectation(study.table, waiting, hopeful, budget, seconds))
        chosen = hopeful or _not_hopeless(waiting, budget, seconds)
        added = choose_round(study.table, chosen, budget, seconds)
        if not (runs := _new_runs(study.table, added)):
            break
        say(f"Round {number}: {len(runs)} runs, for {', '.join(added)}; {len(waiting)} open")
        entries = (AddedSeeds(n, settings_of(n, study.table, study), s) for n, s in added.items())
        study = append(layout, Seeds(tuple(entries)))
    run_stages(study, [])
    outcome = "No verdict waits for seeds"
    if waiting:
        outcome = f"What is left of the budget cannot settle the last {len(waiting)} open verdicts"
    say(f"{outcome}. {budget.runs_spent} runs were trained.")


def affordable(
    table: RunTable, waiting: Sequence[Verdict], budget: Budget, seconds: Mapping[str, float]
) -> list[Verdict]:
    """The most verdicts that the budget is expected to settle: the cheapest first."""
    chosen: list[Verdict] = []
    for verdict in _cheapest_first(waiting):
        if expected_seeds(verdict) and (
            budget.cost(_runs_to_settle(table, [*chosen, verdict]), seconds) <= budget.left
        ):
            chosen.append(verdict)
    return chosen


def choose_round(
    table: RunTable, waiting: Sequence[Verdict], budget: Budget, seconds: Mapping[str, float]
) -> dict[str, tuple[int, ...]]:
    """By condition, the seeds of the next round, for as many verdicts as the budget has room."""
    chosen: list[tuple[Verdict, int]] = []
    for verdict in _cheapest_first(waiting):
        for seeds in range(next_round([verdict])[verdict.condition], verdict.fewest_seeds, -1):
            added = _seeds_for(table, [*chosen, (verdict, seeds)])
            if budget.cost(_new_runs(table, added), seconds) <= budget.left:
                chosen.append((verdict, seeds))
                break
    return _seeds_for(table, chosen)


def _not_hopeless(
    waiting: Sequence[Verdict], budget: Budget, seconds: Mapping[str, float]
) -> list[Verdict]:
    """Those that the rest of the budget could settle with luck, were it all spent on one."""

    def most_seeds(one: Verdict) -> int:
        side_by_side = [Run(one.condition, seed) for seed in range(budget.at_once or _MANY)]
        price = budget.cost(side_by_side, seconds) / len(side_by_side)
        return one.fewest_seeds + int(budget.left / price) if price else one.fewest_seeds

    return [one for one in waiting if within_reach([one], most_seeds(one))]


def _cheapest_first(waiting: Sequence[Verdict]) -> list[Verdict]:
    return sorted(waiting, key=lambda one: (expected_seeds(one) or math.inf) - one.fewest_seeds)


def _seeds_for(
    table: RunTable, wanted: Sequence[tuple[Verdict, int]]
) -> dict[str, tuple[int, ...]]:
    """The seeds that bring each verdict to so many. Those that one side has come first.

    A verdict has fewer than its pair if a trunk diverged on one of them.
    """
    added: dict[str, dict[int, None]] = {}
    for verdict, total in wanted:
        sides = [table.conditions[name] for name in (verdict.condition, str(verdict.control))]
        ours, theirs = (set(side.seeds) for side in sides)
        candidates = chain(sorted(ours ^ theirs), count(max(ours | theirs) + 1))
        for seed in islice(candidates, max(0, total - verdict.fewest_seeds)):
            for side in (side for side in sides if seed not in side.seeds):
                added.setdefault(side.name, {})[seed] = None
    return {name: tuple(seeds) for name, seeds in added.items()}


def _new_runs(table: RunTable, added: Mapping[str, Sequence[int]]) -> set[Run]:
    """With the runs of the controls and trunks that those need."""
    return set(with_seeds(table, added).runs) - set(table.runs)


def _runs_to_settle(table: RunTable, verdicts: Sequence[Verdict]) -> set[Run]:
    return _new_runs(table, _seeds_for(table, [(v, expected_seeds(v) or 0) for v in verdicts]))


def _waiting(study: Study) -> list[Verdict]:
    """The open verdicts that answer the user's question, and of which both sides can gain seeds."""
    table = study.table

    def can_grow(name: str | None) -> bool:
        if name not in table.conditions:  # it is imported
            return False
        one = table.conditions[name]
        is_bound = isinstance(one.start, Branch) and one.start.study and one.start.seed is None
        return not is_bound and all(map(can_grow, one.needs_seeds_of))

    others = [one.name for one in table.reported if not one.is_question]
    waiting = open_verdicts(verdicts_of(study.layout), without=others)
    return [one for one in waiting if can_grow(one.condition) and can_grow(one.control)]


def _untrained(study: Study, run_stages: RunStages) -> set[Run]:
    """A run that only follows other stages, as after a new benchmark, stays if its corpus does."""

    def due() -> list[Node]:
        nodes = read_graph(study.layout, resolve(study).specs)
        return [node for node in nodes if node.reason and node.stage == "train"]

    nodes = due()
    if any(node.only_follows for node in nodes):
        run_stages(study, ["corpus"])
        nodes = due()
    return {node.run for node in nodes if node.run}


def _train(
    study: Study, runs: Collection[Run], budget: Budget, run_stages: RunStages
) -> dict[str, float]:
    """Give the seconds of a run of each condition, as they are known afterwards."""
    started = time.monotonic()
    run_stages(study, ["compare"])
    budget.runs_spent += len(runs)
    taken, seconds = time.monotonic() - started, _seconds(study, budget)
    if expected := budget.clock(runs, seconds):
        budget.pace = taken / expected
    return seconds


def _estimator(study: Study, untrained: Collection[Run], budget: Budget) -> Estimator:
    due = [Node(f"{kind}@{run}", (), "is new") for run in untrained for kind in OF_A_RUN]
    return Estimator(study, due, tokens_available(study).size, budget.local, budget.jobs)


def _seconds(study: Study, budget: Budget, untrained: Collection[Run] = ()) -> dict[str, float]:
    """What one more run of each condition takes, with all its stages."""
    estimator = _estimator(study, untrained, budget)
    budget.at_once = estimator.timetable().runs_at_once
    return estimator.seconds_a_run()


def _expectation(
    table: RunTable,
    waiting: Sequence[Verdict],
    hopeful: Sequence[Verdict],
    budget: Budget,
    seconds: Mapping[str, float],
) -> str:
    if not waiting:
        return "No verdict waits for seeds."
    runs = _runs_to_settle(table, hopeful)
    minutes = budget.pace * budget.clock(runs, seconds) / 60
    lines = [
        f"Open verdicts: {len(waiting)}. If the differences and the noise are as they now appear, "
        f"the budget settles {len(hopeful)}"
        + f", for {len(runs)} runs and about {minutes:,.1f} minutes" * bool(hopeful)
        + ":"
    ]
    for one in _cheapest_first(waiting):
        seeds = expected_seeds(one)
        needs = f"about {seeds} seeds" if seeds else "too near the tolerance to tell"
        beyond = ", beyond the budget" * bool(seeds and one not in hopeful)
        lines.append(f"  {one.condition} against {one.control}, {one.metric}: {needs}{beyond}")
    return "\n".join(lines)
