"""Reading a pool's tokens.

A document is stored as the separator token and then its text, so documents need only be laid end
to end. `index/` has one entry a document; it is memory-mapped, and its offsets are 64-bit.
A shard of a `tokens` source has no `.bin`: its `.json` names the user's file, and its `.npy` says
where each document starts there.
"""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path
from xxhash import xxh3_64_intdigest

from data_interventions import arrays
from data_interventions.arrays import Floats, Ints
from data_interventions.sources.files import SETTLED_SECONDS, file_state
from data_interventions.sources.token_files import TokenFile
from shadows_core.errors import InputError
from shadows_core.fingerprint import fingerprint
from shadows_core.formats import Format
from shadows_core.schema import plain

POOL = Format("benchmark-shadows-pool", 1)

_READERS = 16
#: About what starting their threads takes.
_WAIT_SECONDS = 0.002


def shard_name(shard: int) -> str:
    return f"{shard:06d}"


def stored_attributes(manifest: Mapping[str, Any], cache: Path) -> Path | None:
    """The folder of the attributes of an operation's pool, whose manifest names it."""
    return cache / "attributes" / name if (name := manifest.get("attributes")) else None


class Pool:
    def __init__(
        self, folder: Path, tokenizer: Path | None = None, attributes: Path | None = None
    ) -> None:
        """Only a study's main pool holds the tokenizer. Another is told where that is."""
        self.tokenizer = tokenizer or folder / "tokenizer"
        manifest = POOL.read(folder / "pool.json")
        self.folder, self.manifest = folder, manifest
        #: The fingerprint of its tokens and their order, however they are sharded.
        self.identity: str = manifest["identity"]
        #: The fingerprint of all of it, fields and sharding included.
        self.content: str = manifest["content"]
        #: The folder of what `joined_pool` adds to its records' fields.
        self.attributes = attributes
        #: In a key of the cache, this stands for its documents with all their fields.
        self.described = (
            fingerprint([self.content, attributes.name]) if attributes else self.content
        )
        self.documents: int = manifest["documents"]
        self.tokens: int = manifest["tokens"]
        self.vocab_size: int = manifest["vocab_size"]
        self.separator: int = manifest["separator"]
        self.dtype = np.dtype(manifest["dtype"])
        #: Each domain's source and name; the name is empty for text with no label.
        self.domains: list[tuple[str, str]] = [tuple(pair) for pair in manifest["domains"]]
        #: The first document and token of each shard, and then the totals.
        self.shard_documents: Ints = np.array(manifest["shard_documents"], np.int64)
        self.shard_tokens: Ints = np.array(manifest["shard_tokens"], np.int64)
        self._places: dict[int, tuple[TokenFile, list[int]] | None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Pool, (self.folder, self.tokenizer, self.attributes)

    @property
    def shards(self) -> range:
        return range(len(self.shard_documents) - 1)

    def column(self, name: str) -> NDArray[Any]:
        """One of `offsets`, `hashes`, `first_copies`, `domains` and `records`."""
        return np.asarray(np.load(self.folder / "index" / f"{name}.npy", mmap_mode="r"))

    @cached_property
    def lengths(self) -> NDArray[np.int32]:
        ends, starts = self.offsets[1:], self.offsets[:-1]
        return arrays.blockwise(lambda end, start: (end - start).astype(np.int32), ends, starts)

    @cached_property
    def domain_tokens(self) -> Floats:
        return arrays.bincount(self.column("domains"), self.lengths, len(self.domains))

    @cached_property
    def offsets(self) -> Ints:
        """Each document's first token, and then the total."""
        return self.column("offsets")

    def read(
        self,
        starts: Ints,
        counts: Ints,
        out: NDArray[Any],
        places: Ints,
        within: tuple[Ints, NDArray[Any]] | None = None,
    ) -> None:
        """Copy `counts` tokens from each of `starts` to `places` in `out`; none spans documents.

        `within` has each start's document and its position there, and spares a search of the index.
        """
        shards = np.searchsorted(self.shard_tokens, starts, side="right") - 1
        order = np.argsort(starts, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(shards[order])) + 1) if len(order) else []

        def read_shard(members: Ints) -> None:
            shard, some = int(shards[members[0]]), (counts[members], out, places[members])
            if in_place := self._in_place(shard):
                if within:
                    documents, skips = within[0][members], within[1][members]
                else:
                    documents = np.searchsorted(self.offsets, starts[members], side="right") - 1
                    skips = starts[members] - self.offsets[documents]
                self._check(in_place, shard, documents)
                in_place.read(documents - self.shard_documents[shard], skips, *some)
            else:
                own = TokenFile(self._token_file(shard), self.dtype.str)
                _gather(own, starts[members] - self.shard_tokens[shard], *some)

        _overlapping_waits(read_shard, groups)

    def shard(self, shard: int) -> tuple[NDArray[Any], Ints]:
        """A shard's tokens, and the offsets of its documents in them."""
        first, end = self.shard_documents[shard : shard + 2]
        offsets = self.offsets[first : end + 1] - self.offsets[first]
        if in_place := self._in_place(shard):
            self._check(in_place, shard, np.arange(first, end))
            tokens = in_place.documents(np.diff(offsets) - len(in_place.prefix))
            return tokens.astype(self.dtype), offsets
        return np.fromfile(self._token_file(shard), self.dtype), offsets

    def mapped(self) -> list[Any] | None:
        """Each shard's tokens as a mapped Arrow buffer, if all are whole files of its own."""
        import pyarrow as pa

        shards = []
        with suppress(OSError):  # `read` needs no mapping, and says what is wrong with a file
            for shard in self.shards:
                with pa.memory_map(os.fsencode(self._token_file(shard))) as file:
                    shards.append(file.read_buffer())
        sizes = np.diff(self.shard_tokens) * self.dtype.itemsize
        return shards if list(map(len, shards)) == sizes.tolist() else None

    def trust_token_files(self, since: float) -> None:
        """Remember the user's files that were last changed before this pool was read from them."""
        for path in {place.file.local for place in map(self._in_place, self.shards) if place}:
            receipt = self._receipt(path)
            if path.stat().st_ctime < since - SETTLED_SECONDS:
                with suppress(OSError):
                    receipt.parent.mkdir(parents=True, exist_ok=True)
                    receipt.touch()

    def _receipt(self, path: Path) -> Path:
        name = fingerprint([self.content, file_state(path)])
        return user_cache_path("benchmark-shadows") / "token-files" / name

    def _check(self, place: "InPlace", shard: int, documents: Ints) -> None:
        """Unless their file is known to be untouched, documents must decode to their old text."""
        if os.access(self._receipt(place.file.local), os.F_OK):
            return
        documents = np.unique(documents)
        sizes = self.offsets[documents + 1] - self.offsets[documents] - len(place.prefix)
        bare = InPlace(place.file, place.starts[documents - self.shard_documents[shard]], ())
        ids = [each.tolist() for each in np.split(bare.documents(sizes), np.cumsum(sizes)[:-1])]
        texts = self._decoder.decode_batch(ids, skip_special_tokens=False)
        hashes = [xxh3_64_intdigest(text.encode()) for text in texts]
        if hashes != self.column("hashes")[documents].tolist():
            raise InputError(
                f"{place.file.path} has changed since the pool was built from it, and no longer "
                "holds the tokens of this corpus. Put the old file back, or run `dvc repro` to "
                "build the study from the new one."
            )

    @cached_property
    def _decoder(self) -> Any:
        from data_interventions.pool.tokenizer import load_tokenizer

        return load_tokenizer(self.tokenizer)[0]

    def _in_place(self, shard: int) -> "InPlace | None":
        if shard not in self._places:
            path = self._token_file(shard).with_suffix(".json")
            self._places[shard] = _read_place(path) if path.exists() else None
        if (place := self._places[shard]) is None:
            return None
        starts = np.load(self._token_file(shard).with_suffix(".npy"), mmap_mode="r")
        return InPlace(place[0], starts, place[1])

    def text_file(self, shard: int) -> Path:
        return self.folder / "text" / f"{shard_name(shard)}.parquet"

    def _token_file(self, shard: int) -> Path:
        return self.folder / "tokens" / f"{shard_name(shard)}.bin"


@dataclass(frozen=True)
class InPlace:
    """A shard whose tokens stay in the user's file, which has no `prefix` before each document."""

    file: TokenFile
    #: Each document's first token in the file.
    starts: Ints
    prefix: Sequence[int]

    def read(
        self, documents: Ints, skips: Ints, counts: Ints, out: NDArray[Any], places: Ints
    ) -> None:
        """Copy `counts` tokens of each document, after `skips`, to `places` in `out`."""
        for position, token in enumerate(self.prefix):
            has_it = (skips <= position) & (position < skips + counts)
            out[places[has_it] + position - skips[has_it]] = token
        ahead = np.clip(len(self.prefix) - skips, 0, counts)
        starts = self.starts[documents] + np.maximum(skips - len(self.prefix), 0)
        _gather(self.file, starts, counts - ahead, out, places + ahead)

    def documents(self, sizes: Ints) -> NDArray[np.uint32]:
        """All of them end to end, given their sizes in the file."""
        lengths = sizes + len(self.prefix)
        out, numbers = np.empty(lengths.sum(), np.uint32), np.arange(len(sizes))
        self.read(numbers, np.zeros_like(numbers), lengths, out, np.cumsum(lengths) - lengths)
        return out


def write_place(path: Path, file: TokenFile, prefix: Sequence[int], root: Path) -> None:
    """A file inside the study is named from its `root`, so that the study can be moved."""
    place, root = file.local.absolute(), root.absolute()
    name = place.relative_to(root) if place.is_relative_to(root) else place
    content = {**plain(file), "path": name, "bytes": place.stat().st_size, "prefix": prefix}
    POOL.write(path, content)


def _read_place(path: Path) -> tuple[TokenFile, list[int]]:
    place = POOL.read(path)
    for folder in path.absolute().parents:
        found = folder / place["path"]
        if found.is_file() and found.stat().st_size == place["bytes"]:
            return TokenFile(found, place["dtype"], place["header"]), place["prefix"]
    raise InputError(
        f"The pool reads its tokens from {place['path']}, which is gone or has changed. Put it "
        "back, or set source.paths to where it is and run `dvc repro`."
    )


def _overlapping_waits(read: Callable[[Ints], None], groups: Sequence[Ints]) -> None:
    """Read each group's file: in turn while they come at once, and several at a time if not.

    On a network file system each opening and reading waits for a server. From the page cache,
    threads would only contend for the interpreter.
    """
    began = time.perf_counter() - time.thread_time()
    for done, members in enumerate(groups, 1):
        read(members)
        if (
            len(groups) - done > 1
            and time.perf_counter() - time.thread_time() - began > _WAIT_SECONDS
        ):
            with ThreadPoolExecutor(_READERS) as readers:
                list(readers.map(read, groups[done:]))
            return


def _gather(file: TokenFile, starts: Ints, counts: Ints, out: NDArray[Any], places: Ints) -> None:
    dtype = np.dtype(file.dtype)
    if dtype != out.dtype:
        packed, firsts = np.empty(counts.sum(), dtype), np.cumsum(counts) - counts
        _gather(file, starts, counts, packed, firsts)
        out[np.arange(len(packed)) + np.repeat(places - firsts, counts)] = packed
        return
    target, width = out.view(np.uint8).data, dtype.itemsize
    spans = (starts * width + file.header, places * width, (places + counts) * width)
    # Plain reads keep no page mapped and no file open, however many shards there are.
    with file.local.open("rb", buffering=0) as opened:
        number, rows = opened.fileno(), zip(*(column.tolist() for column in spans), strict=True)
        size = sum(os.preadv(number, (target[low:high],), start) for start, low, high in rows)
    if size != counts.sum() * width:
        raise InputError(
            f"{file.path} is cut off. If it is not a file of your own, delete work/pool and "
            "work/cache/data, and run `dvc repro`."
        )
