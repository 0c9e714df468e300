import pandas as pd
import pytest

from diagnostics.effects.compare import compare
from diagnostics.effects.config import ComparisonConfig, MetricRule
from diagnostics.effects.plan import AnalysisPlan
from diagnostics.runs.metrics import (
    WEIGHT_METRICS,
    apply_rules,
    check_study_rules,
    default_metric,
)
from diagnostics.statistics.pairing import COLUMNS
from shadows_core.errors import InputError

PAIR = {"base": None, "other": "base"}


@pytest.mark.parametrize(
    ("name", "typical", "direction", "tolerance"),
    [
        ("well_conditioned_pct", 80, "higher", 1),
        ("heldout_in_domain/bits_per_byte", 2, "lower", 0.01),
        ("facts/bits_per_byte_unseen", 2, "lower", 0.01),
        ("Val Loss", 3, "lower", 0.01),
        ("wikitext/word_perplexity", 30, "lower", 0.3),
        ("loss_bench/micro acc", 0.4, "higher", 0.01),
        ("accuracy", 40, "higher", 1),
        ("gsm8k/pass@4", 0.4, "higher", 0.01),
        ("x/brier_score", 0.4, "lower", 0.01),
        ("eval/downstream/quiz_rc (soft loss v2)", 0.4, "higher", 0.01),
        ("eval/downstream/quiz_rc (log soft loss)", -1, "higher", 0.05),
        ("eval/downstream/error_detection (accuracy)", 0.4, "higher", 0.01),
        ("eval/c4/CrossEntropyLoss", 3, "lower", 0.01),
        ("crossentropyloss/val", 3, "lower", 0.01),
        ("lm loss validation ppl", 30, "lower", 0.3),
        ("negative_log_likelihood", 3, "lower", 0.01),
        ("drop/f1", 0.4, "higher", 0.01),
        ("vision/mean_stable_rank", 50, "higher", 1),
    ],
)
def test_known_metrics_have_defaults(name, typical, direction, tolerance):
    metric = default_metric(name, typical, typical)
    assert (metric.direction, metric.tolerance) == (direction, tolerance)
    assert metric.basis != "unknown"


@pytest.mark.parametrize(
    "name",
    [
        *("glossary", "vaccines", "memory", "params-norm", "column_1", "loss_bench/size"),
        *("loss_scale", "arc/acc_stderr", "val loss (std)", "std_error", "grad_acc_steps"),
        *("accuracy_loss", "acc_drop", "neg_loss", "lora_alpha", "toxicity_prob"),
        *("eval/z_loss", "eval/load_balancing_loss", "eval/acc_time", "eval/loss/tokens"),
    ],
)
def test_a_name_that_only_resembles_a_known_one_has_no_direction(name):
    assert default_metric(name, 1, 1).direction is None


def test_published_tables_have_known_metrics(shared):
    table = pd.read_csv(shared / "data/published/overtraining.csv")
    for name in table["metric"].unique():
        expected = {"acc": "higher", "loss": "lower"}[name.partition("_")[0]]
        assert default_metric(name, 1, 1).direction == expected


def verdicts(names, **plan):
    """Each metric is higher by 1 under `other`."""
    rows = [
        (condition, seed, 10, name, 3 + lead + 0.01 * seed * (1 + lead))
        for condition, lead in (("base", 0), ("other", 1))
        for seed in range(4)
        for name in names
    ]
    found = compare(pd.DataFrame(rows, columns=COLUMNS), AnalysisPlan(PAIR, **plan))
    own = found.verdicts.query("condition == 'other'")
    return {row.metric: (row.trend, row.primary) for row in own.itertuples()}, found.warnings


def test_only_known_measures_that_are_not_of_training_data_are_primary_by_default():
    others = ["loss", "train_loss", "train/PPL", "Loss/train", "lm loss", "loss_metrics/max_loss"]
    found, warnings = verdicts(["val_loss", "loss_c4", "arc/acc", "leaks", *others])
    assert found == {
        **dict.fromkeys(["val_loss", "loss_c4"], ("Gap", True)),
        **dict.fromkeys(others, ("Gap", False)),
        "arc/acc": ("Ahead", True),
        "leaks": ("Higher", False),
    }
    assert "--direction leaks=lower" in warnings["message"].item()
    found, _ = verdicts(["accuracy", "val_accuracy", "ce_loss", "eval/ce_loss"])
    assert [name for name in found if found[name][1]] == ["val_accuracy", "eval/ce_loss"]
    assert verdicts(["loss"])[0] == {"loss": ("Gap", True)}
    assert "No metric is primary" in verdicts(["train_loss"])[1]["message"].item()


def test_the_user_says_what_a_name_does_not():
    assert verdicts(["leaks"], rules=(MetricRule("leaks", "lower"),))[0]["leaks"] == ("Gap", True)
    assert verdicts(["leaks"], primary=(MetricRule("leaks"),))[0]["leaks"] == ("Higher", True)


def test_every_metric_of_the_weights_is_known_as_one():
    assert all(default_metric(name, 1, 1).spectral for name in WEIGHT_METRICS)


def test_a_rule_for_one_benchmark_wins_over_a_general_one():
    rules = [MetricRule("arc/acc", tolerance=0.2), MetricRule("acc", "lower", 0.1)]
    metric = apply_rules(default_metric("arc/acc", 0.5, 0.5), rules)
    assert (metric.direction, metric.tolerance) == ("lower", 0.2)


@pytest.mark.parametrize(("name", "hint"), [("fact/acc", "facts"), ("median_alfa", "median_alpha")])
def test_a_misspelt_primary_metric_is_refused_before_training(name, hint):
    with pytest.raises(InputError, match=rf'comparison.primary.0.metric.*mean "{hint}"'):
        check_study_rules(ComparisonConfig((MetricRule(name),)), ["facts"])
