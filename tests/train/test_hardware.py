import dataclasses

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AttentionInterface, AutoModelForCausalLM

from shadows_core.errors import InputError, note
from train.architecture import transformers_config
from train.config import LaunchConfig, ModelConfig, TrainingConfig
from train.cost import model_size
from train.engines import hardware
from train.engines.hardware import choose_device, choose_layout, should_compile
from train.engines.memory import Unfused
from train.engines.objective import Objective

CPU = torch.device("cpu")


def test_the_micro_batch_follows_the_memory():
    size = model_size(ModelConfig(layers=32, hidden_size=1024, heads=16), 65536, 4096)
    training = TrainingConfig(batch_size=4096, sequence_length=4096, precision="bf16")
    plain = LaunchConfig(processes=8)
    recomputing = dataclasses.replace(plain, activation_checkpointing=True)
    small, large, recomputed = (
        choose_layout(size, training, launcher, gigabytes * 2**30)
        for launcher, gigabytes in [(plain, 24), (plain, 80), (recomputing, 80)]
    )
    assert small.micro_batch_size < large.micro_batch_size < recomputed.micro_batch_size
    assert large.micro_batch_size * large.accumulation_steps * 8 == 4096
    eager = choose_layout(size, training, recomputing, 80 * 2**30, Unfused(heads=16))
    assert eager.micro_batch_size < recomputed.micro_batch_size


def test_only_long_runs_compile_unasked():
    assert not should_compile(10**13, LaunchConfig(), "cpu")
    assert should_compile(10**18, LaunchConfig(), "cuda")
    assert not should_compile(10**18, LaunchConfig(compile=False), "cuda")
    assert not should_compile(10**18, LaunchConfig("deepspeed", zero_stage=3), "cuda")


def test_a_run_that_cannot_be_compiled_goes_on_unless_it_asked_for_that(
    make_plan, train, monkeypatch, capsys
):
    def broken(*_, **__):
        raise RuntimeError("Python.h: No such file")

    monkeypatch.setattr(torch, "compile", broken)
    monkeypatch.setitem(hardware._COMPILE_FROM, "cpu", 0)
    assert train(make_plan()).record["hardware"]["compiled"] is False
    assert "Python.h" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"compile is true.*Python\.h.*Install"):
        train(make_plan(), compile=True)


@pytest.mark.parametrize(("built", "cause"), [(False, "without CUDA"), (True, "driver")])
def test_gpus_that_torch_cannot_use_are_not_passed_over_in_silence(
    built, cause, monkeypatch, capsys
):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8 * built)
    note.cache_clear()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert choose_device(LaunchConfig(processes=2)) == CPU
    assert not capsys.readouterr().err
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    assert choose_device(LaunchConfig(processes=2, device="cpu")) == CPU
    assert choose_device(LaunchConfig()) == CPU
    assert cause in capsys.readouterr().err
    for launcher in (LaunchConfig(processes=2), LaunchConfig(device="cuda")):
        with pytest.raises(InputError, match=cause):
            choose_device(launcher)


@pytest.fixture
def configure_for_cuda(monkeypatch):
    """Make the settings of a run on a GPU, for the length of a test."""
    mapping = AttentionInterface._global_mapping
    monkeypatch.setitem(mapping, "sdpa", mapping["sdpa"])
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    yield lambda length: hardware.configure(
        torch.device("cuda"), TrainingConfig(sequence_length=length), LaunchConfig()
    )
    torch.backends.cuda.enable_cudnn_sdp(True)


def test_cudnn_attends_only_to_rows_of_whole_tiles(configure_for_cuda):
    for length, allowed in [(704, False), (4096, True)]:
        configure_for_cuda(length)
        assert torch.backends.cuda.cudnn_sdp_enabled() == allowed


class Calls(TorchDispatchMode):
    """Notes the first two arguments of the operators whose name has `word`."""

    def __init__(self, word):
        super().__init__()
        self.word, self.arguments = word, []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if self.word in operator.__name__:
            self.arguments.append(args[:2])
        return operator(*args, **(kwargs or {}))


def gradients(shape, precision, word):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(transformers_config(shape, 50, 16))
    objective, tokens = Objective(model, precision, CPU, False), torch.randint(50, (2, 16))
    with Calls(word) as calls:
        objective(tokens, input_ids=tokens)[0].backward()
    return {name: p.grad for name, p in model.named_parameters()}, calls.arguments


@pytest.mark.parametrize(("precision", "key_heads"), [("float32", 4), ("bf16", 2)])
def test_on_cuda_sdpa_gets_no_grouped_queries_in_float32(precision, key_heads, configure_for_cuda):
    shape, word = ModelConfig(layers=1, hidden_size=32, kv_heads=2), "attention_for_cpu.default"
    expected, [(_, keys)] = gradients(shape, precision, word)
    assert keys.shape[1] == 2
    configure_for_cuda(16)
    ours, [(_, keys)] = gradients(shape, precision, word)
    assert keys.shape[1] == key_heads
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("family", "count"), [("mixtral", "num_local_experts"), ("qwen3_moe", "num_experts")]
)
@pytest.mark.parametrize(("width", "dtype"), [(32, torch.bfloat16), (36, torch.float32)])
def test_experts_multiply_in_bf16_where_the_kernel_takes_their_width(family, count, width, dtype):
    options = {count: 2, "num_experts_per_tok": 2}  # so that rounding changes no token's experts
    shape = ModelConfig(family, 1, width, 48, heads=2, options=options)
    exact, _ = gradients(shape, "float32", "grouped_mm")
    ours, products = gradients(shape, "bf16", "grouped_mm")
    assert {factor.dtype for pair in products for factor in pair} == {dtype}
    for name in (name for name in exact if ".experts." in name):
        assert ours[name].dtype == torch.float32
        assert (ours[name] - exact[name]).norm() < 0.03 * exact[name].norm()


def test_a_run_that_shares_a_gpu_is_sized_for_its_part_and_held_to_it(
    configure_for_cuda, monkeypatch
):
    size, limits = model_size(ModelConfig(layers=8, hidden_size=512), 8192, 1024), []
    training, shared = TrainingConfig(1, 1024, 1024), LaunchConfig(runs_per_gpu=4)
    layout = choose_layout(size, training, shared, 80 * 2**30)
    assert layout == choose_layout(size, training, LaunchConfig(), 20 * 2**30)
    assert layout != choose_layout(size, training, LaunchConfig(), 80 * 2**30)
    monkeypatch.setattr(torch.cuda, "set_per_process_memory_fraction", limits.append)
    configure_for_cuda(1024)
    hardware.configure(torch.device("cuda"), training, shared)
    assert len(limits) == 1
    assert hardware._USABLE_GPU_MEMORY / 4 < limits[0] < 1 / 4
