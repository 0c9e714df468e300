"""From a model's name or path to a local folder."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from shadows_core.errors import InputError

#: Configuration, tokenizer and safetensors weights: no code and no pickle.
MODEL_FILES = ("*.json", "*.safetensors", "*.txt", "*.model", "*.jinja")

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_SECONDS_WITHOUT_A_BAR = 1.0


def model_folder(
    name_or_path: str | Path, revision: str | None = None, patterns: Sequence[str] = MODEL_FILES
) -> Path:
    """The folder itself if there is one; else the Hub model's top-level files that match."""
    name = str(name_or_path)
    path = Path(name).expanduser()
    if path.is_dir():
        return path
    if path.exists():
        raise InputError(f"{name} is a file. Give the model's folder, or its name on the Hub.")
    if not _HUB_NAME.fullmatch(name):
        raise InputError(f"There is no folder {name}. Give a model's folder or its Hub name.")

    from huggingface_hub import errors, snapshot_download

    try:
        return Path(
            snapshot_download(
                name,
                revision=revision,
                allow_patterns=list(patterns),
                ignore_patterns=["*/*"],
                tqdm_class=_late_bar(),
            )
        )
    except errors.RevisionNotFoundError:
        raise InputError(f'{name} has no revision "{revision}" on the Hub. Check it.') from None
    except errors.GatedRepoError:
        raise InputError(f"{name} is gated. Ask for access, then run `hf auth login`.") from None
    except (errors.HfHubHTTPError, errors.HFValidationError, OSError) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(
            f'"{name}" is no folder here, and the Hub did not give a model of that name ({cause}). '
            "Check the spelling, the network and, for a private model, `hf auth login`."
        ) from None


def _late_bar() -> Any:
    """The Hub's progress bar, which would otherwise also show for files that are all cached."""
    from huggingface_hub.utils.tqdm import tqdm

    class LateBar(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"delay": _SECONDS_WITHOUT_A_BAR, "leave": False})

        def display(self, *args: Any, **options: Any) -> Any:
            # tqdm's own delay does not hold back a bar whose description is set.
            is_late = self.format_dict["elapsed"] >= _SECONDS_WITHOUT_A_BAR
            return is_late and super().display(*args, **options)

    return LateBar
