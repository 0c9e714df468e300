"""The `report` stage: from the tables and the audit to the page, the figures and the tables."""

import json
import shutil
import subprocess
from dataclasses import dataclass, field
from importlib.metadata import distribution
from pathlib import Path
from typing import TYPE_CHECKING, Any

from diagnostics.effects.config import FigureFormat
from diagnostics.report.study import Origin
from diagnostics.runs.audit import Audit, require_passed, withdraw_report
from diagnostics.runs.design import Declaration, with_runs
from pipeline.config.overrides import read_overrides
from pipeline.config.runs.descriptions import descriptions_of
from pipeline.config.runs.design import design_of
from pipeline.layout import Layout
from pipeline.sweeps import tuned_values
from shadows_core.formats import Format
from shadows_core.schema import added_later, plain

if TYPE_CHECKING:
    from pipeline.config.runs.table import ImportedCondition
    from pipeline.config.study import Study
    from pipeline.stages.job import Job

EXPLAINED = Format("benchmark-shadows-explained", 1)

_SHOWN = ("seeds", "source", "pool", "decontamination", "model", "training", "benchmarks")
_OF_FINE_TUNING = ("instructions", "tuning")


@dataclass(frozen=True)
class Spec:
    design: tuple[Declaration, ...]
    labels: dict[str, str]
    settings: dict[str, Any]
    figure_formats: tuple[FigureFormat, ...]
    descriptions: dict[str, str] = field(default_factory=dict)
    #: What `shadows explain` has found, each with the effect that it was found of.
    explained: tuple[dict[str, Any], ...] = added_later(())


def specify(study: "Study") -> Spec:
    settings = {key: plain(getattr(study, key)) for key in (*_SHOWN, "comparison")}
    settings |= {key: plain(getattr(study, key)) for key in _OF_FINE_TUNING if study.fine_tunes}
    del settings["training"]["save_every"]
    settings["conditions"] = {
        condition.name: {
            "data": plain(condition.data),
            "window": plain(condition.window),
            "training": {
                key: plain(getattr(condition.training, key)) for key in condition.declared
            },
            "compare_to": condition.compare_to,
        }
        for condition in study.table.reported
    }
    imported = study.table.imported
    settings["conditions"] |= {name: _without_defaults(one) for name, one in imported.items()}
    settings |= {"grid": plain(study.grid)} if study.grid else {}
    settings["tuned"] = tuned_values(study)
    labels = {condition.name: condition.label for condition in study.table.reported}
    labels |= {name: condition.label for name, condition in imported.items()}
    formats = study.comparison.figure_formats
    stored = sorted(study.layout.explained.glob("*/*.json"))
    explained = tuple(filter(None, (EXPLAINED.read_if_valid(p, "effect", "where") for p in stored)))
    descriptions = descriptions_of(study.table)
    return Spec(design_of(study.table), labels, settings, formats, descriptions, explained)


def _without_defaults(condition: "ImportedCondition") -> dict[str, Any]:
    runs = [{k: v for k, v in run.items() if v or k == "seed"} for run in plain(condition.runs)]
    own = {key: value for key, value in plain(condition).items() if key not in ("name", "runs")}
    return {"imported": runs, **own}


def execute(spec: Spec, job: "Job") -> None:
    from diagnostics.report.comparison_page import comparison_page
    from diagnostics.report.publish import publish
    from diagnostics.report.study import StudyResults
    from diagnostics.runs.csv_files import read_tables

    results = job.layout.results
    audit = Audit.read(results / "audit.json")
    if not audit.passed:
        withdraw_report(audit, results)
    require_passed(audit, results)
    tables = read_tables(job.layout.tables)
    design = with_runs(spec.design, {run.condition for run in audit.runs})
    origin = origin_of(job.layout)
    known = (spec.labels, spec.settings, spec.descriptions, origin)
    page = comparison_page(StudyResults(tables, audit, design, *known, explained=spec.explained))
    for name in ("figures", "paper"):
        shutil.rmtree(results / name, ignore_errors=True)
    publish(page, results, spec.figure_formats)


def origin_of(layout: Layout) -> Origin:
    # The overrides are given in full, so their own file need not be committed.
    changes = _git(layout.root, "status", "--porcelain", "--", "conf", ":!conf/overrides.yaml")
    commit = _git(layout.root, "rev-parse", "--verify", "--quiet", "HEAD")
    return Origin(_release(), commit, bool(changes), read_overrides(layout.conf))


def _release() -> str:
    package = distribution("benchmark-shadows")
    installed = json.loads(package.read_text("direct_url.json") or "{}")
    commit = installed.get("vcs_info", {}).get("commit_id")
    if installed.get("dir_info", {}).get("editable"):
        commit = _git(Path(__file__).parent, "rev-parse", "--verify", "--quiet", "HEAD")
    return package.version + (f" (commit {commit[:12]})" if commit else "")


def _git(folder: Path, *arguments: str) -> str:
    """Empty where there is no repository, no commit or no Git, as on some compute nodes."""
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", check=False
        )
    except FileNotFoundError:
        return ""
    return done.stdout.strip()
