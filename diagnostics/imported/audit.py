"""The audit of imported runs. A check that their files cannot settle is unknown, never passed."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, TypeAlias

from diagnostics.comparison.audit import AUDIT
from diagnostics.imported.manifest import CHECKS
from diagnostics.imported.record import ImportedRecord
from diagnostics.imported.settings import MODEL, NAMED, may_differ
from diagnostics.names import first_few

Status: TypeAlias = Literal["passed", "failed", "unknown"]
_Outcome: TypeAlias = tuple[Status, str]

#: Scores that differ in these cannot be compared. Any other difference is only noted.
_DECISIVE = ("shots", "version", "limit", "items", "chat template")
_TOKENS_WITHIN = 0.01


@dataclass(frozen=True)
class Finding:
    check: str
    #: Empty if it is about all runs.
    run: str
    status: Status
    detail: str
    condition: str = ""
    seed: int | None = None


@dataclass(frozen=True)
class ImportAudit:
    findings: tuple[Finding, ...]
    notes: tuple[str, ...] = ()
    #: Checks that the manifest allows to fail.
    waived: tuple[str, ...] = ()

    @property
    def checks(self) -> dict[str, Status]:
        """A check has passed only if it did so for every run."""
        found: dict[str, set[Status]] = {name: set() for name in CHECKS}
        for finding in self.findings:
            found[finding.check].add(finding.status)
        return {
            name: "failed" if "failed" in own else "passed" if own == {"passed"} else "unknown"
            for name, own in found.items()
        }

    @property
    def status(self) -> Status:
        """Passed if no check failed and the runs' data is proven. Some checks may be unknown."""
        checks = self.checks
        if "failed" in checks.values():
            return "failed"
        return "passed" if checks["batches"] == checks["intervention"] == "passed" else "unknown"

    @property
    def breaches(self) -> list[Finding]:
        return [f for f in self.findings if f.status == "failed" and f.check not in self.waived]

    def write(self, path: Path) -> None:
        """In the format of a study's audit, with null for what is unknown."""
        held = {"passed": True, "failed": False, "unknown": None}
        breaches = [
            {"check": f.check, "condition": f.condition, "seed": f.seed or 0, "message": f.detail}
            for f in self.findings
            if f.status == "failed"
        ]
        content = {
            "passed": held[self.status],
            "status": self.status,
            "checks": {name: held[status] for name, status in self.checks.items()},
            **{"breaches": breaches, "notes": [], "runs": []},
            **{"findings": self.findings, "waived": self.waived},
        }
        AUDIT.write(path, content)


def audit_imported(
    records: Sequence[ImportedRecord],
    controls: Mapping[str, str | None],
    paired: bool = True,
    waived: Sequence[str] = (),
) -> ImportAudit:
    """`controls` has the control of each condition; a run's has its factors and its seed."""
    findings, notes = _scoring(records)
    for index, own in enumerate(records):
        run = own.run
        outcomes = {"batches": _batches(own), "independent_seeds": _seeds(own, records[:index])}
        outcomes["test_items"] = _test_items(own)
        if control := controls.get(run.condition):
            others = [
                r for r in records if (r.run.condition, r.run.factors) == (control, run.factors)
            ]
            twin = next((r for r in others if paired and r.run.seed == run.seed), None)
            outcomes |= _against(own, twin, twin or next(iter(others), None))
            if own.values and any(other.values == own.values for other in others):
                notes.append(f"{run.name} has the very scores of its control. Check their paths.")
        findings += [
            Finding(check, run.name, *outcome, run.condition, run.seed)
            for check, outcome in outcomes.items()
        ]
    return ImportAudit(tuple(findings), tuple(notes), tuple(waived))


def _scoring(records: Sequence[ImportedRecord]) -> tuple[list[Finding], list[str]]:
    files: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    unstated = {}
    for file, task, settings in (each for record in records for each in record.scoring):
        for name, value in settings.items():
            files[name, task].setdefault(value, file)
        if lacking := [name for name in ("shots", "limit") if name not in settings]:
            unstated[file] = f"{file} does not state the {lacking[0]} of {task}."
    differing: dict[str, list[str]] = defaultdict(list)
    for (name, task), values in files.items():
        if len(values) > 1:
            (a, first), (b, second), *_ = values.items()
            differing[name].append(f"{task} has {name} {a} in {first}, but {b} in {second}")
    said = {
        name: own[0] + (f"; so do {len(own) - 1:,} more tasks." if own[1:] else ".")
        for name, own in differing.items()
    }
    remedy = "Score them alike, or keep only the other tasks with `metrics`."
    outcomes: list[_Outcome] = [("failed", f"{said[n]} {remedy}") for n in said if n in _DECISIVE]
    if not outcomes and (
        unstated or any(not r.scoring and r.scored_by_study is None for r in records)
    ):
        outcomes = [("unknown", next(iter(unstated.values()), "Not every run has result files."))]
    tasks = len({task for _, task in files})
    agreed = f"The files agree on all {tasks:,} tasks." if tasks else "The study scored them all."
    outcomes = outcomes or [("passed", agreed)]
    notes = [f"Not scored alike: {text}" for name, text in said.items() if name not in _DECISIVE]
    return [Finding("scoring", "", *outcome) for outcome in outcomes], notes


def _seeds(own: ImportedRecord, earlier: Sequence[ImportedRecord]) -> _Outcome:
    cell = (own.run.condition, own.run.factors)
    for other in (r for r in earlier if (r.run.condition, r.run.factors) == cell):
        # A few coarse scores can agree by chance, and a few rows of a file cannot tell.
        same_files = own.scoring and own.scoring == other.scoring
        if own.values == other.values and (len(own.values) > 9 or same_files):
            return "failed", f"It has the very scores of seed {other.run.seed}. Check its paths."
    if not own.values:
        return "unknown", "It has no scores."
    return "passed", "No other seed has its scores."


def _batches(own: ImportedRecord) -> _Outcome:
    if own.batches is None or own.corpus_batches is None:
        return "unknown", "That needs its `batches` and `corpus`."
    if wrong := _differing(own.batches, own.corpus_batches):
        return "failed", (
            f"{len(wrong):,} of its {len(own.batches):,} batches are not those of "
            f"{own.run.corpus}, from step {wrong[0]:,} on. Train with the corpus's batch size, and "
            "with no shuffling."
        )
    if len(own.batches) != len(own.corpus_batches):
        return "failed", (
            f"It records {len(own.batches):,} batches, and {own.run.corpus} has "
            f"{len(own.corpus_batches):,}. Train for that many steps."
        )
    return "passed", f"All {len(own.batches):,} batches are those of its corpus."


def _test_items(own: ImportedRecord) -> _Outcome:
    if not own.test_overlap or _batches(own)[0] != "passed":
        return "unknown", "That needs its `batches`, and a `corpus` that a study searched."
    for name, documents in own.test_overlap.items():
        if documents and name not in own.declared_overlap:
            detail = f"{documents:,} documents of its corpus overlap the test items of {name}."
            return "failed", f"{detail} Drop or declare them, under the study's `decontamination`."
    tasks = {*(task for _, task, _ in own.scoring), *(own.scored_by_study or ())}
    if unsearched := sorted(tasks - own.test_overlap.keys()):
        names = first_few(unsearched, 8)
        return "unknown", f"Its corpus was not searched for the items of {names}."
    if kept := [name for name, documents in own.test_overlap.items() if documents]:
        return "passed", f"By declaration, its corpus has test items of {first_few(kept, 8)}."
    return "passed", f"Its corpus has no test items of {first_few(sorted(own.test_overlap), 8)}."


def _against(
    own: ImportedRecord, twin: ImportedRecord | None, other: ImportedRecord | None
) -> dict[str, _Outcome]:
    """`twin` is the control's run of the same seed, and `other` that or any run of the control."""
    checks: dict[str, Callable[[ImportedRecord, ImportedRecord], _Outcome]] = {
        "budget": _budget,
        "learning_rate": _learning_rate,
        "model": _same("model", "a checkpoint"),
        "tokenizer": _same("tokenizer", "a checkpoint with a tokenizer.json"),
        "initial_weights": _same("initial_weights", "a checkpoint of step 0"),
        "intervention": _intervention,
        "settings": partial(_settings, same_seed=twin is not None),
    }
    outcomes: dict[str, _Outcome] = {}
    for name, check in checks.items():
        control = twin if name in ("initial_weights", "intervention") else other
        alone: _Outcome = ("unknown", "No run of its control is paired with it.")
        outcomes[name] = check(own, control) if control else alone
    return outcomes


def _same(field: str, needs: str) -> Callable[[ImportedRecord, ImportedRecord], _Outcome]:
    def check(own: ImportedRecord, control: ImportedRecord) -> _Outcome:
        ours, theirs = getattr(own, field), getattr(control, field)
        if ours is None or theirs is None:
            return "unknown", f"That needs {needs} of both runs."
        if ours == theirs:
            return "passed", "As in its control."
        remedy = " If so meant, set `unpaired: true`." if field == "initial_weights" else ""
        return (
            "failed",
            f"It differs from {control.run.name} in its {field.replace('_', ' ')}.{remedy}",
        )

    return check


def _settings(own: ImportedRecord, control: ImportedRecord, same_seed: bool) -> _Outcome:
    """A model's config.json can fail it, and only the trainer's settings can pass it."""
    kinds = [kind for kind in own.settings if kind in control.settings]
    declared, one_sided = (*own.run.declared, *control.run.declared), []
    for kind in kinds:
        ours, theirs = own.settings[kind], control.settings[kind]
        keys = [key for key in {**ours, **theirs} if ours.get(key) != theirs.get(key)]
        keys = [key for key in keys if not may_differ(key, declared, same_seed)]
        # What a library writes out in full has other keys in its other versions.
        if wrong := [key for key in keys if kind == NAMED or (key in ours and key in theirs)]:
            a, b = (side.get(wrong[0], "not set")[:80] for side in (ours, theirs))
            return "failed", (
                f"In its {kind}, {wrong[0]} is {a}, but {b} in {control.run.name}. If so meant, "
                f"give the run `declared: [{', '.join(wrong[:10])}]`."
            )
        one_sided += keys
    if not set(kinds) - {MODEL}:
        return "unknown", "That needs `settings` of both runs, or their training_args.bin."
    if one_sided:
        return "unknown", f"Only one of the two runs states {first_few(one_sided, 8)}."
    apart = f", apart from {first_few(declared, 8)} as declared" if declared else ""
    return "passed", f"Its {' and '.join(kinds)} agree with its control's{apart}."


def _budget(own: ImportedRecord, control: ImportedRecord) -> _Outcome:
    pair = (own, control)
    steps = [len(r.batches) if r.batches else r.planned_steps for r in pair]
    tokens = [r.run.tokens for r in pair]
    for unit, (ours, theirs), within in (("steps", steps, 0.0), ("tokens", tokens, _TOKENS_WITHIN)):
        if ours and theirs and not math.isclose(ours, theirs, rel_tol=within):
            return "failed", f"It has {ours:,.0f} {unit}, and {control.run.name} has {theirs:,.0f}."
    # Batches that are equal somewhere have one shape.
    if own.batches and control.batches and set(own.batches) & set(control.batches):
        return "passed", f"Both consumed {len(own.batches):,} batches of one shape."
    if all(steps):
        return "unknown", f"Both have {steps[0]:,} steps, but no file shows the tokens of a step."
    return "unknown", "That needs `batches` of both runs."


def _learning_rate(own: ImportedRecord, control: ImportedRecord) -> _Outcome:
    ours, theirs = own.learning_rates, control.learning_rates
    if not (steps := sorted(ours.keys() & theirs.keys())):
        return (
            "unknown",
            "That needs `logs` of both runs, with the learning rate at the same steps.",
        )
    for step in steps:
        if not math.isclose(ours[step], theirs[step], rel_tol=1e-4, abs_tol=1e-12):
            detail = f"It is {ours[step]:g} at step {step:,}, and {theirs[step]:g}"
            return "failed", f"{detail} in {control.run.name}."
    return "passed", f"Equal at {len(steps):,} steps."


def _intervention(own: ImportedRecord, control: ImportedRecord) -> _Outcome:
    if own.batches is None or control.batches is None:
        return "unknown", "That needs `batches` of both runs."
    changed, name = _differing(own.batches, control.batches), control.run.name
    if not changed and own.run.declared and not own.run.window:
        return "passed", f"It consumed the batches of {name}, under the settings that it declares."
    if not changed:
        return "failed", f"It consumed the very batches of {name}."
    if own.run.window:
        if outside := [step for step in changed if step not in range(*own.run.window)]:
            detail = f"{len(outside):,} batches outside its window are not those of {name}"
            return "failed", f"{detail}, from step {outside[0]:,} on."
    elif _batches(own)[0] != "passed" or _batches(control)[0] != "passed":
        return "unknown", "That needs its `window`, or the proven `corpus` of both runs."
    return (
        "passed",
        f"{len(changed):,} batches differ, from step {changed[0]:,} to {changed[-1]:,}.",
    )


def _differing(ours: Sequence[str], theirs: Sequence[str]) -> list[int]:
    return [step for step, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b]
