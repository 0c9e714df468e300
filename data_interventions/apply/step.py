"""A recipe as a step of a user's own datatrove pipeline."""

import os
from collections.abc import Iterable, Iterator
from contextlib import chdir
from dataclasses import replace
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from datatrove.data import Document
from datatrove.pipeline.base import PipelineStep

from data_interventions.apply.batch import KEPT, READ, Batch, Origin
from data_interventions.apply.recipe import DedupStep, Recipe
from data_interventions.apply.shards import Rows
from data_interventions.apply.twins import Twins
from data_interventions.attributes.files import Attributes
from data_interventions.attributes.join import Join
from data_interventions.sources.files import Files
from shadows_core.errors import InputError
from shadows_core.imports import user_modules
from shadows_core.locations import locate

_BATCH_RECORDS = 1024


class ApplyRecipe(PipelineStep):
    """Keeps, repeats and rewrites documents as `shadows apply` does.

    A document's fields are its id and its metadata. `attributes` are joined to them by id. `root`
    has the user's functions and models. A recipe that removes duplicates needs all shards at once,
    so `deduplicated` must say that earlier stages of the pipeline have done that.
    """

    type, name = "🔻 - FILTER", "benchmark-shadows recipe"

    def __init__(
        self,
        recipe: str | os.PathLike[str],
        attributes: Iterable[str | os.PathLike[str]] = (),
        root: str | os.PathLike[str] = ".",
        deduplicated: bool = False,
    ) -> None:
        super().__init__()
        self.recipe, self.root = locate(os.fspath(recipe), Path.cwd()), Path(root).resolve()
        given = [attributes] if isinstance(attributes, str | os.PathLike) else attributes
        self.attributes = tuple(str(locate(os.fspath(path), Path.cwd())) for path in given)
        steps = Recipe.read(self.recipe).steps
        if not deduplicated and (keys := [s.key for s in steps if isinstance(s, DedupStep)]):
            raise InputError(
                f"{keys[0]} removes duplicates across shards, which one step cannot do. Use "
                "`shadows apply`, or remove them before this step and pass deduplicated=True."
            )

    def run(
        self, data: Iterable[Document], rank: int = 0, world_size: int = 1
    ) -> Iterator[Document]:
        recipe = Recipe.read(self.recipe)
        source = recipe.source if self.attributes else recipe.source.text_only()
        source = replace(source, text_field="text", attributes=self.attributes)
        with user_modules(self.root):
            with chdir(self.root):
                recipe.require_unchanged(self.root)
            files = recipe.twin_files([], self.root)
            twins = Twins(files, None, None) if files else None
            join = Join(Attributes.find(source, [], Files(self.root), "source"))
            for file, documents in groupby(data, lambda one: one.metadata.get("file_path", "")):
                path = locate(str(file))
                origin = replace(
                    recipe.origin(path, path.name.partition(".")[0], twins), source=source
                )
                join.open(path)
                while some := list(islice(documents, _BATCH_RECORDS)):
                    yield from self._results(some, recipe, origin, join)

    def _results(
        self, documents: list[Document], recipe: Recipe, origin: Origin, join: Join
    ) -> list[Document]:
        with self.track_time("batch"), chdir(self.root):
            batch = Batch(Rows(list(map(_fields, documents))), origin, join=join)
            if join.counts.totals["doubled"]:
                join.finish(is_whole=False)
            for step in recipe.steps:
                if not isinstance(step, DedupStep) and batch.copies.any():
                    step.run(batch, recipe)
            rows = batch.order().tolist()
        for (what, _), count in batch.counts.items():
            self.stat_update({READ: "total", KEPT: "forwarded"}.get(what, what), value=count)
        found = ((documents[row], batch.rewritten.get(row)) for row in rows)
        return [replace(d, text=text or d.text, metadata=dict(d.metadata)) for d, text in found]


def _fields(document: Document) -> dict[str, Any]:
    """datatrove's readers merge a record's `metadata` with its other fields."""
    own = {"id": document.id, "text": document.text}
    return {"metadata": document.metadata, **document.metadata, **own}
