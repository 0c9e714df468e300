"""The checks of the audit. Each yields the name of a check that fails, and why it does."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from diagnostics.comparison.design import Arm
from diagnostics.comparison.run_record import RunRecord

#: Every check, with what it holds to be true.
CHECKS = {
    "current": "Each run was made from the study's present settings and data.",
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
    corpus_fingerprint: str


def own_breaches(
    run: RunRecord, wanted: Expected, siblings: Sequence[RunRecord], steps: Mapping[str, set[int]]
) -> Iterator[tuple[str, str]]:
    if (run.condition, run.seed) != (wanted.condition, wanted.seed):
        yield "current", f"its folder holds seed {run.seed} of {run.condition}. {_RERUN}"
    elif run.spec_fingerprint != wanted.spec_fingerprint:
        yield "current", f"it is stale: it was trained under other settings. {_RERUN}"
    elif run.corpus_fingerprint != wanted.corpus_fingerprint or not run.trained_on_corpus:
        yield "current", f"it is stale: its data is not what the settings now give. {_RERUN}"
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


def pair_breaches(run: RunRecord, control: RunRecord, arm: Arm) -> Iterator[tuple[str, str]]:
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
    elif not arm.operations and run.losses == control.losses:
        message = f"its loss is that of {arm.control} at every step, so its settings did nothing."
        yield "intervention", f"{message} Override a setting that this run uses."


def budget_breach(steps: int, tokens: int, control_steps: int, control_tokens: int) -> str | None:
    """Another budget is a breach even when declared: more training would pass for better data."""
    if (steps, tokens) == (control_steps, control_tokens):
        return None
    return (
        f"it has {steps:,} steps and {tokens:,} tokens, but its control has {control_steps:,} and "
        f"{control_tokens:,}. Give it the same budget, or a baseline of its own (compare_to: null)."
    )


def data_breaches(run: RunRecord, control: RunRecord, arm: Arm) -> Iterator[tuple[str, str]]:
    if not _batches_comparable(run, control, arm):
        return
    first, end = arm.window_steps if arm.operations else (0, 0)
    changed = changed_batches(run, control)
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


def notes(
    run: RunRecord, wanted: Expected, control: RunRecord | None, arm: Arm
) -> Iterator[tuple[str, str]]:
    if run.code != wanted.code and run.spec_fingerprint == wanted.spec_fingerprint:
        yield "kept_run", "it was trained by an earlier version of the code, and kept."
    if run.changed_code:
        yield "changed_code", "it was resumed under other code than it began with."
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


def changed_batches(run: RunRecord, control: RunRecord) -> list[int]:
    # Runs of different lengths are the budget's breach.
    pairs = zip(run.batches, control.batches, strict=False)
    return [step for step, (ours, theirs) in enumerate(pairs) if ours != theirs]
