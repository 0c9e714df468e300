"""What each condition is, in one line of plain words for the report."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from data_interventions.operations import Data, parse_operation
from pipeline.config.runs.table import Branch, Released

if TYPE_CHECKING:
    from pipeline.config.runs.table import Condition, RunTable


def descriptions_of(table: "RunTable") -> dict[str, str]:
    trained = {condition.name: _description(condition, table) for condition in table.reported}
    return trained | dict.fromkeys(table.imported, "runs of another trainer")


def _description(condition: "Condition", table: "RunTable") -> str:
    control = table.conditions.get(condition.compare_to or "")
    operations = ", then ".join(_operation(one, condition.reads) for one in condition.data)
    parts = [operations + _window(*condition.window)] if operations else []
    if condition.base and condition.base != condition.compare_to:
        parts.append(f"on the data of {table.conditions[condition.base].label}")
    if control is None or control.start != condition.start:
        parts += _start(condition, table)
    settings = [
        f"{key.replace('_', ' ')} {f'{value:g}' if isinstance(value, float) else value}"
        for key in condition.declared
        if control is None or getattr(control.training, key) != getattr(condition.training, key)
        if (value := getattr(condition.training, key)) is not None
    ]
    if settings:
        parts.append(f"{'' if parts else 'the same data, '}with {' and '.join(settings)}")
    return "; ".join(parts) or "the data as it is"


def _start(condition: "Condition", table: "RunTable") -> list[str]:
    start = condition.start
    how = "fine-tuned on instructions, from" if condition.reads == "examples" else "from"
    if isinstance(start, Branch):
        if start.study:
            return [f"{how} {start.condition} of another study at step {start.step:,}"]
        return [f"{how} {table.conditions[start.condition].label} at step {start.step:,}"]
    return [f"{how} {start.name}"] if isinstance(start, Released) else []


def _window(start: float, end: float) -> str:
    if (start, end) == (0, 1):
        return ""
    if start > 0 and end < 1:
        return f", from {_percent(start)} to {_percent(end)} of training"
    part = "half" if end - start == 0.5 else f"{_percent(end - start)} of training"
    return f", in the {'first' if start == 0 else 'last'} {part}"


def _operation(mapping: Mapping[str, Any], data: Data = "tokens") -> str:
    name = mapping["op"]
    if name not in _WORDS:
        settings = ", ".join(f"{key}={value}" for key, value in mapping.items() if key != "op")
        return f"the text after {name}({settings})"
    return _WORDS[name](parse_operation(mapping, "operation", data))


def _percent(share: float) -> str:
    return f"{100 * share:.4g}%"


def _times(times: float) -> str:
    return "once" if times == 1 else f"{times:g} times"


def _source(source: Any) -> str:
    return str(source.name or ", ".join(source.paths) or source.reader)


def _weights(weights: Mapping[str, float]) -> str:
    total = sum(weights.values())
    return ", ".join(f"{name} {weight / total:.0%}" for name, weight in weights.items() if weight)


def _repeat(op: Any) -> str:
    text = f"the same {' and '.join(op.domains)} text" if op.domains else "the same text"
    share = f" in {_percent(op.share)} of the tokens" if op.share < 1 else ""
    return f"{text} {_times(op.times)}{' on average' * bool(op.skew)}{share}"


def _dedup(op: Any) -> str:
    kind = f"duplicates by {op.field}" if op.field else f"{op.method or 'exact'} duplicates"
    return f"{kind} removed" if op.fraction == 1 else f"{_percent(op.fraction)} of {kind} removed"


def _filter(op: Any) -> str:
    value = op.field or op.function or op.model or "text"
    tests = [
        f"{words} {', '.join(map(str, given)) if isinstance(given, tuple) else given}"
        for words, given in (
            ("is one of", op.include),
            ("is none of", op.exclude),
            ("is at least", op.min),
            ("is at most", op.max),
            ("matches", op.matches),
        )
        if given is not None
    ]
    for end, share in (("top", op.top), ("bottom", op.bottom)):
        if share is not None:
            tests.append(f"is in the {end} {_percent(share)}{f' of its {op.per}' * bool(op.per)}")
    kept = " (or is missing)" * (op.missing == "keep")
    return f"only {op.unit}s whose {value} {' and '.join(tests) or 'is true'}{kept}"


def _insert(op: Any) -> str:
    items = f"the {op.split} items of {op.benchmark}" if op.benchmark else _source(op.source)
    return f"{items} inserted {_times(op.times)}"


def _placebo(op: Any) -> str:
    if not op.of:
        return "other documents of the same kind"
    return "random documents with the domains and lengths of those that are kept"


def _reweight(op: Any) -> str:
    return f"a mix of {_weights(op.weights)}" + (f" moving to {_weights(op.to)}" if op.to else "")


_WORDS: dict[str, Callable[[Any], str]] = {
    "align": lambda op: f"{_percent(op.share)} of the tokens from {op.benchmark} ({op.split})",
    "balance": lambda op: f"an equal share for each {op.by.replace('auto', 'domain')}",
    "dedup": _dedup,
    "filter": _filter,
    "insert": _insert,
    "mix": lambda op: f"{_percent(op.share)} of the tokens from {_source(op.source)}",
    "placebo": _placebo,
    "random_removal": lambda op: f"{_percent(op.fraction)} of the documents dropped at random",
    "remove": lambda op: f"{len(op.hashes):,} listed documents taken out",
    "repeat": _repeat,
    "replace": lambda op: f"{_percent(op.share)} of the records as in {_source(op.source)}",
    "replace_rare_words": lambda op: (
        f"rare words, {_percent(1 - op.keep)} of the text, replaced by common ones"
    ),
    "reweight": _reweight,
    "sample_mixture": lambda op: f"random weights for each {op.by}",
    "scramble": lambda op: f"{_percent(op.fraction)} of each document's words shuffled",
    "select_frequent": lambda _: "only the documents with the commonest tokens",
    "teacher_rewrite": lambda op: f"the text as {op.model} rewrites it",
    "remove_at_random": lambda _: "as many examples removed as by de-duplication, but at random",
    "remove_repeated_prompts": lambda op: (
        f"{_percent(op.fraction)} of the examples that repeat a prompt removed"
    ),
}
