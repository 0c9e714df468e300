"""The paper's Table 2: imported scores, benchmark by model."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from diagnostics.benchmarks.lmms_eval import Imported
from diagnostics.comparison.csv_files import write_csv
from diagnostics.report.inspect_sections.view import View
from diagnostics.report.numbers import ABSENT, count, number
from diagnostics.report.page import Cell, Row, Section, Table
from diagnostics.weights.inspection import Inspection


def write_scores(scores: Sequence[Imported], path: Path) -> None:
    """With no scores, those of an earlier call go, as they belong to another page."""
    if scores:
        write_csv(pd.DataFrame(map(vars, scores), dtype=object), path)
    else:
        path.unlink(missing_ok=True)


def scores_section(inspection: Inspection, scores: Sequence[Imported]) -> Section:
    view = View(inspection)
    found: dict[tuple[str, str], dict[str, Imported]] = {}
    for score in scores:
        found.setdefault((score.benchmark, score.metric), {})[score.model] = score
    rows: list[Row] = []
    for (benchmark, metric), by_model in sorted(found.items()):
        lower = any(score.higher_is_better is False for score in by_model.values())
        head = Cell(benchmark, detail=metric + ", lower is better" * lower)
        rows.append([head, *(_cell(by_model.get(name)) for name in view.names)])
    caption = (
        "As lmms-eval gave them, each on its task's own scale, with the standard error where it "
        "gave one. Yellow marks a score on only a part of the task."
    )
    header = ["Benchmark", *view.names.values()]
    table = Table("scores", "Scores by benchmark (the paper's Table 2)", caption, header, rows)
    return Section("imported", "Scores", [table])


def _cell(score: Imported | None) -> Cell:
    if score is None:
        return Cell(ABSENT)
    partial = (score.items or 0) < (score.of_items or 0)
    details = [f"± {number(score.stderr, 2)}"] * (score.stderr is not None)
    details += [f"{count(score.items)} of {count(score.of_items)} items"] * partial
    return Cell(number(score.value, 4), "fair" if partial else "", "\n".join(details))
