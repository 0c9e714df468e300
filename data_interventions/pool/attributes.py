"""Giving a pool's records their attributes. The pool stays as it is, so nothing is tokenised."""

from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from data_interventions import arrays
from data_interventions.attributes.files import Attributes, attributes_fingerprint
from data_interventions.attributes.join import BATCH, Join, Key, write_index
from data_interventions.config import PoolConfig, Source, SourceConfig
from data_interventions.execution import ExecutionContext
from data_interventions.pool.build import read_study, source_name
from data_interventions.pool.intake import INTAKE, keys_in
from data_interventions.pool.store import Pool
from data_interventions.pool.text_shards import dump_fields
from data_interventions.pool.token_intake import TokenPart
from data_interventions.sources.parts import Part, source_files
from data_interventions.workers import cached
from shadows_core.atomic import SCRATCH_PREFIX
from shadows_core.code import code_fingerprint
from shadows_core.errors import InputError, note
from shadows_core.fingerprint import fingerprint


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
        sizes = [np.zeros(1, np.int64)]
        with (folder / "values.json").open("wb") as file:
            for key, one in source.sources().items():
                for lines in _lines(one, key, read.parts[source_name(key)], execution):
                    file.writelines(lines)
                    sizes.append(np.array(list(map(len, lines)), np.int32))
        np.save(folder / "offsets.npy", arrays.cumsum(arrays.collect(sizes)))

    content = attributes_fingerprint(source, execution.files)
    key = fingerprint([source, content, pool.content, code_fingerprint(__name__)])
    with arrays.scratch_in(execution.cache):
        return Pool(pool.folder, attributes=cached(execution.cache / "attributes" / key, write))


def _lines(
    source: Source,
    key: str,
    parts: Sequence[tuple[Part | TokenPart, Path]],
    execution: ExecutionContext,
) -> Iterator[list[bytes]]:
    """The attributes of each of a source's records as JSON, in batches."""
    files = execution.files
    if source.reader == "tokens":
        for _, folder in parts:
            yield [b""] * INTAKE.read(folder / "intake.json")["records"]
        return
    shards = source_files(source, files, key) if source.reader == "files" else []
    attributes = Attributes.find(source, shards, files, key)
    with TemporaryDirectory(dir=execution.cache, prefix=SCRATCH_PREFIX) as scratch:
        write_index(attributes, Path(scratch))
        join, unread = Join(attributes, Path(scratch)), 0
        for part, folder in parts:
            assert isinstance(part, Part)
            totals = INTAKE.read(folder / "intake.json")["rows"]
            for number, rows in groupby(keys_in(folder), lambda row: row[0]):
                join.open(part.paths[number] if shards else None)
                count = 0
                while batch := list(islice(rows, BATCH)):
                    values = join.values([Key(*row[2:]) for row in batch])
                    yield [dump_fields(v) for v, row in zip(values, batch, strict=True) if row[1]]
                    count += len(batch)
                total = totals.get(str(number))
                join.close(total, is_whole=not source.is_partial)
                unread += total - count if total and not source.is_partial else 0
        counts = join.finish(not source.is_partial, unread)
    for kind, words in (
        ("missing", "records with no attributes"),
        ("doubled", "records whose id is doubled"),
        ("unmatched", "ids that match no record"),
    ):
        if counts.totals[kind]:
            note(f"{key}.attributes: {words}: {counts.described(kind)}.")
