"""The file that names another trainer's runs, and the files of each."""

import dataclasses
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from difflib import get_close_matches
from fnmatch import fnmatchcase
from numbers import Real
from pathlib import Path
from typing import Any, TypeAlias

from diagnostics.runs.checks import OF_ANY_RUN
from shadows_core.errors import InputError, nearest
from shadows_core.schema import parse

#: A glob, several, or one for each step where neither the files nor their names state it.
Globs: TypeAlias = str | tuple[str, ...] | dict[int, str]

_LARGEST_FILE = 2_000_000
_COLUMNS = ("condition", "seed", "step", "metric", "value", "benchmark", "category", "stderr")


@dataclass(frozen=True)
class ImportedRun:
    condition: str
    seed: int = 0
    #: Of lm-evaluation-harness, lighteval or `shadows evaluate`.
    results: Globs = ()
    #: The harness's logged samples, if they do not lie beside its results.
    samples: str | tuple[str, ...] = ()
    #: trainer_state.json, CSV exports of W&B, or TensorBoard's event files.
    logs: str | tuple[str, ...] = ()
    #: Which runs of a W&B export are this one; a glob, or several.
    log_run: str | tuple[str, ...] | None = None
    #: Folders, a run's folder, or NAME@REVISION on the Hub.
    checkpoints: Globs = ()
    #: The record of the batches that it consumed.
    batches: str | None = None
    #: The corpus that it should have consumed.
    corpus: str | None = None
    #: Where its batches may differ from its control's: the first step, and one past the last.
    window: tuple[int, int] | None = None
    #: Its trainer's configuration, in JSON, YAML or TOML.
    settings: str | None = None
    #: Globs of the settings that may differ from its control's.
    declared: tuple[str, ...] = ()
    #: The step of results and checkpoints that state none.
    step: int | None = None
    params: float | None = None
    tokens: float | None = None
    factors: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.condition.strip():
            raise InputError("condition is empty. Give the run's condition a name.")
        if not (self.results or self.logs or self.checkpoints):
            raise InputError(f"{self.name} has no files. Give `results`, `logs` or `checkpoints`.")
        for key in ("seed", "step", "params", "tokens"):
            if not 0 <= (getattr(self, key) or 0) < 2**63:
                raise InputError(f"{key} is {getattr(self, key)}. Give a number from 0 to 2^63.")
        if taken := self.factors.keys() & _COLUMNS:
            raise InputError(f'A factor cannot be called "{min(taken)}". Rename it.')

    @property
    def name(self) -> str:
        """What messages call it."""
        levels = "".join(f", {factor} {level}" for factor, level in self.factors.items())
        return f"{self.condition}{levels}, seed {self.seed}"


@dataclass(frozen=True)
class Manifest:
    control: str
    runs: tuple[ImportedRun, ...]
    #: Globs of the metrics to keep; by default all.
    metrics: tuple[str, ...] = ()
    #: Globs of the metrics that the comparison is about.
    primary: tuple[str, ...] = ()
    #: Runs of the same seed do not share their initial weights and data order.
    unpaired: bool = False
    #: Checks of the audit that may fail. The report then says so, where it would be withheld.
    waive: tuple[str, ...] = ()
    version: int = 1
    #: The folder that its paths start from.
    root: Path = Path()

    def __post_init__(self) -> None:
        conditions = list(dict.fromkeys(run.condition for run in self.runs))
        if self.control not in conditions:
            raise InputError(
                f'control is "{self.control}", which no run has as its condition.'
                f"{nearest(self.control, conditions)} The conditions are {', '.join(conditions)}."
            )
        if twice := [name for name, n in Counter(run.name for run in self.runs).items() if n > 1]:
            raise InputError(
                f"Two runs are both {twice[0]}. Give them different seeds or factors, or list all "
                "files of one run in one entry."
            )
        check_waived(self.waive, "waive")
        for run in self.runs:
            if odd := run.factors.keys() ^ self.runs[0].factors.keys():
                raise InputError(f'Only some runs have the factor "{min(odd)}". Give it to all.')

    def keeps(self, metric: str) -> bool:
        return not self.metrics or matches(metric, self.metrics)


def check_waived(names: tuple[str, ...], key: str) -> None:
    for name in (name for name in names if name not in OF_ANY_RUN):
        raise InputError(
            f'{key}: there is no check "{name}".{nearest(name, OF_ANY_RUN)} '
            f"The checks are {', '.join(OF_ANY_RUN)}."
        )


def matches(metric: str, globs: tuple[str, ...]) -> bool:
    """By its whole name, or by the part after the last slash, as `acc` for every task's."""
    names = (metric, metric.rpartition("/")[2])
    return any(name == glob or fnmatchcase(name, glob) for name in names for glob in globs)


def read_manifest(path: str | Path) -> Manifest:
    from diagnostics.weights.yaml_file import read_mapping

    path = Path(path).expanduser()
    data = read_mapping(path, _LARGEST_FILE)
    try:
        return parse_manifest(data, path.parent)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def parse_manifest(data: dict[str, Any], root: Path) -> Manifest:
    data = {**data, "root": root / str(data.get("root", ""))}
    if isinstance(data.get("control"), int | float):
        data["control"] = str(data["control"])
    for key in ("metrics", "primary", "waive"):
        if isinstance(data.get(key), str):
            data[key] = [data[key]]
    runs = data.get("runs")
    if isinstance(runs, list) and runs and all(isinstance(run, dict) for run in runs):
        data["runs"] = _typed_runs(runs)
    return parse(Manifest, data)


def _typed_runs(runs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Factors go under `factors`, and their levels are text."""
    known = [each.name for each in dataclasses.fields(ImportedRun)]
    # A further key is a factor if all runs have it, unless it looks like a misspelt key or a path.
    factors = [
        key
        for key in runs[0]
        if key not in known
        and not get_close_matches(str(key), known, cutoff=0.75)
        and all(_is_level(run.get(key)) for run in runs)
    ]
    typed = []
    for run in runs:
        own = {key: value for key, value in run.items() if key not in factors}
        if isinstance(levels := own.get("factors", {}), dict):
            levels = levels | {key: run[key] for key in factors}
            own["factors"] = {str(key): str(level) for key, level in levels.items()}
        typed.append(typed_run(own))
    # The rungs of a ladder differ in nothing else, and so their size is a factor.
    for key in ("params", "tokens"):
        names = [repr([run.get(k) for k in ("condition", "seed", "factors")]) for run in typed]
        sizes = [run.get(key) for run in typed]
        is_telling = len(set(zip(names, map(repr, sizes), strict=True))) > len(set(names))
        if is_telling and all(isinstance(size, int | float) for size in sizes):
            for run in (run for run in typed if isinstance(run.get("factors"), dict)):
                run["factors"][key] = f"{run[key]:.0f}"
    return typed


def typed_run(run: Mapping[str, Any]) -> dict[str, Any]:
    """Names are text and counts are numbers, however they were quoted. YAML takes 1e9 for text."""
    own = dict(run)
    if isinstance(own.get("declared"), str):
        own["declared"] = [own["declared"]]
    for key in own.keys() & {"condition", "log_run"}:
        own[key] = str(own[key]) if isinstance(own[key], int | float) else own[key]
    for key in own.keys() & {"seed", "step", "params", "tokens"}:
        own[key] = _count(own[key])
    if isinstance(own.get("window"), list | tuple):
        own["window"] = list(map(_count, own["window"]))
    for key in ("results", "checkpoints"):
        if isinstance(own.get(key), Mapping):
            own[key] = {_count(step): glob for step, glob in own[key].items()}
    return own


def _count(value: Any) -> Any:
    """What is no number stays as it is, for the message that refuses it."""
    if isinstance(value, str | Real) and not isinstance(value, bool):
        with suppress(ArithmeticError):
            if (number := Decimal(str(value))).is_finite() and abs(number) < 2**63:
                return int(number) if number == int(number) else float(number)
    return value


def _is_level(value: Any) -> bool:
    return isinstance(value, str | int | float) and not {"/", "*"} & set(str(value))
