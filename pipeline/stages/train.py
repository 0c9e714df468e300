"""The `train` stage: one run's checkpoints and log, from its corpus."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from data_interventions.sources.files import Files
from pipeline.adapters.live import live_tracker
from pipeline.adapters.view_fingerprint import view_fingerprint
from pipeline.layout import Layout, Run
from shadows_core.fingerprint import file_fingerprint, fingerprint
from shadows_core.hub import MODEL_FILES, model_folder
from shadows_core.schema import parse
from train.architecture import model_class, stored_config, transformers_config
from train.config import ModelConfig, TrainingConfig
from train.cost import has_closed_form
from train.launch import check_launcher, launch
from train.plan import Batches, RunPlan, result_settings

if TYPE_CHECKING:
    from pipeline.config.study import Study
    from pipeline.job import Job


@dataclass(frozen=True)
class Spec:
    model: ModelConfig
    #: A TrainingConfig without `save_every`.
    training: dict[str, Any]
    seed: int
    #: Of `model.pretrained`: its commit on the Hub, or a fingerprint of its folder.
    start: str | None


def specify(study: "Study", run: Run) -> Spec:
    model, training = study.model, study.conditions[run.condition].training
    check_launcher(study.launcher, training)
    start = None
    if model.pretrained:
        start = _pin(study.root, model.pretrained, model.revision, training.sequence_length)
    elif not has_closed_form(model):  # the default model needs no slow import to be checked
        transformers_config(model, study.pool.tokenizer.vocab_size, training.sequence_length)
    return Spec(model, result_settings(training), run.seed, start)


@cache
def _pin(root: Path, name: str, revision: str | None, context: int) -> str:
    place = Files(root).model(name)
    folder = model_folder(place, revision, ["config.json"])
    model_class(stored_config(folder, context))
    if Path(place).is_dir():
        return _files_fingerprint(folder, *MODEL_FILES)
    return folder.name  # the Hub's cache names a snapshot after its commit


def _files_fingerprint(folder: Path, *patterns: str) -> str:
    paths = {path for pattern in patterns for path in folder.glob(pattern) if path.is_file()}
    return fingerprint({p.relative_to(folder).as_posix(): file_fingerprint(p) for p in paths})


def start_folder(spec: Spec, layout: Layout) -> Path | None:
    """The released model that the run continues, if any; downloaded when it is not yet here."""
    name = spec.model.pretrained
    return model_folder(Files(layout.root).model(name), spec.start) if name else None


def fetch(spec: Spec, layout: Layout) -> None:
    start_folder(spec, layout)


def execute(spec: Spec, job: "Job") -> None:
    from data_interventions.corpus import open_corpus

    layout = job.layout
    # The pool's manifest and counts stand for its shards, which can be terabytes.
    pool = _files_fingerprint(layout.pool, "*.json", "token_counts.npy")
    view = view_fingerprint(layout.view(job.run))
    plan = run_plan(
        spec,
        job,
        open_batches=partial(open_corpus, layout.view(job.run), layout.pool),
        data_fingerprint=fingerprint([pool, view]),
        tokenizer=layout.pool / "tokenizer",
        start=start_folder(spec, layout),
        notes={"view_fingerprint": view, "start": spec.start},
    )
    launch(plan, job.runtime.launcher, job.placement, job.workers)


def run_plan(
    spec: Spec,
    job: "Job",
    *,
    open_batches: Callable[[], Batches],
    data_fingerprint: str,
    tokenizer: Path,
    start: Path | None,
    notes: Mapping[str, Any],
) -> RunPlan:
    """What any run of a study is given, whichever data it reads."""
    layout, run = job.layout, job.run
    return RunPlan(
        model=spec.model,
        training=parse(TrainingConfig, spec.training | {"save_every": job.runtime.save_every}),
        seed=spec.seed,
        open_batches=open_batches,
        data_fingerprint=data_fingerprint,
        tokenizer=tokenizer,
        output=layout.run(run),
        state=layout.resume(run),
        start=start,
        condition=run.condition,
        code=job.code,
        keep_other_code=job.runtime.keep_runs,
        notes={"spec_fingerprint": job.fingerprint, **notes},
        trackers=(partial(live_tracker, layout.live(run)),),
        tracker_folder=layout.work / "trackers" / run.path,
    )
