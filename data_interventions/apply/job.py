"""Running a recipe over shards, in stages whose tasks datatrove's executors run."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, chdir
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from data_interventions.apply.batch import CLAIM, KEPT, Batch
from data_interventions.apply.duplicates import Duplicates
from data_interventions.apply.places import BOOKS, Output, Shard, state
from data_interventions.apply.recipe import DedupStep, Recipe, ResampleStep
from data_interventions.apply.shards import open_shard
from data_interventions.apply.twins import Twins
from data_interventions.arrays import Ints
from data_interventions.attributes.files import Attributes, folder_fields
from data_interventions.attributes.join import Index, Join, write_index
from data_interventions.workers import cached
from shadows_core.errors import InputError
from shadows_core.fingerprint import fingerprint
from shadows_core.formats import Format
from shadows_core.imports import user_modules
from shadows_core.locations import Location
from shadows_core.records import file_kind

INPUTS = Format("benchmark-shadows-applied-inputs", 1)
_READERS = 16

#: By what happened to them and by domain, numbers of records.
Counts = Counter[tuple[str, str]]


@dataclass(frozen=True)
class Stage:
    """Tasks that may run at once, when those of the stage before have ended."""

    label: str
    #: It is given the number of a task, and must pickle.
    task: Callable[[int], None]
    tasks: int
    #: For the executor's markers and logs.
    logs: Output
    #: It is done when this folder has so many files.
    marks: Output
    total: int

    def __call__(self, data: None, rank: int, world_size: int) -> None:
        """As a step of datatrove's."""
        try:
            self.task(rank)
        except InputError as error:
            with self.logs.opened() as (fs, path):  # for the process that waits for a cluster
                fs.pipe_file(f"{path}/error", str(error).encode(errors="replace"))
            raise

    def __deepcopy__(self, _: Any) -> "Stage":
        return self


@dataclass(frozen=True)
class Job:
    out: Output
    shards: Sequence[Shard]
    attributes: Attributes
    twins: Attributes | None
    #: Where the user's functions and models are.
    root: Path
    tasks: int
    #: Of the recipe, which tasks read from `out`.
    recipe_fingerprint: str

    @property
    def books(self) -> Output:
        return self.out / BOOKS

    @property
    def work(self) -> Output:
        return self.books / "work"

    @property
    def scratch(self) -> Path:
        """A folder that all tasks can map files from, on the disk of `out` if that has one."""
        if isinstance(folder := self.work.folder, Path):
            return folder / "scratch"
        return self.root / f"{BOOKS}-apply-{fingerprint(str(self.out))[:16]}"

    @property
    def recipe(self) -> Recipe:
        return _read_recipe(self.books, self.recipe_fingerprint)

    @property
    def _joined(self) -> dict[str, Attributes]:
        return {"attributes": self.attributes} | ({"twins": self.twins} if self.twins else {})

    @property
    def other_inputs(self) -> list[Location]:
        lists = (some for one in self._joined.values() for some in (*one.own.values(), one.loose))
        return [file.path for some in lists for file in some]

    def _index(self, name: str) -> Path | None:
        """Of the files that mirror no shard."""
        return self.scratch / name if self._joined[name].loose else None

    def begin(self, recipe: Recipe) -> None:
        """Claim `out`, or make sure that what it holds is a part of this very result."""
        self._require_formats(recipe)
        inputs = {str(s.path.resolve()): f"{s.name} {s.state}" for s in self.shards}
        inputs |= {str(path.resolve()): state(path) for path in self.other_inputs}
        names, text = self.out.names(), recipe.text.encode()
        earlier, earlier_inputs = self.books.read("recipe"), self.books.read("inputs")
        ours = {shard.name for shard in self.shards} if earlier_inputs else set()
        claim = INPUTS.parse(earlier_inputs, self.books / "inputs") if earlier_inputs else {}
        if earlier not in (None, text) or claim.get("recipe") not in (
            None,
            self.recipe_fingerprint,
        ):
            raise InputError(
                f"--out {self.out} holds the result of another recipe. Give a new folder."
            )
        if earlier_inputs:
            before = claim["inputs"]
            if changed := sorted(p for p in before | inputs if before.get(p) != inputs.get(p)):
                raise InputError(
                    f"--out {self.out} holds the result of other inputs: {len(changed):,} were "
                    f"added, removed or changed, such as {changed[0]}. Give a new folder."
                )
        if foreign := [n for n in names if n not in ours and not n.startswith(f"{BOOKS}/")]:
            raise InputError(
                f"--out {self.out} holds other files, such as {foreign[0] or self.out}. Give a new "
                "or empty folder."
            )
        if not earlier_inputs:  # whatever was marked as done is of unknown inputs
            for name in ("done", "work"):
                (self.books / name).remove()
            Output(self.scratch).remove()
        self.books.write("recipe", text, self.scratch)
        if self.shards:
            claim = {"recipe": self.recipe_fingerprint, "inputs": inputs}
            self.books.write("inputs", INPUTS.text(claim).encode(), self.scratch)
        present = set(names)
        for number, counts in self._done().items():
            if self.shards[number].name not in present and any(what == KEPT for what, _ in counts):
                (self.books / f"done/{number}").remove()
                (self.work / "write").remove()

    def _require_formats(self, recipe: Recipe) -> None:
        texts = [shard.path for shard in self.shards if file_kind(shard.path) == "text"]
        for step in recipe.steps if texts else ():
            if isinstance(step, ResampleStep) and step.repeats:
                raise InputError(
                    f"{step.key} repeats records, and the text file {texts[0]} can hold only one. "
                    "Convert the corpus to JSON Lines or Parquet."
                )

    def _done(self) -> dict[int, Counts]:
        done = self.books / "done"
        with ThreadPoolExecutor(_READERS) as readers:
            contents = readers.map(done.read, names := done.names())
        return {
            int(name): Counter({(what, domain): n for what, domain, n in json.loads(text or "")})
            for name, text in zip(names, contents, strict=True)
        }

    def stages(self) -> list[Stage]:
        """Those that are left. Markers hold for one number of tasks, and a shard's for any."""
        done, stages = self.books / "done", []
        if len(done.names()) == len(self.shards):
            return []
        for name, files in self._joined.items():
            if index := self._index(name):
                cached(index, partial(write_index, files))
        for number, duplicates in self._duplicates().items():
            for label, task, tasks in (
                ("Signing", partial(self._in_root, partial(self._sign, number)), self.tasks),
                ("Matching", partial(self._match, number), duplicates.buckets),
            ):
                logs = duplicates.folder / label.lower()
                stages.append(Stage(label, task, tasks, logs, logs / "completions", tasks))
        logs = self.work / f"write/{self.tasks}"
        write = partial(self._in_root, self._write)
        return [*stages, Stage("Writing", write, self.tasks, logs, done, len(self.shards))]

    def finish(self) -> Counts:
        if len(done := self._done()) < len(self.shards):
            raise InputError(
                f"Only {len(done):,} of {len(self.shards):,} shards are done. Run this again."
            )
        for kind in self._joined:
            self._require_one_text_an_id(kind)
        self.work.remove()
        Output(self.scratch).remove()
        total = Counts()
        for number in sorted(done):
            total.update(done[number])
        return total

    def _require_one_text_an_id(self, kind: str) -> None:
        """A task sees only its own shards, so ids that start anew in each would pass unnoticed."""
        folder, path = self.work / f"claims/{kind}", self._index(kind)
        if not (path and (names := sorted(folder.names(), key=int))):
            return
        index = Index.read(cached(path, partial(write_index, self._joined[kind])))
        texts = np.zeros(len(index.hashes), np.uint32)
        for name in names:
            claims = np.frombuffer(folder.read(name) or b"", CLAIM)
            rows = claims["row"]
            texts[rows] = np.where(texts[rows], texts[rows], claims["text"])
            if len(doubled := rows[texts[rows] != claims["text"]]):
                raise InputError(
                    f"The result in {self.out} is wrong: {len(doubled):,} records of "
                    f"{self.shards[int(name)].path} have the id of another text, such as "
                    f'"{index.rows(doubled[:1])[0][0][:80]}", and were given its {kind}. Make the '
                    f"ids unique, or put each shard's {kind} in a file of its name. Then give a "
                    "new --out."
                )

    def _duplicates(self) -> dict[int, Duplicates]:
        return {
            n: Duplicates(
                step, self.recipe, self.work / f"dedup{n}/{self.tasks}", self.scratch, self.tasks
            )
            for n, step in enumerate(self.recipe.steps)
            if isinstance(step, DedupStep)
        }

    def _own(self, task: int) -> range:
        return range(*(len(self.shards) * edge // self.tasks for edge in (task, task + 1)))

    def _found(self, task: int, before: int) -> Iterator[tuple[int, dict[int, Ints]]]:
        """Each shard of a task, with the places of its duplicates for each step before one."""
        own = self._own(task)
        found = {n: one.of_shards(task, own) for n, one in self._duplicates().items() if n < before}
        for number in own:
            yield number, {n: next(places) for n, places in found.items()}

    def _in_root(self, work: Callable[[int], None], task: int) -> None:
        with chdir(self.root), user_modules(self.root):
            self.recipe.require_unchanged(self.root)
            work(task)

    def _sign(self, step: int, task: int) -> None:
        def batches(number: int, duplicates: Mapping[int, Ints]) -> Iterator[Batch]:
            reader = open_shard(self.shards[number].path, self.recipe.source)
            return self._batches(self.shards[number], reader, duplicates, step)

        self._duplicates()[step].sign((batches(*one) for one in self._found(task, step)), task)

    def _match(self, step: int, bucket: int) -> None:
        self._duplicates()[step].match(bucket)

    def _write(self, task: int) -> None:
        for number, duplicates in self._found(task, len(self.recipe.steps)):
            if self.books.read(f"done/{number}") is not None:
                continue
            shard, counts, write = self.shards[number], Counts(), None
            reader = open_shard(shard.path, self.recipe.source)
            claims = defaultdict[str, bytearray](bytearray)
            with self.out.writing(shard.name, self.scratch) as path, ExitStack() as stack:
                for batch in self._batches(shard, reader, duplicates, len(self.recipe.steps)):
                    order, size = batch.order(), max(len(batch.records), 1)
                    for rows in (order[at : at + size] for at in range(0, len(order), size)):
                        write = write or stack.enter_context(reader.writer(path))
                        write(batch.records, rows, batch.text_field, batch.rewritten)
                    counts.update(batch.counts)
                    for kind, some in batch.claims():
                        claims[kind] += some
            for kind in filter(claims.get, claims):
                self.work.write(f"claims/{kind}/{number}", bytes(claims[kind]), self.scratch)
            rows_done = [[*key, count] for key, count in counts.items() if count]
            self.books.write(f"done/{number}", json.dumps(rows_done).encode(), self.scratch)

    def _batches(
        self, shard: Shard, reader: Any, duplicates: Mapping[int, Ints], end: int
    ) -> Iterator[Batch]:
        """A shard's records after the steps before `end`."""
        recipe, first, join, finders = self.recipe, 0, self._join(shard, end), self._duplicates()
        needs_twins = any(step.op == "replace" for step in recipe.steps[:end])
        twins = (
            Twins(self.twins, shard.path, self._index("twins"))
            if self.twins and needs_twins
            else None
        )
        origin = recipe.origin(shard.path, shard.file_name, twins)
        for records in reader.batches():
            batch = Batch(records, origin, first, join)
            for number, step in enumerate(recipe.steps[:end]):
                if isinstance(step, DedupStep):
                    finders[number].remove(batch, duplicates[number])
                elif batch.copies.any():
                    step.run(batch, recipe)
            yield batch
            if not origin.source.text_field and batch.detected_text_field:  # it holds for a file
                origin = replace(origin, source=replace(origin.source, text_field=batch.text_field))
            first += len(records)
        if join:
            join.close(first)
            if join.counts.totals["doubled"] or join.counts.totals["unmatched"]:
                join.finish(is_whole=False)
        if state(shard.path) != shard.state:
            raise InputError(f"{shard.path} has changed since the start. Give a new --out.")

    def _join(self, shard: Shard, end: int) -> Join | None:
        # Attributes may be those of a larger corpus, so files for other shards are no fault.
        attributes, steps = replace(self.attributes, stray=()), self.recipe.steps[: end + 1]
        has_some = attributes.source.attributes or folder_fields(shard.path, attributes.root)
        reads_fields = any(
            s.op in ("filter", "function") or "field" in getattr(s, "settings", ()) for s in steps
        )
        if not (has_some and (reads_fields or self.recipe.joins_domain)):
            return None
        join = Join(attributes, self._index("attributes"))
        join.open(shard.path)
        return join


@lru_cache(maxsize=1)
def _read_recipe(books: Output, expected: str) -> Recipe:
    content = books.read("recipe") or b""
    if fingerprint(content.decode()) != expected:
        raise InputError(f"{books}/recipe has changed since the start. Give a new --out.")
    return Recipe.parse(content, books / "recipe")
