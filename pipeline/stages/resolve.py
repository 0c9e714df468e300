"""The `resolve` stage: from `params.yaml` to the spec of every later stage."""

import dataclasses
from dataclasses import dataclass
from functools import partial
from typing import Any

from pipeline.config.generated import conf_fingerprint
from pipeline.config.params import read_params
from pipeline.config.runs.table import Released
from pipeline.config.settings import GENERATED
from pipeline.config.study import Study
from pipeline.layout import Layout, Run
from pipeline.stages.specs import (
    RUNTIME,
    SPEC,
    STAGES,
    Specs,
    StoredSpec,
    all_expected,
    last_executed,
    recorded_code,
    write_spec,
)
from pipeline.stages.train.prefixes import stock_store
from pipeline.upgrade import keep_former_specs, remove_former_specs
from shadows_core.errors import InputError
from shadows_core.fingerprint import fingerprint
from shadows_core.formats import RUN
from shadows_core.hub import is_commit, pinned
from shadows_core.schema import plain
from shadows_core.versions import same_version


@dataclass(frozen=True)
class Resolved:
    specs: Specs
    #: Finished runs whose settings are today's, and whose version of the numerics is not.
    on_older_code: list[Run]


def resolve(study: Study) -> Resolved:
    """Every spec of the study. Nothing is written but the pins of inputs that are new."""
    _pin_released_starts(study)
    specs, on_older_code = {}, []
    for stage, run, spec in all_expected(study):
        if run and stage == "train" and (code := _finished(study.layout, stage, run, spec)):
            is_current = same_version(code, spec.code)
            on_older_code += [] if is_current else [run]
            if is_current or study.keep_runs:  # the spec stays, byte for byte, as DVC recorded it
                spec = dataclasses.replace(spec, code=code)
        elif STAGES[stage].version:
            stored = SPEC.read_if_valid(study.layout.spec(stage, run), "settings", "code")
            if (
                stored
                and stored["settings"] == spec.settings
                and same_version(stored["code"], spec.code)
            ):
                spec = dataclasses.replace(spec, code=stored["code"])
        specs[stage, run] = spec
    return Resolved(specs, on_older_code)


def write_specs(study: Study, resolved: Resolved, just_upgraded: bool = False) -> None:
    layout, specs = study.layout, resolved.specs
    stock_store(study, specs)
    for (stage, run), spec in specs.items():
        write_spec(layout, stage, run, spec)
    settings = _settings_fingerprint(read_params(layout))
    RUNTIME.write(layout.runtime, {"runtime": plain(study.runtime), "settings": settings})
    current = {layout.runtime, *(layout.spec(stage, run) for stage, run in specs)}
    for path in set(layout.specs.rglob("*.json")) - current:
        path.unlink()
    if just_upgraded:
        tuned = [run for run in study.runs if study.conditions[run.condition].reads == "examples"]
        keep_former_specs(layout, tuned)
    else:
        remove_former_specs(layout)


def edited_since_resolved(layout: Layout) -> bool:
    """Whether `conf/` or `params.yaml` is newer than the specs. None of the study's code runs."""
    if not layout.params.exists():
        return False
    try:
        params = read_params(layout)
        if params.get("conf_fingerprint") != conf_fingerprint(layout.conf):
            return True
    except InputError:  # they could be read when the specs were written
        return True
    resolved = RUNTIME.read_if_valid(layout.runtime, "settings")  # 0.2.0 did not record them
    return resolved is not None and resolved["settings"] != _settings_fingerprint(params)


def _settings_fingerprint(params: dict[str, Any]) -> str:
    return fingerprint({k: v for k, v in params.items() if k not in (*GENERATED, "launcher")})


def _pin_released_starts(study: Study) -> None:
    """A run from before its study had pins records the commit that it started from."""
    for condition in study.conditions.values():
        if isinstance(start := condition.start, Released):
            for run in condition.runs:
                stored = SPEC.read_if_valid(study.layout.spec("train", run), "settings")
                record = RUN.read_if_valid(study.layout.run(run) / "run.json", "settings", "start")
                if record:
                    own = record["settings"] | {"start": record["start"]}
                else:
                    own = stored["settings"].get("run", stored["settings"]) if stored else {}
                if is_commit(own.get("start")) and own["model"] == plain(condition.model):
                    pinned(start.name, start.revision, partial(str, own["start"]))


def _finished(layout: Layout, stage: str, run: Run, spec: StoredSpec) -> str | None:
    """The code of a run that has finished under these settings."""
    # Once DVC has begun to train a run again, only its cache holds the finished one.
    executed = last_executed(layout, stage, run)
    in_cache = executed.code if executed and executed.fingerprint == spec.fingerprint else None
    return recorded_code(layout, run, spec) or in_cache
