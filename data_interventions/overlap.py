"""Which documents share text with a benchmark's test items, or with held-out text."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from data_interventions.arrays import Ints
from data_interventions.config import DecontaminationConfig
from data_interventions.execution import ExecutionContext
from data_interventions.pool.store import Pool, shard_name
from data_interventions.pool.text_shards import read_columns
from data_interventions.text.words import Hashes, Words, batches, split_words
from data_interventions.workers import run_tasks
from shadows_core.atomic import atomic_folder
from shadows_core.code import code_fingerprint
from shadows_core.fingerprint import file_fingerprint, fingerprint
from shadows_core.formats import Format
from shadows_core.records import read_records

#: A run of words. A document overlaps a `group` if it holds all its parts; the longest is first.
PART = np.dtype(
    [("hash", "<u8"), ("start", "<u8"), ("words", "<i4"), ("group", "<i4"), ("target", "<i4")]
)
#: An item of nothing but single words would be looked at in nearly every document.
START_WORDS = 2
_LISTED_CHOICE = re.compile(r"^\(?([A-Z])[.)] +(.*)$", re.MULTILINE)


def item_parts(item: Mapping[str, Any], config: DecontaminationConfig) -> list[np.ndarray]:
    """The item's groups of parts: as it is written, and as JSON's escapes would spell it."""
    if "question" not in item:
        return []
    question, answer, choices = item["question"], item["answer"].strip(), item["choices"]
    # A harness task can list its choices in the question, and have a letter for its answer.
    if answer.strip("()") in (listed := dict(_LISTED_CHOICE.findall(question))):
        question, answer = _LISTED_CHOICE.sub("", question), listed[answer.strip("()")]
        choices = list(listed.values())
    lines = question.splitlines()
    sizes = np.diff(split_words(lines).bounds)
    if sizes.max(initial=0) >= config.ngram:
        return []  # its n-grams find it
    # Very few words and an answer could meet by chance, so those need every choice.
    parts = [*lines, answer, *(choices if sizes.sum() < config.min_words else ())]
    escaped = [json.dumps(part) for part in parts]
    spellings = [parts, escaped, [json.dumps(question), *escaped[len(lines) :]]]
    if all(part.isascii() and part.isprintable() for part in (question, *parts)):
        spellings = [parts]
    groups = {group.tobytes(): group for group in map(_group, spellings)}.values()
    return [
        group
        for group in groups
        if group["words"].sum() >= config.min_words and group["words"][0] >= START_WORDS
    ]


def _group(parts: Sequence[str]) -> np.ndarray:
    words = split_words(parts)
    starts, ends = words.bounds[:-1], words.bounds[1:]
    group = np.zeros(len(parts), PART)
    group["hash"], group["words"] = words.sequence.hashes(starts, ends), ends - starts
    group["start"] = words.sequence.hashes(starts, np.minimum(starts + START_WORDS, ends))
    group = np.unique(group[group["words"] > 0])
    return group[np.argsort(-group["words"], kind="stable")]


def whole_groups(parts: np.ndarray, words: Words, found: Ints) -> Iterator[tuple[int, int]]:
    """Of the pairs of a group and a text with its first part, the targets and texts with all."""
    held: dict[tuple[int, int], set[int]] = {}
    firsts, ends = (np.searchsorted(parts["group"], found[:, 0], s) for s in ("left", "right"))
    for first, end, text in zip(firsts, ends, found[:, 1].tolist(), strict=True):
        for digest, size in parts[first + 1 : end][["hash", "words"]].tolist():
            if (text, size) not in held:
                starts = np.arange(words.bounds[text], words.bounds[text + 1])
                held[text, size] = set(words.ngrams(size, starts)[1].tolist())
            if digest not in held[text, size]:
                break
        else:
            yield int(parts["target"][first]), text


OVERLAP = Format("benchmark-shadows-overlap", 1)

#: A run of words to look for. `start` is the hash of its first `min_words`.
_PATTERN = np.dtype([("hash", "<u8"), ("start", "<u8"), ("words", "<i4"), ("target", "<i4")])
_FILTER_SIZE = 2**26


def write_overlap(
    targets: Mapping[str, Path],
    config: DecontaminationConfig,
    pool: Pool,
    folder: Path,
    execution: ExecutionContext,
) -> None:
    """Index the items of each target's file, and scan `pool` for them."""
    patterns, groups, notes = [np.empty(0, _PATTERN)], list[np.ndarray](), {}
    for number, (name, path) in enumerate(targets.items()):
        items = [record.fields for record in read_records(path)]
        found, is_sought = _patterns(
            [(i.get("content") or i["text"], i["text"]) for i in items], config
        )
        found["target"] = number
        patterns.append(found)
        for at, item in enumerate(items if config.any_layout else ()):
            for group in item_parts(item, config):
                group["group"], group["target"], is_sought[at] = len(groups), number, True
                groups.append(group)
        notes[name] = {"items": len(items), "items_too_short": int((~is_sought).sum())}
    with atomic_folder(folder) as scratch:
        table = np.concatenate(patterns)
        np.save(scratch / "patterns.npy", table[np.argsort(table["hash"], kind="stable")])
        if groups:
            np.save(scratch / "parts.npy", np.concatenate(groups))
        matches = _scan(scratch, config.min_words, pool, execution)
        np.save(scratch / "matches.npy", matches)
        for number, name in enumerate(targets):
            notes[name]["pool_documents"] = int(np.count_nonzero(matches[:, 0] == number))
        settings = {"ngram": config.ngram, "min_words": config.min_words}
        OVERLAP.write(
            scratch / "overlap.json", {**settings, "pool": pool.content, "targets": notes}
        )


class Overlap:
    def __init__(self, folder: Path) -> None:
        self._folder, self._manifest = folder, OVERLAP.read(folder / "overlap.json")
        #: For each target: its `items`, `items_too_short` and overlapping `pool_documents`.
        self.targets: dict[str, dict[str, int]] = self._manifest["targets"]
        self.ngram: int = self._manifest["ngram"]

    def find(self, pool: Pool, execution: ExecutionContext) -> dict[str, Ints]:
        """For each target, the pool's documents that overlap it."""
        if pool.content == self._manifest["pool"]:
            matches = np.load(self._folder / "matches.npy")
        else:
            matches = _scan(self._folder, self._manifest["min_words"], pool, execution)
        return self._by_target(matches)

    def in_texts(self, texts: Iterable[str]) -> dict[str, Ints]:
        """For each target, the positions of the texts that overlap it."""
        return self._by_target(self.finder().matches(texts))

    def finder(self) -> "Finder":
        return Finder.read(self._folder, self._manifest["min_words"])

    def _by_target(self, matches: Ints) -> dict[str, Ints]:
        return {name: matches[matches[:, 0] == n, 1] for n, name in enumerate(self.targets)}


def _patterns(
    items: list[tuple[str, str]], config: DecontaminationConfig
) -> tuple[np.ndarray, np.ndarray]:
    """The patterns of items, each given bare and in its template, and which have any."""
    tables, has_pattern, done = [np.empty(0, _PATTERN)], np.zeros(len(items), bool), 0
    for bare in batches(content for content, _ in items):
        own = split_words(bare)
        templated = split_words([text for _, text in items[done : done + len(bare)]])
        is_short = np.diff(own.bounds) < config.ngram
        starts, _ = own.ngrams(config.ngram)
        runs = [(own, starts, np.full(len(starts), config.ngram))]
        # A short item must occur whole. A template's own words never count as overlap.
        for words in (own, templated):
            sizes = np.diff(words.bounds)
            whole = is_short & (sizes >= config.min_words)
            runs.append((words, words.bounds[:-1][whole], sizes[whole]))
        for words, starts, sizes in runs:
            table = np.zeros(len(starts), _PATTERN)
            table["hash"] = words.sequence.hashes(starts, starts + sizes)
            table["start"] = words.sequence.hashes(starts, starts + config.min_words)
            table["words"] = sizes
            tables.append(table)
            has_pattern[done + words.owners[starts]] = True
        done += len(bare)
    table = np.concatenate(tables)
    return table[np.unique(table["hash"], return_index=True)[1]], has_pattern


def _scan(index: Path, min_words: int, pool: Pool, execution: ExecutionContext) -> Ints:
    """Pairs of a target and a document that overlaps it."""
    files = [file for file in (index / "patterns.npy", index / "parts.npy") if file.exists()]
    key = [*map(file_fingerprint, files), min_words, pool.content, code_fingerprint(__name__)]
    folder = execution.cache / "overlap" / fingerprint(key)
    scan = partial(_scan_shard, index, min_words, pool)
    tasks = {folder / shard_name(shard): partial(scan, shard) for shard in pool.shards}
    run_tasks("Looking for test items", tasks, execution.executor)
    return np.concatenate([np.load(place / "matches.npy") for place in tasks])


def _scan_shard(index: Path, min_words: int, pool: Pool, shard: int, folder: Path) -> None:
    texts = read_columns(pool.text_file(shard), "text")["text"].to_pylist()
    pairs = Finder.read(index, min_words).matches(texts)
    pairs[:, 1] += pool.shard_documents[shard]
    np.save(folder / "matches.npy", pairs)


class Finder:
    """Looks for test items in texts."""

    def __init__(self, patterns: np.ndarray, parts: np.ndarray, min_words: int) -> None:
        self.patterns, self.parts, self.min_words = patterns, parts, min_words
        firsts = parts[np.unique(parts["group"], return_index=True)[1]]
        firsts["target"] = firsts["group"]
        self._runs = _Index(patterns, min_words)
        self._groups = _Index(np.sort(firsts, order="hash"), START_WORDS)

    @classmethod
    def read(cls, index: Path, min_words: int) -> "Finder":
        parts = np.load(file) if (file := index / "parts.npy").exists() else np.empty(0, PART)
        return cls(np.load(index / "patterns.npy"), parts, min_words)

    def matches(self, texts: Iterable[str]) -> Ints:
        """Pairs of a target and a text, ascending."""
        pairs, done = [np.empty((0, 2), np.int64)], 0
        for batch in batches(texts):
            words = split_words(batch)
            found = list(self._runs.hits(words))
            for begun in self._groups.hits(words) if len(self.parts) else ():
                whole = list(whole_groups(self.parts, words, np.unique(begun, axis=0)))
                found.append(np.array(whole, np.int64).reshape(-1, 2))
            pairs += [hits + np.array([0, done]) for hits in found]
            done += len(batch)
        return np.unique(np.concatenate(pairs), axis=0)


class _Index:
    def __init__(self, patterns: np.ndarray, min_words: int) -> None:
        self._patterns, self._min_words = patterns, min_words
        self._hashes: Hashes = patterns["hash"].copy()
        self._sizes: list[int] = np.unique(patterns["words"]).tolist()

    @cached_property
    def _may_start(self) -> np.ndarray:
        """Rules out nearly every position with one look-up."""
        table = np.zeros(min(_FILTER_SIZE, 64 << len(self._hashes).bit_length()), bool)
        table[self._patterns["start"] & np.uint64(len(table) - 1)] = True
        return table

    def hits(self, words: Words) -> Iterator[Ints]:
        """Pairs of a target and a text."""
        starts, hashes = words.ngrams(self._min_words)
        likely = starts[self._may_start[hashes & np.uint64(len(self._may_start) - 1)]]
        for size in self._sizes:
            starts, hashes = words.ngrams(size, likely)
            rows = np.searchsorted(self._hashes, hashes)
            # Several targets may have the same pattern, in neighbouring rows.
            while (hit := self._hashes.take(rows, mode="clip") == hashes).any():
                hit &= rows < len(self._hashes)
                starts, hashes, rows = starts[hit], hashes[hit], rows[hit]
                yield np.stack([self._patterns["target"][rows], words.owners[starts]], 1)
                rows = rows + 1
