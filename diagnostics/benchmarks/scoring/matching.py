"""Is a generated answer right?"""

import math
import random
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from diagnostics.benchmarks.questions import FINAL_MARK
from diagnostics.benchmarks.scoring.outcomes import Measure

# The minus of "5-3" is no sign, and the commas of "1,2,3" part no thousands.
_NUMBER = re.compile(r"(?:(?<![\w)])-)?\$?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)")
_GUESSES = 8


def normalise(text: str) -> str:
    """Without case, extra spaces, quotes or a last full stop; a number by its value.

    Other punctuation stays: "3.5" is not "35", and "C++" is not "C".
    """
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().replace("−", "-").split())
    text = text.rstrip(".").strip("\"' ").rstrip(".") or text
    if _NUMBER.fullmatch(text):
        number = f"{Decimal(re.sub('[$,]', '', text)):f}"
        return number.rstrip("0").rstrip(".") if "." in number else number
    return text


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
    numeric: bool
    one_line: bool

    @classmethod
    def suiting(cls, accepted: Sequence[str], pattern: str | None) -> "Extractor":
        numeric = all(_NUMBER.fullmatch(normalise(answer)) for answer in accepted)
        return cls(pattern, numeric, one_line=not any("\n" in answer for answer in accepted))

    def __call__(self, text: str) -> str:
        if self.pattern:
            match = re.search(self.pattern, text)
            return (match[min(1, match.re.groups)] or "") if match else ""
        _, marked, after = text.partition(FINAL_MARK)
        text = (after if marked else text).strip()
        if self.numeric:
            numbers = _NUMBER.findall(text.replace("−", "-")) or [""]
            return str(numbers[0 if marked else -1])
        return text.partition("\n")[0] if self.one_line else text
