"""Metrics in words, and what each verdict means."""

import re
from collections.abc import Iterator, Sequence

from diagnostics.report.marks import joined, naming
from diagnostics.report.numbers import NOT_RULED_OUT
from diagnostics.report.page import Block, Cell, Entries, Row, Table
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
_SCORES = {
    "acc": "accuracy",
    "acc_norm": "length-normalised accuracy",
    "bits_per_byte": "bits per byte",
    "choice_probability": "probability among the choices",
    "exact_match": "exact match",
    "f1": "F1",
    "logprob": "log-probability",
    "shadow": "shadow",
    "wording_gap": "wording gap",
}
_UNITS = {"_pct": "points", "bits_per_byte": "bits per byte"}
_UNITS |= dict.fromkeys(("/logprob", "/shadow", "/wording_gap"), "nats")


def metric_title(name: str) -> str:
    """A study's own metrics in words. Any other keeps the name that its user gave it."""
    owner, _, last = name.rpartition("/")
    if name in _TITLES or not owner:
        return _TITLES.get(name, name)
    if domain := domain_of(name):
        return f"{_TITLES[HELD_OUT]} on {domain}"
    if last == CATEGORY_MEAN:
        what = "bits per byte" if owner.endswith("/bits_per_byte") else "score"
        return f"mean {what} ({category_title(owner.removesuffix('/bits_per_byte'))})"
    if last in _TITLES:
        return f"{_TITLES[last]} of the {owner} part"
    if score := _SCORES.get(_without_form(last)):
        items = f" ({form} items)" if (form := form_of(last)) else ""
        return f"{score} on {category_title(owner)}{items}"
    return name


def category_title(category: str) -> str:
    """Of a benchmark too."""
    form = form_of(category)
    if category == "heldout":
        return "held-out text"
    return f"{_without_form(category).replace('_', ' ')}, {_FORMS[form]}" if form else category


def metric_heading(name: str) -> str:
    """For a table, a menu or an axis: with its unit, and with its exact name for the pointer."""
    title = metric_title(name)
    if title == name:
        return name
    return naming(title[0].upper() + title[1:] + " (nats)" * (unit_of(name) == "nats"), name)


def in_a_sentence(name: str) -> str:
    if domain := domain_of(name):
        return f"the loss on {domain}"
    title = metric_title(name)
    return _IN_A_SENTENCE.get(name, "the " * ("/" in name and name != title) + title)


def unit_of(name: str) -> str:
    stem = _without_form(name.removesuffix(f"/{CATEGORY_MEAN}"))
    return next((unit for end, unit in _UNITS.items() if stem.endswith(end)), "")


def score_unit(metric: Metric) -> str:
    """A score without its benchmark, as in `accuracy`."""
    name = metric.name.rpartition("/")[2]
    return _SCORES.get(name, name) + " (lower is better)" * (metric.direction == "lower")


def _without_form(name: str) -> str:
    return name.removesuffix(f"_{form_of(name)}") if form_of(name) else name


def rule_of(metric: Metric) -> str:
    if not metric.direction:
        return f"its better direction is unknown; τ = {metric.tolerance:g}"
    better = "taken as better" if metric.basis == "convention" else "better"
    return f"{metric.direction} is {better}; τ = {metric.tolerance:g}"


def listed(items: Sequence[str]) -> str:
    return joined([joined(items[:-1], ", "), *items[-1:]], " and ")


def scores_first(metrics: Sequence[Metric]) -> list[Metric]:
    """Losses and scores before the measures of spectra, since they are what users ask about."""
    return sorted(metrics, key=lambda metric: metric.spectral)


MEANINGS = {
    "Gap": "it ends worse than its control by over the tolerance τ (significantly, if tested)",
    "Stuck": "a Gap, and it ends no better than at its own first checkpoint",
    "Ahead": "it ends better than its control by over the tolerance τ (significantly, if tested)",
    "Recover": "it was worse than its control at an earlier checkpoint, and no longer is",
    "Stable": "it ends within the tolerance τ of its control, or is the baseline",
    "Inconclusive": "these runs do not settle whether the difference exceeds τ",
    "Higher": "it ends above its control, and which way is better is not known",
    "Lower": "it ends below its control, and which way is better is not known",
    "Differs": "the difference is significant after correction, and larger than τ",
    "Under τ": "the difference is significant after correction, but its estimate is within τ",
    "Not significant": "after correction, these runs do not show a difference",
    "Diverged": "its loss stopped being finite",
    "No gain": "the first score after the insertion rules out a gain of more than τ at that step",
    "Forgotten": "it gained, and a gain of more than τ at the last step is ruled out",
    "Fading": "its gain has fallen significantly, and by more than τ, since the insertion",
    "Retained": "more than half of its peak gain stays",
    "Learnt": "it gained, and what became of the gain is not yet shown",
}


def definitions(*blocks: Block) -> str:
    """Of the verdicts that these blocks have."""
    return " ".join(_meanings(blocks))


def defined_once(blocks: Sequence[Block]) -> Iterator[tuple[Block, str]]:
    """Each block, with the definitions that no block before it shows."""
    shown: set[str] = set()
    for block in blocks:
        new = [meaning for meaning in _meanings([block]) if meaning not in shown]
        if not (isinstance(block, Table) and block.folded):
            shown.update(new)
        yield block, " ".join(new)


def _meanings(blocks: Sequence[Block]) -> list[str]:
    rows: list[Row] = [row for one in blocks if isinstance(one, Table) for row in one.rows]
    rows += [e.verdicts for one in blocks if isinstance(one, Entries) for e in one.entries]
    used = {cell.badge for row in rows for cell in row if isinstance(cell, Cell)}
    said = " ".join(str(cell) for row in rows for cell in row)
    used |= set(re.findall(r": (\w+) [+−]", said))  # those within a line of evidence
    words = [f"{word}: {meaning}." for word, meaning in MEANINGS.items() if word in used]
    if NOT_RULED_OUT in said:
        words.append(
            f"{NOT_RULED_OUT}: it would be significant alone, but is not after correction."
        )
    return words
