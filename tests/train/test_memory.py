"""The estimate against traced peaks, and what happens when it is too low after all."""

import dataclasses

import pytest
import torch
from torch.distributed._tools.mem_tracker import MemTracker
from transformers import AutoModelForCausalLM

from train.architecture import transformers_config
from train.config import LaunchConfig, ModelConfig, TrainingConfig
from train.engines.objective import Objective
from train.engines.ranks import Ranks
from train.engines.setup import set_up
from train.errors import TrainingError

CPU = torch.device("cpu")
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 96}
FAMILIES = {
    "qwen3": ({"kv_heads": 2}, {}),
    "gemma2": ({"kv_heads": 2}, {}),
    "gpt_neox": ({"options": {"attention_dropout": 0.1}}, {"attention": "eager"}),
    "mistral": ({"kv_heads": 2, "options": {"sliding_window": 16}}, {}),
    "qwen3_moe": ({"kv_heads": 2, "options": EXPERTS}, {}),
}


@pytest.mark.parametrize(
    ("precision", "length", "recomputed"),
    [("float32", 512, False), ("bf16", 128, True)],
)
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.filterwarnings("ignore:The module hierarchy tracking")
def test_the_estimate_is_above_the_traced_peak_and_near_it(family, precision, length, recomputed):
    sizes, launcher = FAMILIES[family]
    shape = ModelConfig(family, layers=3, hidden_size=64, intermediate_size=192, **sizes)
    model = AutoModelForCausalLM.from_config(transformers_config(shape, 2048, length))
    training = TrainingConfig(batch_size=512 // length, sequence_length=length, precision=precision)
    launcher = LaunchConfig(activation_checkpointing=recomputed, **launcher)
    setup = set_up(model, training, launcher, Ranks(CPU))
    tokens, tracker = torch.randint(2048, (training.batch_size, length)), MemTracker()
    # AdamW's state is there from the second step on.
    tracker.track_external(model, torch.empty(2 * setup.parameters))
    with tracker:
        setup.engine.step({"input_ids": tokens, "targets": tokens}, 512, 1e-3, (0, 0))
    peak = tracker.get_tracker_snapshot("peak")[CPU]["Total"]
    # At this size much of the estimate is its allowance for a chunk of logits.
    assert 1 / 3 < peak / setup.estimated_bytes < 1


@pytest.fixture
def room_for(monkeypatch):
    """Let the forward pass run out of memory above so many rows, from its `after`th call on."""
    forward, tried = Objective.forward, []

    def limit(rows, after=0):
        def limited(self, targets, **inputs):
            tried.append(len(targets))
            if len(targets) > rows and len(tried) > after:
                raise torch.OutOfMemoryError("CUDA out of memory. GPU 0 has")
            return forward(self, targets, **inputs)

        monkeypatch.setattr(Objective, "forward", limited)
        return tried

    return limit


def test_a_run_halves_its_micro_batch_until_it_fits_and_remembers_that(
    make_plan, train, toy, room_for
):
    whole, plan = train(make_plan()), make_plan()
    tried = room_for(2, after=4)
    with pytest.raises(ZeroDivisionError):
        train(dataclasses.replace(plan, open_batches=toy.Mishap(step=8)))
    run = train(plan)
    assert [rows for rows in tried if rows > 2] == [8, 8, 8, 8, 8, 4]
    assert run.record["resumed_from"] == [3, 3, 6]
    assert run.record["hardware"]["micro_batch_size"] == 2
    run.assert_same_experiment(whole)
    assert not list(plan.state.glob("most-rows*"))


def test_a_row_that_does_not_fit_alone_names_other_remedies(make_plan, train, room_for):
    room_for(0)
    with pytest.raises(TrainingError, match=r"cannot help.*activation_checkpointing"):
        train(make_plan(), micro_batch_size=2)


@pytest.mark.long
def test_all_ranks_start_again_when_one_runs_out_in_its_backward_pass(make_plan, train, toy):
    run = train(make_plan(open_batches=toy.SmallLastGpu()), processes=2)
    assert run.record["hardware"]["micro_batch_size"] == 2
    run.assert_same_experiment(train(make_plan()))
