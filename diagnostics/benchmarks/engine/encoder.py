"""From text to requests. Most wrong scores start here, so each rule says what it guards against."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jinja2 import TemplateError
from numpy.typing import NDArray

from diagnostics.benchmarks.engine.requests import Decoding, Prompt, Request, Tokens, shared_length
from shadows_core.errors import InputError

#: A prompt, and the continuation to score after it.
Pair = tuple[str, str]


class Encoder:
    """A transformers tokenizer, for a model that sees `context` tokens at once."""

    def __init__(self, tokenizer: Any, context: int) -> None:
        self.tokenizer, self.context = tokenizer, context
        start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        if start is None:
            raise InputError(
                f"The tokenizer of {tokenizer.name_or_path} has no start or end token to put "
                "before a text. Set bos_token or eos_token in its tokenizer_config.json."
            )
        #: What the first token of a text is predicted from.
        self._start: int = start
        self._start_text: str = tokenizer.decode([start])
        # Keep what the tokenizer puts before a text, and drop any end token that it puts after.
        marked, bare = tokenizer.encode("a"), tokenizer.encode("a", add_special_tokens=False)
        self._lead: Tokens = tuple(marked[: marked.index(bare[0])]) if bare else ()

    @property
    def vocabulary(self) -> int:
        return len(self.tokenizer)

    def chat(
        self, messages: Sequence[Mapping[str, str]], add_generation_prompt: bool = True
    ) -> str:
        if not self.tokenizer.chat_template:
            raise InputError(
                f"{self.tokenizer.name_or_path} has no chat template. Score it without one."
            )
        try:
            text = self.tokenizer.apply_chat_template(
                list(messages),
                tokenize=False,
                add_generation_prompt=add_generation_prompt,
                continue_final_message=not add_generation_prompt,
            )
        except TemplateError as error:
            if messages[0]["role"] == "system":  # as the harness does for templates that refuse one
                return self.chat(messages[1:], add_generation_prompt)
            raise InputError(f"The model's chat template refuses the prompt: {error}") from None
        return str(text)

    def continuations(self, items: Sequence[Sequence[Pair]]) -> list[list[Request]]:
        """One request a pair. The pairs of an item are compared, so they are split alike."""
        # A space belongs to the word after it, so a prompt gives up those that it ends with.
        prompts = list({prompt.rstrip() for pairs in items for prompt, _ in pairs})
        alone = dict(zip(prompts, self._prompts(prompts), strict=True))
        wholes = iter(self._prompts([prompt + rest for pairs in items for prompt, rest in pairs]))
        requests = []
        for pairs in items:
            encoded = [(alone[prompt.rstrip()], next(wholes)) for prompt, _ in pairs]
            # Where a token spans the boundary, cutting at the prompt's own length would score a
            # text that nobody wrote. Go back to the last token that all the choices agree on.
            firsts: dict[Tokens, int] = {}
            for prompt, whole in encoded:
                firsts[prompt] = min(firsts.get(prompt, len(prompt)), shared_length(prompt, whole))
            requests.append([self._request(p, whole, firsts[p]) for p, whole in encoded])
        return requests

    def _request(self, prompt: Tokens, whole: Tokens, first: int) -> Request:
        straddled = first < len(prompt)
        if first == 0:
            whole, first = whole if whole[:1] == (self._start,) else (self._start, *whole), 1
        return Request(whole, first, len(whole) > self.context + 1, straddled)

    def rolling(self, texts: Sequence[str]) -> list[Request]:
        """Whole texts as the harness scores them, its second start token included."""
        return [Request((self._start, *tokens), 1) for tokens in self._prompts(texts)]

    def documents(self, texts: Sequence[str]) -> list[tuple[Request, NDArray[np.int64]]]:
        """Whole texts, each with the bytes of its tokens. A spelt-out special token stays text."""
        encoded = self.tokenizer(
            list(texts),
            add_special_tokens=False,
            split_special_tokens=True,
            return_offsets_mapping=self.tokenizer.is_fast,
            verbose=False,
        )
        documents = []
        for index, (text, tokens) in enumerate(zip(texts, encoded["input_ids"], strict=True)):
            # Without offsets the last token takes every byte, which still gives the right total.
            offsets = encoded["offset_mapping"][index] if self.tokenizer.is_fast else None
            sizes = _bytes_of_tokens(text, offsets or [(0, 0)] * len(tokens))
            documents.append((Request((self._start, *tokens), 1), sizes))
        return documents

    def prompts(self, asked: Sequence[tuple[str, Decoding]], seed: int) -> list[Prompt]:
        """Prompts for generation, cut from the left to leave room for the answer."""
        prompts = []
        for (text, decoding), tokens in zip(
            asked, self._prompts([t for t, _ in asked]), strict=True
        ):
            if decoding.max_new_tokens >= self.context:  # the harness stops here; small models
                decoding = replace(decoding, max_new_tokens=self.context // 2)  # should go on
            room = self.context - decoding.max_new_tokens
            own_seed = (seed, zlib.crc32(text.encode()))
            prompts.append(
                Prompt(tokens[-room:] or (self._start,), decoding, own_seed, len(tokens) > room)
            )
        return prompts

    def _prompts(self, texts: Sequence[str]) -> list[Tokens]:
        if not texts:
            return []
        distinct = list(dict.fromkeys(texts))
        encoded = self.tokenizer(
            distinct, add_special_tokens=False, return_attention_mask=False, verbose=False
        )
        # A chat template writes the start token itself, and two of them change the scores.
        found = {
            text: tuple(tokens) if text.startswith(self._start_text) else (*self._lead, *tokens)
            for text, tokens in zip(distinct, encoded["input_ids"], strict=True)
        }
        return [found[text] for text in texts]


def _bytes_of_tokens(text: str, offsets: Sequence[tuple[int, int]]) -> NDArray[np.int64]:
    """From each token's span in characters. Of tokens that share characters, the first has all."""
    if not offsets:
        return np.zeros(0, np.int64)
    starts, ends = np.array(offsets).T
    ends = np.maximum.accumulate([*ends[:-1], len(text)])
    firsts = np.flatnonzero([True, *(starts[1:] >= ends[:-1])])
    is_first_byte = (np.frombuffer(text.encode(), np.uint8) & 0xC0) != 0x80
    byte_offsets = np.append(np.flatnonzero(is_first_byte), len(is_first_byte))
    sizes = np.zeros(len(offsets), np.int64)
    sizes[firsts] = np.diff(byte_offsets[ends[[*(firsts[1:] - 1), -1]]], prepend=0)
    return sizes
