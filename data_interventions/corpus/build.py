"""Building a run's corpus and its proof."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

from data_interventions import arrays
from data_interventions.config import UNGROUPED
from data_interventions.corpus.confounds import WindowPair, confounds
from data_interventions.corpus.context import Setting
from data_interventions.corpus.draw import ShortageError
from data_interventions.corpus.mixing import dilutions
from data_interventions.corpus.plan import CorpusPlan, Layer
from data_interventions.corpus.proof import Subject, epochs_of, write_proof
from data_interventions.corpus.recipe import Recipe, Trunk
from data_interventions.corpus.shuffle import in_training_order, ranges_read
from data_interventions.corpus.trunk import Position, layers_of, position_after
from data_interventions.corpus.view import Corpus, Shape, write_view
from data_interventions.tables import Row

_LARGEST_PREVIEW = 100_000_000  # tokens in the pool


def build_corpus(
    lineage: Sequence[Recipe],
    shape: Shape,
    seed: int,
    setting: Setting,
    view: Path,
    proof: Path,
    spec_fingerprint: str = "",
    control: Sequence[Recipe] | None = None,
    trunks: Sequence[Trunk] = (),
    first: Position | None = None,
) -> Corpus:
    """Write the corpus of the last condition in a lineage, and its proof.

    `control` is the lineage of its control, if that is not the condition whose data it inherits.
    It is empty for a condition that has no control. `trunks` are the runs that a branch has been
    through, the earliest first, and `first` is the position at which the earliest began.
    """
    with arrays.scratch_in(setting.registry.execution.cache):
        position = position_after(trunks, shape, seed, setting, first or Position())
        ours = _planned(lineage, position, shape, seed, setting)
        # Before the control is planned, which may give the same text another size.
        epochs = list(epochs_of([*position.read, ours.plan.stream], setting))
        stream = in_training_order(ours.plan.stream, shape, seed)
        corpus = Corpus(shape, stream, setting.registry.dataset)
        control = lineage[:-1] if control is None else control
        theirs = _planned(control, position, shape, seed, setting) if control else None
        shifts = _confounds(ours, theirs, shape, seed, setting) if theirs else []
        diluted = list(dilutions(ours.layers[-1].steps))
        for message in [row["message"] for row in shifts] + [
            f"{s.key}: {e.reason}" for s, e in diluted
        ]:
            if message:
                print(f"Warning: {message}", file=sys.stderr)

        earlier = [layer for trunk in trunks for layer in layers_of(trunk.lineage, setting)]
        operations = [step.operation for layer in (*earlier, *ours.layers) for step in layer.steps]
        declared = setting.kept_overlap.union(
            *(getattr(op, "declared_overlap", ()) for op in operations)
        )
        own = lineage[-1]
        columns = {"condition": own.condition, "seed": seed}
        subject = Subject(
            columns,
            shape,
            seed,
            own.window,
            own.data,
            sorted(declared),
            spec_fingerprint,
            position.past,
            epochs,
            [
                getattr(op, "name", "inserted")
                for op in operations
                if getattr(getattr(op, "source", None), "group_field", None) == UNGROUPED
            ],
        )
        plan = replace(ours.plan, events=ours.plan.events + diluted)
        write_proof(subject, plan, theirs.plan.stream if theirs else None, shifts, setting, proof)
        write_view(corpus, view)
        return corpus


def preview_confounds(
    lineage: Sequence[Recipe],
    shape: Shape,
    seed: int,
    setting: Setting,
    control: Sequence[Recipe] | None = None,
    trunks: Sequence[Trunk] = (),
    first: Position | None = None,
) -> list[str]:
    """The messages that the proof's `confounds.csv` will have. Only the cache is written to.

    Where that would take a model or a large pool, a sentence says so instead.
    """
    control, name = lineage[:-1] if control is None else control, lineage[-1].condition
    if not control:
        return []
    earlier = [recipe for trunk in trunks for recipe in trunk.lineage]
    mappings = [mapping for recipe in (*earlier, *lineage, *control) for mapping in recipe.data]
    mappings += [inner for m in mappings if m["op"] == "placebo" for inner in m.get("of", ())]
    if any(mapping.get("model") for mapping in mappings):
        return [f"{name} needs a model to make its corpus, so its confounds are known only then."]
    if setting.registry.main.tokens > _LARGEST_PREVIEW:
        return [f"The pool is large, so the confounds of {name} are known once its corpus is made."]
    position = position_after(trunks, shape, seed, setting, first or Position())
    ours, theirs = (_planned(each, position, shape, seed, setting) for each in (lineage, control))
    return [
        row["message"] for row in _confounds(ours, theirs, shape, seed, setting) if row["message"]
    ]


@dataclass(frozen=True)
class _Planned:
    lineage: Sequence[Recipe]
    layers: list[Layer]
    plan: CorpusPlan


def _planned(
    lineage: Sequence[Recipe], position: Position, shape: Shape, seed: int, setting: Setting
) -> _Planned:
    layers = layers_of(lineage, setting)
    try:
        return _Planned(lineage, layers, position.plan(layers, shape, seed, setting))
    except ShortageError as error:
        key = f"conditions.{lineage[-1].condition}"
        raise ShortageError(
            str(error) if str(error).startswith("conditions.") else f"{key}: {error}"
        ) from None


def _confounds(
    ours: _Planned, theirs: _Planned, shape: Shape, seed: int, setting: Setting
) -> list[Row]:
    """Over the steps from the first to the last in which the two may differ."""
    both = zip(ours.lineage, theirs.lineage, strict=False)
    shared = len(list(takewhile(lambda recipes: recipes[0] == recipes[1], both)))
    layers = [layer for side in (ours, theirs) for layer in side.layers[shared:] if layer.steps]
    if not layers:
        return []
    window = min(layer.window[0] for layer in layers), max(layer.window[1] for layer in layers)
    ranges = ranges_read(shape, seed, *shape.window_steps(window))
    mine, others = (
        {
            (step.fingerprint, layer.window): step
            for layer in side.layers[shared:]
            for step in layer.steps
        }
        for side in (ours, theirs)
    )
    pair = WindowPair(
        ours.lineage[-1].condition,
        theirs.lineage[-1].condition,
        window,
        ours.plan.stream.select(ranges),
        theirs.plan.stream.select(ranges),
        own=ours.layers[-1].steps,
        differing=[
            step for key, step in (mine | others).items() if (key in mine) != (key in others)
        ],
    )
    return confounds(pair, setting)
