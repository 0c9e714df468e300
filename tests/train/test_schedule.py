import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import get_scheduler

from train.config import TrainingConfig, learning_rate

PEERS = {
    "cosine": ("cosine_with_min_lr", {"min_lr_rate": 0.1}),
    "constant": ("constant_with_warmup", {}),
    "linear": ("polynomial", {"lr_end": 0.1, "power": 1.0}),
    "wsd": (
        "warmup_stable_decay",
        {"num_decay_steps": 20, "decay_type": "linear", "min_lr_ratio": 0.1},
    ),
    "wsd_sqrt": (
        "warmup_stable_decay",
        {"num_decay_steps": 20, "decay_type": "1-sqrt", "min_lr_ratio": 0.1},
    ),
}


@pytest.mark.parametrize("schedule", PEERS)
def test_after_the_warm_up_the_rate_is_that_of_transformers(schedule):
    name, options = PEERS[schedule]
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    (peer,) = get_scheduler(name, optimizer, 10, 100, options).lr_lambdas
    training = TrainingConfig(steps=100, learning_rate=1.0, schedule=schedule)
    ours = [learning_rate(training, step) for step in range(100)]
    assert ours[10:] == pytest.approx([peer(step) for step in range(10, 100)])
    assert ours[:10] == pytest.approx([n / 10 for n in range(1, 11)])


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [("wsd", [1, 3 / 4, 1 / 2, 1 / 4]), ("wsd_sqrt", [1, 1 / 2, 1 - 0.5**0.5, 1 - 0.75**0.5])],
)
def test_a_decay_to_zero_arrives_with_the_end_of_the_last_step(schedule, rates):
    training = TrainingConfig(20, learning_rate=1, schedule=schedule, final_rate_fraction=0)
    assert [learning_rate(training, step) for step in range(16, 21)] == pytest.approx([*rates, 0])


@given(st.sampled_from(list(PEERS)), st.integers(1, 60), st.floats(0, 0.5), st.floats(0, 1))
def test_the_rate_rises_to_its_peak_falls_and_wastes_no_step(schedule, steps, warmup, final):
    training = TrainingConfig(
        steps, learning_rate=2, schedule=schedule, warmup_fraction=warmup, final_rate_fraction=final
    )
    rates = [learning_rate(training, step) for step in range(steps)]
    top = rates.index(2)
    assert rates[:top] == sorted(rates[:top])
    assert rates[top:] == pytest.approx(sorted(rates[top:], reverse=True))
    assert min(rates) > 0 and max(rates) == pytest.approx(2)
