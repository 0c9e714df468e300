"""A result is recorded under the inputs that made it.

DVC records a stage under its spec, which `resolve` wrote earlier: on Slurm, by all its time in the
queue. So a stage takes the spec's fingerprints again before and after its work, and its files are
watched in between. Only its own inputs are looked at, and only files that changed are read.
"""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pipeline.layout import Layout, Run
from pipeline.stages import specs
from shadows_core.errors import InputError
from shadows_core.inputs import (
    Input,
    InputChanged,
    Watch,
    listed,
    noting_inputs,
    require_unchanged,
    watching,
)


@contextmanager
def inputs_checked(layout: Layout, stage: str, run: Run | None, spec: Any) -> Iterator[None]:
    """Around a stage's work. If an input is not as its spec says, no output is left."""
    stored = specs.read_spec(layout, stage, run).fingerprint
    with watching(require_as_specified(layout, stage, run, spec), layout.cache):
        try:
            yield
        except InputChanged:
            _remove(_outputs(layout, stage, run))
            raise
        except Exception:
            require_unchanged(everything=True)  # which is then the likelier cause
            raise
        try:
            now = require_as_specified(layout, stage, run, spec)
            require_unchanged(map(Path, now.stamps))
            if specs.read_spec(layout, stage, run).fingerprint != stored:
                raise InputChanged(f"The settings of {stage} changed while it ran. Run it again.")
        except InputError:
            _remove(_outputs(layout, stage, run))
            raise


def require_as_specified(layout: Layout, stage: str, run: Run | None, spec: Any) -> Watch:
    """Give the files that were looked at."""
    module = specs.stage_module(stage)
    with noting_inputs() as watch:
        found: list[Input] = list(module.inputs(spec, layout)) if hasattr(module, "inputs") else []
    if changed := [one.name for one in found if one.now != one.specified]:
        files = listed(path for path in watch.stamps if _is_newer(Path(path), layout.runtime))
        name, which = f"{stage}@{run}" if run else stage, f" ({files})" if files else ""
        raise InputChanged(
            f"{' and '.join(changed)} changed after {name} was submitted{which}, so that stage is "
            "not recorded. Run `dvc repro` or `shadows submit` again, which takes it as it is now."
        )
    return watch


def _is_newer(path: Path, than: Path) -> bool:
    return not path.exists() or (than.exists() and path.stat().st_ctime >= than.stat().st_mtime)


def _outputs(layout: Layout, stage: str, run: Run | None) -> list[Path]:
    if run is None:
        return [layout.tables if stage == "compare" else layout.work / stage]
    folders = {
        "corpus": [layout.view(run), layout.proof(run)],
        "train": [layout.run(run)],
        "spectra": [layout.spectra(run)],
        "evaluate": [layout.scores(run)],
    }
    return folders[stage]


def _remove(folders: Iterable[Path]) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
