import json

import pytest

from pipeline.commands import configure
from pipeline.config.params import load_study
from pipeline.execution.estimate import estimate
from pipeline.execution.graph import read_graph
from pipeline.execution.repository import open_repository
from pipeline.layout import Layout, Run
from pipeline.stages.resolve import resolve
from shadows_core.errors import InputError

FOLLOW_UPS = ("duplicated", "deduplicated", "random_removal")
OTHERS = ("aligned", "frequency", "lr_control", "placebo", "repetition", "scrambled")


@pytest.fixture
def configured(make_study, monkeypatch, tmp_path):
    root = make_study().root
    monkeypatch.chdir(root)
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path / "dvc-site"))

    def configured(*overrides):
        configure.command(["preset=smoke", *overrides])
        return load_study(Layout(root))

    return configured


def graph(study):
    return {node.name: node for node in read_graph(study.layout, resolve(study).specs)}


def test_follow_ups_go_on_from_the_baseline_of_their_seed(configured):
    study = configured("seeds=[3,4]", "tuning.removed_fraction=0.5")
    assert tuple(n for n, c in study.conditions.items() if c.reads == "examples") == FOLLOW_UPS
    assert study.conditions["random_removal"].data[0]["fraction"] == 0.5
    nodes = graph(study)
    assert set(nodes["train@deduplicated-4"].upstream) == {
        "train@coverage-4",
        "corpus@deduplicated-4",
    }
    assert nodes["evaluate@duplicated-3"].upstream.count("train@duplicated-3") == 1
    order = [name.partition("@")[0] for name in nodes]
    assert "corpus" not in order[order.index("train") :]
    assert estimate(study, [Run("duplicated", 3)]).tokens == 12 * 8 * 64


@pytest.mark.parametrize(
    "drop", [["tuning.enabled=false"], [f"~follow_ups.{n}" for n in FOLLOW_UPS]]
)
def test_a_study_may_have_no_follow_ups(configured, drop):
    study = configured(*drop, "instructions=files", "instructions.train=[missing.jsonl]")
    assert not study.fine_tunes
    assert not [name for name in graph(study) if "duplicated" in name]


def test_without_coverage_they_start_from_whichever_baseline_there_is(configured):
    dropped = (f"~conditions.{name}" for name in (*OTHERS, "coverage"))
    study = configured("+conditions.mine={compare_to:null}", *dropped)
    assert "train@mine-0" in graph(study)["train@duplicated-0"].upstream


def test_from_a_released_model_they_wait_for_no_run(configured, tmp_path):
    (tmp_path / "released").mkdir()
    (tmp_path / "released/config.json").write_text(json.dumps({"model_type": "opt"}))
    study = configured(f"tuning.pretrained={tmp_path / 'released'}")
    specs, run = resolve(study).specs, Run("duplicated", 0)
    assert specs["corpus", run].settings["rows"]["packed"] is False
    assert "heldout_rare_tokens" not in specs["evaluate", run].settings["categories"]
    with open_repository(study.layout) as repository:
        stage = next(s for s in repository.dvc.index.stages if s.name == "train@duplicated-0")
    assert not any(dependency.def_path.startswith("runs") for dependency in stage.deps)


def test_instruction_settings_touch_no_stage_of_a_pretraining_run(configured):
    before = resolve(configured()).specs
    after = resolve(configured("instructions=digits", "tuning.removed_fraction=0.9")).specs
    changed = {key for key in before if before[key] != after[key]}
    assert {run.condition for _, run in changed if run} == set(FOLLOW_UPS)
    assert {stage for stage, run in changed if not run} == {"instructions", "compare", "report"}


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("tuning.start=covrage", ["tuning.start", '"coverage"']),
        ("tuning.removed_fraction=75", ["removed_fraction", "at most 1"]),
        ("~follow_ups.duplicated", ["follow_ups.deduplicated.compare_to", '"duplicated"']),
        ("+follow_ups.x={data:[{op:remove_at_randon}]}", ["follow_ups.x.data.0", "at_random"]),
        ("+follow_ups.x={training:{steps:3}}", ["follow_ups.x", "tuning.training.steps"]),
        ("+follow_ups.Coverage={}", ["name of a condition"]),
        ("+follow_ups.x={data:[{op:remove_at_random}],window:[0,0.5]}", ["follow_ups.x.window"]),
        ("follow_ups.random_removal.compare_to=deduplicated", ["several removals"]),
        ("tuning.training.sequence_length=65", ["tuning.training.sequence_length", "64"]),
        ("+tuning.training.stpes=3", ["tuning.training.stpes", '"steps"']),
        ("instructions.train=[mine.jsonl]", ["instructions=files"]),
        ("instructions=files", ["instructions.train"]),
        ("instructions.generator=digits", ["tuning.vision.enabled=true"]),
        ("launcher.attention=flash_attention_2", ["tuning.packing=false"]),
    ],
)
def test_a_mistake_is_refused_before_any_stage(configured, override, words):
    with pytest.raises(InputError) as refusal:
        configured(override)
    assert all(word in str(refusal.value) for word in words), refusal.value
