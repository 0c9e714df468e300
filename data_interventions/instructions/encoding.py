"""From examples to tokens, with the loss on responses only."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from tokenizers import AddedToken, Tokenizer

from data_interventions.instructions.example import IMAGE_MARK, Example
from data_interventions.pool.tokenizer import load_tokenizer

#: What stands between a request and its response.
DELIMITER = " "


def write_tokenizer(source: Path, folder: Path, with_images: bool) -> None:
    """A copy of a tokenizer's folder; for images, with a token that stands for a patch."""
    shutil.copytree(source, folder, copy_function=shutil.copyfile)
    if with_images:
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        tokenizer.add_tokens([AddedToken(IMAGE_MARK, normalized=False)])
        tokenizer.save(str(folder / "tokenizer.json"))


class Encoder:
    def __init__(self, tokenizer: Path, template: str, tokens_an_image: int = 0) -> None:
        self._tokenizer, (self.end, *_) = load_tokenizer(tokenizer)
        self._template = template
        self.image_token = self._tokenizer.token_to_id(IMAGE_MARK) if tokens_an_image else -1
        self._image = [self.image_token] * tokens_an_image
        # What the tokenizer puts before any text, as it will when the model is scored.
        marked, (bare, *_) = self._tokenizer.encode("a").ids, self._encode(["a"])[0]
        self._lead: list[int] = marked[: marked.index(bare)]

    def __call__(self, examples: Sequence[Example]) -> list[tuple[list[int], list[bool]]]:
        """Each example's tokens, and which of them carry a loss. An end token closes a response."""
        turns = [example.turns(self._template) for example in examples]
        flat = [turn for own in turns for turn in own]
        requests = self._encode([request for request, _ in flat])
        wholes = self._encode([request + DELIMITER + response for request, response in flat])
        encoded, results = zip(requests, wholes, strict=True), []
        for example, own in zip(examples, turns, strict=True):
            tokens = [*self._lead, *(self._image if example.image else ())]
            counts = [False] * len(tokens)
            for _ in own:
                request, whole = next(encoded)
                given = len(request)
                while whole[:given] != request[:given]:  # a token spans the boundary
                    given -= 1
                tokens += [*whole, self.end]
                counts += [False] * given + [True] * (len(whole) + 1 - given)
            results.append((tokens, counts))
        return results

    def length(self, text: str) -> int:
        return len(self._encode([text])[0])

    def _encode(self, texts: list[str]) -> list[list[int]]:
        if self._image:  # in a text, the mark would ask for an image that is not there
            texts = [text.replace(IMAGE_MARK, "<image >") for text in texts]
        return [e.ids for e in self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)]
