"""Score any checkpoints on any benchmarks in one call."""

import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from diagnostics.benchmarks.config import BenchmarkConfig
from diagnostics.benchmarks.evaluation import Evaluator, run_checkpoints
from diagnostics.benchmarks.preparation import prepare, source_fingerprint
from diagnostics.benchmarks.tables import Evaluated, write_tables
from shadows_core.errors import InputError
from shadows_core.hub import model_folder


def evaluate(
    models: Sequence[str | Path],
    benchmarks: Mapping[str, BenchmarkConfig],
    out: Path,
    revision: str | None = None,
    device: str | None = None,
    batch_size: int | None = None,
    say: Callable[[str], object] = lambda _: None,
) -> list[dict[str, Any]]:
    """Write `scores.csv`, `scores_by_kind.csv` and `items/` to `out`; return the first's rows.

    A model is a checkpoint's folder, a run's folder or a Hub name. Finished scores stay in
    `out/.cache`, so a call that was interrupted, or that adds a model or a benchmark, goes on.
    """
    for name, config in benchmarks.items():
        if config.heldout:
            raise InputError(f"{name}: held-out text belongs to a study. Give a file of text.")
        source_fingerprint(config, Path())  # a misspelt name fails before anything is downloaded
    with tempfile.TemporaryDirectory(prefix="shadows-benchmarks-") as scratch:
        folders = {name: Path(scratch, str(index)) for index, name in enumerate(benchmarks)}
        for name, config in benchmarks.items():
            say(f"{name}: {prepare(config, folders[name])}")
        checkpoints = _checkpoints(models, revision)
        out.mkdir(parents=True, exist_ok=True)
        evaluator = Evaluator(folders, out / ".cache", device=device, batch_size=batch_size)
        evaluated: list[Evaluated] = []
        for model, folder in checkpoints.items():
            say(f"Scoring {model}")
            slug = re.sub(r"[^\w.-]+", "_", model).strip("._")[-100:] or "model"
            while any(each.folder == slug for each in evaluated):
                slug += "_"
            evaluated.append(Evaluated({"model": model}, slug, evaluator.score(folder)))
    categories = {name: config.category for name, config in benchmarks.items()}
    return write_tables(out, evaluated, categories)


def _checkpoints(models: Sequence[str | Path], revision: str | None) -> dict[str, Path]:
    checkpoints = {}
    for model in models:
        folder = model_folder(model, revision)
        if (folder / "config.json").exists():
            checkpoints[str(model)] = folder
        else:
            checkpoints |= {str(step): step for step in run_checkpoints(folder).values()}
    return checkpoints
