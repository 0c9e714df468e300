"""Other trainers' token files: Megatron's `.bin` and `.idx`, datatrove's `.ds`, OLMo's `.npy`."""

import csv
import glob
import gzip
import struct
import zlib
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from data_interventions.arrays import Ints
from data_interventions.config import Source, override
from data_interventions.sources.files import Files, file_state
from shadows_core.errors import InputError, note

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

    path: Path
    dtype: str
    #: The bytes before the first id.
    header: int = 0

    @property
    def tokens(self) -> int:
        return (self.path.stat().st_size - self.header) // np.dtype(self.dtype).itemsize

    def read(self, start: int, end: int) -> NDArray[Any]:
        offset = self.header + start * np.dtype(self.dtype).itemsize
        return np.fromfile(self.path, self.dtype, max(min(end, self.tokens) - start, 0), "", offset)


def token_paths(source: Source, files: Files, key: str) -> list[Path]:
    """The files of ids that a source names: by either file of a pair, its prefix, or its folder."""
    if not source.paths:
        raise InputError(
            f"{key}.paths is empty. Give your files: '{override(key, 'paths')}[data/web.idx]'."
        )
    found = []
    for pattern in source.paths:
        named = files.root / Path(pattern).expanduser()
        if Path(f"{named}.idx").is_file():
            matches = [Path(f"{named}.idx")]
        elif named.exists():
            matches = [named]
        else:
            names = glob.glob(str(Path(pattern).expanduser()), root_dir=files.root, recursive=True)  # noqa: PTH207
            matches = [files.root / name for name in sorted(names)]
        paths = [
            path for match in matches for path in (_inside(match) if match.is_dir() else [match])
        ]
        paths = [path.with_suffix(".bin") if path.suffix == ".idx" else path for path in paths]
        paths = [path for path in paths if not path.name.endswith(_BESIDE)]
        wrong = [path for path in paths if path.suffix not in _TOKENS or not path.is_file()]
        if wrong or not paths:
            raise InputError(
                f"{key}.paths: {wrong[0] if wrong else pattern} is no file of tokens that exists. "
                "Name a .idx with its .bin, a .ds or a .npy. For text, use source=files."
            )
        # Without its index, a file of Megatron's would be cut into other documents than it has.
        if lone := [path for path in paths if path.suffix == ".bin" and not index_of(path)]:
            note(f"{lone[0]} has no .idx beside it, so it is split at each end-of-text id.")
        found += paths
    return list({path.resolve(): path for path in found}.values())


def _inside(folder: Path) -> list[Path]:
    paths = sorted(path for path in folder.rglob("[!.]*") if path.is_file())
    return [p for p in paths if p.suffix in _TOKENS and not p.name.endswith(_MEGATRON_CACHE)]


def index_of(path: Path) -> Path | None:
    """The file that says where its documents end."""
    indexes = [path.with_suffix(".idx") if path.suffix == ".bin" else Path(f"{path}.index")]
    indexes += [path.with_suffix(".csv.gz")] * (path.suffix == ".npy")
    return next((index for index in indexes if index.is_file()), None)


def with_indexes(paths: list[Path]) -> list[Path]:
    return [each for path in paths for each in (path, index_of(path)) if each]


def npy_header_bytes(path: Path) -> int:
    """0 if it has none. OLMo's files end in `.npy`, and are bare ids all the same."""
    with path.open("rb") as file:
        return _npy(path).offset if file.read(6) == np.lib.format.MAGIC_PREFIX else 0


def open_tokens(path: Path, dtype: str | None, vocab_size: int | None, key: str) -> TokenFile:
    """The file with the type of its ids. `dtype` is the user's, and must agree with the file."""
    index, header, size = index_of(path), npy_header_bytes(path), path.stat().st_size
    if header:
        stated = _npy(path).dtype.str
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
    return TokenFile(path, stated, header)


def count_tokens(source: Source, files: Files, key: str) -> int:
    """With no tokenizer at hand."""
    paths = token_paths(source, files, key)
    return sum(open_tokens(path, source.dtype, None, key).tokens for path in paths)


def document_starts(file: TokenFile, first: int, end: int) -> Ints | None:
    """By the index, the documents that start in a range of tokens, and the last one's end."""
    index = index_of(file.path)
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
    index = index_of(file.path)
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


def _npy(path: Path) -> np.memmap[Any, Any]:
    try:
        array = np.lib.format.open_memmap(path, "r")
    except ValueError as error:
        raise InputError(f"{path} cannot be read as an array ({error}). Save it again.") from None
    if array.dtype.kind not in "iu" or not array.flags.c_contiguous:
        raise InputError(f"{path} holds {array.dtype}, and should hold whole numbers, row by row.")
    return array


def bare_dtype(path: Path, vocab_size: int | None = None) -> str:
    """A bare file does not say. It is the widest type in which all its ids are small.

    Two narrower ids, read as one, are at least 2**16 times the second.
    """
    size, bound = path.stat().st_size, max(vocab_size or 2**20, 2**16)
    places = np.linspace(0, max(size - _SAMPLE_BYTES, 0), _SAMPLES).astype(np.int64) // 8 * 8
    sample = b"".join(
        np.fromfile(path, "u1", _SAMPLE_BYTES, "", at).tobytes()[: size // 8 * 8] for at in places
    )
    for dtype, unsigned in (("<i8", "<u8"), ("<u4", "<u4")):
        ids = np.frombuffer(sample, unsigned)
        # Some ids beyond the vocabulary are named later, as what they are.
        if ids.any() and (ids >= bound).sum() < 0.5 * np.count_nonzero(ids):
            return dtype
    return "<u2"
