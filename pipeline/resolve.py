"""The `resolve` stage: from `params.yaml` to the spec of every later stage."""

import dataclasses
from dataclasses import dataclass

from pipeline.config.follow_ups import RELEASED
from pipeline.config.launcher import TRAINING_STAGES
from pipeline.config.study import Study
from pipeline.layout import Layout, Run
from pipeline.specs import (
    RUNTIME,
    Specs,
    StoredSpec,
    all_expected,
    last_executed,
    recorded_code,
    write_spec,
)
from shadows_core.schema import plain


@dataclass(frozen=True)
class Resolved:
    specs: Specs
    #: Finished runs whose settings are today's, and whose training code is not.
    on_older_code: list[Run]


def resolve(study: Study) -> Resolved:
    """Every spec of the study. Nothing is written."""
    specs, on_older_code = {}, []
    for stage, run, spec in all_expected(study):
        if stage in TRAINING_STAGES and run:
            code = _code_of_finished(study.layout, stage, run, spec)
            if code and code != spec.code:
                on_older_code.append(run)
                spec = dataclasses.replace(spec, code=code) if study.keep_runs else spec
        specs[stage, run] = spec
    return Resolved(specs, on_older_code)


def write_specs(study: Study, resolved: Resolved) -> None:
    layout = study.layout
    for (stage, run), spec in resolved.specs.items():
        write_spec(layout, stage, run, spec)
    RUNTIME.write(layout.runtime, {"runtime": plain(study.runtime)})
    if study.start is None:  # DVC wants the same dependencies whatever the follow-ups start from
        (study.root / RELEASED).mkdir(exist_ok=True)
        for seed in study.seeds:
            (study.root / RELEASED / f"seed{seed}").write_text("tuning.pretrained\n")
    current = {layout.runtime, *(layout.spec(stage, run) for stage, run in resolved.specs)}
    for path in set(layout.specs.rglob("*.json")) - current:
        path.unlink()


def _code_of_finished(layout: Layout, stage: str, run: Run, spec: StoredSpec) -> str | None:
    # Once DVC has begun to train a run again, only its cache holds the finished one.
    executed = last_executed(layout, stage, run)
    in_cache = executed.code if executed and executed.fingerprint == spec.fingerprint else None
    return recorded_code(layout, run, spec) or in_cache
