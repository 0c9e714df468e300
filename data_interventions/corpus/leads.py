"""Searching the texts that one side read more often than the other, by tantivy's BM25.

The index is on disk, its writer has a fixed heap, and no more than a set number of tokens go in.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from tempfile import TemporaryDirectory

import numpy as np
import tantivy

from data_interventions import arrays
from data_interventions.arrays import Array, Floats, Ints
from data_interventions.corpus.exposure import (
    BLOCK_TOKENS,
    Reading,
    Texts,
    Vocabulary,
    ngram_hashes,
    places_in,
)
from data_interventions.corpus.stream import Stream
from data_interventions.text.words import Hashes, scramble

#: The weight of each word, by its hash.
Query = Mapping[int, float]

#: Texts are cut at the ends of windows, so times that are equal by design differ a little.
_LEAST_DIFFERENCE = 0.05
_HEAP_BYTES, _MOST_HITS, _MOST_WORDS = 32_000_000, 2000, 128


@dataclass(frozen=True)
class Search:
    #: The texts that were searched.
    texts: Texts
    #: Of the tokens in which the two sides differ, the part that those hold.
    part: float
    #: For each query, places in `texts` and their scores, the best first.
    hits: list[tuple[Ints, Floats]]


def search(reading: Reading, vocabulary: Vocabulary, queries: Sequence[Query], most: int) -> Search:
    """A score is BM25, times log2(1 + n) where one side read the text n > 1 times more often."""
    texts, part = _differing(reading, most)
    words = np.array(sorted({word for query in queries for word in query}), np.uint64)
    builder = tantivy.SchemaBuilder()
    builder.add_text_field("words", tokenizer_name="whitespace", index_option="freq")
    builder.add_unsigned_field("place", fast=True)
    schema, hits = builder.build(), []
    with arrays.writing_scratch() as scratch, TemporaryDirectory(dir=scratch) as folder:
        index = tantivy.Index(schema, folder)
        writer = index.writer(_HEAP_BYTES, 1)
        for place, terms in enumerate(_terms(reading, texts.documents, vocabulary, words)):
            document = tantivy.Document(words=terms)
            document.add_unsigned("place", place)
            writer.add_document(document)
        writer.commit()
        writer.wait_merging_threads()
        index.reload()
        searcher = index.searcher()
        for query in queries:
            found = searcher.search(_query(schema, query, words), _MOST_HITS, count=False).hits
            places = np.array(searcher.fast_field_values("place", [at for _, at in found]), int)
            repeats = np.maximum(_gap(texts.times[places]), 1)
            scores = np.array([score for score, _ in found]) * np.log2(1 + repeats)
            order = np.lexsort((places, -_gap(texts.times[places]), -scores))
            hits.append((places[order], scores[order]))
    return Search(texts, part, hits)


def _query(schema: tantivy.Schema, query: Query, words: Hashes) -> tantivy.Query:
    parts = []
    for word, weight in sorted(query.items(), key=lambda one: -one[1])[:_MOST_WORDS]:
        name = str(words.searchsorted(np.uint64(word)))
        term = tantivy.Query.term_query(schema, "words", name, "freq")
        parts.append((tantivy.Occur.Should, tantivy.Query.boost_query(term, weight)))
    return tantivy.Query.boolean_query(parts)


def _gap(times: Floats) -> Floats:
    return np.abs(times[:, 0] - times[:, 1])


def _differing(reading: Reading, most: int) -> tuple[Texts, float]:
    """Beyond `most` tokens, a sample. It favours the texts of small pools, such as inserted ones,
    and those that differ by many readings."""
    texts = reading.texts()
    differs = arrays.blockwise(lambda times: _gap(times) > _LEAST_DIFFERENCE, texts.times)
    columns = [arrays.compress(differs, c) for c in (texts.hashes, texts.documents, texts.times)]
    lengths = reading.lengths(columns[1])
    if (total := lengths.sum(dtype=np.int64)) <= most:
        return Texts(*columns), 1.0
    firsts = np.array(reading.dataset.firsts)
    sizes = np.array([pool.tokens for pool in reading.dataset.pools])

    def turns(hashes: Hashes, documents: Ints, times: Floats) -> Floats:
        size = sizes[firsts.searchsorted(documents, "right") - 1]
        return np.asarray(scramble(hashes) / 2**64 * size / _gap(times))

    order = arrays.argsort(arrays.blockwise(turns, *columns))
    ends = arrays.cumsum(arrays.take(lengths, order))
    count = max(int(ends.searchsorted(most, "right")), 1)
    chosen = np.sort(order[:count])
    return Texts(*(column[chosen] for column in columns)), float(ends[count - 1] / total)


def whole(reading: Reading, documents: Ints) -> Stream:
    ends = np.cumsum(reading.lengths(documents), dtype=np.int64)
    return Stream(documents, np.zeros(len(documents), np.int32), ends)


def _terms(
    reading: Reading, documents: Ints, vocabulary: Vocabulary, words: Hashes
) -> Iterator[str]:
    """Each document's words, by their places in `words`. All that no query has are one term."""
    names: Array = np.array(list(map(str, range(len(words) + 1))), object)
    blocks = np.flatnonzero(arrays.is_new(whole(reading, documents).ends // BLOCK_TOKENS))
    for first, end in pairwise([*blocks, len(documents)]):
        spans = whole(reading, documents[first:end])
        opens = vocabulary.opens_word(tokens := reading.dataset.read(spans))
        terms = names[places_in(words, ngram_hashes(tokens, opens))].tolist()
        edges = [0, *np.cumsum(opens)[spans.ends - 1].tolist()]
        yield from (" ".join(terms[start:stop]) for start, stop in pairwise(edges))
