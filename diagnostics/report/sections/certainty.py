"""What the study could have detected, and what is known of the noise of one seed."""

from collections.abc import Sequence

from diagnostics.effects.power import Power
from diagnostics.effects.result import records
from diagnostics.effects.verdicts import Verdict
from diagnostics.report import statements, wording
from diagnostics.report.marks import stating
from diagnostics.report.numbers import ABSENT, count, number
from diagnostics.report.page import Cell, Row, Table
from diagnostics.report.statements import MOST_SEEDS
from diagnostics.report.view import View


def lower_bounds(view: View, verdicts: Sequence[Verdict]) -> Table:
    rows: list[Row] = []
    for verdict in verdicts:
        if floor := view.noise_floors.get((verdict.condition, verdict.metric)):
            error = number(floor.item_error, 2)
            how = (
                f"paired over {count(floor.items)} items" if floor.paired_by_item else "not paired"
            )
            rows.append(
                [
                    view.name_cell(verdict.condition),
                    wording.metric_heading(verdict.metric),
                    statements.effect_cell(verdict),
                    number(floor.checkpoint_noise, 2),
                    Cell(error, detail=how * (error != ABSENT)),
                ]
            )
    caption = (
        "The standard deviation of the difference over the second half of training, and its "
        "standard error had other items or held-out documents been drawn. Each is a lower bound on "
        "the noise: neither has what another seed would change. The first includes any trend, and "
        "the second is too large where it is not paired by item."
    )
    header = ["Condition", "Metric", "Difference", "Between late checkpoints", "Over items"]
    title = view.title("Lower bounds on the noise")
    return Table(view.name("lower_bounds"), title, caption, header, rows, words=(0, 1))


def power_table(view: View) -> Table:
    own = view.own(view.whole.power)
    powers = {(one.condition, one.metric): one for one in records(own, Power)}
    rows: list[Row] = [
        [
            view.name_cell(condition),
            wording.metric_heading(metric.name),
            count(power.seeds),
            number(power.paired_noise),
            number(power.detectable_effect),
            number(power.effect),
            f"over {MOST_SEEDS}"
            if (power.seeds_needed or 0) > MOST_SEEDS
            else count(power.seeds_needed),
            _to_settle(view.verdicts[condition, metric.name]),
        ]
        for metric in wording.scores_first(view.primary)[: statements.MOST_SPELT_OUT]
        for condition in view.compared
        if (power := powers.get((condition, metric.name)))
    ]
    caption = (
        "Paired noise is the standard deviation of the differences between seeds. The detectable "
        "effect is the smallest true difference that these seeds find "
        f"{max(own['power'], default=0):.0%} of the time. Seeds needed is for planning: that many "
        "would find the stated effect as often, if it were there. Seeds to settle is the total "
        "that would decide an Inconclusive verdict, if the difference is as it now appears. All "
        "rest on noise that few seeds estimate roughly. A dash means that it does not apply. "
        "power.csv and verdicts.csv have every metric."
    )
    header = ["Condition", "Metric", "Seeds", "Paired noise", "Detectable effect"]
    header += ["For an effect of", "Seeds needed", "Seeds to settle"]
    title = view.title("What the study could have detected")
    return Table(view.name("power"), title, caption, header, rows, words=(0, 1))


def _to_settle(verdict: Verdict) -> str:
    seeds = statements.seeds_to_settle(verdict)
    return stating(f"{seeds} seeds to settle", statements.row(verdict)) if seeds else ABSENT
