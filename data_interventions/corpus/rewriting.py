"""Replacing documents by new text, which gets pools of its own."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from data_interventions import arrays
from data_interventions.arrays import Ints
from data_interventions.config import LARGEST_DOCUMENT_BYTES
from data_interventions.corpus.context import Context, Event
from data_interventions.corpus.draw import Draw
from data_interventions.pool.build import cached_pool
from data_interventions.pool.intake import INTAKE, shards_in
from data_interventions.pool.store import Pool
from data_interventions.pool.text_shards import TextWriter, dump_fields, read_documents
from data_interventions.sources.documents import Document
from data_interventions.workers import Executor, run_tasks
from shadows_core.errors import InputError
from shadows_core.fingerprint import fingerprint

_TASK_TOKENS = 2**22
#: Each holds the numbers of its documents while it waits.
_TASKS_AT_ONCE = 1024
_NOT_YET, _DROPPED = -1, -2
#: A rewriter that has given nothing after this many documents is not given the whole pool.
_PATIENCE = 20


@dataclass(frozen=True)
class Flawed:
    """A result that is counted under its reason, and dropped unless it has a text to use."""

    reason: str
    text: str | None = None


#: Gives each document's new text, in order. It must pickle.
Rewriter = Callable[[Sequence[Document]], Iterable[str | Flawed]]


def rewrite(
    draw: Draw, context: Context, rewriter: Rewriter, executor: Executor | None = None
) -> Draw:
    """As much of the draw, rewritten, as makes `context.tokens`."""
    registry = context.registry
    numbers = np.full(registry.size, _NOT_YET)
    lengths, flaws = np.zeros(registry.size, np.int32), Counter[tuple[str, str]]()
    count = draw.count(context.tokens)
    while True:
        taken = draw.documents[:count]
        waiting = arrays.unique(arrays.compress(arrays.take(numbers, taken) == _NOT_YET, taken))
        numbers[waiting] = _DROPPED
        for pool, first in registry.dataset.holding(waiting):
            low, high = waiting.searchsorted([first, first + pool.documents])
            local = waiting[low:high] - first
            if new := _rewritten(pool, local, context, rewriter, executor, flaws):
                originals = first + new.column("records")
                added = registry.add(new, originals)
                lengths[originals] = added.lengths
                clean = context.decontaminate(added, new).documents
                numbers[arrays.take(originals, clean - added.documents[0])] = clean
        offered = Draw(numbers, lengths)[taken]
        result = offered[offered.documents >= 0]
        if not len(result) and count >= min(_PATIENCE, len(draw)):
            reasons = ", ".join(f"{n} {reason}" for (_, reason), n in flaws.items())
            raise InputError(f"{context.key} gave no usable text ({reasons}). Check its settings.")
        if result.tokens >= context.tokens or count == len(draw):
            break
        growth = context.tokens / result.tokens if len(result) else 2
        count = draw.count(math.ceil(1.01 * min(growth, 4) * draw.ends[count - 1]))
    context.events.extend(Event(*flaw, n) for flaw, n in sorted(flaws.items()))
    sources = arrays.compress(offered.documents >= 0, taken)
    is_same = registry.hashes(result.documents) == registry.hashes(sources)
    context.note("rewrote", "text changed", result[~is_same])
    context.note("kept", "text unchanged", result[is_same])
    return draw if len(result) == count and is_same.all() else result


def _rewritten(
    pool: Pool,
    documents: Ints,
    context: Context,
    rewriter: Rewriter,
    executor: Executor | None,
    flaws: Counter[tuple[str, str]],
) -> Pool | None:
    registry, folders, groups = context.registry, list[Path](), _groups(pool, documents)
    key = [context.fingerprint, registry.main.content, pool.described]
    while batch := list(islice(groups, _TASKS_AT_ONCE)):
        tasks = {}
        for some in batch:
            folder = registry.execution.cache / "text" / fingerprint([*key, arrays.digest(some)])
            tasks[folder] = partial(_write, rewriter, pool, some)
        run_tasks("Rewriting", tasks, executor or registry.execution.executor)
        folders += tasks
    for folder in folders:
        counts = INTAKE.read(folder / "intake.json")
        for action in ("dropped", "kept"):
            flaws.update({(action, reason): n for reason, n in counts[action].items()})
    shards = [shard for folder in folders for shard in shards_in(folder, "rewritten")]
    return cached_pool(shards, registry.main, registry.execution, {}) if shards else None


def _groups(pool: Pool, documents: Ints) -> Iterator[Ints]:
    """Tasks of bounded size."""
    tasks = arrays.cumsum(arrays.take(pool.lengths, documents))
    tasks //= _TASK_TOKENS
    for first, end in pairwise([*np.flatnonzero(arrays.is_new(tasks)), len(documents)]):
        yield documents[first:end]


def _write(rewriter: Rewriter, pool: Pool, numbers: Ints, folder: Path) -> None:
    documents = list(read_documents(pool, numbers))
    writer, dropped, kept = TextWriter(folder, math.inf), Counter[str](), Counter[str]()
    for number, document, result in zip(
        numbers.tolist(), documents, rewriter(documents), strict=True
    ):
        reason, text = (None, result) if isinstance(result, str) else (result.reason, result.text)
        if text is None:
            dropped[str(reason)] += 1
        elif not text.strip():
            dropped["empty output"] += 1
        elif len(encoded := text.encode(errors="replace")) > 4 * LARGEST_DOCUMENT_BYTES:
            dropped["output too long"] += 1
        else:
            writer.add(encoded, document.domain, dump_fields(document.fields), number)
            kept.update([reason] if reason else [])
    writer.flush()
    INTAKE.write(folder / "intake.json", {"sizes": writer.sizes, "dropped": dropped, "kept": kept})
