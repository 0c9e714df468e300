import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode
from transformers import AutoModelForCausalLM

from train.architecture import transformers_config
from train.config import ModelConfig
from train.cost import model_size, peak_flops, run_cost, size_of


def build(model, vocabulary, **options):
    with torch.device("meta"):
        config = transformers_config(model, vocabulary, 32)
        return AutoModelForCausalLM.from_config(config, **options)


@settings(max_examples=15)
@given(
    st.builds(
        ModelConfig,
        layers=st.integers(1, 3),
        hidden_size=st.sampled_from([16, 48]),
        intermediate_size=st.integers(1, 99),
        kv_heads=st.sampled_from([None, 1, 2]),
        head_size=st.sampled_from([None, 10]),
        tie_embeddings=st.booleans(),
    )
)
def test_the_closed_form_counts_what_transformers_builds(model):
    assert model_size(model, 101, 32) == size_of(build(model, 101))


@pytest.mark.parametrize("architecture", ["qwen3", "gpt2"])
def test_flops_are_those_that_torch_counts(architecture):
    model = ModelConfig(architecture, layers=2, hidden_size=32, intermediate_size=80)
    config = transformers_config(model, 101, 32)
    built = AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    with FlopCounterMode(display=False) as counter:
        built(torch.zeros(1, 32, dtype=torch.long)).logits.sum().backward()
    assert 32 * model_size(model, 101, 32).flops_per_token(32) == counter.get_total_flops()


def test_the_disk_is_what_a_run_takes(make_plan, train):
    plan = make_plan({"hidden_size": 128})
    on_disk = sum(len(content) for content in train(plan).files().values())
    cost = run_cost(model_size(plan.model, 67, 16), plan.training)
    assert cost.checkpoint_bytes == pytest.approx(on_disk, rel=0.02)


def test_peaks_are_known_only_for_tensor_cores_of_listed_gpus():
    assert peak_flops("NVIDIA H100 80GB HBM3", "bf16") == 989e12
    assert peak_flops("NVIDIA H100 PCIe", "tf32") == 378e12
    assert peak_flops("NVIDIA H100 PCIe", "float32") is peak_flops("AMD EPYC", "bf16") is None


def test_planning_imports_nothing_heavy():
    program = (
        "import sys, train.launch, train.state, train.cost as cost, train.config as config;"
        "cost.model_size(config.ModelConfig(), 100, 8);"
        "sys.exit(' '.join({'torch', 'transformers', 'numpy'} & set(sys.modules)) or 0)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
