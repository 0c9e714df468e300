"""A recipe: what a condition did, as steps that need neither the study nor the rest of a corpus."""

import base64
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from data_interventions.apply.batch import Batch, Origin, find, piece_key
from data_interventions.apply.twins import Twins, twin_files
from data_interventions.arrays import Array, Floats, Ints, Mask
from data_interventions.attributes.files import Attributes
from data_interventions.config import Source
from data_interventions.corpus.fields import LENGTHS, is_null
from data_interventions.corpus.user_files import UserCode
from data_interventions.operations import parse_operation
from data_interventions.operations.custom import TRUE, Function, Keep, Rewrite
from data_interventions.operations.dedup import Dedup
from data_interventions.operations.filter import EMPTY, FAILS, Filter, plain_value
from data_interventions.overlap import Finder
from data_interventions.pool.intake import SECTION_BYTES
from data_interventions.pool.tokenizer import load_tokenizer
from data_interventions.sources.documents import Document
from data_interventions.sources.files import Files
from data_interventions.text.words import normalised
from shadows_core.errors import InputError
from shadows_core.formats import Format
from shadows_core.locations import Location
from shadows_core.schema import parse, plain

RECIPE = Format("benchmark-shadows-recipe", 1)
SKIPPABLE = ("dedup", "decontaminate")
#: Enough for a word of most texts, with the space after it.
_WORD_CHARACTERS = 24


@dataclass(frozen=True)
class Fingerprinted:
    """A user's function, or a model in a folder, as it was when the recipe was made."""

    name: str
    fingerprint: str
    #: None for a model.
    settings: dict[str, Any] | None = None
    #: The files that the function was seen to read.
    opened: tuple[str, ...] = ()

    def now(self, files: Files) -> str:
        if self.settings is None:
            return files.model_fingerprint(self.name)
        return UserCode(self.name, self.settings).fingerprint(list(self.opened), files)


@dataclass(frozen=True)
class Cutoff:
    #: Records beyond it are kept.
    value: float
    #: The share that is kept of those that have exactly this value.
    ties: float


@dataclass(frozen=True)
class FilterStep:
    op: Literal["filter"]
    #: Where it stands in the study's configuration.
    key: str
    settings: dict[str, Any]
    #: For `top` and `bottom`. With `per`, it is for the values that the sample did not have.
    cutoff: Cutoff | None = None
    #: By the value of `per`.
    cutoffs: dict[str, Cutoff] = field(default_factory=dict)
    #: By domain, the share of its text that must pass if a record is judged piece by piece.
    passing: dict[str, float] = field(default_factory=dict)

    @cached_property
    def filter(self) -> Filter:
        return parse(Filter, self.settings, self.key)

    def run(self, batch: Batch, recipe: "Recipe") -> None:
        rows, own, name = batch.rows, self.filter, normalised(self.filter.field or "text")
        reads_text = name == "text" or (name in LENGTHS and not batch.has(name))
        if not reads_text or own.unit == "record":
            judged = self._of_records(batch, rows, recipe, reads_text)
            batch.drop(rows[~self._passes(judged, rows, batch, recipe)], self.key)
            return
        pieces, (owners, texts) = batch.pieces(rows), batch.left(rows)
        if own.model:
            judged = own.of_numbers(self._scores(batch, rows, pieces, recipe))
        else:
            judged = own.of_values(own.reader(self.key)(batch.documents(rows, pieces)), self.key)
        passes = self._passes(judged, owners, batch, recipe, texts)
        batch.drop_failed(rows, passes, self.passing, self.key)

    def _of_records(self, batch: Batch, rows: Ints, recipe: "Recipe", reads_text: bool) -> Array:
        own = self.filter
        if not reads_text:
            values = batch.values(str(own.field), rows)
            if {own.include, own.exclude, own.matches} == {None} and _are_numbers(values):
                return own.of_numbers(np.array(values, np.float64))
            # JSON has no infinity, so the pool stored none.
            return own.of_values((None if v in _INFINITE else v for v in values), self.key)
        pieces = batch.originals(rows)
        if not own.model:
            wholes = batch.documents(rows, [["\n\n".join(some)] for some in pieces])
            return own.of_values(own.reader(self.key)(wholes), self.key)
        owners = np.repeat(np.arange(len(rows)), list(map(len, pieces)))
        tokens = recipe.tokens([piece for some in pieces for piece in some])
        sums = np.bincount(owners, self._scores(batch, rows, pieces, recipe) * tokens)
        return own.of_numbers(sums / np.bincount(owners, tokens))

    def _scores(
        self, batch: Batch, rows: Ints, pieces: Sequence[Sequence[str | None]], recipe: "Recipe"
    ) -> Floats:
        """A score's last digits depend on its batch, so the sample's are taken as they were."""
        pairs = zip(pieces, batch.ids(rows), strict=True)
        texts = [(text, own) for some, own in pairs for text in some if text is not None]
        keys = np.array([[piece_key(t, i), piece_key(t, None)] for t, i in texts], np.uint64)
        known = recipe.array(self.key, "scored")
        places = find(known, keys.ravel()).reshape(-1, 2).max(axis=1)
        scores: Floats = recipe.array(self.key, "scores")[places]
        if len(new := np.flatnonzero(places < 0)):
            model, files = self.filter.model_scores, Files(Path())
            output = model.output(files, self.key)
            scores[new] = model.of_texts(
                files.model(model.model), output, [texts[n][0] for n in new]
            )
        return scores

    def _passes(
        self,
        judged: Array,
        owners: Ints,
        batch: Batch,
        recipe: "Recipe",
        pieces: Sequence[str] = (),
    ) -> Mask:
        """For each value that was judged, of a record or of one of `pieces`. `owners` are rows."""
        own, numbers = self.filter, judged["number"]
        lacks = judged["verdict"] == EMPTY
        passes: Mask = (judged["verdict"] != FAILS) & ~self._lost(
            lacks, owners, batch, own.function
        )
        if self.cutoff is None:
            return passes
        cutoffs = [self.cutoff] * len(owners)
        if own.per:
            groups = batch.values(own.per, owners)
            has_none = np.array([is_null(group) for group in groups], bool)
            passes &= ~self._lost(passes & has_none, owners, batch, own.per)
            labels = list(map(str, groups))
            named = {text: group_name(text) for text in set(labels)}
            names = ("" if none else named[t] for t, none in zip(labels, has_none, strict=True))
            cutoffs = [self.cutoffs.get(name, self.cutoff) for name in names]
        edges = np.array([cutoff.value for cutoff in cutoffs])
        passes &= ~(numbers < edges if own.top else numbers > edges)
        if len(tied := np.flatnonzero(passes & (numbers == edges))):
            rows = owners[tied]
            texts = (
                [pieces[n] for n in tied.tolist()] if pieces else batch.texts(rows, as_read=True)
            )
            parts = [[text] for text in texts] if pieces else batch.originals(rows)
            lists = (recipe.array(self.key, name) for name in ("ties_kept", "ties_dropped"))
            was_kept, was_dropped = batch.are_listed(rows, parts, *lists)
            wins = recipe.chance(texts, self.key) < [cutoffs[n].ties for n in tied]
            passes[tied] = was_kept | (wins & ~was_dropped)
        return passes

    def _lost(self, lacks: Mask, owners: Ints, batch: Batch, name: str | None) -> Mask:
        name = name or str(self.filter.field)
        return lost(lacks, owners, batch, self.key, name, self.filter.missing)


_INFINITE = (float("inf"), float("-inf"))


def _are_numbers(values: list[Any]) -> bool:
    return set(map(type, values)) <= {int, float} and bool(
        (np.abs(np.array(values, np.float64)) < 2**53).all()
    )


def group_name(value: Any) -> str:
    return "" if value is None else str(plain_value(value))


def lost(
    lacks: Mask, rows: Ints, batch: Batch, key: str, name: str | None, missing: str | None
) -> Mask:
    """Of the records that lack a field or, with no name, a twin: those to drop."""
    if missing is None and lacks.any():
        line = batch.records.lines[rows[lacks][0]]
        what = f'value for "{name}". If that lies in other files, give them with --attributes'
        raise InputError(
            f"{batch.origin.path} line {line}: the record has no {what if name else 'twin'}. "
            "To go on without such records, add "
            f"`missing: drop` to {key}, run the study again, and give a new --out."
        )
    return lacks & (missing == "drop")


@dataclass(frozen=True)
class FunctionStep:
    """A user's function, which keeps or rewrites each piece."""

    op: Literal["function"]
    key: str
    settings: dict[str, Any]
    #: As a filter's.
    passing: dict[str, float] = field(default_factory=dict)

    @cached_property
    def function(self) -> Function:
        operation = parse_operation(self.settings, self.key)
        assert isinstance(operation, Function)
        return operation

    def run(self, batch: Batch, recipe: "Recipe") -> None:
        rows, function = batch.rows, self.function
        pieces = batch.pieces(rows)
        documents = batch.documents(rows, pieces)
        if isinstance(function, Rewrite):
            results = function.texts(list(documents))
            for row, text, old, new in zip(
                rows.tolist(), batch.texts(rows, True), batch.originals(rows), pieces, strict=True
            ):
                some = islice(results, len(new) - new.count(None))
                usable = iter([r if isinstance(r, str) and r.strip() else None for r in some])
                new[:] = [piece and next(usable) for piece in new]
                if new != old or row in batch.rewritten:
                    batch.rewritten[row] = _spliced(text, old, new)
            batch.drop(rows[~np.array(list(map(any, pieces)), bool)], self.key)
        else:
            batch.drop_failed(rows, self._keeps(function, documents), self.passing, self.key)

    def _keeps(self, function: Function, documents: Iterator[Document]) -> Mask:
        assert isinstance(function, Keep)
        verdicts = function.verdicts(documents)
        function.require_answers(verdicts)
        return np.asarray(verdicts == TRUE)


def _spliced(text: str, old: list[str], new: list[str | None]) -> str:
    """The text with each piece replaced, and the white space between them as it was."""
    parts, at = [], 0
    for piece, replacement in zip(old, new, strict=True):
        start = text.index(piece, at)
        parts += [text[at:start], replacement] if replacement else []
        at = start + len(piece)
    return "".join([*parts, text[at:]]).encode(errors="replace").decode()


@dataclass(frozen=True)
class ReplaceStep:
    """A share of the records get the text of their twins, and keep their other fields."""

    op: Literal["replace"]
    key: str
    source: Source
    share: float
    missing: Literal["keep", "drop"] | None
    doubled: Literal["first", "last"] | None

    def run(self, batch: Batch, recipe: "Recipe") -> None:
        assert batch.origin.twins
        rows = batch.rows
        twins = batch.origin.twins.find(batch.keys(rows))
        counts = np.array(list(map(len, twins)))
        if self.doubled is None:
            for row, some in zip(rows.tolist(), twins, strict=True):
                if len(some) > 1 or any(map(batch.origin.twins.is_taken, some)):
                    cause = "several twins" if len(some) > 1 else "the id of an earlier record"
                    raise InputError(
                        f"{batch.origin.path} line {batch.records.lines[row]}: it has {cause}. "
                        f"Make the ids unique, or add `doubled: first` to {self.key}."
                    )
            pairs = zip(rows.tolist(), twins, strict=True)
            batch.claim("twins", [(r, t.number) for r, some in pairs for t in some if t.is_loose])
        batch.drop(rows[lost(counts == 0, rows, batch, self.key, None, self.missing)], self.key)
        is_chosen = recipe.chance(batch.texts(rows, as_read=True), self.key) < self.share
        for place in np.flatnonzero(is_chosen & (counts > 0)).tolist():
            batch.rewritten[int(rows[place])] = twins[place][-(self.doubled == "last")].text


@dataclass(frozen=True)
class ResampleStep:
    """Each record is written a random number of times."""

    op: Literal["resample"]
    key: str
    #: For each number of copies above 0, the share of the records that get so many.
    copies: dict[str, float]
    #: The same for the domains that have shares of their own.
    domains: dict[str, dict[str, float]] = field(default_factory=dict)

    def run(self, batch: Batch, recipe: "Recipe") -> None:
        rows, (names, places) = batch.rows, batch.domains
        chance = recipe.chance(batch.texts(rows, as_read=True), self.key)
        times = np.zeros(len(rows), np.int64)
        for place, name in enumerate(names):
            shares, own = self.shares(name), places[rows] == place
            outcomes = np.cumsum(list(shares.values())).searchsorted(chance[own], "right")
            times[own] = np.array([*map(int, shares), 0])[outcomes]
        batch.copies[rows] *= times
        batch.drop(rows[times == 0], self.key)

    @property
    def repeats(self) -> bool:
        return any(int(n) > 1 for shares in (self.copies, *self.domains.values()) for n in shares)

    def shares(self, domain: str) -> dict[str, float]:
        return self.domains.get(normalised(domain), self.copies)


@dataclass(frozen=True)
class DedupStep:
    """It has no `run`, since it takes all shards: see `duplicates`."""

    op: Literal["dedup"]
    key: str
    settings: dict[str, Any]

    @cached_property
    def dedup(self) -> Dedup:
        return parse(Dedup, self.settings, self.key)


@dataclass(frozen=True)
class DecontaminateStep:
    op: Literal["decontaminate"]
    key: str
    benchmarks: tuple[str, ...]
    ngram: int
    min_words: int

    def run(self, batch: Batch, recipe: "Recipe") -> None:
        rows, finder = batch.rows, recipe.finder(self.min_words)
        wholes = batch.texts(rows)
        # Few records hold an item. Only those are cut, and those too long to be searched at once.
        is_suspect = np.array([len(text) > SECTION_BYTES for text in wholes], bool)
        short = (text if len(text) <= SECTION_BYTES else "" for text in wholes)
        is_suspect[finder.matches(short)[:, 1]] = True
        texts, owners, reach = list[str](), list[int](), self.ngram * _WORD_CHARACTERS
        for place in np.flatnonzero(is_suspect).tolist():
            pieces = batch.cut(wholes[place])
            # A whole record also shows an item that the pool's cuts divided.
            texts += [*pieces, *(f"{a[-reach:]} {b[:reach]}" for a, b in pairwise(pieces))]
            owners += [place] * (len(texts) - len(owners))
        found = np.array(owners, np.int64)[finder.matches(texts)[:, 1]]
        batch.drop(rows[np.unique(found)], self.key)


Step = FilterStep | FunctionStep | ReplaceStep | ResampleStep | DedupStep | DecontaminateStep


@dataclass(frozen=True)
class Sampled:
    """A domain in the sample."""

    records: int
    #: The share of them that the steps kept, apart from duplicates and test items.
    kept: float
    #: The number of records that this share rests on.
    judged: int
    #: Its share of all records, as the weights of a mixture assume it.
    share: float


@dataclass(frozen=True)
class Recipe:
    condition: str
    seed: int
    #: The part of training in which the condition was tested.
    window: tuple[float, float]
    #: What the user should know of the difference between the study's run and the result.
    notes: tuple[str, ...]
    source: Source
    document_bytes: int
    steps: tuple[Step, ...]
    #: For a mixture, each domain's share of the run's tokens.
    weights: dict[str, float]
    sample: dict[str, Sampled]
    needs: tuple[Fingerprinted, ...] = ()
    #: Whether an attribute or a folder gave the sample its domains.
    joins_domain: bool = False
    #: Whether a record's attributes may lie in a file that is named after another shard, or none.
    is_unmirrored: bool = False
    #: Hashes of test items and of the sample's documents, as `.npy` files in Base64.
    arrays: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Location) -> "Recipe":
        if not path.is_file():
            raise InputError(f"{path} is no file. A recipe is .shadows/recipe in an --out.")
        return cls.parse(path.read_bytes(), path)

    @classmethod
    def parse(cls, text: bytes, path: object) -> "Recipe":
        content = RECIPE.parse(text, path)
        del content["format"], content["version"]
        recipe = parse(cls, content | {"arrays": {}}, str(path))
        return replace(recipe, arrays=content.get("arrays", {}))

    @property
    def text(self) -> str:
        return RECIPE.text(plain(self))

    def without(self, ops: Sequence[str]) -> "Recipe":
        """Less its steps of these kinds, on which no share that it keeps depends."""
        if wrong := [op for op in ops if op not in SKIPPABLE]:
            raise InputError(
                f'--skip: "{wrong[0]}" cannot be left out. Give {" or ".join(SKIPPABLE)}.'
            )
        gone = [op for op in SKIPPABLE if op in ops and any(step.op == op for step in self.steps)]
        notes = (f"{op} was left out, and the study tested the condition with it." for op in gone)
        steps = tuple(step for step in self.steps if step.op not in gone)
        return replace(self, steps=steps, notes=(*self.notes, *notes))

    def require_unchanged(self, root: Path) -> None:
        """The user's modules must be importable, and their files lie where they did in `root`."""
        for need in self.needs:
            if need.settings is not None:
                parse_operation({"op": need.name, **need.settings}, self.condition)
            if need.now(Files(root)) != need.fingerprint:
                raise InputError(
                    f"{need.name}, or a file that it reads, is not in {root} as it was when "
                    f"{self.condition} was tested. Put it back, or run the study again and apply "
                    "the condition anew."
                )

    def twin_files(self, shards: Sequence[Location], root: Path) -> Attributes | None:
        for step in self.steps:
            if isinstance(step, ReplaceStep):
                return twin_files(step.source, shards, Files(root), f"{step.key}.source")
        return None

    def origin(self, path: Location, file_name: str, twins: Twins | None) -> Origin:
        return Origin(path, self.source, self.document_bytes, file_name, twins, self.joins_domain)

    def salt(self, key: str) -> int:
        return xxh3_64_intdigest(f"{self.seed} {key}".encode())

    def chance(self, texts: Sequence[str], key: str) -> Floats:
        """For each text a number from 0 to below 1, which it, the seed and the step determine."""
        salt = self.salt(key)
        hashes = [xxh3_64_intdigest(text.encode(), salt) >> 11 for text in texts]
        return np.array(hashes, np.float64) / 2**53

    @cached_property
    def _loaded(self) -> dict[str, Any]:
        return {}

    def array(self, key: str, name: str) -> NDArray[Any]:
        if (full := f"{key}.{name}") not in self._loaded:
            self._loaded[full] = np.load(io.BytesIO(base64.b64decode(self.arrays[full])))
        return self._loaded[full]  # type: ignore[no-any-return]

    def finder(self, min_words: int) -> Finder:
        if "finder" not in self._loaded:
            patterns, parts = (self.array("decontamination", n) for n in ("patterns", "parts"))
            self._loaded["finder"] = Finder(patterns, parts, min_words)
        return self._loaded["finder"]  # type: ignore[no-any-return]

    def tokens(self, texts: list[str]) -> Ints:
        """The length of each in the study's pool."""
        if "tokenizer" not in self._loaded:
            with TemporaryDirectory() as folder:
                for name in TOKENIZER:
                    Path(folder, name).write_bytes(self.array("tokenizer", name).tobytes())
                self._loaded["tokenizer"] = load_tokenizer(Path(folder))
        tokenizer, prefix = self._loaded["tokenizer"]
        encoded = tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        return np.array([len(prefix) + len(one.ids) for one in encoded], np.int64)


TOKENIZER = ("tokenizer.json", "tokenizer_config.json")


def encoded(array: Array) -> str:
    np.save(file := io.BytesIO(), array)
    return base64.b64encode(file.getvalue()).decode()
