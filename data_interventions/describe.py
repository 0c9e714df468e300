"""Describing text files, with no study."""

from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64

from data_interventions.config import Source
from data_interventions.pool.encoding import encode
from data_interventions.pool.tokenizer import load_tokenizer
from data_interventions.sources.documents import DocumentReader
from data_interventions.sources.folders import file_names
from data_interventions.text import statistics
from data_interventions.text.words import Hashes, batches, normalised, pieces, split_words
from shadows_core.locations import Location
from shadows_core.progress import progress

_NGRAM_WORDS = 2**22  # n-grams are counted in this many words from the start
_TOKENISED_CHARACTERS = 2**21


@dataclass
class _Tally:
    """Counts of hashes, in memory that follows the number of different ones."""

    values: Hashes = field(default_factory=lambda: np.empty(0, np.uint64))
    counts: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    waiting: list[Hashes] = field(default_factory=list)
    size: int = 0

    def add(self, hashes: Hashes) -> None:
        self.waiting.append(hashes)
        self.size += len(hashes)
        if self.size > max(_NGRAM_WORDS, len(self.values)):
            self.merged()

    def merged(self) -> np.ndarray:
        new, counts = np.unique(
            np.concatenate([self.values[:0], *self.waiting]), return_counts=True
        )
        self.values, kinds = np.unique(np.concatenate([self.values, new]), return_inverse=True)
        self.counts = np.bincount(kinds, np.concatenate([self.counts, counts])).astype(np.int64)
        self.waiting, self.size = [], 0
        return self.counts


def describe(
    paths: Sequence[Location], source: Source, tokenizer: Path | None = None
) -> dict[str, Any]:
    """Counts and measures of variety: over words or, with a tokenizer's folder, over its tokens."""
    reader, domains = DocumentReader(source, key=""), Counter[str]()
    hashes, characters, sizes, units = array("Q"), array("q"), array("q"), [np.empty(0, np.int64)]
    spellings: dict[str, str] = {}
    names, piece_counts = file_names(paths), array("q")

    def texts() -> Iterator[str]:
        with progress("Reading", None) as advance:
            for path in paths:
                for _, document in reader.read_file(path, names[path]):
                    digest, size, count = xxh3_64(), 0, 0
                    for piece in pieces(document.text):
                        digest.update(encoded := piece.encode())
                        size, count = size + len(encoded), count + 1
                        yield piece
                    hashes.append(digest.intdigest())
                    piece_counts.append(count)
                    characters.append(len(document.text))
                    sizes.append(size)
                    domain = spellings.setdefault(normalised(document.domain), document.domain)
                    domains[domain] += len(document.text)
                    advance(1)

    tally, sample, room = _Tally(), [np.empty(0, np.uint64)], _NGRAM_WORDS
    for values, lengths in _tokens(texts(), tokenizer) if tokenizer else _words(texts()):
        tally.add(values)
        units.append(lengths)
        sample.append(values[:room].copy())
        room -= len(sample[-1])

    counts, ends = tally.merged(), np.cumsum(piece_counts, dtype=np.int64)
    lengths = np.diff(np.cumsum(np.concatenate(units))[ends - 1], prepend=0)
    unit = "tokens" if tokenizer else "words"
    _, firsts, copies = np.unique(hashes, return_index=True, return_counts=True)
    histogram = np.bincount(copies.astype(np.int64), minlength=1)
    description = {
        "files": len(paths),
        "documents": len(hashes),
        "characters": sum(characters),
        "bytes": sum(sizes),
        "empty": reader.dropped["empty"],
        "bad_rows": reader.dropped["bad_row"],
        "median_characters": float(np.median(characters or [0])),
        "max_characters": max(characters, default=0),
        "unique_documents": len(firsts),
        "max_exposures": len(histogram) - 1,
        "exposures": {str(n): int(histogram[n]) for n in np.flatnonzero(histogram)},
        "unit": unit,
        unit: int(lengths.sum()),
        f"unique_{unit}": int(lengths[firsts].sum()),
        "vocabulary": len(counts),
        "unigram_entropy": statistics.entropy(counts),
        "zipf_slope": statistics.zipf_slope(counts),
        **statistics.distinct_ngrams(np.concatenate(sample)),
        "domains": {name: size / domains.total() for name, size in sorted(domains.items())},
    }
    if tokenizer:
        size = load_tokenizer(tokenizer)[0].get_vocab_size()
        description["vocabulary_coverage"] = len(counts) / size
    return description


def _words(texts: Iterator[str]) -> Iterator[tuple[Hashes, np.ndarray]]:
    for words in map(split_words, batches(texts)):
        yield words.hashes, np.diff(words.bounds)


def _tokens(texts: Iterator[str], folder: Path) -> Iterator[tuple[Hashes, np.ndarray]]:
    tokenizer, _ = load_tokenizer(folder)
    for batch in batches(texts, _TOKENISED_CHARACTERS):
        ids, lengths = encode(tokenizer, pa.array(batch, pa.large_string()), prefix=())
        yield ids.astype(np.uint64), lengths
