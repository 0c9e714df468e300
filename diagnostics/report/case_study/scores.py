"""The paper's Tables 3 to 8: each run's score and its difference, by category and benchmark."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from diagnostics.comparison.categories import Member, score_name
from diagnostics.comparison.compare import Plan, compare
from diagnostics.report.numbers import ABSENT, estimate, number
from diagnostics.report.page import Block, Cell, Row, Table, Tone
from diagnostics.report.sections.table_one import final_levels
from diagnostics.report.study import StudyResults
from diagnostics.report.view import View, records

#: By the end of a category's name, in the order of the tables.
_FORMS = {
    "trained": "trained prompts",
    "reworded": "reworded prompts",
    "unseen": "unseen in training",
    "shuffled": "shuffled among the items",
}
_FINE = "bits_per_byte"
_CAPTION = (
    "Means over seeds at the last checkpoint. Δ is the run minus its control, paired by seed, with "
    "its 95% interval; green and red mark a decided difference."
)


def score_tables(view: View, study: StudyResults) -> Iterator[Block]:
    yield _by_category(view, "case_categories", "Scores by category (the paper's Table 3)")
    # Accuracy can sit at its floor or its ceiling while the likelihood still moves.
    fine = view.measurements[view.measurements["metric"].str.endswith(f"/{_FINE}")]
    if len(fine):
        by_likelihood = replace(view, whole=compare(fine, Plan(view.controls)))
        title = "The same in bits per byte of the right answer: lower is better"
        yield _by_category(by_likelihood, "case_likelihoods", title)

    scores = view.own(study.tables["scores"])
    last = scores[scores["step"] == scores["step"].max()]
    means = last.groupby(["benchmark", "metric"])[["chance", "stderr"]].mean().reset_index()
    facts = {score_name(b, m): rest for b, m, *rest in means.to_numpy()}

    def row(benchmark: str, metric: str) -> tuple[Cell, str]:
        chance, error = (number(value, 2) for value in facts.get(metric, (None, None)))
        parts = [metric.rpartition("/")[2], f"chance {chance}", f"error over items {error}"]
        return Cell(benchmark, detail=", ".join(p for p in parts if ABSENT not in p)), metric

    for index, (name, members) in enumerate(_categories(view).items(), 1):
        rows = [row(member.benchmark, member.metric) for member in members]
        rows += [(Cell("Mean"), mean)] if (mean := members[0].mean) else []
        for member in members:
            if member.metric != (metric := score_name(member.benchmark, _FINE)):
                rows += [row(member.benchmark, metric)] * (metric in view.metrics)
        title = f"Scores by benchmark (the paper's Tables 4 to 8): {_title(name)}"
        yield _table(view, f"case_category_{index}", title, "Benchmark", rows)


def _categories(view: View) -> dict[str, list[Member]]:
    own = view.whole.categories[view.whole.categories["control"] == view.baseline]
    categories: dict[str, list[Member]] = {}
    for member in sorted(records(own, Member), key=lambda member: _rank(member.category)):
        categories.setdefault(member.category, []).append(member)
    return categories


def _by_category(view: View, name: str, title: str) -> Table:
    rows = [
        (Cell(_title(category), detail=_metrics(members)), mean)
        for category, members in _categories(view).items()
        if (mean := members[0].mean)
    ]
    return _table(view, name, title, "Category", rows)


def _table(view: View, name: str, title: str, kind: str, rows: Sequence[tuple[Cell, str]]) -> Table:
    levels, header = final_levels(view), [kind, view.labels[view.baseline]]
    header += [text for condition in view.compared for text in (view.labels[condition], "Δ")]
    body: list[Row] = []
    for head, metric in rows:
        cells = [head, Cell(number(levels.get((view.baseline, metric))))]
        for condition in view.compared:
            cells += [
                Cell(number(levels.get((condition, metric)))),
                _difference(view, condition, metric),
            ]
        body.append(cells)
    return Table(view.name(name), title, _CAPTION, header, body, folded=kind == "Benchmark")


def _rank(category: str) -> int:
    return next(
        (at for at, form in enumerate(_FORMS) if category.endswith(f"_{form}")), len(_FORMS)
    )


def _title(category: str) -> str:
    stem, _, form = category.rpartition("_")
    return f"{stem}, {_FORMS[form]}" if form in _FORMS else category


def _metrics(members: Sequence[Member]) -> str:
    return ", ".join(dict.fromkeys(member.metric.rpartition("/")[2] for member in members))


def _difference(view: View, condition: str, metric: str) -> Cell:
    verdict = view.verdicts.get((condition, metric))
    if verdict is None:
        return Cell(ABSENT)
    tones: dict[str | None, Tone] = {} if verdict.descriptive else {"above": "good", "below": "bad"}
    text, interval = estimate(verdict.difference, verdict.low, verdict.high)
    return Cell(text, tones.get(verdict.ending, ""), interval)
