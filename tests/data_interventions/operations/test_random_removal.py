import pytest


def test_random_removal_drops_its_fraction_and_refills(bench, control):
    built, before = bench.build({"op": "random_removal", "fraction": 0.5}), control.texts()
    assert len(set(before) & set(built.texts())) == pytest.approx(len(before) / 2, abs=1.5)
