"""Arrays in scratch files have NumPy's values."""

import resource
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from xxhash import xxh3_128_hexdigest

from data_interventions import arrays
from data_interventions.corpus.stream import Stream
from shadows_core.errors import InputError


@contextmanager
def tiny():
    with patch.multiple(arrays, MEMORY_BYTES=16, BLOCK_ROWS=4):
        yield


def same(ours, expected):
    assert type(ours) is np.ndarray
    np.testing.assert_array_equal(ours, expected, strict=True)


def of(*dtypes):
    return hnp.arrays(st.sampled_from(dtypes).map(np.dtype), st.integers(0, 40))


@given(of("f8", "f4", "u8", "i8", "i4", "u1", "?"))
def test_the_order_is_numpys_stable_one(keys):
    with tiny():
        same(arrays.argsort(keys), np.argsort(keys, kind="stable"))


@pytest.mark.parametrize("step", [1, 2**-52])
def test_keys_that_differ_only_in_their_last_bits_are_ordered(step):
    near = np.random.default_rng(0).integers(50, size=3000) * step + 1
    keys = np.r_[near, -(2**62), 2**62, near[::-1]].astype(type(step))
    with patch.multiple(arrays, MEMORY_BYTES=1000, BLOCK_ROWS=64):
        same(arrays.argsort(keys), np.argsort(keys, kind="stable"))


@given(of("u8"), st.data())
def test_equal_values_are_found(values, data):
    others = np.r_[values[:: data.draw(st.integers(1, 9))], data.draw(of("u8"))]
    different, index, inverse = np.unique(values, return_index=True, return_inverse=True)
    earlier = [np.flatnonzero(values[:at] == value) for at, value in enumerate(values)]
    with tiny():
        same(arrays.unique(values), different)
        same(np.concatenate(arrays.distinct(values)), np.r_[index, inverse])
        same(arrays.isin(values, others), np.isin(values, others))
        found = sorted(zip(*arrays.repeats(values), strict=True))
    assert found == [(at, one[-1], one[0]) for at, one in enumerate(earlier) if len(one)]


@given(st.integers(0, 60), st.integers(0, 99))
def test_passes_over_an_array(size, seed):
    rng = np.random.default_rng(seed)
    bins, weights = rng.integers(9, size=size, dtype=np.int32), rng.random(size)
    order = arrays.permutation(size, np.random.default_rng(seed))
    with tiny():
        same(arrays.permutation(size, np.random.default_rng(seed)), order)
        same(np.sort(order), np.arange(size))
        same(arrays.take(weights, order), weights[order])
        same(arrays.compress(bins > 3, weights), weights[bins > 3])
        same(arrays.cumsum(bins), np.cumsum(bins, dtype=np.int64))
        assert arrays.bincount(bins, weights, 5).tolist() == np.bincount(bins, weights, 5).tolist()
        assert arrays.digest(bins[:7], bins[7:]) == xxh3_128_hexdigest(bins.tobytes())


@given(st.lists(st.integers(1, 6), min_size=1, max_size=20), st.data())
def test_ranges_of_a_stream_have_its_tokens(lengths, data):
    def tokens(stream):
        spans = zip(stream.documents, stream.skips, stream.lengths, strict=True)
        return [(document, skip + n) for document, skip, size in spans for n in range(size)]

    numbers = np.arange(len(lengths))
    whole = Stream(numbers, numbers.astype(np.int32), np.cumsum(lengths))
    edge = st.integers(0, whole.tokens)
    ranges = data.draw(st.lists(st.tuples(edge, edge).map(sorted), min_size=1, max_size=6))
    with tiny():
        selected = tokens(whole.select(np.array(ranges)))
    assert selected == [token for start, end in ranges for token in tokens(whole)[start:end]]


def test_a_large_result_is_a_mapped_file_without_a_name(tmp_path, monkeypatch, full_disk):
    monkeypatch.delenv("SHADOWS_SCRATCH", raising=False)
    with tiny(), arrays.scratch_in(tmp_path):
        large = arrays.collect(arrays.positions(0, 100))
        with pytest.raises(InputError, match=f"{tmp_path} .* SHADOWS_SCRATCH"), full_disk(790):
            arrays.collect(arrays.positions(0, 100))
    assert isinstance(large.base.base, np.memmap) and not list(tmp_path.iterdir())
    large[::-1].sort()
    assert large.tolist() == list(range(99, -1, -1))


def test_a_cap_on_address_space_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "MEMORY_BYTES", 0)
    limits, part = resource.getrlimit(resource.RLIMIT_AS), np.zeros(2**20)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**24, limits[1]))
    try:
        with arrays.scratch_in(tmp_path), pytest.raises(InputError, match="ulimit -v"):
            arrays.collect([part] * 6)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
