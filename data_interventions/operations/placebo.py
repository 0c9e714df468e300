"""Other documents of the same kind: what a change of text does when nothing else changes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from data_interventions import out_of_core as ooc
from data_interventions.corpus.context import Context
from data_interventions.corpus.draw import Draw
from data_interventions.corpus.interleave import Floats
from data_interventions.corpus.recipe import Step, make_step
from data_interventions.execution import ExecutionContext
from data_interventions.operations import Property, parse_operation, selects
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
        return self._drop_at_random(draw, context) if self.of else _exchange(draw, context)

    def _steps(self, files: Files, key: str) -> list[Step]:
        return [make_step(m, f"{key}.of.{index}", files) for index, m in enumerate(self.of)]

    def _drop_at_random(self, draw: Draw, context: Context) -> Draw:
        kept = draw
        for step in self._steps(context.registry.execution.files, context.key):
            own = replace(context, key=step.key, fingerprint=step.fingerprint, events=[])
            kept = step.apply(kept, own) if len(kept) else kept
            if not ooc.isin(kept.documents, draw.documents).all():
                raise InputError(f"{context.key}: {_not_a_filter(step.name)}")
        stays = _among(draw, kept)
        # The window is thinned apart from its reserve, so as much of the control's text stays.
        in_window = ooc.arange(len(draw)) < draw.count(context.tokens)
        length = (np.log2(np.maximum(draw.lengths, 1)) * _CLASSES_PER_DOUBLING).astype(np.int64)
        domains = context.registry.domains(draw.documents).astype(np.int64)
        kinds = (domains * (length.max() + 1) + length) * 2 + in_window
        # Each document that the operations keep gives its place to a random one of its kind.
        order = ooc.permutation(len(draw), context.rng)
        (at_random,) = ooc.sort_by(ooc.take(kinds, order), order)
        stand_ins = ooc.compress(
            stays, ooc.put(ooc.full(len(draw), 0), ooc.argsort(kinds), at_random)
        )
        unwanted = ~ooc.marks(len(draw), stand_ins)
        context.drop(draw, unwanted, "chosen at random, matched by domain and length")
        context.note("kept", "the real operation keeps it too", draw[stays & ~unwanted])
        return draw[stand_ins]


def _among(draw: Draw, kept: Draw) -> np.ndarray:
    """Marks the documents kept; of one that is offered many times, as many as were kept."""
    places = ooc.arange(len(draw))
    ordered, order = ooc.sort_by(draw.documents, draw.documents, places)
    times = ooc.take(ooc.bincount(kept.documents, minlength=ordered[-1] + 1), ordered)
    return ooc.marks(
        len(draw), ooc.compress(places - ooc.searchsorted(ordered, ordered) < times, order)
    )


def _exchange(draw: Draw, context: Context) -> Draw:
    """Each domain keeps exactly its tokens. It takes them from its reserve, as far as that goes."""
    registry, window = context.registry, draw.cut(context.tokens)
    domains, count = registry.domains(draw.documents), len(registry.domain_names)
    owns = window.each_group(domains[: len(window)], count)
    reserves = draw[len(window) :].each_group(domains[len(window) :], count)
    (middles,) = ooc.sort_by(domains[: len(window)], window.middles)

    def parts() -> Iterator[tuple[Draw, Floats]]:
        first = 0
        for own, reserve in zip(owns, reserves, strict=True):
            if len(own):
                new = reserve.cut(own.tokens)
                part = new.blend(own.shuffled(context.rng).cut(own.tokens - new.tokens))
                # The domain's tokens come when they came before, should the mix change with time.
                yield part, ooc.interp(part.middles, own.middles, middles[first : first + len(own)])
                first += len(own)

    result = Draw.merge(parts())
    is_old = ooc.isin(result.documents, window.documents)
    context.note("added", "other documents of the same domain", result[~is_old])
    context.note("kept", "its domain has no more in reserve", result[is_old])
    rest = draw[len(window) :]
    return Draw.join(result, rest[~ooc.isin(rest.documents, result.documents)])


def _not_a_filter(name: str) -> str:
    return (
        f"a placebo drops documents at random in place of a filter, and {name} does more than "
        "drop documents. Put it in a condition of its own, and build on that."
    )
