"""Whether a shift in the spectra is noise, or of the size that other conditions cause."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from diagnostics.comparison.verdicts import Verdict

Size = Literal["smaller", "similar", "larger"]


@dataclass(frozen=True)
class Shift:
    #: Its interval leaves out 0. None with one seed, which cannot tell.
    beyond_noise: bool | None
    #: Against each yardstick whose own shift is beyond noise. `similar`: not told apart.
    sizes: dict[str, Size]


def judge_shift(own: Verdict, yardsticks: Mapping[str, Verdict]) -> Shift:
    """Sizes are compared whatever their signs, by whether their intervals overlap."""
    if own.descriptive:
        return Shift(None, {})
    least, most = _reach(own)
    sizes: dict[str, Size] = {}
    for name, theirs in yardsticks.items():
        if not theirs.descriptive and (reach := _reach(theirs))[0] > 0:
            sizes[name] = (
                "smaller" if most < reach[0] else "larger" if least > reach[1] else "similar"
            )
    return Shift(least > 0, sizes)


def _reach(verdict: Verdict) -> tuple[float, float]:
    """The least and the most that the size of the difference can be."""
    least, most = sorted([abs(verdict.verdict_low), abs(verdict.verdict_high)])
    return (0.0 if verdict.verdict_low <= 0 <= verdict.verdict_high else least), most
