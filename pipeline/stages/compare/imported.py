"""Imported runs: the corpora that they name, and in a study their files and their scores."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from diagnostics.runs.readers.manifest import ImportedRun, matches
from pipeline.layout import Layout, Run
from pipeline.stages import specs
from shadows_core.errors import InputError
from shadows_core.inputs import Input

if TYPE_CHECKING:
    import pandas as pd

    from diagnostics.effects.analysis import Experiment
    from diagnostics.runs.readers.gather import Gathered
    from pipeline.config.runs.table import ImportedCondition
    from pipeline.config.study import Study
    from pipeline.stages.compare.study_runs import StudyReader


@dataclass(frozen=True)
class ImportSpec:
    run: ImportedRun
    #: The fingerprint of each of its files, by its path from the study.
    files: dict[str, str]
    metrics: tuple[str, ...]
    #: The category of each benchmark that its checkpoints are scored on, and their fingerprint.
    categories: dict[str, str]
    tasks: str
    #: The benchmarks that name tokens by their ids in the pool's tokenizer.
    by_token: tuple[str, ...]

    def keeps(self, metric: str) -> bool:
        return not self.metrics or matches(metric, self.metrics)


def with_corpus(gathered: "Gathered", root: Path) -> "Gathered":
    """With the batches of the corpus that the run names, and the test items that it holds."""
    if not gathered.run.corpus:
        return gathered
    from data_interventions.corpus.dataset import corpus_proof, planned_batches

    corpus, record = root / gathered.run.corpus, gathered.record
    planned = tuple(planned_batches(corpus))
    steps = len(planned) if record.diverged_at else record.steps
    record = replace(record, corpus_batches=planned, steps=steps)
    if proof := corpus_proof(corpus):
        declared = tuple(proof["declared_overlap"])
        record = replace(record, test_overlap=proof["test_overlap"], declared_overlap=declared)
    return replace(gathered, record=record)


def specify_imports(study: "Study") -> tuple[ImportSpec, ...]:
    return tuple(
        _spec(study, condition, run)
        for condition in study.table.imported.values()
        for run in condition.runs
    )


def imported_inputs(imports: Iterable[ImportSpec], layout: Layout) -> Iterator[Input]:
    for one in imports:
        name = f"A file of the imported run {one.run.condition}-{one.run.seed}"
        yield Input(name, one.files, _fingerprints(one.run, layout))


def read_imports(
    imports: Sequence[ImportSpec], reader: "StudyReader", workers: int | None, on_cpu: bool
) -> "Experiment":
    """Their checkpoints are scored on the study's benchmarks too."""
    from diagnostics.effects.analysis import stacked
    from diagnostics.runs.csv_files import as_stored, read_tables
    from diagnostics.runs.readers.gather import TRAINING_CURVES, gather_run
    from diagnostics.runs.readers.join import joined

    layout, runs, folders = reader.layout, [], {}
    cache = layout.cache / "spectra" / specs.stage_code("spectra")
    taken: list[tuple[str, pd.DataFrame]] = []
    for spec in imports:
        device = "cpu" if on_cpu else "auto"
        run = gather_run(spec.run, layout.root, cache, spec.keeps, workers, device)
        run = with_corpus(run, layout.root)
        if spec.categories and run.checkpoints:
            folder = _evaluate(spec, run, layout, on_cpu)
            folders[run.record.key] = (folder, folder)
            taken += (own := read_tables(folder)).items()
            run = replace(run, record=reader.with_scores(run.record, own["scores"]))
        runs.append(run)
    read = joined(runs, [run.record.condition for run in runs])
    scores = read.tables["scores"]  # in a study, the training loss is a curve and no score
    is_loss = scores["metric"].map(TRAINING_CURVES["loss"].fullmatch).notna()
    tables = {**read.tables, "scores": scores[~(is_loss & (scores["benchmark"] == ""))]}
    parts = [(name, as_stored(rows)) for name, rows in tables.items()]
    tables = stacked((name, rows) for name, rows in (*taken, *parts) if len(rows))
    return replace(read, tables=tables, folders=folders)


def _spec(study: "Study", condition: "ImportedCondition", run: ImportedRun) -> ImportSpec:
    benchmarks = study.benchmarks if condition.evaluate and run.checkpoints else {}
    return ImportSpec(
        run,
        _fingerprints(run, study.layout),
        condition.metrics,
        {name: config.category for name, config in benchmarks.items()},
        specs.expected(study, "tasks").fingerprint if benchmarks else "",
        tuple(name for name, config in benchmarks.items() if config.heldout == "rare_tokens"),
    )


def _fingerprints(run: ImportedRun, layout: Layout) -> dict[str, str]:
    from data_interventions.sources.files import Files
    from diagnostics.runs.readers.files import files_of

    paths = files_of(run, layout.root)
    digests = Files(layout.root, layout.cache / "imported").fingerprints(paths)
    return {os.path.relpath(p, layout.root): d for p, d in zip(paths, digests, strict=True)}


def _evaluate(spec: ImportSpec, run: "Gathered", layout: Layout, on_cpu: bool) -> Path:
    """Score on each benchmark of the study that the run's result files lack, into this folder."""
    from diagnostics.benchmarks.evaluation import Evaluator
    from diagnostics.benchmarks.tables import Evaluated, write_tables
    from diagnostics.runs.readers.record import tokenizer_fingerprint
    from shadows_core.atomic import atomic_folder

    own = spec.run
    skipped = set(run.tables["scores"]["benchmark"])
    if run.record.hashes.get("tokenizer_file") != tokenizer_fingerprint(
        [layout.pool / "tokenizer"]
    ):
        skipped.update(spec.by_token)
    folders = {n: layout.tasks / n for n in spec.categories if n not in skipped}
    folders = {name: folder for name, folder in folders.items() if folder.exists()}
    device = "cpu" if on_cpu else None
    evaluator = Evaluator(folders, layout.cache / "scores", layout.root, device)
    try:
        evaluated = [
            Evaluated(
                {"condition": own.condition, "seed": own.seed, "step": step},
                f"step{step}",
                evaluator.score(checkpoint),
            )
            for step, checkpoint in sorted(run.checkpoints.items())
        ]
    except InputError as error:
        raise InputError(
            f"{own.name}: {error} To take its spectra alone, set "
            f"+conditions.{own.condition}.evaluate=false."
        ) from None
    folder = layout.cache / "imported" / "scores" / Run(own.condition, own.seed).path
    with atomic_folder(folder) as out:
        write_tables(out, evaluated, spec.categories)
    return folder
