"""The curves in trainer_state.json, in TensorBoard's event files, and in tables such as W&B's."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from itertools import groupby
from pathlib import Path
from typing import Any

from diagnostics.benchmarks.result_files import read_json
from diagnostics.runs.metrics import measured_on
from diagnostics.runs.readers.attempts import (
    Curve,
    LoggedAttempt,
    Point,
    is_bookkeeping,
    join_attempts,
    split_attempts,
)
from diagnostics.runs.readers.manifest import ImportedRun
from shadows_core.errors import InputError, first_few, nearest
from shadows_core.numbers import decimal_mark, readings
from shadows_core.records import file_kind, read_records

#: The optimiser's step comes before W&B's own, which counts calls of `log`.
_STEP_COLUMNS = (
    *("train/global_step", "trainer/global_step", "global_step", "iteration", "iter"),
    *("train/step", "trainer/step", "train_step", "optimizer_step", "num_updates"),
    *("training_step", "current_step", "current_steps", "iteration_step", "update_step"),
    *("train/iteration", "train/iter", "time/batch", "step", "steps", "_step"),
)
_TIME_COLUMNS = ("_timestamp", "timestamp", "wall_time", "Wall time")
#: These may also be durations, and tell the time only as dates or as seconds since 1970.
_DATE_COLUMNS = re.compile(r"(?i)time|timestamp|date|datetime|(created|logged)_at")
_FIRST_DATE = 1e9
#: A held-out score that is logged twice at so many steps in a row, and so far apart, is two curves.
_STEPS_TWICE, _APART = 3, 1e-3
_RUN_COLUMNS = ("Name", "name", "run_name", "run", "Run", "run_id")
#: W&B's own columns, and the row numbers that pandas writes.
_NO_METRIC = re.compile(r"__M(IN|AX)$|^_|^$|^Unnamed|^(column_\d+|index|level_0|seed|rank)$")
#: Megatron and DeepSpeed log curves again with a count of samples or tokens in place of the step.
_OTHER_AXIS = re.compile(r"[ _-]vs[ _-](samples|tokens|gigaflos|flops|time)|^Train/Samples/")
_NOT_FINITE = {"nan": math.nan, "inf": math.inf, "infinity": math.inf}
_BLANK = ("", "none", "null", "na", "n/a", "-")


@dataclass
class Log:
    """A run's curves, joined where it was resumed."""

    curves: dict[str, Curve] = field(default_factory=dict)
    #: The steps that the run was set to take, if it says.
    planned_steps: int | None = None
    notes: list[str] = field(default_factory=list)


def read_logs(run: ImportedRun, paths: Sequence[Path], keeps: Callable[[str], bool]) -> Log:
    """`keeps` says which metrics will be compared, and so may lose no value."""
    log, attempts, states, has_names = Log(), list[LoggedAttempt](), {}, False
    for path in paths:
        if "tfevents" in path.name:
            attempts += _of_tensorboard(path, log.notes)
        elif file_kind(path) == "json":
            states[path] = _trainer_state(path)
        else:
            table = _Table(path, keeps, log.notes)
            attempts += table.attempts(run)
            has_names |= table.has_names
    if run.log_run and not has_names:
        raise InputError(
            f"{run.name}: `log_run` picks among the runs of a W&B export, but "
            f"{paths[0] if paths else '`logs`'} names no runs. Remove `log_run`, or name the run "
            "of each row in a column `Name`."
        )
    for path, state in _current(states, log.notes).items():
        points = _of_trainer_state(path, state, log.notes)
        attempts += split_attempts(LoggedAttempt(str(path), str(path)), points, log.notes)
        if isinstance(planned := state.get("max_steps"), int):
            log.planned_steps = max(planned, log.planned_steps or 0) or None
    if others := [name for one in attempts for name in one.curves if _OTHER_AXIS.search(name)]:
        log.notes.append(f"Left out, as they are not logged by step: {first_few(others, 3)}.")
        for one in attempts:
            one.curves = {name: own for name, own in one.curves.items() if name not in others}
    log.curves = join_attempts(attempts, log.notes)
    if paths and not log.curves:
        raise InputError(f"{paths[0]} logs no number by step. Check that it is the right file.")
    return log


def _trainer_state(path: Path) -> dict[str, Any]:
    state = read_json(path)
    if not (isinstance(state, dict) and isinstance(state.get("log_history"), list)):
        raise InputError(f'{path} has no "log_history". Give the Trainer\'s trainer_state.json.')
    if not all(
        isinstance(e, dict) and isinstance(e.get("step"), int) for e in state["log_history"]
    ):
        raise InputError(f'{path} has an entry with no "step". Give the file as it was saved.')
    return state


def _current(states: dict[Path, dict[str, Any]], notes: list[str]) -> dict[Path, dict[str, Any]]:
    """Each state holds its whole history, so a finished run's outdates those of its checkpoints."""
    finished = {
        path: state["log_history"]
        for path, state in states.items()
        if 0 < (state.get("max_steps") or 0) <= (state.get("global_step") or 0)
    }
    current = dict(states)
    for path, state in states.items():
        own = state["log_history"]
        for whole in () if path in finished else finished.values():
            if path in current and repr(own[:1]) == repr(whole[:1]):
                del current[path]
                is_abandoned = repr(own) != repr(whole[: len(own)])
                notes += [f"{path} is of an abandoned attempt, and is left out."] * is_abandoned
    return current


def _of_trainer_state(path: Path, state: Mapping[str, Any], notes: list[str]) -> Iterator[Point]:
    best = str(state.get("best_model_checkpoint") or "")
    closed_at, seen = None, set()
    for entry in state["log_history"]:
        step = entry["step"]
        if "train_runtime" in entry:  # its train_loss is the mean of the whole run
            closed_at = step
        elif step == closed_at and best and not best.endswith(f"-{step}"):
            notes.append(f"{path}: an evaluation after training may be of {best}, and is left out.")
        else:
            for metric, value in entry.items():
                is_new = step != closed_at or (step, metric) not in seen
                if metric != "step" and is_new and isinstance(value, int | float):
                    seen.add((step, metric))
                    yield Point(step, metric, float(value))


def _of_tensorboard(path: Path, notes: list[str]) -> Iterator[LoggedAttempt]:
    try:
        from tensorboard.backend.event_processing import event_file_loader as loaders
        from tensorboard.compat.proto.event_pb2 import SessionLog
        from tensorboard.util.tensor_util import make_ndarray
    except ImportError:
        raise InputError(f"Reading {path} needs TensorBoard: `pip install tensorboard`.") from None
    size, folder = path.stat().st_size, str(path.parent)
    blank, points, scalars = LoggedAttempt(str(path), folder), list[Point](), set()
    for event in loaders.EventFileLoader(str(path)).Load():
        if event.session_log.status == SessionLog.START:  # the writer's `purge_step`
            yield from split_attempts(blank, points, notes)
            blank = LoggedAttempt(str(path), folder, purges_from=event.step, began=event.wall_time)
            points = []
        for value in event.summary.value:
            # A tag's kind is stated at least the first time.
            if value.metadata.plugin_data.plugin_name == "scalars":
                scalars.add(value.tag)
            if value.tag in scalars:
                number = float(make_ndarray(value.tensor).item())
                points.append(Point(event.step, value.tag, number, event.wall_time))
    yield from split_attempts(blank, points, notes)
    # The library stops in silence at a damaged record, so the bytes that it read are counted.
    framing = 16  # a record's length, and two checksums
    read = sum(len(record) + framing for record in loaders.RawEventFileLoader(str(path)).Load())
    if size > read:
        notes.append(f"The last {size - read:,} bytes of {path} are cut off or damaged.")


class _Table:
    """A log with a row for each step: CSV, JSON Lines or Parquet.

    A chart of W&B has the columns `RUN - METRIC`, each with its `__MIN` and `__MAX`. Any other
    table has a column for each metric, and perhaps one that names each row's run.
    """

    def __init__(self, path: Path, keeps: Callable[[str], bool], notes: list[str]) -> None:
        records = list(read_records(path, _STEP_COLUMNS))
        self.path, self.keeps, self.notes = path, keeps, notes
        self.rows = [dict(_flat(record.fields)) for record in records]
        self.lines = [record.line for record in records]
        self.columns = list(dict.fromkeys(name for row in self.rows for name in row))
        spelt = {name: name.lower().replace(" ", "_") for name in self.columns}
        self.axes = [name for step in _STEP_COLUMNS for name in spelt if spelt[name] == step]
        if not records:
            raise InputError(f"{path} has no rows. Check that it is the right file.")
        if not self.axes:
            raise InputError(
                f"{path} has no column of steps (found: {', '.join(self.columns[:5])}). Export the "
                "chart with the global step as its x axis, or call the column of steps `step`."
            )
        texts = {v for row in self.rows for v in row.values() if isinstance(v, str)}
        self.mark = decimal_mark(texts, records[0].delimiter)
        self.run_column = next((name for name in _RUN_COLUMNS if name in self.columns), None)
        others = [c for c in self.columns if c not in self.axes and not _NO_METRIC.search(c)]
        self.is_chart = bool(others) and all(" - " in name for name in others)
        self.has_names = self.is_chart or bool(self.run_column)

    def attempts(self, run: ImportedRun) -> Iterator[LoggedAttempt]:
        columns: dict[str, dict[str, str]] = defaultdict(dict)
        for column in self.columns:
            owner, _, metric = column.rpartition(" - ") if self.is_chart else ("", "", column)
            is_label = metric in (*_STEP_COLUMNS, *self.axes, *_TIME_COLUMNS, self.run_column)
            if not (is_label or _NO_METRIC.search(metric)):
                columns[owner][column] = metric
        rows = {owner: list(range(len(self.rows))) for owner in columns}
        if self.run_column:
            rows = defaultdict(list)
            for at, row in enumerate(self.rows):
                rows[str(row.get(self.run_column) or "")].append(at)
        for name in self._own_runs(list(rows), run):
            source = f"{name} in {self.path}" if name else str(self.path)
            own = columns["" if self.run_column else name]
            points = self._points(rows[name], own)
            yield from split_attempts(LoggedAttempt(source, source, bool(name)), points, self.notes)
            cells = (self.rows[at] for at in rows[name])
            if any(row.get(f"{c}__MIN") != row.get(f"{c}__MAX") for row in cells for c in own):
                self.notes.append(f"{source} holds W&B's means over steps or over a group of runs.")

    def _own_runs(self, names: list[str], run: ImportedRun) -> list[str]:
        listed = f"Its runs are {first_few(names, 20)}."
        globs = [run.log_run] if isinstance(run.log_run, str) else run.log_run
        if not (globs and self.has_names):
            if run.condition in names:
                return [run.condition]
            if self.run_column and len(names) > 1:
                raise InputError(
                    f"{self.path} has rows of several runs. Say which are {run.name} with "
                    f"`log_run`. {listed}"
                )
            return names
        own = [name for name in names if any(name == g or fnmatchcase(name, g) for g in globs)]
        if not own:
            raise InputError(
                f'{self.path} has no run "{globs[0]}".{nearest(globs[0], names)} {listed}'
            )
        return own

    def _points(self, rows: list[int], metrics: Mapping[str, str]) -> list[Point]:
        """In the order of writing, as far as the table shows it."""
        times = self._full_column(_TIME_COLUMNS, rows) or self._dates(rows)
        if order := times or self._full_column(["_step"] * (len(self.axes) > 1), rows):
            rows = sorted(rows, key=order.__getitem__)
        steps = self._steps(rows)
        found = [
            (at, Point(steps[at], metric, value, times.get(at)))
            for column, metric in metrics.items()
            for at, value in self._values(column, metric, rows, steps).items()
        ]
        rank = {at: place for place, at in enumerate(rows)}
        found.sort(key=lambda each: rank[each[0]])
        firsts: dict[tuple[int, str], tuple[int, Point]] = {}
        is_redone = False
        for at, point in found:
            first_at, first = firsts.setdefault(point[:2], (at, point))
            if repr(first.value) != repr(point.value) and not is_bookkeeping(point.metric):
                self._check_one_curve(first_at, at, point)
                is_redone = True
        if is_redone:
            self._check_order_known(found)
        points = [point for _, point in found]
        return points if is_redone or order else sorted(points, key=lambda point: point.step)

    def _full_column(self, names: Sequence[str], rows: list[int]) -> dict[int, float]:
        for name in (name for name in names if name in self.columns):
            numbers = {at: n for at in rows if (n := self._number(at, name)) is not None}
            if len(numbers) == len(rows):
                return numbers
        return {}

    def _dates(self, rows: list[int]) -> dict[int, float]:
        for name in (c for c in self.columns if c in _TIME_COLUMNS or _DATE_COLUMNS.fullmatch(c)):
            times = {at: self._number(at, name) or _seconds(self.rows[at].get(name)) for at in rows}
            if all(time > _FIRST_DATE for time in times.values()):
                return times
        return {}

    def _steps(self, rows: list[int]) -> dict[int, int]:
        """A second column of steps fills the gaps of the first, if they agree everywhere else."""
        steps: dict[int, int] = {}
        for axis in self.axes:
            own = {}
            for at in (at for at in rows if not _is_blank(self.rows[at].get(axis))):
                step = self._number(at, axis)
                if step is not None and step >= 0 and step.is_integer():
                    own[at] = int(step)
                elif not steps and not (step is not None and math.isnan(step)):
                    raise InputError(
                        f'{self._place(at)}: "{self.rows[at][axis]}" is no step. Mend or remove it.'
                    )
            is_planned = axis == "steps" != self.axes[-1] and len(set(own.values())) == 1 < len(own)
            if not is_planned and all(own.get(at) == step for at, step in steps.items()):
                steps = own
        return steps

    def _values(
        self, column: str, metric: str, rows: list[int], steps: Mapping[int, int]
    ) -> dict[int, float]:
        """By row. A metric that is compared loses none, since the last may decide the verdict."""
        filled = [at for at in rows if not _is_blank(self.rows[at].get(column))]
        numbers = {at: n for at in filled if (n := self._number(at, column)) is not None}
        values = {at: value for at, value in numbers.items() if at in steps}
        lost = [at for at in filled if at not in values] if numbers else []
        if lost and values and self.keeps(metric) and not is_bookkeeping(metric):
            cell = self.rows[lost[0]][column]
            cause = f"has no {self.axes[0]}" if lost[0] in numbers else "is no number"
            raise InputError(
                f'{self._place(lost[0])}: the {metric} "{cell}" {cause}. Mend or remove that '
                "row, or list the other metrics under `metrics`."
            )
        if lost:
            self.notes.append(
                f"{len(lost):,} values of {metric} in {self.path} have no step or are no numbers, "
                "and are left out."
            )
        return values

    def _check_one_curve(self, first: int, second: int, point: Point) -> None:
        """Two values at one step are no resume if a label, such as a split, tells them apart."""
        for column in self.columns:
            cells = [self.rows[at].get(column) for at in (first, second)]
            if cells[0] == cells[1] or any(map(_is_blank, cells)):
                continue
            is_text = self._number(second, column) is None
            if column == "seed" or (
                is_text and not re.search("(?i)time|date|_at$|host|job", column)
            ):
                raise InputError(
                    f"{self._place(first)} and line {self.lines[second]} both give {point.metric} "
                    f'at step {point.step:,}, and differ in "{column}". Give each metric a column '
                    "of its own, and each run a file of its own or its name in a column `Name`."
                )

    def _check_order_known(self, found: list[tuple[int, Point]]) -> None:
        """A resume goes back once. Rows of several ranks, or sorted by step, repeat every step."""
        for metric in dict.fromkeys(point.metric for _, point in found):
            if (
                measured_on(metric) != "held-out"
                or is_bookkeeping(metric)
                or not self.keeps(metric)
            ):
                continue
            own, streak = (each for each in found if each[1].metric == metric), 0
            for step, group in groupby(own, key=lambda each: each[1].step):
                rows = {point.value: at for at, point in group if math.isfinite(point.value)}
                is_twice = rows and not math.isclose(min(rows), max(rows), rel_tol=_APART)
                if (streak := streak + 1 if is_twice else 0) == _STEPS_TWICE:
                    raise InputError(
                        f"{self._place(max(rows.values()))} gives {metric} a second value at step "
                        f"{step:,}, as do the steps before it. If the rows are of several ranks or "
                        "data sets, keep one or give each a column. If they are of a resumed run, "
                        "give them in the order of writing, or with a `timestamp`."
                    )

    def _place(self, at: int) -> str:
        return f"{self.path} line {self.lines[at]}"

    def _number(self, at: int, column: str) -> float | None:
        """None for an empty cell, and for text such as a run's state."""
        cell = self.rows[at].get(column)
        if not isinstance(cell, str):
            return float(cell) if isinstance(cell, int | float) else None
        found = readings(cell) if cell else {}
        if len(set(found.values())) > 1 and self.mark is None:
            raise InputError(
                f'{self._place(at)}: "{cell}" has two readings. Give the file as it was exported.'
            )
        if not found:
            word = cell.strip().lower()
            size = _NOT_FINITE.get(word.removeprefix("-"))
            return -size if size and word.startswith("-") else size
        return float(found[self.mark] if self.mark in found else next(iter(found.values())))


def _flat(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{name}/")
        else:
            yield f"{prefix}{name}", value


def _seconds(cell: Any) -> float:
    """Since 1970, of a date in ISO 8601; NaN of anything else."""
    with suppress(ValueError):
        date = datetime.fromisoformat(str(cell).strip())
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    return math.nan


def _is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and cell.strip().lower() in _BLANK)
