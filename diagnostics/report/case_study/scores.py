"""The paper's Tables 3 to 8: each run's score and its difference, by category and benchmark."""

from collections.abc import Iterator, Sequence

from diagnostics.comparison.categories import Member, score_name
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
_CAPTION = (
    "Means over seeds at the last checkpoint. Δ is the run minus its control, paired by seed, with "
    "its 95% interval; green and red mark a decided difference."
)


def score_tables(view: View, study: StudyResults) -> Iterator[Block]:
    own = view.whole.categories[view.whole.categories["control"] == view.baseline]
    categories: dict[str, list[Member]] = {}
    for member in sorted(records(own, Member), key=lambda member: _rank(member.category)):
        categories.setdefault(member.category, []).append(member)
    scores = view.own(study.tables["scores"])
    last = scores[scores["step"] == scores["step"].max()]
    means = last.groupby(["benchmark", "metric"])[["chance", "stderr"]].mean().reset_index()
    facts = {score_name(b, m): rest for b, m, *rest in means.to_numpy()}
    levels = final_levels(view)

    def table(name: str, title: str, kind: str, rows: Sequence[tuple[Cell, str]]) -> Table:
        header = [kind, view.labels[view.baseline]]
        header += [text for arm in view.arms for text in (view.labels[arm], "Δ")]
        body: list[Row] = []
        for head, metric in rows:
            cells = [head, Cell(number(levels.get((view.baseline, metric))))]
            for arm in view.arms:
                cells += [Cell(number(levels.get((arm, metric)))), _difference(view, arm, metric)]
            body.append(cells)
        return Table(view.name(name), title, _CAPTION, header, body, folded=kind == "Benchmark")

    def row(benchmark: str, metric: str) -> tuple[Cell, str]:
        chance, error = (number(value, 2) for value in facts.get(metric, (None, None)))
        parts = {metric.rpartition("/")[2]: "", f"chance {chance}": chance}
        parts[f"error over items {error}"] = error
        detail = ", ".join(text for text, value in parts.items() if value != ABSENT)
        return Cell(benchmark, detail=detail), metric

    summary = [
        (Cell(_title(name), detail=_metrics(members)), mean)
        for name, members in categories.items()
        if (mean := members[0].mean)
    ]
    yield table("case_categories", "Scores by category (the paper's Table 3)", "Category", summary)
    for index, (name, members) in enumerate(categories.items(), 1):
        rows = [row(member.benchmark, member.metric) for member in members]
        rows += [(Cell("Mean"), mean)] if (mean := members[0].mean) else []
        # Accuracy can sit at its floor or its ceiling while the likelihood still moves.
        fine = ((m.benchmark, score_name(m.benchmark, "bits_per_byte")) for m in members)
        rows += [row(b, m) for b, m in fine if m in view.metrics and m not in dict(rows).values()]
        title = f"Scores by benchmark (the paper's Tables 4 to 8): {_title(name)}"
        yield table(f"case_category_{index}", title, "Benchmark", rows)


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
