"""The `report` stage: from the tables and the audit to the page, the figures and the tables."""

import shutil
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from diagnostics.comparison.audit import Audit
from diagnostics.comparison.config import FigureFormat
from diagnostics.comparison.design import Declaration, with_runs
from diagnostics.comparison.failed_audit import require_passed, withdraw_report
from pipeline.adapters.descriptions import descriptions_of
from pipeline.adapters.design import design_of
from pipeline.sweeps import tuned_values
from shadows_core.schema import plain

if TYPE_CHECKING:
    from pipeline.config.run_table import ImportedCondition
    from pipeline.config.study import Study
    from pipeline.job import Job

_SHOWN = ("seeds", "source", "pool", "decontamination", "model", "training", "benchmarks")
_OF_FINE_TUNING = ("instructions", "tuning")


@dataclass(frozen=True)
class Spec:
    design: tuple[Declaration, ...]
    labels: dict[str, str]
    settings: dict[str, Any]
    figure_formats: tuple[FigureFormat, ...]
    descriptions: dict[str, str] = field(default_factory=dict)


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
    return Spec(design_of(study.table), labels, settings, formats, descriptions_of(study.table))


def _without_defaults(condition: "ImportedCondition") -> dict[str, Any]:
    runs = [{k: v for k, v in run.items() if v or k == "seed"} for run in plain(condition.runs)]
    own = {key: value for key, value in plain(condition).items() if key not in ("name", "runs")}
    return {"imported": runs, **own}


def execute(spec: Spec, job: "Job") -> None:
    from diagnostics.comparison.csv_files import read_tables
    from diagnostics.report.comparison_page import comparison_page
    from diagnostics.report.publish import publish
    from diagnostics.report.study import StudyResults
    from pipeline.adapters.origin import origin_of

    results = job.layout.results
    audit = Audit.read(results / "audit.json")
    if not audit.passed:
        withdraw_report(audit, results)
    require_passed(audit, results)
    tables = read_tables(job.layout.tables)
    design = with_runs(spec.design, {run.condition for run in audit.runs})
    origin = origin_of(job.layout)
    page = comparison_page(
        StudyResults(tables, audit, design, spec.labels, spec.settings, spec.descriptions, origin)
    )
    for name in ("figures", "paper"):
        shutil.rmtree(results / name, ignore_errors=True)
    publish(page, results, spec.figure_formats)
