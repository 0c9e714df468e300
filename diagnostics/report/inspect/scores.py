"""Scores beside the weights: their paired differences, and the paper's Table 2."""

from diagnostics.benchmarks.lmms_eval import TaskScore
from diagnostics.benchmarks.stored_scores import Scores
from diagnostics.report.inspect.view import InspectionView
from diagnostics.report.marks import code, joined
from diagnostics.report.numbers import ABSENT, count, estimate, number
from diagnostics.report.page import Cell, Row, Section, Table, Text


def differences_table(view: InspectionView, scores: Scores) -> Table:
    """For the summary, below the changes of the weights."""
    found = {(score.model, score.benchmark, score.metric): score for score in scores.values}
    pairs = {(view.names[each.model], view.names[each.reference]) for each in scores.differences}
    several = len(pairs) != 1
    rows: list[Row] = []
    for each in scores.differences:
        old, new = (
            found.get((m, each.benchmark, each.metric)) for m in (each.reference, each.model)
        )
        pair = view.model_cell(view.names[each.model]), view.names[each.reference]
        rows.append(
            [
                *(pair if several else []),
                each.benchmark,
                _metric(new) if new else each.metric,
                *(number(score.value, 4) if score else ABSENT for score in (old, new)),
                *estimate(each.difference, each.low, each.high),
                count(each.items),
            ]
        )
    return Table(
        "score-differences",
        "Differences in scores" if several else "Scores of {} against {}".format(*min(pairs)),
        "Both models answered the same items, and the difference is taken item by item. Its "
        "interval covers the choice of items, and not what another training run would give.",
        [
            *(["Model", "Against"] if several else []),
            *("Benchmark", "Metric", "From", "To", "Difference", "95% interval", "Items"),
        ],
        rows,
        words=range(4 if several else 2),
    )


def scores_section(view: InspectionView, scores: Scores) -> Section:
    found: dict[tuple[str, str], dict[str, TaskScore]] = {}
    for score in scores.values:
        found.setdefault((score.benchmark, score.metric), {})[score.model] = score
    rows: list[Row] = []
    for (benchmark, _), by_model in sorted(found.items()):
        head = Cell(benchmark, detail=_metric(next(iter(by_model.values()))))
        most = max(score.items or 0 for score in by_model.values())
        rows.append([head, *(_cell(by_model.get(name), most) for name in view.names)])
    caption = (
        "Each on its task's own scale, with the standard error where one was given. Yellow marks "
        "a score taken on fewer items than the task has, or than another model answered."
    )
    header = ["Benchmark", *view.names.values()]
    table = Table("scores", "Scores by benchmark (the paper's Table 2)", caption, header, rows)
    unpaired = rows and view.inspection.differences and not scores.differences
    command = code("shadows evaluate --against")
    hint = joined(["For differences with intervals, score the models with ", command, "."])
    return Section("scores", "Scores", [table, Text(hint if unpaired else "")])


def _metric(score: TaskScore) -> str:
    return score.metric + ", lower is better" * (score.higher_is_better is False)


def _cell(score: TaskScore | None, most_items: int) -> Cell:
    if score is None:
        return Cell(ABSENT)
    whole = max(score.of_items or 0, most_items)
    partial = score.items is not None and score.items < whole
    details = [f"± {number(score.stderr, 2)}"] * (score.stderr is not None)
    details += [f"{count(score.items)} of {count(whole)} items"] * partial
    return Cell(number(score.value, 4), "fair" if partial else "", "\n".join(details))
