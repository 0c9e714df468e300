"""Giving other text a share of a window's tokens."""

import math
from collections.abc import Iterator, Mapping, Sequence

from data_interventions import arrays
from data_interventions.corpus.context import Context, Event, intake_events
from data_interventions.corpus.draw import Draw, ShortageError
from data_interventions.corpus.recipe import Step
from data_interventions.corpus.target import repeated, subset, unread_first
from data_interventions.pool.store import Pool
from shadows_core.errors import InputError


def check_mixing(share: float, max_passes: int | None) -> None:
    if not 0 < share <= 1:
        raise InputError(f"share is {share:g}, but should be above 0 and up to 1.")
    if max_passes is not None and max_passes < 1:
        raise InputError(f"max_passes is {max_passes}, but should be 1 or more.")


def own_tokens(tokens: int, share: float) -> int:
    return tokens - round(share * tokens)


def dilutions(steps: Sequence[Step]) -> Iterator[tuple[Step, Event]]:
    """Each step whose text ends up with less than its share, since a later one mixes in more."""
    mixing = [(s, vars(s.operation)["share"]) for s in steps if s.name in ("mix", "align")]
    for index, (step, share) in enumerate(mixing[:-1]):
        left = math.prod(1 - later for _, later in mixing[index + 1 :])
        reason = (
            f"its text is {share * left:.3g} of the window, since share: {share:g} is of the "
            f"{left:.3g} that the later mixing leaves."
        )
        yield step, Event("diluted", reason, 0)


def mix_in(
    draw: Draw,
    context: Context,
    pool: Pool,
    share: float,
    max_passes: int | None,
    keep_overlap: frozenset[str] = frozenset(),
    sizes: Mapping[str, float] | None = None,
) -> Draw:
    """The draw's front, with the pool's text spread evenly through it at exactly `share`.

    With `sizes`, which may state its real size, the text shrinks to the run's target.
    """
    registry = context.registry
    own = draw.cut(own_tokens(context.tokens, share))
    wanted = round(share * context.tokens)
    if own.tokens < own_tokens(context.tokens, share):
        # Given too little, it gives less in the same proportions, and is then offered more.
        wanted = round(own.tokens * share / (1 - share))

    for notes in pool.manifest["sources"].values():
        context.events.extend(intake_events(notes))
    other = context.decontaminate(registry.add(pool), pool, keep_overlap)
    used = registry.originals(arrays.collect([context.outside, own.documents]))
    is_used = arrays.isin(registry.hashes(other.documents), registry.hashes(used))
    if sizes is not None:  # what was read as this very source is part of its subset
        is_used = is_used & ~arrays.isin(other.documents, used)
        max_passes = None if max_passes == 1 else max_passes
    is_used = is_used | (registry.copies(other.documents) != other.documents)
    if max_passes == 1 and len(context.setting.read):
        is_used = is_used | context.setting.was_read(other.documents)
    context.note("dropped", "the run has this text already", other[is_used])
    other = other[~is_used]
    if sizes is not None and len(other):
        other = subset(other, pool, sizes, context)
        is_read = arrays.isin(other.documents, used) | context.setting.was_read(other.documents)
        other = unread_first(other, is_read, context, context.rng)

    if not len(other) or (max_passes and wanted > max_passes * other.tokens):
        raise ShortageError(
            f"{context.key}: its share needs {wanted:,} tokens, and only {other.tokens:,} of the "
            f"text's {pool.tokens:,} are new and free of test items"
            + (". " if sizes is None else ", in the subset that target.tokens leaves. ")
            + _remedy(other.tokens, wanted, share, max_passes)
        )
    if sizes is None:
        mixed = other.passes(max(math.ceil(wanted / other.tokens), 1), context.rng).cut(wanted)
    else:
        mixed = repeated(other, wanted, "its source", context, context.rng)
    context.note("added", f"passes over the text: {wanted / other.tokens:.3g}", mixed)
    return own.blend(mixed)


def _remedy(tokens: int, wanted: int, share: float, max_passes: int | None) -> str:
    if not tokens or not max_passes:
        return "Give it other text."
    passes, most = math.ceil(wanted / tokens), share * max_passes * tokens / wanted
    unit = 10.0 ** (math.floor(math.log10(most)) - 1)
    return (
        f"That takes {passes:,} passes, and max_passes is {max_passes:,}. Add text, lower the "
        f"share to {math.floor(most / unit) * unit:.2g}, or raise max_passes to {passes:,}. To "
        "show each text an exact number of times, with no share, use {op: insert, times: N}."
    )
