"""The audit: each run differs from its control in what it declared, and in nothing else."""

import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from html import escape
from pathlib import Path
from typing import Any

from diagnostics.runs.checks import CHECKS, OF_ANY_RUN, Outcome, Status, worst_first
from diagnostics.runs.checks.control import RunPair, pair_checks, pair_notes
from diagnostics.runs.checks.copies import steps_left_out
from diagnostics.runs.checks.run import run_checks, run_notes
from diagnostics.runs.checks.scoring import scoring_check
from diagnostics.runs.design import Declaration
from diagnostics.runs.record import RunRecord
from shadows_core.atomic import atomic_file
from shadows_core.errors import InputError
from shadows_core.formats import Format
from shadows_core.schema import parse, plain

AUDIT = Format("benchmark-shadows-audit", 1)
_IN_JSON: dict[Status, bool | None] = {"passed": True, "failed": False, "unknown": None}


@dataclass(frozen=True)
class CheckResult:
    """A row of audit.csv."""

    check: str
    #: Empty if it is about all runs of a contrast.
    run: str
    status: Status
    detail: str
    condition: str = ""
    seed: int | None = None
    #: It failed, and an imported condition allows that.
    waived: bool = False

    @property
    def note(self) -> "Note":
        return Note(self.check, self.condition, self.seed, self.detail)


@dataclass(frozen=True)
class Note:
    #: The kind of note.
    check: str
    condition: str
    seed: int | None
    message: str


@dataclass(frozen=True)
class AuditedRun:
    """The record of a study's own run, for whoever reproduces it."""

    condition: str
    seed: int
    steps: int
    tokens: int
    parameters: int
    spec_fingerprint: str
    code: str
    hashes: dict[str, str]
    #: At how many steps its batch is not the control's. None for a baseline.
    changed_batches: int | None
    resumed_from: tuple[int, ...]
    hardware: dict[str, Any]
    versions: dict[str, Any]
    #: The step at which its loss stopped being finite, and its training ended.
    diverged_at: int | None = None
    #: The release and the fingerprint of the source that trained it. `code` is its numerics'.
    source: str = ""
    #: For a branch, the step of its trunk at which it began.
    first_step: int = 0


@dataclass(frozen=True)
class Audit:
    results: tuple[CheckResult, ...]
    #: What is allowed, and what a reader should still know.
    notes: tuple[Note, ...]
    runs: tuple[AuditedRun, ...]
    #: The condition and seed of each run that another trainer made. `runs` has none of them.
    imported: tuple[tuple[str, int], ...] = ()
    #: The condition, seed and step of each checkpoint that is not compared.
    left_out: tuple[tuple[str, int, int], ...] = ()

    @property
    def checks(self) -> dict[str, Status]:
        """Each has passed only if it did so for every run. With nothing to compare, it has not."""
        found: dict[str, set[Status]] = {name: set() for name in CHECKS}
        for one in self.results:
            found[one.check].add(one.status)
        return {
            name: min(own, key=worst_first) if own else "unknown"
            for name, own in found.items()
            if own or name in OF_ANY_RUN
        }

    @property
    def breaches(self) -> list[CheckResult]:
        return [one for one in self.results if one.status == "failed" and not one.waived]

    @property
    def passed(self) -> bool:
        """The runs may be compared: no check has failed, unless it is waived."""
        return not self.breaches

    @property
    def status(self) -> Status:
        """Unknown while a check is waived, or the data of a run is not proven."""
        is_open = any(
            one.waived or (one.status == "unknown" and one.check in ("batches", "intervention"))
            for one in self.results
        )
        return "failed" if self.breaches else "unknown" if is_open else "passed"

    @property
    def outcome(self) -> bool | None:
        """The status as JSON has it."""
        return _IN_JSON[self.status]

    def write(self, path: Path) -> None:
        own = plain(self)
        summary = {
            "passed": self.outcome,
            "status": self.status,
            "checks": {name: _IN_JSON[status] for name, status in self.checks.items()},
            "breaches": [one.note for one in self.breaches],
        }
        AUDIT.write(path, {**summary, "findings": own.pop("results"), **own})

    @classmethod
    def read(cls, path: Path) -> "Audit":
        content = AUDIT.read(path)
        known = {field.name: content[field.name] for field in fields(cls) if field.name in content}
        return parse(cls, known | {"results": list(_stored_results(content))}, "audit")


def _stored_results(content: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Up to release 0.2.0, an import listed its waivers apart, and a study only what went wrong."""
    if "findings" in content:
        for one in content["findings"]:
            is_waived = one["status"] == "failed" and one["check"] in content.get("waived", ())
            yield {"waived": is_waived, **one}
        return
    for check, held in content["checks"].items():
        if held:
            yield {"check": check, "run": "", "status": "passed", "detail": "It held for each run."}
    for status, key in (("failed", "breaches"), ("unknown", "unknown")):
        for one in content.get(key, ()):
            detail = one["message"].removeprefix("It failed, and is waived. ")
            is_waived = detail != one["message"]
            yield {
                **{name: one[name] for name in ("check", "condition", "seed")},
                "run": f"{one['condition']}, seed {one['seed']}",
                **{"status": "failed" if is_waived else status, "detail": detail},
                "waived": is_waived,
            }


def audit(
    design: Sequence[Declaration],
    records: Sequence[RunRecord],
    pairs: Sequence[Declaration] = (),
    notes: Sequence[Note] = (),
) -> Audit:
    """`pairs` are further contrasts, which are held to the same checks as a run and its control.

    `notes` are those of the reader of the runs.
    """
    by_name = {declaration.name: declaration for declaration in design}
    contrasts = [one for one in (*design, *pairs) if one.control]
    seeds: dict[str, dict[int, RunRecord]] = defaultdict(dict)
    for run in records:
        seeds[run.condition][run.seed] = run
    results, noted = _scoring(by_name, contrasts, records)
    runs, left_out = list[AuditedRun](), []
    for run in records:
        own = by_name[run.condition]
        siblings = [other for seed, other in seeds[own.name].items() if seed < run.seed]
        start = run.provenance and run.provenance.start
        trunk = seeds[start.condition].get(start.seed) if start and not start.study else None
        results += _results(run_checks(run, siblings, trunk), [own], run)
        remarks, changed = [*run_notes(run, siblings, own.control is None)], None
        left_out += [(*run.key, step) for step in sorted(steps_left_out(run, siblings))]
        others = [(one, by_name[str(one.control)]) for one in contrasts if one.name == own.name]
        paired = {one.name: seeds[one.name] for _, one in others if not one.unpaired}
        has_twin = not own.unpaired and any(run.seed in theirs for theirs in paired.values())
        for against, other in others:
            theirs = {} if own.unpaired else paired.get(other.name, {})
            twin = theirs.get(run.seed)
            if has_twin and not twin and len(theirs.keys() & seeds[own.name].keys()) > 1:
                continue  # that contrast takes only the seeds that both have
            control = twin or next(iter(seeds[other.name].values()))
            pair = RunPair(run, control, against, twin is not None)
            results += _results(pair_checks(pair), [own, other], run)
            remarks += pair_notes(pair)
            if against is own and twin:
                changed = len(pair.changed_batches)
        noted += [Note(kind, *run.key, message) for kind, message in remarks]
        runs += _audited(run, changed)
    imported = tuple(run.key for run in records if not run.provenance)
    all_notes = tuple(dict.fromkeys([*noted, *notes]))
    return Audit(tuple(results), all_notes, tuple(runs), imported, tuple(left_out))


def _scoring(
    design: Mapping[str, Declaration], contrasts: Sequence[Declaration], runs: Sequence[RunRecord]
) -> tuple[list[CheckResult], list[Note]]:
    """For each contrast, over all cells of a grid, whose interactions set them side by side."""
    bases = {name: one.crossed or name for name, one in design.items()}
    groups = {(bases[one.name], bases[str(one.control)]): one.name for one in reversed(contrasts)}
    compared = {base for group in groups for base in group}
    groups |= {(base, base): name for name, base in bases.items() if base not in compared}
    results, notes = list[CheckResult](), []
    for group, name in reversed(groups.items()):
        own = [run for run in runs if bases[run.condition] in group]
        outcome, remarks = scoring_check(own)
        sides = [design[name], *(one for one in design.values() if bases[one.name] in group)]
        if len(own) > 1 or outcome[0] == "failed":
            results += _results({"scoring": outcome}, sides, None)
        notes += [Note("scoring", "", None, remark) for remark in remarks]
    return results, notes


def _results(
    outcomes: Mapping[str, Outcome | None], sides: Sequence[Declaration], run: RunRecord | None
) -> Iterator[CheckResult]:
    """They are laid to the first of `sides`, and any of those may waive them."""
    for check, outcome in outcomes.items():
        if outcome is None:
            continue
        status, detail = outcome
        is_waived = status == "failed" and any(check in one.waived for one in sides)
        row = next((one for one in sides if one.imported), None)
        if status == "failed" and row and not is_waived:
            waive = f"+conditions.{row.name}.waive=[{','.join([*row.waived, check])}]"
            detail += f" To compare in spite of it, set '{waive}'."
        name, seed = (run.name, run.seed) if run else ("", None)
        yield CheckResult(check, name, status, detail, sides[0].name, seed, is_waived)


def grouped(notes: Iterable[Note]) -> list[str]:
    """One line for each, with the seeds that share it."""
    seeds: dict[tuple[str, str], list[str]] = {}
    for note in notes:
        own = seeds.setdefault((note.condition, note.message), [])
        own += [] if note.seed is None else [str(note.seed)]
    lines = []
    for (condition, message), own in seeds.items():
        who = condition + f", seed{'s' * (len(own) > 1)} {', '.join(own)}" * bool(own)
        lines.append(f"{who}: {message}" if who else message)
    return lines


def _audited(run: RunRecord, changed_batches: int | None) -> Iterator[AuditedRun]:
    if own := run.provenance:
        yield AuditedRun(
            *run.key,
            steps=run.steps or 0,
            tokens=int(run.tokens or 0),
            parameters=own.parameters,
            spec_fingerprint=own.spec_fingerprint,
            code=own.code,
            hashes=dict(run.hashes),
            changed_batches=changed_batches,
            resumed_from=own.resumed_from,
            hardware=own.hardware,
            versions=own.versions,
            diverged_at=run.diverged_at,
            source=own.source,
            first_step=run.first_step,
        )


_HEADLINE = "The control audit FAILED, so nothing was compared."

_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>The audit failed</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<body style="font: 17px/1.5 system-ui, sans-serif; overflow-wrap: anywhere">
<main style="max-width: 50em; margin: 2em auto; padding: 0 12px; print-color-adjust: exact">
<h1 style="background: #a4161a; color: white; padding: .6em; font-size: 1.5em">{headline}</h1>
<p>A difference between these runs could have another cause than the declared one.</p>
<ul>{breaches}</ul>
<p>Mend or drop these conditions and run the study again. The other runs are kept.
The whole audit is in audit.json, and the runs' own numbers are in tables/.</p>
</main></body></html>
"""


def require_passed(audit: Audit, results: Path) -> None:
    """Raise the error that names every breach, if there is one."""
    if not audit.passed:
        breaches = "".join(f"\n  - {line}" for line in _lines(audit))
        raise InputError(f"{_HEADLINE}{breaches}\nThe whole audit is in {results / 'audit.json'}.")


def _lines(audit: Audit) -> list[str]:
    return grouped(breach.note for breach in audit.breaches)


def withdraw_report(audit: Audit, results: Path) -> None:
    """Leave no earlier report that could be taken for this study's."""
    breaches = "".join(f"<li>{escape(line)}</li>" for line in _lines(audit))
    with atomic_file(results / "report.html") as scratch:
        scratch.write_text(_PAGE.format(headline=_HEADLINE, breaches=breaches), encoding="utf-8")
    for name in ("figures", "paper"):
        shutil.rmtree(results / name, ignore_errors=True)
