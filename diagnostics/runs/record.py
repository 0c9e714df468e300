"""What is known of a run, whoever trained it, and the reader of a study's own."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from shadows_core.errors import InputError
from shadows_core.formats import PROOF, RUN
from shadows_core.versions import same_version

#: The kinds of file that state settings: a study's record, a trainer's configuration that the user
#: names, the arguments that the Trainer saves, and a model's configuration.
STUDY, NAMED, TRAINER, MODEL = "run.json", "settings", "training_args.bin", "config.json"


@dataclass(frozen=True)
class Start:
    """The point of another run that a run left from."""

    condition: str
    step: int
    seed: int
    #: The folder of another study that has that run.
    study: str | None
    #: It asked to read its trunk's text again.
    repeat: bool
    #: A fingerprint of the losses that led to its state, or else one of the checkpoint's files.
    losses: str | None
    files: str | None
    #: The state was trained again for it, and came out differently.
    stand_in: bool


@dataclass(frozen=True)
class Expected:
    """What a study's configuration and code would give a run."""

    condition: str
    seed: int
    spec_fingerprint: str
    code: str
    corpus_fingerprint: str


class Scoring(NamedTuple):
    """How a task was scored, as far as a file or a study says."""

    source: str
    task: str
    settings: Mapping[str, str]


@dataclass(frozen=True)
class Provenance:
    """What a study records of a run that it trained, and what it has of that run now."""

    #: The condition and seed that the run's own record names.
    run: tuple[str, int]
    spec_fingerprint: str
    #: The declared version of the numerics.
    code: str
    #: The release and the source that trained it.
    source: str
    #: It was resumed under other code than it began with.
    changed_code: bool
    #: The fingerprint of the settings that its corpus was built from.
    corpus_fingerprint: str
    #: That corpus is the one that it was trained on.
    trained_on_corpus: bool
    parameters: int
    checkpoints: tuple[int, ...]
    resumed_from: tuple[int, ...]
    hardware: dict[str, Any]
    versions: dict[str, Any]
    #: The fingerprint of each checkpoint's files when they were written; release 0.1.0 took none.
    checkpoint_files: dict[str, str] | None
    start: Start | None
    #: How many different tokens of its corpus its trunks had read.
    tokens_of_trunk: int
    expected: Expected | None = None
    #: The fingerprints of those files as they are now.
    present_files: Mapping[str, str] = field(default_factory=dict)
    #: By table: its steps, and one fingerprint of the files that it measured, if it says.
    measured: Mapping[str, tuple[set[int], str | None]] = field(default_factory=dict)
    #: A fingerprint of its sources and operations, which the seeds of a condition share.
    recipe: str | None = None


@dataclass(frozen=True)
class RunRecord:
    """What is None or empty is unknown."""

    condition: str
    seed: int
    #: By the kind of file, each value under its dotted key, such as `training.learning_rate`.
    settings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    #: Our trainer's `initial_weights`, `initial_optimizer`, `tokenizer` and `batches`, and those
    #: that any run's checkpoints give: `initial_tensors`, `tokenizer_file` and `shapes`.
    hashes: Mapping[str, str] = field(default_factory=dict)
    #: Its budget.
    steps: int | None = None
    tokens: float | None = None
    #: The steps before its own, which `steps` and `tokens` count and `batches` does not.
    first_step: int = 0
    #: The last step at which anything was logged or measured.
    last_step: int = 0
    #: The step from which its loss is not finite.
    diverged_at: int | None = None
    #: The hash of the batch that it consumed at each step, and of its corpus's batch there.
    batches: tuple[str, ...] = ()
    corpus_batches: tuple[str, ...] = ()
    losses: Mapping[int, float] = field(default_factory=dict)
    learning_rates: Mapping[int, float] = field(default_factory=dict)
    #: By step, a fingerprint of the checkpoint's weights.
    weights: Mapping[int, str] = field(default_factory=dict)
    #: Of step 0 and of the first later checkpoint: by matrix, some entries, centred and of norm 1.
    weight_samples: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)
    scoring: Sequence[Scoring] = ()
    #: By step and metric.
    scores: Mapping[tuple[int, str], float] = field(default_factory=dict)
    #: The benchmarks that it is scored on and that have test items.
    tested_on: tuple[str, ...] = ()
    #: By each benchmark that was searched for, the documents of its corpus that overlap it.
    test_overlap: Mapping[str, int] = field(default_factory=dict)
    declared_overlap: tuple[str, ...] = ()
    #: The documents of its corpus that are twins of held-out records; None if it could have none.
    heldout_twins: int | None = None
    #: What an imported run declares itself: globs of settings, and the steps of other data.
    declared: tuple[str, ...] = ()
    window: tuple[int, int] | None = None
    #: None for an imported run.
    provenance: Provenance | None = None

    @property
    def key(self) -> tuple[str, int]:
        return self.condition, self.seed

    @property
    def name(self) -> str:
        return f"{self.condition}, seed {self.seed}"


def read_run(run_folder: Path, proof_folder: Path, view_fingerprint: str) -> RunRecord:
    """From what training and its corpus wrote. `view_fingerprint` is the corpus's as it is now."""
    run, proof = RUN.read(run_folder / "run.json"), PROOF.read(proof_folder / "proof.json")
    try:
        log = _rows(run_folder / "log.csv")
        provenance = Provenance(
            run=(run["condition"], run["seed"]),
            spec_fingerprint=run["spec_fingerprint"],
            code=run["code"],
            source=run.get("source") or f"0.1.0+{run['code']}",
            changed_code=any(
                not same_version(attempt["code"], run["code"])
                or attempt.get("source") != run.get("source")
                for attempt in run["attempts"]
            ),
            corpus_fingerprint=proof["spec_fingerprint"],
            trained_on_corpus=run["view_fingerprint"] == view_fingerprint,
            parameters=run["parameters"],
            checkpoints=tuple(run["checkpoints"]),
            resumed_from=tuple(run["resumed_from"]),
            hardware=run["hardware"],
            versions=run["versions"],
            checkpoint_files=run.get("checkpoint_files"),
            start=_start(run) if isinstance(run.get("start"), dict) else None,
            tokens_of_trunk=proof.get("tokens_of_trunk", 0),
        )
        return RunRecord(
            *provenance.run,
            settings={STUDY: dict(flatten(run["settings"]))},
            hashes={key: run["hashes"][key] for key in ("initial_weights", "tokenizer", "batches")}
            | run["hashes"],
            steps=run["steps"],
            tokens=run["tokens"],
            first_step=run.get("first_step", 0),
            diverged_at=run.get("diverged_at"),
            batches=tuple(row["hash"] for row in _rows(run_folder / "batches.csv")),
            losses=_curve(log, "loss"),
            learning_rates=_curve(log, "learning_rate"),
            test_overlap=proof["test_overlap"],
            declared_overlap=tuple(proof["declared_overlap"]),
            heldout_twins=proof.get("heldout_twins"),
            provenance=provenance,
        )
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, OSError) as error:
        raise InputError(
            f"The records of {run_folder} are incomplete ({error}). Run `dvc repro` to make them."
        ) from None


def _start(run: Mapping[str, Any]) -> Start:
    start = run["start"]
    return Start(
        condition=start["condition"],
        step=start["step"],
        seed=start.get("seed", run["seed"]),
        study=start.get("study"),
        repeat=start.get("repeat", False),
        losses=start.get("losses"),
        files=start.get("files"),
        stand_in=start.get("stand_in", False),
    )


def _rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def _curve(log: Sequence[Mapping[str, str]], column: str) -> dict[int, float]:
    return {int(row["step"]): float(row[column] or "nan") for row in log}


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested settings by dotted key."""
    for key, value in settings.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
