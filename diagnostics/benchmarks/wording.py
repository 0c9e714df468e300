"""From questions to prompts: the benchmark's own wording, and other wordings of the same items."""

import random
import re
import string
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from diagnostics.benchmarks.config import BenchmarkConfig
from diagnostics.benchmarks.frozen import Form, Item
from diagnostics.benchmarks.questions import Question, Splits
from shadows_core.errors import InputError, nearest

# The first is the harness's prompt for ARC and GSM8K, so that scores compare with published ones.
_ASKED = (
    "Question: {question}\nAnswer:",
    "{question}\nThe answer is",
    "Q: {question}\nA:",
    "Here is a problem. {question}\nSolution:",
)
_LISTED = (
    "Question: {question}\n{choices}\nAnswer:",
    "{question}\nOptions:\n{choices}\nThe right option is",
    "Pick one.\n{choices}\nQ: {question}\nA:",
    "Here is a problem. {question}\n{choices}\nSolution:",
)
# A minimal pair has no prompt, so its other wordings lead in to the sentence.
_UNPROMPTED = ("", "She said:", "Here is a sentence:", "The next line reads:")

_PLACEHOLDER = re.compile(r"\{([^{}\n]+)\}")
_NOT = re.compile(r" (?:not|no|never|none|neither|cannot|except|\w+n['’]t) ")
_NUMBERS = (
    *("zero", "one", "two", "three", "four", "five", "six"),
    *("seven", "eight", "nine", "ten", "eleven", "twelve"),
)


@dataclass(frozen=True)
class Wording:
    template: str
    rewordings: tuple[str, ...]
    delimiter: str
    letters: bool

    @classmethod
    def of(cls, config: BenchmarkConfig, splits: Splits) -> "Wording":
        if splits.style == "text":
            return cls("", (), "", letters=False)
        letters = config.answer_with == "letter"
        listed = letters or "{choices}" in (config.template or "")
        if listed and splits.style != "choice":
            raise InputError('{choices} and answer_with="letter" need items with choices.')
        defaults = _LISTED if listed else _ASKED if splits.test[0].text else _UNPROMPTED
        template = defaults[0] if config.template is None else config.template
        rewordings = config.rewordings or tuple(t for t in defaults[1:] if t != template)
        if template in rewordings and splits.test[0].prompt is None:
            raise InputError(f"rewordings holds the template itself, {template!r}. Remove it.")
        for each in (template, *rewordings):
            if splits.test[0].text and not _PLACEHOLDER.search(each):
                raise InputError(
                    f"{each!r} gives every item the same prompt. Put {{question}} in it."
                )
            if letters and "{choices}" not in each:
                raise InputError(f'answer_with is "letter", so {each!r} must show {{choices}}.')
        # A harness task's options already start with its own delimiter.
        return cls(template, rewordings, "" if config.task else config.delimiter, letters)

    def trained(self, question: Question) -> Item:
        prompt = _fill(self.template, question) if question.prompt is None else question.prompt
        return self._item(question, prompt, "trained")

    def reworded(self, question: Question, turn: int) -> Item:
        """The question in the `turn`-th other wording, with its choices in another order."""
        order = list(range(len(question.options)))
        random.Random(question.content).shuffle(order)
        options = tuple(question.options[i] for i in order)
        question = replace(question, options=options, label=order.index(question.label))
        prompts = question.reworded or [_fill(each, question) for each in self.rewordings]
        # A harness task's own prompt can be one of ours, and would show no gap.
        prompts = [prompt for prompt in prompts if prompt != question.prompt] or prompts
        return self._item(question, prompts[turn % len(prompts)], "reworded")

    def paraphrased(self, question: Question) -> Item:
        """Its paraphrase in the benchmark's own frame."""
        if question.prompt is not None:
            before, _, after = question.prompt.rpartition(question.text)
            prompt = before + question.paraphrase + after
        else:
            prompt = _fill(self.template, replace(question, text=question.paraphrase))
        return self._item(question, prompt, "paraphrased")

    def _item(self, question: Question, prompt: str, form: Form) -> Item:
        return Item(
            id=question.id,
            prompt=prompt,
            options=_letters(question) if self.letters else question.options,
            label=question.label,
            delimiter=self.delimiter,
            accepted=question.accepted,
            kind=question.kind,
            form=form,
            image=question.image,
        )


def scored_items(
    questions: Sequence[Question],
    wording: Wording,
    shots: Sequence[Question],
    unseen: Collection[str],
    reword: bool,
) -> list[Item]:
    """Each question in the trained wording, if `reword` in another frame, and in any paraphrase.

    The other frames take turns, so that the cost is the same however many there are.
    """
    items = []
    trained_shots = _solved([wording.trained(shot) for shot in shots])
    for turn, question in enumerate(questions):
        form: Form = "unseen" if question.kind in unseen else "trained"
        items.append(replace(wording.trained(question), form=form, shots=trained_shots))
        if reword and form == "trained":
            reworded_shots = _solved([wording.reworded(shot, turn) for shot in shots])
            items.append(replace(wording.reworded(question, turn), shots=reworded_shots))
        if form == "trained" and question.paraphrase and not paraphrase_flaw(question):
            paraphrased = replace(wording.paraphrased(question), shots=trained_shots)
            # A template that names columns of its own has no place for a paraphrase.
            items += [paraphrased] * (paraphrased.prompt != wording.trained(question).prompt)
    return items


def paraphrase_flaw(question: Question) -> str:
    """Why its paraphrase may not have the question's answer; empty if no rule says so."""
    ours, theirs = (_words(text) for text in (question.text, question.paraphrase))
    answers = [_words(answer) for answer in question.accepted or question.options]
    flaws = {
        "it is empty": not theirs,
        "it has the same words": ours == theirs,
        "it is under half or over twice as long": not len(ours) / 2 <= len(theirs) <= 2 * len(ours),
        "its numbers differ": _numbers(ours) != _numbers(theirs),
        "it adds or drops a negation": bool(_NOT.search(ours)) != bool(_NOT.search(theirs)),
        "it names an answer": any(len(a) > 4 and a in theirs and a not in ours for a in answers),
    }
    return next((flaw for flaw, applies in flaws.items() if applies), "")


def _words(text: str) -> str:
    """With a space on each side of each, so that only whole words match."""
    words = re.findall(r"\d+(?:[.,]\d+)*|[^\W\d]+(?:['’]t)?", text.casefold())
    return f" {' '.join(words)} " if words else ""


def _numbers(words: str) -> set[str]:
    """A 1 is left out, since "one" is as often a pronoun."""
    spelt = {str(_NUMBERS.index(word)) for word in words.split() if word in _NUMBERS}
    return (spelt | {word.replace(",", "") for word in words.split() if word[0].isdigit()}) - {"1"}


def _solved(items: Sequence[Item]) -> tuple[tuple[str, str], ...]:
    return tuple((item.prompt, item.options[item.label]) for item in items)


def _letters(question: Question) -> tuple[str, ...]:
    if len(question.options) > len(string.ascii_uppercase):
        raise InputError(f"Item {question.id} has over 26 choices, too many to list by letter.")
    return tuple(string.ascii_uppercase[: len(question.options)])


def _fill(template: str, question: Question) -> str:
    # One pass and no str.format: braces in an item stay text, and a template reaches no attribute.
    def value(match: re.Match[str]) -> str:
        name = match[1]
        if name == "question":
            return question.text
        if name == "choices":
            pairs = zip(_letters(question), question.options, strict=True)
            return "\n".join(f"{letter}. {option.strip()}" for letter, option in pairs)
        if name not in question.columns:
            known = sorted({"question", "choices", *question.columns})
            raise InputError(
                f"The template {template!r} names {{{name}}}, which item {question.id} lacks."
                f"{nearest(name, known)} It can name: {', '.join(known)}."
            )
        return question.columns[name]

    return _PLACEHOLDER.sub(value, template)
