"""Models of how scores depend on the weights of domains.

Each takes the weights (runs by domains) and the scores (runs by scores), and gives a function
from other weights to their scores. Each score is fitted alone, so a mean of scores is predicted
as the mean of its parts.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares
from scipy.spatial.distance import pdist
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline

Array = NDArray[np.float64]
Predictor = Callable[[Array], Array]
Model = Callable[[Array, Array], Predictor]
#: From parameters and weights to the values, and their derivatives by the parameters.
_Form = Callable[[Array, Array], tuple[Array, Array]]

_PENALTIES = np.logspace(-6, 3, 19)
#: Of Student's t, for the residuals. One run that went wrong then does not bend a law.
_FREEDOM = 4


def power_law(weights: Array, scores: Array) -> Predictor:
    """`c + b·(Σ tᵢ·wᵢ^γ)^−α + Σ sᵢ·√wᵢ`.

    A loss falls as a power of the data that count for it, and domain i counts at the rate tᵢ. The
    last term is held small, and lets a domain do harm.
    """
    domains = weights.shape[1]
    mean = np.r_[0, 1, 0.2, -0.3, np.zeros(2 * domains)]
    sd = np.r_[10, 10, 0.5, 0.5, np.full(domains, 2.0), np.full(domains, 0.1)]
    design = np.column_stack([np.ones(len(weights)), np.log(weights + 0.003)])

    def start(score: Array) -> Array:
        helps = -np.linalg.lstsq(design, score)[0][1:]
        rates = 3 * np.clip(helps / max(np.abs(helps).max(), 1e-12), 0, 1) - 1
        return np.asarray(np.r_[mean[:4], rates, np.zeros(domains)])

    return _law(_power_form, weights, scores, mean, sd, start)


def exponential_law(weights: Array, scores: Array) -> Predictor:
    """`c + exp(Σ tᵢ·wᵢ)`, the mixing law of Ye et al. (2024)."""
    mean = np.r_[-2.0, np.ones(weights.shape[1])]
    sd = np.r_[30.0, np.full(weights.shape[1], 10.0)]
    return _law(_exponential_form, weights, scores, mean, sd, lambda _: mean)


def log_linear(weights: Array, scores: Array) -> Predictor:
    """Ridge regression on the weights and their logarithms."""

    def features(rows: Array) -> Array:
        return np.hstack([np.log(rows + 0.01) / 4, 2 * rows])

    ridge = RidgeCV(_PENALTIES, alpha_per_target=True).fit(features(weights), scores)
    return lambda rows: np.reshape(ridge.predict(features(rows)), (len(rows), -1))


def kernel_ridge(weights: Array, scores: Array) -> Predictor:
    """Any smooth function of the weights' square roots."""
    width = 4 * float(np.mean(pdist(np.sqrt(weights[:500]), "sqeuclidean"))) or 1.0
    basis = Nystroem(gamma=1 / width, n_components=min(len(weights), 300), random_state=0)
    ridge = make_pipeline(basis, RidgeCV(_PENALTIES, alpha_per_target=True))
    ridge.fit(np.sqrt(weights), scores)
    return lambda rows: np.reshape(ridge.predict(np.sqrt(rows)), (len(rows), -1))


def constant(weights: Array, scores: Array) -> Predictor:
    """The weights make no difference."""
    return lambda rows: np.tile(scores.mean(axis=0), (len(rows), 1))


CONSTANT = "constant"
MODELS: dict[str, Model] = {
    "power law": power_law,
    "exponential law": exponential_law,
    "log-linear": log_linear,
    "kernel ridge": kernel_ridge,
    CONSTANT: constant,
}


def _power_form(parameters: Array, weights: Array) -> tuple[Array, Array]:
    constant, size, exponent, log_gamma = parameters[:4]
    rates, slopes = np.split(parameters[4:], 2)
    gamma, alpha = np.exp(min(log_gamma, 3)), np.clip(exponent, -5, 5) + 1e-7
    logs = np.log(np.maximum(weights, 1e-300))
    parts = np.exp(np.minimum(rates, 30) + gamma * logs)
    data = parts.sum(axis=1) + 1e-9
    power, fallen = data**-alpha, np.expm1(-alpha * np.log(data)) / alpha
    by_rate = -size * (power / data)[:, None] * parts
    by_alpha = -size * (np.log(data) * power + fallen) / alpha
    by_gamma = gamma * (by_rate * logs).sum(axis=1)
    roots = np.sqrt(weights)
    slope = np.column_stack([np.ones(len(data)), fallen, by_alpha, by_gamma, by_rate, roots])
    return constant + size * fallen + roots @ slopes, slope


def _exponential_form(parameters: Array, weights: Array) -> tuple[Array, Array]:
    above = np.exp(np.minimum(weights @ parameters[1:], 30))
    return parameters[0] + above, np.column_stack([np.ones(len(above)), above[:, None] * weights])


def _law(
    form: _Form, weights: Array, scores: Array, mean: Array, sd: Array, start: Predictor
) -> Predictor:
    """`mean` and `sd` are the normal prior of the parameters, for standardised scores."""
    centre, unit = scores.mean(axis=0), scores.std(axis=0)
    standard = (scores - centre) / np.where(unit > 0, unit, 1)
    fits = [_posterior_mode(form, weights, own, mean, sd, start(own)) for own in standard.T]
    return lambda rows: centre + unit * np.column_stack([form(fit, rows)[0] for fit in fits])


def _posterior_mode(
    form: _Form, weights: Array, score: Array, mean: Array, sd: Array, parameters: Array
) -> Array:
    def residuals(trial: Array, errors: Array) -> Array:
        return np.asarray(np.r_[(form(trial, weights)[0] - score) / errors, (trial - mean) / sd])

    def jacobian(trial: Array, errors: Array) -> Array:
        return np.vstack([form(trial, weights)[1] / errors[:, None], np.diag(1 / sd)])

    noise, robust = 0.2, np.ones(len(score))
    for _ in range(3):
        errors = noise / np.sqrt(robust)
        fit = least_squares(
            residuals, parameters, jacobian, method="lm", ftol=1e-4, max_nfev=60, args=(errors,)
        )
        parameters, squares = fit.x, (form(fit.x, weights)[0] - score) ** 2
        used = len(mean) - (np.diag(np.linalg.pinv(fit.jac.T @ fit.jac)) / sd**2).sum()
        noise = max(float(np.sqrt(robust @ squares / max(len(score) - used, 1))), 1e-3)
        robust = (_FREEDOM + 1) / (_FREEDOM + squares / noise**2)
    return parameters
