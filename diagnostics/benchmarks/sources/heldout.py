"""Held-out text as a benchmark."""

import json
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from diagnostics.benchmarks.config import BenchmarkConfig
from diagnostics.benchmarks.frozen import Frozen, Item
from diagnostics.benchmarks.questions import Question, sample


def freeze_heldout(
    config: BenchmarkConfig, documents: Path, token_counts: NDArray[np.int64]
) -> Frozen:
    """`documents` has one {"text": ...} a line; `token_counts` is of the training text, by id."""
    with documents.open(encoding="utf-8") as lines:
        texts = [json.loads(line)["text"] for line in lines]
    questions = [Question(str(line), "", (text,)) for line, text in enumerate(texts, 1) if text]
    items = tuple(
        Item(question.id, "", (opening(question.options[0], config.max_characters),))
        for question in sample(questions, config.limit, config.seed)
    )
    rare = rare_tokens(token_counts, config.rare_share) if config.heldout == "rare_tokens" else None
    return Frozen(config, "text", items, only_tokens=rare)


def opening(text: str, max_characters: int | None) -> str:
    """The start of `text`, cut between words: half a word is text that no model has seen."""
    if max_characters is None or len(text) <= max_characters:
        return text
    whole_words = text[: max_characters + 1].rpartition(" ")[0].rstrip()
    return whole_words if 2 * len(whole_words) >= max_characters else text[:max_characters]


def rare_tokens(counts: NDArray[np.int64], share: float) -> tuple[int, ...]:
    """The least frequent ids that together make up at most `share` of the text."""
    ascending = np.argsort(counts, kind="stable")
    is_rare = np.cumsum(counts[ascending]) <= share * counts.sum()
    return tuple(sorted(ascending[is_rare].tolist()))
