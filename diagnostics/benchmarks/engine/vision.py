"""Likelihoods and generated text given an image, through the model's own processor."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from diagnostics.benchmarks.engine.model import Model
from diagnostics.benchmarks.engine.requests import Generated, Tokens
from shadows_core.errors import InputError
from shadows_core.progress import progress

#: In a prompt, where the image goes.
IMAGE_MARK = "<image>"
_BATCH_TOKENS = 2048


@dataclass(frozen=True)
class Sight:
    """A text with the processor's token for its image, if it has one."""

    text: str
    image: Path | None


class Eyes:
    """A vision-language model with its processor."""

    def __init__(self, model: Model) -> None:
        self._model, folder = model, model.module.name_or_path
        if not hasattr(model.module.config, "vision_config"):
            raise InputError(f"{folder} has no vision encoder, but the items have images.")
        if Eyes not in model.memo:
            try:
                loaded = transformers.AutoProcessor.from_pretrained(folder, trust_remote_code=False)
            except (OSError, ValueError, ImportError) as error:
                cause = " ".join(str(error).split())[:300]
                raise InputError(f"The processor of {folder} does not load: {cause}") from None
            model.memo[Eyes] = loaded
        self._processor = model.memo[Eyes]
        if not hasattr(self._processor, "image_processor"):
            raise InputError(f"{folder} has no image processor. Save the model's own into it.")

    def prompt(self, text: str, has_image: bool, chat: bool) -> str:
        """The image stands at the first `<image>`, or else before the text."""
        before, mark, after = text.partition(IMAGE_MARK)
        before, after = (before, after.replace(IMAGE_MARK, "")) if mark else ("", text)
        if not chat:
            return f"{before}{str(self._processor.image_token) * has_image}{after}"
        if not self._processor.chat_template:
            raise InputError(f"{self._model.module.name_or_path} has no chat template.")
        first, last = ([{"type": "text", "text": t.strip()}] * bool(t) for t in (before, after))
        turn = {"role": "user", "content": [*first, *[{"type": "image"}] * has_image, *last]}
        return str(self._processor.apply_chat_template([turn], add_generation_prompt=True))

    @torch.inference_mode()
    def logprobs(
        self, sights: Sequence[Sight], endings: Sequence[Sequence[Tokens]]
    ) -> list[tuple[list[Any], int]]:
        """For each text, the log-probabilities of its endings' tokens; and its length.

        The text ends in the first of them, from which the others differ in the last token only.
        """
        results = []
        for first, inputs in self._batches(sights, "right"):
            logits = self._model.module(**inputs, use_cache=False).logits
            for row, length in enumerate(inputs["attention_mask"].sum(dim=1).tolist()):
                own = endings[first + row]
                start = length - len(own[0])
                if tuple(inputs["input_ids"][row, start:length].tolist()) != own[0]:
                    raise InputError(
                        f"The processor of {self._model.module.name_or_path} changes the end of a "
                        "text, so answers cannot be scored by their likelihood."
                    )
                table = logits[row, start - 1 : length - 1].float().log_softmax(dim=-1)
                chosen = table.gather(1, torch.tensor(own, device=table.device).T).T
                results.append((list(chosen.cpu().numpy().astype(np.float64)), length))
        return results

    @torch.inference_mode()
    def generate(self, sights: Sequence[Sight], max_new_tokens: int) -> list[Generated]:
        """Greedily, whatever the checkpoint's own settings are."""
        tokenizer, module = self._processor.tokenizer, self._model.module
        ends = {tokenizer.eos_token_id, *np.atleast_1d(module.generation_config.eos_token_id)}
        stops = sorted(int(token) for token in ends if token is not None)
        answers = []
        for _, inputs in self._batches(sights, "left"):
            outputs = module.generate(
                **inputs,
                **{"do_sample": False, "num_beams": 1, "repetition_penalty": 1.0},
                max_new_tokens=max_new_tokens,
                eos_token_id=stops,
                pad_token_id=stops[0],
            )
            for tokens in outputs[:, inputs["input_ids"].shape[1] :].tolist():
                end = next((at for at, token in enumerate(tokens) if token in stops), None)
                answers.append(Generated(tokenizer.decode(tokens[:end]), unfinished=end is None))
        return answers

    def _batches(self, sights: Sequence[Sight], side: str) -> Iterator[tuple[int, Any]]:
        """An image's length in tokens is known only afterwards, so each batch sizes the next."""
        first, size = 0, 1
        with progress("Scoring", len(sights)) as advance:
            while first < len(sights):
                some = sights[first : first + size]
                sees = [sight.image is not None for sight in some]
                some = some[: [*sees, not sees[0]].index(not sees[0])]
                inputs = self._inputs(some, side)
                yield first, inputs
                advance(len(some))
                first += len(some)
                size = max(1, _BATCH_TOKENS // inputs["input_ids"].shape[1])
                size = min(size, self._model.batch_size or size)

    def _inputs(self, sights: Sequence[Sight], side: str) -> Any:
        tokenizer = self._processor.tokenizer
        tokenizer.padding_side = side
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        inputs = self._processor(
            text=[sight.text for sight in sights],
            images=[[_opened(sight.image)] for sight in sights if sight.image] or None,
            padding=True,
            # A chat template writes the start token itself.
            add_special_tokens=not sights[0].text.startswith(tokenizer.bos_token or "\0"),
            return_tensors="pt",
        )
        return inputs.to(self._model.device, self._model.module.dtype)


def _opened(path: Path) -> Image.Image:
    with Image.open(path) as image:
        return image.convert("RGB")
