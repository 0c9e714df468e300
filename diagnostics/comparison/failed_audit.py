"""What stands in place of the results when the audit has failed."""

from html import escape
from pathlib import Path

from diagnostics.comparison.audit import Audit, grouped
from shadows_core.atomic import atomic_file
from shadows_core.errors import InputError

_HEADLINE = "The control audit FAILED, so nothing was compared."

_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>The audit failed</title>
<body style="font: 17px/1.5 system-ui, sans-serif; max-width: 50em; margin: 3em auto">
<h1 style="background: #a4161a; color: white; padding: .6em">{headline}</h1>
<p>A difference between these runs could have another cause than the declared one.</p>
<ul>{breaches}</ul>
<p>The whole audit is in audit.json, and the runs' own numbers are in tables/.</p>
</body></html>
"""


def refusal(audit: Audit, path: Path) -> InputError:
    """The error that names every breach. `path` is that of audit.json."""
    breaches = "".join(f"\n  - {line}" for line in grouped(audit.breaches))
    return InputError(f"{_HEADLINE}{breaches}\nThe whole audit is in {path}.")


def write_failure_page(audit: Audit, path: Path) -> None:
    breaches = "".join(f"<li>{escape(line)}</li>" for line in grouped(audit.breaches))
    with atomic_file(path) as scratch:
        scratch.write_text(_PAGE.format(headline=_HEADLINE, breaches=breaches), encoding="utf-8")
