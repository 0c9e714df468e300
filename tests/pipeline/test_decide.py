"""`shadows decide`: its rounds on simulated losses, and a real study."""

import numpy as np
import pandas as pd
import pytest

import benchmark_shadows as shadows
from diagnostics.effects.result import records
from diagnostics.effects.verdicts import Verdict
from pipeline.api import decide as deciding
from pipeline.api.decide import Budget
from pipeline.config.params import load_study
from pipeline.execution.estimate import model_sizes
from pipeline.execution.graph import Node
from pipeline.layout import Layout, Run
from shadows_core.formats import RUN

LOSS = "heldout_in_domain/bits_per_byte"
#: The true effect and the noise of each condition, against a tolerance of 0.01.
TRUTH = {"coverage": (0, 0.001), "clear": (0.3, 0.001), "faint": (0.03, 0.012), "fake": (0, 0.012)}


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path / "dvc-site"))
    return shadows.Study.create(tmp_path / "s", blank=True)


@pytest.fixture
def decide(study, monkeypatch):
    """Decides with drawn losses in the place of training. Gives the seeds at each look."""
    study.configure(
        "+conditions.clear={data:[{op:scramble}]}",
        "+conditions.faint={data:[{op:repeat,times:2}]}",
        "+conditions.fake={data:[{op:placebo}],check:placebo}",
    )
    trained, looks = set(), []

    def verdicts(_):
        rows = [
            (run.condition, run.seed, 100, LOSS, 1.6 + effect + noise * draw.normal())
            for run in sorted(trained)
            for effect, noise in [TRUTH[run.condition]]
            for draw in [np.random.default_rng([run.seed, list(TRUTH).index(run.condition)])]
        ]
        table = pd.DataFrame(rows, columns=["condition", "seed", "step", "metric", "value"])
        return records(shadows.compare(table, control="coverage").verdicts, Verdict)

    def run_stages(now, targets):
        trained.update(now.runs)
        looks.extend([{name: len(c.seeds) for name, c in now.conditions.items()}] * len(targets))

    monkeypatch.setattr(deciding, "verdicts_of", verdicts)
    monkeypatch.setattr(deciding, "_untrained", lambda now, _: set(now.runs) - trained)

    def decide(budget):
        with (layout := Layout(study.root)).entered():
            deciding.decide(layout, budget, run_stages, print)
        return looks, {one.condition: one.trend for one in verdicts(None)}

    return decide


@pytest.mark.filterwarnings("ignore")
def test_seeds_go_to_what_is_open_within_the_budget_and_a_second_call_goes_on(decide, capsys):
    with pytest.raises(shadows.InputError, match="own 12 runs"):
        decide("11runs")
    looks, trends = decide("15runs")
    assert 12 < sum(looks[-1].values()) <= 15
    assert trends["faint"] == "Inconclusive"
    assert "faint against coverage" in capsys.readouterr().out

    looks, trends = decide("100runs")
    assert (trends["clear"], trends["faint"]) == ("Gap", "Gap")
    assert (looks[-1]["clear"], looks[-1]["fake"]) == (3, 3)
    assert 4 < looks[-1]["faint"] == looks[-1]["coverage"] < 16
    assert "No verdict waits" in capsys.readouterr().out


def test_a_budget_of_time_is_held_against_runs_of_which_none_has_finished(study):
    study.configure("+conditions.x={data:[{op:scramble}]}")
    layout, asked = Layout(study.root), []
    RUN.write(layout.run(Run("x", 0)) / "run.json", {"seconds": 1})  # under other settings

    settings = load_study(layout)
    training = settings.training
    flops = model_sizes(settings)["coverage"].flops_per_token(training.sequence_length)
    record = {"seconds": 600, "tokens_per_second": training.tokens / 600, "flops_per_token": flops}
    record["settings"] = {"training": training, "model": settings.model}

    def run_stages(_, targets):
        asked.extend(targets)
        RUN.write(layout.run(Run("coverage", 0)) / "run.json", record)

    # The baseline's other two runs would fit, and those of x take as long.
    with layout.entered(), pytest.raises(shadows.InputError, match="own 5 runs"):
        deciding.decide(layout, "30m", run_stages, print, jobs=1)
    assert asked == ["train@coverage-0"]


def test_a_run_whose_corpus_comes_out_the_same_costs_nothing(study, monkeypatch):
    nodes = [Node("train@a-0", (), "follows", only_follows=True), Node("train@b-0", (), "new")]
    monkeypatch.setattr(deciding, "read_graph", lambda *_: nodes)
    with (layout := Layout(study.root)).entered():
        assert deciding._untrained(load_study(layout), lambda *_: nodes.pop(0)) == {Run("b", 0)}


def test_a_seed_on_which_the_trunk_diverged_is_made_up_for(study):
    table = load_study(Layout(study.configure("+conditions.x={data:[{op:scramble}]}").root)).table
    of_two = Verdict("x", LOSS, "Inconclusive", True, "coverage", seeds=2)
    added = deciding.choose_round(table, [of_two], Budget.parse("9runs"), {})
    assert added == {"x": (3,), "coverage": (3,)}


def test_fixed_seeds_are_not_added_to(study):
    study.configure("+conditions.x={data:[{op:scramble}]}", "comparison.stopping=fixed")
    with pytest.raises(shadows.InputError, match="stopping=anytime"):
        study.decide("10runs")


def test_a_budget_is_runs_or_time():
    found = [Budget.parse(text) for text in ("40runs", "1 run", "30m", "1.5H")]
    assert [(b.amount, b.in_runs) for b in found] == [
        (40, True),
        (1, True),
        (1800, False),
        (5400, False),
    ]
    for wrong in ("40", "0runs", "-1h", "soon"):
        with pytest.raises(shadows.InputError, match="40runs, 30m or 12h"):
            Budget.parse(wrong)


@pytest.mark.long
def test_a_real_study_is_decided_and_its_looks_are_on_record(study, make_folder):
    study.configure(
        "preset=smoke",
        "training.steps=24",
        "training.checkpoints=[]",
        "source.max_records=40",
        "+conditions.x={data:[{op:scramble}]}",
        f"comparison.primary=[{{metric:{LOSS},tolerance:0.005}}]",
    )
    folder = make_folder(study.root)
    said = folder.run("shadows", "decide", "--budget", "6runs", "--local")
    assert "6 runs were trained" in said
    assert list(study.table("looks").seeds) == [1, 3]
    assert study.table("looks").changed.isna().all()
    assert folder.outdated() == set()

    for tolerance in (0.5, 0.005):  # going back hides nothing
        study.configure(f"comparison.primary.0.tolerance={tolerance}").run(targets=["compare"])
    assert list(study.table("looks").changed[2:]) == [
        f"{LOSS} went from a tolerance of 0.005 to a tolerance of 0.5",
        f"{LOSS} went from a tolerance of 0.5 to a tolerance of 0.005",
    ]
    assert "The design changed" in folder.run("shadows", "summary")
