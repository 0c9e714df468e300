"""Giving a pool's records their attributes. The pool stays as it is, so nothing is tokenised."""

from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path

import numpy as np

from data_interventions import arrays
from data_interventions.arrays import Array
from data_interventions.attributes.files import Attributes, attributes_fingerprint
from data_interventions.attributes.join import BATCH, Join, Key, packed
from data_interventions.config import PoolConfig, Source, SourceConfig
from data_interventions.execution import ExecutionContext
from data_interventions.pool.build import read_study, source_name
from data_interventions.pool.intake import INTAKE, keys_in
from data_interventions.pool.store import Pool
from data_interventions.pool.token_intake import TokenPart
from data_interventions.sources.parts import Part, source_files
from data_interventions.workers import cached
from shadows_core.code import code_fingerprint
from shadows_core.errors import InputError, note
from shadows_core.fingerprint import fingerprint

Parts = Sequence[tuple[Part | TokenPart, Path]]
Columns = tuple[Array, Array]

_KINDS = {
    "missing": "records with no attributes",
    "doubled": "records whose id is doubled",
    "unmatched": "ids that match no record",
}


def joined_pool(
    pool: Pool, source: SourceConfig, config: PoolConfig, execution: ExecutionContext
) -> Pool:
    """The same pool, whose documents also have their attributes and their folders' fields."""

    def write(folder: Path) -> None:
        read = read_study(source, config, execution)
        for name, notes in pool.manifest["sources"].items():
            if read.sources[name]["records"] != notes["records"]:
                raise InputError(
                    f"The pool was built from other records than {name} has now. Delete "
                    f"{pool.folder}, and run `dvc repro`."
                )
        columns = [(np.zeros(1, np.int64), np.empty(0, np.uint8))]
        for key, one in source.sources().items():
            columns.append(_joined(one, key, read.parts[source_name(key)], execution))
        sizes, text = arrays.collect_columns(columns)
        np.save(folder / "offsets.npy", arrays.cumsum(sizes))
        text.tofile(folder / "values.json")

    content = attributes_fingerprint(source, execution.files)
    key = fingerprint([source, content, pool.content, code_fingerprint(__name__)])
    with arrays.scratch_in(execution.cache):
        return Pool(pool.folder, attributes=cached(execution.cache / "attributes" / key, write))


def _joined(source: Source, key: str, parts: Parts, execution: ExecutionContext) -> Columns:
    """The attributes of each of a source's records as JSON: their sizes, and all end to end."""
    if source.reader == "tokens":
        records = sum(INTAKE.read(folder / "intake.json")["records"] for _, folder in parts)
        return np.zeros(records, np.int64), np.empty(0, np.uint8)
    shards = source_files(source, execution.files, key) if source.reader == "files" else []
    attributes = Attributes.find(source, shards, execution.files, key)

    def attempt(attributes: Attributes) -> tuple[Join, Columns]:
        join = Join(attributes)
        sizes, text = arrays.collect_columns(_batches(join, parts))
        return join, (sizes, text)

    join, columns = attempt(attributes)
    totals = join.counts.totals
    if totals["missing"] and (
        totals["unmatched"] or (attributes.stray and not source.unmatched_ids)
    ):
        # Files that seemed to mirror the shards may have each other's rows.
        other, others = attempt(attributes.unmirrored())
        if sum(other.counts.totals[k] - totals[k] for k in ("missing", "doubled")) < 0:
            join, columns = other, others
    counts = join.finish(not source.is_partial)
    for kind, words in _KINDS.items():
        if counts.totals[kind]:
            note(f"{key}.attributes: {words}: {counts.described(kind)}.")
    return columns


def _batches(join: Join, parts: Parts) -> Iterator[Columns]:
    source = join.attributes.source
    for part, folder in parts:
        assert isinstance(part, Part)
        totals = INTAKE.read(folder / "intake.json")["rows"]
        for number, rows in groupby(keys_in(folder), lambda row: row[0]):
            join.open(part.paths[number] if source.reader == "files" else None)
            while batch := list(islice(rows, BATCH)):
                values = join.values([Key(*row[2:]) for row in batch])
                yield packed([own for own, row in zip(values, batch, strict=True) if row[1]])
            join.close(totals.get(str(number)), is_whole=not source.is_partial)
