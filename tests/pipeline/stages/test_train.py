import json
import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from pipeline.commands import configure
from pipeline.config.params import load_study
from pipeline.layout import Layout, Run
from pipeline.stages.train.stage import specify
from shadows_core.errors import InputError
from train.architecture import transformers_config

BASELINE = Run("coverage", 0)


@pytest.fixture
def configured(make_study, monkeypatch):
    root = make_study().root
    monkeypatch.chdir(root)

    def apply(*overrides):
        configure.command(list(overrides))
        return load_study(Layout(root))

    return apply


def test_the_papers_model_has_224_projections_and_600m_parameters(configured):
    study = configured("preset=paper")
    training = study.training
    config = transformers_config(
        study.model, study.pool.tokenizer.vocab_size, training.sequence_length
    )
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    assert sum(name.endswith("_proj") for name, _ in model.named_modules()) == 224
    assert model.num_parameters() == pytest.approx(0.6e9, rel=0.05)
    assert training.tokens == pytest.approx(1.2e12, rel=0.01)
    assert training.checkpoint_steps == (0, 2000, 20_000, 40_000, 60_000, 72_000)


def test_only_what_determines_the_result_is_in_the_spec(configured):
    before = specify(configured("preset=smoke"), BASELINE)
    same = configured("training.save_every=7", "launcher=ddp", "launcher.micro_batch_size=1")
    assert specify(same, BASELINE) == before
    assert specify(configured("training.precision=bf16"), BASELINE) != before


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("launcher.processes=3", "cannot share"),
        ("model.architecture=lama", '"llama"'),
        ("+model.options.rms_norm_esp=0.1", '"rms_norm_eps"'),
        ("model.pretrained=./absent", "no folder"),
    ],
)
def test_what_cannot_train_is_refused_when_configuring(configured, override, message):
    with pytest.raises(InputError, match=message):
        configured(override)


def test_options_that_a_released_model_would_ignore_are_refused(configured, tmp_path):
    with pytest.raises(InputError, match="keeps its own config"):
        configured(f"model.pretrained={tmp_path}", "+model.options.attention_dropout=0.1")


@pytest.mark.xdist_group("study")
def test_a_finished_study_has_curves_for_dvc_and_no_resume_state(smoke):
    assert not list((smoke.root / "work/resume").rglob("*.json"))
    plots = smoke.run("dvc", "plots", "show", "--json", "--out", str(smoke.root.parent / "plots"))
    assert "coverage/seed0/plots/metrics/loss.tsv" in plots
    assert "tokens_per_second" in smoke.run("dvc", "metrics", "show", "--json")


@pytest.mark.long
def test_a_study_continues_smollm2_with_its_tokenizer(make_study):
    study, name = make_study(), "HuggingFaceTB/SmolLM2-135M"
    study.env["HF_HUB_OFFLINE"] = "0"
    budget = ["training.steps=2", "training.batch_size=2", "training.checkpoints=[]"]
    study.configure(
        "preset=smoke", f"model.pretrained={name}", "training.learning_rate=1e-5", *budget
    )
    study.run("shadows", "stage", "resolve")
    study.run("shadows", "fetch")
    study.env["HF_HUB_OFFLINE"] = "1"
    for stage in ("resolve", "pool", "tasks", "overlap"):
        study.run("shadows", "stage", stage)
    for stage in ("corpus", "train"):
        study.run("shadows", "stage", stage, "--condition", "coverage")

    run = study.root / "runs/coverage/seed0"
    commit = json.loads((run / "run.json").read_text())["start"]
    released = AutoModelForCausalLM.from_pretrained(name, revision=commit, dtype=torch.float32)
    first, last = (AutoModelForCausalLM.from_pretrained(run / f"step{n}") for n in (0, 2))
    assert len(commit) == 40
    torch.testing.assert_close(first.state_dict(), released.state_dict(), atol=0, rtol=0)
    assert 0 < (last.lm_head.weight - first.lm_head.weight).abs().max() < 1e-4
    text = "The state of our Union is strong."
    ours, theirs = (AutoTokenizer.from_pretrained(source) for source in (run / "step2", name))
    assert ours(text) == theirs(text)
    # A random model would have ln(49152) = 10.8.
    assert float((run / "log.csv").read_text().splitlines()[1].split(",")[3]) < 5
    shutil.rmtree(study.root)  # over a gigabyte
