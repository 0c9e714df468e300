import pytest

from pipeline.config.params import load_study
from pipeline.execution.estimate import estimate
from pipeline.layout import Layout, Run
from shadows_core.errors import InputError
from shadows_core.formats import RUN, Format


def test_the_speed_is_the_median_of_finished_runs_that_cost_the_same_a_token(make_study):
    study = load_study(Layout(make_study().root))
    cost = estimate(study, [Run("coverage", 0)])
    assert cost.measured_tokens_per_second is None

    def finish(seed, flops, speed, kind=RUN):
        record = {"flops_per_token": flops, "tokens_per_second": speed}
        kind.write(study.layout.run(Run("coverage", seed)) / "run.json", record)

    ours = cost.flops // cost.tokens
    for seed, record in enumerate([(ours, 10), (ours, 20), (ours, 90), (ours, None), (1, 5000)]):
        finish(seed, *record)
    assert estimate(study, []).measured_tokens_per_second == 20

    finish(0, ours, 10, Format(RUN.name, RUN.version + 1))
    with pytest.raises(InputError, match="Upgrade benchmark-shadows"):
        estimate(study, [])
