"""The `corpus` stage: a run's view of its data, and the proof of what the view holds."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pipeline.stages.corpus import examples, tokens
from shadows_core.inputs import Input

if TYPE_CHECKING:
    from pipeline.config.study import Study
    from pipeline.layout import Layout, Run
    from pipeline.stages.job import Job

Spec = tokens.Spec | examples.Spec


def specify(study: "Study", run: "Run") -> Spec:
    back_end = tokens if study.conditions[run.condition].reads == "tokens" else examples
    spec: Spec = back_end.specify(study, run)
    return spec


def inputs(spec: Spec, layout: "Layout") -> Iterator[Input]:
    if isinstance(spec, tokens.Spec):
        yield from tokens.inputs(spec, layout)


def execute(spec: Spec, job: "Job") -> None:
    if isinstance(spec, tokens.Spec):
        tokens.execute(spec, job)
    else:
        examples.execute(spec, job)


def fetch(spec: Spec, layout: "Layout") -> None:
    if isinstance(spec, tokens.Spec):
        tokens.fetch(spec, layout)
