"""What the data of each condition looked like."""

import math
from collections.abc import Iterator

import pandas as pd

from diagnostics.report.numbers import count, number
from diagnostics.report.page import Block, Cell, Row, Table
from diagnostics.report.sections.training import windows
from diagnostics.report.study import StudyResults
from diagnostics.report.view import View

_COUNTS = {
    "window_tokens": "Tokens",
    "unique_tokens": "Unique tokens",
    "distinct_words": "Different words",
}
_MEASURES = {
    "unigram_entropy": "Unigram entropy (nats)",
    "vocabulary_coverage": "Vocabulary coverage",
    "rare_token_share": "Share of rare tokens",
    "zipf_slope": "Zipf slope",
}
_MOST_DOMAINS = 9
_NOTABLY_MORE = 1.1
#: Each bin by its upper end.
_EXPOSURES = {
    1: "Once",
    2: "Twice",
    4: "3–4 times",
    8: "5–8",
    16: "9–16",
    64: "17–64",
    math.inf: "65+",
}


def data(view: View, study: StudyResults) -> Iterator[Block]:
    yield windows(view, study)
    yield _corpora(view, view.own(study.tables["corpora"]))
    # Not every kind of corpus has each of these.
    for name, block in (
        ("exposures", _exposures),
        ("domains", _domains),
        ("epochs", _epochs),
        ("operations", _operations),
        ("overlap", _overlap),
    ):
        if name in study.tables and len(rows := view.own(study.tables[name])):
            yield block(view, rows)


def _corpora(view: View, corpora: pd.DataFrame) -> Table:
    shown = {key: title for key, title in (_COUNTS | _MEASURES).items() if key in corpora}

    def text(values: "pd.Series[float]", key: str) -> str:
        return count(values.mean()) if key in _COUNTS else number(values.mean(), 4)

    def cell(own: pd.DataFrame, key: str) -> Cell:
        theirs = own[f"control_{key}"].dropna() if f"control_{key}" in own else own[key][:0]
        return Cell(text(own[key], key), detail=f"control {text(theirs, key)}" * (len(theirs) > 0))

    rows: list[Row] = [
        [
            view.name_cell(str(name)),
            *(cell(own, k) for k in shown),
            count(own["max_exposures"].max()),
        ]
        for name, own in corpora.groupby("condition", sort=False)
    ]
    caption = (
        "Means over seeds, within each condition's window. Compare a value with its control's over "
        "the same steps, and not with another row: a longer window has more of everything. "
        "Rare words are spelt from common tokens, so their loss shows in the different words, and "
        "need not in the share of rare tokens. Exposures are how often any text was seen in the "
        "whole run."
    )
    header = ["Condition", *shown.values(), "Most exposures"]
    return Table(view.name("corpora"), view.title("What each run read"), caption, header, rows)


def _exposures(view: View, rows: pd.DataFrame) -> Table:
    times = pd.cut(rows["exposures"], [0, *_EXPOSURES], labels=list(_EXPOSURES.values()))
    rows = rows.assign(kind=times, tokens=rows["exposures"] * rows["unique_tokens"])
    caption = "Of the tokens in each window, the percentage whose text was read this often there."
    caption += " A branch counts what its trunk read too." * bool((rows["part"] == "trunk").any())
    return _shares(view, rows, "exposures", "How often text was seen (%)", caption)


def _domains(view: View, rows: pd.DataFrame) -> Table:
    names = rows["domain"].where(rows["domain"] != "", rows["source"]).astype(str)
    largest = rows.groupby(names)["tokens"].sum().nlargest(_MOST_DOMAINS).index
    rows = rows.assign(kind=names.where(names.isin(largest), "all others"))
    caption = "Percentages of the tokens in each window. Text with no domain goes by its source."
    return _shares(view, rows, "domains", "The mix of domains (%)", caption)


def _epochs(view: View, rows: pd.DataFrame) -> Table:
    """Each source, and then the most repeated domains that are not a whole source."""
    rows = rows.assign(name=rows["source"].where(rows["by"] == "source", rows["domain"]))
    sources = rows[rows["by"] == "source"]
    domains = rows[~rows["name"].isin([*sources["name"], ""])]
    most = domains.groupby("name")["epochs"].max().nlargest(_MOST_DOMAINS).index
    rows = pd.concat([sources, domains[domains["name"].isin(most)]])
    names = list(dict.fromkeys(rows["name"]))

    def cell(own: pd.DataFrame) -> Cell:
        epochs, tokens = own["epochs"].mean(), own["tokens"].sum()
        if not tokens:
            return Cell("0")
        times = tokens / own["unique_tokens"].sum()
        is_more = times > _NOTABLY_MORE * max(epochs, 1)
        return Cell(number(epochs, 3), detail=f"what is kept, {number(times, 3)}" * bool(is_more))

    body: list[Row] = [
        [view.name_cell(str(condition)), *(cell(own[own["name"] == name]) for name in names)]
        for condition, own in rows.groupby("condition", sort=False)
    ]
    caption = (
        "Each source was shrunk, so that a run repeats it as often as a run of target.tokens "
        "would. Epochs are over the whole run and the whole source, as means over seeds; sources "
        "come first, then domains. Where operations keep only a part, that is read more often."
    )
    title = view.title("Epochs of each source")
    return Table(view.name("epochs"), title, caption, ["Condition", *names], body)


def _shares(view: View, rows: pd.DataFrame, name: str, title: str, caption: str) -> Table:
    """How the `tokens` of each condition's window divide among the values of `kind`."""
    sums = rows[rows["part"] == "window"].groupby(["condition", "kind"])["tokens"].sum()
    shares = (100 * sums / sums.groupby(level="condition").transform("sum")).unstack(fill_value=0)
    body: list[Row] = [
        [view.name_cell(condition), *(f"{share:.1f}" for share in shares.loc[condition])]
        for condition in view.conditions
        if condition in shares.index
    ]
    return Table(view.name(name), view.title(title), caption, ["Condition", *shares.columns], body)


def _operations(view: View, rows: pd.DataFrame) -> Table:
    keys = ["condition", "operation", "action", "reason"]
    sums = rows.groupby(keys, sort=False)[["documents", "tokens"]].sum(min_count=1)
    seeds = rows.groupby("condition")["seed"].nunique().to_dict()
    body = [
        [view.name_cell(name), operation, action, reason, *(count(n / seeds[name]) for n in totals)]
        for name, operation, action, reason, *totals in sums.reset_index().to_numpy()
    ]
    return Table(
        view.name("operations"),
        view.title("What each operation did, and why"),
        "Means over seeds, counted in the text that was on offer to the operation.",
        ["Condition", "Operation", "Action", "Reason", "Documents", "Tokens"],
        body,
        words=range(4),
        folded=True,
    )


def _overlap(view: View, rows: pd.DataFrame) -> Table:
    columns = ["items", "items_too_short", "pool_documents", "documents"]
    most = rows.groupby("benchmark", sort=False)[columns].max().reset_index()
    return Table(
        view.name("overlap"),
        view.title("Overlap with test items and held-out text"),
        "Documents that share n-grams with the test items: in the pool, and the most that any run "
        "consumed. The audit fails on a consumed one that was not declared.",
        ["Benchmark", "Items", "Too short to match", "In the pool", "Consumed"],
        [[name, *map(count, counts)] for name, *counts in most.to_numpy()],
        folded=True,
    )
