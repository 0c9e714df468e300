"""What the data of each condition looked like."""

from collections.abc import Iterator

import pandas as pd

from diagnostics.report import charts
from diagnostics.report.charts import Axis
from diagnostics.report.numbers import count, number
from diagnostics.report.page import Block, Cell, Figure, Row, Table
from diagnostics.report.sections.training import windows
from diagnostics.report.study import StudyResults
from diagnostics.report.view import View

_COUNTS = {"window_tokens": "Tokens", "unique_tokens": "Unique tokens"}
_MEASURES = {
    "unigram_entropy": "Unigram entropy (nats)",
    "vocabulary_coverage": "Vocabulary coverage",
    "rare_token_share": "Share of rare tokens",
    "zipf_slope": "Zipf slope",
}
_MOST_DOMAINS = 9


def data(view: View, study: StudyResults) -> Iterator[Block]:
    yield windows(view, study)
    yield _corpora(view, view.own(study.tables["corpora"]))
    # Not every kind of corpus has each of these.
    for name, block in (
        ("exposures", _exposures),
        ("domains", _domains),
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
        "Means over seeds, within each condition's window. Compare a value with the one below it, "
        "which is its control's over the same steps: a longer window has more of everything. "
        "Exposures are how often any text was seen in the whole run."
    )
    header = ["Condition", *shown.values(), "Most exposures"]
    return Table(view.name("corpora"), view.title("What each run read"), caption, header, rows)


def _shares(rows: pd.DataFrame, by: str, amount: str) -> "pd.Series[float]":
    """The percentage of a condition's window, over all seeds."""
    sums = rows[rows["part"] == "window"].groupby(["condition", by], sort=False)[amount].sum()
    return 100 * sums / sums.groupby(level="condition").transform("sum")


def _exposures(view: View, rows: pd.DataFrame) -> Figure:
    rows = rows.assign(tokens=rows["exposures"] * rows["unique_tokens"])
    shares = _shares(rows, "exposures", "tokens").rename("percent").reset_index()
    return Figure(
        view.name("exposures"),
        view.title("How often the text of the window was seen"),
        "Of the tokens read in the window, the share whose text was read this many times there. "
        "Conditions that repeat nothing lie on top of each other, at 1.",
        charts.scatter(
            Axis("exposures", "Exposures", whole=True),
            Axis("percent", "Tokens in the window (%)", guides=(0,)),
            view.colours,
        ),
        view.labelled(shares),
    )


def _domains(view: View, rows: pd.DataFrame) -> Table:
    names = rows["domain"].where(rows["domain"] != "", rows["source"]).astype(str)
    largest = rows.groupby(names)["tokens"].sum().nlargest(_MOST_DOMAINS).index
    rows = rows.assign(domain=names.where(names.isin(largest), "all others"))
    shares = _shares(rows, "domain", "tokens").unstack(fill_value=0)
    body: list[Row] = [
        [view.name_cell(name), *(f"{share:.1f}" for share in shares.loc[name])]
        for name in view.conditions
        if name in shares.index
    ]
    caption = "Percentages of the tokens in each window. Text with no domain goes by its source."
    header = ["Condition", *shares.columns]
    return Table(view.name("domains"), view.title("The mix of domains (%)"), caption, header, body)


def _operations(view: View, rows: pd.DataFrame) -> Table:
    keys = ["condition", "operation", "action", "reason"]
    sums = rows.groupby(keys, sort=False)[["documents", "tokens"]].sum() / rows["seed"].nunique()
    body = [
        [view.name_cell(name), operation, action, reason, count(documents), count(tokens)]
        for name, operation, action, reason, documents, tokens in sums.reset_index().to_numpy()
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
