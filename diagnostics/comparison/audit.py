"""The audit: each run differs from its control in what it declared, and in nothing else."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from diagnostics.comparison.design import Arm
from diagnostics.comparison.run_record import RunRecord
from shadows_core.formats import Format
from shadows_core.schema import parse, plain

AUDIT = Format("benchmark-shadows-audit", 1)

#: Every check, with what it holds to be true.
CHECKS = {
    "current": "Each run was made under the study's present settings.",
    "complete": "Each run took all its steps, and each checkpoint has its spectra and scores.",
    "independent_seeds": "No two seeds of a condition are the same run.",
    "test_items": "No test item entered training undeclared.",
    "initial_weights": "Each run starts from its control's weights.",
    "tokenizer": "Each run has its control's tokenizer.",
    "budget": "Each run has its control's number of steps and tokens.",
    "settings": "No setting differs from the control's undeclared.",
    "batches": "Outside its window, each run consumed the very batches of its control.",
    "intervention": "Each intervention changed something.",
}

_RERUN = "Run `dvc repro`; if that trains nothing, delete the run's folder first."
_BATCH_SHAPE = {"batch_size", "sequence_length"}


@dataclass(frozen=True)
class Expected:
    """What today's configuration and code would give a run."""

    condition: str
    seed: int
    spec_fingerprint: str
    code: str


@dataclass(frozen=True)
class Finding:
    check: str
    condition: str
    seed: int
    message: str


@dataclass(frozen=True)
class AuditedRun:
    """The record of a run, for whoever reproduces it."""

    condition: str
    seed: int
    steps: int
    tokens: int
    parameters: int
    spec_fingerprint: str
    code: str
    hashes: dict[str, str]
    #: The steps at which its batch is not the control's. None for a baseline.
    changed_batches: int | None
    resumed_from: tuple[int, ...]
    hardware: dict[str, Any]
    versions: dict[str, Any]


@dataclass(frozen=True)
class Audit:
    breaches: tuple[Finding, ...]
    #: What is allowed, and what a reader should still know.
    notes: tuple[Finding, ...]
    runs: tuple[AuditedRun, ...]

    @property
    def passed(self) -> bool:
        return not self.breaches

    def write(self, path: Path) -> None:
        checks = {name: all(b.check != name for b in self.breaches) for name in CHECKS}
        AUDIT.write(path, {"passed": self.passed, "checks": checks, **plain(self)})

    @classmethod
    def read(cls, path: Path) -> "Audit":
        content = AUDIT.read(path)
        return parse(cls, {key: content.get(key) for key in ("breaches", "notes", "runs")}, "audit")


def audit(
    arms: Sequence[Arm],
    expected: Sequence[Expected],
    records: Mapping[tuple[str, int], RunRecord],
    measured: Mapping[str, Mapping[tuple[str, int], set[int]]],
) -> Audit:
    """Audit the expected runs. `measured` has, for each table, the steps it holds of each run."""
    by_name = {arm.name: arm for arm in arms}
    breaches: list[Finding] = []
    notes: list[Finding] = []
    runs = []
    for wanted in expected:
        key = (wanted.condition, wanted.seed)
        arm, run = by_name[wanted.condition], records[key]
        control = records[arm.control, wanted.seed] if arm.control else None
        siblings = [r for (name, seed), r in records.items() if name == key[0] and seed < key[1]]
        steps = {table: by_run.get(key, set()) for table, by_run in measured.items()}
        found = [*_own_breaches(run, wanted, siblings, steps)]
        if control:
            found += [*_pair_breaches(run, control, arm), *_data_breaches(run, control, arm)]
        breaches += [Finding(check, *key, message) for check, message in found]
        notes += [Finding(check, *key, text) for check, text in _notes(run, wanted, control, arm)]
        runs.append(_audited(run, wanted, control))
    return Audit(tuple(breaches), tuple(notes), tuple(runs))


def grouped(findings: Sequence[Finding]) -> list[str]:
    """One line for each finding, with the seeds that share it."""
    seeds: dict[tuple[str, str], list[str]] = {}
    for finding in findings:
        seeds.setdefault((finding.condition, finding.message), []).append(str(finding.seed))
    return [
        f"{condition}, seed{'s' * (len(own) > 1)} {', '.join(own)}: {message}"
        for (condition, message), own in seeds.items()
    ]


def _own_breaches(
    run: RunRecord, wanted: Expected, siblings: Sequence[RunRecord], steps: Mapping[str, set[int]]
) -> Iterator[tuple[str, str]]:
    if (run.condition, run.seed) != (wanted.condition, wanted.seed):
        yield "current", f"its folder holds seed {run.seed} of {run.condition}. {_RERUN}"
    elif run.spec_fingerprint != wanted.spec_fingerprint:
        yield "current", f"it is stale: it was trained under other settings. {_RERUN}"
    if len(run.batches) != run.steps:
        yield "complete", f"it records {len(run.batches)} batches for {run.steps} steps. {_RERUN}"
    for table, found in steps.items():
        if odd := sorted(found ^ set(run.checkpoints)):
            yield "complete", f"its {table} and checkpoints disagree at step {odd[0]}. {_RERUN}"
    for other in siblings:
        if other.hashes == run.hashes:
            message = f"it has the initial weights and batches of seed {other.seed}"
            yield "independent_seeds", f"{message}, and so is no further evidence. Drop one."
    for benchmark, documents in sorted(run.test_overlap.items()):
        if documents and benchmark not in run.declared_overlap:
            message = f"{documents} of its documents overlap the test items of {benchmark}"
            yield "test_items", f"{message}. Drop them or declare them, under `decontamination`."


def _pair_breaches(run: RunRecord, control: RunRecord, arm: Arm) -> Iterator[tuple[str, str]]:
    if run.hashes["initial_weights"] != control.hashes["initial_weights"]:
        yield "initial_weights", f"it starts from other weights than {arm.control}. {_RERUN}"
    if run.hashes["tokenizer"] != control.hashes["tokenizer"]:
        yield "tokenizer", f"it has another tokenizer than {arm.control}. {_RERUN}"
    if message := budget_breach(run.steps, run.tokens, control.steps, control.tokens):
        yield "budget", message
    for key in _changed_settings(run, control):
        if not _is_declared(key, arm):
            ours, theirs = run.settings.get(key), control.settings.get(key)
            message = f"{key} is {ours}, but {theirs} in {arm.control}, and this is undeclared."
            yield "settings", f"{message} {_RERUN}"
    # With operations as well, it is they that have to have done something.
    if not arm.operations and not any(
        _is_declared(k, arm) for k in _changed_settings(run, control)
    ):
        message = f"it has the data and the settings of {arm.control}."
        yield "intervention", f"{message} Give it `data`, or other values in `training`."


def budget_breach(steps: int, tokens: int, control_steps: int, control_tokens: int) -> str | None:
    """Another budget is a breach even when declared: more training would pass for better data."""
    if (steps, tokens) == (control_steps, control_tokens):
        return None
    return (
        f"it has {steps:,} steps and {tokens:,} tokens, but its control has {control_steps:,} and "
        f"{control_tokens:,}. Give it the same budget, or a baseline of its own (compare_to: null)."
    )


def _data_breaches(run: RunRecord, control: RunRecord, arm: Arm) -> Iterator[tuple[str, str]]:
    if not _batches_comparable(run, control, arm):
        return
    first, end = arm.window_steps if arm.operations else (0, 0)
    changed = _changed_batches(run, control)
    same_in_all = run.hashes["batches"] == control.hashes["batches"]
    if outside := [step for step in changed if not first <= step < end]:
        where = " outside its window" if arm.operations else ""
        message = f"{len(outside)} batches{where} are not those of {arm.control}"
        yield "batches", f"{message}, from step {outside[0]} on. {_RERUN}"
    elif not arm.operations and not same_in_all:
        yield "batches", f"its batches are not those of {arm.control}. {_RERUN}"
    if arm.operations and (same_in_all or len(changed) == len(outside)):
        message = f"{', '.join(arm.operations)} changed none of the batches of {arm.control}."
        yield "intervention", f"{message} Make the operation stronger, or drop the condition."


def _notes(
    run: RunRecord, wanted: Expected, control: RunRecord | None, arm: Arm
) -> Iterator[tuple[str, str]]:
    if run.code != wanted.code and run.spec_fingerprint == wanted.spec_fingerprint:
        yield "kept_run", "it was trained by an earlier version of the code, and kept."
    for benchmark in run.declared_overlap:
        if documents := run.test_overlap.get(benchmark):
            message = f"by declaration, {documents} of its documents overlap the test items"
            yield "declared_overlap", f"{message} of {benchmark}."
    if control:
        for name in ("code", "hardware", "versions"):
            if getattr(run, name) != getattr(control, name):
                yield name, f"it differs from {arm.control} in its {name}."
        if not _batches_comparable(run, control, arm):
            yield "batch_shape", "its batches have another shape, so they could not be compared."


def _changed_settings(run: RunRecord, control: RunRecord) -> list[str]:
    keys = sorted(run.settings.keys() | control.settings.keys())
    return [key for key in keys if run.settings.get(key) != control.settings.get(key)]


def _is_declared(key: str, arm: Arm) -> bool:
    return any(f"{key}.".startswith(f"training.{name}.") for name in arm.declared)


def _batches_comparable(run: RunRecord, control: RunRecord, arm: Arm) -> bool:
    reshaped = {f"training.{name}" for name in _BATCH_SHAPE & set(arm.declared)}
    return not reshaped & set(_changed_settings(run, control))


def _changed_batches(run: RunRecord, control: RunRecord) -> list[int]:
    # Runs of different lengths are the budget's breach.
    pairs = zip(run.batches, control.batches, strict=False)
    return [step for step, (ours, theirs) in enumerate(pairs) if ours != theirs]


def _audited(run: RunRecord, wanted: Expected, control: RunRecord | None) -> AuditedRun:
    return AuditedRun(
        condition=wanted.condition,
        seed=wanted.seed,
        steps=run.steps,
        tokens=run.tokens,
        parameters=run.parameters,
        spec_fingerprint=run.spec_fingerprint,
        code=run.code,
        hashes=run.hashes,
        changed_batches=len(_changed_batches(run, control)) if control else None,
        resumed_from=run.resumed_from,
        hardware=run.hardware,
        versions=run.versions,
    )
