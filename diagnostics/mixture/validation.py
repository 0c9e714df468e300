"""What held-out runs show: which model to take, its intervals, and which runs blew up."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats
from scipy.spatial.distance import cdist

from diagnostics.mixture.models import CONSTANT, MODELS, Array, Predictor, log_linear

_FOLDS, _FOLDS_OF_FEW, _FEW = 5, 10, 100
#: A model must explain as much of the held-out runs as a correlation does by this chance.
_CHANCE = 0.01
#: A run is suspect if it is this many deviations worse than a quick fit to the others. It blew up
#: if it is worse than their chosen model by this many times that model's room for error.
_SUSPECT, _BLOWN_UP = 4.0, 3.0
_MOST_SUSPECTS = 0.2
#: Mixtures are one if the roots of their weights are so close, as the real shares of seeds are.
_SAME_MIXTURE = 0.01


@dataclass(frozen=True, eq=False)
class Surface:
    """The chosen model, fitted to all runs. The objective is the mean of the `counted` scores."""

    scores: Predictor
    counted: NDArray[np.bool_]
    #: A row a model.
    validation: pd.DataFrame
    #: Each run's objective as predicted without the runs of its mixture.
    held_out: Array
    weights: Array
    _folds: list[Predictor]
    _errors: Array

    def objective(self, weights: Array) -> Array:
        return np.asarray(self.scores(weights)[:, self.counted].mean(axis=1))

    def remoteness(self, weights: Array) -> Array:
        """The distance to the nearest run, over that which 95% of runs keep to their nearest."""
        firsts = np.unique(mixtures_of(self.weights), return_index=True)[1]
        roots = np.sqrt(self.weights[firsts])
        usual = np.quantile(np.partition(cdist(roots, roots), 1)[:, 1], 0.95)
        return np.asarray(cdist(np.sqrt(weights), roots).min(axis=1) / usual)

    def interval(self, weights: Array) -> tuple[Array, Array]:
        """Where a run falls 19 times in 20: the held-out errors' quantile, wider where the
        folds' fits disagree more than usual, and away from the runs."""
        count = len(self._errors)
        scores = np.abs(self._errors) / self._spread(self.weights)
        by_rank = np.sort(scores)[min(int(np.ceil(0.95 * (count + 1))), count) - 1]
        quantile = max(by_rank, stats.t.ppf(0.975, count) * np.sqrt(np.mean(scores**2)))
        half = quantile * self._spread(weights) * np.maximum(self.remoteness(weights), 1)
        value = self.objective(weights)
        return value - half, value + half

    def _spread(self, weights: Array) -> Array:
        folds = [fold(weights)[:, self.counted].mean(axis=1) for fold in self._folds]
        jackknife = np.var(folds, axis=0) * (len(folds) - 1)
        return np.asarray(np.sqrt(jackknife + np.median(self._errors**2) + 1e-30))


def mixtures_of(weights: Array) -> NDArray[np.intp]:
    """A number for each run's mixture, from 0."""
    rows, own = np.unique(np.sqrt(weights.round(6)), axis=0, return_inverse=True)
    firsts = np.full(len(rows), -1)
    for at, row in enumerate(rows):
        if firsts[at] < 0:
            firsts[(firsts < 0) & (np.abs(rows - row).max(axis=1) <= _SAME_MIXTURE)] = at
    return np.unique(firsts, return_inverse=True)[1][own]


def fit_sound_runs(
    weights: Array, scores: Array, counted: NDArray[np.bool_]
) -> tuple[Surface, NDArray[np.bool_]]:
    """The surface of the runs that did not blow up, and which runs did."""
    objective = scores[:, counted].mean(axis=1)
    suspect = _suspects(weights, objective)
    surface, blown = fit_surface(weights[~suspect], scores[~suspect], counted), suspect.copy()
    if suspect.any():
        expected, (_, high) = surface.objective(weights), surface.interval(weights)
        others = objective[~suspect]
        # A loss climbs steeply as a domain runs out, so a mixture that is expected to be bad may
        # be much worse.
        room = high - expected + np.maximum(expected - np.median(others), 0)
        blown &= objective - expected > max(others.std(), 1e-12) + _BLOWN_UP * room
        # What every seed of a mixture does is no accident.
        mixture = mixtures_of(weights)
        seeds = np.bincount(mixture)[mixture]
        blown &= (seeds == 1) | (np.bincount(mixture, blown)[mixture] < seeds)
    if (blown != suspect).any():
        surface = fit_surface(weights[~blown], scores[~blown], counted)
    return surface, blown


def _suspects(weights: Array, objective: Array) -> NDArray[np.bool_]:
    """The worst misses are set aside in turn, since one blown-up run can hide another."""
    count = len(objective)
    kept, suspect = np.ones(count, bool), np.zeros(count, bool)

    def misses() -> Array:
        return objective - log_linear(weights[kept], objective[kept, None])(weights)[:, 0]

    left = misses()
    for _ in range(min(int(_MOST_SUSPECTS * count), 50)):
        kept[np.where(kept, left, -np.inf).argmax()] = False
        left = misses()
        bound = objective[kept].std() + _SUSPECT * left[kept].std()
        if left[~kept].min() > bound and len(np.unique(weights[kept], axis=0)) > 3:
            suspect = ~kept
    return suspect


def fit_surface(weights: Array, scores: Array, counted: NDArray[np.bool_]) -> Surface:
    """Runs of one mixture, such as its seeds, are held out together."""
    mixture = mixtures_of(weights)
    distinct = int(mixture.max()) + 1
    count = min(_FOLDS_OF_FEW if distinct < _FEW else _FOLDS, distinct)
    fold = (np.random.default_rng(0).permutation(distinct) % count)[mixture]
    objective = scores[:, counted].mean(axis=1)
    folds, held_out, rows = {}, {}, []
    for name, model in MODELS.items():
        folds[name] = [model(weights[fold != k], scores[fold != k]) for k in range(count)]
        predicted = held_out[name] = np.empty(len(weights))
        for k, fit in enumerate(folds[name]):
            predicted[fold == k] = fit(weights[fold == k])[:, counted].mean(axis=1)
        error = np.sqrt(np.mean((predicted - objective) ** 2))
        varies = name != CONSTANT and np.ptp(predicted) and np.ptp(objective)
        ranks = stats.spearmanr(predicted, objective).statistic if varies else np.nan
        explained = 1 - error**2 / (objective.var() or np.nan)
        rows.append((name, ranks, error, explained, count, len(weights)))
    table = pd.DataFrame(rows, columns=["model", "spearman", "rmse", "r2", "folds", "runs"])
    rmse, freedom = table.set_index("model")["rmse"], distinct - 2
    by_chance = freedom / (freedom + stats.t.isf(_CHANCE, freedom) ** 2)
    best = str(rmse.idxmin()) if rmse.min() ** 2 < by_chance * rmse[CONSTANT] ** 2 else CONSTANT
    table["chosen"] = table["model"] == best
    table = table.sort_values(["chosen", "rmse"], ascending=[False, True], ignore_index=True)
    whole, errors = MODELS[best](weights, scores), held_out[best] - objective
    return Surface(whole, counted, table, held_out[best], weights, folds[best], errors)
