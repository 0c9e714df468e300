"""Random orders and subsets. A generator gives the same ones in memory as on disk."""

from collections.abc import Iterator

import numpy as np

from data_interventions.arrays import Ints
from data_interventions.out_of_core.array import Array, arange, blocks, concatenate, full
from data_interventions.out_of_core.files import collect
from data_interventions.out_of_core.limits import fits
from data_interventions.out_of_core.lookup import marks, put, take
from data_interventions.out_of_core.scans import compress
from data_interventions.out_of_core.sets import repeats
from data_interventions.out_of_core.sorting import sort

#: `Generator.choice` shuffles if it takes more than this part of more than this many.
_SHUFFLED_PART, _FEWEST_SHUFFLED = 50, 10_000


def permutation(size: int, rng: np.random.Generator) -> Ints:
    """A random order. Sorting random keys is faster than swapping, which misses the cache."""
    low_bits = np.uint64(2 ** size.bit_length() - 1)

    def keys(places: Ints) -> Array:
        raw = rng.bit_generator.random_raw(len(places))
        raw &= ~low_bits
        raw |= places.view(np.uint64)
        return raw

    if fits(size):
        (order := keys(np.arange(size))).sort()
        order &= low_bits
        return order.view(np.int64)
    order = sort(collect(keys(places) for (places,) in blocks(arange(size))))
    return (order & low_bits).astype(np.int64)


def sample(size: int, count: int, rng: np.random.Generator) -> Array:
    """Marks `rng.choice(size, count, replace=False)`, and leaves the generator as that does."""
    if fits(size):
        return marks(size, rng.choice(size, count, replace=False))
    if size > _FEWEST_SHUFFLED and count > size // _SHUFFLED_PART:
        return _end_of_a_shuffle(size, count, rng)
    return _by_floyd(size, count, rng)


def _up_to(highest: Ints, rng: np.random.Generator) -> Ints:
    return collect(rng.integers(0, some, endpoint=True) for (some,) in blocks(highest))


def _end_of_a_shuffle(size: int, count: int, rng: np.random.Generator) -> Array:
    """Fisher and Yates swap each of the last places, backwards, with one that is no later.

    A place ends with what its last partner then held, which is what the last partner of that one
    held, and so on. These chains are short, and all are followed at once.
    """
    places = size - 1 - arange(min(count, size - 1))
    partners = _up_to(places, rng)
    moves = partners != places
    last_partner = put(full(size, -1), compress(moves, partners), compress(moves, places))

    def left_behind(places: Ints) -> Iterator[Ints]:
        while True:
            partners = take(last_partner, places)
            yield compress(partners < 0, places)
            if not len(places := compress(partners >= 0, partners)):
                return

    return ~marks(size, collect(left_behind(arange(size - count))))


def _by_floyd(size: int, count: int, rng: np.random.Generator) -> Array:
    """Each of the last places draws one that is no later, and stands in for it if that is taken."""
    places = arange(size - count, size)
    drawn = _up_to(places, rng)
    _up_to(count - 1 - arange(max(count - 1, 0)), rng)  # NumPy then shuffles them
    stands_in = marks(count, repeats(drawn).own)
    late = compress(drawn >= size - count, arange(count))
    targets = take(drawn, late) - (size - count)
    while len(more := compress(take(stands_in, targets) & ~take(stands_in, late), late)):
        stands_in = put(stands_in, more, True)
    return marks(size, concatenate([drawn, compress(stands_in, places)]))
