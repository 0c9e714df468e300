from types import SimpleNamespace

import pandas as pd

from data_interventions.corpus.confounds import _placebo_remedy
from diagnostics.effects.compare import compare
from diagnostics.effects.config import ComparisonConfig
from diagnostics.effects.plan import AnalysisPlan
from diagnostics.report.view import views_of
from diagnostics.runs.design import Declaration
from diagnostics.runs.record import Expected
from diagnostics.statistics.pairing import COLUMNS
from pipeline.stages.compare.stage import Spec, read_study


def test_a_relative_tolerance_follows_each_conditions_own_baseline():
    controls = {"large": None, "small": None, "moved": "small"}
    values = {"large": 100.0, "small": 1.0, "moved": 1.4}
    rows = [
        (name, seed, 9, "mean_change_variance", value * (1 + seed / 1000))
        for name, value in values.items()
        for seed in range(3)
    ]
    comparison = compare(pd.DataFrame(rows, columns=COLUMNS), AnalysisPlan(controls))
    verdicts = comparison.verdicts.set_index("condition")
    assert verdicts.tolerance.to_dict() == {"large": 5.0, "small": 0.05, "moved": 0.05}
    assert verdicts.trend["moved"] == "Ahead"
    shown = [view.metrics["mean_change_variance"] for view in views_of(comparison, controls)]
    assert [metric.tolerance for metric in shown] == [5.0, 0.05]


def test_a_confound_does_not_advise_a_placebo_that_the_study_has(synthetic, tmp_path):
    design = [
        Declaration("base", None, ("balance",), (0, 72)),
        *(Declaration(name, "base", ("filter",), (0, 72)) for name in ("top", "alone")),
        Declaration("top_placebo", "base", ("placebo",), (0, 72), placebo_of="top"),
    ]
    study = synthetic.SyntheticStudy(tmp_path, design, seeds=1, layers=1)
    own = [SimpleNamespace(name="filter", operation=None)]
    for run in study.runs[1:]:
        advice = _placebo_remedy(SimpleNamespace(condition=run.condition, own=own))
        rows = {"condition": [run.condition], "seed": 0, "message": f"It is longer. {advice}"}
        pd.DataFrame(rows).to_csv(study.layout.proof(run) / "confounds.csv", index=False)
    runs = tuple(Expected(r.condition, 0, f"spec-{r}", "code", "data") for r in study.runs)
    keys = {one.name: f"conditions.{one.name}" for one in design}
    spec = Spec(tuple(design), (Declaration("top", "top_placebo"),), runs, ComparisonConfig(), keys)
    said = read_study(spec, study.layout, "").tables["confounds"].set_index("condition")["message"]
    assert said["alone"].endswith("('++conditions.alone.placebo=true' adds one).")
    assert said["top"].endswith("top_placebo, which has the same shift, controls for it.")
    assert said["top_placebo"].endswith(
        "longer. A matched placebo has the shift of its filter by design."
    )
