"""The corpus of a run that reads the pool's tokens."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TYPE_CHECKING

from data_interventions.attributes.files import attributes_fingerprint, source_folders
from data_interventions.config import SourceConfig
from data_interventions.corpus.recipe import Recipe, Step, Trunk
from data_interventions.corpus.target import Target
from data_interventions.corpus.view import Shape
from data_interventions.operations import fields_read
from data_interventions.sources.corrections import GROUPS, corrections, may_hold_twins
from data_interventions.sources.twins import TWINS, show_twins
from pipeline.config.runs.table import Branch
from pipeline.stages.pool import built_from
from pipeline.stages.shards import execution_context, fetching_context
from pipeline.stages.train.starts import TrunkRun
from shadows_core.errors import InputError, nearest
from shadows_core.fingerprint import fingerprint
from shadows_core.inputs import Input
from shadows_core.schema import added_later

if TYPE_CHECKING:
    from data_interventions.corpus.context import Setting
    from data_interventions.corpus.registry import PoolRegistry
    from data_interventions.corpus.trunk import Position
    from data_interventions.pool.heldout import HeldOutGroups
    from pipeline.config.study import Study
    from pipeline.layout import Layout, Run
    from pipeline.stages.job import Job


@dataclass(frozen=True)
class Joined:
    """The attributes that a run's operations may read."""

    source: SourceConfig
    #: Of their files.
    content: str


@dataclass(frozen=True)
class Spec:
    #: From the baseline down to the run's condition.
    lineage: tuple[Recipe, ...]
    #: Of each operation's settings, code and files.
    operations: tuple[str, ...]
    shape: Shape
    seed: int
    kept_overlap: tuple[str, ...]
    document_bytes: int
    #: The lineage of its control, where that is not its base. The proof compares the two.
    control: tuple[Recipe, ...] | None = added_later(None)
    #: The runs of this study that a branch has been through, the earliest first.
    trunks: tuple[Trunk, ...] = added_later(())
    #: Where the earliest left from a run of another study, and a fingerprint of what that read.
    other_study: tuple[Branch, str] | None = added_later(None)
    target: Target | None = added_later(None)
    #: What an earlier release got wrong for the text that operations bring in.
    corrections: tuple[str, ...] = added_later(())
    attributes: Joined | None = added_later(None)


def specify(study: "Study", run: "Run") -> Spec:
    condition, lineage = study.conditions[run.condition], _recipes(study, run.condition)
    files = execution_context(study.layout).files
    steps = [step for recipe in lineage for step in recipe.steps(files)]
    for step in steps:
        if step.name in ("align", "insert") and vars(step.operation)["benchmark"] is not None:
            _check_benchmark(study, step.key, **vars(step.operation))
        if step.name == "mix" and vars(step.operation)["size"] and not study.target.tokens:
            raise InputError(
                f"{step.key}.size does nothing without target.tokens. Set that, or remove it."
            )
    training, control = condition.training, condition.compare_to
    sizes = (training.steps, training.batch_size, training.sequence_length)
    spec = Spec(
        lineage=lineage,
        operations=tuple(step.fingerprint for step in steps),
        shape=Shape(*sizes, training.shuffle_rows, condition.first_step),
        seed=run.seed,
        kept_overlap=tuple(sorted(study.decontamination.keep)),
        document_bytes=study.pool.document_bytes,
        control=_recipes(study, control) if control != condition.base else None,
        target=target_of(study, run),
        corrections=_corrections(study, steps),
        attributes=_attributes(study, (*lineage, *_recipes(study, control))),
    )
    start = condition.start
    if not isinstance(start, Branch):
        return spec
    if start.study:
        start = replace(start, optimizer=False, seed=start.run(run.seed).seed)
        return replace(spec, other_study=(start, _read_there(start, run.seed, study.layout)))
    earlier = specify(study, start.run(run.seed))
    before = start.step - earlier.shape.first_step
    trunk = Trunk(earlier.lineage, earlier.shape, earlier.seed, before, start.repeat)
    return replace(
        spec,
        operations=(*earlier.operations, *spec.operations),
        shape=spec.shape.after(earlier.shape),
        trunks=(*earlier.trunks, trunk),
        other_study=earlier.other_study,
        corrections=tuple(sorted({*earlier.corrections, *spec.corrections})),
        attributes=spec.attributes or earlier.attributes,
    )


def target_of(study: "Study", run: "Run") -> Target | None:
    """A branch goes on with its trunk's subsets, so a longer one stands for a longer real run."""
    if not (tokens := study.target.tokens):
        return None
    condition = study.conditions[run.condition]
    if start := condition.trunk_here:
        return target_of(study, start.run(run.seed))
    if isinstance(condition.start, Branch):
        raise InputError(
            f"{condition.key}.start: a run of another study has not read the subsets that "
            "target.tokens chooses. Branch within this study, or set target.tokens=null."
        )
    if tokens < (own := condition.training.tokens):
        raise InputError(
            f"target.tokens is {tokens:,.0f}, and a run of {condition.name} has {own:,}. Give the "
            "tokens of the real run, which is at least as long as any run here."
        )
    return Target(tokens, study.target.sizes, own, run.seed)


def _corrections(study: "Study", steps: Sequence[Step]) -> tuple[str, ...]:
    files, found = execution_context(study.layout).files, set[str]()
    for step in (step for step in steps if step.name in ("mix", "insert")):
        if source := vars(step.operation)["source"]:
            found.update(corrections(source, files, key := f"{step.key}.source"))
            if source.grouped_by or may_hold_twins(source, study.source, files, key):
                found.add(GROUPS)
            if show_twins({key: source}, study.source.sources(), files):
                found.add(TWINS)
    return tuple(sorted(found))


def _attributes(study: "Study", recipes: Sequence[Recipe]) -> Joined | None:
    """Only for a run that reads fields, so that an edit to them leaves all others alone."""
    names = {name for recipe in recipes for op in recipe.data for _, name in fields_read(op)}
    if not names:
        return None
    files, sources = execution_context(study.layout).files, study.source.sources()
    if not any(source.attributes for source in sources.values()):
        folders = (own for key, one in sources.items() for own in source_folders(one, files, key))
        keys = {key.casefold() for own in folders for key in own}
        if not any(name is None or name.casefold() in keys for name in names) or not keys:
            return None
    return Joined(study.source, attributes_fingerprint(sources, files))


def inputs(spec: Spec, layout: "Layout") -> Iterator[Input]:
    files = execution_context(layout).files
    recipes = [*(recipe for trunk in spec.trunks for recipe in trunk.lineage), *spec.lineage]
    steps = [step for recipe in recipes for step in recipe.steps(files)]
    for step, specified in zip(steps, spec.operations, strict=True):
        yield Input(f"The code or data of {step.key} ({step.name})", specified, step.fingerprint)
    for recipe in spec.control or ():  # the proof applies these too, so their files are watched
        recipe.steps(files)
    if joined := spec.attributes:
        now = attributes_fingerprint(joined.source.sources(), files)
        yield Input("The content of source.attributes", joined.content, now)
    if spec.other_study:
        start, read = spec.other_study
        name = f"The run {start.condition} of {start.study}"
        yield Input(name, read, _read_there(start, spec.seed, layout))


def _read_there(start: Branch, seed: int, layout: "Layout") -> str:
    runs = TrunkRun.of(start, seed, layout.root).lineage()
    return fingerprint([run.record()["view_fingerprint"] for run in runs])


def _recipes(study: "Study", name: str | None) -> tuple[Recipe, ...]:
    lineage = study.table.lineage(name) if name else []
    return tuple(Recipe(one.name, one.data, one.window) for one in lineage)


def execute(spec: Spec, job: "Job") -> None:
    from data_interventions.arrays import scratch_in
    from data_interventions.corpus.build import build_corpus

    layout, run, setting = job.layout, job.run, setting_of(spec, job.layout, job)
    places = (layout.view(run), layout.proof(run))
    with scratch_in(setting.registry.execution.cache):
        build = partial(build_corpus, trunks=spec.trunks, first=first_position(spec, layout))
    build(spec.lineage, spec.shape, spec.seed, setting, *places, job.fingerprint, spec.control)


def confounds(spec: Spec, layout: "Layout") -> list[str]:
    """The large undeclared shifts that the corpus would have. It needs the pool, and no model."""
    from data_interventions.corpus.build import preview_confounds

    setting = setting_of(spec, layout)
    around = (spec.control, spec.trunks, first_position(spec, layout))
    return preview_confounds(spec.lineage, spec.shape, spec.seed, setting, *around)


def first_position(spec: Spec, layout: "Layout") -> "Position | None":
    """After what the runs of another study have read, by their stored corpora."""
    from data_interventions.corpus.trunk import Past, Position
    from data_interventions.pool.store import Pool
    from pipeline.stages.run_files import view_fingerprint

    if not spec.other_study:
        return None
    start, parts = spec.other_study[0], []
    for one in TrunkRun.of(start, spec.seed, layout.root).lineage():
        record, view, pool = one.record(), one.layout.view(one.run), one.layout.pool
        if view_fingerprint(view) != record["view_fingerprint"]:
            raise InputError(
                f"{view} is not the corpus that {one.run} was trained on, so what it has read is "
                "unknown. Run `dvc repro` or `dvc pull` in that study."
            )
        if (size := Pool(pool).manifest["document_bytes"]) != spec.document_bytes:
            raise InputError(
                f"{pool} cuts its text into other documents, so what {one.run} has read cannot be "
                f"told in this study's. Set pool.document_bytes={size}."
            )
        parts.append(Past.of_view(view, pool, one.step - record.get("first_step", 0)))
    return Position(Past.join(*parts), start.repeat)


def setting_of(spec: Spec, layout: "Layout", job: "Job | None" = None) -> "Setting":
    from data_interventions.corpus.context import Setting
    from data_interventions.corpus.registry import PoolRegistry
    from data_interventions.overlap import Overlap
    from data_interventions.pool.build import joined_pool
    from data_interventions.pool.store import Pool

    pool, execution = Pool(layout.pool), execution_context(layout, job)
    if spec.attributes:
        pool = joined_pool(pool, spec.attributes.source, built_from(layout).pool, execution)
    registry = PoolRegistry(pool, execution)
    overlap = Overlap(layout.overlap) if job or layout.overlap.exists() else None
    scored = partial(_scored_items, layout)
    groups = cache(partial(_heldout_groups, layout, registry))
    kept = frozenset(spec.kept_overlap)
    return Setting(registry, overlap, kept, layout.tasks, scored, groups, target=spec.target)


def _heldout_groups(layout: "Layout", registry: "PoolRegistry") -> "HeldOutGroups":
    from data_interventions.pool.build import heldout_groups

    spec = built_from(layout)
    return heldout_groups(spec.source, spec.pool, registry.main, registry.execution)


def _scored_items(layout: "Layout", benchmark: str) -> dict[str, str]:
    from diagnostics.benchmarks.preparation import scored_texts

    return scored_texts(layout.tasks / benchmark)


def fetch(spec: Spec, layout: "Layout") -> None:
    execution = fetching_context(layout)
    for step in spec.lineage[-1].steps(execution.files):
        if hasattr(step.operation, "fetch"):
            step.operation.fetch(execution, step.key, spec.document_bytes)


def _check_benchmark(study: "Study", key: str, benchmark: str, split: str, **_: object) -> None:
    if benchmark not in study.benchmarks:
        raise InputError(
            f'{key}.benchmark: there is no benchmark "{benchmark}".'
            f"{nearest(benchmark, study.benchmarks)} Add it to `benchmarks`, or drop the condition."
        )
    config = study.benchmarks[benchmark]
    if config.heldout:
        raise InputError(
            f'{key}.benchmark: "{benchmark}" is held-out text, which no run may train on. '
            "Name another benchmark."
        )
    if not (split == "test" or config.task or config.has_own_training_split):
        raise InputError(
            f'{key}.benchmark: "{benchmark}" has no {split} split to train on. '
            f"Set benchmarks.{benchmark}.train, or train on its test items with split: test."
        )
