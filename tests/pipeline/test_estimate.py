"""The time of a study: of each stage, of all together, and of what is left."""

import math
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.api.configure import configure
from pipeline.api.plan import plan
from pipeline.execution import estimate as estimating
from pipeline.execution import probe
from pipeline.execution.estimate import Estimator, model_sizes
from pipeline.execution.graph import Node
from pipeline.execution.timetable import Timetable, note_attempt, note_seconds, time_left
from pipeline.layout import Layout, Run
from shadows_core.errors import InputError
from shadows_core.formats import RUN, Format
from shadows_core.schema import plain
from train.state import RunState


@pytest.fixture
def study_with(make_study, tmp_path, monkeypatch):
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path / "dvc-site"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    root = make_study().root
    return lambda *overrides: configure(Layout(root), overrides)


def finish(study, run, speed, kind=RUN, **other):
    training = study.conditions[run.condition].training
    flops = model_sizes(study)[run.condition].flops_per_token(training.sequence_length)
    record = {"flops_per_token": flops, "tokens_per_second": speed, "seconds": 100}
    record["settings"] = plain(
        {"training": training, "model": study.conditions[run.condition].model}
    )
    kind.write(study.layout.run(run) / "run.json", record | other)


def due(*names):
    return [Node(name, (), "new") for name in names]


def test_the_speed_is_the_median_of_finished_runs_whose_steps_are_alike(study_with):
    study = study_with("seeds=[0,1,2,3,4,5,6]")

    def speed(name):
        return Estimator(study, [], None, local=True).speed(study.conditions[name])

    assert speed("coverage")[1] == "assumed"
    for seed, rate in enumerate([10, 20, 90, None]):
        finish(study, Run("coverage", seed), rate)
    finish(study, Run("coverage", 4), 5000, flops_per_token=1)
    finish(study, Run("coverage", 5), 5000, hardware={"processes": 8})
    assert speed("coverage") == speed("repetition") == (20, "measured")
    assert speed("coverage_optimizer-muon")[1] == "extrapolated"

    finish(study, Run("coverage", 0), 10, Format(RUN.name, RUN.version + 1))
    with pytest.raises(InputError, match="Upgrade benchmark-shadows"):
        speed("coverage")


def test_stages_that_have_finished_correct_those_of_their_kind(study_with):
    study = study_with()
    layout, tokens = study.layout, study.training.tokens
    for seed in range(4):
        finish(study, Run("coverage", seed), tokens / 100)
        note_seconds(layout, f"train@coverage-{seed}", 100 + 600)
        note_seconds(layout, f"evaluate@coverage-{seed}", 3000)
    note_seconds(layout, "corpus@coverage-4", 9999)  # under other settings, as it is due
    left = due("corpus@coverage-4", "train@coverage-4", "evaluate@coverage-4")
    seconds = Estimator(study, left, None, local=False).timetable().seconds
    assert seconds["train@coverage-4"] == pytest.approx(700, rel=0.2)
    assert seconds["evaluate@coverage-4"] == pytest.approx(3000, rel=0.2)
    assert seconds["corpus@coverage-4"] < 60
    wider = Estimator(study_with("model.hidden_size=128"), left, None, local=False)
    assert not wider.finished and wider.seconds("evaluate@coverage-4") < 300

    RunState(layout.resume(Run("coverage", 4)) / "x", layout.root).note_progress(910, 1200)
    resumed = Estimator(study, left, None, local=False).timetable().seconds["train@coverage-4"]
    assert seconds["train@coverage-4"] - resumed == pytest.approx(75)  # it saved at step 900


def test_scoring_that_may_have_come_from_the_cache_makes_no_other_look_faster(study_with):
    study = study_with()
    layout, new = study.layout, "evaluate@coverage-4"

    def expected_after(run, weights, seconds):
        finish(study, run, 1000, checkpoint_files={"step1/model.safetensors": weights})
        note_seconds(layout, name := f"evaluate@{run}", seconds, note_attempt(layout, name))
        return Estimator(study, due(new), None, local=False).seconds(new)

    unmeasured = expected_after(Run("coverage", 0), "a", math.nan)
    assert expected_after(Run("coverage", 0), "a", 0.1) == unmeasured
    assert expected_after(Run("aligned", 0), "a", 0.1) == unmeasured  # an equal run
    assert expected_after(Run("coverage", 0), "a", 9 * unmeasured) > 2 * unmeasured
    assert expected_after(Run("coverage", 0), "trained anew", 0.1) < unmeasured / 2


def test_plan_probes_once_and_gives_the_time_of_every_stage(study_with, monkeypatch):
    study = study_with("preset=smoke")
    alone = plan(study, jobs=1)
    assert "probed" in alone.costs["Speed"] and "1 stage at a time" in alone.costs["Time"]
    monkeypatch.setattr(probe.subprocess, "run", None)
    assert alone.seconds / 4 < plan(study, jobs=4).seconds < alone.seconds
    slow = plan(study, tokens_per_second=1, jobs=1)
    assert slow.seconds > estimating.estimate(study, study.runs).tokens


def test_a_tokenizer_that_does_not_load_is_left_for_its_stage_to_refuse(study_with, tmp_path):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken" / "tokenizer_config.json").write_text("{")
    study = study_with(f"pool.tokenizer.name={tmp_path / 'broken'}")
    assert not estimating.timetable(study, due("pool"), local=True).seconds
    with pytest.raises(InputError, match="has no tokenizer that loads"):
        plan(study)


def test_a_clusters_time_does_not_depend_on_the_login_node(study_with, monkeypatch):
    study, totals = study_with("preset=gpu"), set()
    for factor in (0.5, 2):
        monkeypatch.setattr(estimating, "slowness", lambda factor=factor: factor)
        totals.add(estimating.timetable(study, due("pool", "spectra@coverage-0"), False).total)
    assert len(totals) == 1 and min(totals) > 0


def test_a_clusters_settings_give_the_time_there(study_with):
    def planned(*more):
        return plan(study_with("preset=gpu", "seeds=[0,1,2]", *more))

    free, limited = planned(), planned("launcher.slurm.max_jobs=3")
    assert "on Slurm" in free.costs["Time"] and "assumed" in free.costs["Speed"]
    assert 2 * free.seconds < limited.seconds


@given(
    st.lists(st.tuples(st.floats(0, 100), st.sets(st.integers(0, 11))), min_size=1, max_size=12),
    st.integers(1, 4),
)
@settings(max_examples=60, derandomize=True, deadline=None)
def test_the_total_lies_within_grahams_bounds(stages, at_once):
    seconds = {f"s{n}": own for n, (own, _) in enumerate(stages)}
    after = {f"s{n}": [f"s{k}" for k in before if k < n] for n, (_, before) in enumerate(stages)}
    ends = {}
    for name, own in seconds.items():
        ends[name] = own + max((ends[earlier] for earlier in after[name]), default=0)
    chain, share = max(ends.values()), sum(seconds.values()) / at_once
    assert Timetable(seconds, after, None).total == pytest.approx(chain)
    total = Timetable(seconds, after, at_once).total
    assert max(chain, share) - 1e-6 <= total <= share + chain * (1 - 1 / at_once) + 1e-6


def test_runs_take_turns_at_the_gpus_while_other_stages_go_on():
    seconds = {"train@a-0": 10, "train@a-1": 10, "train@a-2": 10, "corpus@a-3": 15}
    assert Timetable(seconds, {}, 8, on_gpus=2).total == 20


def test_the_time_left_follows_the_pace_of_what_runs_and_has_run(tmp_path):
    layout, names = Layout(tmp_path), [f"train@a-{seed}" for seed in range(3)]
    assert time_left(layout, names[:1], names[1:]) is None
    table = Timetable(dict.fromkeys(names, 1000), {}, 1)
    table.store(layout)
    assert time_left(layout, [], names) == 3000

    state = RunState(layout.resume(Run("a", 0)) / "x", tmp_path)
    state.note_progress(25, 100, loss=3.0, seconds_a_step=20)
    assert time_left(layout, names[:1], names[1:]) == pytest.approx(1500 + 2 * 2000, rel=0.01)
    replace(table, steps={names[0]: 50}).store(layout)  # it began halfway, so its pace is right
    assert time_left(layout, names[:1], names[1:]) == pytest.approx(1500 + 2 * 1000, rel=0.01)
    note_seconds(layout, names[0], 3000)
    assert time_left(layout, [], names[1:]) == pytest.approx(2 * 3000, rel=0.01)

    replace(table, at_once=None, on_slurm=True).store(layout)  # which runs one job at present
    assert time_left(layout, names[1:2], names[2:]) == pytest.approx(2 * 3000, rel=0.01)
