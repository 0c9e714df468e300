"""What a tokenizer needs before its tokens can be counted, scored or compared."""

from typing import Any, TypeVar

T = TypeVar("T")


def without_sampling(tokenizer: T) -> T:
    """Switch off BPE dropout and subword sampling, with which a text's tokens are random.

    It takes a tokenizer of `tokenizers` or of `transformers`, and changes it in place.
    """
    own: Any = tokenizer
    model = getattr(getattr(own, "backend_tokenizer", own), "model", None)
    for setting in ("dropout", "alpha"):
        if getattr(model, setting, None):
            setattr(model, setting, None)
    return tokenizer
