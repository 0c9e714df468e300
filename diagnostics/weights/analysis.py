"""Spectra of several models, and the changes between pairs of them."""

import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from diagnostics.weights import change, pairing, spectrum
from diagnostics.weights.cache import Cache, digest
from diagnostics.weights.devices import choose_solver
from diagnostics.weights.eigenvalues import cost, squared_singular_values
from diagnostics.weights.families import Part
from diagnostics.weights.heads import head_change
from diagnostics.weights.matrices import Key, Matrix
from diagnostics.weights.model import Model
from diagnostics.weights.tensors import Float64
from diagnostics.weights.workers import choose_workers, run_all

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class FittedMatrix:
    """What is kept of a matrix once it has been read: a few kilobytes."""

    matrix: Matrix
    digest: str
    #: Ascending; none if the matrix is not finite.
    eigenvalues: Float64
    sample: NDArray[np.float32] | None
    spectrum: spectrum.Spectrum


@dataclass(frozen=True)
class Analysed:
    model: Model
    measured: Mapping[Key, FittedMatrix]


@dataclass(frozen=True)
class HeadChange:
    part: Part
    layer: int
    heads: int
    #: The heads whose best match has another number in the reference.
    heads_moved: int
    ov_relative_change: float | None
    ov_correlation: float | None


@dataclass(frozen=True)
class Difference:
    changes: Mapping[Key, change.Change]
    heads: Sequence[HeadChange]
    unpaired: Sequence[pairing.Unpaired]


#: A layer's value and output matrices, those of the reference, and the number of heads.
_Attention: TypeAlias = tuple[tuple[FittedMatrix, ...], int]


class Analyser:
    """Reads one matrix at a time in each thread, and computes nothing that it has seen before."""

    def __init__(
        self,
        models: Sequence[Model],
        cache: Path | None = None,
        workers: int | None = None,
        device: str = "auto",
        show_progress: bool = True,
    ) -> None:
        shapes = [matrix.shape for model in models for matrix in model.matrices.values()]
        self._models = models
        self._solver = choose_solver(device, sum(map(cost, shapes)))
        self._workers = choose_workers(workers, max(map(math.prod, shapes)))
        self._show_progress = show_progress
        self.cache = Cache(cache)

    def spectra(self) -> list[Analysed]:
        """One for each model, in their order."""
        matrices = [matrix for model in self._models for matrix in model.matrices.values()]
        tasks = [(matrix, cost(matrix.shape)) for matrix in matrices]
        results = iter(self._run("Spectra", self._measure, tasks))
        return [Analysed(m, {key: next(results) for key in m.matrices}) for m in self._models]

    def differences(self, pairs: Sequence[tuple[Analysed, Analysed]]) -> list[Difference]:
        """One for each (model, reference), in their order."""
        paired = [pairing.pair(own.model.matrices, old.model.matrices) for own, old in pairs]
        tasks, layers = [], []
        for (own, old), (keys, _) in zip(pairs, paired, strict=True):
            alike = _alike(old)
            for key in keys:
                measured = own.measured[key]
                task = (measured, old.measured[key], alike[_kind(measured)])
                tasks.append((task, cost(measured.matrix.shape)))
            layers.append(_attention_layers(own, old, keys))
        changes = iter(self._run("Changes", lambda task: self._compare(*task), tasks))
        costs = [(a, cost(a[0][1].matrix.shape)) for each in layers for a in each]
        heads = iter(self._run("Heads", lambda task: self._compare_heads(*task), costs))
        return [
            Difference({key: next(changes) for key in keys}, [next(heads) for _ in each], unpaired)
            for (keys, unpaired), each in zip(paired, layers, strict=True)
        ]

    def _run(self, name: str, work: Callable[[T], R], tasks: Sequence[tuple[T, int]]) -> list[R]:
        return run_all(work, tasks, self._workers, name if self._show_progress else None)

    def _measure(self, matrix: Matrix) -> FittedMatrix:
        weights = matrix.read()
        name = digest(weights)

        def solve() -> Float64:
            # Under this bound no sum of squares overflows; NaN fails the test too.
            is_finite = max(abs(float(weights.max())), abs(float(weights.min()))) < 1e100
            return squared_singular_values(weights, self._solver) if is_finite else np.empty(0)

        eigenvalues = self.cache.get("eigenvalues", [name], solve)
        sides = sorted(matrix.shape)
        baseline = self.cache.get("random", sides, lambda: spectrum.random_baseline(*sides))
        sample = pairing.sample(weights) if len(eigenvalues) else None
        return FittedMatrix(
            matrix, name, eigenvalues, sample, spectrum.describe(eigenvalues, baseline)
        )

    def _compare(
        self, own: FittedMatrix, old: FittedMatrix, alike: Mapping[Key, FittedMatrix]
    ) -> change.Change:
        if own.sample is None or old.sample is None:
            side = "the matrix" if own.sample is None else "the reference"
            return change.Change(reason=f"{side} is {spectrum.NOT_FINITE}")
        read_own, read_old = functools.cache(own.matrix.read), functools.cache(old.matrix.read)

        def solve() -> Float64:
            if own.digest == old.digest:
                return np.zeros(1)
            update = np.subtract(read_own(), read_old(), dtype=np.float64)
            return squared_singular_values(update, self._solver)

        inputs = (own.digest, old.digest)
        moments = self.cache.get("sums", inputs, lambda: change.moments(read_own(), read_old()))
        update = self.cache.get("update", inputs, solve)
        result = change.describe(moments, own.eigenvalues, old.eigenvalues, update)

        samples = {key: other.sample for key, other in alike.items() if other.sample is not None}
        if key := pairing.rival(own.sample, samples, old.matrix.key):
            *_, correlation = self.cache.get(
                "sums",
                (own.digest, alike[key].digest),
                lambda: change.moments(read_own(), alike[key].matrix.read()),
            ).tolist()
            if correlation > (result.correlation or 0.0):
                return dataclasses.replace(
                    result, better_layer=key.layer, better_correlation=correlation
                )
        return result

    def _compare_heads(self, matrices: tuple[FittedMatrix, ...], heads: int) -> HeadChange:
        def compute() -> Float64:
            value, output, old_value, old_output = (m.matrix.read() for m in matrices)
            return head_change(value, output, old_value, old_output, heads)

        values = self.cache.get("heads", [heads, *(m.digest for m in matrices)], compute).tolist()
        size, correlation = (None if math.isnan(value) else value for value in values[1:])
        key = matrices[0].matrix.key
        return HeadChange(key.part, key.layer or 0, heads, int(values[0]), size, correlation)


def _kind(measured: FittedMatrix) -> tuple[Key, tuple[int, int]]:
    return measured.matrix.key._replace(layer=None), measured.matrix.shape


def _alike(analysed: Analysed) -> dict[tuple[Key, tuple[int, int]], dict[Key, FittedMatrix]]:
    """The matrices that differ only in their layer, and so could be mistaken for each other."""
    kinds: dict[tuple[Key, tuple[int, int]], dict[Key, FittedMatrix]] = defaultdict(dict)
    for key, measured in analysed.measured.items():
        kinds[_kind(measured)][key] = measured
    return kinds


def _attention_layers(own: Analysed, old: Analysed, paired: Sequence[Key]) -> list[_Attention]:
    """The layers whose heads can be compared."""
    layers, keys = [], set(paired)
    for value in paired:
        output = value._replace(role="o_proj")
        counts = {side.model.heads.get(value.part) for side in (own, old)} - {None}
        if value.role != "v_proj" or output not in keys or len(counts) != 1:
            continue
        heads = counts.pop() or 1
        matrices = tuple(side.measured[key] for side in (own, old) for key in (value, output))
        values, outputs = matrices[0].matrix.shape[0], matrices[1].matrix.shape[1]
        fits = outputs % heads == 0 and values % (outputs // heads) == 0 and outputs % values == 0
        if fits and all(len(measured.eigenvalues) for measured in matrices):
            layers.append((matrices, heads))
    return layers
