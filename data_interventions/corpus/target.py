"""Shrinking each source, so that a small run repeats it as often as the real run would.

A run of a thousandth of the real run's tokens is given a thousandth of each source. At any weight,
both then read a source `weight * target tokens / its real size` times.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from data_interventions import arrays
from data_interventions.arrays import Floats, Ints, Mask
from data_interventions.corpus.draw import Draw, ShortageError
from data_interventions.corpus.interleave import apportion, scheduled
from data_interventions.corpus.registry import PoolRegistry, Supply
from data_interventions.pool.store import Pool
from data_interventions.text.words import normalised
from shadows_core.errors import InputError, nearest

if TYPE_CHECKING:
    from data_interventions.corpus.context import Context

#: A smaller subset says more about its documents than about their source.
FEWEST_DOCUMENTS = 5
MOST_PASSES = 100_000
#: Keeps the choice of subsets apart from the random numbers of operations and of shuffled rows.
_RANDOM_STREAM = 2**31 + 1


@dataclass(frozen=True)
class Target:
    """The real run that a run stands for."""

    tokens: float
    #: The real tokens of some of the pool's sources and domains, by name.
    sizes: dict[str, float]
    #: The length and the seed of the run. A branch has those of its first trunk.
    proxy_tokens: int
    seed: int

    @property
    def ratio(self) -> float:
        return self.proxy_tokens / self.tokens


def real_sizes(pool: Pool, stated: Mapping[str, float]) -> Floats:
    """Of each of the pool's domains. A stated size is divided as the pool's own tokens are."""
    notes = pool.manifest["sources"]
    sizes: Floats = pool.domain_tokens / [
        notes[source].get("sample", 1) for source, _ in pool.domains
    ]
    sources = np.array([source for source, _ in pool.domains])
    domains = np.array([normalised(domain) for _, domain in pool.domains])
    is_stated = np.zeros(len(sizes), bool)
    for name in sorted(stated, key=lambda name: name in sources):
        is_named = sources == name if name in sources else domains == normalised(name)
        if not is_named.any():
            known = list(dict.fromkeys(filter(None, (n for pair in pool.domains for n in pair))))
            raise InputError(
                f'target.sizes: the pool has no source or domain "{name}".{nearest(name, known)} '
                f"Some that exist: {', '.join(known[:20])}. The text that an operation mixes in "
                "takes its size there: {op: mix, size: N}."
            )
        free, left = is_named & ~is_stated, stated[name] - sizes[is_named & is_stated].sum()
        if not free.any() or left <= 0:
            raise InputError(
                f'target.sizes: the sizes given for the domains of "{name}" leave no room for its '
                "own. Remove one of the two, or raise that of the source."
            )
        sizes[free] *= left / sizes[free].sum()
        is_stated |= is_named
    return sizes


def subset(draw: Draw, pool: Pool, stated: Mapping[str, float], context: "Context") -> Draw:
    """What the run may read of a pool's documents, with the domains in their real proportions."""
    registry, target = context.registry, context.setting.target
    assert target is not None
    first, first_domain = registry.start_of(pool)
    sizes, held = real_sizes(pool, stated), pool.domain_tokens
    quotas = sizes * target.ratio
    counts = arrays.bincount(pool.column("domains"), np.broadcast_to(1, pool.documents), len(held))
    documents = counts * quotas / held
    for number, own in enumerate(zip(sizes, quotas / held, documents, strict=True), first_domain):
        registry.supplies[number] = Supply(*map(float, own))
    names, sources = np.unique([source for source, _ in pool.domains], return_inverse=True)
    for place, name in enumerate(names):
        numbers = first_domain + np.flatnonzero(sources == place)
        require_documents(numbers.tolist(), f'the source "{name}"', context)

    # Each domain is cut to the token. Those that would keep only scraps are cut together.
    together = np.where(documents < FEWEST_DOCUMENTS, -1 - sources, np.arange(len(held)))
    strata = np.unique(together, return_inverse=True)[1]
    quotas = arrays.bincount(strata, quotas)
    # The order is drawn over the whole pool, so a longer run's subset holds a shorter one's.
    ranks = arrays.permutation(pool.documents, np.random.default_rng([target.seed, _RANDOM_STREAM]))
    draw = draw[arrays.argsort(arrays.blockwise(lambda n: ranks[n - first], draw.documents))]
    groups = arrays.blockwise(lambda n: strata[n - first_domain], registry.domains(draw.documents))

    def parts() -> Iterator[tuple[Draw, Floats]]:
        for text, quota in zip(draw.grouped(groups, len(quotas)), quotas.tolist(), strict=True):
            part = text.cut(round(quota)).shuffled(context.rng)
            yield part, arrays.blockwise(np.divide, part.middles, np.broadcast_to(quota, len(part)))

    kept = Draw.merge(parts())
    context.note("kept", f"target.tokens leaves {target.ratio:.3g} of the real size", kept)
    return kept


def require_documents(domains: Iterable[int], name: str, context: "Context") -> None:
    """Refuse a source or domain, given by its numbers, of which too little is left."""
    target, supplies = context.setting.target, context.registry.supplies
    own = [supplies[number] for number in domains if number in supplies]
    documents = sum(supply.documents for supply in own)
    if target and documents < FEWEST_DOCUMENTS and any(supply.part < 1 for supply in own):
        factor = FEWEST_DOCUMENTS / documents
        unit = 10.0 ** (math.floor(math.log10(target.tokens / factor)) - 1)
        most = max(math.floor(target.tokens / factor / unit) * unit, target.proxy_tokens)
        raise InputError(
            f"target.tokens leaves {documents:.2g} documents of {name}, and under "
            f"{FEWEST_DOCUMENTS} cannot stand for it. Its real size is taken to be "
            f"{sum(supply.size for supply in own):,.0f} tokens. If it is larger, state that in "
            "target.sizes, or as the `size` of the mix that brings it in. Otherwise lower "
            f"target.tokens to {most:.10g}, or make the runs {math.ceil(factor):,} times as long."
        )


def is_sample(documents: Ints, registry: PoolRegistry) -> Mask:
    """Marks text that must not be repeated, since the real run would have more than the pool."""
    samples = [number for number, supply in registry.supplies.items() if supply.is_sample]
    marks = arrays.marks(len(registry.domain_names), np.array(samples, np.int64))
    return arrays.take(marks, registry.domains(documents))


def unread_first(draw: Draw, is_read: Mask, context: "Context", rng: np.random.Generator) -> Draw:
    """What has been read comes again after the rest, in a new order."""
    again = draw[is_read & ~is_sample(draw.documents, context.registry)]
    return Draw.join(draw[~is_read], again.shuffled(rng))


def repeated(
    text: Draw, tokens: int, name: str, context: "Context", rng: np.random.Generator
) -> Draw:
    """So many tokens of all the text that a source or domain has, going on with further passes."""
    if text.tokens >= tokens or not len(text):
        return text.cut(tokens)
    once = text.distinct()
    if is_sample(once.documents, context.registry).any():
        raise ShortageError(
            f"{context.key}: the run needs {tokens:,} tokens of {name}, and the pool's sample of "
            f"it has {once.tokens:,} to give. Repeating those would overstate the epochs of the "
            "real run, which has more. Add text, or lower training.steps."
        )
    passes = math.ceil((tokens - text.tokens) / once.tokens)
    if passes >= MOST_PASSES or len(once) < FEWEST_DOCUMENTS / 2:
        raise ShortageError(
            f"{context.key}: {len(once):,} documents of {name} are left, which the run would read "
            f"{tokens / once.tokens:,.0f} times. Keep more of it, give it less weight, or lower "
            "target.tokens."
        )
    return Draw.join(text, once.passes(passes, rng)).cut(tokens)


@dataclass(frozen=True)
class Epochs:
    """Gives each source its weight of the tokens, and repeats one that has fewer."""

    #: Seeds the passes. Unlike an operation's place in the chain, a control has the same.
    entropy: tuple[int, ...]
    #: The front of an inner window's offer. If no operation has changed it, it stays as it is.
    control: Draw | None = None

    def needs(self, tokens: int) -> int:
        return tokens

    def apply(self, draw: Draw, context: "Context") -> Draw:
        registry, head = context.registry, draw.cut(context.tokens)
        theirs = (self.control or draw[:0]).documents[: len(head)]
        if head.tokens == context.tokens and np.array_equal(head.documents, theirs):
            return draw
        notes, own = registry.main.manifest["sources"], registry.main.domains
        names = list(notes)
        places = np.full(len(registry.domain_names), len(names), np.int32)
        places[: len(own)] = [names.index(source) for source, _ in own]
        groups = arrays.take(places, registry.domains(draw.documents))
        is_left = arrays.bincount(groups, draw.lengths, len(names))[: len(names)] > 0
        weights = np.array([notes[name]["weight"] for name in names]) * is_left
        if not weights.any():
            return draw
        # Text that an earlier window mixed in keeps the tokens that it has.
        other = int(arrays.bincount(groups[: len(head)], head.lengths, len(names) + 1)[-1])
        quotas = np.append(apportion(context.tokens - other, weights / weights.sum()), other)

        parts, reserves = [], []
        texts = draw.grouped(groups, len(quotas))
        for place, (name, text) in enumerate(zip([*names, "mixed"], texts, strict=True)):
            rng, quota = np.random.default_rng([*self.entropy, place]), int(quotas[place])
            parts.append(repeated(text, quota, f'the source "{name}"', context, rng))
            reserves.append(text[len(parts[-1]) :])
            if text.tokens < quota:
                context.note("repeated", f"passes over {name}: {quota / text.tokens:.3g}", text)
        shares = quotas / context.tokens
        reserve = Draw.merge((rest, rest.progress) for rest in reserves)
        return Draw.join(scheduled(parts, shares, shares), reserve)
