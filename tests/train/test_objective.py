"""The hand-written gradients against autograd's, and what the fast paths promise."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, LlavaConfig
from transformers.models.qwen3.modeling_qwen3 import Qwen3RMSNorm

from train.architecture import transformers_config
from train.config import LaunchConfig, ModelConfig, TrainingConfig
from train.cost import size_of
from train.engines.memory import activation_bytes
from train.engines.objective import Objective
from train.engines.ranks import Ranks
from train.engines.setup import set_up
from train.kernels.loss import LossHead
from train.kernels.matmul import use_onednn
from train.kernels.norm import use_fast_norms

sizes = st.integers(1, 40)


def outcome(module, function, inputs):
    """The value, and the gradients of a fixed random projection of it."""
    inputs = inputs.clone().requires_grad_()
    value = function(inputs)
    weights = torch.randn(value.shape, generator=torch.Generator().manual_seed(0))
    return value, *torch.autograd.grad((value * weights).sum(), [inputs, *module.parameters()])


@pytest.mark.parametrize("skips_ignored", [False, True])
@given(
    st.sampled_from([1, 7, 1100]), sizes, st.sampled_from([2, 2500]), st.sampled_from([0, 0.4, 1])
)
def test_the_chunked_loss_is_cross_entropy(skips_ignored, positions, width, vocabulary, masked):
    torch.manual_seed(0)
    head, hidden = LossHead(width, vocabulary, bias=False), torch.randn(1, positions, width)
    targets = torch.randint(vocabulary, (positions,)).masked_fill(
        torch.rand(positions) < masked, -100
    )

    def plain(x):
        return nn.functional.cross_entropy(head(x)[0], targets, reduction="sum")

    expected = outcome(head, plain, hidden)
    head.targets, head.skips_ignored = targets, skips_ignored
    ours = outcome(head, lambda x: head(x).sum(), hidden)
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-5)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN")
@given(st.integers(0, 40), sizes, sizes, st.booleans())
def test_the_onednn_layer_is_a_linear_layer(rows, inputs, outputs, bias):
    torch.manual_seed(0)
    layer, x = nn.Linear(inputs, outputs, bias), torch.randn(rows, 2, inputs).transpose(0, 1)
    expected = outcome(layer, layer, x)
    use_onednn(layer)
    assert type(layer) is not nn.Linear
    torch.testing.assert_close(outcome(layer, layer, x), expected, atol=1e-4, rtol=1e-5)


@given(sizes, st.integers(2, 40))
def test_the_fast_norm_is_the_norm_of_transformers(rows, width):
    torch.manual_seed(0)
    norm, x = Qwen3RMSNorm(width), torch.randn(2, rows, width)
    nn.init.normal_(norm.weight)
    expected = outcome(norm, norm, x)
    use_fast_norms(norm)
    assert "forward" in vars(norm)
    torch.testing.assert_close(outcome(norm, norm, x), expected, atol=1e-4, rtol=1e-4)


class Watch(TorchDispatchMode):
    """Notes the operators that run, and the largest tensor that any of them makes."""

    def __init__(self):
        super().__init__()
        self.operators, self.largest = set(), 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        self.operators.add(operator.overloadpacket.__name__)
        if isinstance(result, torch.Tensor):
            self.largest = max(self.largest, result.numel())
        return result


def test_a_step_holds_only_some_logits_and_reads_no_value_on_the_host():
    config = transformers_config(ModelConfig(layers=1, hidden_size=16), 4096, 64)
    training = TrainingConfig(batch_size=32, sequence_length=64)
    model, cpu = AutoModelForCausalLM.from_config(config), Ranks(torch.device("cpu"))
    engine = set_up(model, training, LaunchConfig(micro_batch_size=32), cpu).engine
    tokens = torch.randint(4096, (32, 64))
    with Watch() as watch:
        engine.step({"input_ids": tokens, "targets": tokens}, tokens.numel(), 1e-3, (0, 0))
    assert watch.largest <= tokens.numel() * 4096 / 4
    assert "_fused_adamw_" in watch.operators
    assert not watch.operators & {"_local_scalar_dense", "item", "is_nonzero", "nonzero", "equal"}


@pytest.mark.parametrize("precision", ["float32", "bf16"])
@pytest.mark.parametrize("head_size", [16, 32])
def test_the_estimate_of_activations_is_an_upper_one_and_close(precision, head_size):
    shape = ModelConfig(hidden_size=64, intermediate_size=208, kv_heads=2, head_size=head_size)
    model = AutoModelForCausalLM.from_config(transformers_config(shape, 100, 64))
    estimate, kept = activation_bytes(size_of(model), precision, recomputed=False), {}

    def note(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    objective, tokens = Objective(model, precision, torch.device("cpu"), False), torch.ones(32, 64)
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        objective(tokens.long(), input_ids=tokens.long())
    assert 0.6 < sum(kept.values()) / tokens.numel() / estimate < 1


def test_a_vision_language_model_trains_with_its_encoder_frozen(make_plan, train, toy, tmp_path):
    widths = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = LlavaConfig(
        vision_config={"image_size": 8, "patch_size": 4, "num_hidden_layers": 2, **widths},
        text_config=transformers_config(ModelConfig(layers=1, hidden_size=16), 68, 16),
        image_token_index=67,
    )
    AutoModelForImageTextToText.from_config(config).save_pretrained(tmp_path)

    class WithImages(toy.ToyBatches):
        def batch(self, step, rows=slice(None)):
            batch = super().batch(step, rows)
            batch["input_ids"][:, :4] = 67
            return batch | {"pixel_values": torch.ones(8, 3, 8, 8).numpy()[rows]}

    training = {"freeze": ("*vision_tower*",), "weight_decay": 0}
    run = train(make_plan({}, training, start=tmp_path, open_batches=WithImages()))
    before, after = run.weights(0), run.weights()
    assert any("vision_tower" in name for name in before)
    for name, weight in before.items():
        assert torch.equal(weight, after[name]) == ("vision_tower" in name), name
    AutoModelForImageTextToText.from_pretrained(run.folder / "step12")
