"""Near duplicates, by MinHash over word n-grams and locality-sensitive hashing."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray
from rensa import RMinHash
from xxhash import xxh3_64, xxh3_64_intdigest

from data_interventions import arrays
from data_interventions.arrays import Ints
from data_interventions.text.words import (
    PIECE_CHARACTERS,
    Hashes,
    Spans,
    Words,
    batches,
    normalised,
    pieces,
    scramble,
    split_words,
)

_PERMUTATIONS = 128
_SEED = 0
#: Their keys are made in one pass over the sketches, and wait on disk if they are many.
_BANDS_AT_ONCE = 20
#: Pairs are compared when there is one for so many texts, since that takes a pass too.
_TEXTS_A_PAIR = 16
_PAIRS_COMPARED = 2**14
_FOUND_AT_THRESHOLD = 0.97

#: `words` is a hash of all words, and `frame` the same with every number alike.
SKETCH = np.dtype([("minima", "<u2", _PERMUTATIONS), ("words", "<u8"), ("frame", "<u8")])
#: Gives all sketches in parts, each time that it is called. They are too large to be joined.
Shards = Callable[[], Iterable[NDArray[np.void]]]


def sketch(texts: Iterable[str], ngram: int) -> NDArray[np.void]:
    found = [np.empty(0, SKETCH)]
    for some in batches(texts):
        long = [some.pop()] if len(some[-1]) > PIECE_CHARACTERS else []  # it ends its batch
        found += [_sketch(some, ngram)] if some else []
        found += [_sketch_in_pieces(text, ngram) for text in long]
    return np.concatenate(found)


def _sketch_in_pieces(text: str, ngram: int) -> NDArray[np.void]:
    """The minima that the whole text would have, in memory that does not grow with it."""
    tail, minima = np.empty(0, np.uint64), []
    whole, frame = xxh3_64(), xxh3_64()
    for piece in pieces(text):
        words = split_words([piece])
        hashes = np.concatenate([tail, words.hashes])
        starts = np.arange(max(len(hashes) - ngram + 1, 0))
        if len(starts):
            minima.append(_minima(Spans(hashes).hashes(starts, starts + ngram), [0, len(starts)]))
        tail = hashes[len(starts) :]
        whole.update(words.hashes.data)
        frame.update(_framed(words)[0].data)
    if not minima:  # too few words for one n-gram
        minima = [_minima(np.array([xxh3_64_intdigest(text.encode())], np.uint64), [0, 1])]
    sketches = np.empty(1, SKETCH)
    sketches["minima"] = scramble(np.min(minima, axis=0))
    sketches["words"], sketches["frame"] = whole.intdigest(), frame.intdigest()
    return sketches


def _minima(shingles: Hashes, bounds: ArrayLike) -> Hashes:
    minima = RMinHash.digest_matrix_from_flat_token_hashes(
        shingles, np.asarray(bounds, np.uint64), _PERMUTATIONS, _SEED
    )
    return np.array(minima.to_rows(), np.uint64)


def _sketch(texts: list[str], ngram: int) -> NDArray[np.void]:
    words = split_words(texts)
    starts, shingles = words.ngrams(ngram)
    bounds = np.searchsorted(starts, words.bounds)
    # A text too short for one n-gram is its own shingle. With none, all such texts would be equal.
    short = np.flatnonzero(np.diff(bounds) == 0)
    own = [xxh3_64_intdigest(normalised(texts[index]).encode()) for index in short]
    shingles = np.insert(shingles, bounds[short], np.array(own, np.uint64))
    bounds = bounds + np.searchsorted(short, np.arange(len(bounds)))
    sketches = np.empty(len(texts), SKETCH)
    sketches["minima"] = scramble(_minima(shingles, bounds))  # 16 bits tell enough
    sketches["words"] = words.sequence.hashes(words.bounds[:-1], words.bounds[1:])
    framed, bounds = _framed(words)
    sketches["frame"] = Spans(framed).hashes(bounds[:-1], bounds[1:])
    return sketches


def _framed(words: Words) -> tuple[Hashes, Ints]:
    """The words with every number alike, and their bounds. "1,200.50" is one number."""
    goes_on = np.zeros(len(words.hashes) + 1, bool)
    goes_on[1:-1] = words.has_digit[1:] & words.has_digit[:-1]
    goes_on[words.bounds] = False
    places = np.flatnonzero(~goes_on[:-1])
    framed = np.where(words.has_digit, np.uint64(1), words.hashes)[places]
    return framed, np.searchsorted(places, words.bounds)


def near_duplicates(shards: Shards, texts: Ints, threshold: float) -> NDArray[np.bool_]:
    """Marks each text that is similar to an earlier one, unless they differ only in numbers.

    `texts` has the row of each text's sketch, in order.
    """
    later, none = np.zeros(len(texts), bool), np.empty(0, np.int64)
    own, other = none, none
    for keys in bucket_keys(shards, threshold):
        pairs = [(own, other), *_candidates(arrays.take(keys, texts), later)]
        own, other = _different(*arrays.collect_columns(pairs))
        if len(own) * _TEXTS_A_PAIR >= len(texts):
            _confirm(shards, texts, own, other, threshold, later)
            own, other = none, none
    _confirm(shards, texts, own, other, threshold, later)
    return later


def _band_rows(threshold: float) -> int:
    """The most rows a band at which a pair on the threshold is still likely to be found."""
    return max(
        rows
        for rows in range(1, 17)
        if 1 - (1 - threshold**rows) ** (_PERMUTATIONS // rows) >= _FOUND_AT_THRESHOLD
    )


def bucket_keys(shards: Shards, threshold: float) -> Iterator[Hashes]:
    """For each band, the key of each sketch."""
    rows = _band_rows(threshold)

    def keys(some: NDArray[np.void], firsts: range) -> list[Hashes]:
        minima = np.ascontiguousarray(some["minima"][:, firsts[0] : firsts[-1] + rows].T)
        found = np.zeros((len(firsts), len(some)), np.uint64)
        for row in range(rows):
            found *= np.uint64(0x9E3779B97F4A7C15)
            found += minima[row::rows]
        return list(found)

    bands = range(0, _PERMUTATIONS - rows + 1, rows)
    for first in range(0, len(bands), _BANDS_AT_ONCE):
        own = bands[first : first + _BANDS_AT_ONCE]
        made = [*arrays.collect_columns(keys(some, own) for some in shards())]
        while made:
            yield made.pop(0)
    # Equal texts must meet even where texts that differ in a number crowd their buckets.
    yield arrays.collect(np.array(some["words"]) for some in shards())


def _candidates(keys: Hashes, known: NDArray[np.bool_]) -> Iterator[tuple[Ints, Ints]]:
    """Pairs of a text and the first or the previous one of its bucket, which keeps it linear."""
    own, previous, first = arrays.repeats(keys)
    is_open = ~known[own]
    for wanted, others in ((is_open, first), (is_open & (previous != first), previous)):
        yield arrays.compress(wanted, own), arrays.compress(wanted, others)


def _different(own: Ints, other: Ints) -> tuple[Ints, Ints]:
    """Each pair once. Similar texts meet in most bands."""
    order = arrays.argsort(other)
    order = arrays.take(order, arrays.argsort(arrays.take(own, order)))
    own, other = arrays.take(own, order), arrays.take(other, order)
    is_new = arrays.is_new(own) | arrays.is_new(other)
    return arrays.compress(is_new, own), arrays.compress(is_new, other)


def _confirm(
    shards: Shards, texts: Ints, own: Ints, other: Ints, threshold: float, later: NDArray[np.bool_]
) -> None:
    """Mark in `later` each of `own` that is similar to its `other`."""
    at_once = max(len(texts) // _TEXTS_A_PAIR, _PAIRS_COMPARED)
    for first in range(0, len(own), at_once):
        some = own[first : first + at_once]
        pairs = np.stack([texts[some], texts[other[first : first + at_once]]], axis=1)
        rows = arrays.unique(pairs.ravel())
        sketches = arrays.collect(_rows_of(shards, rows))
        for start in range(0, len(some), _PAIRS_COMPARED):
            part = slice(start, start + _PAIRS_COMPARED)
            one, two = sketches[rows.searchsorted(pairs[part])].T
            later[some[part][are_duplicates(one, two, threshold)]] = True


def are_duplicates(one: NDArray[np.void], two: NDArray[np.void], threshold: float) -> arrays.Mask:
    """Marks the pairs of sketches that are similar, and differ in more than numbers if at all."""
    is_similar = (one["minima"] == two["minima"]).mean(axis=1) >= threshold
    only_numbers = (one["frame"] == two["frame"]) & (one["words"] != two["words"])
    return np.asarray(is_similar & ~only_numbers)


def _rows_of(shards: Shards, ascending: Ints) -> Iterator[NDArray[np.void]]:
    first = 0
    for sketches in shards():
        low, high = ascending.searchsorted([first, first + len(sketches)])
        yield np.asarray(sketches[ascending[low:high] - first])
        first += len(sketches)
