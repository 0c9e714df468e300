import dataclasses

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from shadows_core.errors import InputError
from train.config import TrainingConfig, learning_rate
from train.engines.optimizers import Muon
from train.plan import result_settings

MUON = {"optimizer": "muon", "muon_momentum": 0.9}
EXPERTS = {
    "architecture": "qwen3_moe",
    "options": {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 8},
}
GPT2 = {
    "architecture": "gpt2",
    "kv_heads": None,
    "options": {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0},
}


def orthogonalised(matrix):
    """Five steps of the Newton-Schulz quintic, applied to the singular values in float64."""
    u, s, v = torch.linalg.svd(matrix.double(), full_matrices=False)
    s = s / s.norm().clamp(min=1e-7)
    for _ in range(5):
        s = 3.4445 * s - 4.7750 * s**3 + 2.0315 * s**5
    return ((u * s.unsqueeze(-2)) @ v).float()


def textbook(plan, folder):
    """The weights after Muon as its authors define it, and torch's AdamW for the rest."""
    model = AutoModelForCausalLM.from_pretrained(folder / "step0").train()
    training, named = plan.training, dict(model.named_parameters())
    marks = ("_proj", ".c_attn", ".c_fc")
    hidden = {n: p for n, p in named.items() if p.ndim > 1 and any(m in n for m in marks)}
    momentum = {name: torch.zeros_like(p) for name, p in hidden.items()}
    adam = torch.optim.AdamW(
        [
            {"params": p, "weight_decay": 0.1 * (p.ndim > 1)}
            for n, p in named.items()
            if n not in hidden
        ],
        betas=(0.9, 0.95),
        eps=training.epsilon,
    )
    for step in range(training.steps):
        batch = {key: torch.tensor(value) for key, value in plan.open_batches().batch(step).items()}
        targets, rate = batch.pop("targets"), learning_rate(training, step)
        model(**batch, labels=targets, shift_labels=targets, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), training.max_grad_norm)
        for group in adam.param_groups:
            group["lr"] = rate
        adam.step()
        for name, weight in hidden.items():
            momentum[name] = 0.9 * momentum[name] + weight.grad
            nesterov = (weight.grad + 0.9 * momentum[name]).reshape(-1, *weight.shape[-2:])
            update = torch.stack(list(map(orthogonalised, nesterov))).view_as(weight)
            weight.data -= rate * (0.1 * weight.data + 0.2 * max(weight.shape[-2:]) ** 0.5 * update)
        model.zero_grad()
    return model.state_dict()


def state_dict(run, step):
    return AutoModelForCausalLM.from_pretrained(run.folder / f"step{step}").state_dict()


@pytest.mark.parametrize("model", [{"tie_embeddings": False}, EXPERTS, GPT2], ids=str)
def test_muon_moves_each_weight_as_its_definition_does(make_plan, train, model):
    plan = make_plan(model, MUON | {"steps": 3, "epsilon": 1e-5})
    run = train(plan)
    start, ours, expected = state_dict(run, 0), state_dict(run, 3), textbook(plan, run.folder)
    for name, weight in expected.items():
        assert (ours[name] - weight).norm() < 2e-3 * (weight - start[name]).norm(), name


@pytest.mark.parametrize("precision", ["float32", "bf16"])
@pytest.mark.parametrize("shape", [(16, 48), (48, 16), (32, 32)])
def test_muon_is_that_of_torch(shape, precision):
    random = torch.Generator().manual_seed(0)
    start = torch.randn(shape, generator=random)
    ours, theirs = (torch.nn.Parameter(start.clone()) for _ in range(2))
    muon = Muon({"matrix": ours}, TrainingConfig(precision=precision))
    peer = torch.optim.Muon([theirs], lr=0.01, adjust_lr_fn="match_rms_adamw")
    for _ in range(4):
        theirs.grad = torch.randn(shape, generator=random)
        ours.grad = theirs.grad.clone()
        muon.step(0.01)
        peer.step()
    assert torch.equal(muon.momentum["matrix"], peer.state[theirs]["momentum_buffer"])
    assert (ours - theirs).norm() < 0.03 * (theirs - start).norm()  # torch rounds to bf16


@pytest.mark.parametrize("model", [{}, EXPERTS], ids=str)
def test_muon_resumes_bit_for_bit(make_plan, train, toy, model):
    plan = make_plan(model, MUON)
    with pytest.raises(ZeroDivisionError):
        train(dataclasses.replace(plan, open_batches=toy.Mishap(step=7)))
    (saved,) = plan.state.glob("*/saves/step6")
    muon, adam = (load_file(saved / f"{key}.safetensors") for key in ("momentum_buffer", "exp_avg"))
    assert muon and not muon.keys() & adam.keys()
    run = train(plan)
    assert run.record["resumed_from"] == [6]
    assert run.files() == train(make_plan(model, MUON)).files()


@pytest.mark.long
def test_muon_under_ddp_follows_one_process_and_resumes_bit_for_bit(make_plan, train, toy):
    launcher = {"processes": 2, "micro_batch_size": 2}
    whole = train(make_plan(training=MUON), **launcher)
    whole.assert_same_experiment(train(make_plan(training=MUON)))
    plan = make_plan(training=MUON)
    with pytest.raises(SystemExit, match="planted"):
        train(dataclasses.replace(plan, open_batches=toy.Mishap(step=7)), **launcher)
    run = train(plan, **launcher)
    assert run.record["resumed_from"] == [6] and run.files() == whole.files()


def test_muon_can_be_the_only_optimiser_at_work(make_plan, train):
    run = train(make_plan(training=MUON | {"freeze": ("*norm*", "*embed*")}))
    for name, weight in run.weights(0).items():
        assert torch.equal(weight, run.weights()[name]) == ("_proj" not in name)


def test_muon_is_refused_where_it_would_not_be_muon(make_plan, train):
    with pytest.raises(InputError, match=r"needs whole matrices.*launcher\.engine=ddp"):
        train(make_plan(training=MUON), engine="deepspeed")
    with pytest.raises(InputError, match="no hidden matrix"):
        train(make_plan(training=MUON | {"freeze": ("*_proj*",)}))


def test_the_later_keys_identify_a_run_only_when_they_are_set():
    later = {"optimizer": "muon", "muon_momentum": 0.9, "shuffle_rows": True}
    assert not later.keys() & result_settings(TrainingConfig()).keys()
    assert later.items() <= result_settings(TrainingConfig(**later)).items()
