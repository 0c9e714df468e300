"""Near duplicates, by MinHash over word n-grams and locality-sensitive hashing."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray
from rensa import RMinHash
from xxhash import xxh3_64, xxh3_64_intdigest

from data_interventions import out_of_core as ooc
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
_TEXTS_A_PAIR = 8
_FOUND_AT_THRESHOLD = 0.97

#: `words` is a hash of all words, and `frame` the same with every number alike.
SKETCH = np.dtype([("minima", "<u2", _PERMUTATIONS), ("words", "<u8"), ("frame", "<u8")])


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


def near_duplicates(
    sketches: NDArray[np.void], threshold: float, texts: Ints | None = None
) -> NDArray[np.bool_]:
    """Marks each text that is similar to an earlier one, unless they differ only in numbers.

    `texts` has the row of `sketches` for each text, in order. By default each row is one.
    """
    rows = ooc.arange(len(sketches)) if texts is None else texts
    later = ooc.full(len(rows), False)
    none = (np.empty(0, np.int64), np.empty(0, np.int64))
    waiting: tuple[Ints, Ints] = none
    for keys in _bucket_keys(sketches, _band_rows(threshold)):
        found = _candidates(keys if texts is None else ooc.take(keys, texts), later)
        waiting = _different(*map(ooc.concatenate, zip(waiting, found, strict=True)))
        if len(waiting[0]) * _TEXTS_A_PAIR >= len(rows):
            later, waiting = _confirmed(sketches, rows, *waiting, later, threshold), none
    return _confirmed(sketches, rows, *waiting, later, threshold)


def _band_rows(threshold: float) -> int:
    """The most rows a band at which a pair on the threshold is still likely to be found."""
    return max(
        rows
        for rows in range(1, 17)
        if 1 - (1 - threshold**rows) ** (_PERMUTATIONS // rows) >= _FOUND_AT_THRESHOLD
    )


def _bucket_keys(sketches: NDArray[np.void], rows: int) -> Iterator[Hashes]:
    """For each band, the key of each sketch."""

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
        made = [*ooc.collect_columns(keys(some, own) for (some,) in ooc.blocks(sketches))]
        while made:
            yield ooc.settled(made.pop(0))
    # Equal texts must meet even where texts that differ in a number crowd their buckets.
    yield ooc.collect([sketches["words"]])


def _candidates(keys: Hashes, known: NDArray[np.bool_]) -> tuple[Ints, Ints]:
    """Pairs of a text and the first or the previous one of its bucket, which keeps it linear."""
    own, previous, first = ooc.repeats(keys)
    is_open = ~ooc.take(known, own)
    is_third = is_open & (previous != first)
    return (
        ooc.concatenate([ooc.compress(is_open, own), ooc.compress(is_third, own)]),
        ooc.concatenate([ooc.compress(is_open, first), ooc.compress(is_third, previous)]),
    )


def _different(own: Ints, other: Ints) -> tuple[Ints, Ints]:
    """Each pair once. Similar texts meet in most bands."""
    own, other = ooc.sort_by(other, own, other)
    own, other = ooc.sort_by(own, own, other)
    is_new = ooc.is_new(own) | ooc.is_new(other)
    return ooc.compress(is_new, own), ooc.compress(is_new, other)


def _confirmed(
    sketches: NDArray[np.void],
    rows: Ints,
    own: Ints,
    other: Ints,
    known: NDArray[np.bool_],
    threshold: float,
) -> NDArray[np.bool_]:
    """Marks, besides those known, each of `own` that is similar to its `other`."""

    def is_duplicate(one: NDArray[np.void], two: NDArray[np.void]) -> NDArray[np.bool_]:
        is_similar = (one["minima"] == two["minima"]).mean(axis=1) >= threshold
        only_numbers = (one["frame"] == two["frame"]) & (one["words"] != two["words"])
        return np.asarray(is_similar & ~only_numbers)

    at_once = len(rows) // _TEXTS_A_PAIR + 1
    for first in range(0, len(own), at_once):
        some = own[first : first + at_once]
        both = ooc.take(sketches, ooc.take(rows, ooc.concatenate([some, other[first:][:at_once]])))
        are_duplicates = ooc.apply(is_duplicate, both[: len(some)], both[len(some) :])
        known = ooc.put(known, ooc.compress(are_duplicates, some), True)
    return known
