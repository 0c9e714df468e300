"""Scores of questions about images, by the metrics of those without."""

from dataclasses import replace
from pathlib import Path

from diagnostics.benchmarks.engine.encoder import Encoder
from diagnostics.benchmarks.engine.model import Model
from diagnostics.benchmarks.engine.vision import Eyes, Sight
from diagnostics.benchmarks.frozen import Frozen
from diagnostics.benchmarks.scoring.answers import Judge
from diagnostics.benchmarks.scoring.choices import likelihood_outcome
from diagnostics.benchmarks.scoring.outcomes import Outcome


class ImageScorer:
    """`folder` holds the items' images."""

    def __init__(self, frozen: Frozen, folder: Path, encoder: Encoder) -> None:
        self._items, self._config = frozen.items, frozen.config
        self._folder, self._encoder = folder, encoder
        self._judge = Judge(frozen.items, frozen.config) if frozen.style == "generation" else None

    def __call__(self, model: Model) -> list[Outcome]:
        eyes, judge, encoder = Eyes(model, self._config.tiles), self._judge, self._encoder
        sights = self._sights(eyes)
        outcomes = []
        for item, sight, seen in zip(
            self._items, sights, eyes.look(sights, judge.decoding if judge else None), strict=True
        ):
            outcome = likelihood_outcome(
                *(item, sight.answers[item.label], sight.requests, seen.likelihoods),
                vocabulary=encoder.vocabulary,
                accuracy=judge is None,
            )
            if judge and seen.generated:
                outcome = judge.outcome(item, [seen.generated]).merged(outcome)
            # An image cannot lose its start, so an item that is too long is only counted.
            outcomes.append(replace(outcome, truncated=seen.length > encoder.context + 1))
        return outcomes

    def _sights(self, eyes: Eyes) -> list[Sight]:
        items, chat = self._items, self._config.chat_template
        prompts = [eyes.prompt(item.prompt, bool(item.image), chat) for item in items]
        # A chat template that ends in "Assistant:" still wants the space.
        answers = [
            [("" if prompt[-1:].isspace() else item.delimiter) + each for each in item.options]
            for item, prompt in zip(items, prompts, strict=True)
        ]
        pairs = [[(p, answer) for answer in own] for p, own in zip(prompts, answers, strict=True)]
        images = [self._folder / item.image if item.image else None for item in items]
        return list(map(Sight, images, prompts, answers, self._encoder.continuations(pairs)))
