import pytest

from shadows_core.errors import InputError
from train.architecture import transformers_config
from train.config import ModelConfig


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"architecture": "lama"}, 'Did you mean "llama"'),
        ({"architecture": "t5"}, "no causal language model"),
        ({"architecture": "gemma3"}, "gemma3_text"),
        ({"architecture": "gpt2", "kv_heads": 2}, r"no setting for model\.kv_heads"),
        ({"options": {"atention_dropout": 0.1}}, 'Did you mean "attention_dropout"'),
        ({"options": {"attention_dropout": "much"}}, "refuses"),
        ({"options": {"vocab_size": 5}}, r"pool\.tokenizer"),
    ],
)
def test_settings_that_an_architecture_lacks_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        transformers_config(ModelConfig(**settings), 100, 16)
