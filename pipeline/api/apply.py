"""`shadows.apply`: doing to a whole corpus what a condition did to the sample."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, contextmanager, suppress
from dataclasses import astuple, dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from datatrove.utils.logging import logger

from data_interventions.apply.job import Job, Stage
from data_interventions.apply.local import run_locally
from data_interventions.apply.places import Output, list_shards, require_apart
from data_interventions.apply.recipe import SKIPPABLE, DecontaminateStep, Recipe
from data_interventions.apply.report import DomainCounts, by_domain, weight_lists
from data_interventions.attributes.files import Attributes
from data_interventions.sources.files import Files
from pipeline.api.arguments import Paths, as_texts, writable_folder
from pipeline.config.launcher import LauncherConfig
from pipeline.layout import Layout, Run
from shadows_core.errors import InputError, nearest
from shadows_core.fingerprint import fingerprint
from shadows_core.imports import user_modules
from shadows_core.locations import Location, locate
from shadows_core.process import usable_cores
from shadows_core.progress import progress

if TYPE_CHECKING:
    import pandas as pd

#: De-duplication keeps two files a task open at once.
_USUAL_TASKS, _MOST_TASKS = 256, 10_000
_DOMAINS_SHOWN = 40


@dataclass(frozen=True)
class Applied:
    #: The recipe's file, which `apply` and `ApplyRecipe` take.
    recipe: str
    rows: list[DomainCounts]
    #: For a mixture, each domain's share of the tokens.
    weights: dict[str, float]

    @property
    def counts(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(map(astuple, self.rows), columns=[f.name for f in fields(DomainCounts)])


def apply(
    condition: str | os.PathLike[str],
    sources: Paths = (),
    *,
    out: str | os.PathLike[str],
    attributes: Paths = (),
    tasks: int | None = None,
    slurm: bool = False,
    seed: int | None = None,
    source: str | None = None,
    skip: str | Sequence[str] = (),
    study: str | os.PathLike[str] | None = None,
    say: Callable[[str], None] = print,
) -> Applied:
    """Write to `out` what `condition` leaves of `sources`, which are paths, globs or URLs.

    `condition` is one of the study in the folder `study`, by default the working folder; or it is
    the file of a recipe. With no sources, only the recipe is written. The rest are the flags of
    `shadows apply`.
    """
    here, name, patterns = Path.cwd(), os.fspath(condition), as_texts(sources)
    if tasks is not None and not 1 <= tasks <= _MOST_TASKS:
        raise InputError(f"--tasks is {tasks}, but should be from 1 to {_MOST_TASKS}.")
    if not patterns and (tasks or slurm or attributes):
        raise InputError(
            "--tasks, --slurm and --attributes need a SOURCE. Give the corpus's files."
        )
    folder, shards = _folder(os.fspath(out), here), list_shards(patterns, here)
    layout = Layout(Path(study).expanduser().resolve()) if study else _study_around(here)
    root, recipe = layout.root if layout else here, _recipe(name, layout, seed, source)
    recipe = recipe.without([skip] if isinstance(skip, str) else skip)
    # Those of the study serve, unless others are given.
    given = [str(locate(text, here)) for text in as_texts(attributes)]
    reading = replace(recipe.source, attributes=tuple(given or recipe.source.attributes))
    paths = [shard.path for shard in shards]
    joined = Attributes.find(
        reading if paths else reading.text_only(), paths, Files(root), "source"
    )
    joined = joined.unmirrored() if recipe.is_unmirrored else joined
    if not given:
        _require_own_rows(joined)
    twins = recipe.twin_files(paths, root) if paths else None
    count = min(tasks or _USUAL_TASKS, len(shards))
    job = Job(Output(folder), shards, joined, twins, root, count, fingerprint(recipe.text))
    require_apart(folder, patterns, paths, here)
    others = [*joined.source.attributes, *(twins.source.paths if twins else ())]
    require_apart(folder, others, job.other_inputs, root)
    with chdir(root), user_modules(root):
        recipe.require_unchanged(root)
    run = _runner(job, recipe, layout, slurm, say)
    job.begin(recipe)
    say(_steps(recipe))
    if stray := joined.stray:
        say(f"Note: {len(stray):,} attribute files match no shard and go unread: {stray[0].path}.")
    for file, text in weight_lists(recipe.weights).items() if recipe.weights else ():
        job.books.write(file, text.encode(), job.scratch)
    for stage in job.stages():
        with _quiet(), _progress_of(stage):
            run(stage)
    counts = job.finish()
    result = Applied(
        str(job.books / "recipe"), by_domain(recipe, counts) if shards else [], recipe.weights
    )
    say("\n".join(_summary(result, recipe, job)))
    return result


def _require_own_rows(joined: Attributes) -> None:
    """Another corpus's shards may have the same names and lengths, and so seem to fit."""
    by_row = [shard for shard, own in joined.own.items() if any(file.is_array for file in own)]
    known: set[Location] = set()
    with suppress(InputError):  # the study's text may be gone
        paths = Files(joined.root).find(joined.source.paths if by_row else (), "source.paths")
        known = {path.resolve() for path in paths}
    if others := [shard for shard in by_row if shard.resolve() not in known]:
        raise InputError(
            f"{others[0]} is no file of the study, whose attributes are joined by row. Give this "
            "corpus's arrays with --attributes, even if they are the same."
        )


def _folder(out: str, here: Path) -> Location:
    folder = locate(out, here)
    return writable_folder(folder).resolve() if isinstance(folder, Path) else folder


def _study_around(here: Path) -> Layout | None:
    return next((layout for layout in map(Layout, (here, *here.parents)) if layout.exists), None)


def _recipe(name: str, layout: Layout | None, seed: int | None, source: str | None) -> Recipe:
    if "/" in name or (Path(name).is_file() and (not layout or "." in name)):
        if seed is not None or source is not None:
            raise InputError("A recipe has its --seed and its --source. Leave them out.")
        return Recipe.read(locate(name, Path.cwd()))
    if layout is None or not layout.exists:
        raise InputError(
            f'"{name}" is no file of a recipe, and {layout.root if layout else Path.cwd()} is not '
            "in a study. Go to the study that has this condition."
        )
    with layout.entered():
        # As it will be read, so that the condition and its file are one recipe.
        return Recipe.parse(_frozen(layout, name, seed, source).text.encode(), name)


def _frozen(layout: Layout, name: str, seed: int | None, source: str | None) -> Recipe:
    from data_interventions.apply.freeze import Tested, freeze
    from data_interventions.arrays import scratch_in
    from data_interventions.corpus.trunk import Position, layers_of, position_after
    from data_interventions.corpus.view import open_corpus
    from pipeline.config.params import load_study
    from pipeline.execution.graph import outdated, read_graph
    from pipeline.stages.corpus import tokens
    from pipeline.stages.resolve import resolve

    study = load_study(layout)
    conditions = {one.name: one for one in study.table.reported}
    if name not in conditions:
        doses = [one.name for one in conditions.values() if one.key == f"conditions.{name}"]
        hint = f" Give one of {', '.join(doses)}." if doses else nearest(name, conditions)
        raise InputError(
            f'The study trains no condition "{name}".{hint} Its conditions are '
            f"{', '.join(list(conditions)[:_DOMAINS_SHOWN])}."
        )
    if conditions[name].reads != "tokens":
        raise InputError(
            f"{name} is a fine-tuning run, and reads no corpus. Give another condition."
        )
    seeds = conditions[name].seeds
    if seed is not None and seed not in seeds:
        raise InputError(f"--seed: {name} has no seed {seed}. Give one of {list(seeds)}.")
    run = Run(name, seeds[0] if seed is None else seed)
    if stale := outdated(read_graph(layout, resolve(study).specs), [f"corpus@{run}"]):
        raise InputError(
            f"The corpus of {run} is not built, or is out of date ({stale[0].name}: "
            f"{stale[0].reason}), so there is nothing tested to apply. Run the study, or at least "
            f"`dvc repro corpus@{run}`."
        )
    spec = tokens.specify(study, run)
    setting = tokens.setting_of(spec, layout)
    with scratch_in(setting.registry.execution.cache):
        first = tokens.first_position(spec, layout) or Position()
        position = position_after(spec.trunks, spec.shape, spec.seed, setting, first)
        sources = {k.removeprefix("source.mix."): one for k, one in study.source.sources().items()}
        corpus, layers = (
            open_corpus(layout.view(run), layout.pool),
            layers_of(spec.lineage, setting),
        )
        return freeze(Tested(name, run.seed, layers, position, setting, corpus, sources), source)


def _runner(
    job: Job, recipe: Recipe, layout: Layout | None, slurm: bool, say: Callable[[str], None]
) -> Callable[[Stage], None]:
    if not slurm:
        # One copy of a model uses all the cores, or the GPU.
        has_model = any(
            "model" in getattr(s, "settings", ()) for s in recipe.steps if s.op == "filter"
        )
        return partial(run_locally, workers=1 if has_model else min(job.tasks, usable_cores()))
    from pipeline.config.params import load_study
    from pipeline.execution.slurm.apply import Cluster

    if layout is None:
        return Cluster(job, LauncherConfig(), say)
    with layout.entered():
        launcher = load_study(layout).launcher
    return Cluster(job, launcher, say)


@contextmanager
def _quiet() -> Iterator[None]:
    logger.disable("datatrove")
    try:
        yield
    finally:
        logger.enable("datatrove")


@contextmanager
def _progress_of(stage: Stage) -> Iterator[None]:
    """Tasks run elsewhere, so their marks are counted."""
    ended, done = threading.Event(), len(stage.marks.names())

    def follow(shown: int) -> None:
        pause = 1.0
        while not ended.wait(pause):
            began = time.monotonic()
            with suppress(InputError, OSError):  # the tasks will tell
                advance(-shown + (shown := len(stage.marks.names())))
            pause = max(1.0, 50 * (time.monotonic() - began))

    with progress(stage.label, stage.total, done) as advance:
        (follower := threading.Thread(target=follow, args=(done,), daemon=True)).start()
        try:
            yield
        finally:
            ended.set()
            follower.join()


def _steps(recipe: Recipe) -> str:
    """Those of the condition's bases too, which a user may not have in mind."""
    steps = [
        f"{s.op} ({', '.join(s.benchmarks) if isinstance(s, DecontaminateStep) else s.key})"
        for s in recipe.steps
    ]
    flags = [f"--skip {op}" for op in SKIPPABLE if any(step.op == op for step in recipe.steps)]
    advice = f" To do without, give a new --out and {' or '.join(flags)}." * bool(flags)
    return f"As in the study: {', then '.join(steps) or 'no record changes'}.{advice}"


def _summary(result: Applied, recipe: Recipe, job: Job) -> Iterator[str]:
    def share(value: float) -> str:
        return "" if value != value else f"{value:.1%}"

    rows = sorted(result.rows, key=lambda row: (not row.drift, -row.read))
    header = [
        "Domain",
        "Read",
        "No text",
        "Duplicates",
        "Test items",
        "Written",
        "Kept",
        "In the sample",
    ]
    cells = [
        [
            repr(row.domain[:40])[1:-1] or "(none)",
            *(
                f"{n:,}"
                for n in (row.read, row.no_text, row.duplicates, row.test_items, row.written)
            ),
            share(row.share_kept),
            f"{share(row.sample_share_kept)} of {row.sample_records:,}" * bool(row.sample_records),
        ]
        for row in rows[:_DOMAINS_SHOWN]
    ]
    widths = [max(map(len, column)) for column in zip(header, *cells, strict=True)]
    flags = ["", *(f"  DRIFT: {row.drift}" * bool(row.drift) for row in rows)]
    for (first, *others), flag in zip([header, *cells] if rows else [], flags, strict=False):
        yield "  ".join([first.ljust(widths[0]), *map(str.rjust, others, widths[1:])]) + flag
    if len(rows) > _DOMAINS_SHOWN:
        yield f"... and {len(rows) - _DOMAINS_SHOWN:,} more domains."
    if drifts := sum(bool(row.drift) for row in rows):
        yield (
            f"Warning: {drifts:,} of {len(rows):,} domains differ from the sample beyond sampling "
            "noise, so the study's result may not hold for them. Test on a sample of this corpus."
        )
    yield from (f"Note: {note}" for note in recipe.notes)
    if rows:
        read, written = (sum(getattr(row, name) for row in rows) for name in ("read", "written"))
        yield f"Wrote {written:,} of {read:,} records in {len(job.shards):,} shards to {job.out}."
    yield f"The recipe, from seed {recipe.seed} of {recipe.condition}, is {result.recipe}."
    if recipe.weights:
        yield "The run's weights are beside it, in megatron.blend and olmo.yaml."
