"""What else differs between a condition's window and its control's, besides the declared change."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from data_interventions import arrays
from data_interventions.arrays import Floats
from data_interventions.corpus.context import Setting
from data_interventions.corpus.proof import exposures
from data_interventions.corpus.recipe import Step
from data_interventions.corpus.stream import Stream
from data_interventions.operations import Property, selects
from data_interventions.tables import Row
from shadows_core.errors import first_few

#: From these on, a shift is large.
_TOKENS_MOVED = 0.1  # the share of the tokens that are in other domains
_DOMAIN_LOST = 0.02  # the control's share of a domain that is gone
_LENGTH_FACTOR = 1.25
_REPEATS = 0.1  # the difference in the share of tokens that were seen before
_OVERLAP, _OVERLAP_FACTOR = 0.001, 2  # likewise for overlapping documents, and the ratio
_DOMAINS_NAMED = 6


@dataclass(frozen=True)
class WindowPair:
    """A condition and its control, in the steps where they may differ."""

    condition: str
    control: str
    window: tuple[float, float]
    ours: Stream
    theirs: Stream
    #: The condition's own operations.
    own: Sequence[Step]
    #: The operations that either has and the other lacks.
    differing: Sequence[Step]


def confounds(pair: WindowPair, setting: Setting) -> list[Row]:
    """A row for each property. It has a message if its shift is large and was not declared."""
    return [*_domains_and_length(pair, setting), _repeats(pair, setting), *_overlap(pair, setting)]


def _row(
    pair: WindowPair,
    name: Property,
    values: tuple[float | None, float | None, float],
    finding: str,
    benchmark: str = "",
    is_meant: bool = False,
) -> Row:
    """`values` are the condition's, the control's and the shift. A small shift has no finding."""
    operations = [step.operation for step in pair.differing]
    is_declared = is_meant or any(
        name in getattr(op, "changes", ()) or benchmark in getattr(op, "declared_overlap", ())
        for op in operations
    )
    message = f"Compared with {pair.control}, {pair.condition} also {finding}"
    return {
        "control": pair.control,
        "property": name,
        "benchmark": benchmark,
        **dict(zip(("value", "control_value", "shift"), values, strict=True)),
        "large": bool(finding),
        "declared": is_declared,
        "message": message if finding and not is_declared else "",
    }


def _domains_and_length(pair: WindowPair, setting: Setting) -> Iterator[Row]:
    """Of the pool's own text: what is mixed in is the declared change, and would mask another."""
    registry = setting.registry
    count, sums, means = len(registry.main.domains), [], []
    for spans in (pair.ours, pair.theirs):
        domains, lengths = registry.domains(spans.documents), registry.lengths(spans.documents)
        tokens, weighted = (
            arrays.bincount(domains, weights, count)
            for weights in (spans.lengths, arrays.blockwise(np.multiply, spans.lengths, lengths))
        )
        sums += [tokens[:count], weighted[:count]]
        own = slice(count if tokens[:count].any() else None)
        means.append(float(weighted[own].sum() / tokens[own].sum()))
    ours, our_lengths, theirs, their_lengths = sums
    if ours.any() and theirs.any():
        yield _domains(pair, setting, ours / ours.sum(), theirs / theirs.sum())
    # Lengths are compared domain by domain, so that a change of the mix does not count twice.
    if (both := (ours > 0) & (theirs > 0)).any():
        length = our_lengths[both].sum() / ours[both].sum()
        control = np.average(their_lengths[both] / theirs[both], weights=ours[both])
        yield _length(pair, length, control, "in the same domains")
    else:
        yield _length(pair, means[0], means[1], "overall")


def _domains(pair: WindowPair, setting: Setting, shares: Floats, control_shares: Floats) -> Row:
    names = [name or source for source, name in setting.registry.main.domains]
    moved, finding = float(np.abs(shares - control_shares).sum() / 2), ""
    if moved >= _TOKENS_MOVED or (control_shares[shares == 0] >= _DOMAIN_LOST).any():
        finding = (
            f"has another mix of domains, with {moved:.0%} of its tokens moved: "
            f"{_moves(names, shares, control_shares)}. {_mix_remedy(pair, setting, shares)}"
        )
    return _row(pair, "domains", (None, None, moved), finding)


def _length(pair: WindowPair, length: float, control: float, where: str) -> Row:
    finding = ""
    if abs(math.log(length / control)) >= math.log(_LENGTH_FACTOR):
        remedy = _placebo_remedy(pair) or (
            "To tell the two apart, add a condition that changes only the length, with "
            f"{{op: filter, field: _bytes, {'top' if length > control else 'bottom'}: 0.5}}."
        )
        finding = (
            f"has {'longer' if length > control else 'shorter'} documents: {length:,.0f} "
            f"tokens against {control:,.0f} {where}. {remedy}"
        )
    return _row(pair, "length", (length, control, length / control - 1), finding)


def _moves(names: Sequence[str], ours: Floats, theirs: Floats) -> str:
    is_gone, change = (ours == 0) & (theirs > 0), np.abs(ours - theirs)
    order = np.argsort(-change, kind="stable")
    gone = [names[n] for n in order if is_gone[n]]
    moved = [n for n in order if not is_gone[n] and change[n] >= change.max() / 4]
    parts = [f"nothing is left of {first_few(gone, _DOMAINS_NAMED)}"] * bool(gone)
    parts += [
        f"{names[n]} goes from {theirs[n]:.0%} to {ours[n]:.0%}" for n in moved[:_DOMAINS_NAMED]
    ]
    return "; ".join(parts)


def _mix_remedy(pair: WindowPair, setting: Setting, shares: Floats) -> str:
    if placebo := _placebo_remedy(pair):
        for step in pair.own:
            settings = vars(step.operation) if step.name == "filter" else {}
            if (settings.get("top") or settings.get("bottom")) and not settings["per"]:
                return f"{placebo} Or take that fraction of each domain: '++{step.key}.per=domain'."
        return placebo
    weights: dict[str, float] = {}
    by = "domain" if all(name for _, name in setting.registry.main.domains) else "source"
    for (source, name), share in zip(setting.registry.main.domains, shares, strict=True):
        if share >= 0.0005:
            key = name if by == "domain" else source
            weights[key] = round(weights.get(key, 0) + float(share), 3)
    if len(weights) > 4 * _DOMAINS_NAMED or not all(
        re.fullmatch(r"[\w.-]+", n, re.ASCII) for n in weights
    ):
        return "To control for it, add a condition that has only this mix, with {op: reweight}."
    listed = ",".join(f"{name}:{weight}" for name, weight in weights.items())
    # It names no condition: that of a dose or of a grid's cell is not one that the settings have.
    return (
        "To control for it, add a condition with the same compare_to that has only this mix: "
        f"{{data:[{{op:reweight,by:{by},weights:{{{listed}}}}}],"
        f"window:[{pair.window[0]:g},{pair.window[1]:g}]}}."
    )


def _placebo_remedy(pair: WindowPair) -> str:
    filters = [step for step in pair.own if selects(step.name)]
    if not filters or any(getattr(step.operation, "rewrites", False) for step in filters):
        return ""
    return (
        "The contrast with a matched placebo, which has the same shift, controls for it "
        f"('++conditions.{pair.condition}.placebo=true' adds one)."
    )


def _repeats(pair: WindowPair, setting: Setting) -> Row:
    ours, theirs = (
        1 - float(exposures(spans, setting.registry).sum()) / spans.tokens
        for spans in (pair.ours, pair.theirs)
    )
    finding = ""
    if abs(ours - theirs) >= _REPEATS:
        if ours < theirs:
            remedy = "To control for it, give the control {op: dedup} too."
        elif any(getattr(step.operation, "max_passes", 1) != 1 for step in pair.own):
            remedy = "To rule it out, add text and set its max_passes to 1."
        else:
            remedy = "To rule it out, add {op: dedup} after its operations."
        finding = (
            f"repeats {'more' if ours > theirs else 'less'} text: {ours:.0%} of its tokens were "
            f"seen before, against {theirs:.0%}. {remedy}"
        )
    # With a target, each run repeats text as the real one would, which is part of the question.
    values = (ours, theirs, ours - theirs)
    return _row(pair, "repeats", values, finding, is_meant=bool(setting.target))


def _overlap(pair: WindowPair, setting: Setting) -> Iterator[Row]:
    if setting.overlap is None:
        return
    registry, shares = setting.registry, {name: [0.0, 0.0] for name in setting.overlap.targets}
    for side, spans in enumerate((pair.ours, pair.theirs)):
        by_document = arrays.bincount(spans.documents, spans.lengths, registry.size)
        for pool, first in registry.dataset.holding(spans.documents):
            for name, found in setting.overlap.find(pool, registry.execution).items():
                tokens = by_document[first + found].sum()
                shares[name][side] += float(tokens) / spans.tokens
    for name, (ours, theirs) in shares.items():
        finding = ""
        if abs(ours - theirs) >= _OVERLAP and max(ours, theirs) >= _OVERLAP_FACTOR * min(
            ours, theirs
        ):
            others = ",".join(sorted(setting.kept_overlap - {name}))
            finding = (
                f"has {'more' if ours > theirs else 'less'} text that overlaps the test items of "
                f"{name}: {ours:.2%} of its tokens against {theirs:.2%}. To rule it out, drop that "
                f"text from every run: 'decontamination.keep=[{others}]'."
            )
        yield _row(pair, "overlap", (ours, theirs, ours - theirs), finding, name)
