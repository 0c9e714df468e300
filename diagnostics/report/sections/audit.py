"""The audit: its outcome among the findings, and each check with its evidence."""

from collections.abc import Iterator

from diagnostics.report.numbers import counted
from diagnostics.report.page import Block, Bullets, Cell, Row, Table, Text, Tone
from diagnostics.report.view import View
from diagnostics.report.wording import listed
from diagnostics.runs.audit import Audit, grouped
from diagnostics.runs.checks import CHECKS, Status

_TONES: dict[Status, Tone] = {"passed": "good", "failed": "bad", "unknown": "muted"}
_MOST_SHOWN = 8
#: The notes that the first screen names, by kind.
_REMARKS = {
    "kept_run": "Some runs were kept from an earlier version of the code.",
    "declared_overlap": "Some runs trained on test items, by declaration.",
    "shared_trunk": (
        "The seeds of some branches share one trunk, so their intervals leave out the trunk's "
        "own noise."
    ),
    "repeats_trunk": "Some branches read text again that their trunk had read.",
    "unknown_history": "What the released model read before this study is unknown.",
    "not_started": "Some runs were not trained, since the run that they start from diverged.",
}
#: Those that it gives in full.
_IN_FULL = (
    *("imported", "scoring", "identical_checkpoints", "other_start", "shared_start"),
    *("same_scores", "same_run", "studies"),
)


def audit_banner(audit: Audit, view: View) -> Iterator[Text]:
    """Of an audit that allows a comparison."""
    checks = audit.checks
    names = {
        status: [name.replace("_", " ") for name, own in checks.items() if own == status]
        for status in _TONES
    }
    runs = counted(len(audit.runs) + len(audit.imported), "run")
    held = len(names["passed"])
    parts = [
        f"{'All' if held == len(checks) else f'{held} of'} {len(checks)} checks hold for {runs}."
    ]
    if audit.status == "passed" and checks["intervention"] == checks["settings"] == "passed":
        parts.append("Each differs from its control only as declared.")
    if names["unknown"]:
        parts.append(f"Unknown, for want of evidence: {listed(names['unknown'])}.")
    kinds = {note.check for note in audit.notes}
    remarks = [remark for kind, remark in _REMARKS.items() if kind in kinds]
    parts += [*remarks, *["See the audit's notes on the page."] * bool(kinds - {*_IN_FULL})]
    if audit.status == "passed":
        yield Text(" ".join(parts), "fair" if remarks else "good", "Audit passed.")
    else:
        yield Text(" ".join(parts), "fair", "Audit incomplete.")
    for line in grouped(one.note for one in audit.results if one.waived)[:_MOST_SHOWN]:
        yield Text(line, "bad", "Failed, and waived:")
    lines = grouped(note for note in audit.notes if note.check in _IN_FULL)
    yield from (Text(view.in_words(line), "fair") for line in lines[:_MOST_SHOWN])
    if len(lines) > _MOST_SHOWN:
        yield Text(f"The audit has {len(lines) - _MOST_SHOWN} more such notes.", "fair")


def audit_blocks(audit: Audit, view: View) -> Iterator[Block]:
    rows: list[Row] = []
    for check, status in audit.checks.items():
        own = next((r for r in audit.results if (r.check, r.status) == (check, status)), None)
        evidence = Cell(own.detail, detail=own.run) if own else Cell("There is nothing to compare.")
        rows.append([CHECKS[check], Cell("", _TONES[status], badge=status), evidence])
    caption = "A check has passed only if it did so for every run. audit.json has each result."
    yield Table("audit", "The audit", caption, ["Check", "Result", "Evidence"], rows, (0, 1, 2))
    if audit.notes:
        yield Text("These are allowed, and bear on the results.", lead="The audit's notes.")
        yield Bullets([view.in_words(line) for line in grouped(audit.notes)])
