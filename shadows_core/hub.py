"""From a model's name or path to a local folder. In a study, a Hub name stays at one commit."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from shadows_core.errors import InputError, note
from shadows_core.pins import study_pins

#: Configuration, tokenizer and safetensors weights: no code and no pickle.
MODEL_FILES = ("*.json", "*.safetensors", "*.txt", "*.model", "*.jinja")

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_COMMIT = re.compile("[0-9a-f]{40}")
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

    def first_commit() -> str:
        """That which this machine has comes first: what the study has cached was made by it."""
        from huggingface_hub import try_to_load_from_cache

        for file in ("config.json", "tokenizer.json", "tokenizer_config.json"):
            with suppress(ValueError):  # a name that the Hub refuses, as the download will say
                if isinstance(found := try_to_load_from_cache(name, file, revision=revision), str):
                    return Path(found).parent.name
        return _download(name, revision, patterns).name  # a snapshot is named after its commit

    return _download(name, pinned(name, revision, first_commit), patterns)


def dataset_revision(name: str, revision: str | None) -> str | None:
    """The commit that the study reads a Hub data set at: a tag or a branch can be moved."""

    def first_commit() -> str:
        from huggingface_hub import HfApi

        return str(HfApi().dataset_info(name, revision=revision).sha)

    return pinned(f"datasets/{name}", revision, first_commit)


def is_commit(revision: object) -> bool:
    return bool(_COMMIT.fullmatch(str(revision)))


def pinned(name: str, revision: str | None, first_commit: Callable[[], str]) -> str | None:
    """The commit that the study first used for this revision; outside a study, the revision."""
    if not (pins := study_pins()) or is_commit(revision):
        return revision
    key = f"{name}@{revision or 'main'}"
    if key not in pins.of("hub"):
        pins.add("hub", {key: (commit := first_commit())})
        note(f"{key} stays at commit {commit} in this study. Commit the folder pins/ with it.")
    commit, *others = sorted(pins.of("hub")[key])
    if others:
        raise InputError(
            f"pins/hub has {key} at several commits ({commit}, {', '.join(others)}), so what is "
            "cached may be of either. Set its revision to the one that you want."
        )
    return commit


def _download(name: str, revision: str | None, patterns: Sequence[str]) -> Path:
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
