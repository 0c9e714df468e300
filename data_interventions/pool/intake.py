"""The first pass over a source: set held-out text aside, and cut the rest into text shards."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson
from xxhash import xxh3_64_intdigest

from data_interventions.attributes.files import dolma_source
from data_interventions.pool.store import shard_name
from data_interventions.pool.text_shards import UNKNOWN, Origin, Span, TextWriter, dump_fields
from data_interventions.sources.documents import DocumentReader, id_hash, record_id
from data_interventions.sources.parts import Part
from data_interventions.sources.token_files import TokenFile
from data_interventions.sources.twins import is_number
from shadows_core.formats import Format

INTAKE = Format("benchmark-shadows-intake", 1)
HASHES = 2**64
# A longer record is held out in sections, so that one large file is not all or nothing.
SECTION_BYTES = 2**18

#: Each break, and how many of its bytes stay with the text before it.
_BREAKS = (
    *((b"\n\n", 0), (b"\n", 0), (b". ", 1), (b"? ", 1), (b"! ", 1)),
    *(("。".encode(), 3), (b" ", 0)),
)

#: The hash that decides whether it is held out, and its documents.
Section = tuple[int, list[tuple[bytes, Span | None]]]
#: A domain, the fields as JSON, and the sections.
Record = tuple[str, bytes, Iterable[Section]]


def group_hash(value: str) -> int:
    return xxh3_64_intdigest(value.encode())


def cut(text: bytes, largest: int) -> Iterator[bytes]:
    """Pieces of UTF-8 text of about half to all of `largest` bytes. Only white space is lost."""
    start, smallest = 0, largest // 2
    while len(text) - start > largest:
        low, high = start + smallest, min(start + largest, len(text) - smallest)
        for mark, kept in _BREAKS:
            if (found := text.rfind(mark, low, high)) >= 0:
                end, following = found + kept, found + len(mark)
                break
        else:
            while text[high] & 0xC0 == 0x80:  # inside a character
                high -= 1
            end = following = high
        if text[start:end].strip():
            yield text[start:end]
        start = following
    if text[start:].strip():
        yield text[start:]


@dataclass
class LowestHashes:
    """A fair sample of different texts that does not depend on their order."""

    #: How many texts or, with `in_bytes`, the fewest that have so many bytes.
    size: int
    in_bytes: bool = False
    _texts: dict[int, bytes] = field(default_factory=dict)
    _added: int = 0

    def add(self, texts: Iterable[bytes]) -> None:
        for text in texts:
            self._texts[xxh3_64_intdigest(text, seed=1)] = text
            self._added += len(text) if self.in_bytes else 1
            if self._added > self.size:
                self._texts, self._added = dict(self._lowest()), 0

    def texts(self) -> list[str]:
        return [text.decode() for _, text in self._lowest()]

    def _lowest(self) -> Iterator[tuple[int, bytes]]:
        total = 0
        for digest, text in sorted(self._texts.items()):
            if total >= self.size:
                return
            total += len(text) if self.in_bytes else 1
            yield digest, text


@dataclass(frozen=True)
class Intake:
    """The settings that determine a part's text shards."""

    document_bytes: int
    shard_bytes: float
    #: A record is held out if its hash is lower.
    heldout_below: int = 0
    heldout_documents: int = 0

    def read(self, part: Part, folder: Path) -> None:
        """Beside the text, it keeps what each row is joined by, also a row that gave no text."""
        numbers: dict[object, int] = {path: number for number, path in enumerate(part.paths)}

        before, work = "", 0

        def noted(fields: Mapping[str, Any], has_text: bool = False) -> Origin:
            nonlocal before, work
            own, file = record_id(fields, part.source.id_field), numbers.get(reader.path, -1)
            keys.write(
                orjson.dumps((file, has_text, reader.row, own, dolma_source(fields))) + b"\n"
            )
            if own and own != before:
                before, work = own, id_hash(f"{part.fingerprint} {file} {reader.row}")
            return id_hash(own), is_number(own or ""), work

        reader = DocumentReader(part.source, part.key, on_drop=noted)
        records = (
            (d.domain, dump_fields(d.fields), self._sections(d.text, group), noted(d.fields, True))
            for d, group in part.read(reader)
        )
        with (folder / "keys.jsonl").open("wb") as keys:
            content = self._stored(records, reader.dropped, folder)
        rows = {str(numbers[path]): count for path, count in reader.rows.items()}
        INTAKE.write(folder / "intake.json", content | {"rows": rows})

    def _sections(self, text: str, group: str | None) -> Iterator[Section]:
        for section in cut(text.encode(), max(SECTION_BYTES, self.document_bytes)):
            digest = group_hash(group) if group else xxh3_64_intdigest(section)
            yield digest, [(piece, None) for piece in cut(section, self.document_bytes)]

    def store(self, records: Iterable[Record], dropped: Counter[str], folder: Path) -> None:
        """For records that have no ids."""
        content = self._stored(((*record, UNKNOWN) for record in records), dropped, folder)
        INTAKE.write(folder / "intake.json", content)

    def _stored(
        self,
        records: Iterable[tuple[str, bytes, Iterable[Section], Origin]],
        dropped: Counter[str],
        folder: Path,
    ) -> dict[str, Any]:
        writer, heldout = TextWriter(folder, self.shard_bytes), LowestHashes(self.heldout_documents)
        aside = TextWriter(heldout_folder(folder), self.shard_bytes)
        count, lowest = 0, HASHES
        for domain, fields, sections, origin in records:
            for digest, pieces in sections:
                lowest, is_held = min(lowest, digest), digest < self.heldout_below
                if is_held:
                    dropped["held_out"] += 1
                    heldout.add(text for text, _ in pieces)
                for text, span in pieces:
                    shard = aside if is_held else writer
                    shard.add(text, domain, fields, count, digest, span, origin)
            count += 1
        writer.flush()
        aside.flush()
        content = {"sizes": writer.sizes, "records": count, "dropped": dropped}
        content |= {"lowest_hash": lowest, "heldout": heldout.texts(), "heldout_sizes": aside.sizes}
        return content


def keys_in(folder: Path) -> Iterator[list[Any]]:
    """Of each row: its file's number, whether it has text, its place, its id and its source."""
    with (folder / "keys.jsonl").open("rb") as file:
        yield from map(orjson.loads, file)


@dataclass(frozen=True)
class TextShard:
    path: Path
    size: int
    source: str
    #: What makes its record numbers those of the whole pool.
    first_record: int = 0
    #: Where its tokens are, if it was decoded from them.
    tokens: TokenFile | None = None


def heldout_folder(folder: Path) -> Path:
    return folder / "heldout"


def heldout_shards_in(folder: Path, source: str, first_record: int) -> list[TextShard]:
    sizes = INTAKE.read(folder / "intake.json")["heldout_sizes"]
    return [
        TextShard(
            heldout_folder(folder) / f"{shard_name(index)}.parquet", size, source, first_record
        )
        for index, size in enumerate(sizes)
    ]


def shards_in(
    folder: Path, source: str, first_record: int = 0, tokens: TokenFile | None = None
) -> list[TextShard]:
    sizes = INTAKE.read(folder / "intake.json")["sizes"]
    return [
        TextShard(folder / f"{shard_name(index)}.parquet", size, source, first_record, tokens)
        for index, size in enumerate(sizes)
    ]
