"""Finding the pool's documents that overlap test items or held-out text, once a study."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from data_interventions.config import DecontaminationConfig
from pipeline.stages.shards import execution_context
from shadows_core.errors import InputError, nearest
from shadows_core.schema import added_later

if TYPE_CHECKING:
    from pipeline.config.study import Study
    from pipeline.stages.job import Job

_HELDOUT = ("heldout_in_domain", "heldout_out_of_domain", "heldout_validation")


@dataclass(frozen=True)
class Spec:
    ngram: int
    min_words: int
    any_layout: bool = added_later(False)


def specify(study: "Study") -> Spec:
    names = sorted({*study.benchmarks, *_HELDOUT})
    for name in study.decontamination.keep:
        if name not in names:
            raise InputError(
                f'decontamination.keep: there is no benchmark "{name}".{nearest(name, names)} '
                f"The benchmarks are {', '.join(names)}."
            )
    config = study.decontamination
    return Spec(config.ngram, config.min_words, config.any_layout)


def execute(spec: Spec, job: "Job") -> None:
    from data_interventions.overlap import Overlap, write_overlap
    from data_interventions.pool.store import Pool

    layout = job.layout
    targets = {f"heldout_{p.stem}": p for p in sorted(layout.pool.glob("heldout/*.jsonl"))}
    targets |= {path.parent.name: path for path in sorted(layout.tasks.glob("*/test.jsonl"))}
    config = DecontaminationConfig(spec.ngram, spec.min_words, any_layout=spec.any_layout)
    write_overlap(
        targets, config, Pool(layout.pool), layout.overlap, execution_context(layout, job)
    )
    for name, notes in Overlap(layout.overlap).targets.items():
        print(f"{name}: {notes['pool_documents']:,} of the pool's documents overlap it.")
        if notes["items_too_short"]:
            print(f"  {notes['items_too_short']:,} items are too short to be looked for.")
