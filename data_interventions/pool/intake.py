"""The first pass over a source: set held-out text aside, and cut the rest into text shards."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from xxhash import xxh3_64_intdigest

from data_interventions.pool.cutting import cut
from data_interventions.pool.store import shard_name
from data_interventions.pool.text_shards import TextWriter, dump_fields
from data_interventions.sources.documents import DocumentReader
from data_interventions.sources.parts import Part
from shadows_core.formats import Format

INTAKE = Format("benchmark-shadows-intake", 1)
HASHES = 2**64
# A longer record is held out in sections, so that one large file is not all or nothing.
_SECTION_BYTES = 2**18


@dataclass
class LowestHashes:
    """A fair sample of different texts that does not depend on their order."""

    size: int
    _texts: dict[int, bytes] = field(default_factory=dict)

    def add(self, texts: Iterable[bytes]) -> None:
        for text in texts:
            self._texts[xxh3_64_intdigest(text, seed=1)] = text
            if len(self._texts) > 2 * self.size:
                self._texts = dict(sorted(self._texts.items())[: self.size])

    def texts(self) -> list[str]:
        return [text.decode() for _, text in sorted(self._texts.items())[: self.size]]


@dataclass(frozen=True)
class Intake:
    """The settings that determine a part's text shards."""

    document_bytes: int
    shard_bytes: float
    #: A record is held out if its hash is lower.
    heldout_below: int = 0
    heldout_documents: int = 0

    def read(self, part: Part, folder: Path) -> None:
        reader = DocumentReader(part.source, part.key)
        writer, heldout = TextWriter(folder, self.shard_bytes), LowestHashes(self.heldout_documents)
        records, lowest = 0, HASHES
        for document, group in part.read(reader):
            fields = dump_fields(document.fields)
            for section in cut(document.text.encode(), max(_SECTION_BYTES, self.document_bytes)):
                digest = xxh3_64_intdigest(group.encode() if group else section)
                lowest = min(lowest, digest)
                if digest < self.heldout_below:
                    reader.dropped["held_out"] += 1
                    heldout.add(cut(section, self.document_bytes))
                    continue
                for text in cut(section, self.document_bytes):
                    writer.add(text, document.domain, fields, records)
            records += 1
        writer.flush()
        content = {"sizes": writer.sizes, "records": records, "dropped": reader.dropped}
        content |= {"lowest_hash": lowest, "heldout": heldout.texts()}
        INTAKE.write(folder / "intake.json", content)


@dataclass(frozen=True)
class TextShard:
    path: Path
    size: int
    source: str
    #: What makes its record numbers those of the whole pool.
    first_record: int = 0


def shards_in(folder: Path, source: str, first_record: int = 0) -> list[TextShard]:
    sizes = INTAKE.read(folder / "intake.json")["sizes"]
    return [
        TextShard(folder / f"{shard_name(index)}.parquet", size, source, first_record)
        for index, size in enumerate(sizes)
    ]
