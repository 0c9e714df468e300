"""The page of any comparison: one list of sections, each shown if its tables exist."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from diagnostics.effects.result import Comparison
from diagnostics.report.case_study.examples import notices
from diagnostics.report.case_study.section import case_study
from diagnostics.report.numbers import count, counted
from diagnostics.report.page import Block, Page, Section, Text
from diagnostics.report.paper import TABLE_1
from diagnostics.report.sections import table_one
from diagnostics.report.sections.answer import (
    alarms_first,
    answer,
    caveats,
    context_of,
    leading_views,
    next_step_of,
    once,
)
from diagnostics.report.sections.audit import audit_blocks
from diagnostics.report.sections.certainty import certainty
from diagnostics.report.sections.changes import changes
from diagnostics.report.sections.claims import claims_table
from diagnostics.report.sections.data import data
from diagnostics.report.sections.forgetting import (
    curves_during_training,
    forgetting,
    insertion_findings,
)
from diagnostics.report.sections.layers import Layers
from diagnostics.report.sections.limits import limits
from diagnostics.report.sections.meaning import meaning
from diagnostics.report.sections.reproduction import reproduction
from diagnostics.report.sections.robustness import robustness
from diagnostics.report.sections.scores import curves, effect_by_domain, score_tables
from diagnostics.report.sections.shadow import shadow, shadow_remarks
from diagnostics.report.sections.spectra import spectra
from diagnostics.report.sections.training import training
from diagnostics.report.sections.where import where_remarks
from diagnostics.report.study import StudyResults
from diagnostics.report.view import View, views_of
from diagnostics.report.wording import listed
from diagnostics.runs.design import controls_of
from diagnostics.runs.metrics import SHARE, score_name


def comparison_page(study: StudyResults) -> Page:
    """A section with no blocks is left off the page."""
    if not study.audit.passed:
        raise ValueError("Runs that failed their audit have no report.")
    views = views_of(Comparison.from_tables(study.tables), controls_of(study.design), study.labels)

    def having(table: str, among: Iterable[View] = views) -> list[View]:
        return [view for view in among if table in study.tables and view.has(study.tables[table])]

    layers = {view: Layers.of(view, study) for view in having("spectra")}
    chances = _chances(study)
    # Only the runs of a study record their sizes, and what their conditions did to the data.
    trained = [
        view for view in views if any(r.condition == view.baseline for r in study.audit.runs)
    ]

    # Fine-tuning runs have their data, scores and figures together, in a section of their own.
    cases = [view for view in views if study.is_fine_tuning(view.baseline)]
    pretraining = [view for view in views if view not in cases]

    weighed = having("spectra", pretraining)

    def each(
        blocks: Callable[[View], Iterable[Block]], among: Iterable[View] = pretraining
    ) -> list[Block]:
        return [block for view in among for block in blocks(view)]

    remarks = {
        name: text
        for view in having("scores")
        for name, text in shadow_remarks(view, study).items()
    }
    for view in views:
        for name, text in where_remarks(view, study).items():
            remarks[name] = f"{text} {remarks.get(name, '')}"
    context = context_of(study.tables, study.audit, study.descriptions, remarks)

    def answers(view: View) -> Iterator[Block]:
        yield insertion_findings(view, study.tables)
        yield from answer(view, context)
        if view in cases:
            yield from notices(view, study)

    def scores(view: View) -> list[Block]:
        during = curves_during_training(view, study.tables)
        return [*effect_by_domain(view), *curves(view), *during, *score_tables(view, chances)]

    (first, *others), cells = leading_views(views)
    lead = [*answers(first), *next_step_of(views, context)]
    findings = alarms_first([*lead, *_caveats(views, study), *each(answers, others)])
    sections = [
        Section("answer", "Findings", once(findings)),
        Section(
            "robustness",
            "Robustness",
            once([*robustness(views), *each(answers, cells)]),
            "each effect at every level of the grid",
        ),
        Section(
            "claims",
            "The paper's claims",
            [claims_table(views, study)] if trained else [],
            "those that are tested here",
        ),
        Section(
            "limits",
            "What this cannot show",
            each(lambda view: [limits(view, study)], trained[:1]),
            "the limits of size and seeds",
        ),
        Section(
            "data",
            "Data",
            each(lambda view: data(view, study), having("corpora", pretraining)),
            "each window, and what was read in it",
        ),
        Section(
            "training",
            "Training",
            each(lambda view: training(view, study), having("training")),
            "losses and learning rates",
        ),
        Section(
            "table1",
            "Table 1",
            each(lambda view: _table_one(view, study, view in layers), views),
            "the well-conditioned share at each checkpoint, then α and held-out loss",
        ),
        Section(
            "spectra",
            "Spectra",
            each(lambda view: spectra(layers[view], study), weighed),
            "the paper's figures of α by layer",
        ),
        Section(
            "changes",
            "Changes",
            each(lambda view: changes(layers[view]), weighed),
            "where the weights moved",
        ),
        Section("scores", "Scores", each(scores), "domains, and every metric over training"),
        Section(
            "shadow",
            "Shadow",
            each(lambda view: shadow(view, study), having("scores", pretraining)),
            "whether a benchmark's gain is a leak, a matter of wording, or paid for",
        ),
        Section(
            "forgetting",
            "Forgetting",
            each(lambda view: forgetting(view, study.tables)),
            "an insertion's gain, and how fast it fades",
        ),
        Section(
            "case",
            "Case study",
            each(lambda view: case_study(layers[view], views, study), cases),
            "repeated prompts in fine-tuning",
        ),
        Section("meaning", "Diagnostics", each(meaning), "whether spectra follow the scores"),
        Section(
            "certainty", "Noise and power", each(certainty, views), "what could have been detected"
        ),
        Section(
            "audit",
            "Audit",
            list(audit_blocks(study.audit)) if study.is_audited else [],
            "each check, with its evidence",
        ),
        Section(
            "reproduction", "Reproducing", list(reproduction(study)), "inputs, hashes and settings"
        ),
    ]
    against = f"Conditions against {views[0].labels[views[0].baseline]}"
    title = "What did the data do to the model?" if study.settings else against
    return Page(title, _subtitle(study), sections)


def _caveats(views: Sequence[View], study: StudyResults) -> Iterator[Block]:
    """What bears on all findings: the checks, the audit, and what was left out."""
    settings = study.settings
    pretrained = bool(settings.get("model", {}).get("pretrained")) if settings else None
    yield from caveats(views, study.tables, study.audit, settings.get("tuned"), pretrained)
    if places := study.without_value:
        text = f"{counted(len(places), 'row')}, from {places[0]} on."
        yield Text(text, "fair", "Left out, with no value:")
    if study.unused:
        yield Text(f"{listed(study.unused)}.", "muted", "Columns that were not used:")


def _chances(study: StudyResults) -> dict[str, float]:
    if "chance" not in study.tables.get("scores", ()):
        return {}
    known = study.tables["scores"].dropna(subset="chance").drop_duplicates(["benchmark", "metric"])
    names = map(score_name, known["benchmark"], known["metric"])
    return dict(zip(names, known["chance"], strict=True))


def _subtitle(study: StudyResults) -> str:
    def span(values: Iterable[int]) -> str:
        ordered = sorted(values)
        least, most = ordered[0], ordered[-1]
        return count(least) if least == most else f"{count(least)} to {count(most)}"

    if not (runs := study.audit.runs):
        rows = study.tables["measurements"]
        sizes = [counted(rows[name].nunique(), name) for name in ("condition", "seed", "metric")]
        return f"{sizes[0]} × {sizes[1]} · {sizes[2]}"
    seeds = span(Counter(run.condition for run in runs).values())
    return (
        f"{counted(len(study.design), 'condition')} with {seeds} seed{'s' * (seeds != '1')} each"
        f" · {span(run.parameters for run in runs)} parameters"
        f" · {span(run.steps for run in runs)} steps and {span(run.tokens for run in runs)}"
        " tokens a run"
    )


def _table_one(view: View, study: StudyResults, has_spectra: bool) -> Iterator[Block]:
    yield table_one.table_one(view)
    if (
        SHARE in view.metrics
        and not view.suffix
        and any(view.base(name) in TABLE_1 for name in view.compared)
    ):
        yield table_one.papers_table_one()
    if has_spectra:
        yield from table_one.unfitted(view, study.tables["spectra"])
    if has_spectra or study.audit.runs:
        yield from table_one.companions(view)
