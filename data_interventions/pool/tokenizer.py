"""A pool's tokenizer: trained or loaded, and kept as a Hugging Face folder."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from data_interventions.config import TOKENIZER_FILES
from shadows_core.errors import InputError
from shadows_core.fingerprint import file_fingerprint, fingerprint
from shadows_core.hub import model_folder
from shadows_core.models.tokenizers import without_sampling

END_OF_TEXT = "<|endoftext|>"
_KEY = "pool.tokenizer.name"


def train_tokenizer(texts: Iterable[str], vocab_size: int, folder: Path) -> None:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size,
        special_tokens=[END_OF_TEXT],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        **dict.fromkeys(("bos_token", "eos_token", "pad_token"), END_OF_TEXT),
        "clean_up_tokenization_spaces": False,
        "split_special_tokens": True,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=1) + "\n")


def released_tokenizer(name: str, revision: str | None, key: str = _KEY) -> Any:
    """`key` is the setting that named it."""
    from transformers import AutoTokenizer

    origin = model_folder(name, revision, TOKENIZER_FILES)
    try:
        return AutoTokenizer.from_pretrained(origin, trust_remote_code=False)
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(
            f'{key}: "{name}" has no tokenizer that loads ({cause}). Name another.'
        ) from None


def copy_tokenizer(name: str, revision: str | None, folder: Path, key: str = _KEY) -> None:
    """Save a released tokenizer to `folder`."""
    tokenizer = released_tokenizer(name, revision, key)
    tokenizer.eos_token = tokenizer.eos_token or tokenizer.sep_token or tokenizer.bos_token
    without_sampling(tokenizer).save_pretrained(folder)
    if tokenizer.eos_token is None or not (folder / "tokenizer.json").exists():
        raise InputError(
            f'{key}: "{name}" needs a tokenizer.json, and an eos_token to put '
            "between documents. Add them, or name another tokenizer."
        )


def load_tokenizer(folder: Path) -> tuple[Tokenizer, list[int]]:
    """The tokenizer, and the tokens that go before each document."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    without_sampling(tokenizer)
    tokenizer.encode_special_tokens = True  # text that spells one stays text
    settings = json.loads((folder / "tokenizer_config.json").read_bytes())
    tokens = [token for name in ("eos_token", "bos_token") if (token := settings.get(name))]
    names = [token["content"] if isinstance(token, dict) else token for token in tokens]
    ids = (tokenizer.token_to_id(name) for name in dict.fromkeys(names))
    return tokenizer, [number for number in ids if number is not None]


def tokenizer_fingerprint(folder: Path) -> str:
    names = ("tokenizer.json", "tokenizer_config.json")
    return fingerprint([file_fingerprint(folder / name) for name in names])
