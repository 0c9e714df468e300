"""What stands in place of the results when the audit has failed."""

import shutil
from html import escape
from pathlib import Path

from diagnostics.comparison.audit import Audit, grouped
from shadows_core.atomic import atomic_file
from shadows_core.errors import InputError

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
