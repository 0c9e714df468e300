"""The case study, from its data to its spectra."""

from collections.abc import Iterator, Sequence

from diagnostics.report.case_study import scores
from diagnostics.report.case_study.examples import prompt_table, refill_table
from diagnostics.report.case_study.shifts import shift_sentences, shift_table
from diagnostics.report.marks import joined
from diagnostics.report.page import Block, Text
from diagnostics.report.sections import changes, spectra
from diagnostics.report.sections.layers import Layers
from diagnostics.report.study import StudyResults
from diagnostics.report.view import View


def case_study(view: View, views: Sequence[View], study: StudyResults) -> Iterator[Block]:
    yield Text(
        "The paper removed 75% of the repeated prompts from its instruction data. Four of its five "
        "categories of scores rose, while the well-conditioned share moved only from 61.61 to "
        "58.93. Here, the runs of a seed start from one checkpoint, and take the same steps and "
        "tokens. What is removed is also refilled, so a difference that random removal shares may "
        "come from the refill."
    )
    for condition in view.compared:
        sentences = [
            scores.score_sentence(view, condition),
            *shift_sentences(view, condition, views),
        ]
        yield Text(joined(sentences, " "), lead=f"{view.heading(condition)}.")
    yield next(scores.category_tables(view))
    yield prompt_table(view, study)


def case_study_files(layers: Layers, views: Sequence[View], study: StudyResults) -> Iterator[Block]:
    """The paper's Tables 4 to 8 and its figures, which are exported only."""
    view = layers.view
    yield refill_table(view, study)
    yield from scores.category_tables(view)
    yield from scores.benchmark_tables(view, study)
    yield shift_table(view, views)
    yield spectra.alpha_histograms(layers, study)
    yield spectra.alpha_by_layer(layers)
    yield spectra.tail_size_by_layer(layers)
    yield changes.delta_effective_rank_by_layer(layers)
    yield from spectra.vision_by_layer(layers)
