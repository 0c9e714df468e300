"""Scores over training, and by benchmark and category."""

from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from diagnostics.effects.categories import Member
from diagnostics.report import charts
from diagnostics.report.charts import BANDS, CHECKPOINT, DIFFERENCE, STEP, Axis, Panels
from diagnostics.report.numbers import number
from diagnostics.report.page import Block, Cell, Figure, Selector, Table, Text, chosen
from diagnostics.report.view import View
from diagnostics.report.wording import (
    INTERVAL,
    category_title,
    caveat,
    decided_tone,
    effect_cell,
    listed,
    metric_heading,
    score_unit,
)
from diagnostics.runs.metrics import HELD_OUT, HELD_OUT_SCORES, domain_of

COLOURED = (
    "Green is better and red worse, beyond τ and significantly. Only primary metrics are corrected "
    "together, so among many rows one may be coloured by chance."
)


def curves(view: View) -> Iterator[Figure]:
    """Every metric over training, as it is and against the control."""
    first = next(iter(view.metrics))
    score = next((metric.name for metric in view.primary if not metric.spectral), first)
    levels, contrasts = _levels(view), _contrasts(view)
    if levels["step"].nunique() > 1:
        yield _held_out(view, levels)
        yield _metric_over_training(view, levels, first)
    if contrasts["step"].nunique() > 1:
        yield _contrast_over_training(view, contrasts, score)
    yield _contrast_at_checkpoint(view, contrasts, score)


def short_curves(view: View, shown_first: str) -> Iterator[Figure]:
    """Only the two that reach every number."""
    if (levels := _levels(view))["step"].nunique() > 1:
        yield _metric_over_training(view, levels, shown_first)
    yield _contrast_at_checkpoint(view, _contrasts(view), shown_first)


def effect_by_domain(view: View) -> Iterator[Figure]:
    domains = {name: domain for name in view.metrics if (domain := domain_of(name))}
    if not (domains and view.compared):
        return
    rows = [
        (view.labels[condition], domain, v.difference, v.verdict_low, v.verdict_high, v.p_adjusted)
        for condition in view.compared
        for name, domain in {HELD_OUT: "(all)", **dict(sorted(domains.items()))}.items()
        if (v := view.verdicts.get((condition, name))) and not v.stopped
    ]
    yield Figure(
        view.name("effect_by_domain"),
        view.title("The effect on each domain of held-out text, at the last checkpoint"),
        "In bits per byte at the last checkpoint, so left of 0 is better. Each panel has its own "
        f"scale. {INTERVAL}.{_controls(view)}",
        charts.intervals(
            DIFFERENCE,
            view.colours_of(view.compared),
            rows=("domain", len(domains) + 1),
            panels=Panels("condition", across=3, shared_scale=False),
            details=["domain", "p_adjusted"],
        ),
        pd.DataFrame(
            rows, columns=["condition", "domain", "difference", "low", "high", "p_adjusted"]
        ),
    )


def _levels(view: View) -> pd.DataFrame:
    """Step 0 would dwarf the rest, and is shown only where there is no other."""
    levels = view.levels[view.levels["step"] > 0] if view.levels["step"].max() else view.levels
    return with_headings(view, view.labelled(levels))


def _contrasts(view: View) -> pd.DataFrame:
    rows = with_headings(view, view.labelled(view.whole.contrasts))
    rows = rows.assign(low=rows["verdict_low"], high=rows["verdict_high"])
    return rows[["condition", "metric", "step", "difference", "low", "high", "p_adjusted"]]


def _held_out(view: View, levels: pd.DataFrame) -> Figure:
    panels = Panels("metric", across=3, shared_scale=False)
    return Figure(
        view.name("heldout"),
        view.title("Held-out text over training"),
        f"Lower is better. {BANDS}",
        charts.lines(STEP, Axis("value", "Bits per byte"), view.colours, band=True, panels=panels),
        levels,
        where={"metric": [metric_heading(name) for name in HELD_OUT_SCORES]},
    )


def _metric_over_training(view: View, levels: pd.DataFrame, shown_first: str) -> Figure:
    return Figure(
        view.name("metric_over_training"),
        view.title("Any metric over training"),
        BANDS,
        charts.lines(STEP, Axis("value", chosen("metric")), view.colours, band=True),
        levels,
        [_menu(shown_first)],
    )


def _contrast_over_training(view: View, contrasts: pd.DataFrame, shown_first: str) -> Figure:
    colours = view.colours_of(view.compared)
    return Figure(
        view.name("contrast_over_training"),
        view.title("The difference from the control over training"),
        f"The runs are {view.pairing}. {INTERVAL}. With one seed there is none.{_controls(view)}",
        charts.lines(STEP, DIFFERENCE, colours, band=True, details=["p_adjusted"]),
        contrasts,
        [_menu(shown_first)],
    )


def _contrast_at_checkpoint(view: View, contrasts: pd.DataFrame, shown_first: str) -> Figure:
    return Figure(
        view.name("contrast_at_checkpoint"),
        view.title("The difference from the control at one checkpoint"),
        f"Points are mean differences. {INTERVAL}. Hover for the corrected p.{_controls(view)}",
        charts.intervals(DIFFERENCE, view.colours_of(view.compared), details=["p_adjusted"]),
        contrasts,
        [_menu(shown_first), CHECKPOINT],
    )


def _menu(metric: str) -> Selector:
    return Selector("metric", "Metric", metric_heading(metric))


def _controls(view: View) -> str:
    chained = [view.heading(condition) for condition in view.compared if view.against(condition)]
    return f" The control is not the baseline for {listed(chained)}." if chained else ""


def with_headings(view: View, table: pd.DataFrame, column: str = "metric") -> pd.DataFrame:
    """Metrics in words, in the order of the view's metrics and then of the steps."""
    rank = table[column].map({name: index for index, name in enumerate(view.metrics)})
    table = table.assign(rank=rank).sort_values(["rank", *({"step"} & set(table))], kind="stable")
    headings = {name: metric_heading(name) for name in view.metrics}
    return table.assign(**{column: table[column].map(headings)}).drop(columns="rank")


def score_tables(view: View, chances: Mapping[str, float] | None = None) -> Iterator[Block]:
    """The paper's Tables 2 and 3. `chances` has the chance level of some metrics."""
    categories = view.categories
    means = {name: mean for name, members in categories.items() if (mean := members[0].mean)}

    def table(name: str, title: str, kind: str, rows: Sequence[tuple[Cell, str]]) -> Table:
        header = [kind, *map(view.heading, view.conditions)]
        cells = [[head, *_scores(view, metric)] for head, metric in rows]
        caption = (
            "Means over seeds at the last checkpoint, then the difference from the control, "
            f"{view.pairing}, with the 95% interval. {COLOURED}"
        )
        return Table(view.name(name), view.title(title), caption, header, cells)

    def row(member: Member) -> tuple[Cell, str]:
        chance = (chances or {}).get(member.metric)
        detail = f"{category_title(member.category)}; {score_unit(view.metrics[member.metric])}"
        detail += f", chance {number(chance)}" if chance else ""
        return Cell(member.benchmark, detail=detail), member.metric

    everything = [row(member) for members in categories.values() for member in members]
    yield table("benchmarks", "Scores by benchmark", "Benchmark", everything)
    rows = [(Cell(name), mean) for name, mean in means.items()]
    yield table(
        "categories", "Scores by category: the plain mean of its benchmarks", "Category", rows
    )
    for name in categories:
        if name not in means:
            yield Text(f"{name} has no mean: higher is better for some of its benchmarks only.")


def _scores(view: View, metric: str) -> Iterator[Cell]:
    for condition in view.conditions:
        value = number(view.final_levels.get((condition, metric)), 4)
        verdict = view.verdicts.get((condition, metric))
        if verdict and verdict.control:
            effect = effect_cell(verdict)
            lines = [effect.text, effect.detail, caveat(verdict) if verdict.stopped else ""]
            yield Cell(value, decided_tone(verdict), "\n".join(filter(None, lines)))
        else:
            yield Cell(value)
