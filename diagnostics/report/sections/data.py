"""What the data of each condition looked like."""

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


def data(view: View, study: StudyResults) -> Iterator[Block]:
    yield windows(view, study)
    yield _corpora(view, view.own(study.tables["corpora"]))
    if "epochs" in study.tables and len(rows := view.own(study.tables["epochs"])):
        yield _epochs(view, rows)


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
