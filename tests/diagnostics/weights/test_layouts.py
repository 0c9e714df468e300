"""Packed tensors give the very matrices that the same model has under Qwen3-MoE's names."""

import numpy as np
import pytest

from diagnostics.weights.checkpoint import open_checkpoint
from diagnostics.weights.model import find_matrices
from shadows_core.errors import InputError

EXPERTS, WIDTH = 3, 16
MLP = {"w1": "gate_proj", "w3": "up_proj", "w2": "down_proj"}


def matrices(folder, **options):
    model = find_matrices(open_checkpoint(folder), **options)
    return {(key.role, key.expert): one.read().tolist() for key, one in model.matrices.items()}


def weights(hidden):
    """By role, as [experts, out, in]; and what should be read."""
    rng = np.random.default_rng(hidden)
    stacks = {
        name: rng.normal(size=(EXPERTS, *((WIDTH, hidden) if name == "w2" else (hidden, WIDTH))))
        for name in MLP
    }
    return stacks, {(MLP[n], e): s[e].tolist() for n, s in stacks.items() for e in range(EXPERTS)}


@pytest.mark.parametrize("hidden", [8, WIDTH])
@pytest.mark.parametrize("kind", ["default", "dropless"])
@pytest.mark.parametrize("is_flat", [True, False])
def test_the_experts_of_olmo_core(hidden, kind, is_flat, save):
    stacks, expected = weights(hidden)
    tensors = {}
    for name, stack in stacks.items():
        stored = stack.mT if name == "w2" or kind == "default" else stack
        stored = stored.reshape(-1, stored.shape[2]) if is_flat else stored
        tensors[f"blocks.0.feed_forward_moe.experts.mlp.{name}"] = stored
    moe = {"name": kind, "num_experts": EXPERTS}
    assert matrices(save("a", tensors, config={"model": {"block": {"moe": moe}}})) == expected

    router = np.arange(EXPERTS * WIDTH, dtype=float)
    tensors["blocks.0.feed_forward_moe.router.weight"] = router
    expected["router", None] = router.reshape(EXPERTS, WIDTH).tolist()
    assert matrices(save("b", tensors, config={"moe": {"name": kind}})) == expected


def test_the_fused_matrices_of_torchtitan(save):
    stacks, expected = weights(8)
    rng = np.random.default_rng(0)
    q, k, v, o = (rng.normal(size=(rows, WIDTH)) for rows in (16, 8, 8, 16))
    expected |= {(f"{n}_proj", None): m.tolist() for n, m in zip("qkvo", (q, k, v, o), strict=True)}
    groups = [matrix.reshape(2, -1, WIDTH) for matrix in (q, k, v)]  # two key heads of size 4
    fused = {
        "attention.qkv_linear.wqkv.weight": np.concatenate(groups, 1).reshape(-1, WIDTH),
        "moe.routed_experts.w13.weight": np.stack([stacks["w1"], stacks["w3"]], 1),
        "moe.routed_experts.w2.weight": stacks["w2"],
    }
    apart = {f"attention.qkv_linear.w{n}.weight": m for n, m in zip("qkv", (q, k, v), strict=True)}
    apart |= {f"moe.experts.{name}": stack for name, stack in stacks.items()}
    for own in (apart, fused):
        tensors = {f"layers.0.{n}": t for n, t in (own | {"attention.wo.weight": o}).items()}
        assert matrices(save("a", tensors)) == expected
    with pytest.raises(InputError, match="num_attention_heads"):
        matrices(save("b", tensors, config={}))

    dense = {"layers.0.feed_forward.w13.weight": np.stack([q, o])}
    assert matrices(save("c", dense)) == {
        ("gate_proj", None): q.tolist(),
        ("up_proj", None): o.tolist(),
    }


@pytest.mark.parametrize(
    "settings",
    [
        {"multi_query": True},
        {"multi_query": False},
        {"new_decoder_architecture": True, "num_kv_heads": 2},
    ],
)
def test_falcons_split_matrices_give_its_attention(settings, tmp_path):
    import torch
    import transformers
    from torch.nn.functional import scaled_dot_product_attention

    torch.manual_seed(0)
    sizes = {"hidden_size": WIDTH, "num_attention_heads": 4, "num_hidden_layers": 1}
    model = transformers.FalconModel(transformers.FalconConfig(vocab_size=8, **sizes, **settings))
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    model.save_pretrained(tmp_path)
    seen = {}
    model.h[0].self_attention.register_forward_hook(
        lambda _, args, named, out: seen.update(x=(args or [named["hidden_states"]])[0], y=out[0]),
        with_kwargs=True,
    )
    tokens = torch.arange(5)[None]
    model.eval()(tokens, attention_mask=torch.ones_like(tokens), position_ids=0 * tokens)
    found = matrices(tmp_path)
    q, k, v, o = (torch.tensor(found[f"{role}_proj", None]) for role in "qkvo")
    heads = [(seen["x"] @ one.T).view(1, 5, -1, 4).transpose(1, 2) for one in (q, k, v)]
    mixed = scaled_dot_product_attention(*heads, is_causal=True, enable_gqa=True)
    torch.testing.assert_close(mixed.transpose(1, 2).flatten(2) @ o.T, seen["y"])


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["ffn.experts.mlp.w1", "ffn.experts.mlp.w2"], "num_experts"),
        (["mlp.experts.weight1"], "all experts of a layer"),
        (["feed_forward.w13.weight"], "gate and up"),
    ],
)
def test_a_layout_that_cannot_be_told_is_refused_unless_it_is_to_stay_whole(names, message, save):
    folder = save("a", {f"layers.0.{name}": np.ones((24, WIDTH)) for name in names})
    with pytest.raises(InputError, match=message):
        matrices(folder)
    assert len(matrices(folder, split=False)) == len(names)


@pytest.mark.parametrize(
    ("files", "writer"),
    [
        (["model/0/pp_block/o_proj/model_weight_tp-rank-0-of-2.safetensors"], "nanotron"),
        (["mp_rank_00/model_optim_rng.pt"], "Megatron"),
        (["layer_02-model_00-model_states.pt"], "GPT-NeoX"),
        (["consolidated.00.pth", "consolidated.01.pth"], "Llama"),
    ],
)
def test_the_slices_of_parallel_ranks_are_refused_by_name(files, writer, tmp_path):
    for file in files:
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).touch()
    for path in (tmp_path, tmp_path / files[0]):
        with pytest.raises(InputError, match=f"{writer}.*Convert it"):
            open_checkpoint(path)
