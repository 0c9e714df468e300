"""A seeded part of a source, in which every record has the same chance.

Files are chosen, then blocks in them where the format has any, and then records. Whatever is chosen
with chance c is read at the rate `share / c`, so the chances of a record multiply to the share.
"""

import math
import random
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from xxhash import xxh3_64_intdigest

from data_interventions.config import Source
from data_interventions.sources.documents import TEXT_FIELDS
from data_interventions.sources.files import Files, file_state
from shadows_core.errors import InputError
from shadows_core.fingerprint import file_fingerprint, fingerprint
from shadows_core.formats import Format
from shadows_core.locations import Location, Url
from shadows_core.records import Encoding, field_value, file_kind, read_records
from shadows_core.records.columnar import parquet_rows

_TOTALS = Format("benchmark-shadows-source-totals", 1)
_BYTES_A_TOKEN = 4
#: A source's totals are estimated from the beginnings of so many files.
_PROBED_FILES, _PROBED_BYTES, _PROBED_RECORDS = 16, 2**20, 100


def chances(sizes: Sequence[int], share: float, count: int) -> list[float]:
    """In proportion to size and adding up to `count`, but none above 1 or below `share`."""
    total = sum(sizes)
    for size in sorted(sizes, reverse=True):
        if count * size < total or count == 1:
            break
        total, count = total - size, count - 1  # it is certain, and the others divide the rest
    return [max(share, min(1.0, count * size / total)) if total else 1.0 for size in sizes]


def pivotal(chances: Sequence[float], rng: random.Random) -> list[int]:
    """Places chosen with these chances, by Deville and Tillé's ordered pivotal method.

    Neighbours compete, so any run of places gets its due to within two. Unlike taking every k-th,
    it does not fall in step with a layout that repeats.
    """
    chosen, holder, held = [], 0, 0.0
    for place, chance in enumerate(chances):
        if chance >= 1:
            chosen.append(place)
        elif (both := held + chance) < 1:
            holder, held = holder if rng.random() * both < held else place, both
        else:
            wins = rng.random() * (2 - both) < 1 - chance
            chosen.append(holder if wins else place)
            holder, held = place if wins else holder, both - 1
    return sorted(chosen + [holder] * (rng.random() < held))


@dataclass
class Thinning:
    """Which records of a chosen file are kept."""

    rate: float
    seed: int
    #: The fewest blocks to take them from.
    spread: int
    #: Once blocks are chosen: where each ends, and the rate in each chosen one.
    ends: list[int] = field(default_factory=list)
    rates: dict[int, float] = field(default_factory=dict)

    def choose_blocks(self, sizes: Sequence[int]) -> list[int]:
        """For a file whose blocks, of so many rows or tokens, can be read apart."""
        own = chances(sizes, self.rate, self.spread)
        self.ends = list(accumulate(sizes))
        self.rates = {n: self.rate / own[n] for n in pivotal(own, random.Random(self.seed))}
        return list(self.rates)

    def keeps(self, row: int) -> bool:
        rate = self.rates.get(bisect_right(self.ends, row), 0) if self.ends else self.rate
        return xxh3_64_intdigest(row.to_bytes(8), self.seed) < rate * 2**64


@dataclass(frozen=True)
class Sample:
    share: float
    files: dict[Location, Thinning]


def draw_sample(source: Source, paths: Sequence[Location], files: Files, key: str) -> Sample:
    """`paths` are all the files of a source that has a `sample`, in any order."""
    paths = sorted(paths, key=lambda path: path.parts)
    sizes, (share, unit) = [path.stat().st_size for path in paths], source.sample_size
    if unit != "share":
        share = min(share / max(_totals(source, paths, sizes, files, key)[unit], 1), 1.0)
    own, total = chances(sizes, share, source.sample_spread), max(sum(sizes), 1)
    chosen = {
        paths[n]: Thinning(
            share / own[n],
            xxh3_64_intdigest(f"{source.sample_seed} {n}".encode()),
            max(math.ceil(source.sample_spread * sizes[n] / total - 1e-9), 1),
        )
        for n in pivotal(own, random.Random(f"files {source.sample_seed}"))
    }
    return Sample(share, chosen)


def _totals(
    source: Source, paths: Sequence[Location], sizes: Sequence[int], files: Files, key: str
) -> dict[str, float]:
    """An estimate of the source's `documents` and `tokens`."""
    if source.reader == "tokens":
        from data_interventions.sources.token_files import tokens_in  # which imports NumPy

        return {"tokens": tokens_in(paths, source, files, key)}
    own = chances(sizes, 0, _PROBED_FILES)
    probed = pivotal(own, random.Random(0))
    states = [
        file_fingerprint(path) if isinstance(path := paths[n], Url) else file_state(path)
        for n in probed
    ]
    name = fingerprint([sizes, states, source.text_field, source.encoding])
    memory = files.cache / "totals" / f"{name}.json" if files.cache else None
    if memory and (known := _TOTALS.read_if_valid(memory, "totals")):
        return dict(known["totals"])
    totals = {"documents": 0.0, "tokens": 0.0}
    for n in probed:
        lengths, scale = _probe(paths[n], source)
        totals["documents"] += len(lengths) * scale / own[n]
        totals["tokens"] += sum(lengths) * scale / own[n] / _BYTES_A_TOKEN
    if not totals["tokens"]:
        raise InputError(
            f"{key}.sample: {paths[probed[0]]} and the other files that were tried begin with no "
            f"text, so their size cannot be told. Check them, and {key}.text_field."
        )
    if memory:
        with suppress(OSError):  # it only saves time
            _TOTALS.write(memory, {"totals": totals})
    return totals


def _probe(path: Location, source: Source) -> tuple[list[int], float]:
    """The bytes of text in each of a file's first records, and how many times as many it has."""
    names = (source.text_field,) if source.text_field else TEXT_FIELDS

    def lengths(file: Location) -> Iterator[int]:
        for record in read_records(file, names, lambda _: None, Encoding(source.encoding)):
            texts = (field_value(record.fields, name) for name in names)
            yield len(next((text for text in texts if isinstance(text, str)), "").encode())

    if file_kind(path) == "parquet":
        found = list(islice(lengths(path), 10 * _PROBED_RECORDS))
        return found, parquet_rows(path) / max(len(found), 1)
    size, taken = path.stat().st_size, _PROBED_BYTES
    with TemporaryDirectory() as folder:
        while taken < size:
            with path.open("rb") as file:
                (start := Path(folder, path.name)).write_bytes(file.read(taken))
            found = []
            with suppress(InputError):  # it is cut off
                found.extend(lengths(start))
            if len(found) >= _PROBED_RECORDS:
                return found, size / taken
            taken *= 8
    return list(lengths(path)), 1.0
