"""The record of an imported run, from what its files show."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from diagnostics.benchmarks.result_files import read_json
from diagnostics.runs.metrics import score_name
from diagnostics.runs.readers.files import named_file
from diagnostics.runs.readers.manifest import ImportedRun
from diagnostics.runs.readers.settings import stated_settings
from diagnostics.runs.record import RunRecord, Scoring
from shadows_core.errors import InputError
from shadows_core.fingerprint import fingerprint
from shadows_core.records import read_records

#: Of each matrix. Their correlation has a standard error of 0.03.
_SAMPLED_ENTRIES = 1024


def imported_record(
    run: ImportedRun,
    root: Path,
    tables: Mapping[str, pd.DataFrame],
    checkpoints: Mapping[int, Path],
    *,
    scoring: Sequence[tuple[str, str, Mapping[str, str]]],
    planned_steps: int | None,
    losses: Mapping[int, float],
    learning_rates: Mapping[int, float],
) -> RunRecord:
    """`scoring` has, for each result file and task, how it was scored."""
    batches = _read_batches(root / run.batches) if run.batches else ()
    scores = tables["scores"].dropna(subset="value")
    names = map(score_name, scores["benchmark"], scores["metric"])
    last_finite = max((step for step, loss in losses.items() if math.isfinite(loss)), default=-1)
    diverged_at = min((step for step in losses if step > last_finite >= 0), default=None)
    record = RunRecord(
        run.condition,
        run.seed,
        settings=stated_settings(named_file(run, "settings", root), checkpoints),
        hashes=shapes_of(tables.get("spectra")),
        steps=(None if diverged_at else len(batches)) or planned_steps,
        tokens=run.tokens,
        last_step=max((int(t["step"].max()) for t in tables.values() if len(t)), default=0),
        diverged_at=diverged_at,
        batches=batches,
        losses=losses,
        learning_rates=learning_rates,
        scoring=[Scoring(*one) for one in scoring],
        scores=dict(zip(zip(scores["step"], names, strict=True), scores["value"], strict=True)),
        tested_on=tuple(dict.fromkeys(task for _, task, _ in scoring)),
        declared=run.declared,
        window=run.window,
    )
    return with_weights(record, checkpoints)


def shapes_of(spectra: pd.DataFrame | None) -> dict[str, str]:
    """The hash `shapes`, of the matrices of a run's last checkpoint."""
    if spectra is None or spectra.empty:
        return {}
    last = spectra[spectra["step"] == spectra["step"].max()]
    shapes = last[["part", "layer", "role", "expert", "rows", "columns"]]
    shapes = shapes.astype({"layer": "Int64", "expert": "Int64"})  # however they were read
    return {"shapes": fingerprint(shapes.to_csv(index=False))}


def with_weights(record: RunRecord, checkpoints: Mapping[int, Path]) -> RunRecord:
    """With what the content of its checkpoints shows."""
    weights, samples = {}, {}
    sampled = {0, min((step for step in checkpoints if step), default=0)}
    for step, folder in checkpoints.items():
        weights[step], sample = _content(folder)
        if step in sampled:
            samples[step] = sample
    found = {
        "initial_tensors": weights.get(0),
        "tokenizer_file": tokenizer_fingerprint(checkpoints.values()),
    }
    hashes = {**record.hashes, **{key: value for key, value in found.items() if value}}
    return replace(record, hashes=hashes, weights=weights, weight_samples=samples)


def _content(folder: Path) -> tuple[str, dict[str, Any]]:
    """A fingerprint of the weights, and a sample of each matrix."""
    from diagnostics.weights.cache import digest
    from diagnostics.weights.checkpoint import open_checkpoint
    from diagnostics.weights.tensors import FLOAT_TYPES

    digests, sample = set(), {}
    for name, tensor in open_checkpoint(folder).tensors.items():
        if tensor.dtype not in FLOAT_TYPES:
            continue
        entries = tensor.read(None).ravel()
        # By content alone, since wrappers and formats name the same tensors differently.
        digests.add(digest(entries))
        if len(tensor.shape) in (2, 3) and entries.size:
            some = entries[:: math.ceil(entries.size / _SAMPLED_ENTRIES)].astype(float)
            if np.isfinite(some).all() and (spread := np.linalg.norm(some - some.mean())):
                sample[name] = ((some - some.mean()) / spread).astype(np.float32)
    return fingerprint(sorted(digests)), sample


def tokenizer_fingerprint(folders: Iterable[Path]) -> str | None:
    """Of the first tokenizer.json in these folders."""
    file = next(filter(Path.is_file, (folder / "tokenizer.json" for folder in folders)), None)
    if not (file and isinstance(content := read_json(file), dict) and content.get("model")):
        return None
    parts = ("model", "normalizer", "pre_tokenizer", "added_tokens")
    return fingerprint([content.get(part) for part in parts])


def _read_batches(path: Path) -> tuple[str, ...]:
    hashes: list[str] = []
    for record in read_records(path, ("step", "hash")):
        if str(record.fields.get("step")) != str(len(hashes)) or not record.fields.get("hash"):
            raise InputError(
                f"{path} line {record.line} does not have the hash of step {len(hashes)}. Give the "
                "file as the recorder wrote it, with a row for each step from 0."
            )
        hashes.append(str(record.fields["hash"]))
    return tuple(hashes)
