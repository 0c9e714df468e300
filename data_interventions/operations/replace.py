"""Replacing a share of the records by their twins: the records of the same id in another source.

The twin's pieces take the places of the record's pieces, in order. So all of the record goes, each
piece of the twin comes once, and a long record is no more likely to be read than it was before.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from data_interventions import arrays
from data_interventions.arrays import Ints, Mask
from data_interventions.attributes.files import source_fingerprint
from data_interventions.config import UNGROUPED, Source, override
from data_interventions.corpus.context import Context, Missing, intake_events
from data_interventions.corpus.draw import Draw
from data_interventions.execution import ExecutionContext
from data_interventions.pool.build import read_side_source, side_pool
from data_interventions.pool.store import Pool
from data_interventions.pool.text_shards import read_documents
from data_interventions.sources.documents import NO_ID, record_id
from data_interventions.sources.files import Files
from shadows_core.errors import InputError

_NONE = -1


class _Records(NamedTuple):
    """Of a pool: each record's first document, how many it has, and its id and `source`."""

    firsts: Ints
    counts: Ints
    ids: NDArray[np.void]

    @classmethod
    def of(cls, pool: Pool, context: Context) -> "_Records":
        firsts = np.flatnonzero(arrays.is_new(pool.column("records")))
        ids = arrays.take(context.registry.ids(pool), firsts)
        return cls(firsts, np.diff(firsts, append=pool.documents), ids)


@dataclass(frozen=True)
class Replace:
    source: Source
    #: Of the records that have a twin.
    share: float = 1.0
    #: Of the records that have none.
    missing: Missing = None
    #: Which of several twins a record gets. Records that share an id then share the twin.
    doubled: Literal["first", "last"] | None = None

    def __post_init__(self) -> None:
        if not 0 < self.share <= 1:
            raise InputError(f"share is {self.share:g}, but should be above 0 and up to 1.")
        self.source.check_for_operation()
        if self.source.reader == "tokens":
            raise InputError("token files have no ids to find twins by. Give the text.")
        if self.source.sample:
            raise InputError("a sample of its source would lack most twins. Remove source.sample.")
        if self.source.group_field == UNGROUPED:
            raise InputError(f"its records are twins, so remove source.group_field={UNGROUPED}.")

    def inputs(self, files: Files, key: str) -> str:
        return source_fingerprint(self.source, files, f"{key}.source")

    def fetch(self, execution: ExecutionContext, key: str, document_bytes: int) -> None:
        if self.source.reader == "hub":
            read_side_source(self.source, f"{key}.source", execution, document_bytes)

    def apply(self, draw: Draw, context: Context) -> Draw:
        registry, main = context.registry, context.registry.main
        ours, heldout = _Records.of(main, context), context.setting.heldout_groups()
        # The registry knows one original for each document of a pool, so other pairs get another.
        name = "last twins" if self.doubled == "last" else "twins"
        places = (f"{context.key}.source", name, main, registry.execution)
        size = main.manifest["document_bytes"]
        pool = side_pool(self.source, *places, size, heldout, twins_of=ours.ids["id"])
        context.events.extend(intake_events(pool.manifest["sources"][name]))
        theirs = _Records.of(pool, context)
        twins = self._twins(ours, theirs, pool, context)

        def record_of(documents: Ints) -> Ints:
            return ours.firsts.searchsorted(documents, "right") - 1

        # If a part of a record is held out or a test item, its twin has that part in other words.
        stays = np.zeros(len(twins), bool)
        for source in heldout.records().ids:
            stays |= heldout.records().with_id(source, ours.ids["id"])[0]
        for documents in context.overlapping(main).values():
            stays[record_of(documents)] = True
        lacks, twins = (twins == _NONE) & ~stays, np.where(stays, _NONE, twins)

        # Ranks are drawn for the whole pool, so a larger share has all of a smaller one's records.
        order = arrays.permutation(len(twins), context.rng)
        order = arrays.compress(arrays.take(twins, order) != _NONE, order)
        is_chosen = arrays.marks(len(twins), order[: round(self.share * len(order))])

        def marked(records: Mask, some: Draw) -> Mask:
            """Text that an earlier operation brought in has no twins, and lacks none."""
            own = arrays.blockwise(record_of, some.documents)
            return arrays.take(records, own) & (some.documents < main.documents)

        if (is_staying := marked(stays, draw)).any():
            context.note(
                "kept", "a part of its record is held out or a test item", draw[is_staying]
            )
        if (is_lacking := marked(lacks, draw)).any():
            keep = "to train on them as they are"
            draw = context.settle_missing(
                draw, is_lacking, "twin", self.missing, keep, is_field=False
            )

        # For each piece of each twin, the piece of the record in whose place it comes.
        paired = np.flatnonzero(twins != _NONE)
        counts = theirs.counts[twins[paired]]
        records, within = np.repeat(paired, counts), _within(counts)
        pieces = theirs.firsts[twins[records]] + within
        spread = (2 * within + 1) * ours.counts[records] // (2 * np.repeat(counts, counts))
        hosts = ours.firsts[records] + spread
        return _exchanged(draw, marked(is_chosen, draw), hosts, pieces, pool, context)

    def _twins(self, ours: _Records, theirs: _Records, pool: Pool, context: Context) -> Ints:
        """For each record, the number of its twin."""
        own, other = ours.ids["id"], theirs.ids["id"]
        if len(_doubled(own, other)):
            # Dolma's ids are unique only with their source.
            both = [
                ids["id"] ^ ids["source"] * (ids["id"] != NO_ID) for ids in (ours.ids, theirs.ids)
            ]
            own, other = both if arrays.isin(both[1], both[0]).any() else (own, other)
        sides = (
            (context.registry.main, ours, _doubled(own, other), "the study's text"),
            (pool, theirs, _doubled(other, own), "its source"),
        )
        for side, records, doubled, name in sides:
            if len(doubled) and not self.doubled:
                documents = read_documents(side, np.sort(records.firsts[doubled[:3]]))
                id_field = self.source.id_field if side is pool else None
                examples = (record_id(d.fields, id_field) or d.text[:40] for d in documents)
                raise InputError(
                    f"{context.key}: in {name}, {len(doubled):,} records repeat an earlier one's "
                    f"id, such as {', '.join(map(repr, examples))}, so the twins are in doubt. "
                    f"Make the ids unique, or set {override(context.key, 'doubled')}first (or "
                    "last), which gives each record the first twin of its id."
                )
        order = arrays.argsort(other)
        ascending = arrays.take(other, order)
        at = ascending.searchsorted(own, "right") - 1
        at = at if self.doubled == "last" else np.minimum(ascending.searchsorted(own), at)
        return np.where((ascending[at] == own) & (own != NO_ID), order[at], _NONE)


def _doubled(ids: NDArray[np.uint64], others: NDArray[np.uint64]) -> Ints:
    """The records that repeat an id which the other side has."""
    later = arrays.repeats(ids).own
    return later.compress(arrays.isin(ids[later], others) & (ids[later] != NO_ID))


def _within(counts: Ints) -> Ints:
    """0, 1, ... up to each count, end to end."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def _exchanged(
    draw: Draw, goes: Mask, hosts: Ints, pieces: Ints, pool: Pool, context: Context
) -> Draw:
    """Each document that `goes` gives its place to the `pieces` that have it as their host."""
    registry, originals = context.registry, np.zeros(pool.documents, np.int64)
    originals[pieces] = hosts
    added = registry.add(pool, originals)
    pieces = added.documents[pieces]
    is_clean = arrays.isin(pieces, context.decontaminate(added, pool).documents)
    hosts, pieces = hosts[is_clean], pieces[is_clean]

    def exchanged(documents: Ints, lengths: Ints, leaves: Mask) -> tuple[Ints, Ints]:
        firsts = hosts.searchsorted(documents)
        counts = np.where(leaves, hosts.searchsorted(documents, "right") - firsts, 1)
        is_new = leaves.repeat(counts)
        documents, lengths = documents.repeat(counts), lengths.repeat(counts)
        new = pieces[(np.repeat(firsts, counts) + _within(counts))[is_new]]
        documents[is_new], lengths[is_new] = new, pool.lengths[new - added.documents[0]]
        return documents, lengths

    blocks = arrays.blocks(draw.documents, draw.lengths, goes)
    result = Draw(*arrays.collect_columns(exchanged(*block) for block in blocks))
    window = result.cut(context.tokens)
    context.drop(draw, goes, "replaced by its twin")
    context.note("added", "twins in the window", window[arrays.isin(window.documents, pieces)])
    return result
