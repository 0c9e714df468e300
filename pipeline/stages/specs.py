"""Specs: for each stage, one small file with all that determines its result."""

import importlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from pipeline.layout import Layout, Run
from shadows_core.code import code_fingerprint
from shadows_core.fingerprint import fingerprint
from shadows_core.formats import RUN, Format
from shadows_core.schema import parse, plain
from shadows_core.versions import declared_version

if TYPE_CHECKING:
    from pipeline.config.study import Study

SPEC = Format("benchmark-shadows-spec", 1)
RUNTIME = Format("benchmark-shadows-runtime", 1)
_KNOWN = "expected specs"


@dataclass(frozen=True)
class StageKind:
    #: In `pipeline.stages`.
    module: str
    per_run: bool = False
    #: The declared version that stands for its code; with none, the code's own fingerprint does.
    version: str | None = None


#: Every stage but `resolve` by its name in `dvc.yaml`, in the order of the work.
STAGES = {
    "pool": StageKind("pool", version="pool"),
    "tasks": StageKind("tasks"),
    "overlap": StageKind("overlap", version="overlap"),
    "instructions": StageKind("instructions.stage", version="instructions"),
    "corpus": StageKind("corpus.stage", per_run=True, version="corpus"),
    "train": StageKind("train.stage", per_run=True, version="train"),
    "spectra": StageKind("spectra", per_run=True),
    "evaluate": StageKind("evaluate", per_run=True),
    "compare": StageKind("compare.stage"),
    "report": StageKind("report"),
}


@dataclass(frozen=True)
class StoredSpec:
    #: The stage's `Spec`, as plain data.
    settings: dict[str, Any]
    #: The stage's declared version, or the fingerprint of its code.
    code: str

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.settings)

    def parsed(self, stage: str) -> Any:
        kind = stage_module(stage).Spec
        is_plain = not hasattr(kind, "from_stored")
        return parse(kind, self.settings) if is_plain else kind.from_stored(self.settings)


#: By stage and, for a stage of one run, that run.
Specs = Mapping[tuple[str, Run | None], StoredSpec]


def stage_module(stage: str) -> ModuleType:
    return importlib.import_module(f"pipeline.stages.{STAGES[stage].module}")


def stage_code(stage: str, spec: Any = None) -> str:
    """A `spec` may name a declared version of its own, as those of fine-tuning runs do."""
    if version := STAGES[stage].version:
        return declared_version(getattr(spec, "version", version))
    return _code_of(stage)


@cache
def _code_of(stage: str) -> str:
    return code_fingerprint(f"pipeline.stages.{STAGES[stage].module}")


def expected(study: "Study", stage: str, run: Run | None = None) -> StoredSpec:
    """The spec of a stage under today's settings and code."""
    known: dict[tuple[str, Run | None], StoredSpec] = study.derived.get(_KNOWN, {})
    if (stage, run) not in known:
        specify = stage_module(stage).specify
        spec = specify(study, run) if run else specify(study)
        settings = spec.stored() if hasattr(spec, "stored") else plain(spec)
        known[stage, run] = StoredSpec(settings, stage_code(stage, spec))
    return known[stage, run]


def all_expected(study: "Study") -> Iterator[tuple[str, Run | None, StoredSpec]]:
    """Later specs name earlier ones, which are kept for this one pass: files may then change."""
    study = replace(study, derived=study.derived | {_KNOWN: {}})
    for name, stage in STAGES.items():
        if not stage.per_run:
            yield name, None, expected(study, name)
            continue
        for run in study.runs:
            yield name, run, expected(study, name, run)


def read_spec(layout: Layout, stage: str, run: Run | None = None) -> StoredSpec:
    content = SPEC.read(layout.spec(stage, run))
    return StoredSpec(content["settings"], content["code"])


def write_spec(layout: Layout, stage: str, run: Run | None, spec: StoredSpec) -> None:
    """An unchanged spec keeps its file, so that DVC need not hash it again."""
    path = layout.spec(stage, run)
    if not path.exists() or path.read_bytes() != spec_text(spec).encode():
        SPEC.write(path, plain(spec))


def spec_text(spec: StoredSpec) -> str:
    return SPEC.text(plain(spec))


def remember_executed(layout: Layout, stage: str, run: Run | None, spec: StoredSpec) -> None:
    SPEC.write(_executed_path(layout, stage, run), plain(spec))


def last_executed(layout: Layout, stage: str, run: Run | None) -> StoredSpec | None:
    content = SPEC.read_if_valid(_executed_path(layout, stage, run), "settings", "code")
    return StoredSpec(content["settings"], content["code"]) if content else None


def recorded_code(layout: Layout, run: Run, spec: StoredSpec) -> str | None:
    """The code that trained a run, if it has finished under these settings."""
    record = RUN.read_if_valid(layout.run(run) / "run.json", "code", "spec_fingerprint")
    if record is None or record["spec_fingerprint"] != spec.fingerprint:
        return None
    return str(record["code"])


def why_changed(layout: Layout, stage: str, run: Run | None, spec: StoredSpec) -> str:
    """How `spec` differs from the one that the stage last ran with."""
    executed = last_executed(layout, stage, run) or spec
    changes = list(_differences(executed.settings, spec.settings, ""))
    if changes:
        return changes[0] + f", and {len(changes) - 1} more" * (len(changes) > 1)
    return "its code changed" if executed.code != spec.code else "its spec changed"


def _executed_path(layout: Layout, stage: str, run: Run | None) -> Path:
    return layout.cache / "executed" / layout.spec(stage, run).relative_to(layout.specs)


def _differences(old: Any, new: Any, key: str) -> Iterator[str]:
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        values = f"{json.dumps(old)} -> {json.dumps(new)}"
        yield f"{key}: {values}" if len(values) < 60 else f"{key} changed"
