import pytest

from diagnostics.comparison.config import ComparisonConfig, MetricRule
from diagnostics.comparison.metrics import (
    WEIGHT_METRICS,
    apply_rules,
    check_study_rules,
    default_metric,
)
from shadows_core.errors import InputError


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
        ("vision/mean_stable_rank", 50, "higher", 1),
    ],
)
def test_known_metrics_have_defaults(name, typical, direction, tolerance):
    metric = default_metric(name, typical, typical)
    assert (metric.direction, metric.tolerance) == (direction, tolerance)
    assert metric.basis != "assumed"


@pytest.mark.parametrize("name", ["glossary", "vaccines", "memory"])
def test_part_of_a_word_makes_no_metric_known(name):
    assert default_metric(name, 1, 1).basis == "assumed"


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
