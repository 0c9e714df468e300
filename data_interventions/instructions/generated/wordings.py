"""The wordings of generated tasks: one that dominates, many rare ones, and some held back."""

import random
from dataclasses import dataclass

_OPENERS = (
    *("", "Please:", "Now:", "Next:", "One task:", "For you:", "A question:", "Help me:"),
    *("Try this:", "Read on:", "Work to do:", "A test:", "Here is one:", "And now:"),
)
_CLOSERS = (
    *("", "Be brief.", "Be exact.", "Thank you.", "Take care.", "No more.", "Answer now."),
    *("Go on.", "That is all.", "Make it short.", "Do it well.", "Just that.", "Be sure."),
)


@dataclass(frozen=True)
class Wordings:
    dominant: str
    #: Each gives many rare wordings, with an opener and a closer.
    others: tuple[str, ...] = ()
    #: Never trained on.
    held_back: tuple[str, ...] = ()

    def draw(self, rng: random.Random, dominant_share: float) -> str:
        if rng.random() < dominant_share:
            return self.dominant
        parts = (rng.choice(options) for options in (_OPENERS, self.others, _CLOSERS))
        return " ".join(filter(None, parts))
