"""`shadows summary`."""

from pipeline.layout import Layout

_LEGEND = (
    "\nUnder a value: its difference from the control [95% interval]. "
    "*: an exploratory metric. Descriptive: from one seed."
)


def command() -> None:
    """Print the study's Table 1, the held-out scores beside it, and the path of the report."""
    from diagnostics.comparison.audit import Audit
    from diagnostics.comparison.csv_files import read_tables
    from diagnostics.comparison.failed_audit import require_passed
    from diagnostics.comparison.result import Comparison
    from diagnostics.report.page import Text
    from diagnostics.report.sections import table_one
    from diagnostics.report.sections.answer import audit_banner
    from diagnostics.report.terminal import show
    from diagnostics.report.view import views_of

    layout = Layout.find()
    audit = Audit.read(layout.results / "audit.json")
    require_passed(audit, layout.results)
    comparison = Comparison.from_tables(read_tables(layout.tables))
    # The results may be older than the settings, so the conditions are those of the results.
    verdicts = comparison.verdicts
    control_of = dict(zip(verdicts["condition"], verdicts["control"], strict=True))
    controls = {run.condition: control_of.get(run.condition) or None for run in audit.runs}
    for view in views_of(comparison, controls):
        show(table_one.table_one(view), *table_one.companions(view))
    report = layout.results / "report.html"
    where = str(report) if report.is_file() else "not made yet. Run `dvc repro`."
    show(Text(_LEGEND), audit_banner(audit), Text(where, lead="Report:"))
