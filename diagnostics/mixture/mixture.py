"""From a swarm of runs to the tables of a proposed mixture."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from diagnostics.mixture.models import CONSTANT, Array
from diagnostics.mixture.proposal import STEP, effects, propose
from diagnostics.mixture.reading import Swarm
from diagnostics.mixture.validation import Surface, fit_sound_runs, mixtures_of
from shadows_core.errors import InputError

FEWEST_MIXTURES, MOST_RUNS, MOST_DOMAINS, MOST_SCORES = 6, 5000, 100, 100
#: Below this cross-validated R², a proposal deserves a warning.
_WEAK = 0.5
#: A weight counts as outside the sampled range when it is beyond it by this much.
_SLACK = 0.01


@dataclass(frozen=True)
class Goal:
    """What a proposal should do, besides improving the objective."""

    maximize: bool = False
    #: The weight of the KL divergence from the natural mix.
    pull: float = 0.05
    #: The tokens that each domain has, those that the large run trains on, and how often it may
    #: read a domain.
    available: Mapping[str, float] | None = None
    tokens: float | None = None
    max_repeats: float = 4.0

    def __post_init__(self) -> None:
        if not 0 <= self.pull < math.inf:
            raise InputError(f"--pull is {self.pull}. Give 0 or more.")
        if not self.max_repeats > 0:
            raise InputError(f"--max-repeats is {self.max_repeats}. Give more than 0.")
        if self.tokens is not None and self.available is None:
            raise InputError(
                "--tokens caps the repeats of each domain, which needs their sizes. Add "
                "--available, a table with the columns domain and tokens."
            )


@dataclass(frozen=True, eq=False)
class Mixture:
    """The manual's page on mixtures describes each table."""

    mixture: pd.DataFrame
    validation: pd.DataFrame
    predictions: pd.DataFrame
    candidates: pd.DataFrame
    effects: pd.DataFrame
    held_out: pd.DataFrame
    warnings: pd.DataFrame

    def tables(self) -> dict[str, pd.DataFrame]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


def mixture(swarm: Swarm, goal: Goal, predict: pd.DataFrame | None = None) -> Mixture:
    _check_swarm(swarm)
    domains, counted = list(swarm.weights.columns), swarm.scores.columns.isin(swarm.objective)
    every, observed = swarm.weights.to_numpy(float), swarm.scores[swarm.objective].mean(axis=1)
    _supply(domains, every, goal)  # its refusals come before the fit's wait
    sign = -1 if goal.maximize else 1
    with threadpool_limits(1):  # the matrices are small
        # The laws describe losses, so scores to maximise are fitted upside down.
        surface, blown = fit_sound_runs(every, sign * swarm.scores.to_numpy(float), counted)
        runs = every[~blown]
        natural, caps, repeats = _supply(domains, runs, goal)
        price = goal.pull * observed[~blown].std(ddof=0)
        best = propose(surface.objective, runs, natural, caps, price).round(6)
        best /= best.sum()
        changes = sign * effects(surface.scores, runs)
    weights = {"weight": best, "natural": natural, "cap": caps, "repeats": best * repeats}
    sampled = {"sampled_low": runs.min(axis=0), "sampled_high": runs.max(axis=0)}
    proposal = pd.DataFrame({"domain": domains, **weights, **sampled})
    mixes = {"proposal": best, "natural": natural, "balanced": np.full(len(best), 1 / len(best))}
    candidates = _predicted(surface, np.array(list(mixes.values())), sign)
    candidates.insert(0, "mixture", list(mixes))
    asked = np.empty((0, len(domains))) if predict is None else predict[domains].to_numpy(float)
    predictions = _predicted(surface, asked, sign)
    wide = pd.DataFrame(changes, pd.Index(domains, name="domain"), list(swarm.scores.columns))
    moves = pd.Series(wide.rename_axis(columns="score").stack(), name="change").reset_index()
    is_beyond = STEP + (1 - STEP) * np.median(runs, axis=0) > runs.max(axis=0) + _SLACK
    moves["outside"] = np.repeat(is_beyond, wide.shape[1])
    left_out = [
        f"{run} has an objective of {value:.4g}, where the other runs suggest {expected:.4g}. It "
        "is taken to have blown up, and is left out."
        for (run, value), expected in zip(
            observed[blown].items(), sign * surface.objective(every)[blown], strict=True
        )
    ]
    messages = [*swarm.notes, *left_out, *_cautions(goal, surface, proposal, predictions)]
    held_out = {"observed": observed[~blown].to_numpy(), "predicted": sign * surface.held_out}
    return Mixture(
        proposal,
        surface.validation,
        predictions,
        candidates,
        moves,
        pd.DataFrame(held_out),
        pd.DataFrame({"message": messages}, dtype="str"),
    )


def _predicted(surface: Surface, weights: Array, sign: int) -> pd.DataFrame:
    if not len(weights):
        return pd.DataFrame(columns=["value", "low", "high", "outside"])
    low, high = np.sort(sign * np.array(surface.interval(weights)), axis=0)
    outside = beyond(surface.weights, weights).any(axis=1) | (surface.remoteness(weights) > 1.5)
    value = sign * surface.objective(weights)
    return pd.DataFrame({"value": value, "low": low, "high": high, "outside": outside})


def beyond(runs: Array, weights: Array) -> Array:
    """For each weight, whether it is outside the range that the runs sampled."""
    return np.asarray((weights > runs.max(axis=0) + _SLACK) | (weights < runs.min(axis=0) - _SLACK))


def _supply(domains: list[str], runs: Array, goal: Goal) -> tuple[Array, Array, Array]:
    """The natural mix, the cap of each weight, and the repeats that a weight of 1 would mean."""
    # Nothing is known of a domain that no run has read.
    caps, repeats = (runs.max(axis=0) > 0).astype(float), np.full(len(domains), np.nan)
    if goal.available is None:
        return runs.mean(axis=0), caps, repeats
    sizes = np.array([_size(domain, goal.available) for domain in domains])
    if goal.tokens is not None:
        caps = np.minimum(caps, goal.max_repeats * sizes / goal.tokens)
        repeats = goal.tokens / np.where(sizes > 0, sizes, np.inf)
    if caps.sum() < 1 or not sizes.any():
        raise InputError(
            f"The domains hold {sizes.sum():,.0f} tokens, too few for {goal.tokens or 1:,.0f} with "
            f"at most {goal.max_repeats:g} repeats. Raise --max-repeats, or lower --tokens."
        )
    return sizes / sizes.sum(), caps, repeats


def _size(domain: str, available: Mapping[str, float]) -> float:
    if domain not in available:
        raise InputError(
            f'--available has no row for "{domain}". Name each domain as its column of weights is.'
        )
    return available[domain]


def _check_swarm(swarm: Swarm) -> None:
    runs, domains = swarm.weights.shape
    if domains < 2:
        raise InputError("A mixture needs two domains or more. Widen --weights, as in 'w_*'.")
    for count, most, what in (
        (runs, MOST_RUNS, "runs"),
        (domains, MOST_DOMAINS, "domains"),
        (swarm.scores.shape[1], MOST_SCORES, "scores"),
    ):
        if count > most:
            raise InputError(f"A mixture is fitted to up to {most:,} {what}, not {count:,}.")
    needed = max(FEWEST_MIXTURES, domains + 1)
    if (distinct := len(set(mixtures_of(swarm.weights.to_numpy(float))))) < needed:
        raise InputError(
            f"The runs with scores cover {distinct} different mixtures, and {domains} domains "
            f"need {needed} at the least. Add runs: about four mixtures for each domain fit well."
        )
    if swarm.scores[swarm.objective].mean(axis=1).nunique() == 1:
        raise InputError("The objective is the same for every run. Choose another --objective.")


def _cautions(
    goal: Goal, surface: Surface, proposal: pd.DataFrame, predictions: pd.DataFrame
) -> Iterator[str]:
    chosen = surface.validation.iloc[0]
    if chosen["model"] == CONSTANT:
        yield (
            "No model predicts held-out runs better than chance would, so any other proposal than "
            "the natural mix would be weakly founded. Add runs, or choose an objective with less "
            "noise."
        )
    elif (explained := chosen["r2"]) < _WEAK:
        yield (
            f"The best model explains {max(explained, 0):.0%} of the variance of held-out runs, so "
            "the proposal is weakly founded. Add runs, or choose an objective with less noise."
        )
    best = proposal["weight"].to_numpy()[None]
    outside = proposal[beyond(surface.weights, best)[0]]
    ranges = [
        f"{row.domain} at {row.weight:.0%} (sampled from {row.sampled_low:.0%} to "
        f"{row.sampled_high:.0%})"
        for row in outside.itertuples()
    ]
    if chosen["model"] != CONSTANT and (ranges or surface.remoteness(best)[0] > 1.5):
        yield (
            f"The proposal is outside the sampled region: {', '.join(ranges) or 'no run is near'}. "
            "Its predicted score is an extrapolation. Confirm it, or raise --pull."
        )
    if count := int(predictions["outside"].sum()):
        yield f"Of the mixtures to predict, {count} are outside the sampled region."
    for domain in proposal.loc[proposal["sampled_high"] == 0, "domain"]:
        yield f"No run has read {domain}, so the proposal leaves it out."
    if goal.available is not None and goal.tokens is None:
        yield "Repeats are not capped. Give --tokens, the budget of the run that takes the mixture."
