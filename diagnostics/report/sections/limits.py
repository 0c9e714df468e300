"""What a study of this size cannot show."""

from collections.abc import Iterator

import pandas as pd

from diagnostics.report import paper
from diagnostics.report.numbers import count, counted, number
from diagnostics.report.page import Bullets
from diagnostics.report.study import StudyResults
from diagnostics.report.view import View
from diagnostics.report.wording import category_title, listed, metric_title, scores_first
from diagnostics.runs.metrics import SHARE

_SHORTEST_RELIABLE_TAIL = 20


def limits(view: View, study: StudyResults) -> Bullets:
    lines = [*_of_seeds(view), *_of_spectra(view, study), *_of_scores(view, study)]
    return Bullets([_scale(view, study), *lines])


def _scale(view: View, study: StudyResults) -> str:
    run = next(run for run in study.audit.runs if run.condition == view.baseline)
    text = (
        f"Whether any of this holds at another scale. The model has {count(run.parameters)} "
        f"parameters and saw {count(run.tokens)} tokens; that of the paper, Benchmark Shadows, is "
        f"reported to have {paper.PARAMETERS / 1e9:g} billion and {paper.TOKENS / 1e12:g} trillion."
    )
    if run.tokens < paper.TOKENS / 100:
        text += " A claim that fails here is not refuted, and one that holds is not confirmed."
    return text


def _of_spectra(view: View, study: StudyResults) -> Iterator[str]:
    spectra = study.tables["spectra"]
    rows = spectra[(spectra["condition"] == view.baseline) & (spectra["part"] == "decoder")]
    rows = rows[rows["step"] == rows["step"].max()]
    if matrices := len(rows) // max(1, rows["seed"].nunique()):
        yield (
            f"Fine changes in the well-conditioned share. It counts {matrices:,} matrices (the "
            f"paper, {paper.MATRICES}), so one of them moves it by {number(100 / matrices, 2)} "
            f"points. Random matrices of the same shapes score "
            f"{count(rows['random_well_conditioned_pct'].mean())}%."
        )
    if any(v.saturated for v in view.verdicts.values() if v.metric == SHARE):
        yield (
            "Anything by that share where it is saturated, as at its ceiling of 100%. It cannot "
            "tell those runs apart, and their trend is Inconclusive."
        )
    if short := int((rows["tail_size"] < _SHORTEST_RELIABLE_TAIL).sum()):
        yield (
            f"Power laws in short tails. {short / len(rows):.0%} of the baseline's last fits rest "
            f"on under {_SHORTEST_RELIABLE_TAIL} eigenvalues. The mean Hill α is steadier."
        )


def _of_scores(view: View, study: StudyResults) -> Iterator[str]:
    scores = study.tables["scores"]
    rows = scores[(scores["condition"] == view.baseline) & (scores["metric"] == "acc")]
    rows = rows[rows["step"] == rows["step"].max()]
    means = rows.groupby("benchmark")[["value", "stderr", "chance"]].mean()
    if near := list(means.index[means["value"] < means["chance"] + 2 * means["stderr"]]):
        names = listed(list(map(category_title, near)))
        yield (
            f"Skill that the baseline lacks. Its accuracy on {names} is within two standard "
            "errors of chance, or below, so go by the log-probabilities."
        )


def _of_seeds(view: View) -> Iterator[str]:
    power = view.own(view.whole.power)
    sizes = power.groupby("metric")["detectable_effect"].median()
    reach = [
        f"{number(sizes[metric.name], 2)} in {metric_title(metric.name)}"
        for metric in scores_first(view.primary)
        if pd.notna(sizes.get(metric.name))
    ]
    if reach:
        yield (
            f"Small effects. With its {counted(int(power['seeds'].median()), 'seed')}, a typical "
            f"condition had to differ by {listed(reach)} to be detected "
            f"{power['power'].max():.0%} of the time. Inconclusive does not mean no effect."
        )
