"""A program that was written for NumPy arrays gets the same from an array on disk."""

import pickle

import numpy as np
import pytest

from data_interventions import out_of_core as ooc

VALUES = np.random.default_rng(0).integers(1, 50, 60)
USES = {
    "sum": np.sum,
    "max": np.max,
    "min along an axis": lambda x: x.min(0),
    "any with kept axes": lambda x: np.any(x > 48, keepdims=True),
    "sum of some": lambda x: np.sum(x, where=x > 9),
    "mean": lambda x: x.mean(),
    "median": np.median,
    "size": lambda x: x.size,
    "list": lambda x: x.tolist() + list(x),
    "cast": lambda x: x.astype(np.int8, copy=False),
    "running maximum": np.maximum.accumulate,
    "dot product": lambda x: x @ x,
    "two results": lambda x: divmod(x, 7),
    "added in place": lambda x: np.ones(60, np.int64).__iadd__(x),
    "added where": lambda x: np.add(x, 1, out=np.zeros(60, np.int64), where=x > 9),
    "pickle": lambda x: pickle.loads(pickle.dumps(x)),
}


@pytest.fixture
def on_disk():
    with ooc.limited(rows=9, block=4):
        array = ooc.collect([VALUES])
        assert isinstance(array, ooc.DiskArray)
        yield array


@pytest.mark.parametrize("name", USES)
def test_reading(on_disk, name):
    ours, theirs = (np.asarray(USES[name](array)) for array in (on_disk, VALUES))
    np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize(
    "change", [lambda x: x.sort(), lambda x: x.__iadd__(1), lambda x: np.add.at(x, [0], 1)]
)
def test_a_change_in_place_is_refused(on_disk, change):
    with pytest.raises((TypeError, ValueError)):
        change(on_disk)
    assert on_disk.tolist() == VALUES.tolist()
