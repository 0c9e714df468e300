"""The search of `shadows tune`: on known losses, and through real training."""

import json
import math
import signal

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import benchmark_shadows as shadows
from pipeline.api import tune as tuning
from pipeline.config.params import load_study
from pipeline.execution.job_records import JobRecord, Scheduler, write_job_record
from pipeline.layout import Layout
from pipeline.stages.resolve import resolve, write_specs
from pipeline.sweeps import Search, tuned_values
from train.config import TrainingConfig

TINY = ("preset=smoke", "training.steps=12", "training.checkpoints=[]", "source.max_records=40")


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path / "dvc-site"))
    return shadows.Study.create(tmp_path / "s", blank=True).configure(*TINY)


@pytest.fixture
def tune_on(study, monkeypatch):
    """Tunes with `loss(training, seed)` in the place of training. Gives the rounds that ran."""

    def tune_on(loss, *keys, values=(), meanwhile=lambda rounds: None):
        layout, rounds, scores = Layout(study.root), [], {}

        def run_stages(now, targets):
            rounds.append(targets)
            for run in (run for run in now.runs if run.is_trial):
                scores[run] = loss(now.conditions[run.condition].training, run.seed)
            meanwhile(rounds)

        monkeypatch.setattr(tuning._Rounds, "_score", lambda _, run: scores[run])
        with layout.entered():
            return tuning.tune(layout, keys, values, 1, 4, run_stages, print), rounds

    return tune_on


def bowl(training, seed):
    return 2 + math.log(training.learning_rate / 0.012) ** 2 + (training.warmup_fraction - 0.2) ** 2


@given(st.floats(1e-5, 1), st.floats(2, 100), st.floats(0.02, 0.3))
def test_the_search_ends_within_a_step_of_the_minimum(rate, diverges_beyond, warmup):
    def score(point):
        loss = math.log(point[0] / rate) ** 2 + math.log(point[1] / warmup) ** 2
        return math.inf if point[0] > rate * diverges_beyond else loss

    search = Search(TrainingConfig(), ("learning_rate", "warmup_fraction"))
    scores, pending = {}, search.first_points([])
    while pending:
        scores |= {point: score(point) for point in pending}
        pending = search.further_points(scores)
    best = min(scores, key=scores.get)
    assert [best[0] / rate, best[1] / warmup] == pytest.approx([1, 1], abs=0.42)


def test_the_search_goes_on_from_a_runner_up_that_noise_has_put_second():
    search = Search(TrainingConfig(), ("learning_rate", "warmup_fraction"))
    scores = {(rate, warmup): 2 - warmup for rate, warmup in search.first_points([])}
    scores |= {(0.004, 0.2): 1.799, (0.004, 0.4): 1.9, (0.008, 0.2): 1.9}
    assert (0.002, 0.4) in search.further_points(scores)


def test_the_search_ends_where_a_key_stops_mattering():
    search = Search(TrainingConfig(max_grad_norm=1.0), ("max_grad_norm",))
    scores, pending = {}, search.first_points([])
    for _ in range(5):
        scores |= {(clip,): 1 / min(clip, 4) for (clip,) in pending}
        pending = search.further_points(scores)
    assert max(scores) == (8,)


def test_a_search_that_is_refused_while_the_study_has_jobs_leaves_no_round_open(study, tune_on):
    with (layout := Layout(study.root)).entered():
        write_specs(now := load_study(layout), resolve(now))
    write_job_record(layout, "pool", JobRecord("", str(study.root), False, Scheduler.this()))
    with pytest.raises(shadows.InputError, match="not finished"):
        tune_on(bowl)
    assert load_study(layout).ledger.entries == ()


def test_a_setting_that_is_best_on_one_seed_and_stalls_on_another_loses(study, tune_on):
    def loss(training, seed):
        stalls = training.learning_rate > 0.01 and training.warmup_fraction < 0.3 and seed % 4 == 1
        return bowl(training, seed) + 0.2 * stalls

    chosen, rounds = tune_on(loss)
    assert chosen == {"learning_rate": 0.012, "warmup_fraction": 0.4}
    assert tuned_values(load_study(Layout(study.root))) == chosen
    assert [len(one) for one in rounds[-2:]] == [12, 12]  # the first three all stall
    sweep = pd.read_csv(study.root / "sweeps/warmup_fraction.csv")
    assert set(sweep[sweep.fresh_seed].seed).isdisjoint(study.runs().seed)


def test_null_may_be_among_the_values_and_may_win(study, tune_on):
    chosen, _ = tune_on(lambda t, _: t.max_grad_norm or 0.1, "max_grad_norm", values=[1, 2, None])
    assert chosen == tuned_values(load_study(Layout(study.root))) == {"max_grad_norm": None}


def test_an_interrupted_search_leaves_the_study_as_it_was_and_goes_on(study, tune_on):
    def interrupt(rounds):
        if len(rounds) == 2:
            raise KeyboardInterrupt

    params, stages = (study.root / "params.yaml").read_bytes(), list(study.plan().stage)
    with pytest.raises(KeyboardInterrupt):
        tune_on(bowl, meanwhile=interrupt)
    assert (study.root / "params.yaml").read_bytes() == params
    assert (list(study.plan().stage), list(study.runs().condition)) == (stages, ["coverage"])
    chosen, rounds = tune_on(bowl)
    assert chosen == {"learning_rate": 0.012, "warmup_fraction": 0.2}
    entries = json.loads((study.root / "ledger.json").read_text())["entries"]
    assert sum(entry["kind"] == "trials" for entry in entries) == 1 + len(rounds)


@pytest.mark.parametrize(
    ("configures", "message"), [(False, "conf/ has changed"), (True, "changed during the search")]
)
def test_an_edit_during_a_round_is_neither_lost_nor_tuned_over(study, tune_on, configures, message):
    def edit(_):
        path = study.root / "conf/training/smoke.yaml"
        path.write_text(path.read_text().replace("batch_size: 8", "batch_size: 4"))
        if configures:
            study.configure()

    with pytest.raises(shadows.InputError, match=message):
        tune_on(bowl, meanwhile=edit)
    assert study.configure().runs().tokens[0] == 12 * 4 * 64


@pytest.mark.parametrize(
    ("key", "message"),
    [("stpes", "no key"), ("steps", "fixed budget"), ("muon_momentum", "does nothing")],
)
def test_a_key_that_cannot_be_tuned_is_refused(study, key, message):
    with pytest.raises(shadows.InputError, match=message):
        study.tune(key)


@pytest.mark.long
def test_a_killed_search_goes_on_past_a_divergence_and_its_winner_is_not_trained_again(
    study, make_folder, wait_for
):
    study.configure("training.max_grad_norm=null", "+conditions.x={data:[{op:scramble}]}")
    folder, values = make_folder(study.root), "1e-9,0.012,1e9"
    search = folder.start("shadows", "tune", "--values", values, "--confirm=2", "-j1")
    wait_for(lambda: any(study.root.glob("work/trials/runs/*/*/run.json")))
    search.send_signal(signal.SIGTERM)
    search.communicate()
    assert "trial" not in folder.run("shadows", "plan")

    best = study.tune(values=[1e-9, 0.012, 1e9], jobs=1, confirm=2)
    sweep = pd.read_csv(study.root / "sweeps/learning_rate.csv")
    assert sweep[sweep.value == 1e9].diverged.all()
    assert set(sweep[sweep.chosen].value) == {best} == {0.012}
    study.run(jobs=1, targets=["train@coverage-0"])
    assert "not trained again" in (study.root / "work/jobs/train@coverage-0.log").read_text()
