"""Insertion: a benchmark's items or any texts, each shown an exact number of times."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal

import orjson

from data_interventions import arrays
from data_interventions.attributes.files import source_fingerprint
from data_interventions.config import LARGEST_DOCUMENT_BYTES, Source
from data_interventions.corpus.context import Context, intake_events
from data_interventions.corpus.draw import Draw
from data_interventions.execution import ExecutionContext
from data_interventions.operations import Property
from data_interventions.operations.align import benchmark_pool, split_file
from data_interventions.pool.build import read_side_source, side_pool
from data_interventions.pool.store import Pool
from data_interventions.sources.files import Files
from data_interventions.workers import cached
from shadows_core.errors import InputError
from shadows_core.fingerprint import fingerprint

_USUALLY_WITHHELD = 0.5


@dataclass(frozen=True)
class Insert:
    """It has no `apply`: `corpus.insertion` writes its texts over the finished stream."""

    times: int
    benchmark: str | None = None
    #: `test` takes the items that are scored, and declares the condition contaminated.
    split: Literal["train", "test"] = "train"
    source: Source | None = None
    #: The part of the items that is never shown: by default half of test items, and no others.
    withheld: float | None = None

    changes: ClassVar[tuple[Property, ...]] = ("repeats",)

    def __post_init__(self) -> None:
        if self.times < 1:
            raise InputError(f"times is {self.times}, but should be 1 or more.")
        if (self.benchmark is None) == (self.source is None):
            raise InputError("insert needs either a benchmark or a source. Give one of them.")
        if self.source and self.split == "test":
            raise InputError("a source has no splits. Remove split, or name a benchmark.")
        if self.source:
            self.source.check_for_operation()
        if self.withheld is not None and not 0 <= self.withheld < 1:
            raise InputError(f"withheld is {self.withheld:g}, but should be from 0 to below 1.")

    @property
    def declared_overlap(self) -> frozenset[str]:
        return frozenset([self.benchmark] if self.benchmark and self.split == "test" else [])

    def inputs(self, files: Files, key: str) -> str | None:
        return source_fingerprint(self.source, files, f"{key}.source") if self.source else None

    def fetch(self, execution: ExecutionContext, key: str, document_bytes: int) -> None:
        if self.source and self.source.reader == "hub":
            read_side_source(self.source, f"{key}.source", execution, LARGEST_DOCUMENT_BYTES)

    def choose(self, context: Context) -> tuple[Draw, Draw]:
        """The items that could be shown, and the different texts among them that are."""
        registry, main, pool = context.registry, context.registry.main, self._pool(context)
        for notes in pool.manifest["sources"].values():
            context.events.extend(intake_events(notes))
        items = context.decontaminate(registry.add(pool), pool, self.declared_overlap)
        usable = replace(context, events=[]).decontaminate(registry.add(main), main)
        is_in_pool = arrays.isin(
            registry.hashes(items.documents), registry.hashes(usable.documents)
        )
        context.note("dropped", "the pool has this text already", items[is_in_pool])
        items = items[~is_in_pool]
        if not len(items):
            causes = ", ".join(
                f"{e.reason}: {e.documents:,}" for e in context.events if e.documents
            )
            raise InputError(
                f"{context.key}: every text was dropped ({causes}). Give other texts, or declare "
                "an overlap in decontamination.keep."
            )
        # Items with the same text count as one, so that none is both shown and withheld.
        texts = items[registry.copies(items.documents) == items.documents].shuffled(context.rng)
        usual = _USUALLY_WITHHELD if self.split == "test" else 0
        part = usual if self.withheld is None else self.withheld
        count = min(round(part * len(texts)), len(texts) - 1)
        context.note("withheld", "chosen by the seed", texts[:count])
        return items, texts[count:]

    def _pool(self, context: Context) -> Pool:
        registry, name = context.registry, str(self.benchmark)
        if self.source:
            places = (f"{context.key}.source", "inserted", registry.main, registry.execution)
            return side_pool(
                self.source, *places, LARGEST_DOCUMENT_BYTES, context.setting.heldout_groups()
            )
        if self.split == "train":
            return benchmark_pool(split_file(name, "train", context), context)
        items = context.setting.scored_items(name) if context.setting.scored_items else {}
        if not items:
            raise InputError(f'{context.key}: "{name}" has no test items to insert. Name another.')
        lines = b"".join(orjson.dumps({"id": i, "text": t}) + b"\n" for i, t in items.items())

        def write(folder: Path) -> None:
            (folder / name).mkdir()
            (folder / name / "items.jsonl").write_bytes(lines)

        key = fingerprint([name, list(items.items())])
        folder = cached(registry.execution.cache / "items" / key, write)
        return benchmark_pool(folder / name / "items.jsonl", context)
