"""The case study, from its data to its spectra."""

from collections.abc import Iterator, Sequence

from diagnostics.report.case_study.examples import example_tables, notices
from diagnostics.report.case_study.scores import score_sentence, score_tables
from diagnostics.report.case_study.shifts import shift_sentences, shift_table
from diagnostics.report.page import Block, Figure, Table, Text
from diagnostics.report.sections.layers import Layers, change_figures, spectra_figures
from diagnostics.report.sections.scores import curves
from diagnostics.report.study import StudyResults
from diagnostics.report.view import View

_FIGURES = (
    *("alpha_histograms", "alpha_by_layer", "tail_size_by_layer", "delta_effective_rank_by_layer"),
    *("vision_by_layer", "any_by_layer", "metric_over_training", "contrast_at_checkpoint"),
)


def case_findings(view: View, views: Sequence[View], study: StudyResults) -> Iterator[Block]:
    """For the first screen."""
    yield from notices(view, study)
    for condition in view.compared:
        sentences = [score_sentence(view, condition), *shift_sentences(view, condition, views)]
        yield Text(" ".join(filter(None, sentences)), lead=f"{view.heading(condition)}.")


def case_study(layers: Layers, views: Sequence[View], study: StudyResults) -> Iterator[Block]:
    view = layers.view
    yield Text(
        "The paper removed 75% of the repeated prompts from its instruction data. Four of its five "
        "categories of scores rose, while the well-conditioned share moved only from 61.61 to "
        "58.93. Here, the runs of a seed start from one checkpoint, and take the same steps and "
        "tokens. Any removal also brings in new examples, so a difference that random removal "
        "shares is no evidence about duplicates."
    )
    yield from case_findings(view, views, study)
    yield from example_tables(view, study)
    yield from score_tables(view, study)
    yield shift_table(view, views)
    drawn = [*spectra_figures(layers, study), *change_figures(layers), *curves(view)]
    by_name = {block.name: block for block in drawn if isinstance(block, Figure | Table)}
    yield from (by_name[name] for name in map(view.name, _FIGURES) if name in by_name)
