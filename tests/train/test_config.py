from pathlib import Path

import pytest
import yaml

from shadows_core.errors import InputError
from shadows_core.schema import parse, plain
from train.config import LaunchConfig, ModelConfig, TrainingConfig

CONF = Path(__file__).parents[2] / "conf"


def test_the_papers_checkpoints():
    default = yaml.safe_load((CONF / "training" / "default.yaml").read_text())
    training = parse(TrainingConfig, default | {"steps": 72_000})
    assert training.checkpoint_steps == (0, 2000, 20_000, 40_000, 60_000, 72_000)
    assert TrainingConfig(steps=2).checkpoint_steps == (0, 1, 2)


@pytest.mark.parametrize(
    ("group", "cls"),
    [("model", ModelConfig), ("training", TrainingConfig), ("launcher", LaunchConfig)],
)
def test_the_default_files_list_every_key(group, cls):
    listed = yaml.safe_load((CONF / group / "default.yaml").read_text())
    assert listed.keys() >= plain(cls()).keys()


@pytest.mark.parametrize(
    ("cls", "settings", "message"),
    [
        (TrainingConfig, {"steps": 0}, "steps is 0"),
        (TrainingConfig, {"learning_rate": -1}, "learning_rate"),
        (TrainingConfig, {"checkpoints": [100]}, "fractions"),
        (TrainingConfig, {"schedule": "cosin"}, 'Did you mean "cosine"'),
        (TrainingConfig, {"schedule": "wsd", "decay_fraction": 0.99}, "more than 1"),
        (ModelConfig, {"heads": 5}, "no multiple"),
        (ModelConfig, {"kv_heads": 3}, "does not divide"),
        (ModelConfig, {"revision": "abc"}, "pretrained is not"),
        (LaunchConfig, {"zero_stage": 4}, "1, 2 or 3"),
        (LaunchConfig, {"engine": "deepspeed", "zero_stage": 3, "compile": True}, "ZeRO 3"),
    ],
)
def test_impossible_settings_are_refused(cls, settings, message):
    with pytest.raises(InputError, match=message):
        parse(cls, settings)
