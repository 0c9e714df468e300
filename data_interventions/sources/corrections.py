"""The sources that releases up to 0.2.0 read wrongly, as far as their files show at little cost.

A spec names the corrections that concern it. So what was made from such a source is outdated once,
and every other spec stays as it was.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from data_interventions.config import Source, SourceConfig
from data_interventions.sources.files import Files
from data_interventions.sources.parts import source_files
from shadows_core.errors import InputError
from shadows_core.fingerprint import fingerprint
from shadows_core.formats import Format
from shadows_core.locations import Url, locate
from shadows_core.records import Encoding, file_kind, has_field, read_records
from shadows_core.records.lines import UTF_8, BadRow, read_lines

#: Of a study whose sources hold twins of each other's records.
GROUPS = "held-out groups"

_CORRECTIONS = Format("benchmark-shadows-corrections", 1)
#: The characters that are read of a source's files together, and at least of each.
_SEARCHED, _SEARCHED_OF_A_FILE = 2**25, 2**16
_FILES_OPENED = 8


def corrections(source: Source, files: Files, key: str) -> list[str]:
    if source.reader not in ("files", "tokens") or source.encoding or is_new(source):
        return []
    paths = [path for path in source_files(source, files, key) if isinstance(path, Path)]
    content = fingerprint([[path.name for path in paths], files.fingerprints(paths)])
    find = _of_token_files if source.reader == "tokens" else _of_text_files
    return remembered(content, files, lambda: find(paths))


def is_new(source: Source) -> bool:
    """Whether no earlier release could read it."""
    return bool(source.sample) or any(isinstance(locate(path), Url) for path in source.paths)


def remembered(name: str, files: Files, find: Callable[[], list[str]]) -> list[str]:
    memory = files.cache / "corrections" / f"{name}.json" if files.cache else None
    if memory and (known := _CORRECTIONS.read_if_valid(memory, "found")):
        return list(known["found"])
    found = find()
    if memory:
        with suppress(OSError):  # it only saves time
            _CORRECTIONS.write(memory, {"found": found})
    return found


def may_hold_twins(source: Source, study: SourceConfig, files: Files, key: str) -> bool:
    """Whether a source with no `group_field` has a field by which the study's text is grouped."""
    names = [one.grouped_by for one in study.sources().values() if one.grouped_by]
    if not names or source.group_field is not None or source.reader == "tokens":
        return False
    if source.reader != "files":
        return True
    paths, encoding = source_files(source, files, key), Encoding(source.encoding)
    with suppress(InputError):  # reading the source reports it
        for path in paths[:: max(len(paths) // _FILES_OPENED, 1)]:
            for record in islice(read_records(path, names, lambda _: None, encoding), 1):
                if any(has_field(record.fields, name) for name in names):
                    return True
    return False


def _of_token_files(paths: Sequence[Path]) -> list[str]:
    from data_interventions.sources.token_files import bare_dtype, npy_header_bytes

    # Only a Megatron or datatrove index, or NumPy's header, states the width of the ids.
    every = set(paths)
    unindexed = (
        path
        for path in paths
        if path.suffix in (".bin", ".ds", ".npy")
        and every.isdisjoint([path.with_suffix(".idx"), Path(f"{path}.index")])
    )
    found = {
        "64-bit ids": any(not npy_header_bytes(p) and bare_dtype(p) == "<i8" for p in unindexed),
        "OLMo's bounds": any(path.suffix == ".gz" for path in paths),
    }
    return [name for name, applies in found.items() if applies]


def _of_text_files(paths: Sequence[Path]) -> list[str]:
    texts = [path for path in paths if file_kind(path) not in ("parquet", "arrow")]
    size = max(_SEARCHED // max(len(texts), 1), _SEARCHED_OF_A_FILE)
    return ["encoding"] * any(_has_legacy_encoding(path, size) for path in texts)


def _has_legacy_encoding(path: Path, characters: int) -> bool:
    """Whether most of its first lines that go beyond ASCII are not UTF-8."""
    balance = 0
    with suppress(InputError):  # reading the source reports it
        for _, line in read_lines(path, UTF_8):
            if isinstance(line, BadRow):
                balance += 1
                continue
            balance, characters = balance - (not line.isascii()), characters - len(line)
            if characters <= 0:
                break
    return balance > 0
