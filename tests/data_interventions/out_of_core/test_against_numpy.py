"""With limits of a few rows, every function gives what NumPy gives."""

import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from xxhash import xxh3_128_hexdigest

from data_interventions import out_of_core as ooc

KINDS = {
    "few values": lambda rng, n: rng.integers(3, size=n).astype(np.uint8),
    "one value": lambda rng, n: np.full(n, 7, np.int32),
    "signed": lambda rng, n: rng.integers(-40, 40, n),
    "hashes": lambda rng, n: rng.choice(rng.bit_generator.random_raw(60), n),
    "close and far": lambda rng, n: rng.integers(4, size=n) + rng.choice([-(2**63), 0, 2**62], n),
    "ascending": lambda rng, n: np.arange(n) // 2,
    "descending": lambda rng, n: -np.arange(n),
    "floats": lambda rng, n: rng.normal(size=n).round(1),
}


def cases(test):
    """Gives a test a generator and keys, in memory or not, with small limits in force."""

    @settings(max_examples=60, deadline=None, derandomize=True)
    @given(
        seed=st.integers(0, 2**32),
        size=st.integers(0, 150),
        kind=st.sampled_from(list(KINDS)),
        limits=st.sampled_from([(9, 4), (16, 16), (40, 7), (1000, 30)]),
    )
    def run(seed, size, kind, limits):
        rng = np.random.default_rng(seed)
        with ooc.limited(rows=limits[0], block=limits[1]):
            test(rng, KINDS[kind](rng, size))

    run.__name__ = test.__name__
    return run


pytestmark = pytest.mark.usefixtures("nothing_loaded_whole")


def stored(array):
    return ooc.collect([array])


def same(ours, theirs):
    assert isinstance(ours, ooc.DiskArray) or ooc.fits(len(ours))
    np.testing.assert_array_equal(ooc.load(ours), theirs, strict=True)


@cases
def test_slices_and_arithmetic(rng, keys):
    ours, (start, end) = stored(keys), rng.integers(-160, 160, 2)
    same(ours[start:end], keys[start:end])
    same((ours[1:] > ours[:-1]) | (keys[1:] == 1), (keys[1:] > keys[:-1]) | (keys[1:] == 1))
    same(ooc.apply(np.where, ours > 0, ours, 0).astype(float), np.where(keys > 0, keys, 0) * 1.0)
    same(ooc.concatenate([ours, np.arange(3.0), ours[:0], ours]), np.r_[keys, 0.0, 1, 2, keys])
    parts = [(keys > 0).astype(np.int32), np.arange(3) << 40, keys > 0, keys / 2]
    same(ooc.collect(parts), np.concatenate(parts))
    assert ((ours > 0).any(), (ours > 0).all()) == ((keys > 0).any(), (keys > 0).all())
    if len(keys):
        assert (ours[0], ours[-1], ours.min(), ours.max()) == (*keys[[0, -1]], min(keys), max(keys))


@pytest.mark.parametrize("size", [129, 1000, 8193, 100_003])
def test_a_sum_of_floats_is_rounded_alike(size):
    numbers = np.random.default_rng(size).lognormal(0, 4, (20, size))
    with ooc.limited(rows=100, block=50):
        assert [stored(row).sum() for row in numbers] == [row.sum() for row in numbers]


@cases
def test_scans(rng, keys):
    counts, mask = rng.integers(4, size=len(keys)), rng.random(len(keys)) < rng.random()
    same(ooc.cumsum(stored(mask)), np.cumsum(mask))
    same(ooc.diff(ooc.cumsum(stored(counts))), counts)
    same(ooc.compress(stored(mask), stored(keys)), keys[mask])
    same(ooc.flatnonzero(stored(mask)), np.flatnonzero(mask))
    same(ooc.repeat(stored(keys), stored(counts)), np.repeat(keys, counts))


@cases
def test_sorting_is_stable(rng, keys):
    order, rows = np.argsort(keys, kind="stable"), rng.random((len(keys), 5))
    ours = stored(keys)
    same(ooc.argsort(ours), order)
    same(ooc.sort(ours), keys[order])
    for found, column in zip(ooc.sort_by(ours, stored(rows), ours), (rows, keys), strict=True):
        same(found, column[order])


def test_what_is_no_number_sorts_last():
    keys = np.random.default_rng(0).choice([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.5], 500)
    with ooc.limited(rows=9, block=4):
        for some in (keys, np.full(50, np.nan), np.r_[np.arange(200.0), np.nan]):
            same(ooc.argsort(stored(some)), np.argsort(some, kind="stable"))


@cases
def test_reading_and_writing_at_places(rng, keys):
    places = rng.integers(max(len(keys), 1), size=rng.integers(200) if len(keys) else 0)
    rows, weights = rng.random((len(keys), 5)), rng.lognormal(0, 9, len(places))
    found = ooc.take_columns([stored(keys), stored(rows)], stored(places))
    same(found[0], keys[places])
    same(found[1], rows[places])
    written = keys.astype(float)
    written[places] = weights
    same(ooc.put(stored(keys).astype(float), stored(places), stored(weights)), written)
    same(ooc.marks(len(keys), stored(places)), np.isin(np.arange(len(keys)), places))
    if len(places):
        same(ooc.bincount(stored(places)), np.bincount(places))
        same(ooc.bincount(stored(places), stored(weights), 20), np.bincount(places, weights, 20))


@pytest.mark.parametrize("place", [-1, 50])
def test_a_place_outside_is_refused(place):
    with ooc.limited(rows=9, block=4):
        with pytest.raises(IndexError):
            ooc.take(ooc.arange(50), np.array([3, place]))
        with pytest.raises(IndexError):
            ooc.marks(50, np.array([3, place]))


@cases
def test_searching(rng, keys):
    ascending, values = np.sort(keys[::2]), rng.permutation(keys)
    for side in ("left", "right"):
        expected = np.searchsorted(ascending, values, side)
        same(ooc.searchsorted(stored(ascending), stored(values), side), expected)
        assert [ooc.searchsorted(stored(ascending), v, side) for v in values[:5]] == [*expected[:5]]
    same(ooc.isin(stored(values), stored(keys[::3])), np.isin(values, keys[::3]))
    xp, fp = np.cumsum(rng.integers(1, 4, len(keys) + 1)) / 2, rng.random(len(keys) + 1)
    x = np.r_[rng.random(60) * (xp[-1] + 2), xp]
    same(ooc.interp(stored(x), stored(xp), stored(fp)), np.interp(x, xp, fp))


@cases
def test_equal_values(rng, keys):
    values, firsts, members = np.unique(keys, return_index=True, return_inverse=True)
    same(ooc.unique(stored(keys)), values)
    for ours, theirs in zip(ooc.distinct(stored(keys)), (firsts, members), strict=True):
        same(ours, theirs)
    earlier = {n: np.flatnonzero(keys[:n] == key) for n, key in enumerate(keys)}
    found = zip(*map(ooc.load, ooc.repeats(stored(keys))), strict=True)
    assert sorted(found) == [(n, at[-1], at[0]) for n, at in earlier.items() if len(at)]


@pytest.mark.parametrize(
    ("size", "count"),
    [
        *[(300, count) for count in (0, 1, 150, 299, 300)],
        (10_000, 9000),
        *[(10_001, count) for count in (200, 201, 5000, 10_000, 10_001)],
        (30_000, 27_000),
    ],
)
@pytest.mark.parametrize("seed", [0, 1])
def test_a_sample_is_numpys_and_leaves_the_generator_alike(size, count, seed):
    ours, theirs = np.random.default_rng(seed), np.random.default_rng(seed)
    with ooc.limited(rows=size // 10, block=size // 13):
        found = ooc.sample(size, count, ours)
        same(found, np.isin(np.arange(size), theirs.choice(size, count, replace=False)))
    assert ours.bit_generator.state == theirs.bit_generator.state


@cases
def test_a_permutation_is_the_order_of_the_generators_numbers(rng, keys):
    seed, size = rng.integers(99), len(keys)
    numbers = np.random.default_rng(seed).bit_generator.random_raw(size)
    same(ooc.permutation(size, np.random.default_rng(seed)), np.argsort(numbers))


@pytest.mark.parametrize(
    "array",
    [np.arange(100), np.empty(0, np.int32), np.ones((30, 3)), np.ones(40, "i1,(3,)u2")],
    ids=["numbers", "empty", "rows", "records"],
)
def test_files_are_numpys(array, tmp_path):
    np.save(theirs := io.BytesIO(), array)
    with ooc.limited(rows=9, block=4):
        ooc.save_npy(tmp_path / "a.npy", stored(array))
        same(ooc.open_npy(tmp_path / "a.npy"), array)
        assert ooc.digest(stored(array)) == xxh3_128_hexdigest(array.tobytes())
    assert (tmp_path / "a.npy").read_bytes() == theirs.getvalue()
