"""A random mixture of the domains, as one run of a search for the best."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from data_interventions import arrays
from data_interventions.arrays import Floats
from data_interventions.corpus.context import Context
from data_interventions.corpus.draw import Draw
from data_interventions.operations import Property
from data_interventions.operations.reweight import Reweight
from data_interventions.text.words import normalised
from shadows_core.errors import InputError
from shadows_core.shares import capped


@dataclass(frozen=True)
class SampleMixture:
    #: These two alone choose the weights, so that all seeds of a condition have one mixture.
    number: int
    seed: int = 0
    #: The mean of the Dirichlet's parameters. Lower values give more lopsided mixtures.
    concentration: float = 1.0
    by: Literal["domain", "source"] = "domain"
    max_passes: float = 1.0

    changes: ClassVar[tuple[Property, ...]] = ("domains",)
    is_exact: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if min(self.number, self.seed) < 0:
            raise InputError("number and seed should be whole numbers from 0.")
        if not 0.01 <= self.concentration <= 1000:
            raise InputError(
                f"concentration is {self.concentration:g}, but should be from 0.01 to 1000."
            )
        Reweight({"any": 1.0}, max_passes=self.max_passes)

    def needs(self, tokens: int) -> int:
        return tokens

    def apply(self, draw: Draw, context: Context) -> Draw:
        registry, names, target = context.registry, dict[str, str](), context.setting.target
        sizes, limits = defaultdict[str, float](float), defaultdict[str, float](float)
        offered = arrays.bincount(registry.domains(draw.documents), draw.lengths)
        for number in np.flatnonzero(offered):
            source, domain = registry.domain_names[number]
            label = source if self.by == "source" else domain
            name = names.setdefault(normalised(label), label)
            size, limit = offered[number], offered[number] * self.max_passes
            if target and (supply := registry.supplies.get(int(number))):
                # By real sizes, all seeds and all lengths of a run have one mixture.
                size, limit = supply.size, supply.size * target.ratio
                limit = min(limit, offered[number]) if context.is_offered_all else limit
                if not supply.is_sample:
                    limit = limit * self.max_passes if self.max_passes > 1 else math.inf
            sizes[name] += size
            limits[name] += limit
        if len(sizes) < 2:
            raise InputError(
                f"{context.key}: the text has only one {self.by}, so there is nothing to mix. Set "
                "source.domain_field, or add sources under source.mix and mix them with by: source."
            )
        ordered = sorted(sizes)
        tokens, most = (np.array([own[name] for name in ordered]) for own in (sizes, limits))
        weights = self.weights(tokens, most, context.tokens)
        chosen = dict(zip(ordered, weights.tolist(), strict=True))
        return Reweight(chosen, by=self.by, max_passes=self.max_passes).apply(draw, context)

    def weights(self, sizes: Floats, limits: Floats, tokens: int) -> Floats:
        """A Dirichlet draw about the square roots of the sizes, within each domain's limit."""
        centre = np.sqrt(sizes) / np.sqrt(sizes).mean()
        drawn = np.random.default_rng([self.seed, self.number]).dirichlet(
            self.concentration * centre
        )
        # One token is kept in hand for rounding.
        caps = np.maximum(np.floor(limits) - 1, 0) / tokens
        return capped(drawn, caps) if caps.sum() >= 1 else sizes / sizes.sum()
