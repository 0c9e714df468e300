"""Metrics and verdicts in words."""

from collections.abc import Sequence
from dataclasses import replace

from diagnostics.effects.contrasts import Contrast
from diagnostics.effects.verdicts import APART, Verdict, standing
from diagnostics.report.numbers import ABSENT, counted, estimate
from diagnostics.report.page import Block, Cell, Entries, Row, Table, Tone
from diagnostics.runs.metrics import (
    ALPHA,
    CATEGORY_MEAN,
    HELD_OUT,
    HELD_OUT_ELSEWHERE,
    HELD_OUT_RARE,
    HILL_ALPHA,
    MEAN_HILL_ALPHA,
    SHARE,
    VALIDATION,
    Metric,
    domain_of,
    form_of,
)
from diagnostics.statistics.student import LEVEL

_TITLES = {
    SHARE: "well-conditioned share (%)",
    ALPHA: "median α",
    HILL_ALPHA: "median Hill α",
    MEAN_HILL_ALPHA: "mean Hill α",
    "attention_median_alpha": "median α of attention",
    "attention_median_hill_alpha": "median Hill α of attention",
    "mlp_median_alpha": "median α of the MLP",
    "mlp_median_hill_alpha": "median Hill α of the MLP",
    "median_xmin": "median λmin",
    "median_tail_size": "median tail size",
    "mean_stable_rank": "stable rank",
    "mean_effective_rank": "effective rank",
    "mean_relative_change": "relative change since step 0",
    "mean_weight_correlation": "correlation with step 0",
    "mean_change_variance": "change variance since step 0",
    "mean_delta_effective_rank": "delta effective rank since step 0",
    "mean_update_effective_rank": "effective rank of the update",
    "change_evenness": "evenness of the change",
    HELD_OUT: "held-out bits per byte",
    HELD_OUT_ELSEWHERE: "out-of-domain bits per byte",
    HELD_OUT_RARE: "rare-token bits per byte",
    VALIDATION: "validation bits per byte",
}
_IN_A_SENTENCE = {
    SHARE: "the well-conditioned share",
    HELD_OUT: "the loss on held-out text",
    HELD_OUT_ELSEWHERE: "the loss on out-of-domain text",
    HELD_OUT_RARE: "the loss on rare tokens",
}
_FORMS = {
    "trained": "trained prompts",
    "reworded": "reworded prompts",
    "unseen": "unseen in training",
    "shuffled": "images shuffled",
}
#: What every interval of a difference on a page means.
INTERVAL = (
    "An interval is the 95% one that the verdict rests on: it holds 0 unless the difference is "
    "significant after correction"
)
_UNITS = {"_pct": " points", "/bits_per_byte": " bits per byte"}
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


def metric_title(name: str) -> str:
    """A study's own metrics in words. Any other keeps the name that its user gave it."""
    if domain := domain_of(name):
        return f"{_TITLES[HELD_OUT]} on {domain}"
    if name.endswith(f"/{CATEGORY_MEAN}"):
        category = name.rpartition("/")[0]
        what = "bits per byte" if category.endswith("/bits_per_byte") else "score"
        return f"mean {what} ({category_title(category.removesuffix('/bits_per_byte'))})"
    return _TITLES.get(name, name)


def category_title(category: str) -> str:
    form = form_of(category)
    return f"{category.removesuffix(f'_{form}')}, {_FORMS[form]}" if form else category


def metric_heading(name: str) -> str:
    title = metric_title(name)
    return title[0].upper() + title[1:] if title != name else title


def score_unit(metric: Metric) -> str:
    """A score without its benchmark, as in `acc`."""
    name = metric.name.rpartition("/")[2]
    return f"{name} (lower is better)" if metric.direction == "lower" else name


def rule_of(metric: Metric) -> str:
    if not metric.direction:
        return f"its better direction is unknown; τ = {metric.tolerance:g}"
    better = "taken as better" if metric.basis == "convention" else "better"
    return f"{metric.direction} is {better}; τ = {metric.tolerance:g}"


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def _trend_tone(verdict: Verdict, metric: Metric) -> Tone:
    """Green and red only where one direction really is better."""
    neither = metric.basis == "convention" and verdict.trend != "Inconclusive"
    return "neutral" if neither else TREND_TONES[verdict.trend]


def caveat(verdict: Verdict) -> str:
    if verdict.stopped:
        compared = f"; compared at {verdict.step:,}" if verdict.step else ""
        return f"{verdict.stopped} at step {verdict.stopped_at:,}{compared}"
    if verdict.saturated:
        return "saturated"
    if verdict.descriptive:
        return "descriptive"
    if verdict.trend != "Inconclusive":
        return ""
    if verdict.hangs_on:
        return f"hangs on {verdict.hangs_on}"
    if verdict.fixed_seeds:
        return ""
    seeds = verdict.seeds_to_settle
    if seeds and seeds <= MOST_SEEDS:
        return f"{seeds} seeds would settle it"
    return "a few more seeds would not settle it"


def robustness(verdict: Verdict) -> str:
    """Empty where it was not tested."""
    if verdict.robust == "depends":
        return f"depends on {verdict.depends_on}"
    if verdict.robust == "holds":
        return "holds at every level" + f"\nsize varies with {verdict.depends_on}" * bool(
            verdict.depends_on
        )
    return "undecided across levels" if verdict.robust == "undecided" else ""


def notes(verdict: Verdict) -> str:
    """The small print under a trend."""
    return "\n".join(filter(None, [caveat(verdict), robustness(verdict)]))


def effect_cell(verdict: Verdict | None) -> Cell:
    """The difference at the last checkpoint, and its interval. An earlier step is named."""
    if verdict is None:
        return Cell(ABSENT)
    cell = _estimate_cell(verdict)
    if verdict.stopped and verdict.step:
        return replace(cell, detail=f"{cell.detail}\nat step {verdict.step:,}".lstrip())
    return cell


def _estimate_cell(verdict: Verdict) -> Cell:
    difference, interval = estimate(verdict.difference, verdict.verdict_low, verdict.verdict_high)
    return Cell(difference, detail=interval)


def decided_tone(verdict: Verdict | None) -> Tone:
    """Green for a score that a test shows to be better, and red for one that it shows worse."""
    if verdict is None or verdict.descriptive or verdict.ending not in APART:
        return ""
    if verdict.trend in ("Higher", "Lower"):
        return "neutral"
    return "good" if verdict.ending == "above" else "bad"


def verdict_cell(verdict: Verdict | None, metric: Metric) -> Cell:
    """The trend, the difference at the last checkpoint, and its interval."""
    if verdict is None:
        return Cell("not paired")
    effect = _estimate_cell(verdict)
    detail = "\n".join(filter(None, [effect.detail, notes(verdict)]))
    if verdict.stopped == "diverged":
        return Cell(effect.text, "bad", detail, badge="Diverged")
    return Cell(effect.text, _trend_tone(verdict, metric), detail, badge=verdict.trend)


def scores_first(metrics: Sequence[Metric]) -> list[Metric]:
    """Losses and scores before the measures of spectra, since they are what users ask about."""
    return sorted(metrics, key=lambda metric: metric.spectral)


def sentence(control: str, judged: Sequence[tuple[Metric, Verdict]]) -> str:
    """What a condition did to the primary metrics."""
    if not judged:
        return f"It shares no primary measurement with {control}."
    if stops := [v.stopped_at for _, v in judged if v.stopped == "diverged"]:
        return (
            f"A run diverged at step {stops[0]:,}. The differences are from what the runs reached."
        )
    if len(judged) > MOST_SPELT_OUT:
        body = _tally([verdict for _, verdict in judged])
    else:
        body = "; ".join(_clause(metric, verdict) for metric, verdict in judged)
    one_seed = all(verdict.descriptive for _, verdict in judged)
    text = f"{'In one seed, against' if one_seed else 'Against'} {control}, {body}."
    if steps := [v.step for _, v in judged if v.stopped and v.step and v.ending != "open"]:
        text += f" That is at step {steps[0]:,}, since a run stopped early."
    return text


def aside(metric: Metric, verdict: Verdict) -> str:
    """A further metric, in a sentence of its own. A user's name for one keeps its case."""
    text = _clause(metric, verdict)
    return f"{text}." if _name(metric) == metric.name else f"{text[0].upper()}{text[1:]}."


def reversal(metric: Metric, verdict: Verdict, contrasts: Sequence[Contrast]) -> str:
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
    text, _ = estimate(one.difference, one.verdict_low, one.verdict_high)
    return f"At step {one.step:,}, {_name(metric)} was {_size(metric, text, one.difference)}."


def _name(metric: Metric) -> str:
    if domain := domain_of(metric.name):
        return f"the loss on {domain}"
    title = "the " * metric.name.endswith(f"/{CATEGORY_MEAN}") + metric_title(metric.name)
    return _IN_A_SENTENCE.get(metric.name, title)


def _unit(metric: Metric) -> str:
    return next((unit for end, unit in _UNITS.items() if metric.name.endswith(end)), "")


def _size(metric: Metric, text: str, value: float, *, unit: bool = True) -> str:
    return f"{text.lstrip('+−')}{_unit(metric) * unit} {'higher' if value > 0 else 'lower'}"


def _clause(metric: Metric, verdict: Verdict) -> str:
    name, effect = _name(metric), _estimate_cell(verdict)
    if verdict.stopped and verdict.ending == "open":
        return f"{name} is undecided, since a run stopped at step {verdict.stopped_at:,}"
    if verdict.saturated and verdict.trend == "Inconclusive":
        return f"{name} is saturated, and cannot tell them apart"
    if verdict.ending in APART:
        worth = "worse" if verdict.ending == "below" else "better"
        text = f"{name} ends {_size(metric, effect.text, verdict.difference)}"
        text += "" if metric.basis in ("convention", "unknown") else f" ({worth})"
        return text + ", and no better than at its first checkpoint" * (verdict.trend == "Stuck")
    if verdict.ending == "level":
        return f"{name} ends the same, to within {verdict.tolerance:g}{_unit(metric)}"
    return f"{name} {_what_is_open(metric, verdict)}"


def _what_is_open(metric: Metric, verdict: Verdict) -> str:
    """What the interval rules out, and what it does not yet show."""
    effect, tolerance = _estimate_cell(verdict), f"{verdict.tolerance:g}"
    size = _size(metric, effect.text, verdict.difference)
    low, high = effect.detail.strip("[]").split(", ")
    if verdict.hangs_on:
        return f"is undecided: it ends {size}, but that hangs on {verdict.hangs_on}"
    if verdict.verdict_low * verdict.verdict_high >= 0:
        if verdict.p_adjusted >= LEVEL:
            return f"ends {size} in these seeds, but that is not significant after correction"
        return f"ends {size}, but is not shown to differ by more than the tolerance of {tolerance}"
    if verdict.ending == "no worse":
        worse, best = ("lower", high) if metric.sign > 0 else ("higher", low)
        gain = _size(metric, best, metric.sign, unit=False)
        return (
            f"is at most {tolerance}{_unit(metric)} {worse}; it may be up to {gain}, which is "
            "not yet shown"
        )
    least, most = _size(metric, low, -1, unit=False), _size(metric, high, 1)
    return f"is undecided: it may be anywhere from {least} to {most}"


def _tally(verdicts: Sequence[Verdict]) -> str:
    words = {"below": "behind", "above": "ahead", "level": "level"}
    words |= {"no worse": "no worse", "open": "undecided", "Higher": "higher", "Lower": "lower"}
    endings = [
        "open" if v.saturated else v.trend if v.trend in words else str(v.ending) for v in verdicts
    ]
    parts = [f"{word} on {n}" for key, word in words.items() if (n := endings.count(key))]
    return f"of {counted(len(verdicts), 'primary metric')} it ends {listed(parts)}"


MEANINGS = {
    "Gap": "it ends worse than its control by over the tolerance τ (significantly, if tested)",
    "Stuck": "a Gap, and it ends no better than at its own first checkpoint",
    "Ahead": "it ends better than its control by over the tolerance τ (significantly, if tested)",
    "Recover": "it was worse than its control at an earlier checkpoint, and no longer is",
    "Stable": "it ends within the tolerance τ of its control, or is the baseline",
    "Inconclusive": "these runs show neither a difference nor that there is none",
    "Higher": "it ends above its control, and which way is better is not known",
    "Lower": "it ends below its control, and which way is better is not known",
    "Diverged": "its loss stopped being finite",
    "No gain": "the first score after the insertion rules out a gain of more than τ at that step",
    "Forgotten": "it gained, and a gain of more than τ at the last step is ruled out",
    "Fading": "its gain has fallen significantly, and by more than τ, since the insertion",
    "Retained": "more than half of its peak gain stays",
    "Learnt": "it gained, and what became of the gain is not yet shown",
}


def definitions(*blocks: Block) -> str:
    """Of the verdicts that these blocks have."""
    rows: list[Row] = [row for one in blocks if isinstance(one, Table) for row in one.rows]
    rows += [e.verdicts for one in blocks if isinstance(one, Entries) for e in one.entries]
    used = {cell.badge for row in rows for cell in row if isinstance(cell, Cell)}
    return " ".join(f"{word}: {meaning}." for word, meaning in MEANINGS.items() if word in used)
