"""Scores of generated answers."""

from collections.abc import Sequence
from dataclasses import replace

from diagnostics.benchmarks.config import BenchmarkConfig
from diagnostics.benchmarks.engine.encoder import Encoder
from diagnostics.benchmarks.engine.generation import generate_and_score
from diagnostics.benchmarks.engine.model import Model
from diagnostics.benchmarks.engine.requests import Decoding, Generated, Prompt
from diagnostics.benchmarks.frozen import Item
from diagnostics.benchmarks.scoring.choices import ChoiceScorer, prompt_of
from diagnostics.benchmarks.scoring.matching import (
    Extractor,
    guessing_chances,
    guessing_f1,
    is_right,
    is_still_reasoning,
    normalise,
    sample_measures,
    word_f1,
)
from diagnostics.benchmarks.scoring.outcomes import Measure, Outcome

#: The harness's default.
MAX_NEW_TOKENS = 256
# A base model goes on to invent the next question; a chat model ends its own turn.
_BASE_MODEL_STOP = ("\n\n", "Question:")


def sampled(prompt: Prompt, config: BenchmarkConfig) -> list[Prompt]:
    """The prompt once for each of the benchmark's samples."""
    decoding = replace(prompt.decoding, temperature=config.temperature, top_p=config.top_p)
    return [
        replace(prompt, decoding=decoding, seed=(*prompt.seed, index + 1))
        for index in range(config.samples)
    ]


class Judge:
    """Says how the answers to these items are to be generated, and which are right."""

    def __init__(self, items: Sequence[Item], config: BenchmarkConfig) -> None:
        self._config = config
        self._chances: dict[tuple[str, str], tuple[float, float]] = {}
        for form in {item.form for item in items}:
            members = [item for item in items if item.form == form]
            accepted = [[normalise(answer) for answer in item.accepted] for item in members]
            for at, (item, chance) in enumerate(
                zip(members, guessing_chances(accepted), strict=True)
            ):
                self._chances[form, item.id] = chance, guessing_f1(accepted, at)
        stop = config.stop
        if stop is None:
            # A stop string inside a right answer would make that answer impossible.
            right = [answer for item in items for answer in item.accepted]
            usable = (s for s in _BASE_MODEL_STOP if not any(s in answer for answer in right))
            stop = () if config.chat_template else tuple(usable)
        self.decoding = Decoding(config.max_new_tokens or MAX_NEW_TOKENS, tuple(filter(None, stop)))

    def outcome(self, item: Item, generated: Sequence[Generated]) -> Outcome:
        """Of the greedy answer, and of any sampled ones after it."""
        extract = Extractor.suiting(item.accepted, self._config.extract)
        answers = [extract(each.text) for each in generated]
        greedy, *samples = (float(is_right(answer, item.accepted)) for answer in answers)
        chance, f1_chance = self._chances[item.form, item.id]
        measures = {
            "exact_match": Measure(greedy, chance),
            "f1": Measure(max(word_f1(answers[0], each) for each in item.accepted), f1_chance),
        }
        if samples:
            measures |= sample_measures(samples, self._config.pass_at, chance)
        details = {
            "accepted": item.accepted,
            "answers": answers,
            "generated": [each.text for each in generated],
        }
        return Outcome(
            id=item.id,
            measures=measures,
            kind=item.kind,
            form=item.form,
            unfinished=any(each.unfinished or is_still_reasoning(each.text) for each in generated),
            details=details,
        )


class AnswerScorer:
    """Scores a greedy answer, any sampled ones, and the likelihood of the reference answer."""

    def __init__(self, items: Sequence[Item], encoder: Encoder, config: BenchmarkConfig) -> None:
        self._items, self._tokenizer, self._judge = items, encoder.tokenizer, Judge(items, config)
        chat = config.chat_template
        self._references = ChoiceScorer(items, encoder, chat, accuracy=False)
        asked = [(prompt_of(item, encoder, chat), self._judge.decoding) for item in items]
        self._prompts = [[p, *sampled(p, config)] for p in encoder.prompts(asked, config.seed)]

    def __call__(self, model: Model) -> list[Outcome]:
        every_prompt = [prompt for prompts in self._prompts for prompt in prompts]
        pairs = zip(self._prompts, self._references.requests, strict=True)
        references = {prompts[0]: requests[0] for prompts, requests in pairs}
        texts, known = generate_and_score(model, self._tokenizer, every_prompt, references)
        generated, outcomes = iter(texts), []
        for item, prompts, reference in zip(
            self._items, self._prompts, self._references(model, known), strict=True
        ):
            answered = self._judge.outcome(item, [next(generated) for _ in prompts])
            outcomes.append(replace(answered, truncated=prompts[0].truncated).merged(reference))
        return outcomes
