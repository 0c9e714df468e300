"""`shadows.inspect`: the spectra of any checkpoints, and their changes from an ancestor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from diagnostics.benchmarks.stored_scores import Scores, read_scores
from diagnostics.weights.inspection import Inspection, Source, inspect_models, named_models
from diagnostics.weights.lineups import Lineup, load_lineup
from diagnostics.weights.notes import Note
from pipeline.api.arguments import Paths, as_texts, writable_folder
from shadows_core.errors import InputError

if TYPE_CHECKING:
    from diagnostics.report.page import Page


@dataclass(frozen=True, repr=False)
class Inspected:
    """The tables of `shadows inspect`."""

    summary: pd.DataFrame
    spectra: pd.DataFrame
    changes: pd.DataFrame
    heads: pd.DataFrame
    concentration: pd.DataFrame
    unpaired: pd.DataFrame
    imported_scores: pd.DataFrame
    #: What must be said beside the numbers; the warnings first.
    notes: list[Note]
    #: It has each matrix's eigenvalues.
    inspection: Inspection
    _scores: Scores

    def __repr__(self) -> str:
        return repr(self.inspection)

    @cached_property
    def page(self) -> "Page":
        from diagnostics.report.inspect.page import inspect_page

        return inspect_page(self.inspection, self._scores)

    def write(self, out: str | Path, figures: bool = False) -> None:
        """The tables and `report.html`; with `figures`, also `figures/` and `paper/`."""
        from diagnostics.report.publish import publish

        out = writable_folder(out)
        self.inspection.write(out)
        self._scores.write(out / "imported_scores.csv")
        publish(self.page, out, ("svg", "pdf") if figures else None)


def inspect(
    models: "Source | Sequence[Source] | Mapping[str, Source]" = (),
    against: "Source | None" = None,
    *,
    out: str | Path | None = None,
    config: str | Path | None = None,
    base: str | Path | None = None,
    mapping: str | Path | None = None,
    scores: Paths = (),
    split: bool = True,
    embeddings: bool = False,
    workers: int | None = None,
    device: str = "auto",
    cache: str | Path | None = None,
    figures: bool = False,
) -> Inspected:
    """The spectra of `models`, and how each differs from `against`.

    A model is a checkpoint's or a run's folder, a weight file, a Hub name or a `torch.nn.Module`.
    Give one, a list, or a dict of names. The keywords are the options of `shadows inspect`.
    Nothing is written unless `out` or `cache` names a folder.
    """
    lineup = load_lineup(config) if config else Lineup({})
    given = named_models(models)
    if not (given or lineup.models):
        raise InputError("No model was given. Name a folder or a Hub model, or use --config paper.")
    if out is not None:
        writable_folder(out)
    elif figures:
        raise InputError("Figures are files. Give `out`, the folder to write them to.")
    named: dict[str, Source] = {**lineup.models}
    named |= {name: model for name, model in given.items() if name not in named or name != model}
    ancestor = lineup.against if against is None else against
    everyone = named | ({} if ancestor is None else named_models(ancestor)) | named
    origins = {
        n: str(model) if isinstance(model, str | Path) else n for n, model in everyone.items()
    }
    scored = read_scores(as_texts(scores), origins)
    inspection = inspect_models(
        named,
        ancestor,
        pairs=[(pair.model, pair.against) for pair in lineup.pairs],
        base=base,
        mapping=mapping,
        split=split,
        embeddings=embeddings,
        cache=cache,
        workers=workers,
        device=device,
    )
    result = Inspected(
        **{name: inspection.table(name) for name in inspection.tables},
        imported_scores=scored.frame(),
        notes=inspection.notes,
        inspection=inspection,
        _scores=scored,
    )
    if out is not None:
        result.write(out, figures)
    return result
