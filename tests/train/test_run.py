import dataclasses
import shutil
from contextlib import nullcontext

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from shadows_core.errors import InputError
from train.config import learning_rate
from train.errors import TrainingError


@pytest.fixture(scope="module")
def baseline(make_plan, train):
    return train(make_plan())


def textbook(plan, folder):
    """The losses and weights of a plain loop on transformers' own loss, from the run's step 0."""
    model = AutoModelForCausalLM.from_pretrained(folder / "step0").train()
    training, losses = plan.training, []
    optimizer = torch.optim.AdamW(
        [
            {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": 0.1},
            {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0},
        ],
        betas=(0.9, 0.95),
        eps=training.epsilon,
    )
    for step in range(training.steps):
        batch = {key: torch.tensor(value) for key, value in plan.open_batches().batch(step).items()}
        targets = batch.pop("targets")
        loss = model(**batch, labels=targets, shift_labels=targets, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), training.max_grad_norm)
        for group in optimizer.param_groups:
            group["lr"] = learning_rate(training, step)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses, model.state_dict()


@pytest.mark.parametrize(
    "model",
    [
        {},
        {"tie_embeddings": False},
        {"options": {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1}},
        {"architecture": "llama", "options": {"mlp_bias": True}},
        {"architecture": "gemma2", "options": {"final_logit_softcapping": 0.5}},
        {"architecture": "granite", "options": {"logits_scaling": 4.0}},
        {"architecture": "phi3"},
        {
            "architecture": "qwen3_moe",
            "options": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8},
        },
    ],
    ids=str,
)
def test_a_run_is_the_textbook_loop(make_plan, train, model):
    plan = make_plan(model, {"steps": 6, "epsilon": 1e-6})
    run = train(plan)
    losses, weights = textbook(plan, run.folder)
    assert run.column("loss") == pytest.approx(losses, abs=1e-5)
    trained = AutoModelForCausalLM.from_pretrained(run.folder / "step6").state_dict()
    torch.testing.assert_close(trained, weights, atol=1e-5, rtol=0)


@pytest.mark.parametrize("architecture", ["gpt2", "gpt_neox", "opt", "mistral", "olmo2", "mamba"])
def test_other_families_learn_at_the_sizes_asked(make_plan, train, architecture):
    model = {"architecture": architecture, "kv_heads": None, "hidden_size": 32, "heads": 2}
    run = train(make_plan(model, {"learning_rate": 0.01}))
    assert run.column("loss")[-1] < run.column("loss")[0] - 0.05
    config = AutoModelForCausalLM.from_pretrained(run.folder / "step12").config
    assert (config.model_type, config.num_hidden_layers) == (architecture, 2)
    assert (config.hidden_size, config.vocab_size) == (32, 67)


@pytest.mark.parametrize(
    ("architecture", "message"), [("xlnet", "looks at later tokens"), ("gptj", r"model\.options")]
)
def test_a_family_that_cannot_train_so_is_refused(make_plan, train, architecture, message):
    plan = make_plan({"architecture": architecture, "kv_heads": None})
    with pytest.raises(InputError, match=message):
        train(plan)
    assert not plan.output.exists()


def test_checkpoints_are_ordinary_folders(baseline):
    names = {path.name for path in baseline.folder.iterdir()}
    assert names == {"step0", "step6", "step12", "run.json", "log.csv", "batches.csv"}
    model = AutoModelForCausalLM.from_pretrained(baseline.folder / "step12")
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert model.config.max_position_embeddings == 16
    tokenizer = AutoTokenizer.from_pretrained(baseline.folder / "step12")
    assert model.config.eos_token_id == tokenizer.eos_token_id == 0


def test_the_record_describes_the_run(baseline):
    record = baseline.record
    assert (record["steps"], record["tokens"], record["resumed_from"]) == (12, 12 * 8 * 16, [])
    assert "save_every" not in record["settings"]["training"]
    assert baseline.column("step") == list(range(1, 13))
    assert baseline.column("tokens")[-1] == record["tokens"]
    assert record["parameters"] == sum(w.numel() for w in baseline.weights().values())


def test_the_same_seed_gives_the_same_bytes_however_often_it_saves(baseline, make_plan, train):
    assert train(make_plan(training={"save_every": 5})).files() == baseline.files()


def test_runs_are_paired_by_seed(baseline, make_plan, train, toy):
    ours = baseline.record["hashes"]
    other_data = train(make_plan(open_batches=toy.ToyBatches(seed=1))).record["hashes"]
    other_seed = train(make_plan(seed=1)).record["hashes"]
    assert {key for key in ours if ours[key] != other_data[key]} == {"batches"}
    assert {key for key in ours if ours[key] != other_seed[key]} == {"initial_weights"}


@pytest.mark.parametrize(
    "launcher",
    [{"micro_batch_size": 2}, {"activation_checkpointing": True}, {"attention": "eager"}],
    ids=str,
)
def test_the_launcher_does_not_change_the_experiment(baseline, make_plan, train, launcher):
    run = train(make_plan(), **launcher)
    assert launcher.items() <= run.record["hardware"].items()
    run.assert_same_experiment(baseline)


@pytest.mark.long
def test_compiling_does_not_change_the_experiment(baseline, make_plan, train, monkeypatch):
    for module in (
        "train.kernels.matmul",
        "train.engines.objective",
    ):
        monkeypatch.setattr(f"{module}.prefers_onednn", torch.backends.mkldnn.is_available)
    run = train(make_plan(), compile=True)
    assert run.record["hardware"]["compiled"]
    run.assert_same_experiment(baseline)


def test_bf16_follows_float32_and_keeps_float32_weights(baseline, make_plan, train):
    run = train(make_plan(training={"precision": "bf16"}))
    assert run.column("loss") != baseline.column("loss")
    assert run.column("loss") == pytest.approx(baseline.column("loss"), abs=0.02)
    assert {weight.dtype for weight in run.weights().values()} == {torch.float32}


def test_a_run_starts_from_a_folder_with_parts_frozen(baseline, make_plan, train):
    plan = make_plan(training={"freeze": ("*.layers.0.*",)}, start=baseline.folder / "step12")
    run = train(plan)
    before, after = baseline.weights(), run.weights()
    torch.testing.assert_close(run.weights(0), before, atol=0, rtol=0)
    for name, weight in before.items():
        assert torch.equal(weight, after[name]) == (".layers.0." in name)


def test_further_keys_of_a_batch_reach_the_model(make_plan, train, toy):
    class Packed(toy.ToyBatches):
        def batch(self, step, rows=slice(None)):
            batch = super().batch(step, rows)
            return batch | {"position_ids": 0 * batch["input_ids"] + [*range(8), *range(8)]}

    plan = make_plan(open_batches=Packed())
    run = train(plan, micro_batch_size=4)
    assert run.column("loss") == pytest.approx(textbook(plan, run.folder)[0], abs=1e-5)


def test_a_diverging_run_stops_and_keeps_its_checkpoints(make_plan, train):
    plan = make_plan(training={"learning_rate": 1e30, "checkpoints": (1 / 12, 0.9)})
    with pytest.raises(TrainingError, match=r"diverged at step \d.*learning_rate"):
        train(plan)
    assert {path.name for path in plan.output.iterdir()} == {"step0", "step1"}


def test_divergence_can_be_a_result(make_plan, train, toy):
    points = {}
    plan = make_plan(
        training={"learning_rate": 1e30, "checkpoints": (1 / 12, 0.9)},
        divergence_is_result=True,
        trackers=(lambda: nullcontext(points.__setitem__),),
    )
    run = train(plan)
    record, steps = run.record, run.column("step")
    assert steps == list(range(1, record["diverged_at"])) and list(points) == steps[-1:]
    assert (record["steps"], record["tokens"], record["checkpoints"]) == (12, 12 * 8 * 16, [0, 1])
    assert {path.name for path in run.folder.glob("step*")} == {"step0", "step1"}
    assert {name.partition("/")[0] for name in record["checkpoint_files"]} == {"step0", "step1"}
    shutil.rmtree(plan.output)
    assert train(dataclasses.replace(plan, open_batches=toy.Mishap(step=0))).record == record


def test_a_run_can_diverge_at_its_first_step(baseline, make_plan, train, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(baseline.folder / "step0")
    model.model.norm.weight.data.fill_(torch.inf)
    model.save_pretrained(tmp_path)
    run = train(make_plan(start=tmp_path, divergence_is_result=True))
    assert (run.record["diverged_at"], run.record["checkpoints"]) == (1, [0])
    assert run.column("loss") == [] and "diverged_at" not in baseline.record


def test_strings_do_for_paths(baseline, make_plan, train):
    plan = make_plan(start=baseline.folder / "step0")
    names = ("tokenizer", "output", "state", "start", "tracker_folder")
    assert dataclasses.replace(plan, **{name: str(getattr(plan, name)) for name in names}) == plan


def test_bad_input_is_refused(baseline, make_plan, train, toy, tmp_path):
    start = baseline.folder / "step0"
    (tmp_path / "config.json").write_bytes((start / "config.json").read_bytes())
    plan = make_plan()
    longer = dataclasses.replace(plan.training, sequence_length=32)
    for changes, message in [
        ({"open_batches": toy.ToyBatches(length=8)}, "shape"),
        ({"start": plan.output / "step6"}, "another output folder"),
        ({"start": tmp_path}, "no .safetensors"),
        ({"start": start, "training": longer}, "at most 16 tokens"),
        ({"training": dataclasses.replace(plan.training, freeze=("x",))}, "matches no parameter"),
    ]:
        with pytest.raises(InputError, match=message):
            train(dataclasses.replace(plan, **changes))
    (tmp_path / "model.safetensors").write_bytes((start / "model.safetensors").read_bytes()[:-9])
    with pytest.raises(InputError, match="do not load"):
        train(dataclasses.replace(plan, start=tmp_path))
    with pytest.raises(InputError, match="3 processes cannot share"):
        train(plan, processes=3)
    with pytest.raises(InputError, match=r"launcher\.attention"):
        train(plan, attention="fast")
