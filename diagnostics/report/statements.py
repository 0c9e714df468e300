"""All that is said of a contrast, as a cell, a clause or a count, each marked with its row.

No section words a verdict or picks an interval for itself.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from diagnostics.effects.contrasts import Contrast
from diagnostics.effects.verdicts import APART, Verdict, standing
from diagnostics.report.marks import Key, Mark, joined, row_of, stating
from diagnostics.report.numbers import ABSENT, estimate, number, rounded
from diagnostics.report.page import Cell, Tone
from diagnostics.report.wording import in_a_sentence, listed, metric_title, unit_of
from diagnostics.runs.metrics import Metric
from diagnostics.statistics.student import LEVEL

Judged = Sequence[tuple[Metric, Verdict]]

#: What every interval of a difference on a page means, in a table and in a figure.
INTERVAL = "Each interval is the 95% one that the verdict rests on."
BARS = f"{INTERVAL} One that stops at 0 would be significant alone, but is not after correction."
TREND_TONES: dict[str, Tone] = {
    "Stuck": "bad",
    "Gap": "bad",
    "Recover": "fair",
    "Ahead": "good",
    "Stable": "neutral",
    "Higher": "neutral",
    "Lower": "neutral",
    "Inconclusive": "muted",
}
#: More primary metrics than this are counted, and not gone through one by one.
MOST_SPELT_OUT = 3
#: Nobody runs more seeds than this, so a larger need is not spelt out.
MOST_SEEDS = 20
_FOUND = ("better", "worse", "higher", "lower")
_OUTCOMES = (*_FOUND, "level", "no worse", "saturated", "undecided")


def row(one: Verdict | Contrast) -> Key:
    key = {"condition": one.condition, "control": one.control or "", "metric": one.metric}
    if isinstance(one, Verdict):
        return row_of("verdicts", **key)
    return row_of("contrasts", **key, step=one.step)


def drawn(verdict: Verdict) -> dict[str, object]:
    """Its columns in a figure's data."""
    ends = {"low": verdict.verdict_low, "high": verdict.verdict_high}
    names = {f"exact_{key}": value for key, value in row(verdict)[1].items()}
    return {"difference": verdict.difference, **ends, **names, "step": verdict.step}


def outcome(metric: Metric, verdict: Verdict) -> str:
    """Where it ends, in a word. It is better or worse only where one direction really is."""
    if verdict.ending in APART:
        if metric.basis in ("convention", "unknown"):
            return "higher" if verdict.difference > 0 else "lower"
        return "worse" if verdict.ending == "below" else "better"
    if verdict.saturated and verdict.trend == "Inconclusive":
        return "saturated"
    return verdict.ending if verdict.ending in ("level", "no worse") else "undecided"


def caveat(verdict: Verdict) -> str:
    if verdict.stopped:
        compared = f"; compared at {verdict.step:,}" if verdict.step else ""
        return f"{verdict.stopped} at step {verdict.stopped_at:,}{compared}"
    if verdict.saturated:
        return "saturated"
    if verdict.descriptive:
        return "descriptive"
    return f"hangs on {verdict.hangs_on}" if verdict.hangs_on else ""


def seeds_to_settle(verdict: Verdict) -> str:
    """Empty unless it waits for seeds, and has enough of them to say how many."""
    if verdict.state != "open" or verdict.descriptive:
        return ""
    seeds = verdict.seeds_to_settle
    return str(seeds) if seeds and seeds <= MOST_SEEDS else f"over {MOST_SEEDS}"


def _robustness(verdict: Verdict) -> str:
    if verdict.robust == "depends":
        return f"depends on {verdict.depends_on}"
    if verdict.robust == "holds":
        varies = f"\nsize varies with {verdict.depends_on}" if verdict.depends_on else ""
        return f"holds at every level{varies}"
    return "undecided across levels" if verdict.robust == "undecided" else ""


def effect_cell(verdict: Verdict | None) -> Cell:
    """The difference at the last checkpoint, and its interval. An earlier step is named."""
    if verdict is None:
        return Cell(ABSENT)
    text, detail = estimate(verdict.difference, verdict.verdict_low, verdict.verdict_high)
    if verdict.stopped and verdict.step:
        detail = f"{detail}\nat step {verdict.step:,}".lstrip()
    return Cell(text, detail=detail, mark=Mark([row(verdict)]))


def verdict_cell(verdict: Verdict | None, metric: Metric, *, in_full: bool = False) -> Cell:
    """The trend, the difference and its interval. `in_full` adds the seeds and the robustness."""
    if verdict is None:
        return Cell("not paired")
    text, interval = estimate(verdict.difference, verdict.verdict_low, verdict.verdict_high)
    notes = [interval, caveat(verdict)]
    if in_full:
        seeds = seeds_to_settle(verdict)
        notes += [f"{seeds} seeds to settle" * bool(seeds), _robustness(verdict)]
    is_neither = metric.basis == "convention" and verdict.trend != "Inconclusive"
    badge, tone = verdict.trend, "neutral" if is_neither else TREND_TONES[verdict.trend]
    cell = Cell(text, tone, joined(notes, "\n"), badge=badge, mark=Mark([row(verdict)]))
    return replace(cell, tone="bad", badge="Diverged") if verdict.stopped == "diverged" else cell


def level_cell(level: float | None, verdict: Verdict | None, metric: Metric) -> Cell:
    """A condition's verdict against its control, with its own value; a baseline's value alone."""
    if not (verdict and verdict.control):
        return Cell(number(level, 4), detail=caveat(verdict) if verdict else "")
    cell = verdict_cell(verdict, metric)
    return replace(cell, detail=joined([cell.detail, f"mean {number(level, 4)}"], "\n"))


def inline(cell: Cell) -> str:
    """For a sentence."""
    return stating(str(cell), *cell.mark.rows) if cell.mark else str(cell)


def sentence(control: str, judged: Judged) -> str:
    """What a condition did to the primary metrics."""
    if not judged:
        return f"It shares no primary measurement with {control}."
    verdicts = [verdict for _, verdict in judged]
    if stop := next((one for one in verdicts if one.stopped == "diverged"), None):
        text = stating(f"A run diverged at step {stop.stopped_at:,}.", row(stop))
        return joined([text, "The differences are from what the runs reached."], " ")
    is_dull = len(judged) == MOST_SPELT_OUT and {outcome(*one) for one in judged} == {"level"}
    if len(judged) > MOST_SPELT_OUT or is_dull:
        kind = "measures of spectra" if judged[0][0].spectral else "scores"
        body = joined(["it ends ", tally(judged), f" of its {len(judged)} primary {kind}"])
    else:
        body = joined((stating(_clause(*one), row(one[1])) for one in judged), "; ")
    opening = "In one seed, against" if all(one.descriptive for one in verdicts) else "Against"
    steps = [one.step for one in verdicts if one.stopped and one.step and one.ending != "open"]
    early = f" That is at step {steps[0]:,}, since a run stopped early." if steps else ""
    return joined([f"{opening} {control}, ", body, doubt(judged), ".", early])


def doubt(judged: Judged) -> str:
    """The end of a sentence that tells how a contrast ended in its only seed."""
    told = (verdict for metric, verdict in judged if outcome(metric, verdict) in (*_FOUND, "level"))
    return ", but that may be the noise of one seed" * any(one.descriptive for one in told)


def aside(metric: Metric, verdict: Verdict) -> str:
    """A further metric, in a sentence of its own. A user's name for one keeps its case."""
    text = _clause(metric, verdict)
    is_users = in_a_sentence(metric.name) == metric.name
    return stating(f"{text}." if is_users else f"{text[0].upper()}{text[1:]}.", row(verdict))


def elsewhere(setting: str, metric: Metric, verdict: Verdict) -> str:
    """What the condition did in another cell of its grid."""
    return stating(f"With {setting}, {_clause(metric, verdict)}.", row(verdict))


def tally(judged: Judged) -> str:
    """How many end in each way. A few that differ are named."""
    parts = []
    for word in _OUTCOMES:
        if own := [verdict for metric, verdict in judged if outcome(metric, verdict) == word]:
            names = "; ".join(metric_title(one.metric) for one in own)
            is_named = word in _FOUND and len(own) <= MOST_SPELT_OUT
            parts.append(
                stating(f"{word} in {len(own)}" + f" ({names})" * is_named, *map(row, own))
            )
    return listed(parts)


def reversal(metric: Metric, verdict: Verdict, contrasts: Iterable[Contrast]) -> str:
    """The largest significant difference at an earlier checkpoint that the last does not show."""
    others = [one for one in contrasts if not one.last and standing(one, metric) in APART]
    others = [one for one in others if one.is_tested or verdict.descriptive]
    if verdict.trend == "Recover":
        others = [one for one in others if standing(one, metric) == "below"]
    elif verdict.ending in APART:
        others = [one for one in others if one.difference * verdict.difference < 0]
    else:  # it is news only where the last interval leaves it out
        least, most = verdict.verdict_low, verdict.verdict_high
        others = [one for one in others if not least <= one.difference <= most]
    if not others:
        return ""
    one = max(others, key=lambda one: abs(one.difference))
    text, *_ = rounded(one.difference, one.verdict_low, one.verdict_high)
    size = _size(metric, text, one.difference)
    return stating(f"At step {one.step:,}, {in_a_sentence(metric.name)} was {size}.", row(one))


def _amount(metric: Metric, text: str) -> str:
    """With the unit, unless the metric's name has just said it."""
    unit = unit_of(metric.name)
    return text if unit in in_a_sentence(metric.name) else f"{text} {unit}"


def _size(metric: Metric, text: str, sign: float) -> str:
    return f"{_amount(metric, text.lstrip('+−'))} {'higher' if sign > 0 else 'lower'}"


def _clause(metric: Metric, verdict: Verdict) -> str:
    name, word = in_a_sentence(metric.name), outcome(metric, verdict)
    text, low, high = rounded(verdict.difference, verdict.verdict_low, verdict.verdict_high)
    size = _size(metric, text, verdict.difference)
    tolerance = _amount(metric, f"{verdict.tolerance:g}")
    if verdict.stopped and verdict.ending == "open":
        return f"{name} is undecided, since a run stopped at step {verdict.stopped_at:,}"
    if word == "saturated":
        return f"{name} is saturated, and cannot tell them apart"
    if word in _FOUND:
        stuck = ", and no better than at its first checkpoint" * (verdict.trend == "Stuck")
        return f"{name} ends {size}{f' ({word})' * (word in ('better', 'worse'))}{stuck}"
    if word == "level":
        return f"{name} ends level, to within {tolerance}"
    if verdict.hangs_on:
        why = f"it ends {size}, but that hangs on {verdict.hangs_on}"
    elif verdict.p_adjusted < LEVEL:
        why = f"it ends {size}, which is significant, but not shown to exceed {tolerance}"
    elif verdict.verdict_low * verdict.verdict_high == 0:
        why = f"it ends {size} in these seeds, but that is not significant after correction"
    elif word == "no worse":
        worse, best = ("lower", high) if metric.sign > 0 else ("higher", low)
        why = f"at most {tolerance} {worse}; it may be up to {_size(metric, best, metric.sign)}"
    else:
        why = f"it may be anywhere from {low.lstrip('−')} lower to {_size(metric, high, 1)}"
    return f"{name} is {word}: {why}"
