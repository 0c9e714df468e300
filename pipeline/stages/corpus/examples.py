"""The corpus of a run that reads instruction examples."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from data_interventions.instructions.budget import Rows
from data_interventions.instructions.removal import Removal
from data_interventions.sources.files import Files
from pipeline.stages.instructions.summary import Summary
from shadows_core.atomic import atomic_folder
from shadows_core.errors import InputError
from shadows_core.formats import PROOF
from shadows_core.hub import model_folder
from shadows_core.schema import parse, plain
from train.architecture import PACKABLE, PACKING_ATTENTION

if TYPE_CHECKING:
    from pipeline.config.study import Study
    from pipeline.layout import Run
    from pipeline.stages.job import Job
    from train.config import ModelConfig


@dataclass(frozen=True)
class Spec:
    removal: Removal | None
    rows: Rows
    fill: float | None
    seed: int

    version: ClassVar[str] = "examples"


def specify(study: "Study", run: "Run") -> Spec:
    condition, tuning = study.conditions[run.condition], study.tuning
    training, lineage = condition.training, study.table.lineage(run.condition)
    removals = [parse(Removal, op) for each in lineage for op in each.data]
    wanted = tuning.packing and (tuning.packing_with_images or not tuning.vision.enabled)
    packed = wanted and _family(condition.model, study.root) in PACKABLE
    if packed and study.launcher.attention not in PACKING_ATTENTION:
        raise InputError(
            f"launcher.attention is {study.launcher.attention}, under which packed examples may "
            "attend to each other. Set it to sdpa, or set tuning.packing=false."
        )
    rows = Rows(training.steps, training.batch_size, training.sequence_length, packed)
    return Spec(next(iter(removals), None), rows, tuning.fill, run.seed)


def _family(model: "ModelConfig", root: Path) -> str | None:
    if not model.pretrained:
        return model.architecture
    folder = model_folder(Files(root).model(model.pretrained), model.revision, ["config.json"])
    try:
        return str(json.loads((folder / "config.json").read_bytes())["model_type"])
    except (OSError, ValueError, KeyError, TypeError):
        return None  # training refuses it, and says why


def execute(spec: Spec, job: "Job") -> None:
    import numpy as np

    from data_interventions.instructions.corpus import build_fine_tuning_corpus
    from data_interventions.instructions.store import Examples
    from data_interventions.tables import write_table

    layout, run = job.layout, job.run
    store, summary = Examples(layout.examples), Summary.read(layout.instructions)
    try:
        corpus = build_fine_tuning_corpus(
            store, spec.rows, spec.fill, spec.removal, spec.seed, layout.view(run)
        )
    except InputError as error:
        raise InputError(f"follow_ups.{run.condition}: {error}") from None
    overlapping = summary.overlapping
    proof = {
        "spec_fingerprint": job.fingerprint,
        "window_steps": [0, spec.rows.steps],
        "operations": [spec.removal] if spec.removal else [],
        "test_overlap": {
            n: int(np.isin(own, corpus.consumed).sum()) for n, own in overlapping.items()
        },
        "declared_overlap": sorted(overlapping),
    }
    with atomic_folder(layout.proof(run)) as out:
        for name, rows in (corpus.tables | {"instructions": plain(summary.counts)}).items():
            write_table(out / f"{name}.csv", {"condition": run.condition, "seed": run.seed}, rows)
        PROOF.write(out / "proof.json", proof)

    (refill,) = corpus.tables["refills"]
    print(
        f"{run}: {refill['example_tokens']:,} tokens in {refill['examples']:,} examples; "
        f"{refill['removed']:,} removed, {refill['from_reserve']:,} from the reserve, "
        f"{refill['too_long']:,} too long."
    )
    if refill["notice"]:
        print(f"Warning: {run}: {refill['notice']}", file=sys.stderr)
