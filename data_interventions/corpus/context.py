"""What an operation is given besides its documents."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from data_interventions import arrays
from data_interventions.arrays import Ints
from data_interventions.corpus.draw import Draw
from data_interventions.corpus.registry import PoolRegistry
from data_interventions.corpus.target import Target
from data_interventions.overlap import Overlap
from data_interventions.pool.heldout import HeldOutGroups
from data_interventions.pool.store import Pool
from data_interventions.pool.text_shards import read_documents
from data_interventions.sources.documents import NO_ID, Document, record_id
from shadows_core.errors import InputError

#: The action of an event whose reason says why an operation gave too few tokens.
LACKED = "lacked"

#: What becomes of documents that lack a value which an operation reads. None refuses them.
Missing = Literal["keep", "drop"] | None


@dataclass(frozen=True)
class Setting:
    """What all operations of a run share."""

    registry: PoolRegistry
    overlap: Overlap | None = None
    #: Benchmarks whose overlap stays, by declaration.
    kept_overlap: frozenset[str] = frozenset()
    #: Holds a folder for each benchmark, with its `train.jsonl` and `test.jsonl`.
    benchmarks: Path | None = None
    #: Gives the text of each item that a benchmark scores, by the item's id.
    scored_items: Callable[[str], Mapping[str, str]] | None = None
    #: Gives the groups of records whose twins an operation's own source must not bring in.
    heldout_groups: Callable[[], HeldOutGroups] = HeldOutGroups
    #: For a branch, the hashes of the documents that it is not to read again.
    read: NDArray[np.uint64] = field(default_factory=lambda: np.empty(0, np.uint64), kw_only=True)
    #: The real run whose repetition of each source the run is to have.
    target: Target | None = field(default=None, kw_only=True)

    def was_read(self, documents: Ints) -> NDArray[np.bool_]:
        return arrays.isin(self.registry.hashes(self.registry.unwritten(documents)), self.read)


@dataclass(frozen=True)
class Event:
    """Something that an operation did to some documents."""

    action: str
    reason: str
    documents: int
    #: Unknown for text that was never tokenised.
    tokens: int | None = None
    #: Of those dropped, how many the window would have used. The others were its reserve.
    documents_in_window: int | None = None


def intake_events(notes: Mapping[str, int]) -> list[Event]:
    """The records that a source lost before it was tokenised, from its notes in the pool."""
    reasons = (reason for reason in ("empty", "bad_row", "held_out") if reason in notes)
    return [Event("dropped", reason.replace("_", " "), notes[reason]) for reason in reasons]


@dataclass(frozen=True)
class Context:
    setting: Setting
    #: The operation's place in the configuration, for messages.
    key: str
    #: Of the operation's settings and code, for keys in the cache.
    fingerprint: str
    #: How many tokens the operation's result should have.
    tokens: int
    rng: np.random.Generator
    #: The documents that the control uses outside the window.
    outside: Ints
    events: list[Event] = field(default_factory=list)
    #: Whether the operation is offered all the text there is, and not just as much as it asked for.
    is_offered_all: bool = False

    @property
    def registry(self) -> PoolRegistry:
        return self.setting.registry

    def drop(self, draw: Draw, unwanted: NDArray[np.bool_], reason: str) -> Draw:
        """The draw without the documents marked, which are counted under `reason`."""
        unwanted = np.asarray(unwanted, bool)
        if unwanted.shape != (len(draw),):
            raise InputError(
                f"{self.key}: drop was given {unwanted.size:,} marks for {len(draw):,} documents. "
                "Give it True or False for each, in the draw's order."
            )
        count = int(unwanted.sum())
        early = int(unwanted[: draw.count(self.tokens)].sum()) if count else 0
        tokens = int(draw.lengths.sum(dtype=np.int64, where=unwanted)) if count else 0
        self.events.append(Event("dropped", reason, count, tokens, early))
        return draw[~unwanted] if count else draw

    def settle_missing(
        self,
        draw: Draw,
        lacks: NDArray[np.bool_],
        name: str,
        missing: Missing,
        keep: str = "",
        is_field: bool = True,
    ) -> Draw:
        """The draw after the user's choice for the documents that `lacks` marks.

        `keep` says what keeping them means, where the operation can keep them.
        """
        if missing is None and lacks.any():
            examples = self.read(draw[lacks][:3])
            ids = dict.fromkeys(filter(None, (record_id(one.fields) for one in examples)))
            what = f'value for "{name}"' if is_field else name
            raise InputError(
                f"{self.key}: {int(lacks.sum()):,} of the {len(draw):,} documents on offer have no "
                f"{what}, such as the one that starts {examples[0].text[:40]!r}"
                + f" (ids: {', '.join(own[:80] for own in ids)})" * bool(ids)
                + ". Give them one, or add `missing: drop` to the operation to leave them out"
                + (f", or `missing: keep` {keep}." if keep else ".")
            )
        if missing == "drop":
            return self.drop(draw, lacks, f"has no {name}")
        if missing == "keep":
            self.note("kept", f"has no {name}", draw[lacks])
        return draw

    def unlabelled(self, draw: Draw) -> NDArray[np.bool_]:
        """Marks the documents with no domain, in sources whose other documents have one."""
        names = self.registry.domain_names
        labelled = {source for source, name in names if name}
        is_gap = np.array([not name and source in labelled for source, name in names])
        return arrays.take(is_gap, self.registry.domains(draw.documents))

    def note(self, action: str, reason: str, draw: Draw) -> None:
        self.events.append(Event(action, reason, len(draw), draw.tokens))

    def lacks(self, message: str) -> None:
        """The user is told this, should the window stay short though more text is asked for."""
        self.events.append(Event(LACKED, message, 0))

    def domains(self, draw: Draw) -> NDArray[np.object_]:
        """The name of each document's domain, in the draw's order."""
        names = np.array([name for _, name in self.registry.domain_names], object)
        return names[self.registry.domains(draw.documents)]

    def read(self, draw: Draw) -> list[Document]:
        """Each document's text, domain and fields, in the draw's order."""
        documents = dict(self.documents(draw))
        return [documents[number] for number in draw.documents.tolist()]

    def documents(self, draw: Draw) -> Iterator[tuple[int, Document]]:
        """Each different document's number, text and fields, in the order of storage."""
        for (numbers,) in arrays.blocks(arrays.unique(draw.documents)):
            for pool, places, local in self.registry.dataset.split(numbers):
                yield from zip(numbers[places].tolist(), read_documents(pool, local), strict=True)

    def decontaminate(self, draw: Draw, pool: Pool, keep: frozenset[str] = frozenset()) -> Draw:
        """Of all of a pool's documents, in its order, those that overlap no test item.

        The twins of a record that overlaps one go too, since they may hold it in other words.
        """
        unwanted = np.empty(0, np.int64)
        found = {f"overlaps {name}": own for name, own in self.overlapping(pool, keep).items()}
        if any(notes.get("twins_of") for notes in pool.manifest.get("sources", {}).values()):
            for name, originals in self.overlapping(self.registry.main, keep).items():
                found[f"its twin overlaps {name}"] = self._twins(pool, originals)
        for reason, documents in found.items():
            if len(new := documents[~np.isin(documents, unwanted)]):
                unwanted = np.concatenate([unwanted, new])
                self.note("dropped", reason, draw[new])
        return draw[~arrays.marks(len(draw), unwanted)] if len(unwanted) else draw

    def overlapping(self, pool: Pool, keep: frozenset[str] = frozenset()) -> dict[str, Ints]:
        """For each benchmark whose overlap is to go and is there, a pool's documents with it."""
        overlap, kept = self.setting.overlap, self.setting.kept_overlap | keep
        found = overlap.find(pool, self.registry.execution) if overlap else {}
        return {name: own for name, own in found.items() if len(own) and name not in kept}

    def _twins(self, pool: Pool, originals: Ints) -> Ints:
        """The documents of other records that have the ids of these of the main pool."""
        main = self.registry.main
        ids = self.registry.ids(main)["id"][originals]
        twins = np.flatnonzero(arrays.isin(self.registry.ids(pool)["id"], ids[ids != NO_ID]))
        if pool is not main:
            return twins
        records = main.column("records")
        return twins[~np.isin(records[twins], records[originals])]
