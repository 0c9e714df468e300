"""Score every checkpoint of a run on every benchmark."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from diagnostics.benchmarks.frozen import Frozen
from pipeline.stages import specs
from pipeline.stages.instructions.summary import Summary, benchmark_folder
from pipeline.stages.run_files import left_unmeasured, verified_checkpoints, write_measured
from pipeline.stages.tasks import scoring_inputs
from shadows_core.atomic import atomic_folder
from shadows_core.fingerprint import file_fingerprint
from shadows_core.inputs import Input

if TYPE_CHECKING:
    from diagnostics.benchmarks.evaluation import Evaluator
    from pipeline.config.study import Study
    from pipeline.layout import Layout, Run
    from pipeline.stages.job import Job


@dataclass(frozen=True)
class Spec:
    #: Benchmark -> category. All else that determines a score is in the tasks stage's output.
    categories: dict[str, str]
    #: For a run that reads examples, stands for the benchmarks of its instruction data.
    instructions: str | None = None


def specify(study: "Study", run: "Run") -> Spec:
    condition, instructions = study.conditions[run.condition], None
    if condition.reads == "examples":
        instructions = specs.expected(study, "instructions").fingerprint
    # Rare tokens are listed by their ids in the pool's tokenizer.
    own_tokenizer = bool(instructions) and condition.model.pretrained != study.model.pretrained
    categories = {
        name: config.category
        for name, config in study.benchmarks.items()
        if not (own_tokenizer and config.heldout == "rare_tokens")
    }
    return Spec(categories, instructions)


def inputs(spec: Spec, layout: "Layout") -> Iterator[Input]:
    return scoring_inputs(spec.categories, layout)


def execute(spec: Spec, job: "Job") -> None:
    from diagnostics.benchmarks.evaluation import run_checkpoints
    from diagnostics.benchmarks.tables import (
        Evaluated,
        own_text_folders,
        write_own_text,
        write_tables,
    )

    if left_unmeasured(job, job.layout.scores(job.run)):
        return
    layout, run = job.layout, job.run
    weights = verified_checkpoints(layout, run)
    # Held-out text that the pool does not have has no folder.
    folders = {n: layout.tasks / n for n in spec.categories if (layout.tasks / n).exists()}
    own = Summary.read(layout.instructions).categories if spec.instructions else {}
    folders |= {name: benchmark_folder(layout.instructions, name) for name in own}
    device = "cpu" if job.stays_on_cpu else "cuda" if job.holds_gpus else None
    texts, checkpoints = own_text_folders(folders), run_checkpoints(layout.run(run))
    every = tuple((folders | texts).items())
    contents = tuple(file_fingerprint(Frozen.file(folder)) for _, folder in every)
    evaluator = _evaluator(layout, every, device, contents)
    evaluated = [
        Evaluated(
            {"condition": run.condition, "seed": run.seed, "step": step},
            checkpoint.name,
            evaluator.score(checkpoint, folders),
        )
        for step, checkpoint in checkpoints.items()
    ]
    with atomic_folder(layout.scores(run)) as out:
        write_tables(out, evaluated, spec.categories | own)
        write_own_text(out, texts, evaluator.score(checkpoints[max(checkpoints)], texts))
        write_measured(out, run, "scores", weights)


@lru_cache(maxsize=1)
def _evaluator(
    layout: "Layout", folders: tuple[tuple[str, Path], ...], device: str | None, _contents: object
) -> "Evaluator":
    """A resident worker keeps it for the next run, while the benchmarks stay the same."""
    from diagnostics.benchmarks.evaluation import Evaluator

    return Evaluator(dict(folders), layout.cache / "scores", layout.root, device)
