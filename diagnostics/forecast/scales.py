"""How a metric relates to a loss, and the scale on which its errors are about even."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

Array = NDArray[np.float64]
Kind = Literal["loss", "perplexity", "accuracy", "other"]

#: Keeps the logit of an accuracy of 0 or 1 finite, and a change of one item near them modest.
_MARGIN = 0.02


@dataclass(frozen=True)
class Scale:
    """A map of a metric's values to a working scale on which lower is better.

    That is the logarithm of a loss, the double logarithm of a perplexity, the negated logit of
    an accuracy, and the standardised value of anything else.
    """

    kind: Kind
    #: A value is `origin + unit * x`, where x is the loss, perplexity or accuracy as such.
    origin: float
    unit: float

    @classmethod
    def of(cls, values: Array, higher: bool, named: Kind = "other") -> "Scale":
        """`named` is what the metric's name says. It holds only if the values agree."""
        low, high = float(values.min()), float(values.max())
        whole = 1.0 if high <= 1 else 100.0
        if low >= 0 and high <= 100 and (named == "accuracy" or (higher and high <= 1)):
            return cls("accuracy", 0.0, whole) if higher else cls("accuracy", whole, -whole)
        if not higher and low > 1 and named == "perplexity":
            return cls("perplexity", 0.0, 1.0)
        if (high < 0) if higher else (low > 0):
            return cls("loss", 0.0, -1.0 if higher else 1.0)
        spread = float(values.std()) or 1.0
        return cls("other", float(values.mean()), -spread if higher else spread)

    @property
    def is_falling(self) -> bool:
        """Whether the metric's own value falls as the working scale does."""
        return (self.unit > 0) != (self.kind == "accuracy")

    def forward(self, values: Array) -> Array:
        x = (values - self.origin) / self.unit
        if self.kind == "accuracy":
            return of_accuracy(x)
        if self.kind == "perplexity":
            x = np.log(x)
        return x if self.kind == "other" else np.log(x)

    def back(self, working: Array) -> Array:
        x = working
        if self.kind == "accuracy":
            x = np.clip(expit(-x) * (1 + 2 * _MARGIN) - _MARGIN, 0, 1)
        with np.errstate(over="ignore"):
            if self.kind in ("loss", "perplexity"):
                x = np.exp(x)
            if self.kind == "perplexity":
                x = np.exp(x)
        return self.origin + self.unit * x


def of_accuracy(accuracy: Array) -> Array:
    return np.asarray(-logit((accuracy + _MARGIN) / (1 + 2 * _MARGIN)))
