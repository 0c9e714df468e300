"""`inspect_models`: the weight diagnostics of any checkpoints or live modules."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from diagnostics.weights import tables
from diagnostics.weights.analysis import Analysed, Analyser, Difference
from diagnostics.weights.checkpoint import checkpoints_of, open_checkpoint
from diagnostics.weights.families import Part, load_names
from diagnostics.weights.matrices import Key
from diagnostics.weights.model import find_matrices
from diagnostics.weights.notes import Note, notes_on
from diagnostics.weights.tensors import Checkpoint, Float64
from shadows_core.errors import InputError, nearest
from shadows_core.formats import Format

if TYPE_CHECKING:
    import pandas as pd
    import torch

Source: TypeAlias = "str | Path | torch.nn.Module"

_FORMAT = Format("benchmark-shadows-inspection", 1, ("inspection",))


@dataclass(frozen=True, repr=False)
class Inspection:
    models: Mapping[str, Analysed]
    #: By (model, reference).
    differences: Mapping[tuple[str, str], Difference]
    #: Why results could not be kept for next time, if they could not.
    cache_failure: OSError | None = None

    def __repr__(self) -> str:
        return f"Inspection(models={list(self.models)}, comparisons={list(self.differences)})"

    @cached_property
    def tables(self) -> dict[str, tables.Table]:
        compared = [
            ({"model": name, "reference": reference}, self.models[name], difference)
            for (name, reference), difference in self.differences.items()
        ]
        labelled = [({"model": name}, analysed) for name, analysed in self.models.items()]
        return {
            "summary": tables.summary_table(["model"], labelled),
            "spectra": tables.spectra_table(["model"], labelled),
            **tables.change_tables(["model"], compared),
            "unpaired": tables.unpaired_table(["model"], compared),
        }

    def table(self, name: str) -> "pd.DataFrame":
        """`summary`, `spectra`, `changes`, `heads`, `concentration` or `unpaired`."""
        if name not in self.tables:
            raise InputError(f'There is no table "{name}". Use one of: {", ".join(self.tables)}.')
        return self.tables[name].frame()

    @property
    def spectra(self) -> "pd.DataFrame":
        return self.table("spectra")

    @property
    def changes(self) -> "pd.DataFrame":
        return self.table("changes")

    @cached_property
    def notes(self) -> list[Note]:
        """The warnings first."""
        return notes_on(self.models, self.differences)

    def eigenvalues(
        self,
        model: str,
        layer: int | None,
        role: str,
        part: Part = "decoder",
        expert: int | None = None,
    ) -> Float64:
        """One matrix's squared singular values, ascending."""
        return self.models[model].measured[Key(part, layer, role, expert)].eigenvalues.copy()

    def write(self, folder: str | Path) -> None:
        """A CSV file for each table, and `inspection.json`. Other files there are left alone."""
        for name, table in self.tables.items():
            table.write(Path(folder, f"{name}.csv"))
        left_out = {name: analysed.model.left_out for name, analysed in self.models.items()}
        _FORMAT.write(Path(folder, "inspection.json"), {"notes": self.notes, "left_out": left_out})


def inspect_models(
    models: "Source | Sequence[Source] | Mapping[str, Source]",
    against: "Source | None" = None,
    *,
    pairs: Sequence[tuple[str, str]] = (),
    base: str | Path | None = None,
    mapping: str | Path | None = None,
    split: bool = True,
    embeddings: bool = False,
    cache: str | Path | None = None,
    workers: int | None = None,
    device: str = "auto",
    progress: bool = True,
) -> Inspection:
    """The spectra of `models`, and how each differs from `against`.

    A model is a folder, a weight file, a Hub name (`name@revision` too) or a `torch.nn.Module`.
    A run's folder stands for all its steps.
    Give a dict to choose their names in the tables; `against` may then be one of its keys.
    `pairs` lists further comparisons as (model, reference) names. `base` is what LoRA adapters
    are merged onto, `mapping` a file of further tensor names, and `cache` a folder in which
    results are kept for later calls.
    """
    sources = named_models(models)
    if not sources:
        raise InputError("No model was given. Give at least one.")
    comparisons = list(pairs)
    if against is not None:
        if _is_path(against) and str(against) not in sources and checkpoints_of(str(against)):
            raise InputError(f"--against {against} is a whole run. Give one of its step folders.")
        reference = _name_among(against, sources)
        others = [name for name in sources if name != reference] or list(sources)
        comparisons = [*((name, reference) for name in others), *comparisons]
        sources = {reference: against} | sources
    for name in (name for pair in comparisons for name in pair if name not in sources):
        raise InputError(f'pairs names "{name}", which is no model.{nearest(name, sources)}')

    names = load_names(Path(mapping) if mapping else None)
    # Every model is opened before any is analysed, so that a bad one is found at once.
    found = [find_matrices(_open(s, base), names, split, embeddings) for s in sources.values()]
    for model in (model for model in found if model.unsplit):
        raise InputError(
            f"{model.origin}: {model.unsplit[0]} holds several matrices in a layout that is not "
            "known, and the spectrum of the whole is not that of its matrices. Give the layout in "
            "a mapping file (--mapping), or analyse fused tensors whole with --no-split."
        )
    analyser = Analyser(found, Path(cache) if cache else None, workers, device, progress)
    analysed = dict(zip(sources, analyser.spectra(), strict=True))
    differences = analyser.differences([(analysed[a], analysed[b]) for a, b in comparisons])
    by_pair = {(a, b): d for (a, b), d in zip(comparisons, differences, strict=True)}
    return Inspection(analysed, by_pair, analyser.cache.failure)


def named_models(models: "Source | Sequence[Source] | Mapping[str, Source]") -> "dict[str, Source]":
    """By their names in the tables."""
    named: dict[str, Source] = {}
    if isinstance(models, Mapping):
        named = dict(models)
    else:
        for model in models if isinstance(models, Sequence) and not _is_path(models) else [models]:
            named[_name_among(model, named)] = model  # type: ignore[arg-type, assignment]
    expanded: dict[str, Source] = {}
    for name, source in named.items():
        if steps := checkpoints_of(str(source)) if _is_path(source) else {}:
            is_own = name == str(source)
            expanded |= {p if is_own else f"{name}/{f.name}": p for p, f in steps.items()}
        else:
            expanded[name] = source
    return expanded


def _name_among(source: Source, named: "Mapping[str, Source]") -> str:
    """A path as it was given; a module by its class, numbered if that name is taken."""
    if _is_path(source):
        return str(source)
    for name, other in named.items():
        if other is source:
            return name
    stem = type(source).__name__
    options = (stem, *(f"{stem}-{number}" for number in range(2, len(named) + 2)))
    return next(name for name in options if name not in named)


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _open(source: Source, base: str | Path | None) -> Checkpoint:
    if isinstance(source, str | Path):
        return open_checkpoint(source, base)
    if not hasattr(source, "state_dict"):
        raise InputError(
            f"A {type(source).__name__} is no model. Give a path, a Hub name or a torch.nn.Module."
        )
    from diagnostics.weights.torch_tensors import read_module

    return read_module(source)
