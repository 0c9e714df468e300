import pytest

from diagnostics.comparison.config import ComparisonConfig, MetricRule
from diagnostics.comparison.metric_names import check_study_rules
from shadows_core.errors import InputError


@pytest.mark.parametrize(("name", "hint"), [("fact/acc", "facts"), ("median_alfa", "median_alpha")])
def test_a_misspelt_primary_metric_is_refused_before_training(name, hint):
    with pytest.raises(InputError, match=rf'comparison.primary.0.metric.*mean "{hint}"'):
        check_study_rules(ComparisonConfig((MetricRule(name),)), ["facts"])
