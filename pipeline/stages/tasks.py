"""Freeze each benchmark's items, so that scoring needs neither their source nor a network."""

import re
from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from diagnostics.benchmarks.config import BenchmarkConfig
from diagnostics.benchmarks.harness.names import is_yaml
from diagnostics.benchmarks.preparation import Prepared, check, prepare, source_fingerprint
from pipeline.stages import specs
from shadows_core.atomic import atomic_folder, link_or_copy
from shadows_core.code import code_fingerprint
from shadows_core.errors import InputError
from shadows_core.fingerprint import fingerprint
from shadows_core.inputs import Input, require_unchanged
from shadows_core.schema import added_later

if TYPE_CHECKING:
    from data_interventions.config import PoolConfig
    from pipeline.config.study import Study
    from pipeline.layout import Layout
    from pipeline.stages.job import Job

_NAME = re.compile(r"\w[\w.-]*")


@dataclass(frozen=True)
class Benchmark:
    config: BenchmarkConfig
    #: The fingerprint of the files or the task that it is made from.
    source: str
    #: A harness task that a condition aligns on, and whose training split is therefore needed.
    aligned: bool
    leak_test: bool = added_later(False)

    def prepare(self, folder: Path, root: Path) -> Prepared:
        return prepare(self.config, folder, root, self.aligned, self.leak_test)


@dataclass(frozen=True)
class Spec:
    benchmarks: dict[str, Benchmark]


def specify(study: "Study") -> Spec:
    aligned = _aligned_benchmarks(study)
    benchmarks = {}
    for name, config in study.benchmarks.items():
        with _naming(name):
            if not _NAME.fullmatch(name):
                raise InputError('a name may hold only letters, digits, "_", "-" and ".".')
            source = source_fingerprint(config, study.root)
            check(config, study.root)
            if config.heldout:
                _check_heldout(config, study.pool)
        is_aligned = bool(config.task) and name in aligned
        benchmarks[name] = Benchmark(
            config.unlabelled, source, is_aligned, study.comparison.leak_test
        )
    return Spec(benchmarks)


def inputs(spec: Spec, layout: "Layout") -> Iterator[Input]:
    for name, benchmark in spec.benchmarks.items():
        with _naming(name):
            now = source_fingerprint(benchmark.config, layout.root)
        yield Input(f"The content of benchmarks.{name}", benchmark.source, now)


def scoring_inputs(names: Container[str], layout: "Layout") -> Iterator[Input]:
    """A user's own harness task is not frozen whole: scoring reads its definition again."""
    if layout.spec("tasks").exists():
        every = specs.read_spec(layout, "tasks").parsed("tasks").benchmarks.items()
        own = {name: one for name, one in every if name in names and is_yaml(one.config.task or "")}
        yield from inputs(Spec(own), layout)


def fetch(spec: Spec, layout: "Layout") -> None:
    for name, benchmark in spec.benchmarks.items():
        if benchmark.config.task:
            with _naming(name):
                _fetched(name, benchmark, layout)


def execute(spec: Spec, job: "Job") -> None:
    layout = job.layout
    with atomic_folder(layout.tasks) as out:
        for name, benchmark in spec.benchmarks.items():
            with _naming(name):
                if benchmark.config.heldout:
                    _freeze_heldout(benchmark.config, layout.pool, out / name)
                elif benchmark.config.task:
                    link_or_copy(_fetched(name, benchmark, layout), out / name)
                else:
                    print(f"{name}: {benchmark.prepare(out / name, layout.root)}")


def _fetched(name: str, benchmark: Benchmark, layout: "Layout") -> Path:
    key = fingerprint([benchmark, code_fingerprint(prepare.__module__)])
    folder = layout.cache / "tasks" / key
    if not folder.exists():
        with atomic_folder(folder) as scratch:
            print(f"{name}: {benchmark.prepare(scratch, layout.root)}")
            require_unchanged()
    return folder


def _freeze_heldout(config: BenchmarkConfig, pool: Path, folder: Path) -> None:
    import numpy as np

    from diagnostics.benchmarks.sources.heldout import bytes_by_domain, freeze_heldout

    split = "in_domain" if config.heldout == "rare_tokens" else config.heldout
    documents = pool / "heldout" / f"{split}.jsonl"
    if not documents.exists():
        print(f"{folder.name}: left out, since the pool has no such held-out text")
        return
    frozen = freeze_heldout(config, documents, np.load(pool / "token_counts.npy"))
    frozen.write(folder)
    if config.domain_bytes and config.heldout == "in_domain":
        sizes = sorted(bytes_by_domain(frozen.items).items())
        print(f"{folder.name}: bytes of", ", ".join(f"{name} {size:,}" for name, size in sizes))


def _check_heldout(config: BenchmarkConfig, pool: "PoolConfig") -> None:
    if config.heldout == "validation":
        key, is_missing = "validation_bytes", not pool.validation_bytes
    else:
        key, is_missing = "domain_bytes", bool(config.domain_bytes and not pool.domain_bytes)
    if is_missing:
        raise InputError(
            f"the pool holds out no such text, since pool.{key} is 0. Set that, for example to "
            "64000, which changes the pool and so retrains every run; or remove this "
            + ("benchmark." if config.heldout == "validation" else "benchmark's domain_bytes.")
        )


def _aligned_benchmarks(study: "Study") -> set[str]:
    return {
        str(operation.get("benchmark"))
        for condition in study.conditions.values()
        for operation in condition.data
        if operation["op"] in ("align", "insert") and operation.get("split") != "test"
    }


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"benchmarks.{name}: {error}") from None
