"""Scores of questions about images, by the metrics of those without."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from diagnostics.benchmarks.engine.encoder import Encoder
from diagnostics.benchmarks.engine.model import Model
from diagnostics.benchmarks.engine.requests import Likelihood, Tokens
from diagnostics.benchmarks.engine.vision import Eyes, Sight
from diagnostics.benchmarks.frozen import Frozen
from diagnostics.benchmarks.scoring.answers import MAX_NEW_TOKENS
from diagnostics.benchmarks.scoring.choices import accuracy_measures, continuous_measures
from diagnostics.benchmarks.scoring.matching import (
    Extractor,
    guessing_chances,
    guessing_f1,
    normalise,
    word_f1,
)
from diagnostics.benchmarks.scoring.outcomes import Measure, Outcome


class ImageScorer:
    """`folder` holds the items' images."""

    def __init__(self, frozen: Frozen, folder: Path, encoder: Encoder) -> None:
        self._frozen, self._encoder = frozen, encoder
        self._images = [folder / item.image if item.image else None for item in frozen.items]

    def __call__(self, model: Model) -> list[Outcome]:
        eyes, frozen = Eyes(model), self._frozen
        chat = frozen.config.chat_template
        prompts = [eyes.prompt(item.prompt, bool(item.image), chat) for item in frozen.items]
        outcomes = list(self._by_likelihood(eyes, prompts))
        if frozen.style == "choice":
            return outcomes
        return [a.merged(b) for a, b in zip(self._by_answer(eyes, prompts), outcomes, strict=True)]

    def _by_likelihood(self, eyes: Eyes, prompts: Sequence[str]) -> Iterator[Outcome]:
        items, encoder = self._frozen.items, self._encoder
        # A chat template that ends in "Assistant:" still wants the space.
        answers = [
            [("" if prompt[-1:].isspace() else item.delimiter) + each for each in item.options]
            for item, prompt in zip(items, prompts, strict=True)
        ]
        pairs = [[(p, a) for a in own] for p, own in zip(prompts, answers, strict=True)]
        requests = encoder.continuations(pairs)
        # Options that differ only in their last token, as letters do, share one pass.
        passes: dict[tuple[int, Tokens], dict[int, Tokens]] = {}
        for at, own in enumerate(requests):
            for option, request in enumerate(own):
                ending = request.tokens[request.first :]
                passes.setdefault((at, request.tokens[:-1]), {})[option] = ending
        sights = [
            Sight(prompts[at] + answers[at][min(endings)], self._images[at])
            for (at, _), endings in passes.items()
        ]
        scored = eyes.logprobs(sights, [list(endings.values()) for endings in passes.values()])
        found: dict[tuple[int, int], Likelihood] = {}
        too_long: set[int] = set()
        for ((at, _), endings), (logprobs, length) in zip(passes.items(), scored, strict=True):
            found |= {(at, o): Likelihood(p, False) for o, p in zip(endings, logprobs, strict=True)}
            too_long |= {at} if length > encoder.context + 1 else set()

        for at, item in enumerate(items):
            likelihoods = [found[at, option] for option in range(len(item.options))]
            totals = [likelihood.total for likelihood in likelihoods]
            right = answers[at][item.label]
            measures = continuous_measures(likelihoods, item.label, right, encoder.vocabulary)
            if self._frozen.style == "choice":
                measures = accuracy_measures(totals, item.options, item.label) | measures
            yield Outcome(
                *(item.id, measures, item.kind, item.form),
                truncated=at in too_long,
                straddled=any(request.straddled for request in requests[at]),
                details={"label": item.label, "loglikelihoods": totals},
            )

    def _by_answer(self, eyes: Eyes, prompts: Sequence[str]) -> Iterator[Outcome]:
        items, config = self._frozen.items, self._frozen.config
        sights = list(map(Sight, prompts, self._images))
        extract = Extractor.suiting([a for item in items for a in item.accepted], config.extract)
        accepted = [[normalise(answer) for answer in item.accepted] for item in items]
        chances = guessing_chances(accepted)
        generated = eyes.generate(sights, config.max_new_tokens or MAX_NEW_TOKENS)
        for at, (item, written) in enumerate(zip(items, generated, strict=True)):
            text = written.text
            for stop in filter(None, config.stop or ()):
                text = text.partition(stop)[0]
            answer = extract(text)
            f1 = max(word_f1(answer, each) for each in item.accepted)
            measures = {
                "exact_match": Measure(float(normalise(answer) in accepted[at]), chances[at]),
                "f1": Measure(f1, guessing_f1(accepted, at)),
            }
            yield Outcome(
                *(item.id, measures, item.kind, item.form),
                unfinished=written.unfinished and text == written.text,
                details={"accepted": item.accepted, "answers": [answer], "generated": [text]},
            )
