"""What runs have read: how often each text, token and word.

Text is read a block at a time, and what has an entry a document is one of `arrays`.
"""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from data_interventions import arrays
from data_interventions.arrays import Array, Floats, Ints, Mask
from data_interventions.corpus.stream import ConcatenatedPools, Stream
from data_interventions.corpus.view import Corpus
from data_interventions.pool.store import Pool
from data_interventions.pool.tokenizer import load_tokenizer
from data_interventions.text.words import Hashes, Spans

BLOCK_TOKENS = 2**17
#: A run's corpora, with the steps taken in each: those of its trunks, and then its own.
History = Sequence[tuple[Corpus, int]]


class Vocabulary:
    """Tells words from tokens, so that no corpus need be decoded."""

    def __init__(self, folder: Path) -> None:
        self.tokenizer, _ = load_tokenizer(folder)
        ids = range(max(self.tokenizer.get_vocab().values()) + 1)
        # After another token, since some decoders drop a space at the start.
        lead = self.encode("a")[-1:].tolist()
        skip = len(self.tokenizer.decode(lead))
        texts = self.tokenizer.decode_batch([[*lead, id] for id in ids], skip_special_tokens=False)
        #: By id.
        self.texts: list[str] = [text[skip:] for text in texts]
        self._heads = np.array([_in_word(text[:1]) for text in self.texts])
        self._tails = np.array([_in_word(text[-1:]) for text in self.texts])

    def encode(self, text: str) -> Ints:
        return np.array(self.tokenizer.encode(text, add_special_tokens=False).ids, np.int64)

    def opens_word(self, tokens: Array) -> Mask:
        """Any token that is no part of a word is a word by itself."""
        opens = np.ones(len(tokens), bool)
        opens[1:] = ~(self._tails[tokens[:-1]] & self._heads[tokens[1:]])
        return opens


def _in_word(character: str) -> bool:
    """A part of a character counts as a letter. Wide scripts have no spaces to tell words by."""
    if not character or unicodedata.east_asian_width(character) in "WF":
        return False
    return character == "\ufffd" or unicodedata.category(character)[0] in "LMN"


def ngram_hashes(tokens: Array, opens: Mask) -> Hashes:
    """Of the tokens from each one marked up to the next."""
    starts = np.flatnonzero(opens)
    return _spans(tokens).hashes(starts, np.append(starts[1:], len(tokens)))


def _spans(tokens: Array) -> Spans:
    return Spans(tokens.astype(np.uint64) + np.uint64(1))


def places_in(ascending: Hashes, hashes: Hashes) -> Ints:
    """Those that are absent get the place after the last."""
    if not len(ascending):
        return np.zeros(len(hashes), np.int64)
    places = ascending.searchsorted(hashes)
    return np.where(ascending.take(places, mode="clip") == hashes, places, len(ascending))


@dataclass(frozen=True)
class Texts:
    """Different texts, by ascending hash."""

    hashes: Hashes
    #: A document with that text, as a number in the `Reading`'s dataset.
    documents: Ints
    #: How often a run read it; a part of it counts as that part. It has a column a side.
    times: Floats


@dataclass(frozen=True)
class Counts:
    """Means over seeds. The last two axes are the side, and the count and the exposures.

    A count takes a text once however often it was read, and exposures take it each time.
    """

    tokens: Floats
    words: Floats
    #: Of the sequences of tokens that were asked for.
    ngrams: Floats
    #: Tokens, by source and domain.
    domains: dict[tuple[str, str], Floats]
    #: The part of the tokens that was counted. The rest is taken to be like it.
    part: float


class Reading:
    """What the runs of two sides have read."""

    def __init__(self, sides: Sequence[Sequence[History]]) -> None:
        self._sides = sides
        corpora = [corpus for side in sides for history in side for corpus, _ in history]
        pools = {pool.identity: pool for corpus in corpora for pool in corpus.dataset.pools}
        firsts = np.cumsum([0, *(pool.documents for pool in pools.values())]).tolist()[:-1]
        self._firsts = dict(zip(pools, firsts, strict=True))
        #: The pools of all runs.
        self.dataset = ConcatenatedPools(list(pools.values()), firsts)

    def lengths(self, documents: Ints) -> Array:
        return self.dataset.gather(documents, lambda pool: pool.lengths)

    @cached_property
    def _runs(self) -> list[tuple[int, list[Stream], Texts]]:
        runs = []
        for side, histories in enumerate(self._sides):
            for history in histories:
                streams = [self._stream(corpus, steps) for corpus, steps in history if steps]
                documents, tokens = arrays.collect_columns(
                    (s.documents, s.lengths) for s in streams
                )
                times = arrays.blockwise(np.divide, tokens, self.lengths(documents))
                runs.append((side, streams, self._texts(documents, times[:, None])))
        return runs

    def _stream(self, corpus: Corpus, steps: int) -> Stream:
        stream, own = corpus.stream.between(0, steps * corpus.shape.step_tokens), corpus.dataset
        firsts = np.array(own.firsts)
        shifts = np.array([self._firsts[pool.identity] for pool in own.pools]) - firsts
        documents = arrays.blockwise(
            lambda some: some + shifts[firsts.searchsorted(some, "right") - 1], stream.documents
        )
        return Stream(documents, stream.skips, stream.ends)

    def _hashes(self, documents: Ints) -> Hashes:
        return self.dataset.gather(documents, lambda pool: pool.column("hashes"))

    def _texts(self, documents: Ints, times: Floats) -> Texts:
        hashes = self._hashes(documents)
        firsts, members = arrays.distinct(hashes)
        width = times.shape[1]
        totals = arrays.blockwise(lambda some: np.zeros((len(some), width)), firsts)
        for places, some in arrays.blocks(members, times):
            np.add.at(totals, places, some)
        return Texts(arrays.take(hashes, firsts), arrays.take(documents, firsts), totals)

    def texts(self) -> Texts:
        """All that any run read, with its mean times on each side."""
        shares = np.diag([1 / len(side) for side in self._sides])
        parts = (
            (documents, times * shares[side])
            for side, _, texts in self._runs
            for documents, times in arrays.blocks(texts.documents, texts.times)
        )
        return self._texts(*arrays.collect_columns(parts))

    def counts(
        self, vocabulary: Vocabulary, words: Hashes, ngrams: Sequence[Ints], most: int
    ) -> Counts:
        """`words` ascend. Of a run with over `most` tokens, as many are read, evenly spread."""
        pools, part = self.dataset.pools, 1.0
        names = [name for pool in pools for name in pool.domains]
        sizes = (len(vocabulary.texts), len(words) + 1, len(ngrams), len(names))
        totals = [np.zeros((size, len(self._sides), 2)) for size in sizes]
        for side, streams, texts in self._runs:
            for spans, scale in _blocks(streams, most):
                part = min(part, 1 / scale)
                times = texts.times[texts.hashes.searchsorted(self._hashes(spans.documents)), 0]
                weights = np.repeat(1 / np.maximum(times, 1), spans.lengths)
                tokens = self.dataset.read(spans)
                opens = vocabulary.opens_word(tokens)
                starts, which = _occurrences(tokens, ngrams)
                found = (
                    (tokens, weights),
                    (places_in(words, ngram_hashes(tokens, opens)), weights[opens]),
                    (which, weights[starts]),
                    (np.repeat(self._domains(spans.documents), spans.lengths), weights),
                )
                for total, (bins, own) in zip(totals, found, strict=True):
                    both = [np.bincount(bins, weight, len(total)) for weight in (own, None)]
                    total[:, side] += np.stack(both, 1) * scale / len(self._sides[side])
        domains: Any = Counter()
        for name, total in zip(names, totals[3], strict=True):
            domains[name] += total
        return Counts(totals[0], totals[1][:-1], totals[2], dict(domains), part)

    def _domains(self, documents: Ints) -> Ints:
        places, first = np.empty(len(documents), np.int64), 0
        firsts: dict[Pool, int] = {}
        for pool in self.dataset.pools:
            firsts[pool], first = first, first + len(pool.domains)
        for pool, at, local in self.dataset.split(documents):
            places[at] = pool.column("domains")[local] + firsts[pool]
        return places


def _blocks(streams: Sequence[Stream], most: int) -> Iterator[tuple[Stream, float]]:
    """Each with how many tokens one of its own stands for."""
    part = min(most / sum(stream.tokens for stream in streams), 1)
    for stream in streams:
        # Short stretches, so that a sample has each window in proportion.
        size = BLOCK_TOKENS if part == 1 else max(min(most // 1024, BLOCK_TOKENS), 128)
        starts = np.arange(0, stream.tokens, size / part).astype(np.int64)
        ranges = np.stack([starts, np.minimum(starts + size, stream.tokens)], 1)
        scale, count = stream.tokens / np.diff(ranges).sum(), BLOCK_TOKENS // size
        for first in range(0, len(ranges), count):
            yield stream.select(ranges[first : first + count]), float(scale)


def _occurrences(tokens: Array, ngrams: Sequence[Ints]) -> tuple[Ints, Ints]:
    """Where any of these different sequences starts, and which it is."""
    found = [(np.empty(0, np.int64),) * 2]
    spans = _spans(tokens) if ngrams else None
    for size in set(map(len, ngrams)) if spans else ():
        own = np.array([number for number, one in enumerate(ngrams) if len(one) == size])
        wanted = np.concatenate([ngrams[number] for number in own])
        hashes = ngram_hashes(wanted, np.arange(len(wanted)) % size == 0)
        order = np.argsort(hashes)
        starts = np.flatnonzero(np.isin(tokens[: max(len(tokens) - size + 1, 0)], wanted[::size]))
        assert spans
        places = places_in(hashes[order], spans.hashes(starts, starts + size))
        found.append((starts[places < len(own)], own[order[places[places < len(own)]]]))
    starts, which = map(np.concatenate, zip(*found, strict=True))
    return starts, which
