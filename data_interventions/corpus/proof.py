"""Tables that show what a run's corpus holds, measured on the tokens that training reads."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from data_interventions import arrays
from data_interventions.arrays import Floats, Ints
from data_interventions.config import UNGROUPED, Source
from data_interventions.corpus.context import Setting, intake_events
from data_interventions.corpus.draw import Draw
from data_interventions.corpus.plan import CorpusPlan
from data_interventions.corpus.registry import PoolRegistry
from data_interventions.corpus.shuffle import ranges_read
from data_interventions.corpus.stream import Stream
from data_interventions.corpus.trunk import Past
from data_interventions.corpus.view import Shape
from data_interventions.tables import Row, write_table
from data_interventions.text import statistics
from data_interventions.text.words import batches, split_words
from shadows_core.atomic import atomic_folder
from shadows_core.formats import PROOF

_BLOCK_TOKENS = 2**22  # n-grams are counted in the first block of a part
_BLOCKS_COUNTED = 64  # a longer part's tokens are counted in this many, evenly spaced
_RARE_MASS = 0.1  # rare tokens are the least frequent that make up this much of the pool
_DOCUMENT_BITS = 23  # no document has more tokens than this can count
_COMPARED = (
    *("unique_tokens", "unigram_entropy", "vocabulary_coverage", "rare_token_share"),
    *("distinct_words", "word_entropy"),
)


@dataclass(frozen=True)
class Subject:
    """The run that a proof is about."""

    #: The columns that name it in every table.
    columns: Mapping[str, Any]
    shape: Shape
    seed: int
    window: tuple[float, float]
    operations: Sequence[Mapping[str, Any]]
    #: Benchmarks whose overlap is kept by declaration.
    declared_overlap: Sequence[str]
    #: Of the settings that it was built under, by which an audit tells that it is current.
    spec_fingerprint: str
    #: What its trunks read, which its exposures count too.
    past: Past | None = None
    #: From `epochs_of`.
    epochs: Sequence[Row] = ()
    #: The names of the operations' sources whose records are declared to have no twins.
    unrelated: Sequence[str] = ()


def write_proof(
    subject: Subject,
    plan: CorpusPlan,
    control: Stream | None,
    confounds: list[Row],
    setting: Setting,
    folder: Path,
) -> None:
    registry, shape, stream = setting.registry, subject.shape, plan.stream
    first, end = shape.window_steps(subject.window)
    parts = {
        "before": (stream, 0, first),
        "window": (stream, first, end),
        "after": (stream, end, shape.steps),
        "control_window": (control, first, end),
    }
    tables: dict[str, list[Row]] = {"windows": [], "exposures": [], "domains": [], "clusters": []}
    for part, (whole, start, stop) in parts.items():
        if whole is None or start == stop:
            continue
        spans = whole.select(ranges_read(shape, subject.seed, start, stop))
        seen = exposures(spans, registry, subject.past)
        tables["windows"].append(
            {
                "part": part,
                "first_step": shape.first_step + start,
                "end_step": shape.first_step + stop,
                **_describe(spans, seen, registry),
            }
        )
        tables["exposures"] += [
            {"part": part, "exposures": n, "unique_tokens": seen[n]} for n in np.flatnonzero(seen)
        ]
        tables["domains"] += [{"part": part, **row} for row in _domains(spans, registry)]
        tables["clusters"] += [{"part": part, **row} for row in _clusters(spans, registry)]
    tables["corpora"] = [_summary(tables["windows"], stream, registry)]
    of_trunk = {}
    if past := subject.past:
        seen, both = _exposures([past]), _exposures([Past.of(stream, registry), past])
        tables["exposures"] += [
            {"part": "trunk", "exposures": n, "unique_tokens": seen[n]}
            for n in np.flatnonzero(seen)
        ]
        tables["corpora"][0]["max_exposures"] = len(both) - 1
        again = seen.sum() + exposures(stream, registry).sum() - both.sum()
        of_trunk = {"tokens_of_trunk": int(again)}
    tables["epochs"] = list(subject.epochs)
    tables["confounds"] = confounds
    tables["operations"] = _operations(plan, registry)
    tables["insertions"] = plan.insertions
    tables["overlap"] = list(_overlap(stream, setting, subject.declared_overlap))

    with atomic_folder(folder) as scratch:
        for name, rows in tables.items():
            if rows:
                write_table(scratch / f"{name}.csv", subject.columns, rows)
        content = {
            "spec_fingerprint": subject.spec_fingerprint,
            "window_steps": [shape.first_step + first, shape.first_step + end],
            **of_trunk,
            "operations": list(subject.operations),
            "test_overlap": {row["benchmark"]: row["documents"] for row in tables["overlap"]},
            "declared_overlap": sorted(subject.declared_overlap),
        }
        if (twins := _twins_read(stream, setting, subject.unrelated)) is not None:
            content["heldout_twins"] = twins
        PROOF.write(scratch / "proof.json", content)


def _twins_read(stream: Stream, setting: Setting, unrelated: Sequence[str]) -> int | None:
    """The documents that have the id of a held-out record, by the fields that their pools store.

    None if the run's text has no ids that another source could share.
    """
    registry, count = setting.registry, None
    is_read = arrays.marks(registry.size, stream.documents)
    is_read[registry.unwritten(stream.documents)] = True
    for pool, first in registry.dataset.holding(np.flatnonzero(is_read)):
        sources = pool.manifest.get("sources", {})
        for name, notes in sources.items():
            is_main, related = pool is registry.main, notes.get("twins_of", ())
            is_alone = len(sources) == 1 if is_main else name in ("benchmark", *unrelated)
            if is_alone and not related:
                continue
            of_source = np.array([source == name for source, _ in pool.domains])
            own = arrays.take(of_source, pool.column("domains"))
            own &= is_read[first : first + pool.documents]
            ids, records = (
                arrays.compress(own, c) for c in (registry.ids(pool), pool.column("records"))
            )
            if not ids["id"].any():
                continue
            heldout, is_twin = setting.heldout_groups().records(), np.zeros(len(ids), bool)
            if is_main and heldout.sources.get(name, Source()).group_field == UNGROUPED:
                continue
            for source in heldout.ids:
                is_shared, held = heldout.with_id(source, ids["id"])
                if is_main and source == name:
                    is_twin |= is_shared & (source in related) & (held["record"] != records)
                else:
                    is_twin |= is_shared & ((source in related) | ~ids["is_number"])
            count = (count or 0) + int(is_twin.sum())
    return count


def epochs_of(read: Sequence[Stream], setting: Setting) -> Iterator[Row]:
    """With a target, a row for each source and each domain that it has shrunk."""
    if not (target := setting.target):
        return
    registry = setting.registry
    spans, count = Stream.join(read), len(registry.domain_names)
    ends = arrays.blockwise(lambda *two: np.add(*two).astype(np.int32), spans.skips, spans.lengths)
    reached = Draw(spans.documents, ends).distinct()
    tokens = arrays.bincount(registry.domains(spans.documents), spans.lengths, count)
    unique = arrays.bincount(registry.domains(reached.documents), reached.lengths, count)
    for column, by in enumerate(("source", "domain")):
        totals: dict[str, Floats] = defaultdict(lambda: np.zeros(3))
        for number, supply in registry.supplies.items():
            name = registry.domain_names[number][column]
            totals[name] += (tokens[number], unique[number], supply.size)
        for name, (own, different, size) in sorted(totals.items()):
            yield {
                **{"by": by, "source": "", "domain": "", by: name},
                "tokens": int(own),
                "unique_tokens": int(min(different, own)),
                "size": round(size),
                "epochs": float(f"{own / target.ratio / size:.6g}"),
            }


def exposures(spans: Stream, registry: PoolRegistry, past: Past | None = None) -> Ints:
    """Of the tokens in these spans. Equal texts count as one, whichever pool they came from."""
    hashes = registry.hashes(spans.documents)
    own = Past(hashes, hashes, spans.skips, spans.lengths)
    return _exposures([own, past], len(hashes)) if past else _exposures([own])


def _exposures(parts: Sequence[Past], own: int | None = None) -> Ints:
    columns = ((part.hashes, part.skips, part.lengths) for part in parts)
    hashes, skips, lengths = arrays.collect_columns(columns)
    texts = arrays.unique(hashes)
    starts = arrays.blockwise(
        lambda some, skip: (arrays.searchsorted(texts, some) << _DOCUMENT_BITS) + skip,
        hashes,
        skips,
    )
    del hashes  # which frees its scratch file
    return statistics.exposures(starts, lengths, own)


def _describe(spans: Stream, seen: Ints, registry: PoolRegistry) -> Row:
    in_pool = np.load(registry.main.folder / "token_counts.npy")
    counts, of_first = np.zeros_like(in_pool), Row()
    starts = np.arange(0, spans.tokens, _BLOCK_TOKENS)
    for start in starts[:: -(-len(starts) // _BLOCKS_COUNTED)].tolist():
        block = spans.between(start, min(start + _BLOCK_TOKENS, spans.tokens))
        tokens = registry.dataset.read(block)
        counts += np.bincount(tokens, minlength=len(counts))
        of_first = of_first or statistics.distinct_ngrams(tokens) | _words(block, tokens, registry)
    by_count = np.argsort(in_pool, kind="stable")
    rare = by_count[np.cumsum(in_pool[by_count]) <= _RARE_MASS * in_pool.sum()]
    return {
        "tokens": spans.tokens,
        "documents": len(spans.documents),
        "unique_tokens": seen.sum(),
        "max_exposures": len(seen) - 1,
        "vocabulary_coverage": np.count_nonzero(counts) / len(counts),
        "unigram_entropy": statistics.entropy(counts),
        "zipf_slope": statistics.zipf_slope(counts),
        "rare_token_share": counts[rare].sum() / counts.sum(),
        **of_first,
        "counted_tokens": counts.sum(),
    }


def _words(spans: Stream, tokens: NDArray[Any], registry: PoolRegistry) -> Row:
    """A small vocabulary spells rare words with frequent tokens, so words are counted as well."""
    texts = registry.dataset.texts(spans, tokens)
    split = [split_words(batch) for batch in batches(texts)]
    _, counts = np.unique(np.concatenate([words.hashes for words in split]), return_counts=True)
    return {"distinct_words": len(counts), "word_entropy": statistics.entropy(counts)}


def _summary(windows: list[Row], stream: Stream, registry: PoolRegistry) -> Row:
    parts = {row["part"]: row for row in windows}
    window, control = dict(parts["window"]), parts.get("control_window", {})
    del window["part"]
    is_whole = window["tokens"] == stream.tokens
    return {
        "tokens": stream.tokens,
        "unique_tokens": window.pop("unique_tokens"),
        "max_exposures": window["max_exposures"]
        if is_whole
        else len(exposures(stream, registry)) - 1,
        "unigram_entropy": window.pop("unigram_entropy"),
        "window_tokens": window.pop("tokens"),
        "window_max_exposures": window.pop("max_exposures"),
        **window,
        **{f"control_{name}": control.get(name) for name in _COMPARED},
    }


def _domains(spans: Stream, registry: PoolRegistry) -> Iterator[Row]:
    sizes = arrays.bincount(registry.domains(spans.documents), spans.lengths)
    for number in sorted(np.flatnonzero(sizes), key=registry.domain_names.__getitem__):
        source, domain = registry.domain_names[number]
        share = sizes[number] / spans.tokens
        yield {"source": source, "domain": domain, "tokens": int(sizes[number]), "share": share}


def _clusters(spans: Stream, registry: PoolRegistry) -> Iterator[Row]:
    sizes = (
        arrays.bincount(registry.clusters(spans.documents), spans.lengths)
        if registry.clusters
        else ()
    )
    for cluster, size in enumerate(sizes):
        yield {"cluster": cluster, "tokens": int(size), "share": size / spans.tokens}


def _operations(plan: CorpusPlan, registry: PoolRegistry) -> list[Row]:
    rows = [
        {"key": name, "operation": "source", **asdict(event)}
        for name, notes in registry.main.manifest["sources"].items()
        for event in intake_events(notes)
    ]
    return rows + [{"key": s.key, "operation": s.name, **asdict(event)} for s, event in plan.events]


def _overlap(stream: Stream, setting: Setting, declared: Sequence[str]) -> Iterator[Row]:
    if setting.overlap is None:
        return
    consumed = dict.fromkeys(setting.overlap.targets, 0)
    is_read = arrays.marks(setting.registry.size, stream.documents)
    for pool, first in setting.registry.dataset.holding(stream.documents):
        for name, found in setting.overlap.find(pool, setting.registry.execution).items():
            consumed[name] += int(is_read[first + found].sum())
    for name, notes in setting.overlap.targets.items():
        yield {
            "benchmark": name,
            **notes,
            "documents": consumed[name],
            "declared": name in declared,
        }
