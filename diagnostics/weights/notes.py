"""What must be said beside the numbers, so that they are not misread."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from statistics import median

from diagnostics.weights.analysis import Analysed, Difference
from diagnostics.weights.change import Change
from diagnostics.weights.families import PARTS, Part
from diagnostics.weights.matrices import Key

#: A matrix that correlates less than this with its reference is as good as unrelated to it.
_UNRELATED = 0.1
#: Above this, most of the reference is still there.
_RELATED = 0.5


@dataclass(frozen=True)
class Note:
    model: str
    #: None if the note is about the model alone.
    reference: str | None
    text: str
    #: The numbers are easily misread without it.
    warning: bool = False


def notes_on(
    models: Mapping[str, Analysed], differences: Mapping[tuple[str, str], Difference]
) -> list[Note]:
    """The warnings first. `differences` is by (model, reference)."""
    compared = differences.items()
    return [
        *(Note(*pair, text, True) for pair, d in compared for text in _comparison_warnings(d)),
        *(Note(name, None, text) for name, a in models.items() for text in _model_notes(a)),
        *(Note(*pair, text) for pair, d in compared for text in _comparison_notes(d)),
    ]


def _model_notes(analysed: Analysed) -> Iterator[str]:
    yield from analysed.model.notes
    if failed := [m for m in analysed.measured.values() if m.spectrum.reason]:
        yield (
            f"No α for {len(failed)} of {len(analysed.measured)} matrices, which the shares leave "
            f"out. The first is {failed[0].matrix.tensor.name} ({failed[0].spectrum.reason})."
        )


def _comparison_warnings(difference: Difference) -> Iterator[str]:
    """What would make a reader misread the changes."""
    changes = difference.changes
    if not changes:
        yield "No matrix has a partner of the same shape, so nothing was compared."
    if better := {key: c for key, c in changes.items() if c.better_layer is not None}:
        key, change = next(iter(better.items()))
        yield (
            f"Layers may be mispaired: {len(better)} of {len(changes)} matrices correlate better "
            f"with another layer of the reference. {key.role} of {key.part} layer {key.layer} has "
            f"r = {change.better_correlation:.3f} with layer {change.better_layer}, and "
            f"{change.correlation or 0:.3f} with its own."
        )
    yield from _rescaling(changes.values())
    unrelated = [
        key
        for key, change in changes.items()
        if key not in better and change.correlation is not None and change.correlation < _UNRELATED
    ]
    ov = {(layer.part, layer.layer): layer.ov_correlation or 0.0 for layer in difference.heads}
    if turned := {key[:2] for key in unrelated if _only_heads_turned(key, ov)}:
        yield (
            f"In {len(turned)} of the layers, attention looks unrelated to the reference's, "
            "yet the heads' products W_O·W_V agree: the heads were rotated or reordered. Go by "
            "the change of those products."
        )
    if rest := [key for key in unrelated if not _only_heads_turned(key, ov)]:
        yield (
            f"{len(rest)} of {len(changes)} matrices are unrelated to the reference's "
            f"(r < {_UNRELATED}). Their relative change, about 1.41 at equal norms, does not "
            "measure adaptation. Is the reference really an ancestor?"
        )


def _comparison_notes(difference: Difference) -> Iterator[str]:
    if difference.unpaired:
        parts = [single.matrix.key.part for single in difference.unpaired]
        counts = ", ".join(f"{parts.count(part)} {part}" for part in PARTS if part in parts)
        yield f"Matrices without a partner of the same shape: {counts}. See unpaired.csv."
    compared = {(layer.part, layer.layer) for layer in difference.heads}
    if missed := {key[:2] for key in difference.changes if key.role == "v_proj"} - compared:
        yield (
            f"Heads were not matched in {len(missed)} of the layers: that needs finite v_proj and "
            "o_proj matrices, and one number of heads from config.json that fits them."
        )


def _rescaling(changes: Iterable[Change]) -> Iterator[str]:
    """Whether most of W - R is a multiple of R."""
    ratios, along, total = [], 0.0, 0.0
    for change in changes:
        if not (change.norm_ratio and change.relative_change and change.reference_norm):
            continue
        total += (change.relative_change * change.reference_norm) ** 2
        if (change.correlation or 0.0) > _RELATED:  # else R was replaced, not rescaled
            multiple = (change.norm_ratio**2 - 1 - change.relative_change**2) / 2  # the cosine rule
            along += (multiple * change.reference_norm) ** 2
            ratios.append(change.norm_ratio)
    if along > total / 2:
        yield (
            f"{along / total:.0%} of the squared change is a change of scale, such as weight decay "
            f"makes: the median norm is {median(ratios):.3g} times the reference's. That raises "
            "the relative change and spreads it evenly. The correlation ignores scale."
        )


def _only_heads_turned(key: Key, ov_correlation: Mapping[tuple[Part, int], float]) -> bool:
    if key.block != "attention" or key.layer is None:
        return False
    return ov_correlation.get((key.part, key.layer), 0.0) > _RELATED
