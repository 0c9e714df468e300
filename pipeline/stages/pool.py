"""Text to tokens, once a study."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from data_interventions.attributes.files import attributes_fingerprint, has_attributes, joins_domain
from data_interventions.config import (
    BUILTIN_BIBLE,
    NO_TOKENIZER,
    TOKENIZER_FILES,
    PoolConfig,
    Source,
    SourceConfig,
)
from data_interventions.pool.estimate import PoolSize, estimate_size, size_of_pool
from data_interventions.sources.corrections import GROUPS, corrections, may_hold_twins
from data_interventions.sources.documents import Document, record_id
from data_interventions.sources.parts import content_fingerprint
from data_interventions.sources.twins import TWINS, show_twins
from pipeline.stages import specs
from pipeline.stages.shards import execution_context, fetching_context
from shadows_core.errors import InputError
from shadows_core.fingerprint import fingerprint
from shadows_core.formats import Format
from shadows_core.inputs import Input, require_unchanged
from shadows_core.schema import added_later

if TYPE_CHECKING:
    from pathlib import Path

    from data_interventions.pool.store import Pool
    from pipeline.config.study import Study
    from pipeline.layout import Layout
    from pipeline.stages.job import Job

_SIZE = Format("benchmark-shadows-pool-size", 1)
#: Among a spec's files, only if they give the domains: those are a part of the pool.
_ATTRIBUTES = "source.attributes"
_COUNTED = {"held_out": "held out", "empty": "empty", "bad_row": "bad rows skipped"}


@dataclass(frozen=True)
class Spec:
    source: SourceConfig
    pool: PoolConfig
    #: Fingerprints of the files that each setting names.
    files: dict[str, str]
    #: What an earlier release got wrong for these sources, so that its pool is built again.
    corrections: tuple[str, ...] = added_later(())


@dataclass(frozen=True)
class Available:
    #: None if it cannot be told before the pool is built.
    size: PoolSize | None
    exact: bool

    @property
    def tokens(self) -> int | None:
        return self.size.tokens if self.size else None


def specify(study: "Study") -> Spec:
    for key, source in study.source.sources().items():
        if source.reader == "tokens" and not study.pool.tokenizer.name:
            raise InputError(NO_TOKENIZER.format(key=key))
    files = _files(study.source, study.pool, study.layout)
    text = study.source if _ATTRIBUTES in files else study.source.text_only()
    spec = Spec(text, study.pool, files, _corrections(text, study.layout))
    _check_stored_pool(spec, study.layout)
    return spec


def _corrections(config: SourceConfig, layout: "Layout") -> tuple[str, ...]:
    files, sources = execution_context(layout).files, config.sources()
    found = {GROUPS for key, one in sources.items() if may_hold_twins(one, config, files, key)}
    found |= {TWINS} if show_twins(sources, sources, files) else set()
    if patterns := tuple(name for name in config.out_of_domain if name != BUILTIN_BIBLE):
        sources["source.out_of_domain"] = Source(paths=patterns)
    return tuple(sorted(found.union(*(corrections(s, files, key) for key, s in sources.items()))))


def _check_stored_pool(spec: Spec, layout: "Layout") -> None:
    """Once, put token files to the checks that the release which built the pool did not have.

    Those need the tokenizer, which the pool holds. Each remedy changes the spec.
    """
    sources = {key: one for key, one in spec.source.sources().items() if one.reader == "tokens"}
    if not sources or _checked_mark(spec, layout).exists():
        return
    built, tokenizer = specs.last_executed(layout, "pool", None), layout.pool / "tokenizer"
    if built and built.fingerprint == fingerprint(spec) and tokenizer.is_dir():
        from data_interventions.pool.token_intake import list_token_parts

        try:
            for key, one in sources.items():
                list_token_parts(one, execution_context(layout).files, key, sys.maxsize, tokenizer)
        except InputError as error:
            raise InputError(
                f"An earlier release may have built the pool wrongly. {error}"
            ) from None
        _mark_checked(spec, layout)


def _checked_mark(spec: Spec, layout: "Layout") -> "Path":
    return execution_context(layout).cache / "checked" / fingerprint(spec)


def _mark_checked(spec: Spec, layout: "Layout") -> None:
    with suppress(OSError):  # it only saves time
        _checked_mark(spec, layout).parent.mkdir(parents=True, exist_ok=True)
        _checked_mark(spec, layout).touch()


def inputs(spec: Spec, layout: "Layout") -> Iterator[Input]:
    for key, now in _files(spec.source, spec.pool, layout).items():
        yield Input(f"The content of {key}", spec.files.get(key), now)


def _files(config: SourceConfig, pool: PoolConfig, layout: "Layout") -> dict[str, str]:
    files = execution_context(layout).files
    found = {key: content_fingerprint(one, files, key) for key, one in config.sources().items()}
    patterns = [pattern for pattern in config.out_of_domain if pattern != BUILTIN_BIBLE]
    out_of_domain = files.find(patterns, "source.out_of_domain")
    found["source.out_of_domain"] = fingerprint(files.fingerprints(out_of_domain))
    found["pool.tokenizer.name"] = files.model_fingerprint(pool.tokenizer.name, TOKENIZER_FILES)
    if any(joins_domain(one, files, key) for key, one in config.sources().items()):
        found[_ATTRIBUTES] = attributes_fingerprint(config.sources(), files)
    return found


def execute(spec: Spec, job: "Job") -> None:
    from data_interventions.pool.build import build_pool

    pool = build_pool(spec.source, spec.pool, job.layout.pool, execution_context(job.layout, job))
    require_unchanged(everything=True)
    _SIZE.write(_size_file(spec, job.layout), {"tokens": pool.tokens, "documents": pool.documents})
    _mark_checked(spec, job.layout)
    for name, notes in pool.manifest["sources"].items():
        counts = ", ".join(f"{notes.get(key, 0):,} {words}" for key, words in _COUNTED.items())
        part = f", a sample of {100 * notes['sample']:.3g}%" if "sample" in notes else ""
        print(f"{name}: {notes['records']:,} records with text ({counts}){part}.")
    print(f"The pool has {pool.tokens:,} tokens in {pool.documents:,} documents.")


def built_from(layout: "Layout") -> Spec:
    """The spec of the stored pool, for work that reads its sources again."""
    from pipeline.stages.inputs import require_as_specified

    spec: Spec = specs.read_spec(layout, "pool").parsed("pool")
    require_as_specified(layout, "pool", None, spec)
    return spec


def with_todays_attributes(layout: "Layout", pool: "Pool") -> "Pool":
    """The stored pool, whose documents have the attributes that the study now names, if any."""
    from data_interventions.pool.build import joined_pool
    from pipeline.config.params import load_study

    with layout.entered():
        source = load_study(layout).source
    execution = execution_context(layout)
    if not any(has_attributes(one, execution.files, k) for k, one in source.sources().items()):
        return pool
    return joined_pool(pool, source, built_from(layout).pool, execution)


def heldout_documents(layout: "Layout") -> Iterator[tuple[str, str | None, Document]]:
    """All that the pool holds out, scored or not, each with its source and its record's id."""
    from data_interventions.pool.build import heldout_groups
    from data_interventions.pool.store import Pool

    spec, pool = built_from(layout), Pool(layout.pool)
    groups = heldout_groups(spec.source, spec.pool, pool, execution_context(layout))
    attributes = with_todays_attributes(layout, pool).attributes
    for source, document in groups.records().documents(attributes):
        id_field = pool.manifest["sources"][source].get("id_field")
        yield source, record_id(document.fields, id_field), document


def fetch(spec: Spec, layout: "Layout") -> None:
    from data_interventions.pool.build import fetch_pool

    fetch_pool(spec.source, spec.pool, fetching_context(layout))


def tokens_available(study: "Study") -> Available:
    """The size of the pool under today's settings, before any operation drops text."""
    size_file = _size_file(specify(study), study.layout)
    if size_file.exists():
        built = _SIZE.read(size_file)
        size = size_of_pool(built["tokens"], study.pool, built.get("documents"))
        return Available(size, exact=True)
    files = execution_context(study.layout).files
    return Available(estimate_size(study.source, study.pool, files), exact=False)


def _size_file(spec: Spec, layout: "Layout") -> "Path":
    return execution_context(layout).cache / "sizes" / f"{fingerprint(spec)}.json"
