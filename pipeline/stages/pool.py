"""Text to tokens, once a study."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from data_interventions.config import (
    BUILTIN_BIBLE,
    NO_TOKENIZER,
    TOKENIZER_FILES,
    PoolConfig,
    SourceConfig,
)
from data_interventions.pool.estimate import PoolSize, estimate_size, size_of_pool
from data_interventions.sources.parts import content_fingerprint
from pipeline.stages.shards import execution_context, fetching_context
from shadows_core.errors import InputError
from shadows_core.fingerprint import fingerprint
from shadows_core.formats import Format
from shadows_core.inputs import Input, require_unchanged

if TYPE_CHECKING:
    from pathlib import Path

    from pipeline.config.study import Study
    from pipeline.layout import Layout
    from pipeline.stages.job import Job

_SIZE = Format("benchmark-shadows-pool-size", 1)
_COUNTED = {"held_out": "held out", "empty": "empty", "bad_row": "bad rows skipped"}


@dataclass(frozen=True)
class Spec:
    source: SourceConfig
    pool: PoolConfig
    #: Fingerprints of the files that each setting names.
    files: dict[str, str]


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
    return Spec(study.source, study.pool, _files(study.source, study.pool, study.layout))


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
    return found


def execute(spec: Spec, job: "Job") -> None:
    from data_interventions.pool.build import build_pool

    pool = build_pool(spec.source, spec.pool, job.layout.pool, execution_context(job.layout, job))
    require_unchanged(everything=True)
    _SIZE.write(_size_file(spec, job.layout), {"tokens": pool.tokens, "documents": pool.documents})
    for name, notes in pool.manifest["sources"].items():
        counts = ", ".join(f"{notes.get(key, 0):,} {words}" for key, words in _COUNTED.items())
        print(f"{name}: {notes['records']:,} records with text ({counts}).")
    print(f"The pool has {pool.tokens:,} tokens in {pool.documents:,} documents.")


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
