"""Spectra of weight matrices, and their changes, from any checkpoint or live module.

Start with `inspect_models`.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from diagnostics.weights.inspection import Inspection, inspect_models

__all__ = ["Inspection", "inspect_models"]


def __getattr__(name: str) -> Any:
    # Imported on use, so that a study's spectra do not depend on the code of `inspect`.
    if name in __all__:
        return getattr(importlib.import_module(f"{__name__}.inspection"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
