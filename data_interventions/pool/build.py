"""Building pools from sources."""

import dataclasses
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from data_interventions import arrays
from data_interventions.attributes.files import has_attributes, joins_domain
from data_interventions.config import (
    BUILTIN_BIBLE,
    NO_TOKENIZER,
    TOKENIZER_FILES,
    UNGROUPED,
    PoolConfig,
    Source,
    SourceConfig,
    override,
)
from data_interventions.execution import ExecutionContext
from data_interventions.pool.assembly import assemble
from data_interventions.pool.attributes import attributes_folder, with_domains
from data_interventions.pool.heldout import (
    HeldOutGroups,
    among,
    count_records,
    split_by_domain,
    without,
)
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
from data_interventions.pool.store import Pool, stored_attributes
from data_interventions.pool.text_shards import read_origins, read_units, sample_texts
from data_interventions.pool.token_intake import TokenPart, list_token_parts
from data_interventions.pool.tokenizer import copy_tokenizer, tokenizer_fingerprint, train_tokenizer
from data_interventions.pool.twins import HeldOutRecords, count_marked, have_ids, is_among
from data_interventions.sources.builtin import bible_text
from data_interventions.sources.documents import JOINED, NO_ID, TEXT_FIELDS, DocumentReader
from data_interventions.sources.parts import Part, content_fingerprint, list_parts, sample_of
from data_interventions.text.words import Hashes
from data_interventions.workers import Task, cached, run_tasks
from shadows_core.atomic import atomic_folder, link_or_copy
from shadows_core.code import code_fingerprint
from shadows_core.errors import InputError, note
from shadows_core.fingerprint import fingerprint
from shadows_core.hub import model_folder
from shadows_core.inputs import require_unchanged
from shadows_core.locations import Location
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
    #: By each source's key: its parts, and the folder that each was read into.
    parts: dict[str, list[tuple[Part | TokenPart, Path]]]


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


def joined_pool(
    pool: Pool, source: SourceConfig, config: PoolConfig, execution: ExecutionContext
) -> Pool:
    """The same pool, whose documents also have their attributes and their folders' fields."""
    read = read_study(source, config, execution)
    for name, notes in pool.manifest["sources"].items():
        if read.sources[name]["records"] != notes["records"]:
            raise InputError(
                f"The pool was built from other records than {name} has now. Delete "
                f"{pool.folder}, and run `dvc repro`."
            )
    return Pool(pool.folder, attributes=attributes_folder(source.sources(), read.parts, execution))


def heldout_groups(
    source: SourceConfig, config: PoolConfig, pool: Pool, execution: ExecutionContext
) -> HeldOutGroups:
    """Those of the pool that these settings gave. It does not store them, so the cache does."""

    def save(folder: Path) -> None:
        held = _hold_out(source, config, execution)[2]
        np.save(folder / "units.npy", held.units)
        np.savez(folder / "ids.npz", *held.ids.values(), names=np.array(list(held.ids), str))

    @cache
    def records() -> HeldOutRecords:
        sources, read = source.sources().items(), read_study(source, config, execution)
        contents = [content_fingerprint(one, execution.files, k) for k, one in sources]
        settings = [source.text_only(), config, contents, pool.content, code_fingerprint(__name__)]
        folder = cached(execution.cache / "groups" / fingerprint(settings), save)
        with np.load(folder / "ids.npz") as stored:
            ids = {name: stored[f"arr_{n}"] for n, name in enumerate(stored["names"].tolist())}
        shards = [*read.heldout_shards, *read.shards]
        named = {source_name(key): one for key, one in sources}
        return HeldOutRecords(shards, np.load(folder / "units.npy"), ids, named, config.twins_by_id)

    return _groups(source, records)


def _hold_out(
    source: SourceConfig, config: PoolConfig, execution: ExecutionContext
) -> tuple[_Read, dict[str, list[dict[str, Any]]], HeldOutRecords]:
    """The text to train on, the rows of each held-out file, and the records that are held out."""
    read = read_study(source, config, execution)
    every, shards = [*read.heldout_shards, *read.shards], read.shards
    heldout = {"in_domain": [{"text": text} for text in read.heldout]}
    hashes = [np.unique(read_units(shard.path)["unit"]) for shard in read.heldout_shards]
    if config.domain_bytes or config.validation_bytes:
        split = split_by_domain(read.shards, read.heldout_shards, read.heldout, config, execution)
        shards, hashes = split.training, [*hashes, split.units]
        heldout = {"in_domain": split.in_domain, "validation": split.validation}
        for name, count in split.records.items():
            read.sources[name]["held_out"] = read.sources[name].get("held_out", 0) + count
    units, sources = np.unique(np.concatenate(hashes)), source.sources()
    named = {source_name(key): one for key, one in sources.items()}
    ids = {
        name: held_ids
        for name, one in named.items()
        if one.group_field != UNGROUPED
        and len(held_ids := HeldOutRecords.ids_of([s for s in every if s.source == name], units))
    }
    held = HeldOutRecords(every, units, ids, named, config.twins_by_id)
    groups, training = _groups(source, lambda: held), []
    for key, one in sources.items():
        own = [shard for shard in shards if shard.source == source_name(key)]
        training += _less_twins(one, key, own, read.sources[source_name(key)], groups, execution)
    return dataclasses.replace(read, shards=training), heldout, held


def _less_twins(
    source: Source,
    key: str,
    shards: list[TextShard],
    notes: dict[str, Any],
    heldout: HeldOutGroups,
    execution: ExecutionContext,
    are_twins: bool = False,
) -> list[TextShard]:
    """A source's shards without the twins of held-out records, which are counted in its `notes`."""
    setting = override(key, "group_field")
    if source.group_field != UNGROUPED and have_ids(shards, heldout.id_fields):
        held = heldout.records()
        held.check_id_fields(source, key, shards)
        if related := list(held.ids) if are_twins else held.sources_with_twins(shards):
            marks = partial(held.twins, related)
            count, shards = count_marked(shards, marks), without(shards, marks, execution)
            notes |= {"held_out": notes.get("held_out", 0) + count, "twins_of": related}
            if not shards:
                raise InputError(f"{key} has only twins of held-out records. Give it other text.")
            if count and not are_twins:
                note(
                    f"{key}: {count:,} records have the id of a held-out record, and are left out "
                    f"as its twins. If they are unrelated, set {setting}{UNGROUPED}."
                )
        if count := count_marked(shards, partial(held.twins, held.ids.keys() - related)):
            note(
                f"{key}: {count:,} records have the id of a held-out record and are trained on, "
                "since their texts show no tie to it. If they are its parts or versions, set "
                f"{setting}FIELD to a field that they share, and the same in every other source."
            )
    heldout.check(source, key, shards)
    return shards


def _groups(config: SourceConfig, records: Callable[[], HeldOutRecords]) -> HeldOutGroups:
    sources = config.sources().values()
    ids = tuple(one.id_field for one in sources if one.id_field)
    if fields := tuple(sorted({one.grouped_by for one in sources if one.grouped_by})):
        return HeldOutGroups(fields, records().units, records, ids)
    return HeldOutGroups(records=records, id_fields=ids)


def source_name(key: str) -> str:
    return key.removeprefix("source.mix.")


def side_pool(
    source: Source,
    key: str,
    name: str,
    main: Pool,
    execution: ExecutionContext,
    document_bytes: int,
    heldout: HeldOutGroups | None = None,
    twins_of: Hashes | None = None,
) -> Pool:
    """Further text, less what is `heldout`, with the main pool's tokenizer and in the cache.

    A source of rewrites gives only its `twins_of` these ids, so that no others are tokenised.
    """
    began, heldout = time.time(), heldout or HeldOutGroups()
    read = read_side_source(source, key, execution, document_bytes, main.tokenizer)
    shards, notes = read.shards, read.sources[key]
    if source.grouped_by and (twins := count_records(shards, heldout.hashes).total()):
        shards = without(shards, partial(among, units=heldout.hashes), execution)
        notes["held_out"] = twins
        if not shards:
            raise InputError(f"{key} has only twins of held-out records. Give it other text.")
    shards = _less_twins(source, key, shards, notes, heldout, execution, twins_of is not None)
    if twins_of is not None:
        known = arrays.unique(arrays.compress(twins_of != NO_ID, twins_of))
        shards = without(shards, lambda s: ~is_among(read_origins(s.path)["id"], known), execution)
        if not shards:
            raise InputError(
                f"{key} shares no id with the study's text. Check its paths, or name the field of "
                f"the ids on each side: source.id_field=FIELD and {override(key, 'id_field')}FIELD."
            )
    shards = [dataclasses.replace(shard, source=name) for shard in shards]
    manifest: dict[str, Any] = {"sources": {name: notes}}
    if has_attributes(source, execution.files, key):
        manifest["attributes"] = attributes_folder({key: source}, read.parts, execution).name
    pool = cached_pool(shards, main, execution, manifest)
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
    folder = cached(execution.cache / "pools" / key, build)
    return Pool(folder, tokenizer, stored_attributes(notes, execution.cache))


def fetch_pool(source: SourceConfig, config: PoolConfig, execution: ExecutionContext) -> None:
    """Do the part of `build_pool` that needs the network."""
    if config.tokenizer.name:
        name = execution.files.model(config.tokenizer.name)
        model_folder(name, config.tokenizer.revision, TOKENIZER_FILES)
    if any(one.reader == "hub" for one in source.sources().values()):
        read_study(source, config, execution)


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


def read_study(source: SourceConfig, config: PoolConfig, execution: ExecutionContext) -> _Read:
    """The first pass over a study's sources. It is done once, and then found in the cache."""
    sources, below = source.sources(), int(config.heldout_fraction * HASHES)
    intake = Intake(config.document_bytes, config.shard_mb * 1e6, below, config.heldout_documents)
    has_tokens = any(one.reader == "tokens" for one in sources.values())
    tokenizer = _named_tokenizer(config, execution) if has_tokens else None
    read = _read(sources, intake, execution, tokenizer)
    if not read.heldout:
        # With few records, chance may hold none out. The nearest miss then is.
        intake = dataclasses.replace(intake, heldout_below=read.lowest_hash + 1)
        read = _read(sources, intake, execution, tokenizer)
    return read


def _read(
    sources: Mapping[str, Source],
    intake: Intake,
    execution: ExecutionContext,
    tokenizer: Path | None,
) -> _Read:
    """With the domains that attributes give, if any do."""
    joined = [key for key, one in sources.items() if joins_domain(one, execution.files, key)]
    texts = {key: one.text_only() for key, one in sources.items()}
    texts |= {key: dataclasses.replace(texts[key], domain_field=JOINED) for key in joined}
    read = _read_text(texts, intake, execution, tokenizer)
    for key in joined:
        name = str(sources[key].domain_field)
        attributes = attributes_folder(sources, read.parts, execution)
        own = [s for s in (*read.shards, *read.heldout_shards) if s.source == source_name(key)]
        new = dict(zip(own, with_domains(own, name, key, attributes, execution), strict=True))
        for shards in (read.shards, read.heldout_shards):
            shards[:] = [new[s] if s.source == source_name(key) else s for s in shards]
        read.sources[source_name(key)]["joined_domain"] = name
    return read


def _read_text(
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
        paths = [path for path in (part.file.path, part.file.index) if path]
        return partial(_unless_changed, partial(part.write, intake), paths)

    parts = {key: listed(source, key) for key, source in sources.items()}
    tasks = {place(part): task(part) for some in parts.values() for part in some}
    run_tasks("Reading", tasks, execution.executor)

    shards, aside = list[TextShard](), list[TextShard]()
    heldout, lowest, records = LowestHashes(intake.heldout_documents), HASHES, 0
    notes: dict[str, dict[str, Any]] = {}
    for key, source in sources.items():
        name, counts, before = source_name(key), Counter[str](), len(shards)
        for part in parts[key]:
            folder, tokens = place(part), part.file if isinstance(part, TokenPart) else None
            found = INTAKE.read(folder / "intake.json")
            shards += shards_in(folder, name, records, tokens)
            aside += heldout_shards_in(folder, name, records)
            heldout.add(text.encode() for text in found["heldout"])
            lowest, records = min(lowest, found["lowest_hash"]), records + found["records"]
            counts.update(found["dropped"], records=found["records"])
        if len(shards) == before:
            raise InputError(
                f"{key} gives no text to train on: it has {counts['records']} records with text "
                f"({counts['held_out']} held out), {counts['empty']} empty ones and "
                f"{counts['bad_row']} bad rows. Check {key}.text_field, or "
                + (f"raise {key}.sample." if source.sample else "give it more records.")
            )
        notes[name] = {"weight": source.weight, **dict(sorted(counts.items()))}
        notes[name] |= {"id_field": source.id_field} if source.id_field else {}
        if sample := sample_of(source, execution.files, key):
            notes[name]["sample"] = sample.share
    places = {key: [(p, place(p)) for p in some] for key, some in parts.items()}
    return _Read(shards, aside, heldout.texts(), lowest, notes, places)


def _unless_changed(read: Task, paths: Sequence[Location], folder: Path) -> None:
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
