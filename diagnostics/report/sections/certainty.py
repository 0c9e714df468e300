"""Every verdict, the noise behind it, and what the study could have detected."""

from collections.abc import Iterator, Sequence

from diagnostics.effects.power import Power
from diagnostics.effects.result import records
from diagnostics.effects.verdicts import Verdict
from diagnostics.report import wording
from diagnostics.report.numbers import ABSENT, count, number, p_value
from diagnostics.report.page import Block, Cell, Row, Table
from diagnostics.report.view import View
from diagnostics.runs.metrics import HELD_OUT_SCORES
from diagnostics.statistics.noise import Noise


def verdict_table(view: View, *, primary: bool) -> Table:
    rows = []
    for metric in view.metrics.values():
        if metric.primary == primary and view.compared:
            head = Cell(wording.metric_heading(metric.name), detail=wording.rule_of(metric))
            own = (view.verdicts.get((condition, metric.name)) for condition in view.compared)
            rows.append([head, *(wording.verdict_cell(verdict, metric) for verdict in own)])
    kind = "primary" if primary else "exploratory"
    caption = "The trend, and the difference from the control at the last checkpoint. " + (
        "These tests are corrected together."
        if primary
        else "Each metric is corrected on its own, so among many some will stand out by chance: "
        "take these as leads for a new study."
    )
    header = ["Metric", *map(view.heading, view.compared)]
    title = view.title(f"The trend of every {kind} metric")
    return Table(view.name(f"verdicts_{kind}"), title, caption, header, rows, folded=not primary)


def certainty(view: View) -> Iterator[Block]:
    yield _power_table(view)
    shown = [v for v in view.verdicts.values() if v.primary or v.metric in HELD_OUT_SCORES]
    yield floor_table(view, shown, "noise_floors", "Noise from items and from checkpoints")
    yield _noise_table(view)
    yield verdict_table(view, primary=False)


def floor_table(view: View, verdicts: Sequence[Verdict], name: str, title: str) -> Table:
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
                    wording.effect_cell(verdict),
                    number(floor.checkpoint_noise, 2),
                    Cell(error, detail=how * (error != ABSENT)),
                ]
            )
    caption = (
        "The standard deviation of the difference over the second half of training, and its "
        "standard error had other items or held-out documents been drawn. Each is a lower bound on "
        "the noise: neither has what another seed would change. The first includes any trend, and "
        "the second is too large where it is not paired by item. An interval over seeds holds for "
        "these very items."
    )
    header = ["Condition", "Metric", "Difference", "Between late checkpoints", "Over items"]
    return Table(view.name(name), view.title(title), caption, header, rows, words=(0, 1))


def _power_table(view: View) -> Table:
    own = view.own(view.whole.power)
    powers = {(one.condition, one.metric): one for one in records(own, Power)}
    rows: list[Row] = [
        [
            view.name_cell(condition),
            wording.metric_heading(metric.name),
            count(power.seeds),
            number(power.paired_noise),
            p_value(view.last_contrasts[condition, metric.name].p_adjusted),
            number(power.detectable_effect),
            number(power.effect),
            _seeds(power.seeds_needed),
            _to_settle(view.verdicts[condition, metric.name]),
        ]
        for metric in view.primary
        for condition in view.compared
        if (power := powers.get((condition, metric.name)))
    ]
    caption = (
        "Paired noise is the standard deviation of the differences between seeds. The detectable "
        "effect is the smallest true difference that these seeds find "
        f"{max(own['power'], default=0):.0%} of the time. The last two columns answer "
        "different questions. Seeds needed is for planning: that many would find the stated effect "
        "as often, if it were there. Seeds to settle is the total that would "
        "decide an Inconclusive verdict, if the difference is as it now appears. All rest on noise "
        "that few seeds estimate roughly. A dash means that it does not apply, as with one seed. "
        "power.csv and verdicts.csv have every metric."
    )
    header = ["Condition", "Metric", "Seeds", "Paired noise", "Corrected p", "Detectable effect"]
    header += ["For an effect of", "Seeds needed", "Seeds to settle"]
    title = view.title("What the study could have detected")
    return Table(view.name("power"), title, caption, header, rows, words=(0, 1))


def _seeds(seeds: int | None) -> str:
    return f"over {wording.MOST_SEEDS}" if seeds and seeds > wording.MOST_SEEDS else count(seeds)


def _to_settle(verdict: Verdict) -> str:
    is_open = verdict.state == "open" and not verdict.descriptive
    return _seeds(verdict.seeds_to_settle or wording.MOST_SEEDS + 1) if is_open else ABSENT


def _noise_table(view: View) -> Table:
    own = view.of_baseline(view.whole.noise)
    rows = [
        [
            wording.metric_heading(one.metric),
            *map(number, (one.seed_noise, one.checkpoint_noise, one.signal, one.signal_to_noise)),
        ]
        for one in records(own.sort_values("signal_to_noise", ascending=False), Noise)
        if view.metrics[one.metric].primary
    ]
    caption = (
        "Noise is a standard deviation: between seeds at the last checkpoint, and within the "
        "baseline's runs over the second half of training, where it includes what they still "
        "learn. The signal is the range of the conditions' means. The ratio divides it by the "
        "noise between seeds, or with one seed by that between checkpoints. noise.csv has every "
        "metric."
    )
    header = ["Metric", "Between seeds", "Between late checkpoints", "Signal", "Signal to noise"]
    title = view.title("Signal and noise of the primary metrics")
    return Table(view.name("noise_primary"), title, caption, header, rows)
