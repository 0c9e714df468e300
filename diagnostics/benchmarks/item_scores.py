"""The tables of scores taken during training, and the two numbers that they keep of an item."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from diagnostics.benchmarks.scoring.outcomes import Result

SCORES, ITEMS = "scores_during_training", "items_during_training"
#: After `condition, seed, step`.
COLUMNS = {
    SCORES: ("benchmark", "metric", "value", "stderr", "items"),
    ITEMS: ("benchmark", "item", "logprob", "acc"),
}


def table_rows(results: Iterable[tuple[str, "Result"]]) -> dict[str, list[tuple[Any, ...]]]:
    """The rows of both tables, from each benchmark's result."""
    tables: dict[str, list[tuple[Any, ...]]] = {SCORES: [], ITEMS: []}
    for name, result in results:
        tables[SCORES] += [
            (name, s.metric, finite(s.value), finite(s.stderr), int(s.items))
            for s in result.scores
            if not s.kind
        ]
        tables[ITEMS] += item_rows(name, (outcome.record() for outcome in result.outcomes))
    return tables


def item_rows(benchmark: str, records: Iterable[Mapping[str, Any]]) -> Iterator[tuple[Any, ...]]:
    """From the records of items. Plain text has no answer, so its own log-probability counts."""
    for record in records:
        if record["form"] == "trained":
            logprob = record.get("logprob", next(iter(record.get("loglikelihoods", ())), None))
            yield benchmark, record["id"], finite(logprob), finite(record.get("acc"))


def finite(value: float | None) -> float | None:
    """A plain number, or an empty cell."""
    return float(value) if value is not None and math.isfinite(value) else None
