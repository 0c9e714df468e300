"""Scores from log-likelihoods: of the right choice among the choices, or of a reference answer."""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from diagnostics.benchmarks.engine.encoder import Encoder
from diagnostics.benchmarks.engine.likelihood import Workload
from diagnostics.benchmarks.engine.model import Model
from diagnostics.benchmarks.engine.requests import Likelihood, Request
from diagnostics.benchmarks.frozen import Item
from diagnostics.benchmarks.scoring.outcomes import Measure, Outcome


def prompt_of(item: Item, encoder: Encoder, chat: bool) -> str:
    """The item after its solved examples, laid out as the harness does it."""
    if not chat:
        return "".join(f"{q}{item.delimiter}{a}\n\n" for q, a in item.shots) + item.prompt
    turns = [*itertools.chain.from_iterable(item.shots), item.prompt]
    roles = itertools.cycle(("user", "assistant"))
    return encoder.chat([{"role": next(roles), "content": turn} for turn in turns])


def bits_per_byte(logprobs: Sequence[float], size: int, vocabulary: int) -> Measure:
    """Of tokens that spell `size` bytes. Chance is an even guess at every token."""
    chance = len(logprobs) * math.log2(vocabulary) / size
    return Measure(-math.fsum(logprobs) / math.log(2) / size, chance, weight=size)


def continuous_measures(
    likelihoods: Sequence[Likelihood], label: int, answer: str, vocabulary: int
) -> dict[str, Measure]:
    """Scores that move while accuracy is still at chance. `answer` is the right continuation."""
    totals = np.array([likelihood.total for likelihood in likelihoods])
    if len(totals) == 1:  # an open answer: the other choices are all other texts
        measures = {"logprob": Measure(float(totals[0]))}
    else:
        share = float(totals[label] - np.logaddexp.reduce(totals))
        measures = {
            "logprob": Measure(share, -math.log(len(totals))),
            "choice_probability": Measure(math.exp(share), 1 / len(totals)),
        }
    if answer:
        right = likelihoods[label].logprobs.tolist()
        measures["bits_per_byte"] = bits_per_byte(right, len(answer.encode()), vocabulary)
    return measures


def accuracy_measures(
    totals: Sequence[float], options: Sequence[str], label: int
) -> dict[str, Measure]:
    """As in the harness: `acc_norm` divides by characters, and a tie goes to the first choice."""
    if np.isnan(totals).any():  # argmax would pick the first choice, and a dead model would score
        return {name: Measure(math.nan, 1 / len(options)) for name in ("acc", "acc_norm")}
    per_character = np.divide(totals, [len(option) for option in options])
    return {
        "acc": Measure(float(np.argmax(totals) == label), 1 / len(options)),
        "acc_norm": Measure(float(np.argmax(per_character) == label), 1 / len(options)),
    }


def likelihood_outcome(
    item: Item,
    answer: str,
    requests: Sequence[Request],
    likelihoods: Sequence[Likelihood],
    vocabulary: int,
    accuracy: bool,
) -> Outcome:
    """`answer` is the right continuation. `accuracy` adds the metrics that pick one option."""
    totals = [likelihood.total for likelihood in likelihoods]
    measures = accuracy_measures(totals, item.options, item.label) if accuracy else {}
    return Outcome(
        id=item.id,
        measures=measures | continuous_measures(likelihoods, item.label, answer, vocabulary),
        kind=item.kind,
        form=item.form,
        truncated=any(request.truncated for request in requests),
        straddled=any(request.straddled for request in requests),
        details={"label": item.label, "loglikelihoods": totals},
    )


class ChoiceScorer:
    """Scores each option of each item."""

    def __init__(self, items: Sequence[Item], encoder: Encoder, chat: bool, accuracy: bool) -> None:
        self._items, self._accuracy, self._vocabulary = items, accuracy, encoder.vocabulary
        # A chat template ends where the answer starts, so it takes no delimiter.
        self._answers = [[("" if chat else i.delimiter) + o for o in i.options] for i in items]
        prompts = [prompt_of(item, encoder, chat) for item in items]
        self.requests = encoder.continuations(
            [
                [(p, answer) for answer in each]
                for p, each in zip(prompts, self._answers, strict=True)
            ]
        )
        self._workload = Workload([r for each in self.requests for r in each], encoder.context)

    def __call__(
        self, model: Model, known: Mapping[Request, Likelihood] | None = None
    ) -> list[Outcome]:
        scored = iter(self._workload.score(model, known))
        return [
            likelihood_outcome(
                *(item, answers[item.label], requests, [next(scored) for _ in requests]),
                vocabulary=self._vocabulary,
                accuracy=self._accuracy,
            )
            for item, answers, requests in zip(
                self._items, self._answers, self.requests, strict=True
            )
        ]
