"""Filtering by a field, a user's function or a model's score."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from data_interventions import arrays
from data_interventions.arrays import Floats, Ints
from data_interventions.corpus.context import Context, Missing
from data_interventions.corpus.draw import Draw
from data_interventions.corpus.fields import (
    LENGTHS,
    field_values,
    is_null,
    missing_field,
    record_values,
    shard_documents,
    values_of,
)
from data_interventions.corpus.model_scores import ModelScores
from data_interventions.corpus.recipe import make_step
from data_interventions.execution import ExecutionContext
from data_interventions.operations import Property
from data_interventions.operations.custom import load_function
from data_interventions.pool.store import Pool
from data_interventions.sources.documents import Document
from data_interventions.sources.files import Files
from data_interventions.text.words import normalised
from shadows_core.errors import InputError
from shadows_core.schema import added_later

PASSES, FAILS, EMPTY = range(3)
_JUDGEMENT = np.dtype([("verdict", "i1"), ("number", "<f8")])
NO_GROUP = 0
#: How tables of text spell a number that is missing.
_NO_NUMBER = frozenset({"", "nan", "na", "n/a", "null", "none"})

Value = str | bool | int | float


@dataclass(frozen=True)
class Filter:
    """Keeps the documents whose value passes every test given."""

    #: The value comes from one of `field`, `function` and `model`.
    field: str | None = None
    include: tuple[Value, ...] | None = None
    exclude: tuple[Value, ...] | None = None
    min: float | None = None
    max: float | None = None
    #: A regular expression that must occur in the value.
    matches: str | None = None
    #: Of those that pass the other tests, the fraction with the highest, or lowest, values.
    top: float | None = None
    bottom: float | None = None
    #: A field. The fraction is taken of each of its values.
    per: str | None = None
    #: The documents that were cut from one record are judged as one, by its whole text.
    unit: Literal["document", "record"] = "document"
    #: A user's function of a document, as module.function, and its other arguments.
    function: str | None = None
    arguments: dict[str, Any] | None = None
    #: A classifier, whose score is that of `label`; or a language model, whose score is its loss.
    model: str | None = None
    revision: str | None = None
    label: str | None = None
    precision: Literal["float32", "bfloat16"] = "float32"
    batch_size: int = 8
    #: Of the documents that have no value, or none of `per`.
    missing: Missing = added_later(None)

    def __post_init__(self) -> None:
        if [self.field, self.function, self.model].count(None) != 2:
            raise InputError(
                "give exactly one of field, function and model, for the value to test."
            )
        if not self._needs_value and not self.exclude:
            raise InputError(
                "it tests nothing. Give top, bottom, min, max, include, exclude or matches."
            )
        try:
            re.compile(self.matches or "")
        except re.error as error:
            raise InputError(f"matches is no regular expression ({error}). Mend it.") from None
        if self.min is not None and self.max is not None and self.min > self.max:
            raise InputError(f"min is {self.min:g} and max is {self.max:g}. Exchange them.")
        self._check_fraction()
        self._check_source()

    def _check_fraction(self) -> None:
        if None not in (self.top, self.bottom):
            raise InputError(
                "it has both top and bottom. For a band, use one filter after another."
            )
        if self.fraction is not None and not 0 < self.fraction <= 1:
            raise InputError(
                f"{'bottom' if self.top is None else 'top'} is {self.fraction:g}, but should be "
                "a fraction above 0 and up to 1, such as 0.3 for 30%."
            )
        if self.per is not None and self.fraction is None:
            raise InputError("per goes with top or bottom. Add one, or remove it.")

    def _check_source(self) -> None:
        for setting, owner in {
            "arguments": "function",
            **dict.fromkeys(("revision", "label", "precision", "batch_size"), "model"),
        }.items():
            if getattr(self, setting) != getattr(Filter, setting) and getattr(self, owner) is None:
                raise InputError(f"{setting} goes with {owner}. Add that, or remove it.")
        if self.model is not None and {self.include, self.exclude, self.matches} != {None}:
            raise InputError("a model's score is a number. Test it with top, bottom, min or max.")
        if self.model is not None and self.missing and self.per is None:
            raise InputError("a model scores every document, so missing does nothing. Remove it.")
        if self.batch_size < 1:
            raise InputError(f"batch_size is {self.batch_size}, but should be 1 or more.")
        self.reader("function")

    @property
    def changes(self) -> tuple[Property, ...]:
        name = normalised(self.field or "")
        if name == "domain":
            return ("domains",)
        return ("length",) if name in LENGTHS else ()

    def inputs(self, files: Files, key: str) -> str | None:
        if self.function is not None:
            mapping = {**(self.arguments or {}), "op": self.function}
            return make_step(mapping, f"{key}.function", files).fingerprint
        return None if self.model is None else files.model_fingerprint(self.model)

    def fetch(self, execution: ExecutionContext, key: str, document_bytes: int) -> None:
        if self.model is not None:
            self.model_scores.output(execution.files, key)

    def apply(self, draw: Draw, context: Context) -> Draw:
        judged, name = self.judge(draw, context), self.field or self.function or "score"
        if (judged["verdict"] == EMPTY).all():
            if self.field is None:
                raise InputError(f"{context.key}: {name} gave no value at all. Return one.")
            raise missing_field(self.field, draw, context)
        lacks = judged["verdict"] == EMPTY
        # A filter that only excludes has no row in the proof for documents without a value.
        if self._needs_value or self.missing or lacks.any():
            choice = self.missing if lacks.any() else "drop"
            draw = context.settle_missing(draw, lacks, name, choice, "to train on them untested")
            judged = arrays.compress(~lacks, judged) if choice == "drop" else judged
        draw = context.drop(draw, judged["verdict"] == FAILS, f"{name} fails the filter")
        numbers = arrays.compress(judged["verdict"] != FAILS, judged["number"])
        if self.fraction is None or not len(draw):
            return draw
        groups = np.broadcast_to(np.uint64(NO_GROUP), len(draw))
        if self.per is not None:
            measure = partial(groups_of, self.per)
            groups = context.registry.measure(draw.documents, ["groups", self.per], measure)
            if (lacks := groups == NO_GROUP).all():
                raise missing_field(self.per, draw, context, "per")
            if lacks.any():
                keep = "to rank them among themselves"
                draw = context.settle_missing(draw, lacks, self.per, self.missing, keep)
                if self.missing == "drop":
                    numbers, groups = (arrays.compress(~lacks, one) for one in (numbers, groups))
        return self._rank(draw, numbers, groups, self.fraction, name, context)

    @property
    def fraction(self) -> float | None:
        return self.bottom if self.top is None else self.top

    @property
    def _needs_number(self) -> bool:
        return {self.min, self.max, self.fraction} != {None}

    @property
    def _needs_value(self) -> bool:
        return self._needs_number or {self.include, self.matches} != {None}

    @property
    def model_scores(self) -> ModelScores:
        return ModelScores(
            str(self.model), self.revision, self.label, self.precision, self.batch_size
        )

    def reader(self, key: str) -> Callable[[Iterator[Document]], Iterable[Any]]:
        if self.function is None:
            return partial(values_of, str(self.field))
        return load_function(self.function, self.arguments or {}, key).results

    def judge(self, draw: Draw, context: Context) -> NDArray[np.void]:
        registry = context.registry
        # A record is judged as the pool has it, whatever has rewritten its pieces since.
        documents = registry.unwritten(draw.documents) if self.unit == "record" else draw.documents
        if self.model is None:
            measure = partial(self._of_shard, context.key)
            return registry.measure(documents, [context.fingerprint, "verdicts"], measure)
        return arrays.blockwise(self.of_numbers, self.scores(documents, context))

    def of_numbers(self, numbers: Floats) -> NDArray[np.void]:
        judged = np.empty(len(numbers), _JUDGEMENT)
        judged["number"] = numbers
        judged["verdict"] = np.where(self._in_range(numbers), PASSES, FAILS)
        return judged

    def scores(self, documents: Ints, context: Context) -> Floats:
        registry, scores = context.registry, self.model_scores
        execution, files = registry.execution, registry.execution.files
        key, output = scores.key(files), scores.output(files, context.key)
        folder = execution.cache / "scores" / key
        measure = partial(scores.of_shard, files.model(scores.model), output, folder)
        if self.unit == "document":
            return registry.measure(documents, key, measure, execution.model_executor)
        # A record's score is the mean over all its pieces by their tokens, offered or not.
        every = Draw.join(*(registry.add(pool) for pool, _ in registry.dataset.holding(documents)))
        pieces = registry.measure(every.documents, key, measure, execution.model_executor)
        _, records = arrays.distinct(registry.records(every.documents))
        means = arrays.bincount(records, arrays.blockwise(np.multiply, pieces, every.lengths))
        means /= arrays.bincount(records, every.lengths)
        return arrays.take(
            means, arrays.take(records, arrays.searchsorted(every.documents, documents))
        )

    def _of_shard(self, key: str, pool: Pool, shard: int) -> NDArray[np.void]:
        reader = self.reader(key)
        if self.unit == "record":
            return self.of_values(record_values(pool, shard, reader), key)
        return self.of_values(reader(shard_documents(pool, shard)), key)

    def of_values(self, values: Iterable[Any], key: str) -> NDArray[np.void]:
        """Each value's `verdict` by the tests that need no ranking, and its `number`."""
        include, exclude = (
            {plain_value(v) for v in given or ()} for given in (self.include, self.exclude)
        )

        def judge(value: Any) -> tuple[int, float]:
            if is_null(value):
                return EMPTY, math.nan
            if (include or exclude) and isinstance(value, list | tuple | set | dict):
                raise InputError(
                    f"{key}: include and exclude compare single values, but a document's "
                    f'"{self.field or self.function}" is {str(value)[:40]!r}. Search its text with '
                    "matches, or give the filter a function that returns one value."
                )
            plain = plain_value(value)
            if self._needs_number and plain in _NO_NUMBER:
                return EMPTY, math.nan
            passes = (self.include is None or plain in include) and plain not in exclude
            passes &= self.matches is None or re.search(self.matches, str(value)) is not None
            if not passes or not self._needs_number:
                return PASSES if passes else FAILS, math.nan
            if not isinstance(plain, float):
                raise InputError(
                    f"{key}: top, bottom, min and max need numbers, but a document's "
                    f'"{self.field or self.function}" is {str(value)[:40]!r}. Write it as 1234.5, '
                    "or filter with include or exclude."
                )
            return PASSES if self._in_range(plain) else FAILS, plain

        return np.fromiter(map(judge, values), _JUDGEMENT)

    def _in_range(self, number: Any) -> Any:
        low = -math.inf if self.min is None else self.min
        return (low <= number) & (number <= (math.inf if self.max is None else self.max))

    def _rank(
        self,
        draw: Draw,
        numbers: Floats,
        groups: NDArray[np.uint64],
        fraction: float,
        name: str,
        context: Context,
    ) -> Draw:
        """A document whose number is NaN has no value, and is kept without a rank."""
        is_ranked = ~np.isnan(numbers)
        units = (
            context.registry.records(draw.documents) if self.unit == "record" else draw.documents
        )
        firsts, members = arrays.distinct(arrays.compress(is_ranked, units))
        firsts = arrays.take(np.flatnonzero(is_ranked), firsts)
        ranks, groups = arrays.take(numbers, firsts), arrays.take(groups, firsts)
        ranks *= 1 if self.top is None else -1
        kept = np.zeros(len(draw), bool)
        kept[is_ranked] = lowest(ranks, groups, fraction, context.rng)[members]
        side, where = (
            "bottom" if self.top is None else "top",
            f" of its {self.per}" * bool(self.per),
        )
        if kept.any():
            values = arrays.compress(kept, numbers)
            context.note(
                "kept", f"{name} from {values.min():.6g} to {values.max():.6g}", draw[kept]
            )
        return context.drop(
            draw, is_ranked & ~kept, f"{name} is not in the {side} {fraction:g}{where}"
        )


def lowest(
    numbers: Floats, groups: NDArray[Any], fraction: float, rng: np.random.Generator
) -> NDArray[np.bool_]:
    """Marks the lowest `fraction` of each group. Among equal numbers, chance decides."""
    order = arrays.permutation(len(numbers), rng)
    for keys in (numbers, groups):
        order = arrays.take(order, arrays.argsort(arrays.take(keys, order)))
    bounds = np.flatnonzero(np.r_[arrays.is_new(arrays.take(groups, order)), True])
    # Rounding the running total keeps the whole exact, even where the groups are tiny.
    quotas = np.diff(np.floor(bounds * fraction + 0.5)).astype(np.int64)

    def low(places: Ints) -> Ints:
        group = bounds.searchsorted(places, "right") - 1
        return order[places[places - bounds[group] < quotas[group]]]

    return arrays.marks(len(order), arrays.collect(map(low, arrays.positions(0, len(order)))))


def groups_of(name: str, pool: Pool, shard: int) -> NDArray[np.uint64]:
    values = field_values(pool, shard, name)
    hashes = (
        NO_GROUP if v is None else xxh3_64_intdigest(str(plain_value(v)).encode()) for v in values
    )
    return np.fromiter(hashes, np.uint64)


def plain_value(value: Any) -> str | float:
    """One form for 3, 3.0 and "3", since CSV has only text; and for any letter case."""
    text = normalised(str(value))
    try:
        return float(text) if abs(float(text)) < 2**53 else text
    except ValueError:
        return text
