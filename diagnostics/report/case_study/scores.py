"""The paper's Tables 3 to 8: each run's score and its difference, by category and benchmark."""

from collections.abc import Iterator, Sequence

from diagnostics.effects.categories import Member, likelihood_mean
from diagnostics.report.marks import joined, naming
from diagnostics.report.numbers import number
from diagnostics.report.page import Cell, Table
from diagnostics.report.sections.scores import score_table
from diagnostics.report.statements import doubt, tally
from diagnostics.report.study import StudyResults
from diagnostics.report.view import View
from diagnostics.report.wording import category_title, score_unit
from diagnostics.runs.metrics import FORMS, form_of, score_name

_FINE = "bits_per_byte"


def instruction_means(view: View) -> dict[str, str]:
    """By category, the metric of its mean. Shuffled images check the test, and are no skill."""
    return {
        category: mean
        for category, members in _categories(view).items()
        if (mean := members[0].mean) and form_of(category) not in (None, "shuffled")
    }


def score_sentence(view: View, condition: str) -> str:
    """In which categories of instructions a fine-tuning run is better or worse than its control."""
    found = (view.verdicts.get((condition, name)) for name in instruction_means(view).values())
    judged = [(view.metrics[one.metric], one) for one in found if one]
    if not judged:
        return ""
    opening = "In one seed, its" if any(one.descriptive for _, one in judged) else "Its"
    among = f" of the {len(judged)} categories below" * (len(judged) > 1)
    others = " These scores are exploratory; Findings has the primary ones."
    ending = "." + others * (not any(one.primary for _, one in judged))
    return joined([f"{opening} score is ", tally(judged), among, doubt(judged), ending])


def category_tables(view: View) -> Iterator[Table]:
    """The paper's Table 3, and then the same in likelihoods."""
    yield _by_category(view, "case_categories", "Scores by category (the paper's Table 3)")
    # Accuracy can sit at its floor or its ceiling while the likelihood still moves.
    fine = [
        (Cell(naming(category_title(category), metric), detail="lower is better"), metric)
        for category in _categories(view)
        if (metric := likelihood_mean(category)) in view.metrics
    ]
    if fine:
        title = "The same in bits per byte of the right answer"
        yield score_table(view, "case_likelihoods", title, "Category", fine)


def benchmark_tables(view: View, study: StudyResults) -> Iterator[Table]:
    scores = view.own(study.tables["scores"])
    last = scores[scores["step"] == scores["step"].max()]
    means = last.groupby(["benchmark", "metric"])[["chance", "stderr"]].mean().reset_index()
    facts = {score_name(b, m): rest for b, m, *rest in means.to_numpy()}

    def row(benchmark: str, metric: str) -> tuple[Cell, str]:
        known = zip(("chance", "error over items"), facts.get(metric, ()), strict=False)
        parts = [f"{name} {number(value, 2)}" for name, value in known if value > 0]
        return Cell(benchmark, detail=", ".join([score_unit(view.metrics[metric]), *parts])), metric

    for index, (name, members) in enumerate(_categories(view).items(), 1):
        rows = [row(member.benchmark, member.metric) for member in members]
        rows += [(Cell("Mean"), mean)] if (mean := members[0].mean) else []
        rows += [row(*both) for both in _likelihoods(view, members).items()]
        title = f"Scores by benchmark (the paper's Tables 4 to 8): {category_title(name)}"
        yield score_table(view, f"case_category_{index}", title, "Benchmark", rows)


def _categories(view: View) -> dict[str, list[Member]]:
    """In the order of the forms, and then the study's own."""
    order = (*FORMS, None)
    return dict(sorted(view.categories.items(), key=lambda item: order.index(form_of(item[0]))))


def _likelihoods(view: View, members: Sequence[Member]) -> dict[str, str]:
    """By benchmark, its bits per byte, where it has them and counts with another metric."""
    names = ((member, score_name(member.benchmark, _FINE)) for member in members)
    return {m.benchmark: name for m, name in names if name != m.metric and name in view.metrics}


def _by_category(view: View, name: str, title: str) -> Table:
    rows = []
    for category, members in _categories(view).items():
        if mean := members[0].mean:
            units = dict.fromkeys(score_unit(view.metrics[member.metric]) for member in members)
            rows.append(
                (Cell(naming(category_title(category), mean), detail=", ".join(units)), mean)
            )
    return score_table(view, name, title, "Category", rows)
