"""Other documents of the same kind: what a change of text does when nothing else changes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from data_interventions import arrays
from data_interventions.arrays import Array, Floats, Ints, Mask
from data_interventions.corpus.context import Context
from data_interventions.corpus.draw import Draw
from data_interventions.corpus.recipe import Step, make_step
from data_interventions.execution import ExecutionContext
from data_interventions.operations import Property, parse_operation, selects
from data_interventions.operations.remove import Remove
from data_interventions.sources.files import Files
from shadows_core.errors import InputError

#: Documents are of a like length within this many classes to a doubling.
_CLASSES_PER_DOUBLING = 2


@dataclass(frozen=True)
class Placebo:
    #: Operations that drop documents. As many go as they would drop, but at random.
    of: tuple[dict[str, Any], ...] = ()

    def __post_init__(self) -> None:
        for index, mapping in enumerate(self.of):
            operation = parse_operation(mapping, f"of.{index}")
            if not selects(mapping["op"]) or getattr(operation, "rewrites", False):
                raise InputError(_not_a_filter(mapping["op"]))

    @property
    def changes(self) -> tuple[Property, ...]:
        return ("domains", "length") if self.of else ()

    def inputs(self, files: Files, key: str) -> list[str]:
        return [step.fingerprint for step in self._steps(files, key)]

    def fetch(self, execution: ExecutionContext, key: str, document_bytes: int) -> None:
        for step in self._steps(execution.files, key):
            if hasattr(step.operation, "fetch"):
                step.operation.fetch(execution, step.key, document_bytes)

    def apply(self, draw: Draw, context: Context) -> Draw:
        if len(self.of) == 1 and isinstance(only := parse_operation(self.of[0]), Remove):
            return _drop_others(draw, only, context)
        return self._drop_at_random(draw, context) if self.of else _exchange(draw, context)

    def _steps(self, files: Files, key: str) -> list[Step]:
        return [make_step(m, f"{key}.of.{index}", files) for index, m in enumerate(self.of)]

    def _drop_at_random(self, draw: Draw, context: Context) -> Draw:
        kept = draw
        for step in self._steps(context.registry.execution.files, context.key):
            own = replace(context, key=step.key, fingerprint=step.fingerprint, events=[])
            kept = step.apply(kept, own) if len(kept) else kept
            if not arrays.isin(kept.documents, draw.documents).all():
                raise InputError(f"{context.key}: {_not_a_filter(step.name)}")
        stays = _among(draw, kept)
        kinds = _kinds_in(draw, context)
        # Each document that the operations keep gives its place to a random one of its kind.
        order, partners = arrays.permutation(len(draw), context.rng), np.empty(len(draw), np.int64)
        at_random = arrays.take(order, arrays.argsort(arrays.take(kinds, order)))
        partners[arrays.argsort(kinds)] = at_random
        stand_ins = arrays.compress(stays, partners)
        unwanted = ~arrays.marks(len(draw), stand_ins)
        context.drop(draw, unwanted, "chosen at random, matched by domain and length")
        context.note("kept", "the real operation keeps it too", draw[stays & ~unwanted])
        return draw[stand_ins]


def _drop_others(draw: Draw, removal: Remove, context: Context) -> Draw:
    """Listed documents stay, since they may be all that there is of their kind.

    For each, another of its kind goes, or else any other of the window. If none is on offer, as
    when they are inserted, as many of the window go as are listed.
    """
    listed, kinds = removal.listed(draw, context), _kinds_in(draw, context)
    order = arrays.permutation(len(draw), context.rng)
    order = arrays.compress(~listed[order], order)
    at_random = arrays.take(order, arrays.argsort(arrays.take(kinds, order)))
    theirs, wanted = arrays.take(kinds, at_random), np.sort(kinds[listed])
    places = theirs.searchsorted(wanted) + np.arange(len(wanted)) - wanted.searchsorted(wanted)
    is_matched = places < theirs.searchsorted(wanted, "right")
    unwanted = arrays.marks(len(draw), at_random[places[is_matched]])
    lacking = int((wanted[~is_matched] % 2).sum()) if len(wanted) else len(removal.hashes)
    others = arrays.compress((order < draw.count(context.tokens)) & ~unwanted[order], order)
    unwanted[others[:lacking]] = True
    return context.drop(draw, unwanted, "chosen at random, in place of those listed")


def _kinds_in(draw: Draw, context: Context) -> Ints:
    """The window is thinned apart from its reserve, so as much of the control's text stays."""
    in_window = np.zeros(len(draw), bool)
    in_window[: draw.count(context.tokens)] = True
    domains = context.registry.domains(draw.documents)
    return arrays.blockwise(_kinds, domains, draw.lengths, in_window)


def _kinds(domains: Array, lengths: Array, in_window: Mask) -> Ints:
    classes = (np.log2(np.maximum(lengths, 1)) * _CLASSES_PER_DOUBLING).astype(np.int64)
    return (domains.astype(np.int64) * 64 * _CLASSES_PER_DOUBLING + classes) * 2 + in_window


def _among(draw: Draw, kept: Draw) -> Mask:
    """Marks the documents kept; of one that is offered many times, as many as were kept."""
    order = arrays.argsort(draw.documents)
    ordered = arrays.take(draw.documents, order)
    times = arrays.bincount(kept.documents, np.broadcast_to(1, len(kept)), ordered[-1] + 1)
    stays = np.empty(len(draw), bool)
    for places in arrays.positions(0, len(draw)):
        documents = ordered[places]
        stays[order[places]] = places - ordered.searchsorted(documents) < times[documents]
    return stays


def _exchange(draw: Draw, context: Context) -> Draw:
    """Each domain keeps exactly its tokens. It takes them from its reserve, as far as that goes."""
    registry, window = context.registry, draw.cut(context.tokens)
    rest = unread = draw[len(window) :]
    if context.setting.target:  # its reserve ends with text that has been read
        read = arrays.collect([context.outside, window.documents])
        unread = rest[~arrays.isin(rest.documents, read)]
    domains, count = registry.domains(window.documents), len(registry.domain_names)
    owns = window.grouped(domains, count)
    reserves = unread.grouped(registry.domains(unread.documents), count)
    middles = arrays.take(window.middles, arrays.argsort(domains))

    def parts() -> Iterator[tuple[Draw, Floats]]:
        first = 0
        for own, reserve in zip(owns, reserves, strict=True):
            if len(own):
                new = reserve.cut(own.tokens)
                part = new.blend(own.shuffled(context.rng).cut(own.tokens - new.tokens))
                # The domain's tokens come when they came before, should the mix change with time.
                yield part, np.interp(part.middles, own.middles, middles[first : first + len(own)])
                first += len(own)

    result = Draw.merge(parts())
    is_old = arrays.isin(result.documents, window.documents)
    context.note("added", "other documents of the same domain", result[~is_old])
    context.note("kept", "its domain has no more in reserve", result[is_old])
    return Draw.join(result, rest[~arrays.isin(rest.documents, result.documents)])


def _not_a_filter(name: str) -> str:
    return (
        f"a placebo drops documents at random in place of a filter, and {name} does more than "
        "drop documents. Put it in a condition of its own, and build on that."
    )
