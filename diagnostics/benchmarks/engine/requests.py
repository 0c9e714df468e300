"""What can be asked of a model, in tokens, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Tokens = tuple[int, ...]


@dataclass(frozen=True)
class Request:
    """Asks for the log-probability of each of `tokens[first:]`, given those before it."""

    tokens: Tokens
    first: int
    #: The model cannot see the whole prompt.
    truncated: bool = False
    #: A token spans the end of the prompt, so scoring starts that much earlier.
    straddled: bool = False


@dataclass(frozen=True)
class Likelihood:
    logprobs: NDArray[np.float64]
    #: Greedy decoding would have produced these tokens.
    greedy: bool

    @property
    def total(self) -> float:
        return float(self.logprobs.sum())

    @classmethod
    def split(
        cls, logprobs: NDArray[np.float64], greedy: NDArray[np.bool_], sizes: Sequence[int]
    ) -> list["Likelihood"]:
        """One for each run of tokens, from the values of all tokens in a row."""
        ends = np.cumsum(sizes).tolist()
        return [
            cls(logprobs[start:end], bool(greedy[start:end].all()))
            for start, end in zip([0, *ends[:-1]], ends, strict=True)
        ]


@dataclass(frozen=True)
class Decoding:
    max_new_tokens: int
    stop: tuple[str, ...] = ()
    #: 0 is greedy.
    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int = 0


@dataclass(frozen=True)
class Prompt:
    """Asks for generated text. `seed` alone decides its random draws, whatever its batch."""

    tokens: Tokens
    decoding: Decoding
    seed: Tokens = (0,)
    truncated: bool = False


@dataclass(frozen=True)
class Generated:
    text: str
    #: Ended by the length limit, and not by the model or a stop string.
    unfinished: bool


def shared_length(a: Tokens, b: Tokens) -> int:
    """The length of the longest common start."""
    return next(
        (i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b))
    )
