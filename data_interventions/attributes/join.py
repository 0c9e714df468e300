"""Giving each record its attributes, by id or by row, with no more than a batch in memory."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from data_interventions import arrays
from data_interventions.arrays import Array, Ints
from data_interventions.attributes.files import (
    FOLDERS,
    AttributeFile,
    Attributes,
    are_equal,
    dolma_source,
    folder_fields,
)
from data_interventions.config import override
from data_interventions.pool.text_shards import dump_fields
from data_interventions.sources.documents import id_hash, record_id
from shadows_core.errors import InputError
from shadows_core.locations import Location

BATCH = 2**14
_EXAMPLES = 3
#: Each column of an array becomes a field, which suits classes and not embeddings.
_MOST_COLUMNS = 256


class Key(NamedTuple):
    """What a record is joined by."""

    #: Its place in its file, from 0. Rows that gave no text count too.
    row: int
    id: str | None
    source: str | None = None

    @classmethod
    def of(cls, row: int, fields: Mapping[str, Any], id_field: str | None = None) -> "Key":
        return cls(row, record_id(fields, id_field), dolma_source(fields))


@dataclass
class Counts:
    """Of `records`, the `missing` and the `doubled`; `broken` rows; and `unmatched` ids."""

    totals: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)

    def add(self, kind: str, examples: Iterable[str] = (), count: int = 1) -> None:
        self.totals[kind] += count
        own = self.examples.setdefault(kind, [])
        own += islice(examples, _EXAMPLES - len(own))

    def described(self, kind: str) -> str:
        return f"{self.totals[kind]:,} (such as {', '.join(self.examples[kind])})"


@dataclass(frozen=True)
class Index:
    """Rows of attribute files, by the hash of their ids. Large ones lie in mapped files."""

    #: Ascending, with the number of the row that has each.
    hashes: NDArray[np.uint64]
    numbers: Ints
    #: Where each row starts in `text`, and then where the last ends.
    offsets: Ints
    text: NDArray[np.uint8]

    @classmethod
    def of(cls, files: Sequence[AttributeFile], attributes: Attributes) -> "Index":
        rows = (row for file in files for row in file.rows(attributes.source, attributes.key))

        def batches() -> Iterator[tuple[Array, ...]]:
            yield np.empty(0, np.uint64), np.zeros(1, np.int64), np.empty(0, np.uint8)
            while some := list(islice(rows, BATCH)):
                yield np.array([id_hash(row[0]) for row in some], np.uint64), *packed(some)

        hashes, sizes, text = arrays.collect_columns(batches())
        order = arrays.argsort(hashes)
        return cls(arrays.take(hashes, order), order, arrays.cumsum(sizes), text)

    @classmethod
    def read(cls, folder: Path) -> "Index":
        paths = (folder / f"{name}.npy" for name in cls.__dataclass_fields__)
        return cls(*(np.asarray(np.load(path, mmap_mode="r")) for path in paths))

    def rows(self, numbers: Ints) -> list[Any]:
        text, starts, ends = self.text.data, self.offsets[numbers], self.offsets[numbers + 1]
        return [
            orjson.loads(text[a:b]) for a, b in zip(starts.tolist(), ends.tolist(), strict=True)
        ]

    def find(self, keys: Sequence[Key]) -> Iterator[tuple[int, int, dict[str, Any]]]:
        """Each key's place, with the number and the attributes of each of its rows, in order."""
        if not len(self.hashes):
            return
        hashes = np.array([id_hash(key.id) for key in keys], np.uint64)
        firsts = self.hashes.searchsorted(hashes)
        counts = self.hashes.searchsorted(hashes, "right") - firsts
        owners = np.repeat(np.arange(len(keys)), counts)
        places = np.arange(len(owners)) + (firsts - np.cumsum(counts) + counts)[owners]
        for start in range(0, len(places), BATCH):
            numbers = self.numbers[places[start : start + BATCH]]
            found = owners[start : start + BATCH].tolist(), numbers.tolist(), self.rows(numbers)
            for place, number, (own, source, values) in zip(*found, strict=True):
                key = keys[place]
                if own == key.id and (not source or not key.source or source == key.source):
                    yield place, number, values


def packed(values: Sequence[Any]) -> tuple[Ints, NDArray[np.uint8]]:
    """The size of each as JSON, and all of that end to end."""
    lines = list(map(dump_fields, values))
    return np.array(list(map(len, lines)), np.int64), np.frombuffer(b"".join(lines), np.uint8)


def write_index(attributes: Attributes, folder: Path) -> None:
    """Index the files that mirror no shard, once for all shards, into a folder that exists."""
    with arrays.scratch_in(folder):
        for name, column in vars(Index.of(attributes.loose, attributes)).items():
            np.save(folder / f"{name}.npy", column)


class Join:
    """For each shard: `open` it, ask for the `values` of its records in batches, and `close` it."""

    def __init__(self, attributes: Attributes, index: Path | None = None) -> None:
        """`index` is the folder that `write_index` filled, or else it is made here."""
        self.attributes, self.counts = attributes, Counts()
        self._loose = Index.read(index) if index else Index.of(attributes.loose, attributes)
        #: Marks the loose rows that have found a record.
        self.matched = np.zeros(len(self._loose.hashes), bool)
        #: For the latest `values`, pairs of a key's place and a loose row that it found.
        self.loose_pairs: list[tuple[int, int]] = []
        self.open(None)

    def open(self, shard: Location | None) -> None:
        files = self.attributes.own.get(shard, ()) if shard else ()
        self._shard, self._arrays = shard, [(f, _load(f.path)) for f in files if f.is_array]
        self._own = Index.of([file for file in files if not file.is_array], self.attributes)
        self._asked = 0
        self._own_matched = np.zeros(len(self._own.hashes), bool)
        self._folders = folder_fields(shard, self.attributes.root) if shard else {}

    def values(self, keys: Sequence[Key]) -> list[dict[str, Any]]:
        """What `with_attributes` adds to each record, from its rows and its shard's folders."""
        found: list[list[dict[str, Any]]] = [[] for _ in keys]
        doubled, self.loose_pairs = dict[int, str](), []
        for index, matched in ((self._own, self._own_matched), (self._loose, self.matched)):
            for place, number, values in index.find(keys):
                if matched[number]:
                    doubled[place] = "which two records have"
                matched[number] = True
                found[place].append(values)
                if index is self._loose:
                    self.loose_pairs.append((place, number))
        for file, array in self._arrays:
            rows = np.array([key.row for key in keys], np.int64)
            if rows.max(initial=-1) >= len(array):
                raise self._other_length(file, len(array), "more")
            for own, values in zip(found, _columns(file, array[rows]), strict=True):
                own.append(values)
        self.counts.add("records", count=len(keys))
        self._asked += len(keys)
        for place, own in enumerate(found):
            if len(own) > 1:
                own[0], name = self._merged(own)
                doubled |= {place: f'which has "{name}" twice'} if name is not None else {}
            elif not own and self.attributes.source.attributes:
                self.counts.add("missing", [_named(*keys[place][1:])])
        for place, cause in doubled.items():
            self.counts.add("doubled", [f"{_named(*keys[place][1:])}, {cause}"])
        folders = {FOLDERS: self._folders} if self._folders else {}
        return [folders | own[0] if own else folders for own in found]

    def close(self, rows: int | None, is_whole: bool = True) -> None:
        """`rows` is how many the shard has, if that is known; `is_whole` if all were joined."""
        for file, array in self._arrays:
            if rows is not None and len(array) != rows:
                raise self._other_length(file, len(array), f"{rows:,}")
        if is_whole:
            self.counts.add("broken", count=(rows or self._asked) - self._asked)
            self._count_unmatched(self._own, self._own_matched)

    def finish(self, is_whole: bool = True) -> Counts:
        """Refuse what the user has not allowed. A broken row may have had any one id."""
        source, key, counts = self.attributes.source, self.attributes.key, self.counts
        if is_whole:
            self._count_unmatched(self._loose, self.matched)
        place, problems = f"{key}.attributes", []
        if source.attributes and counts.totals["missing"] == counts.totals["records"] > 0:
            theirs = counts.examples.get("unmatched") or ["other ids"]
            raise InputError(
                f"{place}: no record has a row there. The records have "
                f"{', '.join(counts.examples['missing'])}, and the rows {', '.join(theirs)}. Check "
                f"the paths, or name the field of the ids: {override(key, 'id_field')}FIELD."
            )
        if counts.totals["doubled"] and not source.doubled_ids:
            problems.append(
                f"Records whose id is doubled: {counts.described('doubled')}. Mend the files, or "
                f"set {override(key, 'doubled_ids')}first (or last) to take that row. If two sets "
                "use one name, give each its own entry and set "
                f"{override(key, 'prefix_attributes')}true."
            )
        unmatched = []
        if counts.totals["unmatched"] > counts.totals["broken"]:
            unmatched.append(f"Ids that match no record: {counts.described('unmatched')}.")
        if stray := self.attributes.stray:
            unmatched.append(f"Files that match no shard: {len(stray):,} ({stray[0].path}).")
        if unmatched and not source.unmatched_ids:
            problems += [
                *unmatched,
                f"Check that the files belong to this text, or set "
                f"{override(key, 'unmatched_ids')}ignore.",
            ]
        if problems:
            if counts.totals["missing"]:
                problems.append(f"Records with no attributes: {counts.described('missing')}.")
            raise InputError(f"{place}: {' '.join(problems)}")
        return counts

    def _merged(self, rows: list[dict[str, Any]]) -> tuple[dict[str, Any], str | None]:
        """With a name that is doubled. Rows of different sets may agree in some, such as `url`."""
        merged, doubled, seen = dict[str, Any](), None, []
        for row in rows if self.attributes.source.doubled_ids == "last" else rows[::-1]:
            for name in row:
                if name in merged and not are_equal(merged[name], row[name]):
                    doubled = name
            if doubled is None and row.keys() in seen:
                doubled = next(iter(row), None)
            seen.append(row.keys())
            merged |= row
        return merged, doubled

    def _count_unmatched(self, index: Index, matched: NDArray[np.bool_]) -> None:
        if not matched.all():
            ids = arrays.compress(~arrays.take(matched, index.numbers), index.hashes)
            examples = index.rows(np.flatnonzero(~matched)[:_EXAMPLES])
            count = int(arrays.is_new(ids).sum())
            self.counts.add("unmatched", (_named(*row[:2]) for row in examples), count)

    def _other_length(self, file: AttributeFile, length: int, rows: str) -> InputError:
        return InputError(
            f"{file.path} has {length:,} rows, and {self._shard} has {rows}. An array is joined by "
            "row, so give it one for each record, the empty and the broken ones too."
        )


def _named(own: str | None, source: str | None) -> str:
    return "no id" if own is None else f'"{own[:80]}"' + (f" of {source[:40]}" if source else "")


def _load(path: Location) -> Array:
    array: Array
    try:
        if isinstance(path, Path):
            array = np.lib.format.open_memmap(path, "r")
        else:
            with path.open("rb") as file:
                array = np.lib.format.read_array(file, allow_pickle=False)
    except InputError:
        raise
    except (ValueError, OSError, EOFError, MemoryError) as error:
        raise InputError(
            f"{path} is no plain NumPy array ({error}). Pickles are never loaded: save numbers or "
            "fixed-width text with numpy.save."
        ) from None
    is_table = array.ndim == 2 and array.dtype.kind != "U" and 0 < array.shape[1] <= _MOST_COLUMNS
    if array.dtype.kind not in "biufU" or not (array.ndim == 1 or is_table):
        raise InputError(
            f"{path} holds {array.dtype} in the shape {array.shape}. Give each record a number, a "
            f"text, or a row of up to {_MOST_COLUMNS} numbers."
        )
    return np.asarray(array)


def _columns(file: AttributeFile, rows: Array) -> Iterator[dict[str, Any]]:
    name = file.prefix + file.name
    if rows.ndim == 1 or rows.shape[1] == 1:
        return ({name: value} for value in rows.ravel().tolist())
    names = [*(f"{name}.{column}" for column in range(rows.shape[1])), f"{name}.argmax"]
    best = np.where(np.isnan(rows).any(axis=1), np.array(None), rows.argmax(axis=1)).tolist()
    return (
        dict(zip(names, [*r, b], strict=True)) for r, b in zip(rows.tolist(), best, strict=True)
    )
