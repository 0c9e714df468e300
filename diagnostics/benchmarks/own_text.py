"""Items as plain text, question and answer with no frame: what a leak makes likelier."""

import random
from collections.abc import Iterable, Mapping, Sequence

from diagnostics.benchmarks.config import BenchmarkConfig
from diagnostics.benchmarks.frozen import Frozen, Item
from diagnostics.benchmarks.questions import Question, sample

#: Its folder within a prepared benchmark's, and within a run's scores.
OWN_TEXT = "own_text"
_LEAST_REFERENCES = 100
_MOST_UNSCORED_WORDS = 8


def distinct(questions: Iterable[Question], but: Iterable[Question] = ()) -> list[Question]:
    """The first copy of each item that `but` lacks. A second copy is no further evidence."""
    firsts: dict[str, Question | None] = dict.fromkeys(question.key for question in but)
    for question in questions:
        firsts.setdefault(question.key, question)
    return [question for question in firsts.values() if question and question.content]


def own_text(
    config: BenchmarkConfig, groups: Mapping[str, Sequence[Question]], test: Sequence[Question]
) -> Frozen:
    """The group `test`, and as many of each other group; an id is `GROUP/ID`.

    `test` is the whole test split, of which only the group `spare` may hold more.
    """
    chosen = {"test": distinct(groups["test"])}
    count, kinds = max(len(chosen["test"]), _LEAST_REFERENCES), {q.kind for q in chosen["test"]}
    for name in [name for name in groups if name != "test"]:
        others = distinct(groups[name], but=chosen["test"] if name == "spare" else test)
        chosen[name] = sample([q for q in others if q.kind in kinds] or others, count, config.seed)
    items = (
        Item(f"{name}/{question.id}", "", (question.content,), kind=question.kind)
        for name, questions in chosen.items()
        for question in questions
    )
    return Frozen(_plain(config), "text", tuple(items))


def in_context(config: BenchmarkConfig, questions: Sequence[Question]) -> Frozen:
    """For CoDeC (Zawalski et al., arXiv 2510.27055): each item alone, and after another one.

    Its first words are not scored, since they only tell where a text begins.
    """
    order, items = random.Random(config.seed).sample(questions, len(questions)), []
    for other, question in zip([*order[-1:], *order], order, strict=False):
        words = question.content.split(" ")
        cut = min(max(len(words) // 4, 1), _MOST_UNSCORED_WORDS)
        start, rest = " ".join(words[:cut]), " ".join(words[cut:])
        for name, before in {"alone": "", "after": f"{other.content}\n\n"}.items() if rest else ():
            items.append(Item(f"{name}/{question.id}", before + start, (rest,), delimiter=" "))
    return Frozen(_plain(config), "choice", tuple(items))


def _plain(config: BenchmarkConfig) -> BenchmarkConfig:
    return BenchmarkConfig(path=OWN_TEXT, precision=config.precision, context=config.context)
