"""A study's results, and whether they are those of its present settings."""

from pathlib import Path
from typing import TYPE_CHECKING

from diagnostics.runs.audit import Audit, require_passed
from pipeline.config.params import load_study
from pipeline.execution.graph import outdated, read_graph
from pipeline.layout import Layout, Run
from pipeline.stages.resolve import resolve
from pipeline.stages.specs import expected
from shadows_core.errors import InputError, nearest
from shadows_core.formats import PROOF

if TYPE_CHECKING:
    from diagnostics.effects.verdicts import Verdict


def why_stale(layout: Layout) -> str | None:
    """A warning, unless the tables are what running the study now would give."""
    try:
        nodes = read_graph(layout, resolve(load_study(layout)).specs)
    except InputError as error:
        return f"These results may be OUT OF DATE, as the study cannot be checked. {error}"
    stale = outdated(nodes, ["compare"])
    if not stale:
        return None
    causes = [f"{n.name}: {n.reason}" for n in stale if not n.only_follows]
    return (
        "These results are OUT OF DATE: they are older than the study's settings, files or code "
        f"({'; '.join(causes[:3])}). Run the study again; `shadows plan` lists what is left."
    )


def why_corpus_is_stale(layout: Layout, run: Run) -> str | None:
    """A message, unless the run's corpus was built under the study's present settings."""
    with layout.entered():
        study = load_study(layout)
        wanted = expected(study, "corpus", run).fingerprint if run in study.runs else None
    if PROOF.read(layout.proof(run) / "proof.json")["spec_fingerprint"] == wanted:
        return None
    remedy = f"Run `dvc repro corpus@{run}`." if wanted else "The study no longer has that run."
    return f"The corpus of {run} is OUT OF DATE: it was built under other settings. {remedy}"


def table_path(layout: Layout, name: str) -> Path:
    """The file of a table of results, which is refused after a failed audit."""
    require_passed(Audit.read(layout.results / "audit.json"), layout.results)
    paths = {path.stem: path for path in sorted(layout.tables.glob("*.csv"))}
    if (name := name.removesuffix(".csv")) not in paths:
        raise InputError(
            f'There is no table "{name}".{nearest(name, paths)} The tables are {", ".join(paths)}.'
        )
    return paths[name]


def verdicts_of(layout: Layout) -> "list[Verdict]":
    from diagnostics.effects.result import records
    from diagnostics.effects.verdicts import Verdict
    from diagnostics.runs.csv_files import read_csv

    return records(read_csv(table_path(layout, "verdicts")), Verdict)


def summarise(layout: Layout, full: bool) -> None:
    from diagnostics.report.summary import Settings, print_summary
    from diagnostics.runs.csv_files import read_tables
    from pipeline.execution.estimate import price_of_runs
    from pipeline.stages.report import specify

    audit, stale = Audit.read(layout.results / "audit.json"), why_stale(layout)
    if stale:
        print(f"Warning: {stale}\n")
    require_passed(audit, layout.results)
    settings = Settings()
    if not stale:
        study = load_study(layout)
        spec = specify(study)
        settings = Settings(
            tuned=spec.settings["tuned"],
            pretrained=bool(study.model.pretrained),
            descriptions=spec.descriptions,
            seconds=price_of_runs(study),
            labels=spec.labels,
            design=spec.design,
            explained=spec.explained,
        )
    tables = read_tables(layout.tables)
    print_summary(tables, audit, layout.results / "report.html", settings, full)
    if stale:  # again, since the first has scrolled away
        print(f"\nWarning: {stale}")
