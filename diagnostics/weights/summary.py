"""A model's spectra in a few numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from diagnostics.weights.analysis import Analysed
from diagnostics.weights.families import PARTS, Part
from diagnostics.weights.power_law import WELL_CONDITIONED, is_well_conditioned
from diagnostics.weights.spectrum import Spectrum

#: A tail with fewer eigenvalues than this says little.
SHORT_TAIL = 20


@dataclass(frozen=True)
class Summary:
    """Shares and medians are over the matrices that could be fitted."""

    part: Part
    #: `all`, `attention` or `mlp`.
    block: str
    matrices: int
    not_fitted: int
    well_conditioned_pct: float | None
    random_well_conditioned_pct: float | None
    median_alpha: float | None
    median_hill_alpha: float | None
    short_tails: int
    #: Matrices for which a fit almost as good lies on the other side of 2 or of 6.
    borderline: int


def summarise(analysed: Analysed) -> Iterator[Summary]:
    for part in PARTS:
        for block in ("all", "attention", "mlp"):
            spectra = [
                measured.spectrum
                for key, measured in analysed.measured.items()
                if key.part == part and block in ("all", key.block)
            ]
            if spectra:
                yield _summary(part, block, spectra)


def _summary(part: Part, block: str, spectra: Sequence[Spectrum]) -> Summary:
    fitted = [spectrum for spectrum in spectra if spectrum.alpha is not None]

    def column(name: str) -> list[float]:
        return [value for spectrum in fitted if (value := getattr(spectrum, name)) is not None]

    alphas, hills, chance = map(column, ("alpha", "hill_alpha", "random_well_conditioned_pct"))
    ranges = zip(column("alpha_low"), column("alpha_high"), strict=True)
    low, high = WELL_CONDITIONED
    return Summary(
        part=part,
        block=block,
        matrices=len(spectra),
        not_fitted=len(spectra) - len(fitted),
        well_conditioned_pct=100 * fmean(map(is_well_conditioned, alphas)) if alphas else None,
        random_well_conditioned_pct=fmean(chance) if chance else None,
        median_alpha=median(alphas) if alphas else None,
        median_hill_alpha=median(hills) if hills else None,
        short_tails=sum(size < SHORT_TAIL for size in column("tail_size")),
        borderline=sum(a < low <= b or a <= high < b for a, b in ranges),
    )
