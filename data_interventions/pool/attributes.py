"""Joining attributes to the records that were read, and taking their domains from those."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby, islice
from pathlib import Path

import numpy as np

from data_interventions import arrays
from data_interventions.arrays import Array, Ints
from data_interventions.attributes.files import Attributes, attributes_fingerprint, joined_domain
from data_interventions.attributes.join import BATCH, Join, Key, packed
from data_interventions.config import Source, override
from data_interventions.execution import ExecutionContext
from data_interventions.pool.intake import INTAKE, TextShard, keys_in
from data_interventions.pool.text_shards import attributes_in, copy_rows, read_columns, read_origins
from data_interventions.pool.token_intake import TokenPart
from data_interventions.sources.parts import Part, source_files
from data_interventions.workers import cached, run_tasks
from shadows_core.code import code_fingerprint
from shadows_core.errors import InputError, note
from shadows_core.fingerprint import fingerprint

Parts = Sequence[tuple[Part | TokenPart, Path]]
Columns = tuple[Array, Array]

#: A file beside a pool's attributes, if some lay in the files of other shards than their own.
UNMIRRORED = "unmirrored"
_KINDS = {
    "missing": "records with no attributes",
    "doubled": "records whose id is doubled",
    "unmatched": "ids that match no record",
}


def attributes_folder(
    sources: Mapping[str, Source], parts: Mapping[str, Parts], execution: ExecutionContext
) -> Path:
    """It has the attributes and the folders' fields of each record. `parts` are by source's key."""

    def write(folder: Path) -> None:
        columns = [(np.zeros(1, np.int64), np.empty(0, np.uint8))]
        columns += [_joined(one, k, parts[k], folder, execution) for k, one in sources.items()]
        sizes, text = arrays.collect_columns(columns)
        np.save(folder / "offsets.npy", arrays.cumsum(sizes))
        text.tofile(folder / "values.json")

    read = [folder.name for some in parts.values() for _, folder in some]
    content = attributes_fingerprint(sources, execution.files)
    key = fingerprint([*sources.values(), content, read, code_fingerprint(__name__)])
    with arrays.scratch_in(execution.cache):
        return cached(execution.cache / "attributes" / key, write)


def with_domains(
    shards: Sequence[TextShard], name: str, key: str, attributes: Path, execution: ExecutionContext
) -> list[TextShard]:
    """A source's shards, with the attribute `name` as each document's domain.

    Each is named after its labels, so that a change to another attribute tokenises nothing.
    """

    def label(folder: Path) -> None:
        places = {"": 0}
        for number, shard in enumerate(shards):
            added = attributes_in(
                attributes, read_origins(shard.path)["record"] + shard.first_record
            )
            own = map(json.loads, read_columns(shard.path, "fields")["fields"].to_pylist())
            labels = (joined_domain(*pair, name) for pair in zip(own, added, strict=True))
            np.save(
                folder / f"{number}.npy", [places.setdefault(one, len(places)) for one in labels]
            )
        if len(places) == 1:
            raise InputError(
                f'{key}: no record has a field or an attribute "{name}". Set '
                f"{override(key, 'domain_field')}FIELD to one that they have."
            )
        (folder / "names.json").write_text(json.dumps(list(places)))

    folder = cached(execution.cache / "domains" / fingerprint([attributes.name, key]), label)
    names, result, tasks = json.loads((folder / "names.json").read_text()), [], {}
    for number, shard in enumerate(shards):
        used, places = np.unique(np.load(folder / f"{number}.npy"), return_inverse=True)
        own = [names[n] for n in used]
        content = fingerprint(
            [shard.path.relative_to(execution.cache).parts, own, arrays.digest(places)]
        )
        result.append(replace(shard, path=execution.cache / "text" / content / shard.path.name))
        tasks[result[-1].path.parent] = partial(_copy, shard.path, own, places)
    run_tasks("Labelling", tasks, execution.executor)
    return result


def _copy(path: Path, names: Sequence[str], places: Ints, folder: Path) -> None:
    copy_rows(path, np.arange(len(places)), folder / path.name, [names[n] for n in places])


def _joined(
    source: Source, key: str, parts: Parts, target: Path, execution: ExecutionContext
) -> Columns:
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
            (target / UNMIRRORED).touch()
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
