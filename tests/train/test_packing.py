import pytest
import torch
from transformers import AutoModelForCausalLM

from train.architecture import PACKABLE, transformers_config
from train.config import ModelConfig
from train.engines.objective import Objective


@pytest.mark.parametrize("family", sorted(PACKABLE))
def test_packed_examples_have_the_loss_that_they_have_alone(family):
    sizes = ModelConfig(family, layers=2, hidden_size=16, intermediate_size=16, heads=2)
    for attention in (None, "eager"):  # None is SDPA where a family has it
        torch.manual_seed(0)
        config = transformers_config(sizes, 32, 12)
        model = AutoModelForCausalLM.from_config(config, attn_implementation=attention)
        for weight in model.parameters():
            torch.nn.init.normal_(weight, std=0.5)  # so that the context matters
        objective = Objective(model, "float32", torch.device("cpu"), compiled=False).eval()
        ids, targets = torch.randint(32, (2, 2, 12))
        positions = torch.tensor([[*range(5), *range(7)], [*range(9), *range(3)]])
        spans = [(0, slice(5)), (0, slice(5, 12)), (1, slice(9)), (1, slice(9, 12))]
        with torch.no_grad():
            alone = sum(objective(targets[at][None], input_ids=ids[at][None])[1] for at in spans)
            packed = objective(targets, input_ids=ids, position_ids=positions)[1]
            joined = objective(targets, input_ids=ids)[1]
        assert torch.isclose(packed, alone, rtol=1e-6)
        assert not torch.isclose(joined, alone, rtol=1e-5)
