"""The page of `shadows inspect`: the paper's Figures 5 to 12 for any models."""

import dataclasses
from collections.abc import Iterator

from diagnostics.benchmarks.stored_scores import Scores
from diagnostics.report.inspect.changes import changes_section
from diagnostics.report.inspect.left_out import left_out_section
from diagnostics.report.inspect.overview import overview_section
from diagnostics.report.inspect.scores import scores_section
from diagnostics.report.inspect.spectra import spectra_section, vision_section
from diagnostics.report.inspect.stand_outs import stand_outs_section
from diagnostics.report.inspect.view import InspectionView
from diagnostics.report.numbers import counted
from diagnostics.report.page import Block, Page, Table
from diagnostics.weights.inspection import Inspection

#: The columns that a terminal has no room for.
_ONLY_ON_THE_PAGE = (
    "Matrices",
    "Attention",
    "MLP",
    "Short tails",
    "Borderline",
    "Spread over roles",
    "Most changed",
    "From",
    "To",
    "Items",
)
_SHORTER = {"Relative change": "Change", "Spread over layers": "Spread"}


def inspect_page(inspection: Inspection, scores: Scores | None = None) -> Page:
    view, scores = InspectionView(inspection), scores or Scores()
    matrices = f"{len(view.spectra):,} {'matrix' if len(view.spectra) == 1 else 'matrices'}"
    return Page(
        "Weight diagnostics",
        f"{counted(len(inspection.models), 'model')}, {matrices}. "
        "The CSV files beside this page have a row for each.",
        [
            overview_section(view, scores),
            scores_section(view, scores),
            spectra_section(view),
            changes_section(view),
            vision_section(view),
            stand_outs_section(view),
            left_out_section(view),
        ],
    )


def terminal_summary(page: Page) -> Iterator[Block]:
    """The page's summary, with narrower tables."""
    for block in page.sections[0].shown():
        if isinstance(block, Table):
            kept = [at for at, name in enumerate(block.header) if name not in _ONLY_ON_THE_PAGE]
            header = [_SHORTER.get(block.header[at], block.header[at]) for at in kept]
            rows = [[row[at] for at in kept] for row in block.rows]
            yield dataclasses.replace(block, header=header, rows=rows)
        else:
            yield block
