"""One colour for each condition or model, the same in every figure and table."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import cycle

# Black for the control, six of Okabe and Ito's colours, then five of Paul Tol's muted ones.
_PALETTE = (
    *("#222222", "#E69F00", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#56B4E9"),
    *("#882255", "#999933", "#332288", "#999999", "#44AA99"),
)
# No twelve colours are distinct to every eye, so shapes say the same again. Their number shares
# no factor with that of the colours, which keeps the pairs distinct when the colours run out.
_SHAPES = ("circle", "square", "triangle-up", "diamond", "triangle-down", "cross", "triangle-left")


@dataclass(frozen=True)
class Colours:
    #: The column of a figure's data that holds the labels.
    column: str
    labels: tuple[str, ...]
    colours: tuple[str, ...]
    shapes: tuple[str, ...]

    @classmethod
    def assign(cls, column: str, labels: Iterable[str]) -> "Colours":
        """Colours in the order of the labels; the first, black, suits a control or an ancestor."""
        rows = zip(dict.fromkeys(labels), cycle(_PALETTE), cycle(_SHAPES))
        return cls(column, *zip(*rows, strict=True))

    def of(self, label: str) -> str:
        return self.colours[self.labels.index(label)]

    def only(self, labels: Iterable[str]) -> "Colours":
        """The same colours with a shorter legend."""
        kept = set(labels)
        rows = zip(self.labels, self.colours, self.shapes, strict=True)
        return Colours(self.column, *zip(*(row for row in rows if row[0] in kept), strict=True))
