"""A user's tables of mixtures: a row a run, with a column for each domain and each score."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from diagnostics.forecast.reading import count_in
from diagnostics.runs.metrics import default_metric
from diagnostics.runs.readers.table_rows import (
    Row,
    Source,
    check_losses,
    cleaned,
    matches,
    read_rows,
    source_name,
)
from shadows_core.errors import InputError, first_few
from shadows_core.numbers import Mark

#: Weights are often rounded. A row's sum may differ from the usual one by this share.
_ROUNDING = 0.05
_SCALES = ("size", "params", "parameters", "tokens", "step", "steps")
#: Sizes or budgets closer than this, as a ratio, are the same.
_SAME_SCALE = 1.1


@dataclass(frozen=True, eq=False)
class Swarm:
    """Runs of one size on different mixtures. Both tables have a row a run, indexed by its name."""

    #: Each row sums to 1.
    weights: pd.DataFrame
    scores: pd.DataFrame
    #: The scores whose mean is the objective.
    objective: list[str]
    notes: list[str]

    def is_raised(self) -> bool:
        """Whether the objective's names say that higher is better, and not lower."""
        known = {default_metric(name, 1.0, 1.0).direction: name for name in self.objective}
        if None in known:
            raise InputError(
                f"It is not known which way is better for {known[None]}. Give --maximize or "
                "--minimize."
            )
        if len(known) > 1:
            raise InputError(
                f"The objective is a mean of {known['higher']}, which is better when higher, and "
                f"of {known['lower']}, which is not. Narrow --objective, or give --maximize or "
                "--minimize."
            )
        return "higher" in known


def swarm_of(
    weights: pd.DataFrame, scores: pd.DataFrame, objective: Sequence[str], further: Sequence[str]
) -> Swarm:
    """From a study's own tables, whose names of domains are exact and must stay so."""
    counted = _matching("the study", scores.columns, "--objective", objective)
    measured = [*counted, *_matching("the study", scores.columns, "--scores", further)]
    scores = scores[list(dict.fromkeys(measured))]
    whole = scores.abs().lt(np.inf).all(axis=1)
    shares = weights[whole].div(weights[whole].sum(axis=1), axis=0)
    return Swarm(shares, scores[whole], counted, _lacking(list(scores.index[~whole])))


def read_swarm(
    source: Source,
    weights: Sequence[str],
    objective: Sequence[str],
    scores: Sequence[str] = (),
    decimal: Mark | None = None,
) -> Swarm:
    """`weights`, `objective` and the further `scores` are globs of column names."""
    rows = list(read_rows(source, (), (), decimal, [*weights, *objective, *scores]))
    domains = _columns(source, rows, "--weights", weights)
    counted = _columns(source, rows, "--objective", objective)
    measured = counted | _columns(source, rows, "--scores", scores)
    if both := [name for key, name in domains.items() if key in measured]:
        raise InputError(
            f'{source_name(source)}: the column "{both[0]}" would be both a weight and a score. '
            "Narrow --weights or --objective."
        )
    blank = [row.place for row in rows if any(map(row.is_blank, measured))]
    kept = [row for row in rows if not any(map(row.is_blank, measured))]
    for column in _SCALES:
        if column not in measured and column not in domains:
            _check_one_scale(kept, column)
    values = [[_number(row, key) for key in measured] for row in kept]
    places = [row.place for row in kept]
    table = pd.DataFrame(values, places, list(measured.values()), dtype=float)
    for name in counted.values():
        check_losses(name, table[name])
    return Swarm(_weights(kept, domains), table, list(counted.values()), _lacking(blank))


def read_weights(
    source: Source, domains: Sequence[str], globs: Sequence[str], decimal: Mark | None = None
) -> pd.DataFrame:
    """Mixtures to predict. They have the same `domains`, and no other that matches the `globs`."""
    rows = list(read_rows(source, (), (), decimal, [*globs, *domains]))
    keys = dict.fromkeys(key for row in rows for key in row.cells)
    columns = {_same(domain, keys): domain for domain in domains}
    if None in columns or len(columns) < len(domains):
        lacking = columns.get(None) or next(
            name for name in domains if name not in columns.values()
        )
        raise InputError(
            f'{source_name(source)} has no column "{lacking}". It needs one for each domain.'
        )
    if new := [name for key, name in rows[0].measured.items() if key not in columns]:
        raise InputError(
            f'{source_name(source)}: no run was trained on "{new[0]}". Remove that column.'
        )
    return _weights(rows, {str(key): domain for key, domain in columns.items()})


def read_available(
    source: Source, domains: Sequence[str], decimal: Mark | None = None
) -> dict[str, float]:
    """The tokens that each of the `domains` has, from the columns `domain` and `tokens`."""
    given: dict[str, float] = {}
    for row in read_rows(source, ["domain", "tokens"], (), decimal, ["tokens"]):
        name, tokens = row.name("domain"), _number(row, "tokens")
        if name in given or tokens < 0:
            raise InputError(f"{row.place}: give {name} one row, with 0 tokens or more.")
        given[name] = tokens
    return {domain: given[name] for domain in domains if (name := cleaned(domain)) in given}


def _same(name: str, among: Iterable[str]) -> str | None:
    """The one that looks like `name`, though it may differ in case, spaces or Unicode form."""
    alike = [one for one in among if cleaned(one).casefold() == cleaned(name).casefold()]
    return name.casefold() if name.casefold() in alike else next(iter(alike), None)


def _lacking(runs: Sequence[str]) -> list[str]:
    return [f"Runs that lack a score are left out: {len(runs)}, from {at} on." for at in runs[:1]]


def _check_one_scale(rows: list[Row], column: str) -> None:
    """A difference in size would be put down to the mixtures."""
    firsts = {row.text(column): row for row in reversed(rows) if not row.is_blank(column)}
    if len(firsts) < 2:
        return
    with suppress(InputError):
        counts = [count_in(row, column) for row in firsts.values()]
        if max(counts) <= _SAME_SCALE * min(counts):
            return
    raise InputError(
        f'The runs differ in "{column}" ({first_few(reversed(firsts), 4)}), and a mixture is '
        "fitted at one size and one token budget. Keep the rows of one or, if that column is "
        "something else, rename it."
    )


def _columns(source: Source, rows: list[Row], flag: str, globs: Sequence[str]) -> dict[str, str]:
    keys = _matching(source_name(source), {**rows[0].measured, **rows[0].cells}, flag, globs)
    return {key: rows[0].measured[key] for key in keys}


def _matching(place: str, columns: Iterable[str], flag: str, globs: Sequence[str]) -> list[str]:
    names = list(columns)
    for glob in globs:
        if not any(matches(name, [glob]) for name in names):
            raise InputError(
                f'{flag}: no column of {place} matches "{glob}". The columns are '
                f"{first_few(names, 40)}."
            )
    return [name for name in names if matches(name, globs)]


def _number(row: Row, column: str) -> float:
    value = float(row.number(column)) / (100 if row.text(column).endswith("%") else 1)
    if abs(value) > 1e100:
        raise InputError(f"{row.place}: the {column} is beyond 1e100. Rescale it.")
    return value


def _weights(rows: list[Row], domains: dict[str, str]) -> pd.DataFrame:
    """Shares, percentages or counts of tokens, with an empty cell for 0."""
    cells = [[0.0 if row.is_blank(key) else _number(row, key) for key in domains] for row in rows]
    weights = np.array(cells).reshape(len(rows), len(domains))
    sums = weights.sum(axis=1)
    usual = float(np.median(sums)) if rows else 1.0
    for row, own, total in zip(rows, weights, sums, strict=True):
        if own.min() < 0:
            name = list(domains.values())[own.argmin()]
            raise InputError(f"{row.place}: the weight {name} is negative. Give 0 or more.")
        if total == 0 or abs(total - usual) > _ROUNDING * usual:
            raise InputError(
                f"{row.place}: the weights sum to {total:.4g}, and on most rows to {usual:.4g}. "
                "Mend that row, or check that --weights matches every domain and nothing else."
            )
    places = [row.place for row in rows]
    return pd.DataFrame(weights / sums[:, None], places, list(domains.values()))
