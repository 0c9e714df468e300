"""The overrides in force, which `conf/overrides.yaml` keeps from one command to the next."""

from collections.abc import Sequence
from pathlib import Path

import yaml
from hydra.errors import HydraException

from pipeline.config.hydra_internals import Override, read_override
from shadows_core.atomic import atomic_file
from shadows_core.errors import InputError
from shadows_core.locations import refuse_secrets

_FILE = "overrides.yaml"
_VERSION = 1
_HEADER = "# Written by `shadows configure`. To take an override back, delete it and run that.\n"


def parse_override(text: str) -> Override:
    refuse_secrets(text)
    try:
        override = read_override(text)
    except HydraException as error:
        cause = str(error).splitlines()[0]
        raise InputError(
            f"Cannot read the override {text} ({cause}). Write KEY=VALUE, +KEY=VALUE or ~KEY, and "
            "put quotes around a value that has spaces, commas or brackets in it."
        ) from None
    if override.is_sweep_override():
        raise InputError(
            f"The override {text} has several values. Put a list in brackets: seeds=[0,1,2]."
        )
    return override


def read_overrides(conf: Path) -> list[str]:
    path = conf / _FILE
    if not path.exists():
        return []
    try:
        stored = yaml.load(path.read_bytes(), yaml.CSafeLoader)
        is_newer, overrides = stored["version"] > _VERSION, stored.get("overrides") or []
        texts = [text.strip() for text in overrides]
    except (yaml.YAMLError, TypeError, KeyError, AttributeError):
        raise InputError(f"{path} is damaged. Run `shadows configure --reset`.") from None
    if is_newer:
        raise InputError(f"{path} is from a newer release. Upgrade benchmark-shadows.")
    return texts


def write_overrides(conf: Path, overrides: Sequence[str]) -> None:
    if not overrides:
        (conf / _FILE).unlink(missing_ok=True)
        return
    content = {"version": _VERSION, "overrides": list(overrides)}
    with atomic_file(conf / _FILE) as scratch:
        text = yaml.safe_dump(content, sort_keys=False, allow_unicode=True, width=1000)
        scratch.write_text(_HEADER + text, encoding="utf-8")


def add_override(earlier: Sequence[str], text: str) -> list[str]:
    """`earlier` and then `text`, without those that `text` makes pointless or impossible."""
    new, olds = parse_override(text), [parse_override(old) for old in earlier]
    if not (new.is_add() or new.is_delete()) and isinstance(new.value(), dict):
        return [*(old for old in earlier if old != text), text]  # it merges into what is there

    kept = [str(old.input_line) for old in olds if _outlasts(old, new)]
    same_key = [old for old in olds if old.key_or_group == new.key_or_group]
    added = next((old for old in same_key if old.is_add() or old.is_force_add()), None)
    if new.is_delete() and (added or any(old.is_delete() for old in same_key)):
        return kept
    if added and not text.startswith("+"):  # it takes the place of the one that made the key
        text = ("+" if added.is_add() else "++") + text
    return [*kept, text]


def _outlasts(old: Override, new: Override) -> bool:
    adds_or_drops = bool(new.is_add() or new.is_delete())
    if old.key_or_group == new.key_or_group:
        return old.is_delete() and adds_or_drops  # `~key` and then `+key` starts from nothing
    if old.key_or_group.startswith(f"{new.key_or_group}."):
        # `source=files` leaves `source.paths` in force.
        return not (adds_or_drops or isinstance(new.value(), list))
    return True
