"""De-duplication: of each group of equal or similar documents, the first stays."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from data_interventions import arrays
from data_interventions.arrays import Ints
from data_interventions.corpus.context import Context, Missing
from data_interventions.corpus.draw import Draw
from data_interventions.corpus.fields import field_values, missing_field
from data_interventions.operations import Property
from data_interventions.operations.random_removal import check_fraction, choose
from data_interventions.pool.store import Pool
from data_interventions.pool.text_shards import read_columns
from data_interventions.text.minhash import near_duplicates, sketch
from data_interventions.text.words import normalised
from shadows_core.errors import InputError
from shadows_core.schema import added_later

NO_VALUE = 0


def value_hash(value: object) -> int:
    """Equal for values that differ only in case, spacing or Unicode form."""
    return NO_VALUE if value is None else xxh3_64_intdigest(normalised(str(value)).encode())


def repeats(values: NDArray[np.uint64], records: Ints) -> NDArray[np.bool_]:
    """Marks each document whose value an earlier record has."""
    own, _, first = arrays.repeats(values)
    is_other = arrays.take(records, own) != arrays.take(records, first)
    repeated = arrays.marks(len(values), arrays.compress(is_other, own))
    repeated[values == NO_VALUE] = False
    return repeated


@dataclass(frozen=True)
class Dedup:
    #: By default `field` if there is one, else `exact`.
    method: Literal["exact", "near", "field"] | None = None
    field: str | None = None
    #: Of the duplicates, the part to remove.
    fraction: float = 1.0
    #: For `near`: the Jaccard similarity of word n-grams from which two texts are duplicates.
    threshold: float | None = None
    ngram: int | None = None
    #: For `field`: of the records that have no value.
    missing: Missing = added_later(None)

    changes: ClassVar[tuple[Property, ...]] = ("repeats",)

    def __post_init__(self) -> None:
        check_fraction(self.fraction)
        if self.method is not None and (self.method == "field") != (self.field is not None):
            raise InputError('the method "field", and no other, needs a field. Change one of them.')
        for key in ("threshold", "ngram"):
            if getattr(self, key) is not None and self.method != "near":
                raise InputError(f'{key} goes with the method "near". Set that, or remove it.')
        if self.missing and self.field is None:
            raise InputError("missing goes with field. Add that, or remove it.")
        if not 0.3 <= self.similarity <= 1:
            raise InputError(f"threshold is {self.threshold:g}, but should be from 0.3 to 1.")
        if self.words < 1:
            raise InputError(f"ngram is {self.ngram}, but should be 1 or more.")

    @property
    def similarity(self) -> float:
        return 0.8 if self.threshold is None else self.threshold

    @property
    def words(self) -> int:
        return 5 if self.ngram is None else self.ngram

    def apply(self, draw: Draw, context: Context) -> Draw:
        registry, key = context.registry, context.fingerprint
        if context.setting.target and len(firsts := arrays.distinct(draw.documents)[0]) < len(draw):
            # A document's further epochs are no duplicates of it, and stay or go with it.
            kept = self.apply(draw[arrays.marks(len(draw), firsts)], context)
            return draw[arrays.isin(draw.documents, kept.documents)]
        if self.field is not None:
            values = registry.measure(draw.documents, key, self._values)
            if (lacks := values == NO_VALUE).all():
                raise missing_field(self.field, draw, context)
            if lacks.any():
                keep = "to count each as unique"
                draw = context.settle_missing(draw, lacks, self.field, self.missing, keep)
                values = arrays.compress(~lacks, values) if self.missing == "drop" else values
            # The documents that were cut from one record share its fields, and stay or go together.
            records = registry.records(draw.documents)
            firsts, members = arrays.distinct(records)
            later = choose(repeats(values, records)[firsts], self.fraction, context.rng)
            return context.drop(draw, later[members], f"repeats an earlier {self.field}")
        if self.method == "near":
            later, reason = self._near(draw.documents, context), "near duplicate"
        else:
            later = arrays.marks(len(draw), arrays.repeats(registry.copies(draw.documents)).own)
            reason = "exact duplicate"
        return context.drop(draw, choose(later, self.fraction, context.rng), reason)

    def _near(self, documents: Ints, context: Context) -> NDArray[np.bool_]:
        registry, files, rows, count = context.registry, list[Path](), {}, 0
        for pool, _ in registry.dataset.holding(documents):
            files += registry.measure_shards(pool, context.fingerprint, self._sketches)
            rows[pool] = arrays.collect(arrays.positions(count, count := count + pool.documents))
        return near_duplicates(
            lambda: (np.load(file, mmap_mode="r") for file in files),
            registry.dataset.gather(documents, rows.pop),
            self.similarity,
        )

    def _values(self, pool: Pool, shard: int) -> NDArray[np.uint64]:
        return np.fromiter(map(value_hash, field_values(pool, shard, str(self.field))), np.uint64)

    def _sketches(self, pool: Pool, shard: int) -> NDArray[np.void]:
        return sketch(read_columns(pool.text_file(shard), "text")["text"].to_pylist(), self.words)
