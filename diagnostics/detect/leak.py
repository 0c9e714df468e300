"""The gain on test items beyond that on reference items, and whether the two are of one kind."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

_NGRAM = 5
_FOLDS = 5
#: The area under the ROC curve that two splits of one benchmark may reach.
_ALIKE_UP_TO = 0.55


@dataclass(frozen=True)
class Excess:
    difference: float
    error: float
    freedom: int


def excess_gain(
    gain: Floats, is_test: Flags, base_loss: Floats, texts: Sequence[str], kinds: Sequence[str]
) -> Excess:
    """The coefficient of `is_test` in a regression of each item's gain by the byte.

    A model gains more on items that are hard for the base, short, or full of the benchmark's usual
    words, whether it has read them or not. Allowing for that narrows the interval and cannot bias
    it, since none of these depends on the model or on which items are the test items. Items weigh
    by their bytes. The error is HC3, as items that were read vary more than the others.
    """
    size = np.array([len(text.encode()) for text in texts], float)
    covariates = [base_loss, 1 / size, typicality(texts), *_strata(np.array(kinds), is_test)]
    root = np.sqrt(size)
    design = np.column_stack([is_test, np.ones(len(gain)), *covariates]) * root[:, None]
    solve = np.linalg.pinv(design, rcond=1e-10)
    coefficients, leverage = solve @ (gain * root), np.einsum("ij,ji->i", design, solve)
    left_out = (gain * root - design @ coefficients) / np.maximum(1 - leverage, 1e-6)
    error = float(np.linalg.norm(solve[0] * left_out))
    # With few items on one side, its spread alone decides the error.
    freedom = min(len(gain) - round(leverage.sum()), int(min(is_test.sum(), (~is_test).sum())) - 1)
    return Excess(float(coefficients[0]), error, freedom)


def typicality(texts: Sequence[str]) -> Floats:
    """For each text, the mean log of how many of the texts have each of its character 5-grams."""
    grams = [[t[at : at + _NGRAM] for at in range(max(len(t) - _NGRAM, 0) + 1)] for t in texts]
    counts = Counter(gram for own in grams for gram in set(own))
    return np.array([np.log([counts[gram] for gram in own]).mean() for own in grams])


def _strata(kinds: NDArray[np.str_], is_test: Flags) -> list[Flags]:
    members = (kinds == kind for kind in np.unique(kinds))
    return [own for own in members if min((own & is_test).sum(), (own & ~is_test).sum()) >= 2]


def are_unlike(texts: Sequence[str], is_test: Flags, kinds: Sequence[str]) -> bool:
    """Whether their words alone tell test items from reference items, clearly and beyond chance.

    A model could then gain more on either without having read it. Only items that `excess_gain`
    compares are compared here, so another mix of the same kinds is no difference.
    """
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import RidgeClassifier
    from sklearn.metrics import roc_auc_score
    from sklearn.model_selection import StratifiedKFold, cross_val_predict

    words = TfidfVectorizer(analyzer="char_wb", ngram_range=(4, 4), sublinear_tf=True)
    features = words.fit_transform([f"{text} ...." for text in texts])  # never none at all
    folds = StratifiedKFold(_FOLDS, shuffle=True, random_state=0)
    classifier = RidgeClassifier(class_weight="balanced")
    guesses = cross_val_predict(classifier, features, is_test, cv=folds, method="decision_function")
    strata = _strata(np.array(kinds), is_test)
    for own in (*strata, ~np.any([np.zeros(len(texts), bool), *strata], axis=0)):
        guesses[own] -= guesses[own].mean() if len(set(is_test[own])) == 2 else math.nan
    guesses, is_test = guesses[~np.isnan(guesses)], is_test[~np.isnan(guesses)]
    error = math.sqrt((len(guesses) + 1) / (12 * is_test.sum() * (~is_test).sum()))
    return bool(roc_auc_score(is_test, guesses) - 2 * error > _ALIKE_UP_TO)


def drops_in_context(logprobs: Sequence[float]) -> Floats:
    """From those of `in_context`: 1 for each item that is less likely after another, or else 0."""
    alone, after = np.array(logprobs, float).reshape(-1, 2).T
    return np.asarray(after < alone, float)
