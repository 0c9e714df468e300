"""What would run and why, and what it would cost."""

import math
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from data_interventions.corpus.target import FEWEST_DOCUMENTS
from pipeline.config.study import Study
from pipeline.execution.estimate import Estimate, Estimator, estimate, is_for_slurm
from pipeline.execution.graph import Node, after_their_leaders, read_graph
from pipeline.execution.needs import estimate_needs, largest_scratch, too_little_memory
from pipeline.execution.timetable import Timetable, kind_of
from pipeline.stages.corpus import tokens
from pipeline.stages.pool import Available, tokens_available
from pipeline.stages.resolve import resolve
from pipeline.stages.train.prefixes import only_renamed
from pipeline.stages.train.starts import lacking_states
from shadows_core.errors import InputError
from shadows_core.numbers import duration

#: A corpus whose estimate is below this keeps its arrays in memory.
_NOTABLE_SCRATCH = 10**9


@dataclass(frozen=True)
class StudyPlan:
    outdated: list[Node]
    stages: int
    #: Of the outdated stages, in words.
    costs: dict[str, str]
    #: What would confound a comparison, or stop a corpus from being built.
    warnings: list[str]
    #: On the clock, for all of them.
    seconds: float = 0

    def __str__(self) -> str:
        if not self.outdated:
            return "Every stage is up to date."
        width = max(len(node.name) for node in self.outdated)
        lines = [f"{node.name:{width}}  {node.reason}" for node in self.outdated]
        lines.append(f"\n{len(self.outdated)} of {self.stages} stages would run.")
        if any(node.only_follows for node in self.outdated):
            lines.append(
                "One that only follows others is skipped if their outputs come out the same."
            )
        lines += [""] * bool(self.costs)
        lines += [f"{label:9}{text}" for label, text in self.costs.items()]
        return "\n".join([*lines, *(f"\n{warning}" for warning in self.warnings)])


def plan(
    study: Study,
    tokens_per_second: float | None = None,
    local: bool | None = None,
    jobs: int | None = None,
) -> StudyPlan:
    """The time is for this machine if `local`, and by default for wherever the settings point."""
    if jobs is not None and (local is False or not isinstance(jobs, int) or jobs < 1):
        raise InputError("-j is for runs on this machine. Give a whole number from 1, or none.")
    if tokens_per_second is not None and not 0 < tokens_per_second < math.inf:
        raise InputError(f"tokens_per_second is {tokens_per_second}. Give a number above 0.")
    specs = resolve(study).specs
    nodes = read_graph(study.layout, specs)
    outdated = [node for node in nodes if node.reason]
    to_train = [node.run for node in outdated if node.stage == "train" and node.run]
    has_pool = not any(node.stage in ("pool", "tasks") for node in outdated)
    names = dict.fromkeys(run.condition for run in to_train)
    costs, warnings = dict[str, str](), list(_confounds(study, names, has_pool))
    has_data = has_pool and not any(n.stage in ("overlap", "instructions") for n in outdated)
    renamed = only_renamed(study, specs, to_train) if to_train and has_data else set()
    to_train = [run for run in to_train if run not in renamed]
    if not outdated:
        return StudyPlan(outdated, len(nodes), costs, warnings)
    available = tokens_available(study)
    if to_train:
        costs = _costs(study, estimate(study, to_train), available)
        needs = estimate_needs(study, outdated, available.size)
        name = max(needs, key=lambda name: needs[name].gigabytes)
        costs["Memory"] = f"on Slurm, up to {needs[name].gigabytes:,} GB for a job, which is {name}"
        if (scratch := largest_scratch(study, outdated, available.size)) > _NOTABLE_SCRATCH:
            costs["Scratch"] = f"up to {_size(scratch)} of disk for each corpus while it is built"
        warnings += too_little_memory(study, needs)
    if renamed:
        costs["Renamed"] = f"{len(renamed)} of the runs equal finished ones, and cost no training"
    warnings += [
        f"{trunk.run} has kept no state at step {trunk.step}, so {runs[0]} first trains it up to "
        "there again. That is not in the costs above."
        for trunk, runs in lacking_states(study, set(to_train)).items()
    ]
    local = bool(jobs) or not is_for_slurm(study) if local is None else local
    due = after_their_leaders(outdated, study)
    estimator = Estimator(study, due, available.size, local, jobs, tokens_per_second)
    estimator.probe()
    table = estimator.timetable(renamed)
    costs |= _times(estimator, table)
    follow = {node.run for node in due if node.stage == "train" and node.run and node.only_follows}
    if follow - renamed:
        least = duration(estimator.timetable(renamed | follow).total)
        costs["Time"] += f"; {least} if the {len(follow)} runs that only follow stay as they are"
    return StudyPlan(outdated, len(nodes), costs, warnings, table.total)


def _times(estimator: Estimator, table: Timetable) -> dict[str, str]:
    where = (
        f"on this machine, {table.at_once} {'stage' if table.at_once == 1 else 'stages'} at a time"
    )
    if table.on_slurm:
        room = (
            f"{table.at_once} jobs run at a time" if table.at_once else "no job waits in the queue"
        )
        where = f"on Slurm, if {room}"
    by_kind = Counter[str]()
    for name, seconds in table.seconds.items():
        by_kind[kind_of(name)] += round(1000 * seconds)
    largest = [
        f"{kind} {100 * part / by_kind.total():.0f}%" for kind, part in by_kind.most_common(3)
    ]
    times = {
        "Time": f"about {duration(table.total)} {where}",
        "Work": f"{duration(sum(table.seconds.values()))} one after another: {', '.join(largest)}",
    }
    if unknown := [node.name for node in estimator.due if estimator.is_unknown(node)]:
        times["Time"] += f", without the work of {unknown[0]}, whose size is not known"
    conditions = map(estimator.study.conditions.__getitem__, estimator.conditions_to_train)
    if speeds := sorted(map(estimator.speed, conditions)):
        rates = dict.fromkeys(f"{rate:,.0f}" for rate, _ in (speeds[0], speeds[-1]))
        known = " or ".join(sorted({how for _, how in speeds}))
        times["Speed"] = f"{' to '.join(rates)} tokens a second in a run, {known}"
        times["Speed"] += "; --tokens-per-second gives your own" * ("assumed" in known)
    return times


def _confounds(study: Study, names: Iterable[str], has_pool: bool) -> Iterator[str]:
    """Of one seed and one cell of each condition that changes the data."""
    from diagnostics.effects.warnings import knowing_placebos

    placebos = {one.placebo_of: one.origin for one in study.conditions.values()}
    conditions = (study.conditions[name] for name in names)
    changing = {c.origin: c for c in conditions if c.reads == "tokens" and c.data and c.compare_to}
    if changing and not has_pool:
        yield "To see confounds here before training, run `dvc repro overlap` first."
        return
    for condition in changing.values():
        try:
            messages = tokens.confounds(tokens.specify(study, condition.runs[0]), study.layout)
        except InputError as error:
            messages = [str(error)]
        for message in messages:
            placebo = placebos.get(condition.origin)
            known = knowing_placebos(message, placebo, bool(condition.placebo_of))
            yield "Warning: " + known.replace(f"conditions.{condition.name}.", f"{condition.key}.")


def _costs(study: Study, cost: Estimate, available: Available) -> dict[str, str]:
    supply = "what the source has is known once `dvc repro pool` has run"
    if available.tokens is not None:
        supply = f"{'' if available.exact else 'about '}{available.tokens:,} available"
        supply += " (TOO FEW)" * (available.tokens < _fewest_tokens(study, cost.tokens_a_run))

    shared = (
        f"{cost.tokens_saved:,} tokens saved by training shared prefixes once; "
        f"{_size(cost.kept_bytes)} of disk for the states that are kept"
    )
    return {
        "Runs": f"{cost.runs}, of {'models with up to' if cost.sizes > 1 else 'a model with'} "
        f"{cost.parameters:,} parameters",
        "Tokens": f"{cost.tokens_a_run:,} needed for a run, {supply}; {cost.tokens:,} in all",
        **({"Target": _target(study, cost.tokens_a_run, available)} if study.target.tokens else {}),
        **({"Shared": shared} if cost.tokens_saved or cost.kept_bytes else {}),
        "FLOPs": f"{cost.flops:.3g}",
        "Disk": (
            f"{_size(cost.checkpoint_bytes)} of checkpoints, {_size(cost.resume_bytes)} for each "
            f"run in progress, and 2 to 4 bytes a token for the pool; "
            f"{_size(shutil.disk_usage(study.root).free)} free"
        ),
    }


def _fewest_tokens(study: Study, tokens: int) -> float:
    """That the pool must have. With a target, text that is too short is repeated if it is whole."""
    if not (target := study.target).tokens:
        return tokens
    return min(tokens, max(target.sizes.values(), default=0) * tokens / target.tokens)


def _target(study: Study, tokens: int, available: Available) -> str:
    real, stated = study.target.tokens or tokens, ", ".join(study.target.sizes)
    text = (
        f"a run of {real:.3g} tokens, so the longest here gets {tokens / real:.3g} of each source"
    )
    if stated:
        return f"{text}; real sizes are stated for {stated}, and any other is the pool's"
    text += "; the pool is taken to be all the text there is"
    if available.size and available.size.documents * tokens / real < FEWEST_DOCUMENTS:
        text += (
            f", which leaves under {FEWEST_DOCUMENTS} documents (TOO FEW). If it is a sample, give "
            "the real sizes in target.sizes"
        )
    return text


def _size(count: int) -> str:
    from rich.filesize import decimal

    return decimal(count)
