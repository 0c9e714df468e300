"""Other trainers' token files: Megatron's `.bin` and `.idx`, datatrove's `.ds`, OLMo's `.npy`."""

import csv
import gzip
import math
import struct
import zlib
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path
from tempfile import gettempdir
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from data_interventions.arrays import Ints
from data_interventions.config import Source, override
from data_interventions.sources.files import Files, file_state
from shadows_core.errors import InputError, note
from shadows_core.fingerprint import file_fingerprint
from shadows_core.locations import Location, Url, contents, download, locate, matches, seen_together
from shadows_core.schema import added_later

#: The magic bytes, the version, the code of the ids' type, the sequences, and the documents plus 1.
MEGATRON_HEADER = struct.Struct("<9sQBQQ")
MEGATRON_MAGIC = b"MMIDIDX\x00\x00"
MEGATRON_TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}

_TOKENS = (".bin", ".ds", ".npy")
#: What these tools, and our own export, leave beside the tokens.
_BESIDE = (".idx", ".index", ".metadata", ".loss", ".csv.gz", ".targets", ".settings", ".proof")
#: The orders that Megatron stores while it trains.
_MEGATRON_CACHE = ("_index.npy", "_idx.npy")
_SAMPLES, _SAMPLE_BYTES = 8, 2**14


@dataclass(frozen=True)
class TokenFile:
    """Token ids that lie end to end in a file."""

    path: Location
    dtype: str
    #: The bytes before the first id.
    header: int = 0
    #: For a file at a URL, a copy of its index on this machine.
    index_copy: Path | None = added_later(None)

    @property
    def local(self) -> Path:
        """Only a file on this machine is read in place."""
        assert isinstance(self.path, Path)
        return self.path

    @property
    def index(self) -> Path | None:
        found = index_of(self.path) if isinstance(self.path, Path) else None
        return found if isinstance(found, Path) else self.index_copy

    @property
    def tokens(self) -> int:
        return (self.path.stat().st_size - self.header) // np.dtype(self.dtype).itemsize

    def read(self, start: int, end: int) -> NDArray[Any]:
        offset = self.header + start * np.dtype(self.dtype).itemsize
        return _array(self.path, self.dtype, max(min(end, self.tokens) - start, 0), offset)


def token_paths(source: Source, files: Files, key: str) -> list[Location]:
    """The files of ids that a source names: by either file of a pair, its prefix, or its folder."""
    if not source.paths:
        raise InputError(
            f"{key}.paths is empty. Give your files: '{override(key, 'paths')}[data/web.idx]'."
        )
    found = []
    for pattern in source.paths:
        prefix = locate(pattern, files.root)
        index = prefix.parent / f"{prefix.name}.idx"
        named = (
            [index] if len(prefix.parts) > 1 and index.is_file() else matches(pattern, files.root)
        )
        paths = [
            path for match in named for path in (_inside(match) if match.is_dir() else [match])
        ]
        paths = [path.with_suffix(".bin") if path.suffix == ".idx" else path for path in paths]
        paths = seen_together([path for path in paths if not path.name.endswith(_BESIDE)])
        wrong = [path for path in paths if path.suffix not in _TOKENS or not path.is_file()]
        if wrong or not paths:
            raise InputError(
                f"{key}.paths: {wrong[0] if wrong else pattern} is no file of tokens that exists. "
                "Name a .idx with its .bin, a .ds or a .npy. For text, use source=files."
            )
        # Without its index, a file of Megatron's would be cut into other documents than it has.
        bins = [path for path in paths if path.suffix == ".bin"]
        if lone := [path for path, index in zip(bins, _indexes(bins), strict=True) if not index]:
            note(f"{lone[0]} has no .idx beside it, so it is split at each end-of-text id.")
        found += paths
    return list({path.resolve(): path for path in found}.values())


def _inside(folder: Location) -> list[Location]:
    inside = contents(folder) if isinstance(folder, Url) else folder.rglob("[!.]*")
    paths = sorted((path for path in inside if path.is_file()), key=lambda path: path.parts)
    return [p for p in paths if p.suffix in _TOKENS and not p.name.endswith(_MEGATRON_CACHE)]


def index_of(path: Location) -> Location | None:
    """The file that says where its documents end."""
    return _indexes([path])[0]


def _indexes(paths: Sequence[Location]) -> list[Location | None]:
    def candidates(path: Location) -> list[Location]:
        usual = f"{path.stem}.idx" if path.suffix == ".bin" else f"{path.name}.index"
        return [path.parent / usual, *[path.with_suffix(".csv.gz")] * (path.suffix == ".npy")]

    every = seen_together([index for path in paths for index in candidates(path)])
    found = {index: index for index in every if index.is_file()}
    return [next(filter(None, map(found.get, candidates(path))), None) for path in paths]


def with_indexes(paths: Sequence[Location]) -> list[Location]:
    return [each for pair in zip(paths, _indexes(paths), strict=True) for each in pair if each]


def npy_header_bytes(path: Location) -> int:
    """0 if it has none. OLMo's files end in `.npy`, and are bare ids all the same."""
    with path.open("rb") as file:
        return _npy(path)[1] if file.read(6) == np.lib.format.MAGIC_PREFIX else 0


def open_tokens(
    path: Location, dtype: str | None, vocab_size: int | None, key: str, cache: Path | None = None
) -> TokenFile:
    """The file with the type of its ids. `dtype` is the user's, and must agree with the file."""
    index, header, size = index_of(path), npy_header_bytes(path), path.stat().st_size
    if isinstance(index, Url):
        copy = (cache or Path(gettempdir())) / "indexes" / file_fingerprint(index) / index.name
        index = copy if copy.exists() else download(index, copy)
    if header:
        stated = _npy(path)[0]
    elif index and index.suffix == ".idx":
        stated, lengths, pointers, _ = _megatron_index(index)
        end = int(pointers[-1]) + int(lengths[-1]) * np.dtype(stated).itemsize if size else 0
        if end != size or (len(lengths) and not size):
            raise InputError(
                f"{path} has {size:,} bytes, which is not what {index.name} describes. One of them "
                "is cut off or belongs to another pair. Copy both again."
            )
    elif index and index.suffix == ".index":
        ends = _mapped(index, "<u8", 0, index.stat().st_size // 8)
        tokens = int(ends[-1]) if len(ends) else 0
        if size not in (2 * tokens, 4 * tokens):
            raise InputError(
                f"{path} has {size:,} bytes for the {tokens:,} tokens that {index.name} lists. One "
                "of them is cut off. Copy both again."
            )
        stated = "<u2" if size == 2 * tokens else "<u4"
    else:
        stated = bare_dtype(path, vocab_size)
    if dtype and np.dtype(dtype).itemsize != np.dtype(stated).itemsize:
        raise InputError(
            f"{key}.dtype is {dtype}, but {path} holds {np.dtype(stated).name}. Set "
            f"{override(key, 'dtype')}null."
        )
    if (size - header) % np.dtype(stated).itemsize:
        raise InputError(
            f"{path} has {size:,} bytes, which is no whole number of {np.dtype(stated).name} ids. "
            "It is cut off. Copy it again."
        )
    return TokenFile(path, stated, header, index if isinstance(path, Url) else None)


def tokens_in(paths: Sequence[Location], source: Source, files: Files, key: str) -> int:
    """With no tokenizer at hand. Of URLs or a sampled source, the largest file stands for all."""
    sizes = {path: path.stat().st_size for path in paths}
    if source.sample is None and all(isinstance(path, Path) for path in paths):
        return sum(open_tokens(path, source.dtype, None, key).tokens for path in paths)
    file = open_tokens(max(sizes, key=sizes.__getitem__), source.dtype, None, key, files.cache)
    return sum(sizes.values()) // np.dtype(file.dtype).itemsize


def document_starts(file: TokenFile, first: int, end: int) -> Ints | None:
    """By the index, the documents that start in a range of tokens, and the last one's end."""
    index = file.index
    if index is None:
        return None
    if index.suffix != ".idx":
        if index.suffix == ".index":
            ends = _mapped(index, "<i8", 0, index.stat().st_size // 8)
        else:
            ends = _olmo_ends(index, file.tokens, *file_state(index))
        low, high = np.searchsorted(ends, [first, end])
        bounds = np.concatenate([[0] * (first == 0), ends[low : high + 1]]).astype(np.int64)
    else:
        _, _, pointers, documents = _megatron_index(index)
        width = np.dtype(file.dtype).itemsize
        # np.searchsorted would copy all of these arrays, since they are not aligned.
        low, high = (bisect_left(documents, bisect_left(pointers, n * width)) for n in (first, end))
        sequences = np.array(documents[low : high + 1])
        bounds = np.full(len(sequences), file.tokens)
        is_inside = sequences < len(pointers)
        bounds[is_inside] = pointers[sequences[is_inside]] // width
        if documents[0] != 0 or documents[-1] != len(pointers):
            bounds = np.array([1, 0])
    if (np.diff(bounds) < 0).any() or (len(bounds) and bounds[-1] > file.tokens):
        raise InputError(f"{index} does not list its documents in order. Write it again.")
    return bounds


def some_sequences(file: TokenFile, count: int) -> Iterator[tuple[int, int]]:
    """Evenly spaced pieces that Megatron tokenised one by one: sentences, or whole documents."""
    index = file.index
    if index and index.suffix == ".idx":
        _, lengths, pointers, _ = _megatron_index(index)
        for number in range(0, len(lengths), max(len(lengths) // count, 1)):
            start = int(pointers[number]) // np.dtype(file.dtype).itemsize
            yield start, start + int(lengths[number])


def write_megatron_index(file: BinaryIO, ends: Ints, dtype: np.dtype[Any]) -> None:
    """The `.idx` of documents that end at `ends`, each one sequence."""
    code = next(code for code, name in MEGATRON_TYPES.items() if np.dtype(name) == dtype)
    file.write(MEGATRON_HEADER.pack(MEGATRON_MAGIC, 1, code, len(ends), len(ends) + 1))
    blocks = [(n, min(n + 2**20, len(ends))) for n in range(0, len(ends), 2**20)]

    def bounds(first: int, end: int) -> Ints:
        return np.concatenate([ends[first - 1 : first] if first else [0], ends[first:end]])

    file.writelines(np.diff(bounds(*block)).astype("<i4").data for block in blocks)
    file.writelines((bounds(*block)[:-1] * dtype.itemsize).astype("<i8").data for block in blocks)
    file.writelines(np.arange(*block, dtype="<i8").data for block in blocks)
    file.write(struct.pack("<q", len(ends)))


def _megatron_index(path: Path) -> tuple[str, NDArray[Any], NDArray[Any], NDArray[Any]]:
    """The ids' type; each sequence's length and first byte; each document's first sequence."""
    with path.open("rb") as file:
        header = file.read(MEGATRON_HEADER.size).ljust(MEGATRON_HEADER.size, b"\0")
    magic, version, code, sequences, documents = MEGATRON_HEADER.unpack(header)
    start = MEGATRON_HEADER.size
    if (magic, version) != (MEGATRON_MAGIC, 1) or code not in MEGATRON_TYPES:
        raise InputError(
            f"{path} is not Megatron's memory-mapped index of whole numbers (MMIDIDX, version 1). "
            "Write it again with Megatron's preprocess_data.py."
        )
    if not documents or path.stat().st_size < start + 12 * sequences + 8 * documents:
        raise InputError(f"{path} is cut off. Copy it again.")
    return (
        MEGATRON_TYPES[code],
        _mapped(path, "<i4", start, sequences),
        _mapped(path, "<i8", start + 4 * sequences, sequences),
        _mapped(path, "<i8", start + 12 * sequences, documents),
    )


@lru_cache(maxsize=1)
def _olmo_ends(path: Path, tokens: int, *_state: int) -> Ints:
    """A row starts with a document's first token and its end. Any tokens left are one more."""
    remedy = "Copy both again, or move it away to end documents at each end-of-text id."
    try:
        with gzip.open(path, "rt", encoding="latin-1", newline="") as file:
            pairs = ((int(row[0]), int(row[1])) for row in csv.reader(file) if row)
            starts, ends = np.fromiter(chain.from_iterable(pairs), np.int64).reshape(-1, 2).T
    except (
        OSError,
        EOFError,
        ValueError,
        IndexError,
        OverflowError,
        csv.Error,
        zlib.error,
    ) as error:
        raise InputError(f"{path} is no list of documents' bounds ({error}). {remedy}") from None
    is_tiling = np.array_equal(starts, np.r_[0, ends[:-1]]) and (starts <= ends).all()
    # OLMo-core's own writer leaves out a last document that has no end-of-text id.
    if not is_tiling or not 0 <= tokens - ends[-1] <= max((ends - starts).max(), tokens // 100):
        raise InputError(
            f"{path} does not list documents that lie end to end in the {tokens:,} tokens of the "
            f".npy beside it. {remedy}"
        )
    return np.append(ends, tokens) if ends[-1] < tokens else np.array(ends)


def _mapped(path: Path, dtype: str, offset: int, count: int) -> NDArray[Any]:
    return np.memmap(path, dtype, "r", offset, (count,)) if count else np.empty(0, dtype)


def _array(path: Location, dtype: str, count: int, offset: int) -> NDArray[Any]:
    if isinstance(path, Path):
        return np.fromfile(path, dtype, count, "", offset)
    with path.open() as file:
        file.seek(offset)
        return np.frombuffer(file.read(count * np.dtype(dtype).itemsize), dtype)


def _npy(path: Location) -> tuple[str, int]:
    """The type of its ids, and the bytes before the first."""
    npy = np.lib.format
    with path.open("rb") as file:
        try:
            is_first = npy.read_magic(file) == (1, 0)
            read = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
            (shape, by_column, dtype), header = read(file), file.tell()
            if path.stat().st_size < header + math.prod(shape) * dtype.itemsize:
                raise ValueError("it is cut off")
        except ValueError as error:
            cause = f"cannot be read as an array ({error})"
            raise InputError(f"{path} {cause}. Save it again.") from None
    if dtype.kind not in "iu" or (by_column and math.prod(shape) > max(shape, default=1)):
        raise InputError(f"{path} holds {dtype}, and should hold whole numbers, row by row.")
    return dtype.str, header


def bare_dtype(path: Location, vocab_size: int | None = None) -> str:
    """A bare file does not say. It is the widest type in which all its ids are small.

    Two narrower ids, read as one, are at least 2**16 times the second.
    """
    size, bound = path.stat().st_size, max(vocab_size or 2**20, 2**16)
    places = np.linspace(0, max(size - _SAMPLE_BYTES, 0), _SAMPLES).astype(np.int64) // 8 * 8
    sample = b"".join(
        _array(path, "u1", _SAMPLE_BYTES, int(at)).tobytes()[: size // 8 * 8] for at in places
    )
    for dtype, unsigned in (("<i8", "<u8"), ("<u4", "<u4")):
        ids = np.frombuffer(sample, unsigned)
        # Some ids beyond the vocabulary are named later, as what they are.
        if ids.any() and (ids >= bound).sum() < 0.5 * np.count_nonzero(ids):
            return dtype
    return "<u2"
