"""A mixture: each domain or source gets exactly its weight of the tokens."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from data_interventions import arrays
from data_interventions.arrays import Floats
from data_interventions.corpus.context import Context
from data_interventions.corpus.draw import Draw, ShortageError
from data_interventions.corpus.interleave import apportion, scheduled
from data_interventions.corpus.target import MOST_PASSES, repeated, require_documents
from data_interventions.operations import Property
from data_interventions.text.words import normalised
from shadows_core.errors import InputError, nearest
from shadows_core.schema import added_later


@dataclass(frozen=True)
class Reweight:
    #: Only their proportions count. What is not named gets nothing.
    weights: dict[str, float]
    #: The weights at the window's end, towards which they move in a straight line.
    to: dict[str, float] | None = None
    by: Literal["domain", "source"] = "domain"
    #: How often a text may be seen.
    max_passes: float = 1.0
    #: Of the documents that have no domain.
    missing: Literal["drop"] | None = added_later(None)

    changes: ClassVar[tuple[Property, ...]] = ("domains",)
    is_exact: ClassVar[bool] = True

    def __post_init__(self) -> None:
        for key, weights in (("weights", self.weights), ("to", self.to)):
            if weights is not None and not min(weights.values(), default=0) >= 0 < sum(
                weights.values()
            ):
                raise InputError(
                    f"{key} is {weights}, but should give each {self.by} a weight of 0 or more, "
                    "and at least one a weight above 0."
                )
        if self.missing and self.by == "source":
            raise InputError("every document has a source, so missing does nothing. Remove it.")
        if not 1 <= self.max_passes <= MOST_PASSES:
            raise InputError(
                f"max_passes is {self.max_passes:g}, but should be from 1 to {MOST_PASSES}."
            )

    def needs(self, tokens: int) -> int:
        return tokens

    def apply(self, draw: Draw, context: Context) -> Draw:
        names = list(self.weights | (self.to or {}))
        first, last = (_shares(given, names) for given in (self.weights, self.to or self.weights))
        shares = (first + last) / 2
        places = self._places(context, names)
        groups = arrays.take(places, context.registry.domains(draw.documents))
        if self.by == "domain" and "" not in names and not self.missing:
            has_none = np.array([not name for _, name in context.registry.domain_names])
            lacks = arrays.take(has_none, context.registry.domains(draw.documents))
            context.settle_missing(draw, lacks, "domain", None)
        context.note("dropped", f"its {self.by} has no weight", draw[groups == len(names)])

        sizes = arrays.bincount(groups, draw.lengths, len(names))[: len(names)].astype(int)
        limits, quotas = np.floor(sizes * self.max_passes), apportion(context.tokens, shares)
        if target := context.setting.target:
            for place in np.flatnonzero(shares):
                numbers = np.flatnonzero(places == place).tolist()
                require_documents(numbers, f'the {self.by} "{names[place]}"', context)
            # Passes over a part of a domain would be too many, so it asks for more instead.
            limits = np.where((sizes > 0) & context.is_offered_all, np.inf, sizes)
        if len(small := np.flatnonzero(quotas > limits)):
            short = [(names[n], quotas[n], sizes[n]) for n in small]
            context.lacks(self._too_small(short, can_repeat=not target))
            # Given too little, it gives less in the same proportions, and is then offered more.
            quotas = (quotas * (limits[small] / quotas[small]).min()).astype(np.int64)

        def parts() -> Iterator[Draw]:
            texts = draw.grouped(groups, len(names) + 1)
            for name, quota, text in zip(names, quotas.tolist(), texts, strict=False):
                if target:
                    part = repeated(text, quota, f'the {self.by} "{name}"', context, context.rng)
                    passes = quota / max(text.distinct().tokens, 1)
                    self._check_epochs(name, passes, context)
                else:
                    passes = quota / max(text.tokens, 1)
                    again = text.passes(math.ceil(passes) - 1, context.rng)
                    part = Draw.join(text, again).cut(quota)
                context.note("took", f"passes over {name}: {passes:.3g}", part)
                yield part

        return scheduled(parts(), first, last)

    def _check_epochs(self, name: str, passes: float, context: Context) -> None:
        """The default of one pass gives way to a target. A higher limit was chosen, and holds."""
        if 1 < self.max_passes < passes:
            raise ShortageError(
                f'{context.key}: at target.tokens, the {self.by} "{name}" is read {passes:.3g} '
                f"times, and max_passes is {self.max_passes:g}. Lower the weight, or raise or "
                "remove max_passes."
            )

    def _places(self, context: Context, names: list[str]) -> np.ndarray:
        """The place in `names` of each of the registry's domains, or the one after the last."""
        registry = context.registry
        known = [source if self.by == "source" else name for source, name in registry.domain_names]
        exact = {name: place for place, name in enumerate(names)}
        loose = {normalised(name): place for name, place in exact.items()}
        places = [exact.get(name, loose.get(normalised(name), len(names))) for name in known]
        if unknown := set(range(len(names))).difference(places):
            name, labels = names[min(unknown)], sorted(set(filter(None, known)))
            raise InputError(
                f'{context.key}.weights: there is no {self.by} "{name}".{nearest(name, labels)} '
                + (
                    f"Some that exist: {', '.join(labels[:20])}."
                    if labels
                    else "The text has no domains. Set source.domain_field."
                )
            )
        return np.array(places, np.int32)

    def _too_small(self, small: list[tuple[str, int, int]], can_repeat: bool) -> str:
        causes = " ".join(
            f'The {self.by} "{name}" is too small for its weight: it needs {quota:,} tokens, '
            f"and has {size:,} that this window may use."
            for name, quota, size in small
        )
        passes = max(quota / size if size else math.inf for _, quota, size in small)
        if passes > MOST_PASSES:
            return f"{causes} Add text, or set the weight to 0."
        if not can_repeat:
            return f"{causes} Lower the weight, or give the domain more in the control."
        return (
            f"{causes} Add text, lower the weight, or allow repeats with "
            f"max_passes: {math.ceil(passes)}."
        )


def _shares(weights: Mapping[str, float], names: list[str]) -> Floats:
    total = sum(weights.values())
    return np.array([weights.get(name, 0.0) / total for name in names])
