"""Enough held-out text of each domain, and validation text that shares no record with it.

Chance leaves a small domain with little held-out text or none. So each domain gives up further
records, in the order of the hash that chose the others, and then some more for validation.
"""

import dataclasses
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from data_interventions.config import UNGROUPED, PoolConfig, Source, override
from data_interventions.execution import ExecutionContext
from data_interventions.pool.intake import LowestHashes, TextShard, group_hash
from data_interventions.pool.text_shards import UNIT, copy_rows, read_columns, read_units
from data_interventions.pool.twins import HeldOutRecords
from data_interventions.text.words import Hashes, normalised
from data_interventions.workers import run_tasks
from shadows_core.errors import InputError
from shadows_core.fingerprint import fingerprint
from shadows_core.records import field_value

#: A field with thousands of values, such as a web host, must not make thousands of scores.
MOST_DOMAINS = 32
#: Of a domain's text, the most that it gives up for scoring, and again for validation.
_LARGEST_SHARE = 0.1
#: A score from one record says little about its domain.
_FEWEST_RECORDS = 3
_FEWEST_CANDIDATES = 256

Row = dict[str, Any]
Units = NDArray[np.void]


@dataclass(frozen=True)
class Split:
    training: list[TextShard]
    in_domain: list[Row]
    validation: list[Row]
    #: By source, the records that were taken from its training text.
    records: Counter[str]
    #: The hashes of those records, or of their groups.
    units: Hashes


@dataclass(frozen=True)
class HeldOutGroups:
    """The groups of records that a study holds out, and whose twins no other text may bring in."""

    #: The `group_field` of each of the study's sources that has one.
    fields: tuple[str, ...] = ()
    hashes: Hashes = dataclasses.field(default_factory=lambda: np.empty(0, np.uint64))
    #: Gives the records themselves, which may take reading the sources again.
    records: Callable[[], HeldOutRecords] = HeldOutRecords
    #: The `id_field` of each of the study's sources that has one.
    id_fields: tuple[str, ...] = ()

    def check(self, source: Source, key: str, shards: Sequence[TextShard]) -> None:
        """Refuse a source that may hold such twins, and gives no way to leave them out."""
        setting = override(key, "group_field")
        if source.grouped_by and not self.fields:
            raise InputError(
                f"{key}.group_field is set, but the study's own text has none, so the twins of its "
                f"held-out records cannot be told. Set source.group_field={source.grouped_by} too "
                f"(which holds out other records), or {setting}null."
            )
        for shard in shards if self.fields and source.group_field is None else ():
            column = read_columns(shard.path, "fields")["fields"]
            records = [json.loads(text) for text in column.unique().to_pylist()]
            for name in self.fields:
                values = [str(v) for r in records if (v := field_value(r, name)) is not None]
                hashes = np.fromiter(map(group_hash, values), np.uint64)
                if (shared := np.isin(hashes, self.hashes)).any():
                    raise InputError(
                        f'{key} has a record whose {name} is "{values[shared.argmax()][:60]}", as '
                        f"that of a held-out record is. If they are twins, set {setting}{name}. If "
                        f"they are unrelated, set {setting}{UNGROUPED}."
                    )


class _Domains:
    """The largest domains, each under the spelling that came first."""

    def __init__(self, shards: Sequence[TextShard], by_source: bool) -> None:
        self._by_source, self._has_one_source = by_source, len({s.source for s in shards}) == 1
        self._spellings: dict[str, str] = {}
        sizes = Counter[str]()
        for shard in shards:
            names, numbers = self._of(shard)
            totals = np.bincount(numbers, read_units(shard.path)["bytes"])
            for name, size in zip(names, totals.tolist(), strict=True):
                sizes[name] += int(size)
        #: The bytes of text in each.
        self.sizes = dict(sorted(sizes.items(), key=lambda e: (-e[1], e[0]))[:MOST_DOMAINS])

    def rows(self, shard: TextShard) -> Iterator[tuple[str, NDArray[np.bool_]]]:
        """Each of these domains that a shard has, and its rows there."""
        names, numbers = self._of(shard)
        for name in sorted(self.sizes.keys() & names):
            yield name, np.isin(numbers, [n for n, other in enumerate(names) if other == name])

    def _of(self, shard: TextShard) -> tuple[list[str], NDArray[Any]]:
        column = read_columns(shard.path, "domain")["domain"].combine_chunks().dictionary_encode()
        unlabelled = "unlabelled" if self._has_one_source else shard.source
        names = [
            shard.source if self._by_source else name or unlabelled
            for name in column.dictionary.to_pylist()
        ]
        spelt = [self._spellings.setdefault(normalised(name), name) for name in names]
        return spelt, column.indices.to_numpy()


def split_by_domain(
    training: Sequence[TextShard],
    heldout: Sequence[TextShard],
    sample: Sequence[str],
    config: PoolConfig,
    execution: ExecutionContext,
) -> Split:
    """`sample` is drawn from all of `heldout`, and stays at the start of the in-domain text."""
    domains = _Domains([*training, *heldout], config.heldout_by == "source")
    validation_bytes = -(-config.validation_bytes // len(domains.sizes))
    enough = config.domain_bytes + validation_bytes
    held, spare = _lowest(heldout, domains, enough), _lowest(training, domains, enough)

    for_scoring, for_validation = set[int](), set[int]()
    for name, size in domains.sizes.items() if config.domain_bytes else ():
        lacking = config.domain_bytes - sum(held[name].values())
        records = _FEWEST_RECORDS - len(held[name])
        for_scoring.update(_take(spare[name], lacking, records, size, must=not held[name]))
    for name, size in domains.sizes.items() if validation_bytes else ():
        left = {unit: n for unit, n in spare[name].items() if unit not in for_scoring}
        for_validation.update(_take(left, validation_bytes, 1, size, must=True))

    scored = {name: LowestHashes(config.domain_bytes, in_bytes=True) for name in domains.sizes}
    labels = dict.fromkeys((text.encode() for text in sample), "")
    for name, texts in _texts(training, domains, for_scoring):
        scored[name].add(texts)
    for name, texts in _texts(heldout, domains):
        scored[name].add(texts)
        labels |= {text: min(name, labels[text] or name) for text in texts if text in labels}
    in_domain: list[Row] = [{"text": text, "domain": labels[text.encode()]} for text in sample]
    in_domain += [
        {"text": text, "domain": name, "added": True}
        for name in sorted(scored)
        for text in scored[name].texts()
        if labels.get(text.encode()) != name
    ]

    taken = {row["text"].encode() for row in in_domain}
    validating = {name: LowestHashes(validation_bytes, in_bytes=True) for name in domains.sizes}
    for name, texts in _texts(training, domains, for_validation):
        validating[name].add(text for text in texts if text not in taken)
    validation = [
        {"text": text, "domain": name}
        for name in sorted(validating)
        for text in validating[name].texts()
    ]
    gone = np.fromiter(for_scoring | for_validation, np.uint64)
    kept = without(training, partial(among, units=gone), execution)
    if emptied := {shard.source for shard in training} - {shard.source for shard in kept}:
        raise InputError(
            f'The source "{min(emptied)}" has no text left to train on, once each domain has its '
            "held-out text. Give it more records, or lower pool.domain_bytes and "
            "pool.validation_bytes."
        )
    return Split(kept, in_domain, validation, count_records(training, gone), gone)


def _lowest(
    shards: Sequence[TextShard], domains: _Domains, enough: int
) -> dict[str, dict[int, int]]:
    """For each domain, its units of lowest hash, ascending, with their bytes of different text."""
    kept: dict[str, Units] = defaultdict(lambda: np.empty(0, UNIT))
    ceilings: dict[str, int] = {}
    for shard in shards:
        units = read_units(shard.path)
        for name, rows in domains.rows(shard):
            rows &= units["unit"] <= ceilings.get(name, 2**64 - 1)
            kept[name] = np.unique(np.concatenate([kept[name], units[rows]]))
            hashes, sizes = _totals(kept[name])
            last = max(int(np.searchsorted(np.cumsum(sizes), 2 * enough)), _FEWEST_CANDIDATES)
            if last < len(hashes):
                ceilings[name] = int(hashes[last])
                kept[name] = kept[name][kept[name]["unit"] <= ceilings[name]]
    totals = {name: _totals(kept[name]) for name in domains.sizes}
    return {name: dict(zip(h.tolist(), s.tolist(), strict=True)) for name, (h, s) in totals.items()}


def _totals(units: Units) -> tuple[NDArray[np.uint64], NDArray[np.int64]]:
    hashes, members = np.unique(units["unit"], return_inverse=True)
    return hashes, np.bincount(members, units["bytes"]).astype(np.int64)


def _take(
    units: Mapping[int, int], wanted: int, records: int, domain_bytes: int, must: bool
) -> list[int]:
    """The first units that give the bytes and records wanted, within the domain's means."""
    taken, total = list[int](), 0
    for unit, size in units.items():
        if total >= wanted and len(taken) >= records:
            break
        if total + size <= _LARGEST_SHARE * domain_bytes:
            taken.append(unit)
            total += size
    if must and not taken and len(units) > 2:
        return [min(units, key=units.__getitem__)]
    return taken


def _texts(
    shards: Sequence[TextShard], domains: _Domains, units: Iterable[int] | None = None
) -> Iterator[tuple[str, list[bytes]]]:
    """By domain, the documents of these units, or of all."""
    for shard in shards:
        wanted = np.True_ if units is None else among(shard, np.fromiter(units, np.uint64))
        if wanted.any():
            texts = read_columns(shard.path, "text")["text"].cast(pa.large_binary())
            for name, rows in domains.rows(shard):
                yield name, texts.filter(rows & wanted).to_pylist()


def among(shard: TextShard, units: Hashes) -> NDArray[np.bool_]:
    return np.isin(read_units(shard.path)["unit"], units)


def count_records(shards: Sequence[TextShard], units: Hashes) -> Counter[str]:
    """As the first pass counts them, where each section of a long record is one."""
    found = set[tuple[str, int, int]]()
    for shard in shards:
        if (rows := among(shard, units)).any():
            records = read_columns(shard.path, "record")["record"].to_numpy() + shard.first_record
            pairs = zip(records[rows], read_units(shard.path)["unit"][rows], strict=True)
            found.update((shard.source, record, unit) for record, unit in pairs)
    return Counter(source for source, _, _ in found)


def without(
    shards: Sequence[TextShard],
    marks: Callable[[TextShard], NDArray[np.bool_]],
    execution: ExecutionContext,
) -> list[TextShard]:
    """The shards less the documents marked. Only a shard that has some is written again."""
    result, tasks = [], {}
    for shard in shards:
        gone = marks(shard)
        if not gone.any():
            result.append(shard)
        elif not gone.all():
            key = fingerprint([shard.path.parts[-2:], np.flatnonzero(gone).tolist()])
            path = execution.cache / "text" / key / shard.path.name
            tasks[path.parent] = partial(_copy, shard.path, np.flatnonzero(gone))
            size = shard.size - int(read_units(shard.path)["bytes"][gone].sum())
            result.append(dataclasses.replace(shard, path=path, size=size))
    run_tasks("Holding out", tasks, execution.executor)
    return result


def _copy(path: Path, gone: NDArray[Any], folder: Path) -> None:
    copy_rows(path, np.delete(np.arange(len(read_units(path))), gone), folder / path.name)
