"""A run that only has another name is not trained again. The stages run in this process."""

import json
import shutil

import pytest

import benchmark_shadows as shadows
from pipeline.config.params import load_study
from pipeline.execution.stage import execute
from pipeline.layout import Layout, Run
from pipeline.stages import specs
from pipeline.stages.resolve import resolve, write_specs
from pipeline.stages.train import stage as train
from pipeline.stages.train.prefixes import only_renamed

pytestmark = pytest.mark.xdist_group("prefixes")

TINY = (
    *("preset=smoke", "source.max_records=12", "model.layers=1", "model.hidden_size=16"),
    *("pool.tokenizer.vocab_size=300", "training.steps=6", "training.checkpoints=[]"),
)


def repro(study, *overrides, until="train"):
    """As DVC would if every stage of a run were outdated. Gives the conditions that trained."""
    layout, trained, launch = Layout(study.configure(*overrides).root), [], train.launch
    with layout.entered(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(train, "launch", lambda p, *a: trained.append(p.condition) or launch(p, *a))
        loaded = load_study(layout)
        write_specs(loaded, resolved := resolve(loaded))
        stages = list(specs.STAGES)[: list(specs.STAGES).index(until) + 1]
        for (stage, run), spec in resolved.specs.items():
            is_new = specs.last_executed(layout, stage, run) != spec
            if stage == "train":
                is_new |= view_of(layout, run) != recorded(layout, run).get("view_fingerprint")
                if is_new:
                    shutil.rmtree(layout.run(run), ignore_errors=True)
            if stage in stages and is_new:
                execute(layout, stage, run)
    return trained


def view_of(layout, run):
    return train.view_fingerprint(layout.view(run))


def recorded(layout, run):
    path = layout.run(run) / "run.json"
    return json.loads(path.read_text()) if path.exists() else {}


def record(study, name):
    return recorded(Layout(study.root), Run(name, 0))


def conditions(trunk, branch, leaf, times=2):
    return (
        f"+conditions.{trunk}={{data:[{{op:repeat,times:{times}}}]}}",
        f"+conditions.{branch}={{start:{{condition:{trunk},at:0.5}},compare_to:null}}",
        f"+conditions.{leaf}={{start:{{condition:{branch},steps:2,optimizer:false,at:0.5}},compare_to:null}}",
    )


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    study = shadows.Study.create(tmp_path_factory.mktemp("prefixes") / "study", blank=True)
    assert repro(study, *TINY, *conditions("a", "b", "c"), until="spectra") == ["coverage", *"abc"]
    return study


@pytest.fixture
def study(finished, tmp_path):
    return shadows.Study(shutil.copytree(finished.root, tmp_path / "copy"))


DROPPED = [f"~conditions.{name}" for name in "abc"]


def test_a_chain_of_branches_is_renamed_without_training_even_with_no_kept_state(study):
    before = {name: record(study, name) for name in "abc"}
    shutil.rmtree(Layout(study.root).states)
    assert repro(study, *DROPPED, *conditions("x", "y", "z")) == []
    for old, new in zip("abc", "xyz", strict=True):
        now = record(study, new)
        assert (now["trained_as"], now["checkpoint_files"]) == (
            old,
            before[old]["checkpoint_files"],
        )
        stored = specs.read_spec(Layout(study.root), "train", Run(new, 0))
        assert now["spec_fingerprint"] == stored.fingerprint
        assert (study.root / f"runs/{new}/seed0/log.csv").read_text().split()[1].startswith(new)
    assert now["start"]["condition"] == now["branched_from"]["condition"] == "y"


@pytest.mark.parametrize(("times", "renamed"), [(2, "xyz"), (3, "")])
def test_a_plan_foresees_which_runs_are_only_renamed(study, times, renamed):
    layout = Layout(study.configure(*DROPPED, *conditions("x", "y", "z", times)).root)
    with layout.entered():
        loaded = load_study(layout)
        found = only_renamed(loaded, resolve(loaded).specs, loaded.runs)
    assert found == {Run(name, 0) for name in renamed}


def test_conditions_that_swap_their_data_swap_their_runs(study):
    assert repro(study, "+conditions.d={data:[{op:repeat,times:3}]}", until="spectra") == ["d"]
    before = [record(study, name)["hashes"] for name in "ad"]
    swap = ["conditions.a.data.0.times=3", "conditions.d.data.0.times=2"]
    repro(study, *DROPPED[1:], *swap, until="corpus")  # and is interrupted there
    assert repro(study) == []
    assert [record(study, name)["hashes"] for name in "da"] == before


def test_branches_of_a_trunk_with_other_data_are_trained(study):
    assert repro(study, *DROPPED, *conditions("x", "y", "z", times=3)) == list("xyz")


def test_a_damaged_run_is_not_taken(study):
    shutil.rmtree(Layout(study.root).states)
    (study.root / "runs/a/seed0/step6/model.safetensors").write_bytes(b"damaged")
    assert repro(study, *DROPPED, conditions("x", "y", "z")[0]) == ["x"]


def test_a_forced_run_is_trained_and_a_finished_study_holds_no_run_in_the_store(study):
    layout, seconds = Layout(study.root), record(study, "a")["seconds"]
    with layout.entered():
        execute(layout, "train", Run("a", 0))
    assert record(study, "a")["seconds"] != seconds
    assert repro(study, until="spectra") == []
    assert not list(layout.states.glob("whole-*"))
