"""Building pools from sources."""

import dataclasses
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from data_interventions.config import (
    BUILTIN_BIBLE,
    NO_TOKENIZER,
    TOKENIZER_FILES,
    PoolConfig,
    Source,
    SourceConfig,
)
from data_interventions.execution import ExecutionContext
from data_interventions.pool.assembly import assemble
from data_interventions.pool.heldout import HeldOutGroups, count_records, split_by_domain, without
from data_interventions.pool.intake import (
    HASHES,
    INTAKE,
    Intake,
    LowestHashes,
    TextShard,
    cut,
    heldout_shards_in,
    shards_in,
)
from data_interventions.pool.store import Pool
from data_interventions.pool.text_shards import read_units, sample_texts
from data_interventions.pool.token_intake import TokenPart, list_token_parts
from data_interventions.pool.tokenizer import copy_tokenizer, tokenizer_fingerprint, train_tokenizer
from data_interventions.sources.builtin import bible_text
from data_interventions.sources.documents import TEXT_FIELDS, DocumentReader
from data_interventions.sources.parts import Part, content_fingerprint, list_parts
from data_interventions.sources.token_files import with_indexes
from data_interventions.workers import Task, cached, run_tasks
from shadows_core.atomic import atomic_folder, link_or_copy
from shadows_core.code import code_fingerprint
from shadows_core.errors import InputError
from shadows_core.fingerprint import fingerprint
from shadows_core.hub import model_folder
from shadows_core.inputs import require_unchanged
from shadows_core.records import has_field, read_records


@dataclass(frozen=True)
class _Read:
    shards: list[TextShard]
    heldout_shards: list[TextShard]
    #: A sample of their documents.
    heldout: list[str]
    lowest_hash: int
    #: For each source: its weight, and what became of its records.
    sources: dict[str, dict[str, Any]]


def build_pool(
    source: SourceConfig, config: PoolConfig, folder: Path, execution: ExecutionContext
) -> Pool:
    """Write a study's pool, with its tokenizer and held-out text, to `folder`."""
    began = time.time()
    read, heldout, _ = _hold_out(source, config, execution)
    shards = read.shards
    heldout["out_of_domain"] = [{"text": t} for t in _out_of_domain(source, config, execution)]
    with atomic_folder(folder) as scratch:
        tokenizer = scratch / "tokenizer"
        _write_tokenizer(config, shards, tokenizer, execution)
        (scratch / "heldout").mkdir()
        for name, rows in heldout.items():
            if lines := b"".join(orjson.dumps(row) + b"\n" for row in rows):
                (scratch / "heldout" / f"{name}.jsonl").write_bytes(lines)
        notes = {"document_bytes": config.document_bytes, "sources": read.sources}
        assemble(shards, tokenizer, scratch, execution=execution, notes=notes)
    pool = Pool(folder)
    pool.trust_token_files(began)
    return pool


def heldout_groups(
    source: SourceConfig, config: PoolConfig, pool: Pool, execution: ExecutionContext
) -> HeldOutGroups:
    """Those of the pool that these settings gave. It does not store them, so the cache does."""
    if not (fields := _group_fields(source)):
        return HeldOutGroups()

    def save(folder: Path) -> None:
        np.save(folder / "hashes.npy", _hold_out(source, config, execution)[2].hashes)

    contents = [content_fingerprint(one, execution.files, k) for k, one in source.sources().items()]
    key = fingerprint([source, config, contents, pool.content, code_fingerprint(__name__)])
    folder = cached(execution.cache / "groups" / key, save)
    return HeldOutGroups(fields, np.load(folder / "hashes.npy"))


def _hold_out(
    source: SourceConfig, config: PoolConfig, execution: ExecutionContext
) -> tuple[_Read, dict[str, list[dict[str, Any]]], HeldOutGroups]:
    """The text to train on, the rows of each held-out file, and the groups that are held out."""
    read, sources = _read_study(source, config, execution), source.sources()
    heldout, hashes = {"in_domain": [{"text": text} for text in read.heldout]}, []
    if config.domain_bytes or config.validation_bytes:
        split = split_by_domain(read.shards, read.heldout_shards, read.heldout, config, execution)
        read, hashes = dataclasses.replace(read, shards=split.training), [split.units]
        heldout = {"in_domain": split.in_domain, "validation": split.validation}
        for name, count in split.records.items():
            read.sources[name]["held_out"] = read.sources[name].get("held_out", 0) + count
    if not (fields := _group_fields(source)):
        return read, heldout, HeldOutGroups()
    hashes += [np.unique(read_units(shard.path)["unit"]) for shard in read.heldout_shards]
    groups = HeldOutGroups(fields, np.unique(np.concatenate(hashes)))
    for key, one in sources.items():
        groups.check(one, key, [shard for shard in read.shards if shard.source == _name(key)])
    return read, heldout, groups


def _group_fields(source: SourceConfig) -> tuple[str, ...]:
    return tuple(sorted({one.grouped_by for one in source.sources().values() if one.grouped_by}))


def _name(key: str) -> str:
    return key.removeprefix("source.mix.")


def side_pool(
    source: Source,
    key: str,
    name: str,
    main: Pool,
    execution: ExecutionContext,
    document_bytes: int,
    heldout: HeldOutGroups | None = None,
) -> Pool:
    """Further text, less the `heldout` groups, with the main pool's tokenizer and in the cache."""
    began, heldout = time.time(), heldout or HeldOutGroups()
    read = read_side_source(source, key, execution, document_bytes, main.tokenizer)
    shards, notes = read.shards, read.sources[key]
    heldout.check(source, key, shards)
    if source.grouped_by and (twins := count_records(shards, heldout.hashes).total()):
        shards, notes = without(shards, heldout.hashes, execution), notes | {"held_out": twins}
        if not shards:
            raise InputError(f"{key} has only twins of held-out records. Give it other text.")
    shards = [dataclasses.replace(shard, source=name) for shard in shards]
    pool = cached_pool(shards, main, execution, {"sources": {name: notes}})
    pool.trust_token_files(began)
    return pool


def cached_pool(
    shards: Sequence[TextShard], main: Pool, execution: ExecutionContext, notes: Mapping[str, Any]
) -> Pool:
    tokenizer = main.tokenizer
    content = [(shard.path.parts[-2:], shard.source, shard.tokens) for shard in shards]
    key = fingerprint(
        [content, notes, tokenizer_fingerprint(tokenizer), code_fingerprint(__name__)]
    )
    build = partial(assemble, shards, tokenizer, execution=execution, notes=notes)
    return Pool(cached(execution.cache / "pools" / key, build), tokenizer)


def fetch_pool(source: SourceConfig, config: PoolConfig, execution: ExecutionContext) -> None:
    """Do the part of `build_pool` that needs the network."""
    if config.tokenizer.name:
        name = execution.files.model(config.tokenizer.name)
        model_folder(name, config.tokenizer.revision, TOKENIZER_FILES)
    if any(one.reader == "hub" for one in source.sources().values()):
        _read_study(source, config, execution)


def read_side_source(
    source: Source,
    key: str,
    execution: ExecutionContext,
    document_bytes: int,
    tokenizer: Path | None = None,
) -> _Read:
    """The part of `side_pool` that may need the network."""
    return _read(
        {key: source}, Intake(document_bytes, PoolConfig.shard_mb * 1e6), execution, tokenizer
    )


def _read_study(source: SourceConfig, config: PoolConfig, execution: ExecutionContext) -> _Read:
    below = int(config.heldout_fraction * HASHES)
    intake = Intake(config.document_bytes, config.shard_mb * 1e6, below, config.heldout_documents)
    has_tokens = any(one.reader == "tokens" for one in source.sources().values())
    tokenizer = _named_tokenizer(config, execution) if has_tokens else None
    read = _read(source.sources(), intake, execution, tokenizer)
    if not read.heldout:
        # With few records, chance may hold none out. The nearest miss then is.
        intake = dataclasses.replace(intake, heldout_below=read.lowest_hash + 1)
        read = _read(source.sources(), intake, execution, tokenizer)
    return read


def _read(
    sources: Mapping[str, Source],
    intake: Intake,
    execution: ExecutionContext,
    tokenizer: Path | None,
) -> _Read:
    settings = fingerprint([intake, code_fingerprint(Intake.__module__)])

    def place(part: Part | TokenPart) -> Path:
        return execution.cache / "text" / fingerprint([part.fingerprint, settings])

    def listed(source: Source, key: str) -> Sequence[Part | TokenPart]:
        if source.reader != "tokens":
            return list_parts(source, execution.files, key, intake.shard_bytes)
        if tokenizer is None:
            raise InputError(NO_TOKENIZER.format(key=key))
        return list_token_parts(source, execution.files, key, intake.shard_bytes, tokenizer)

    def task(part: Part | TokenPart) -> Task:
        if isinstance(part, Part):
            return partial(_unless_changed, partial(intake.read, part), part.paths)
        return partial(_unless_changed, partial(part.write, intake), with_indexes([part.file.path]))

    parts = {key: listed(source, key) for key, source in sources.items()}
    tasks = {place(part): task(part) for some in parts.values() for part in some}
    run_tasks("Reading", tasks, execution.executor)

    shards, aside = list[TextShard](), list[TextShard]()
    heldout, lowest, records, notes = LowestHashes(intake.heldout_documents), HASHES, 0, {}
    for key, source in sources.items():
        name, counts, before = _name(key), Counter[str](), len(shards)
        for part in parts[key]:
            folder, tokens = place(part), part.file if isinstance(part, TokenPart) else None
            found = INTAKE.read(folder / "intake.json")
            shards += shards_in(folder, name, records, tokens)
            aside += heldout_shards_in(folder, name)
            heldout.add(text.encode() for text in found["heldout"])
            lowest, records = min(lowest, found["lowest_hash"]), records + found["records"]
            counts.update(found["dropped"], records=found["records"])
        if len(shards) == before:
            raise InputError(
                f"{key} gives no text to train on: it has {counts['records']} records with text "
                f"({counts['held_out']} held out), {counts['empty']} empty ones and "
                f"{counts['bad_row']} bad rows. Check {key}.text_field, or give it more records."
            )
        notes[name] = {"weight": source.weight, **dict(sorted(counts.items()))}
    return _Read(shards, aside, heldout.texts(), lowest, notes)


def _unless_changed(read: Task, paths: Sequence[Path], folder: Path) -> None:
    read(folder)
    require_unchanged(paths)


def _named_tokenizer(config: PoolConfig, execution: ExecutionContext) -> Path | None:
    if not config.tokenizer.name:
        return None
    name, revision = execution.files.model(config.tokenizer.name), config.tokenizer.revision
    origin = model_folder(name, revision, TOKENIZER_FILES)
    content = execution.files.model_fingerprint(str(origin), TOKENIZER_FILES)
    key = fingerprint([content, code_fingerprint(__name__), version("transformers")])
    return cached(execution.cache / "tokenizers" / key, partial(copy_tokenizer, name, revision))


def _write_tokenizer(
    config: PoolConfig, shards: Sequence[TextShard], folder: Path, execution: ExecutionContext
) -> None:
    settings = config.tokenizer
    if named := _named_tokenizer(config, execution):
        link_or_copy(named, folder)
        return
    groups = defaultdict(list)
    for shard in shards:
        groups[shard.source if settings.equal_sources else ""].append((shard.path, shard.size))
    size = settings.sample_mb * 1e6 / len(groups)
    if settings.equal_sources:
        size = min(size, *(sum(n for _, n in group) for group in groups.values()))
    texts = chain.from_iterable(sample_texts(group, size) for group in groups.values())
    content = [[path.parts[-2:] for path, _ in group] for group in groups.values()]
    key = fingerprint([settings, content, code_fingerprint(__name__)])
    train = partial(train_tokenizer, texts, settings.vocab_size)
    link_or_copy(cached(execution.cache / "tokenizers" / key, train), folder)


def _out_of_domain(
    source: SourceConfig, config: PoolConfig, execution: ExecutionContext
) -> list[str]:
    sample = LowestHashes(config.heldout_documents)
    if BUILTIN_BIBLE in source.out_of_domain:
        sample.add(cut(bible_text().encode(), config.document_bytes))
    patterns = [pattern for pattern in source.out_of_domain if pattern != BUILTIN_BIBLE]
    paths = execution.files.find(patterns, "source.out_of_domain")
    for path in paths:
        # Another kind of text seldom names its fields as the source does.
        name = source.text_field or ""
        first = next(read_records(path, [name, *TEXT_FIELDS], skip=lambda _: None), None)
        text_field = name if name and first and has_field(first.fields, name) else None
        reading = Source(text_field=text_field, skip_bad_rows=source.skip_bad_rows)
        for _, document in DocumentReader(reading, key=None).read_file(path):
            sample.add(cut(document.text.encode(), config.document_bytes))
    if paths and not sample.texts():
        raise InputError(f"source.out_of_domain: {paths[0]} has no text. Give other files, or [].")
    return sample.texts()
