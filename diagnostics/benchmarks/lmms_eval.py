"""Scores from the result files of lmms-eval, which cannot be installed beside this package.

The layout is that of its version 0.7.3: `results` maps each task to entries named
"metric,filter", with "metric_stderr,filter" beside them. Its "metric_stderr_clt" is left out: that
is the error of the mean item, whatever the metric, so MME's 1,547 points would get ± 0.008.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from diagnostics.benchmarks.result_files import at, item_counts, number, read_json
from shadows_core.errors import InputError, nearest


@dataclass(frozen=True)
class TaskScore:
    """One score. Each task has its own scale: MMMU's ends at 1, MathVista's at 100."""

    model: str
    benchmark: str
    metric: str
    value: float
    stderr: float | None
    items: int | None
    #: The size of the whole task; more than `items` after a run with --limit.
    of_items: int | None
    higher_is_better: bool | None
    file: str


def import_scores(arguments: Sequence[str], models: Mapping[str, str]) -> list[TaskScore]:
    """Each argument is PATH or MODEL=PATH, and `models` maps names to folders or Hub names.

    Of several files with the same model and task, the latest by its `date` counts.
    """
    dated = []
    for argument in arguments:
        named = max((m for m in models if argument.startswith(f"{m}=")), key=len, default=None)
        for path in _files(argument.removeprefix(f"{named}=") if named else argument, models):
            content = _read(path)
            model = named or _model_of(content, path, models)
            dated.append((str(content.get("date", "")), list(_scores(content, model, path))))
    latest: dict[tuple[str, str], list[TaskScore]] = {}
    for _, scores in sorted(dated, key=lambda pair: pair[0]):
        for key in dict.fromkeys((score.model, score.benchmark) for score in scores):
            latest[key] = [score for score in scores if score.benchmark == key[1]]
    if arguments and not latest:
        raise InputError("--scores: these files hold no number, as after a run that only predicts.")
    return [score for scores in latest.values() for score in scores]


def _files(name: str, models: Mapping[str, str]) -> list[Path]:
    path = Path(name).expanduser()
    files = sorted(path.rglob("*_results.json")) if path.is_dir() else [path] * path.is_file()
    # Tasks write their answers for leaderboards there, under like names.
    if files := [file for file in files if "submissions" not in file.relative_to(path).parts]:
        return files
    model, equals, _ = name.partition("=")
    hint = f' No model is called "{model}".{nearest(model, models)}' if equals else ""
    raise InputError(
        f"--scores: {name} is no file, and no folder with a *_results.json.{hint} "
        "Give lmms-eval's --output_path, or the --out of `shadows evaluate` with no MODEL=."
    )


def _read(path: Path) -> dict[str, Any]:
    content = read_json(path)
    if not (isinstance(content, dict) and isinstance(content.get("results"), dict)):
        raise InputError(f'{path} has no "results". Give lmms-eval\'s *_results.json.')
    return content


def _model_of(content: Mapping[str, Any], path: Path, models: Mapping[str, str]) -> str:
    theirs = str(content.get("model_name") or "")
    revision = re.search(r"(?:^|,)revision=([^,]+)", str(at(content, "config").get("model_args")))
    theirs += f"@{revision[1]}" if revision and revision[1] != "main" else ""
    for name, origin in models.items():
        if theirs and Path(theirs).resolve() in (Path(name).resolve(), Path(origin).resolve()):
            return name
    raise InputError(
        f'{path} has the scores of "{theirs or "an unnamed model"}", which is not among '
        f"{', '.join(models)}. Say whose they are: --scores MODEL={path}"
    )


def _scores(content: Mapping[str, Any], model: str, path: Path) -> Iterator[TaskScore]:
    for task in content["results"]:
        entries, better = (at(at(content, key), task) for key in ("results", "higher_is_better"))
        items, of_items = item_counts(content, task)
        for key, entry in entries.items():
            metric, comma, extraction = key.partition(",")
            if comma and "_stderr" not in metric and (value := number(entry)) is not None:
                yield TaskScore(
                    *(model, task, metric if extraction == "none" else key, value),
                    stderr=number(entries.get(f"{metric}_stderr,{extraction}")),
                    items=items,
                    of_items=of_items,
                    higher_is_better=way if isinstance(way := better.get(metric), bool) else None,
                    file=path.name,
                )
