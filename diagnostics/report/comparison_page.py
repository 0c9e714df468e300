"""The page of any comparison: one list of sections, each shown if its tables exist."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from diagnostics.effects.result import Comparison
from diagnostics.report.case_study.examples import notices
from diagnostics.report.case_study.section import case_study, case_study_files
from diagnostics.report.marks import link
from diagnostics.report.numbers import count, counted
from diagnostics.report.page import Block, Page, Section, Text, more
from diagnostics.report.paper import TABLE_1
from diagnostics.report.sections import answer, forgetting, scores, spectra, table_one
from diagnostics.report.sections.audit import audit_blocks
from diagnostics.report.sections.certainty import power_table
from diagnostics.report.sections.changes import changes
from diagnostics.report.sections.claims import claims_table
from diagnostics.report.sections.data import data
from diagnostics.report.sections.effects import forest
from diagnostics.report.sections.layers import Layers
from diagnostics.report.sections.limits import limits
from diagnostics.report.sections.reproduction import reproduction, settings_table
from diagnostics.report.sections.robustness import robustness
from diagnostics.report.sections.shadow import shadow, shadow_over_training
from diagnostics.report.sections.training import training
from diagnostics.report.study import StudyResults
from diagnostics.report.view import View, views_of
from diagnostics.report.wording import listed
from diagnostics.runs.design import controls_of
from diagnostics.runs.metrics import SHARE, score_name

#: By section, the CSV tables that have what it leaves out.
_MORE = {
    "answer": ("verdicts", "contrasts", "ranking", "doses", "warnings"),
    "robustness": ("interactions", "best_levels"),
    "scores": ("verdicts", "scores", "shadow", "shadows", "power", "noise", "noise_floors"),
    "forgetting": ("forgetting", "retention"),
    "data": ("domains", "exposures", "operations", "overlap", "confounds", "training"),
    "paper": ("spectra", "changes", "separation", "relations"),
    "case": ("verdicts", "power", "refills", "instructions", "prompts"),
}


def comparison_page(study: StudyResults) -> Page:
    """A section with no blocks is left off the page."""
    if not study.audit.passed:
        raise ValueError("Runs that failed their audit have no report.")
    views = views_of(Comparison.from_tables(study.tables), controls_of(study.design), study.labels)
    parts = _Parts(study, views)
    leading, cells = answer.leading_views(views)
    # Fine-tuning runs have their data and scores together, in a section of their own.
    cases = [view for view in leading if study.is_fine_tuning(view.baseline)]
    shown = [view for view in views if view not in cells and view not in cases]

    def section(name: str, title: str, holds: str, blocks: Iterable[Block]) -> Section:
        own = Section(name, title, answer.once(blocks)).shown()
        return Section(name, title, [*own, _links(study, name)] if own else [], holds)

    sections = [
        section("answer", "Findings", "", parts.findings(leading)),
        section(
            "robustness",
            "Robustness",
            "each effect at every level of the grid",
            [*robustness(views, cells), *_each(parts.cautions, cells)],
        ),
        section(
            "scores",
            "Scores and noise",
            "each metric in detail, and what could have been detected",
            [*_each(parts.scores, shown), *map(power_table, shown)],
        ),
        section(
            "forgetting",
            "Forgetting",
            "an insertion's gain, and how fast it fades",
            _each(lambda view: forgetting.forgetting(view, study.tables), shown + cells),
        ),
        section(
            "data",
            "Data and training",
            "each window, what was read in it, and the loss",
            _each(parts.data, shown),
        ),
        section(
            "paper",
            "Claims and spectra" if parts.trained else "Spectra",
            "the paper's claims as tested here, " * bool(parts.trained)
            + "the shape of the weights",
            [*[claims_table(views, study)] * bool(parts.trained), *_each(parts.spectra, shown)],
        ),
        section(
            "case",
            "Case study",
            "repeated prompts in fine-tuning",
            _each(lambda view: case_study(view, views, study), cases),
        ),
        section(
            "audit",
            "Audit" if study.is_audited else "Sources",
            "each check with its evidence, and how to make this again"
            if study.is_audited
            else "the files that were compared",
            [
                *(audit_blocks(study.audit, views[0]) if study.is_audited else ()),
                *reproduction(study),
            ],
        ),
    ]
    against = f"Conditions against {views[0].labels[views[0].baseline]}"
    title = "What did the data do to the model?" if study.settings else against
    appendix = [*_each(parts.files, views), *_each(parts.of_a_cell, cells), settings_table(study)]
    return Page(title, _subtitle(study), sections, appendix)


@dataclass(frozen=True, eq=False)
class _Parts:
    """The blocks that one baseline and its conditions add to each section."""

    study: StudyResults
    views: Sequence[View]

    def has(self, view: View, table: str) -> bool:
        return table in self.study.tables and view.has(self.study.tables[table])

    @cached_property
    def layers(self) -> dict[View, Layers]:
        return {v: Layers.of(v, self.study) for v in self.views if self.has(v, "spectra")}

    @property
    def trained(self) -> list[View]:
        """Only the runs of a study record their sizes, and what they did to the data."""
        names = {run.condition for run in self.study.audit.runs}
        return [view for view in self.views if view.baseline in names]

    @cached_property
    def context(self) -> answer.Context:
        study, remarks = self.study, answer.remarks_of(self.views, self.study)
        return answer.context_of(study.tables, study.audit, study.descriptions, remarks)

    def findings(self, leading: Sequence[View]) -> list[Block]:
        """The first question, what bears on all of them, the others, and the limits."""
        first, *others = leading
        step = answer.next_step_of(self.views, self.context)
        blocks = [*self._answer(first), *step, *self._caveats(), *_each(self._answer, others)]
        for view in self.trained[:1]:
            blocks += [Text("What this cannot show:", lead="Limits."), limits(view, self.study)]
        return answer.alarms_first(blocks)

    def _answer(self, view: View) -> Iterator[Block]:
        yield forgetting.insertion_findings(view, self.study.tables)
        yield from answer.answer(view, self.context)
        if self.study.is_fine_tuning(view.baseline):
            yield from notices(view, self.study)

    def _caveats(self) -> Iterator[Block]:
        study, settings = self.study, self.study.settings
        pretrained = bool(settings.get("model", {}).get("pretrained")) if settings else None
        tuned, described = settings.get("tuned"), study.descriptions
        yield from answer.caveats(
            self.views, study.tables, study.audit, tuned, pretrained, described
        )
        if places := study.without_value:
            text = f"{counted(len(places), 'row')}, from {places[0]} on."
            yield Text(text, "fair", "Left out, with no value:")
        if study.unused:
            yield Text(f"{listed(study.unused)}.", "muted", "Columns that were not used:")

    def cautions(self, view: View) -> list[Block]:
        return [*self.context.confounds_of(view, view.compared), *answer.cautions(view)]

    def scores(self, view: View) -> Iterator[Block]:
        yield from scores.effect_by_domain(view)
        yield from scores.curves(view) or [scores.contrast_at_checkpoint(view)]
        yield from forgetting.curves_during_training(view, self.study.tables)
        yield scores.benchmark_table(view, _chances(self.study))
        if self.has(view, "scores"):
            yield from shadow(view, self.study)

    def data(self, view: View) -> Iterator[Block]:
        if self.has(view, "corpora"):
            yield from data(view, self.study)
        if self.has(view, "training"):
            yield next(training(view, self.study))

    def spectra(self, view: View) -> Iterator[Block]:
        yield table_one.table_one(view)
        is_papers = any(view.base(name) in TABLE_1 for name in view.compared)
        if SHARE in view.metrics and not view.suffix and is_papers:
            yield table_one.papers_table_one()
        if layers := self.layers.get(view):
            yield from table_one.unfitted(view, self.study.tables["spectra"])
            yield spectra.alpha_by_layer(layers)
            yield spectra.any_by_layer(layers)

    def files(self, view: View) -> Iterator[Block]:
        """The paper's other figures and tables."""
        study, layers = self.study, self.layers.get(view)
        is_case = study.is_fine_tuning(view.baseline)
        if self.has(view, "training"):
            yield from islice(training(view, study), 0 if is_case else 1, None)
        if layers or study.audit.runs:
            yield from table_one.companions(view)
        yield scores.contrast_at_checkpoint(view)
        yield power_table(view)
        if is_case:
            yield table_one.table_one(view)
            yield from case_study_files(layers, self.views, study) if layers else ()
            return
        yield scores.category_table(view)
        yield from shadow_over_training(view, study)
        if layers:
            yield from spectra.spectra(layers, study)
            yield from changes(layers)

    def of_a_cell(self, view: View) -> Iterator[Block]:
        """What the page shows of the grid's first cell."""
        yield from forest(view, view.compared)
        yield forgetting.insertion_findings(view, self.study.tables)
        if self.study.is_fine_tuning(view.baseline):
            yield from case_study(view, self.views, self.study)
        else:
            yield from (*self.scores(view), *self.data(view), *self.spectra(view))


def _each(blocks: Callable[[View], Iterable[Block]], views: Iterable[View]) -> list[Block]:
    return [block for view in views for block in blocks(view)]


def _links(study: StudyResults, section: str) -> Text:
    folder = "tables/" if study.settings else ""
    names = [name for name in _MORE.get(section, ()) if len(study.tables.get(name, ()))]
    links = []
    if section in ("paper", "case"):
        links += [link("the other figures", "figures/"), link("tables for a paper", "paper/")]
    if section == "audit" and study.is_audited:
        links += [link("audit.json, with each run's hashes and versions", "audit.json")]
        links += [link("the settings", "paper/settings.csv")] * bool(study.settings)
    return more(names, folder, links)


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
