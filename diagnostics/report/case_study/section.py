"""The case study, from its data to its spectra."""

from collections.abc import Iterator, Sequence

from diagnostics.report.case_study.examples import example_tables, notices
from diagnostics.report.case_study.scores import instruction_means, score_sentence, score_tables
from diagnostics.report.case_study.shifts import shift_sentences, shift_table
from diagnostics.report.page import Block, Text
from diagnostics.report.sections import changes, spectra
from diagnostics.report.sections.layers import Layers
from diagnostics.report.sections.scores import short_curves
from diagnostics.report.study import StudyResults
from diagnostics.report.view import View


def case_study(layers: Layers, views: Sequence[View], study: StudyResults) -> Iterator[Block]:
    view = layers.view
    yield Text(
        "The paper removed 75% of the repeated prompts from its instruction data. Four of its five "
        "categories of scores rose, while the well-conditioned share moved only from 61.61 to "
        "58.93. Here, the runs of a seed start from one checkpoint, and take the same steps and "
        "tokens. What is removed is also refilled, so a difference that random removal shares may "
        "come from the refill."
    )
    yield from notices(view, study)
    for condition in view.compared:
        sentences = [score_sentence(view, condition), *shift_sentences(view, condition, views)]
        yield Text(" ".join(filter(None, sentences)), lead=f"{view.heading(condition)}.")
    yield from example_tables(view, study)
    yield from score_tables(view, study)
    yield shift_table(view, views)
    yield spectra.alpha_histograms(layers, study)
    yield spectra.alpha_by_layer(layers)
    yield spectra.fits(view, study)
    yield spectra.tail_size_by_layer(layers)
    yield changes.delta_effective_rank_by_layer(layers)
    yield from spectra.vision_by_layer(layers)
    yield spectra.any_by_layer(layers)
    yield from short_curves(view, next(iter(instruction_means(view).values() or view.metrics)))
