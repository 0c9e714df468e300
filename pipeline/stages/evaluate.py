"""Score every checkpoint of a run on every benchmark."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from shadows_core.atomic import atomic_folder

if TYPE_CHECKING:
    from pipeline.config.study import Study
    from pipeline.job import Job
    from pipeline.layout import Run


@dataclass(frozen=True)
class Spec:
    #: Benchmark -> category. All else that determines a score is in the tasks stage's output.
    categories: dict[str, str]


def specify(study: "Study", run: "Run") -> Spec:
    return Spec({name: config.category for name, config in study.benchmarks.items()})


def execute(spec: Spec, job: "Job") -> None:
    from diagnostics.benchmarks.evaluation import Evaluator, run_checkpoints
    from diagnostics.benchmarks.tables import Evaluated, write_tables

    layout, run = job.layout, job.run
    # Held-out text that the pool does not have has no folder.
    folders = {n: layout.tasks / n for n in spec.categories if (layout.tasks / n).exists()}
    evaluator = Evaluator(folders, layout.cache / "scores", layout.root)
    evaluated = [
        Evaluated(
            {"condition": run.condition, "seed": run.seed, "step": step},
            checkpoint.name,
            evaluator.score(checkpoint),
        )
        for step, checkpoint in run_checkpoints(layout.run(run)).items()
    ]
    with atomic_folder(layout.scores(run)) as out:
        write_tables(out, evaluated, spec.categories)
