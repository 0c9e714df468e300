"""The case study in the smoke study, in text and with images."""

import json
import os
import signal

import pandas as pd
import pytest

pytestmark = pytest.mark.xdist_group("study")

FOLLOW_UPS = ["duplicated", "deduplicated", "random_removal"]


def table(study, name):
    return pd.read_csv(study.root / f"results/tables/{name}.csv")


def weights(folder):
    from safetensors.numpy import load_file

    return load_file(folder / "model.safetensors")


def changed(ours, theirs):
    return {name for name in ours if (ours[name] != theirs[name]).any()}


def stage(study, *names, condition="duplicated"):
    for name in names:
        of_a_run = () if name in ("resolve", "instructions") else ("--condition", condition)
        study.run("shadows", "stage", name, *of_a_run)


def test_follow_ups_start_from_the_control_and_take_the_same_steps_and_tokens(smoke):
    start = weights(smoke.root / "runs/coverage/seed0/step36")
    for name in FOLLOW_UPS:
        assert not changed(weights(smoke.root / f"runs/{name}/seed0/step0"), start)
    refills = table(smoke, "refills").set_index("condition").loc[FOLLOW_UPS]
    assert (refills[["steps", "tokens", "example_tokens"]].nunique() == 1).all()
    assert refills.removed["deduplicated"] == refills.removed["random_removal"] > 0
    top = table(smoke, "prompts").query("rank <= 5").groupby("condition").share_after.sum()
    assert top["deduplicated"] < top["random_removal"] < top["duplicated"]


def test_only_follow_ups_are_scored_on_instructions_and_the_report_shows_them(smoke):
    scores = table(smoke, "scores")
    for form in ("trained", "reworded", "unseen"):
        assert set(scores[scores.benchmark.str.endswith(form)].condition) == set(FOLLOW_UPS)
    page = (smoke.root / "results/report.html").read_text()
    assert all(text in page for text in ("Give the last word.", "spectral shift", "Table 3"))


def test_another_fraction_redoes_only_that_follow_up(finished):
    finished.configure("follow_ups.deduplicated.data.0.fraction=0.5")
    plan = finished.run("shadows", "plan").split("\n\n")[0]
    own = {f"{name}@deduplicated-0" for name in ("corpus", "train", "spectra", "evaluate")}
    assert {line.split()[0] for line in plan.splitlines()} == own | {"compare", "report"}


@pytest.mark.long
def test_with_images_a_run_resumes_and_spreads_over_ranks_with_its_decoder_frozen(
    finished, tmp_path, wait_for
):
    settings = ["tuning.training.steps=60", "tuning.training.sequence_length=64"]
    finished.configure(
        "instructions=digits", "tuning.vision.frozen=[decoder]", "training.save_every=5", *settings
    )
    stage(finished, "resolve", "instructions", "corpus")
    launchers = {"ddp": (), "deepspeed": ("launcher.zero_stage=3",)}
    spread = {name: finished.copy_to(tmp_path / name) for name in launchers}
    command = ("shadows", "stage", "train", "--condition", "duplicated")
    process = finished.start(*command, start_new_session=True)
    any_save = "work/resume/duplicated/seed0/*/saves/step*"
    wait_for(lambda: any(finished.root.glob(any_save)) or process.poll() is not None, pause=0.005)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    stage(finished, "train", "spectra")

    run = finished.root / "runs/duplicated/seed0"
    assert json.loads((run / "run.json").read_text())["resumed_from"]
    for name, study in spread.items():
        study.configure(f"launcher={name}", *launchers[name])
        stage(study, "resolve", "train")
        theirs = study.root / "runs/duplicated/seed0"
        losses = [pd.read_csv(folder / "log.csv").loss.tolist() for folder in (run, theirs)]
        assert losses[0] == pytest.approx(losses[1], rel=1e-3), name
        assert weights(theirs / "step60").keys() == weights(run / "step60").keys()
    moved = changed(weights(run / "step60"), weights(run / "step0"))
    assert any("vision_tower" in name for name in moved)
    assert not any("language_model" in name for name in moved)
    changes = pd.read_csv(finished.root / "work/spectra/duplicated/seed0/changes.csv")
    by_part = changes.groupby("part").relative_change.max()
    assert by_part["decoder"] == 0 < min(by_part["vision"], by_part["projector"])


@pytest.mark.long
def test_the_digits_are_read_from_held_out_images_and_not_from_shuffled_ones(make_study):
    study = make_study()
    study.configure("preset=wide", "instructions=digits", "seeds=[0]")
    study.repro("evaluate@duplicated-0")
    scores = pd.read_csv(study.root / "work/scores/duplicated/seed0/scores.csv")
    last = scores[(scores.step == scores.step.max()) & (scores.metric == "acc")]
    lead = (last.value - last.chance).groupby(last.benchmark.str.rpartition("_")[2]).mean()
    assert lead["trained"] > 0.25
    assert abs(lead["shuffled"]) < 0.08
