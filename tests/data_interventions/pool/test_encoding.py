import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

from data_interventions.pool import encoding
from data_interventions.pool.encoding import encode, splits_at_spaces
from data_interventions.pool.tokenizer import copy_tokenizer, load_tokenizer

AWKWARD = [
    *"   aab'sS12.,\n\n\r\t",
    "\xa0",
    "\x85",
    "\u2003",
    "\u3000",
    "\x1c",
    "é",
    "\u0301",
    "я",
    "字",
]
TEXTS = st.lists(
    st.lists(st.sampled_from(AWKWARD), max_size=30).map("".join), min_size=1, max_size=6
)


def trained(*steps, normalizer=None):
    """A BPE with every merge that its pre-tokenizer allows, so that a wrong cut shows."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(list(steps))
    if normalizer:
        tokenizer.normalizer = normalizer
    trainer = trainers.BpeTrainer(
        vocab_size=1500, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    pairs = [a + b + c for a in AWKWARD for b in AWKWARD for c in ("", " ", " a")]
    tokenizer.train_from_iterator(pairs, trainer)
    return tokenizer


def byte_level(use_regex=True, add_prefix_space=False):
    return pre_tokenizers.ByteLevel(add_prefix_space=add_prefix_space, use_regex=use_regex)


@pytest.mark.parametrize(
    ("tokenizer", "by_piece"),
    [
        (trained(byte_level()), True),
        (trained(pre_tokenizers.Digits(True), byte_level()), True),
        *(
            (
                trained(
                    pre_tokenizers.Split(Regex(pattern["Regex"]), "isolated"),
                    byte_level(use_regex=False),
                    normalizer=normalizers.NFC(),
                ),
                True,
            )
            for pattern in encoding._KNOWN_PATTERNS
        ),
        (trained(byte_level(use_regex=False)), False),
        (trained(byte_level(add_prefix_space=True)), False),
        (trained(byte_level(), normalizer=normalizers.Strip()), False),
    ],
)
@settings(max_examples=60)
@given(texts=TEXTS)
def test_the_ids_are_the_tokenizer_s_own(tokenizer, by_piece, texts):
    assert splits_at_spaces(tokenizer) == by_piece
    texts = [*texts, "a"]
    ids, lengths = encode(tokenizer, pa.array(texts, pa.large_string()), prefix=[0, 1])
    expected = [[0, 1, *encoded.ids] for encoded in tokenizer.encode_batch(texts)]
    assert lengths.tolist() == [len(one) for one in expected]
    assert ids.tolist() == [number for one in expected for number in one]


@pytest.mark.long
@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M", "distilbert/distilgpt2"])
def test_released_tokenizers_take_the_fast_path_with_the_same_ids(name, shared, tmp_path):
    from transformers import AutoTokenizer

    from shadows_core.records import read_records

    paths = sorted(shared.glob("data/corpus/*"))
    texts = [r.fields["text"] for path in paths for r in list(read_records(path))[::10]]
    copy_tokenizer(name, None, tmp_path)
    tokenizer, prefix = load_tokenizer(tmp_path)
    peer = AutoTokenizer.from_pretrained(name)
    assert splits_at_spaces(tokenizer)
    ids, _ = encode(tokenizer, pa.array(texts, pa.large_string()), prefix)
    assert ids.tolist() == [n for one in peer(texts).input_ids for n in (peer.eos_token_id, *one)]
