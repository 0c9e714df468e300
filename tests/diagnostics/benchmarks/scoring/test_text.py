import math

import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from diagnostics.benchmarks.engine.encoder import Encoder
from diagnostics.benchmarks.engine.model import load_model
from diagnostics.benchmarks.frozen import Item
from diagnostics.benchmarks.scoring.text import TextScorer


@pytest.fixture(scope="module")
def tokenizer():
    """A token a byte, and one for the last byte of "ü" with the first of "ö"."""
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False)
    _, last, first, _ = byte_level.pre_tokenize_str("üö")[0][0]
    names = ["</s>", *sorted(byte_level.alphabet()), last + first]
    bpe = Tokenizer(models.BPE({name: at for at, name in enumerate(names)}, [(last, first)]))
    bpe.pre_tokenizer = byte_level
    return PreTrainedTokenizerFast(tokenizer_object=bpe, eos_token="</s>")


@pytest.mark.parametrize(
    ("text", "rare", "counted", "size"),
    [
        ("a語b", 1, slice(1, 4), 3),
        ("a語b", 3, slice(1, 4), 3),
        ("a語b", 4, slice(4, 5), 1),
        ("aüöb", 1, slice(1, 4), 4),
        ("aüöb", 3, slice(1, 4), 4),
    ],
)
def test_a_rare_token_counts_with_all_that_spell_its_characters(
    checkpoint, tokenizer, text, rare, counted, size
):
    model, tokens = load_model(checkpoint, "float32", "cpu"), tokenizer.encode(text)
    with torch.no_grad():
        logits = model.module(torch.tensor([[0, *tokens[:-1]]])).logits[0]
    nats = torch.nn.functional.cross_entropy(logits, torch.tensor(tokens), reduction="none")

    scorer = TextScorer([Item("1", "", (text,))], Encoder(tokenizer, 64), [tokens[rare]])
    (outcome,) = scorer(model)
    found, bits = outcome.measures["bits_per_byte"], nats[counted].sum().item() / math.log(2)
    assert (found.weight, found.value) == (size, pytest.approx(bits / size, rel=1e-5))
