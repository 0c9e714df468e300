"""The report of imported runs: that of `compare`, with the audit, the curves and the spectra."""

import dataclasses
from collections.abc import Mapping, Sequence

import pandas as pd

from diagnostics.comparison.audit import Audit
from diagnostics.report.compare_page import compare_page
from diagnostics.report.layers import Layers
from diagnostics.report.page import Page, Section
from diagnostics.report.sections.audit import audit_banner, audit_blocks
from diagnostics.report.sections.changes import changes
from diagnostics.report.sections.spectra import spectra
from diagnostics.report.sections.training import training
from diagnostics.report.study import StudyResults
from diagnostics.report.view import View


def import_page(
    views: Sequence[View],
    tables: Mapping[str, pd.DataFrame],
    audit: Audit,
    sources: Sequence[Sequence[str]],
) -> Page:
    """`sources` has the name and the fingerprint of each file that was read."""
    page = compare_page(views, sources, (), audit=list(audit_banner(audit)))
    answer, *middle, last = page.sections
    # These sections read nothing of a study but its tables.
    study = StudyResults(tables, Audit((), (), ()), (), {}, {})
    trained = [view for view in views if view.has(tables["training"])]
    layers = [Layers.of(view, study) for view in views if view.has(tables["spectra"])]
    sections = [
        answer,
        Section("audit", "Audit", list(audit_blocks(audit)), "each check"),
        Section(
            "training",
            "Training",
            [b for view in trained for b in training(view, study)],
            "losses and learning rates",
        ),
        Section(
            "spectra", "Spectra", [b for own in layers for b in spectra(own, study)], "α by layer"
        ),
        Section(
            "changes",
            "Changes",
            [b for own in layers for b in changes(own)],
            "where the weights moved",
        ),
    ]
    return dataclasses.replace(page, sections=[*sections[:2], *middle, *sections[2:], last])
