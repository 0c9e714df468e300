"""The `follow_up` stage: a run on instruction data, from a finished checkpoint."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.adapters.view_fingerprint import view_fingerprint
from pipeline.layout import Layout, Run
from pipeline.stages import train
from shadows_core.errors import InputError
from shadows_core.fingerprint import file_fingerprint, fingerprint
from shadows_core.hub import MODEL_FILES
from shadows_core.schema import plain
from train.config import ModelConfig
from train.launch import launch
from train.vision_config import VisionConfig

if TYPE_CHECKING:
    from pipeline.config.study import Study
    from pipeline.job import Job


@dataclass(frozen=True)
class Start:
    """The last checkpoint of a condition's run with the same seed."""

    condition: str
    step: int
    #: Of that run's spec.
    fingerprint: str


@dataclass(frozen=True)
class Spec:
    run: train.Spec
    #: None to start from the released model in `run`.
    start: Start | None
    vision: VisionConfig | None


def specify(study: "Study", run: Run) -> Spec:
    tuning, name = study.tuning, study.start
    vision = tuning.vision if tuning.vision.enabled else None
    try:
        if name is None:
            released = ModelConfig(pretrained=tuning.pretrained, revision=tuning.revision)
            return Spec(train.specify(replace(study, model=released), run), None, vision)
        own = train.specify(study, run)
    except InputError as error:
        raise InputError(f"tuning: {error}") from None
    theirs, ours = (study.conditions[each].training for each in (name, run.condition))
    if not study.model.pretrained and ours.sequence_length > theirs.sequence_length:
        raise InputError(
            f"tuning.training.sequence_length is {ours.sequence_length}, but the model of {name} "
            f"takes at most {theirs.sequence_length} tokens. Lower it, or raise "
            "training.sequence_length."
        )
    earlier = fingerprint(train.specify(study, Run(name, run.seed)))
    return Spec(own, Start(name, theirs.steps, earlier), vision)


def fetch(spec: Spec, layout: Layout) -> None:
    _decoder(spec, layout)


def _decoder(spec: Spec, layout: Layout) -> Path:
    if start := spec.start:
        return layout.run(Run(start.condition, spec.run.seed)) / f"step{start.step}"
    released = train.start_folder(spec.run, layout)
    assert released is not None
    return released


def execute(spec: Spec, job: "Job") -> None:
    from data_interventions.instructions.view import ExampleBatches

    layout, run = job.layout, job.run
    start, tokenizer = _decoder(spec, layout), layout.examples / "tokenizer"
    if not start.is_dir():
        raise InputError(f"{start} is missing. Run `dvc repro` to train it, or `dvc pull`.")
    if spec.vision:
        folder = _with_vision(start, tokenizer, spec.vision, job)
        start, tokenizer = folder / "model", folder / "processor"
    view = view_fingerprint(layout.view(run))
    plan = train.run_plan(
        spec.run,
        job,
        open_batches=partial(ExampleBatches, layout.view(run), layout.examples),
        data_fingerprint=view,
        tokenizer=tokenizer,
        start=start,
        notes={
            "view_fingerprint": view,
            "start": plain(spec.start) or spec.run.start,
            "vision": plain(spec.vision),
        },
    )
    if spec.vision:
        freeze = (*plan.training.freeze, *spec.vision.freeze)
        plan = replace(plan, training=replace(plan.training, freeze=freeze))
    launch(plan, job.runtime.launcher, job.placement, job.workers)


def _with_vision(decoder: Path, tokenizer: Path, vision: VisionConfig, job: "Job") -> Path:
    """Made once a seed, and shared by its follow-ups."""
    from data_interventions.workers import cached
    from train.vision import write_vision_model

    paths = (p for top in (decoder, tokenizer) for g in MODEL_FILES for p in sorted(top.glob(g)))
    shape, seed = replace(vision, frozen=()), job.run.seed
    key = fingerprint([list(map(file_fingerprint, paths)), shape, seed, job.code])
    write = partial(write_vision_model, decoder, tokenizer, shape, seed)
    return cached(job.layout.cache / "starts" / key, write)
