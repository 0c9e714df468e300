"""Load harness tasks on a frozen copy of their data, so that scoring needs no network."""

import contextlib
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import datasets
import numpy as np
from lm_eval.api.task import ConfigurableTask
from lm_eval.defaults import DEFAULT_OTHER_SEED, DEFAULT_RANDOM_SEED
from lm_eval.tasks import TaskManager

from diagnostics.benchmarks.config import BenchmarkConfig
from diagnostics.benchmarks.harness.names import (
    is_yaml,
    needs_stock_tasks,
    read_definition,
    task_folders,
)
from shadows_core.atomic import atomic_folder
from shadows_core.errors import InputError
from shadows_core.fingerprint import fingerprint
from shadows_core.hub import dataset_revision

#: Names that stand for a file format, and for no data set on the Hub.
_LOADERS = ("json", "parquet", "csv", "text", "arrow")


class Tasks:
    """The harness tasks of one benchmark. Data that `folder` lacks is fetched into it."""

    def __init__(self, config: BenchmarkConfig, folder: Path, root: Path) -> None:
        name = config.task or ""
        self.data = folder.resolve() / "data"
        # `datasets` keeps what a task computes from its data beside the data. Some tasks shuffle
        # their choices, and only agree with themselves from one reading to the next because of it.
        self._scratch = tempfile.TemporaryDirectory(prefix="shadows-tasks-")
        datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
        datasets.disable_progress_bars()
        random.seed(DEFAULT_RANDOM_SEED)
        np.random.seed(DEFAULT_OTHER_SEED)  # noqa: NPY002
        with contextlib.chdir(root), self._frozen_downloads(), explained(name):
            loaded = _load(name)
        self.leaves: dict[str, Any] = loaded["tasks"]
        groups = loaded.get("groups") or {}
        inner = {child for group in groups.values() for child in group.child_names}
        #: The group that was asked for; None for a task or a tag.
        self.group: Any = next((g for key, g in groups.items() if key not in inner), None)
        for task in self.leaves.values():
            _configure(task, config)

    @contextlib.contextmanager
    def _frozen_downloads(self) -> Iterator[None]:
        # A task loads its data while it is being built, so there is no later place to step in.
        download = ConfigurableTask.download

        def from_copy(task: Any, dataset_kwargs: Any = None, **options: Any) -> None:
            made_by = task.config.task if task.config.custom_dataset else None
            source = [task.DATASET_PATH, task.DATASET_NAME, task.config.dataset_kwargs, made_by]
            copy = self.data / fingerprint(repr(source))
            if not copy.exists():
                download(task, _pinned(task, dataset_kwargs), **options)
                with atomic_folder(copy) as scratch:
                    for split, rows in task.dataset.items():
                        if len(rows):
                            rows.to_parquet(scratch / f"{split}.parquet")
            task.dataset = datasets.DatasetDict(
                {file.stem: self._open(file) for file in sorted(copy.glob("*.parquet"))}
            )

        ConfigurableTask.download = from_copy
        try:
            yield
        finally:
            ConfigurableTask.download = download

    def _open(self, file: Path) -> Any:
        # `datasets` reads a path as a pattern, and ours may hold brackets.
        link = Path(self._scratch.name, f"{file.parent.name}-{file.name}")
        if not link.exists():
            link.symlink_to(file)
        return datasets.Dataset.from_parquet(str(link), cache_dir=self._scratch.name)


def _pinned(task: Any, given: Any) -> Any:
    """The task's arguments for `datasets`, with the commit that the study reads its data at."""
    name, asked = str(task.DATASET_PATH), (given or {}).get("revision")
    if task.config.custom_dataset or name in _LOADERS or Path(name).exists():
        return given
    try:
        commit = dataset_revision(name, asked)
    except InputError:
        raise
    except Exception:  # no Hub: `datasets` reads the copy that this machine has, or says why not
        return given
    if commit == asked:
        return given
    return {**(given or {}), "revision": commit}


def _load(name: str) -> Any:
    if is_yaml(name):
        path = Path(name).expanduser().resolve()
        if group := read_definition(path).get("group"):
            stock = needs_stock_tasks(path)
            return TaskManager(include_path=path.parent, include_defaults=stock).load([group])
        return TaskManager(include_defaults=False).load([str(path)])
    folder = task_folders().get(name)
    return TaskManager(include_path=folder, include_defaults=folder is None).load([name])


def _configure(task: Any, config: BenchmarkConfig) -> None:
    name = task.task_name
    if getattr(task, "UNSAFE_CODE", False) and not config.unsafe_code:
        raise InputError(
            f'The task "{name}" executes code that the model writes. Allow that with '
            "unsafe_code=true (after --set, for `shadows evaluate`), where it can do no harm."
        )
    if getattr(task, "MULTIMODAL", False):
        raise InputError(f'The task "{name}" has images or sound. Only text tasks can be scored.')
    # The harness's rule: a task that states zero examples takes none.
    stated = task.get_config("num_fewshot")
    asked = stated if config.fewshot is None or stated == 0 else config.fewshot
    task.set_config("num_fewshot", asked or 0)


@contextlib.contextmanager
def explained(name: str) -> Iterator[None]:
    """Turn a failure inside a task's own code or data into a message with a remedy."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = (str(error).strip().splitlines() or [""])[0].rstrip(".")
        if "scripts are no longer supported" in cause:
            remedy = (
                "Its data set needs a loading script, and those are never run. Point a copy of "
                "the task's YAML file at Parquet or JSON files, or give the items as your own file."
            )
        elif isinstance(error, ImportError):
            remedy = "Install the packages that this task needs."
        elif isinstance(error, OSError) or "huggingface" in type(error).__module__:
            remedy = (
                "Check its data files and the network; a gated data set needs `hf auth login`. "
                "For nodes without internet, run `shadows fetch` first."
            )
        else:
            remedy = "Check the task's definition against its data."
        raise InputError(
            f'The harness task "{name}" failed: {type(error).__name__}: {cause}. {remedy}'
        ) from None
