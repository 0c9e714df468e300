"""Is a generated answer right?"""

import math
import random
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from diagnostics.benchmarks.questions import FINAL_MARK, boxed
from diagnostics.benchmarks.scoring.outcomes import Measure
from shadows_core.numbers import plain, readings

_FORMULA_CHARACTERS = 300
_SIGNS = str.maketrans("−－٫٬．％", "--.,.%")
_SPACE = r"(?:\\[,;: ]|[\xa0\u2009\u202f'’，])"
_RESPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<=\d)(?:\{,\}|,\\!)\s*(?=\d)", ","),
        (rf"(?<=\d){_SPACE}(?=\d{{3}}(?!\d))", ","),
        (r"(?<![\w)])–(?=\d)", "-"),
        (r"\\(?=[$%])", ""),
        # The power of a unit, as in cm^2, is no number.
        (r"(?<=[A-Za-z])(\}?)\^\{?-?\d\}?", r"\1"),
    )
]
# The commas of "1,2,3" part no thousands. "1,23,456" is India's grouping.
_DIGITS = (
    r"(?:(?:\d{1,3}(?:,\d{3})+|\d{1,2}(?:,\d\d)+,\d{3})(?!\d)(?:\.\d+)?"
    r"|\d+(?:\.\d+)?|\.\d+)(?:[eE][+-]?\d{1,3}(?!\d))?"
)
# The minus of "5-3" is no sign.
_SIGN = r"(?:(?<![A-Za-z\d_)])-)?(?:[$€£¥₹]-?)?"
_NUMBER = re.compile(_SIGN + _DIGITS)
_QUANTITY = re.compile(
    rf"{_SIGN}(?:\d*\\[dt]?frac\s*(?:\{{[^{{}}]+\}}|\d)\s*(?:\{{[^{{}}]+\}}|\d)|\d*[¼-¾⅐-⅞]"
    rf"|{_DIGITS}(?:/\d+(?![\d/])|(?:\s*(?:\\times|\\cdot|×)\s*10)?\^(?:\{{-?\d+\}}|-?\d+))?)"
)
_FORMULA = re.compile(r"\\[A-Za-z]|\^|\d/\d")


def quantities(text: str) -> list[re.Match[str]]:
    """Each number, fraction and power in the text, once that is spelt plainly."""
    # Where a number is what is asked for, "1 234" and "2,5" are each one, and no list.
    text = re.sub(r"(?<![\d.,])\d{1,3}( \d{3})+(?!\d)", lambda m: m[0].replace(" ", ""), text)
    text = re.sub(r"(?<![\d,.])(\d+),(\d\d?)(?!,?\d)", r"\1.\2", _respelt(text))
    return list(_QUANTITY.finditer(text))


def number_in(text: str) -> str | None:
    """The value as -1234.5, if the text is one number and nothing else."""
    if not _NUMBER.fullmatch(text := _respelt(text)):
        return None
    value = readings(re.sub("[$€£¥₹,]", "", text).replace("--", "-"))["."]
    return plain(value) if value else "0"


def is_formula(text: str) -> bool:
    return len(text) <= _FORMULA_CHARACTERS and bool(_FORMULA.search(_with_fractions(text)))


@lru_cache(maxsize=4096)
def equal_formulas(answer: str, reference: str) -> bool:
    """Whether Math-Verify takes the two for equal: 0.5 and \\frac{1}{2}, or x+1 and 1+x."""
    if not answer or len(answer) > _FORMULA_CHARACTERS:
        return False
    from math_verify import LatexExtractionConfig, parse, verify

    ours, theirs = (
        parse(rf"\boxed{{{number_in(text) or _with_fractions(text)}}}", [LatexExtractionConfig()])
        for text in (answer.strip("$ ."), reference.strip("$ ."))
    )
    return bool(verify(theirs, ours))


def _respelt(text: str) -> str:
    text = text.translate(_SIGNS)
    for pattern, replacement in _RESPELLINGS:
        text = pattern.sub(replacement, text)
    return text


def _with_fractions(text: str) -> str:
    def spelt(match: re.Match[str]) -> str:
        return r"\frac{{{}}}{{{}}}".format(*unicodedata.normalize("NFKC", match[0]).split("⁄"))

    return re.sub("[¼-¾⅐-⅞]", spelt, text).replace("×", r"\times ").replace("−", "-")


_GUESSES = 8
_REASONING = "think|thinking|thought|reasoning"
_REASONING_STARTS = re.compile(rf"(?i)\s*(?:<(?:{_REASONING})>|\[THINK\]|<\|begin_of_thought\|>)")
_REASONING_ENDS = re.compile(rf"(?i)</(?:{_REASONING})>|\[/THINK\]|<\|end_of_thought\|>")
_TAGGED = re.compile(r"(?is)<answer>((?:(?!<answer>).)*?)</answer>")
_ANNOUNCED = re.compile(r"(?i)(?:\b(?:the )?(?:final |correct )?answer(?: is\b:?|\**:)\**)\s*")
# In Markdown the mark starts a heading too: "#### Step 1", or "#### 1. Add the costs".
_MARKED_NUMBER = re.compile(rf"{FINAL_MARK}(?!\s*\**(?:Step \d|\d+[.)] +\S))")
_WRAPPED = re.compile(
    r"(\*{1,3}|__|`+|\${1,2})(?P<a>[^*`$]+)\1|\\\((?P<b>.+)\\\)|\\\[(?P<c>.+)\\\]"
    r"|\\(?:text|textbf|mathrm|mathbf)\{(?P<d>[^{}]+)\}|“(?P<e>.+)”"
)


def normalise(text: str) -> str:
    """Without case, extra spaces, quotes, emphasis or a last full stop; a number by its value.

    Other punctuation stays: "3.5" is not "35", and "C++" is not "C".
    """
    if (number := number_in(_bare(text))) is not None:
        return number
    if not is_formula(text):  # which would turn 1½ into 11/2
        text = unicodedata.normalize("NFKC", text)
    text = " ".join(_bare(text).casefold().replace("−", "-").split())
    return number_in(text) or text


def _bare(text: str) -> str:
    while True:
        text = text.strip().rstrip(".。").strip("\"' ").rstrip(".") or text
        # Python's __init__ is not init in bold.
        if not (wrapped := _WRAPPED.fullmatch(text)) or re.fullmatch("__[a-z_]+__", text):
            return text
        text = next(filter(None, wrapped.groupdict().values()))


def is_right(answer: str, accepted: Sequence[str]) -> bool:
    if normalise(answer) in map(normalise, accepted):
        return True
    ours = _bare(answer)
    return any(
        equal_formulas(ours, theirs)
        for theirs in map(_bare, accepted)
        if _is_mathematics(theirs) and (is_formula(theirs) or is_formula(ours))
    )


def _is_mathematics(text: str) -> bool:
    """A number or a formula, and no prose, path or date with such signs in it."""
    words = re.sub(r"\\[A-Za-z]+(\{[a-z ]+\})?", " ", text)
    is_other = re.search(r"[^\W\d_]{4}|[A-Za-z]{2} [A-Za-z]{2}|\d/\d+/\d|:\\", words)
    return number_in(text) is not None or (is_formula(text) and not is_other)


def after_reasoning(text: str) -> str:
    """What follows a reasoning block; nothing if the block never ends.

    A chat template may open the block itself, so its end is enough.
    """
    *reasoning, answer = _REASONING_ENDS.split(text)
    return "" if is_still_reasoning(text) else answer.lstrip() if reasoning else answer


def is_still_reasoning(text: str) -> bool:
    return bool(_REASONING_STARTS.match(_REASONING_ENDS.split(text)[-1]))


def word_f1(answer: str, reference: str) -> float:
    ours, theirs = (
        Counter(re.findall(r"-?\w+(?:\.\d+)?", normalise(t))) for t in (answer, reference)
    )
    if not ours or not theirs:
        return float(normalise(answer) == normalise(reference))
    return 2 * (ours & theirs).total() / (ours.total() + theirs.total())


def guessing_chances(accepted: Sequence[Sequence[str]]) -> list[float]:
    """How often another item's answer is right for each: 1/2 for yes or no, near 0 for prose."""
    counts = Counter(answers[0] for answers in accepted)
    others = max(1, len(accepted) - 1)
    return [(sum(counts[answer] for answer in set(answers)) - 1) / others for answers in accepted]


def guessing_f1(accepted: Sequence[Sequence[str]], index: int) -> float:
    """The F1 that other items' answers get on this one, over a seeded sample of them."""
    others = random.Random(index).sample(range(1, len(accepted)), min(_GUESSES, len(accepted) - 1))
    guesses = [accepted[(index + step) % len(accepted)][0] for step in others]
    scores = [max(word_f1(guess, each) for each in accepted[index]) for guess in guesses]
    return sum(scores) / max(1, len(scores))


def pass_at_k(samples: int, right: int, k: int) -> float:
    """The unbiased estimate of the chance that any of k samples is right."""
    return 1 - math.comb(samples - right, k) / math.comb(samples, k)


def sample_measures(
    verdicts: Sequence[float], pass_at: Sequence[int], chance: float | None
) -> dict[str, Measure]:
    """pass@k and avg@k of one item, from each sample's score: 1 is right."""
    n, right = len(verdicts), sum(verdict >= 1 for verdict in verdicts)
    measures = {
        f"pass@{k}": Measure(pass_at_k(n, right, k), chance and 1 - (1 - chance) ** k)
        for k in sorted(set(pass_at) or {1, n})
    }
    return measures | {f"avg@{n}": Measure(sum(verdicts) / n, chance)}


@dataclass(frozen=True)
class Extractor:
    """Finds the answer in generated text, in the way that suits an item's right answers."""

    pattern: str | None
    kind: Literal["number", "formula", "text"]
    #: The right answers together. What stands in them is part of an answer, and no sign of one.
    expected: str

    @classmethod
    def suiting(cls, accepted: Sequence[str], pattern: str | None) -> "Extractor":
        expected = " ".join(accepted)
        if all(number_in(normalise(answer)) for answer in accepted):
            return cls(pattern, "number", expected)
        is_formulas = all(_is_mathematics(_bare(answer)) for answer in accepted)
        return cls(pattern, "formula" if is_formulas else "text", expected)

    def __call__(self, text: str) -> str:
        if not _REASONING_ENDS.search(f"{self.expected} {self.pattern}"):
            text = after_reasoning(text)
        if self.pattern:
            match = re.search(self.pattern, text)
            return (match[min(1, match.re.groups)] or "") if match else ""
        if not _TAGGED.search(self.expected):
            text = (_TAGGED.findall(text) or [text])[-1]
        mark = _MARKED_NUMBER if self.kind == "number" else re.compile(FINAL_MARK)
        before, *after = mark.split(text, maxsplit=1)
        # A base model goes on to other questions, so a box after its mark is not this one's.
        box = boxed(before) or (None if after and after[0].strip()[:1].isdigit() else boxed(text))
        if box and not boxed(self.expected):
            found = quantities(box) if self.kind == "number" else []
            is_one = len(found) == 1 and not re.search(r"\\(sqrt|pi)", box)
            return found[0][0] if is_one else box  # without its unit
        text = (after[0] if after else text).strip()
        return self._number(text, bool(after)) if self.kind == "number" else self._line(text)

    def _number(self, text: str, is_marked: bool) -> str:
        if number_in(_bare(text)):
            return _bare(text)
        if not (found := quantities(text)):
            return ""
        if is_marked:
            return found[0][0]
        *earlier, rest = _ANNOUNCED.split(text)
        if earlier and (stated := quantities(rest)):
            start, end = stated[0].string[: stated[0].start()], stated[0].string[stated[0].end() :]
            # "The answer is 6 * 7 = 42" announces a sum, and not its first number.
            if not re.search(r"\w", start) and "=" not in end.partition("\n")[0].partition("(")[0]:
                return stated[0][0]
        return found[-1][0]

    def _line(self, text: str) -> str:
        if "\n" in self.expected:
            return text
        first = text.partition("\n")[0]
        if self.kind == "formula" and ("$" in _bare(first) or not _is_mathematics(_bare(first))):
            formulas = re.findall(r"\$([^$]+)\$\$?|\\[(\[](.{1,300}?)\\[)\]]", text)
            found = ["".join(each) for each in formulas] or [m[0] for m in quantities(text)]
            return (found or [first])[-1]
        stated = _ANNOUNCED.match(text.lstrip("*"))
        if stated and not _ANNOUNCED.search(self.expected):
            return stated.string[stated.end() :].partition("\n")[0]
        return first
