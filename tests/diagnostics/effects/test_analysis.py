import pandas as pd

from diagnostics.effects.analysis import Experiment, analyse
from diagnostics.effects.config import ComparisonConfig, MetricRule
from diagnostics.runs.audit import Audit, AuditedRun, Note
from diagnostics.runs.design import Declaration
from diagnostics.runs.metrics import HELD_OUT


def test_a_seed_that_a_study_gives_to_the_control_alone_is_not_missing():
    runs = [("base", seed) for seed in range(6)] + [("a", seed) for seed in range(4)]
    rows = [(name, seed, 9, HELD_OUT, 1 + 0.01 * (n % 3)) for n, (name, seed) in enumerate(runs)]
    table = pd.DataFrame(rows[:-1], columns=["condition", "seed", "step", "metric", "value"])
    design = (Declaration("base", None), Declaration("a", "base"))
    audited = tuple(AuditedRun(*run, 9, 9, 9, "", "", {}, 0, (), {}, {}) for run in runs)
    audit = Audit((), (Note("not_started", "a", 4, "Its trunk diverged."),), audited)
    experiment = Experiment(design, {"measurements": table})
    config = ComparisonConfig((MetricRule(HELD_OUT),))
    assert list(analyse(experiment, config, audit).missing.seed) == [3, 4]
    assert list(analyse(experiment, config).missing.seed) == [3, 4, 5]
