import numpy as np
import pytest

from data_interventions.operations.sample_mixture import SampleMixture


def test_weights_have_the_dirichlets_mean_and_stay_within_the_text():
    sizes = np.array([100.0, 400.0, 1600.0])
    drawn = np.array([SampleMixture(n).weights(sizes, sizes, 10) for n in range(600)])
    assert drawn.mean(axis=0) == pytest.approx(np.array([1, 2, 4]) / 7, abs=0.03)
    drawn = np.array([SampleMixture(n).weights(sizes, sizes, 1500) for n in range(50)])
    assert (1500 * drawn < sizes).all() and drawn.sum(axis=1) == pytest.approx(1)


def test_a_number_is_one_mixture_with_no_repeats(bench):
    def shares(number, **options):
        built = bench.build({"op": "sample_mixture", "number": number}, **options)
        assert built.summary["max_exposures"] == 1
        return {row["domain"]: float(row["share"]) for row in built.table("domains", part="window")}

    assert shares(0, seed=1) == pytest.approx(shares(0), abs=1e-3)
    assert shares(1) != pytest.approx(shares(0), abs=0.02)
