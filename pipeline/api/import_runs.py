"""`shadows.import_runs`: the tables and report of `compare`, from another trainer's files."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from diagnostics.comparison.config import Direction, FigureFormat, NoiseModel
from diagnostics.comparison.csv_files import write_tables
from diagnostics.comparison.result import Comparison
from diagnostics.imported.audit import ImportAudit, audit_imported
from diagnostics.imported.gather import Gathered, gather_run
from diagnostics.imported.join import TABLES, Joined, join
from diagnostics.imported.manifest import Manifest, parse_manifest, read_manifest
from pipeline.adapters.imported import with_corpus
from pipeline.api.arguments import as_texts, writable_folder
from pipeline.api.compare import compare
from pipeline.api.tables import Names
from shadows_core.errors import InputError
from shadows_core.fingerprint import file_fingerprint


@dataclass(frozen=True, eq=False, repr=False)
class Imported(Comparison):
    """The tables of `compare`, and those that were read. One that no run has files for is empty."""

    scores: pd.DataFrame
    training: pd.DataFrame
    logs: pd.DataFrame
    spectra: pd.DataFrame
    changes: pd.DataFrame
    heads: pd.DataFrame
    concentration: pd.DataFrame
    #: `check, run, status, detail, condition, seed`.
    audit: pd.DataFrame
    #: `run, message`: what was assumed or left out in reading the files.
    notes: pd.DataFrame


def import_runs(
    manifest: str | Path | Mapping[str, Any],
    out: str | Path | None = None,
    *,
    primary: Names = (),
    direction: Mapping[str, Direction] | None = None,
    tolerance: Mapping[str, float] | None = None,
    noise: NoiseModel = "own",
    unpaired: bool = False,
    workers: int | None = None,
    device: str = "auto",
    cache: str | Path | None = None,
    figure_format: FigureFormat = "svg",
    show: bool = False,
) -> Imported:
    """Audit and compare the runs of a manifest, which is a YAML file or its content.

    With `out`, the tables, `audit.json` and `report.html` are written there. A failed audit raises
    `InputError`. `show` prints the findings. The rest are the flags of `shadows import`.
    """
    if isinstance(manifest, Mapping):
        plan = parse_manifest(dict(manifest), Path())
    else:
        plan = read_manifest(manifest)
    plan = dataclasses.replace(
        plan, primary=tuple(as_texts(primary)) or plan.primary, unpaired=unpaired or plan.unpaired
    )
    folder = None if out is None else writable_folder(out)
    runs = [
        gather_run(run, plan.root, Path(cache) if cache else None, plan.keeps, workers, device)
        for run in plan.runs
    ]
    if folder:
        _refuse_overwriting(runs, folder)
    audit = _audit(plan, runs)
    if audit.breaches:
        _withhold(audit, folder)

    joined = join(plan, runs)
    with warnings.catch_warnings(action="ignore" if show else None):  # the findings have them
        comparison = compare(
            joined.measurements,
            plan.control,
            primary=joined.primary,
            exploratory=joined.exploratory,
            direction={**joined.directions, **(direction or {})},
            tolerance=tolerance,
            factor=joined.factors,
            noise=noise,
            unpaired=plan.unpaired,
            items=joined.items,
            figure_format=figure_format,
        )
    notes = [("", note) for note in audit.notes]
    notes += [(run.record.run.name, note) for run in runs for note in run.notes]
    result = Imported(
        **comparison.tables(),
        **joined.tables,
        audit=pd.DataFrame(map(vars, audit.findings)).astype({"seed": "Int64"}),
        notes=pd.DataFrame(notes, columns=["run", "message"]),
    )
    for run, message in () if show else notes:
        warnings.warn(f"{run}: {message}".removeprefix(": "), stacklevel=2)
    if folder or show:
        _report(result, joined, audit, runs, folder, figure_format, show)
    return result


def _audit(plan: Manifest, runs: Sequence[Gathered]) -> ImportAudit:
    records = [with_corpus(run.record, plan.root) for run in runs]
    controls = {run.condition: plan.control for run in plan.runs if run.condition != plan.control}
    return audit_imported(records, controls, not plan.unpaired, plan.waive)


def _outputs(folder: Path) -> list[Path]:
    return [folder / f"{field.name}.csv" for field in dataclasses.fields(Imported)]


def _refuse_overwriting(runs: Sequence[Gathered], folder: Path) -> None:
    outputs = {path.resolve() for path in _outputs(folder)}
    for file in (file for run in runs for file in run.files if file.path.resolve() in outputs):
        raise InputError(f"{file.path} would be overwritten by a result. Choose another --out.")


def _withhold(audit: ImportAudit, folder: Path | None) -> None:
    """An earlier import's results go, since they would pass for those of these files."""
    if folder:
        if (folder / "audit.csv").exists():
            exported = [*folder.glob("figures/*.*"), *folder.glob("paper/*.*")]
            for path in (*_outputs(folder), folder / "report.html", *exported):
                path.unlink(missing_ok=True)
        audit.write(folder / "audit.json")
    lines = [f"  {f.check}{f' ({f.run})' if f.run else ''}: {f.detail}" for f in audit.breaches]
    checks = ", ".join(dict.fromkeys(finding.check for finding in audit.breaches))
    raise InputError(
        "\n".join(["The audit failed, so nothing was compared.", *lines[:10]])
        + f"\nTo compare the runs in spite of it, add `waive: [{checks}]` to the manifest."
    )


def _report(
    result: Imported,
    joined: Joined,
    audit: ImportAudit,
    runs: Sequence[Gathered],
    folder: Path | None,
    figure_format: str,
    show: bool,
) -> None:
    from diagnostics.report import terminal
    from diagnostics.report.import_page import import_page
    from diagnostics.report.publish import publish
    from diagnostics.report.view import views_of

    files = {file.shown: file.path for run in runs for file in run.files}
    sources = [(name, file_fingerprint(path)) for name, path in files.items()]
    page = import_page(views_of(result, joined.controls), result.tables(), audit, sources)
    if folder:
        tables = {n: t for n, t in result.tables().items() if n not in TABLES or len(t.columns)}
        for name in result.tables().keys() - tables.keys():
            if (folder / "audit.csv").exists():  # an earlier import's
                (folder / f"{name}.csv").unlink(missing_ok=True)
        write_tables(tables, folder)
        audit.write(folder / "audit.json")
        publish(page, folder, [figure_format])
    if show:
        terminal.show_sections(page.sections[:1], folder)
