"""Work is done once, in any number of threads, in the memory of one matrix."""

import tracemalloc

import numpy as np
import pytest

from diagnostics.weights import analysis, inspect_models, workers


@pytest.fixture
def solved(monkeypatch):
    """The shapes of the matrices that were solved. The eleventh is interrupted if asked for."""

    class Log(list):
        interrupt = False

    log, solve = Log(), analysis.squared_singular_values

    def counting(matrix, solver):
        if log.interrupt and len(log) == 10:
            raise KeyboardInterrupt
        log.append(matrix.shape)
        return solve(matrix, solver)

    monkeypatch.setattr(analysis, "squared_singular_values", counting)
    return log


def test_an_interrupted_run_continues(llama, save, solved, tmp_path):
    folder = save("model", llama())
    solved.interrupt = True
    with pytest.raises(KeyboardInterrupt):
        inspect_models(folder, cache=tmp_path / "cache")
    solved.interrupt = False
    resumed = inspect_models(folder, cache=tmp_path / "cache")
    assert len(solved) == 21
    assert resumed.tables == inspect_models(folder).tables


def test_an_ancestor_is_analysed_once_under_any_name(llama, save, solved, tmp_path):
    a, b = save("a", llama(seed=1)), save("b", llama(seed=2))
    inspect_models(a, against=save("old", llama()), cache=tmp_path / "cache")
    inspect_models([a, b], against=save("copy", llama(), shards=2), cache=tmp_path / "cache")
    assert len(solved) == 21 * (3 + 2)  # three models and two updates


def test_an_edit_and_a_damaged_cache_are_noticed(llama, save, solved, tmp_path):
    weights, cache = llama(), tmp_path / "cache"
    inspect_models(save("model", weights), cache=cache)
    weights["model.layers.1.mlp.up_proj.weight"][3, 4] += 1
    folder = save("model", weights)
    edited = inspect_models(folder, cache=cache)
    assert solved[21:] == [(64, 32)]
    for entry in cache.glob("*/*/*"):
        entry.write_bytes(entry.read_bytes()[:-8])
    assert inspect_models(folder, cache=cache).tables == edited.tables


def test_a_cache_that_cannot_be_written_loses_no_result(llama, save, tmp_path):
    (tmp_path / "file").touch()
    result = inspect_models(save("model", llama()), cache=tmp_path / "file")
    assert result.spectra["alpha"].count() == 21
    assert result.cache_failure is not None


def test_threads_give_the_same_bits_and_share_their_work(llama, save, solved, monkeypatch):
    monkeypatch.setattr(workers, "_WORTH_A_THREAD", 0)
    models, old = [save(name, llama(seed=1)) for name in "ab"], save("old", llama())
    threaded = inspect_models(models, against=old, workers=4)
    assert len(solved) == 21 * 3
    assert threaded.tables == inspect_models(models, against=old, workers=1).tables


def test_ten_times_the_layers_take_little_more_memory(save):
    def peak(layers):
        generator = np.random.default_rng(layers)
        names = [f"layers.{layer}.mlp.up_proj.weight" for layer in range(layers)]
        new, old = (
            save(f"{side}{layers}", {n: generator.random((8000, 32), np.float32) for n in names})
            for side in ("new", "old")
        )
        tracemalloc.start()
        inspect_models(new, against=old, workers=1)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(1)  # whatever is loaded once
    assert peak(20) <= 1.2 * peak(2)
