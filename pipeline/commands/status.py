"""`shadows status`."""

import json
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.layout import Layout

if TYPE_CHECKING:
    from pipeline.execution.states import StageState, StudyState

_STATES = ("done", "running", "waiting", "failed")
_MOST_CAUSES, _LONGEST_CAUSE, _FEWEST_RUNNING = 3, 110, 3


def command(
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False,
    every: Annotated[bool, typer.Option("--all", help="List every stage.")] = False,
) -> None:
    """Show the totals, what is running, what has failed and the time left, on one screen."""
    from pipeline.execution.states import study_state
    from shadows_core.schema import plain

    study = study_state(Layout.enter())
    if as_json:
        typer.echo(json.dumps(plain(study.stages), indent=1))
    elif every:
        typer.echo("\n".join([*_totals(study), "", *_listed(study.stages, in_full=True)]))
    else:
        typer.echo("\n".join(screen(study, *shutil.get_terminal_size())))


def screen(study: "StudyState", columns: int, rows: int) -> list[str]:
    """Running stages get the rows that the rest leaves, and runs come first among them."""
    head, tail = list(_totals(study)), [*_failures(study.stages), *_remarks(study)]
    running = [one for one in study.stages if one.state == "running"]
    running.sort(key=lambda one: (not one.progress, not one.detail))
    taken = sum(max(1, -(-len(line) // columns)) for line in (*head, *tail))
    room = max(_FEWEST_RUNNING, rows - taken - 2)  # less an empty line, and the prompt
    shown = [line[:columns] for line in _listed(running[:room], in_full=False)]
    if len(running) > room:
        shown[-1] = f"and {len(running) - room + 1:,} more; `shadows status --all` lists them"
    return [*head, *[""] * bool(shown), *shown, *tail]


def _totals(study: "StudyState") -> Iterator[str]:
    from pipeline.execution.timetable import kind_of
    from shadows_core.numbers import duration

    counts = Counter(one.state for one in study.stages)
    yield ", ".join(f"{counts[state]} {state}" for state in _STATES if counts[state])  # type: ignore[index]
    kinds = Counter(kind_of(one.name) for one in study.stages if "@" in one.name)
    done = Counter(kind_of(one.name) for one in study.stages if one.state == "done")
    if kinds and counts["done"] < len(study.stages):
        yield "Done: " + ", ".join(f"{kind} {done[kind]}/{total}" for kind, total in kinds.items())
    if study.in_rounds:
        yield f"`shadows {study.in_rounds}` is at work, and may add further rounds."
    if study.seconds_left is not None:
        left = f"{'up to' if study.may_be_less else 'about'} {duration(study.seconds_left)}"
        if counts["running"] or any(one.waits_for == "turn" for one in study.stages):
            yield f"Time left{' in this round' * bool(study.in_rounds)}: {left}"
        elif not study.in_rounds:
            yield f"Time left: {left}, once submitted"


def _listed(stages: Sequence["StageState"], in_full: bool) -> Iterator[str]:
    width = max((len(one.name) for one in stages), default=0)
    for one in stages:
        notes = [one.detail, one.job and f"job {one.job}"]
        if in_full:
            notes = [f"{one.state:7}", *notes, one.log and f"log: {one.log}"]
        yield f"{one.name:{width}}  {'  '.join(filter(None, notes))}".rstrip()


def _failures(stages: Sequence["StageState"]) -> Iterator[str]:
    """One stage for each cause."""
    by_cause: dict[str, list[StageState]] = {}
    for one in stages:
        if one.state == "failed":
            by_cause.setdefault(one.detail, []).append(one)
    groups = list(by_cause.values())
    yield from [""] * bool(groups)
    for group in groups[:_MOST_CAUSES]:
        yield f"{_named(group)} failed: {_cut(group[0].detail)}"
        yield f"  log: {group[0].log}"
    if others := sum(map(len, groups[_MOST_CAUSES:])):
        yield f"{others:,} more failed; `shadows status --all` lists them"


def _remarks(study: "StudyState") -> Iterator[str]:
    """Of the runs that diverged, and of the stages that nothing will start."""
    ended = [one for one in study.stages if one.state == "done" and one.detail]
    idle = [one for one in study.stages if one.waits_for == "submission" and not study.in_rounds]
    yield from [""] * bool(ended or idle)
    for group in filter(None, (ended, idle)):
        yield f"{_named(group)}: {_cut(group[0].detail)}"


def _cut(text: str) -> str:
    return text[:_LONGEST_CAUSE] + "..." * (len(text) > _LONGEST_CAUSE)


def _named(group: Sequence["StageState"]) -> str:
    return group[0].name + f" (and {len(group) - 1:,} more)" * (len(group) > 1)
