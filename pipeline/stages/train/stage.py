"""The `train` stage: one run's checkpoints and log, from its start and its corpus."""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from data_interventions.sources.files import Files
from pipeline.config.runs.table import Branch
from pipeline.layout import Layout, Run
from pipeline.stages import specs
from pipeline.stages.run_files import leave_unstarted, view_fingerprint
from pipeline.stages.tasks import scoring_inputs
from pipeline.stages.train.live import live_tracker
from pipeline.stages.train.prefixes import full_prefix, keep_finished, relabel, take_finished
from pipeline.stages.train.probe import Scheduled, benchmark_probe, scheduled
from pipeline.stages.train.starts import TrunkRun, branch_point, replays
from pipeline.stages.train.tokenizer import check_tokenizer, other_tokenizer, vocabulary
from shadows_core.code import code_fingerprint
from shadows_core.errors import InputError
from shadows_core.fingerprint import file_fingerprint, fingerprint
from shadows_core.formats import RUN
from shadows_core.hub import MODEL_FILES, is_commit, model_folder
from shadows_core.inputs import Input, require_unchanged
from shadows_core.schema import parse, plain
from shadows_core.versions import same_version
from train.architecture import model_class, stored_config, transformers_config
from train.config import ModelConfig, TrainingConfig, VisionConfig
from train.cost import has_closed_form
from train.launch import check_launcher, launch
from train.plan import Prefixes, RunPlan, result_settings

if TYPE_CHECKING:
    from pipeline.config.study import Study
    from pipeline.stages.job import Job


@dataclass(frozen=True)
class Spec:
    model: ModelConfig
    #: A TrainingConfig without `save_every`.
    training: dict[str, Any]
    seed: int
    #: Of `model.pretrained`: its commit on the Hub, or a fingerprint of its folder.
    released: str | None
    reads_examples: bool = False
    trunk: Branch | None = None
    #: Of the trunk's spec or, in another study, of its record.
    trunk_fingerprint: str = ""
    #: An image encoder to put before the model.
    vision: VisionConfig | None = None
    #: The benchmarks that are scored during training.
    scored: dict[str, Scheduled] = field(default_factory=dict)

    @property
    def version(self) -> str:
        return "follow_up" if self.reads_examples else "train"

    @property
    def start(self) -> dict[str, Any] | str | None:
        """As its stored spec and its run.json have it."""
        if not self.trunk:
            return self.released
        trunk = plain(self.trunk)
        point = {key: trunk.pop(key) for key in ("condition", "step")}
        given = {key: value for key, value in trunk.items() if value is not getattr(Branch, key)}
        return point | {"fingerprint": self.trunk_fingerprint} | given

    def with_start(self, start: Any) -> "Spec":
        """With the trunk that a stored spec or a run.json names."""
        if not isinstance(start, dict):
            return self
        trunk = Branch(**{key.name: start[key.name] for key in fields(Branch) if key.name in start})
        return replace(self, trunk=trunk, trunk_fingerprint=start["fingerprint"])

    def stored(self) -> dict[str, Any]:
        """The two layouts that finished runs have the fingerprint of."""
        run = {"model": self.model, "training": self.training, "seed": self.seed}
        run["start"] = self.released
        run |= {"scored": self.scored} if self.scored else {}
        trunk = self.start if self.trunk else None
        run |= {"trunk": trunk} if trunk and not self.reads_examples else {}
        nested = {"run": run, "start": trunk, "vision": self.vision}
        return dict(plain(nested if self.reads_examples else run))

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "Spec":
        run = dict(stored.get("run", stored))
        run["released"], trunk = run.pop("start"), run.pop("trunk", None)
        if "run" in stored:
            run |= {"reads_examples": True, "vision": stored["vision"]}
            trunk = stored["start"]
        return parse(cls, run).with_start(trunk)


def specify(study: "Study", run: Run) -> Spec:
    condition = study.conditions[run.condition]
    model, training, start = condition.model, condition.training, condition.start
    try:
        check_launcher(study.launcher, training)
    except InputError as error:
        dropping = " ".join(f"'~grid.{factor}'" for factor in condition.factors)
        cell = f" {condition.name} is a cell of a grid, which {dropping} drops." if dropping else ""
        raise InputError(f"{error}{cell}") from None
    released, trunk, mark = None, None, ""
    if model.pretrained:
        _refuse_options(model, study.layout)
        released = _released(study, model.pretrained, model.revision, training.sequence_length)
    elif not has_closed_form(model):  # the default model needs no slow import to be checked
        transformers_config(model, study.pool.tokenizer.vocab_size, training.sequence_length)
    if isinstance(start, Branch):
        trunk = replace(start, seed=None if start.seed == run.seed else start.seed)
        mark = _trunk_fingerprint(study, TrunkRun.of(start, run.seed, study.root), start)
    check_tokenizer(study, condition)
    examples, vision = condition.reads == "examples", study.tuning.vision
    return Spec(
        model,
        result_settings(training),
        run.seed,
        released,
        examples,
        trunk,
        mark,
        vision if examples and vision.enabled else None,
        scored={} if examples else scheduled(study),
    )


def inputs(spec: Spec, layout: Layout) -> Iterator[Input]:
    if (name := spec.model.pretrained) and not spec.trunk:
        now = _of_folder(name, layout)
        if now or not is_commit(spec.released):
            yield Input(f"The model {name}", spec.released, now)
    if spec.trunk and spec.trunk.study:
        now = _of_other_studys(TrunkRun.of(spec.trunk, spec.seed, layout.root))
        yield Input(
            f"The run {spec.trunk.condition} of {spec.trunk.study}", spec.trunk_fingerprint, now
        )
    yield from scoring_inputs(spec.scored, layout)


def fetch(spec: Spec, layout: Layout) -> None:
    _released_folder(spec, layout)


def execute(spec: Spec, job: "Job") -> None:
    layout, run = job.layout, job.run
    start = spec.trunk
    trunk = TrunkRun.of(start, run.seed, layout.root) if start else None
    if trunk and trunk.layout == layout and leave_unstarted(job, trunk):
        return
    view = view_fingerprint(layout.view(run))
    origin = trunk.origin(start.optimizer) if trunk and start else None
    key = full_prefix({"model": spec.model, "training": spec.training}, run.seed, view, origin)
    notes = {"spec_fingerprint": job.fingerprint, "start": spec.start}
    if not take_finished(layout, run, key, notes, partial(_is_equal, spec, job)):
        plan = _plan(spec, job, layout, run, view, job.runtime.kept_steps.get(str(run), ()))
        launch(plan, job.runtime.launcher, job.placement, job.workers)
        relabel(layout.run(run), run, notes)  # it may have finished under another trunk's name
    require_unchanged(everything=True)
    keep_finished(layout, run, layout.states)
    shutil.rmtree(replays(layout, run), ignore_errors=True)


def _is_equal(spec: Spec, job: "Job", record: Mapping[str, Any]) -> bool:
    """Whether a finished run has this spec, but for what its trunk was called."""
    if fingerprint(spec.with_start(record["start"]).stored()) != record["spec_fingerprint"]:
        return False
    return same_version(record["code"], job.code) or job.runtime.keep_runs


def _plan_again(job: "Job", trunk: TrunkRun) -> RunPlan:
    """That of a finished trunk, which keeps its state at the branch's point."""
    layout, run, record = trunk.layout, trunk.run, trunk.record()
    stored, view = specs.read_spec(layout, "train", run), view_fingerprint(layout.view(run))
    if (stored.fingerprint, view) != (record["spec_fingerprint"], record["view_fingerprint"]):
        raise InputError(
            f"{trunk.folder} has kept no state at step {trunk.step}, and its settings or data have "
            f"changed since, so it cannot be trained again. Run `dvc repro` in {layout.root}."
        )
    others = job.runtime.kept_steps.get(str(run), ()) if layout == job.layout else ()
    return _plan(stored.parsed("train"), job, layout, run, view, {trunk.step, *others})


def _plan(
    spec: Spec, job: "Job", layout: Layout, run: Run, view: str, kept_steps: Iterable[int]
) -> RunPlan:
    """Of the job's own run, or of a trunk of it, which may be of another study."""
    training = parse(TrainingConfig, spec.training | {"save_every": job.runtime.save_every})
    notes: dict[str, Any] = {"view_fingerprint": view, "start": spec.start}
    start, point, prefixes = _released_folder(spec, layout), None, None
    if spec.trunk:
        trunk, again = TrunkRun.of(spec.trunk, run.seed, layout.root), partial(_plan_again, job)
        start, point, evidence = branch_point(trunk, spec.trunk.optimizer, job, again)
        notes["start"] |= evidence
    if spec.reads_examples:
        from data_interventions.instructions.view import ExampleBatches

        open_batches: Any = partial(ExampleBatches, layout.view(run), layout.examples)
        data, tokenizer = view, layout.examples / "tokenizer"
        notes["vision"], point = plain(spec.vision), None  # its steps count from 0
    else:
        from data_interventions.corpus import open_corpus

        open_batches = partial(open_corpus, layout.view(run), layout.pool)
        # The pool's manifest and counts stand for its shards, which can be terabytes.
        pool = _files_fingerprint(layout.pool, Files(layout.root), "*.json", "token_counts.npy")
        data = fingerprint([pool, view])
        tokenizer, corpus = layout.pool / "tokenizer", open_batches()
        kept = {s: corpus.prefix_fingerprint(s - corpus.shape.first_step) for s in kept_steps}
        prefixes = Prefixes(job.layout.states, kept, job.runtime.launcher.share_prefix)
    if spec.trunk and spec.trunk.study and start and vocabulary(start) != vocabulary(tokenizer):
        raise other_tokenizer(f"The start of {run.condition}", start)
    if spec.vision and start:
        folder = _with_vision(start, tokenizer, spec.vision, job)
        start, tokenizer = folder / "model", folder / "processor"
        training = replace(training, freeze=(*training.freeze, *spec.vision.freeze))
    return RunPlan(
        model=spec.model,
        training=training,
        seed=spec.seed,
        open_batches=open_batches,
        data_fingerprint=data,
        tokenizer=tokenizer,
        output=layout.run(run),
        state=layout.resume(run),
        start=start,
        condition=run.condition,
        code=job.code,
        source=f"{version('benchmark-shadows')}+{code_fingerprint(launch.__module__)}",
        keep_other_code=job.runtime.keep_runs,
        divergence_is_result=True,
        probe=benchmark_probe(spec.scored, layout),
        notes={"spec_fingerprint": job.fingerprint, **notes},
        trackers=(partial(live_tracker, layout.live(run)),),
        tracker_folder=layout.work / "trackers" / run.path,
        prefixes=prefixes,
        branch=point,
    )


def _released_folder(spec: Spec, layout: Layout) -> Path | None:
    """The released model that the run starts from, if any. It is downloaded."""
    name = None if spec.trunk else spec.model.pretrained
    return model_folder(Files(layout.root).model(name), spec.released) if name else None


def _trunk_fingerprint(study: "Study", trunk: TrunkRun, start: Branch) -> str:
    if not start.study:
        return fingerprint(replace(specify(study, trunk.run), scored={}).stored())
    return _of_other_studys(trunk)


def _of_other_studys(trunk: TrunkRun) -> str:
    record = trunk.record()
    identity = [record[key] for key in ("spec_fingerprint", "view_fingerprint", "hashes")]
    return fingerprint([*identity, record.get("checkpoint_files")])


def _refuse_options(model: ModelConfig, layout: Layout) -> None:
    """A study that has trained with them stays as it is, since removing them would retrain it."""
    records = (RUN.read_if_valid(p, "settings") for p in layout.root.glob("runs/*/seed*/run.json"))
    if model.options and not any(r and r["settings"]["model"] == plain(model) for r in records):
        raise InputError(
            f"model.options has {', '.join(model.options)}, but a released model keeps its own "
            "config.json. Remove the options, or edit that file in a copy of the model and give "
            "the copy as model.pretrained."
        )


def _released(study: "Study", name: str, revision: str | None, context: int) -> str:
    if (key := f"model {name} {revision} {context}") not in study.memo:
        folder = model_folder(Files(study.root).model(name), revision, ["config.json"])
        model_class(stored_config(folder, context))
        # The Hub's cache names a snapshot after its commit.
        study.memo[key] = _of_folder(name, study.layout) or folder.name
    return study.memo[key]


def _of_folder(name: str, layout: Layout) -> str | None:
    """The fingerprint of a model that is a folder."""
    files = Files(layout.root, layout.cache / "data")
    folder = Path(files.model(name))
    return _files_fingerprint(folder, files, *MODEL_FILES) if folder.is_dir() else None


def _files_fingerprint(folder: Path, files: Files, *patterns: str) -> str:
    paths = sorted(
        {path for pattern in patterns for path in folder.glob(pattern) if path.is_file()}
    )
    return fingerprint(dict(zip((p.name for p in paths), files.fingerprints(paths), strict=True)))


def _with_vision(decoder: Path, tokenizer: Path, vision: VisionConfig, job: "Job") -> Path:
    """Made once a seed, and shared by the runs that start from it."""
    from data_interventions.workers import cached
    from train.vision import write_vision_model

    paths = (p for top in (decoder, tokenizer) for g in MODEL_FILES for p in sorted(top.glob(g)))
    shape, seed = replace(vision, frozen=()), job.run.seed
    key = fingerprint([list(map(file_fingerprint, paths)), shape, seed, job.code])
    write = partial(write_vision_model, decoder, tokenizer, shape, seed)
    return cached(job.layout.cache / "starts" / key, write)
