"""Repetition: a subset of the text, many times over."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from data_interventions import arrays
from data_interventions.corpus.context import Context, Missing
from data_interventions.corpus.draw import Draw
from data_interventions.operations import Property
from data_interventions.text.words import normalised
from shadows_core.errors import InputError, nearest
from shadows_core.schema import added_later


@dataclass(frozen=True)
class Repeat:
    #: How often each token of the subset is seen; with `skew`, on average.
    times: float
    #: Above 0, the document of rank r is repeated in proportion to r to the power of -skew.
    skew: float = 0.0
    #: The part of the tokens that are repeats. The others are seen once.
    share: float = 1.0
    #: If given, only these domains are repeated, within the tokens that they had.
    domains: tuple[str, ...] = ()
    #: With `domains`: of the documents that lack the label which others of their source have.
    missing: Missing = added_later(None)

    changes: ClassVar[tuple[Property, ...]] = ("repeats",)

    def __post_init__(self) -> None:
        if not 1 <= self.times <= 100_000:
            raise InputError(f"times is {self.times:g}, but should be from 1 to 100000.")
        if self.skew < 0:
            raise InputError(f"skew is {self.skew:g}, but should be 0 or more.")
        if not 0 < self.share <= 1:
            raise InputError(f"share is {self.share:g}, but should be above 0 and up to 1.")
        if self.missing and not self.domains:
            raise InputError("missing goes with domains. Add those, or remove it.")

    def needs(self, tokens: int) -> int:
        if self.domains:
            return tokens
        once = round(tokens * (1 - self.share))
        return once + math.ceil((tokens - once) / self.times)

    def apply(self, draw: Draw, context: Context) -> Draw:
        if self.times == 1:
            return draw
        if self.domains:
            lacks = context.unlabelled(draw)
            draw = context.settle_missing(draw, lacks, "domain", self.missing, "to show them once")
            return self._within_domains(draw.cut(context.tokens), context)
        # Given too little, it gives less in the same proportions, and is then offered more.
        tokens = min(context.tokens, context.tokens * draw.tokens // self.needs(context.tokens))
        once = round(tokens * (1 - self.share))
        subset = draw.cut(math.ceil((tokens - once) / self.times))
        if not len(subset):
            return draw
        context.note("repeated", f"{self.times:g} times" + " on average" * (self.skew > 0), subset)
        if self.skew:
            passes = self._skewed(subset, context.rng)
        else:
            passes = subset.passes(math.ceil(self.times), context.rng)
        return passes.cut(tokens - once).blend(draw[len(subset) :].cut(once))

    def _within_domains(self, window: Draw, context: Context) -> Draw:
        names = [normalised(name) for _, name in context.registry.domain_names]
        wanted = [normalised(name) for name in self.domains]
        if unknown := [name for name in wanted if name not in names]:
            raise InputError(
                f'{context.key}.domains: there is no domain "{unknown[0]}".'
                f"{nearest(unknown[0], names)} Some that exist: {', '.join(names[:20])}."
            )
        chosen = arrays.take(np.isin(names, wanted), context.registry.domains(window.documents))
        if not chosen.any():
            return window
        own = replace(context, tokens=window[chosen].tokens)
        return window[~chosen].blend(
            replace(self, domains=(), missing=None).apply(window[chosen], own)
        )

    def _skewed(self, subset: Draw, rng: np.random.Generator) -> Draw:
        extra = np.arange(1, len(subset) + 1) ** -self.skew
        total, tokens = (extra * subset.lengths).sum(), subset.tokens
        extra = arrays.blockwise(lambda w: w * (self.times - 1) * tokens / total, extra)
        counts = arrays.blockwise(lambda times: 1 + np.floor(times).astype(np.int64), extra)
        # The largest remainders are rounded up until the tokens add up.
        order = arrays.argsort(-(extra % 1))
        missing = math.ceil(self.times * tokens) - int((counts * subset.lengths).sum())
        counts[order[: subset[order].count(missing)]] += 1
        return Draw(subset.documents.repeat(counts), subset.lengths.repeat(counts)).shuffled(rng)
