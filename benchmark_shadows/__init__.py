"""Controlled data-intervention experiments on language models. `docs/python.md` is the guide."""

import functools
import importlib
from typing import TYPE_CHECKING, Any

from shadows_core.errors import InputError
from shadows_core.imports import own_packages

if TYPE_CHECKING:
    from data_interventions.apply.step import ApplyRecipe
    from data_interventions.corpus import open_corpus
    from pipeline.api.apply import apply
    from pipeline.api.compare import compare
    from pipeline.api.detect import detect
    from pipeline.api.evaluate import evaluate
    from pipeline.api.forecast import forecast
    from pipeline.api.import_runs import import_runs
    from pipeline.api.inspect import inspect
    from pipeline.api.mixture import mixture
    from pipeline.api.study import Study
    from train.config import LaunchConfig, ModelConfig, TrainingConfig
    from train.launch import launch
    from train.plan import RunPlan

__all__ = [
    "ApplyRecipe",
    "InputError",
    "LaunchConfig",
    "ModelConfig",
    "RunPlan",
    "Study",
    "TrainingConfig",
    "apply",
    "compare",
    "detect",
    "evaluate",
    "forecast",
    "import_runs",
    "inspect",
    "launch",
    "mixture",
    "open_corpus",
]

#: The names that have no module of their own in `pipeline.api`.
_ELSEWHERE = {
    "ApplyRecipe": "data_interventions.apply.step",
    "LaunchConfig": "train.config",
    "ModelConfig": "train.config",
    "RunPlan": "train.plan",
    "TrainingConfig": "train.config",
    "launch": "train.launch",
    "open_corpus": "data_interventions.corpus",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that importing this package costs nothing."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with own_packages():
        module = importlib.import_module(_ELSEWHERE.get(name, f"pipeline.api.{name.lower()}"))
    found = getattr(module, name)
    if isinstance(found, type):
        return found

    @functools.wraps(found)
    def call(*arguments: Any, **options: Any) -> Any:
        with own_packages():
            return found(*arguments, **options)

    return call


def __dir__() -> list[str]:
    return __all__
