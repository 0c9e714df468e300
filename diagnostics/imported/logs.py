"""The curves in trainer_state.json, in TensorBoard's event files, and in tables such as W&B's."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from diagnostics.benchmarks.result_files import read_json
from diagnostics.imported.attempts import (
    Attempt,
    Curve,
    Point,
    is_bookkeeping,
    join_attempts,
    split_attempts,
)
from diagnostics.imported.manifest import ImportedRun
from diagnostics.names import first_few
from shadows_core.errors import InputError, nearest
from shadows_core.numbers import decimal_mark, readings
from shadows_core.records import file_kind, read_records

#: The optimiser's step comes before W&B's own, which counts calls of `log`.
_STEP_COLUMNS = (
    *("train/global_step", "trainer/global_step", "global_step", "iteration", "iter"),
    *("step", "Step", "_step"),
)
_TIME_COLUMNS = ("_timestamp", "timestamp", "wall_time", "Wall time")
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
    log, attempts, states, has_names = Log(), list[Attempt](), {}, False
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
        attempts += split_attempts(Attempt(str(path), str(path)), points, log.notes)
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
            if repr(own[:1]) == repr(whole[:1]) and current.pop(path, None):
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


def _of_tensorboard(path: Path, notes: list[str]) -> Iterator[Attempt]:
    try:
        from tensorboard.backend.event_processing import event_file_loader as loaders
        from tensorboard.compat.proto.event_pb2 import SessionLog
        from tensorboard.util.tensor_util import make_ndarray
    except ImportError:
        raise InputError(f"Reading {path} needs TensorBoard: `pip install tensorboard`.") from None
    size, folder = path.stat().st_size, str(path.parent)
    blank, points, scalars = Attempt(str(path), folder), list[Point](), set()
    for event in loaders.EventFileLoader(str(path)).Load():
        if event.session_log.status == SessionLog.START:  # the writer's `purge_step`
            yield from split_attempts(blank, points, notes)
            blank = Attempt(str(path), folder, purges_from=event.step, began=event.wall_time)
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
        self.rows = {record.line: dict(_flat(record.fields)) for record in records}
        self.columns = list(dict.fromkeys(name for row in self.rows.values() for name in row))
        self.axes = [name for name in _STEP_COLUMNS if name in self.columns]
        if not self.axes:
            raise InputError(
                f"{path} has no column of steps (found: {', '.join(self.columns[:5])}). Export the "
                "chart with the global step as its x axis, or call the column of steps `step`."
            )
        texts = {v for row in self.rows.values() for v in row.values() if isinstance(v, str)}
        self.mark = decimal_mark(texts, records[0].delimiter)
        self.run_column = next((name for name in _RUN_COLUMNS if name in self.columns), None)
        self.has_names = bool(self.run_column) or any(" - " in name for name in self.columns)

    def attempts(self, run: ImportedRun) -> Iterator[Attempt]:
        columns: dict[str, dict[str, str]] = defaultdict(dict)
        for column in self.columns:
            owner, _, metric = ("", "", column) if self.run_column else column.rpartition(" - ")
            is_label = metric in (*_STEP_COLUMNS, *_TIME_COLUMNS, self.run_column)
            if not (is_label or _NO_METRIC.search(metric)):
                columns[owner][column] = metric
        lines = {owner: list(self.rows) for owner in columns}
        if self.run_column:
            lines = defaultdict(list)
            for line, row in self.rows.items():
                lines[str(row.get(self.run_column) or "")].append(line)
        for name in self._own_runs(list(lines), run):
            source = f"{name} in {self.path}" if name else str(self.path)
            own = columns["" if self.run_column else name]
            points = self._points(lines[name], own)
            yield from split_attempts(Attempt(source, source, bool(name)), points, self.notes)
            rows = (self.rows[line] for line in lines[name])
            if any(row.get(f"{c}__MIN") != row.get(f"{c}__MAX") for row in rows for c in own):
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

    def _points(self, lines: list[int], metrics: Mapping[str, str]) -> list[Point]:
        """In the order of writing, as far as the table shows it."""
        times = self._full_column(_TIME_COLUMNS, lines)
        if order := times or self._full_column(["_step"] * (len(self.axes) > 1), lines):
            lines = sorted(lines, key=order.__getitem__)
        steps = self._steps(lines)
        found = [
            (line, Point(steps[line], metric, value, times.get(line)))
            for column, metric in metrics.items()
            for line, value in self._values(column, metric, lines, steps).items()
        ]
        rank = {line: at for at, line in enumerate(lines)}
        found.sort(key=lambda each: rank[each[0]])
        firsts: dict[tuple[int, str], tuple[int, Point]] = {}
        is_redone = False
        for line, point in found:
            first_line, first = firsts.setdefault(point[:2], (line, point))
            if repr(first.value) != repr(point.value) and not is_bookkeeping(point.metric):
                self._check_one_curve(first_line, line, point)
                is_redone = True
        points = [point for _, point in found]
        return points if is_redone or order else sorted(points, key=lambda point: point.step)

    def _full_column(self, names: Sequence[str], lines: list[int]) -> dict[int, float]:
        for name in (name for name in names if name in self.columns):
            numbers = {line: n for line in lines if (n := self._number(line, name)) is not None}
            if len(numbers) == len(lines):
                return numbers
        return {}

    def _steps(self, lines: list[int]) -> dict[int, int]:
        """A second column of steps fills the gaps of the first, if they agree everywhere else."""
        steps: dict[int, int] = {}
        for axis in self.axes:
            own = {}
            for line in (line for line in lines if not _is_blank(self.rows[line].get(axis))):
                step = self._number(line, axis)
                if step is not None and step >= 0 and step.is_integer():
                    own[line] = int(step)
                elif not steps and not (step is not None and math.isnan(step)):
                    raise InputError(
                        f'{self.path} line {line}: "{self.rows[line][axis]}" is no step. Mend or '
                        "remove it."
                    )
            if all(own.get(line) == step for line, step in steps.items()):
                steps = own
        return steps

    def _values(
        self, column: str, metric: str, lines: list[int], steps: Mapping[int, int]
    ) -> dict[int, float]:
        """By line. A metric that is compared loses none, since the last may decide the verdict."""
        filled = [line for line in lines if not _is_blank(self.rows[line].get(column))]
        numbers = {line: n for line in filled if (n := self._number(line, column)) is not None}
        values = {line: value for line, value in numbers.items() if line in steps}
        lost = [line for line in filled if line not in values] if numbers else []
        if lost and values and self.keeps(metric) and not is_bookkeeping(metric):
            cell = self.rows[lost[0]][column]
            cause = f"has no {self.axes[0]}" if lost[0] in numbers else "is no number"
            raise InputError(
                f'{self.path} line {lost[0]}: the {metric} "{cell}" {cause}. Mend or remove that '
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
            cells = [self.rows[line].get(column) for line in (first, second)]
            if cells[0] == cells[1] or any(map(_is_blank, cells)):
                continue
            is_text = self._number(second, column) is None
            if column == "seed" or (is_text and not re.search("(?i)time|date|host|job", column)):
                raise InputError(
                    f"{self.path}: lines {first} and {second} both give {point.metric} at step "
                    f'{point.step:,}, and differ in "{column}". Give each metric a column of its '
                    "own, and each run a file of its own or its name in a column `Name`."
                )

    def _number(self, line: int, column: str) -> float | None:
        """None for an empty cell, and for text such as a run's state."""
        cell = self.rows[line].get(column)
        if not isinstance(cell, str):
            return float(cell) if isinstance(cell, int | float) else None
        found = readings(cell) if cell else {}
        if len(set(found.values())) > 1 and self.mark is None:
            raise InputError(
                f'{self.path} line {line}: "{cell}" has two readings. Give the file as it was '
                "exported."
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


def _is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and cell.strip().lower() in _BLANK)
