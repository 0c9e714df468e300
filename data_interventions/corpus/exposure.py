"""What runs have read: how often each text, token and word.

Text is read a block at a time, and what has an entry a document is one of `arrays`.
"""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from data_interventions import arrays
from data_interventions.arrays import Array, Floats, Ints, Mask
from data_interventions.corpus.stream import ConcatenatedPools, Stream
from data_interventions.corpus.view import Corpus
from data_interventions.pool.tokenizer import load_tokenizer
from data_interventions.text.words import Hashes, Spans

BLOCK_TOKENS = 2**17
#: A run's corpora, with the steps taken in each: those of its trunks, and then its own.
History = Sequence[tuple[Corpus, int]]


class Vocabulary:
    """Tells words from tokens, so that no corpus need be decoded."""

    def __init__(self, folder: Path) -> None:
        #: `prefix` is the tokens that go before each document.
        self.tokenizer, self.prefix = load_tokenizer(folder)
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
    #: Tokens, by how many of their document precede them in their row, and by whether they recur.
    #: A row's first token is left out.
    contexts: Floats
    #: The documents that were counted, ascending, and the tokens of each.
    documents: Ints
    of_documents: Floats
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
        def own(some: Ints) -> Array:
            ends = self.dataset.gather(some, lambda pool: pool.offsets[1:])
            return np.asarray(ends - self.dataset.gather(some, lambda pool: pool.offsets))

        return arrays.blockwise(own, documents)

    def _hashes(self, documents: Ints) -> Hashes:
        return self.dataset.gather(documents, lambda pool: pool.column("hashes"))

    def _numbered(self, documents: Ints, corpus: Corpus) -> Ints:
        """A corpus's documents, as numbers in `dataset`."""
        firsts = np.array(corpus.dataset.firsts)
        shifts = np.array([self._firsts[pool.identity] for pool in corpus.dataset.pools]) - firsts
        return np.asarray(documents + shifts[firsts.searchsorted(documents, "right") - 1])

    def _spans(self, history: History) -> Iterator[tuple[Ints, Floats]]:
        """A block of a run's spans at a time: each one's document, and what part of that it is."""
        for corpus, steps in history:
            stream, end, before = corpus.stream, steps * corpus.shape.step_tokens, 0
            count = int(stream.ends.searchsorted(end)) + 1
            for own, ends in arrays.blocks(stream.documents[:count], stream.ends[:count]):
                documents, ends = self._numbered(own, corpus), np.minimum(ends, end)
                yield documents, np.diff(ends, prepend=before) / self.lengths(documents)
                before = ends[-1]

    def texts(self) -> Texts:
        """All that any run read, with its mean times on each side."""
        shares = np.diag([1 / len(side) for side in self._sides])
        documents, times = arrays.collect_columns(
            (documents, np.outer(parts, share))
            for side, share in zip(self._sides, shares, strict=True)
            for history in side
            for documents, parts in self._spans(history)
        )
        hashes = self._hashes(documents)
        firsts, members = arrays.distinct(hashes)
        totals = arrays.blockwise(lambda some: np.zeros((len(some), len(shares))), firsts)
        for places, some in arrays.blocks(members, times):
            np.add.at(totals, places, some)
        return Texts(arrays.take(hashes, firsts), arrays.take(documents, firsts), totals)

    def counts(
        self,
        vocabulary: Vocabulary,
        words: Hashes,
        ngrams: Sequence[Ints],
        recurs: Callable[[Array, Ints], Mask],
        most: int,
    ) -> Counts:
        """`words` ascend. Of a run with over `most` tokens, as many are read, evenly spread.

        `recurs` is given tokens and the lengths of their contexts, and marks those that are there.
        """
        runs = [(side, history) for side, own in enumerate(self._sides) for history in own]
        widest = max(corpus.shape.sequence_length for _, history in runs for corpus, _ in history)
        sizes = (len(vocabulary.texts), len(words) + 1, len(ngrams), 2 * widest)
        totals = [np.zeros((size, len(self._sides), 2)) for size in sizes]
        part, counted = 1.0, []
        for side, history in runs:
            for spans, width, scale, times in self._sample(history, most):
                part = min(part, 1 / scale)
                once, scale = 1 / np.maximum(times, 1), scale / len(self._sides[side])
                tokens, weights = self.dataset.read(spans), np.repeat(once, spans.lengths)
                opens = vocabulary.opens_word(tokens)
                starts, which = _occurrences(tokens, ngrams)
                contexts = _contexts(spans, width, len(vocabulary.prefix))
                is_text = contexts >= 0
                found = (
                    (tokens, weights),
                    (places_in(words, ngram_hashes(tokens, opens)), weights[opens]),
                    (which, weights[starts]),
                    (
                        (2 * contexts + recurs(tokens, contexts))[is_text],
                        weights[is_text],
                    ),
                )
                for total, (bins, own) in zip(totals, found, strict=True):
                    both = [np.bincount(bins, weight, len(total)) for weight in (own, None)]
                    total[:, side] += np.stack(both, 1) * scale
                read = np.zeros((len(once), len(self._sides), 2))
                read[:, side] = np.stack([once * spans.lengths, spans.lengths], 1) * scale
                counted.append((spans.documents, read))
        numbers, read = map(np.concatenate, zip(*counted, strict=True))
        documents, members = np.unique(numbers, return_inverse=True)
        np.add.at(of_documents := np.zeros((len(documents), *read.shape[1:])), members, read)
        by_context = totals[3].reshape(widest, 2, *read.shape[1:])
        return Counts(
            totals[0], totals[1][:-1], totals[2], by_context, documents, of_documents, part
        )

    def _sample(self, history: History, most: int) -> Iterator[tuple[Stream, int, float, Floats]]:
        """Blocks of whole rows. With each: their width, how many tokens one of its own stands for,
        and how often the whole run read the text of each span."""
        part = min(most / sum(steps * corpus.shape.step_tokens for corpus, steps in history), 1)
        # Short stretches, so that a sample has each window in proportion.
        stretch = BLOCK_TOKENS if part == 1 else min(most // 1024, BLOCK_TOKENS)
        blocks = []
        for corpus, steps in (one for one in history if one[1]):
            rows, width = steps * corpus.shape.batch_size, corpus.shape.sequence_length
            size = max(stretch // width, 1)
            starts = np.arange(0, rows, size / part).astype(np.int64)
            ranges = np.stack([starts, np.minimum(starts + size, rows)], 1)
            scale, count = rows / np.diff(ranges).sum(), max(BLOCK_TOKENS // (size * width), 1)
            for first in range(0, len(ranges), count):
                spans = corpus.stream.select(width * ranges[first : first + count])
                spans = replace(spans, documents=self._numbered(spans.documents, corpus))
                blocks.append((spans, width, float(scale), self._hashes(spans.documents)))
        texts = np.unique(np.concatenate([hashes for *_, hashes in blocks]))
        times = sum(
            np.bincount(places_in(texts, self._hashes(documents)), parts, len(texts) + 1)
            for documents, parts in self._spans(history)
        )
        for spans, width, scale, hashes in blocks:
            yield spans, width, scale, np.take(times, texts.searchsorted(hashes))


def _contexts(spans: Stream, width: int, prefix: int) -> Ints:
    """How many tokens of its text precede each in its row; negative for one that opens a row or is
    no text."""
    places = np.arange(spans.tokens)
    firsts = spans.ends - spans.lengths + np.maximum(prefix - spans.skips, 0)
    in_text, in_row = places - np.repeat(firsts, spans.lengths), places % width
    return np.where(in_row > 0, np.minimum(in_text, in_row), -1)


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
