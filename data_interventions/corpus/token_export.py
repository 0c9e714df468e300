"""A run's exact tokens in other trainers' files, and its batches read back from those.

The file holds each step's `input_ids`, row after row. A row's last target is not always the next
row's first token, so `<file>.targets` has those: an array of [steps, batch_size].
`<file>.proof` is a copy of the corpus's proof.json, for the audit of a run that consumed it.
"""

import os
import shlex
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
from numpy.typing import NDArray

from data_interventions.arrays import Ints
from data_interventions.corpus.stream import Stream
from data_interventions.corpus.view import Corpus, Shape
from data_interventions.sources.token_files import TokenFile, npy_header_bytes, write_megatron_index
from shadows_core.atomic import atomic_file
from shadows_core.errors import InputError
from shadows_core.progress import progress

TokenFormat = Literal["npy", "megatron", "olmo"]

_BLOCK_TOKENS = 2**21
#: Arrow's view of so few bytes holds them itself, and no address.
_INLINE_BYTES = 12
_ANY_LOOP = """\
In any PyTorch loop, CorpusDataset({path!r}) gives its sequences in order.
The tokenizer is {tokenizer}, and its token {separator} starts each document.
"""
_SETTINGS = {
    "npy": """\
Each step's input_ids:
  numpy.load({path!r}, mmap_mode="r").reshape({steps}, {batch_size}, {length})
""",
    "olmo": """\
To read it in order with OLMo-core, for {steps} steps:
  NumpyFSLDataset({path!r}, sequence_length={length}, dtype=numpy.{dtype}, ...)
  NumpyFSLDataLoader(dataset, global_batch_size={step_tokens}, shuffle=False, ...)
""",
    "megatron": """\
To read it in order with Megatron-LM:
  --data-path {prefix} --split 100,0,0 --dataloader-type single --data-cache-path A_NEW_FOLDER
  --seq-length {length} --global-batch-size {batch_size} --train-iters {steps}
Megatron has no flag that stops its shuffling, so put this at the top of pretrain_gpt.py:
  import numpy
  from megatron.core.datasets import gpt_dataset
  gpt_dataset._build_document_index = lambda ids, n, *_: numpy.tile(ids, n).astype("int32")
  gpt_dataset._build_shuffle_index = lambda _, total, __: numpy.arange(total, dtype="int64")
""",
}


def export_tokens(
    corpus: Corpus, path: Path, kind: TokenFormat, proof: Path | None = None
) -> list[Path]:
    """Write the tokens to `path`, Megatron's `.bin`. The last file returned has the settings."""
    pool, shape = corpus.dataset.pools[0], corpus.shape
    # Megatron has no unsigned type of 32 bits.
    dtype = np.dtype("<i4") if kind == "megatron" and pool.dtype.itemsize == 4 else pool.dtype
    paths = [path, *[path.with_suffix(".idx")] * (kind == "megatron")]
    paths += [Path(f"{path}.targets"), Path(f"{path}.settings")]
    with ExitStack() as stack:
        scratches = [stack.enter_context(atomic_file(target)) for target in paths]
        tokens, *index, targets, settings = (stack.enter_context(p.open("wb")) for p in scratches)
        if kind == "npy":
            _write_header(tokens, dtype, (shape.tokens,))
        _write_header(targets, dtype, (shape.steps, shape.batch_size))
        for ids, last_targets in _blocks(corpus):
            tokens.write(ids.data)
            targets.write(last_targets.data)
        for file in index:
            write_megatron_index(file, corpus.stream.ends, dtype)
        text = (_SETTINGS[kind] + _ANY_LOOP).format(
            path=str(path.absolute()),
            prefix=shlex.quote(str(path.absolute().with_suffix(""))),
            steps=shape.steps,
            batch_size=shape.batch_size,
            length=shape.sequence_length,
            step_tokens=shape.step_tokens,
            dtype=dtype.name,
            tokenizer=pool.folder.absolute() / "tokenizer",
            separator=pool.separator,
        )
        settings.write(os.fsencode(text))
        Path(f"{path}.proof").unlink(missing_ok=True)  # of the tokens that these replace
    if proof:
        paths.insert(-1, Path(f"{path}.proof"))
        with atomic_file(paths[-2]) as scratch:
            scratch.write_bytes(proof.read_bytes())
    return paths


def _write_header(file: BinaryIO, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
    header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)


def _blocks(corpus: Corpus) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """The tokens of some steps, and the last target of each of their rows."""
    shape, width = corpus.shape, corpus.shape.sequence_length
    block = max(_BLOCK_TOKENS // shape.step_tokens, 1) * shape.step_tokens
    # The text goes on in the next row, unless that is shuffled or belongs to the next step.
    rows = 1 if shape.shuffle_rows else shape.batch_size
    read = _mapped_reader(corpus) or corpus.dataset.read
    with progress("Exporting", shape.tokens) as advance:
        for start in range(0, shape.tokens, block):
            spans = corpus.stream.between(start, min(start + block, shape.tokens))
            tokens = read(spans)
            targets = np.roll(tokens[::width], -1)
            ends = np.arange(rows * width, len(tokens) + 1, rows * width)
            last = spans.select(np.stack([ends - 1, ends], axis=1))
            targets[rows - 1 :: rows] = corpus.dataset.following(last, np.arange(len(ends)))
            yield tokens, targets
            advance(len(tokens))


def _mapped_reader(corpus: Corpus) -> Callable[[Stream], NDArray[Any]] | None:
    """Reads with no system call for each document, which would take most of an export's time.

    The system reads far around each place in a mapped file. That pays only if the pools fit in
    memory and the run takes a good part of them.
    """
    import pyarrow as pa

    dataset, dtype = corpus.dataset, corpus.dataset.pools[0].dtype
    width = dtype.itemsize
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // width
    if sum(pool.tokens for pool in dataset.pools) > min(memory // 4, 16 * corpus.shape.tokens):
        return None
    files: list[Any] = []
    first_files = {}
    for pool in dataset.pools:
        own = pool.mapped() if pool.dtype == dtype else None
        if own is None or any(len(file) >= 2**31 for file in own):  # a view's offset has 32 bits
            return None
        first_files[pool], files = len(files), files + own

    def read(spans: Stream) -> NDArray[Any]:
        """As Arrow's binary views into the files, which a cast lays end to end."""
        views = np.zeros((len(spans.ends), 4), np.int32)
        sizes, _, numbers, starts = views.T
        for pool, places, documents in dataset.split(spans.documents):
            shards = pool.shard_documents.searchsorted(documents, "right") - 1
            numbers[places] = first_files[pool] + shards
            starts[places] = pool.offsets[documents] - pool.shard_tokens[shards]
        sizes[:], starts[:] = spans.lengths * width, (starts + spans.skips) * width
        for row in np.flatnonzero(sizes <= _INLINE_BYTES):
            short = files[numbers[row]].slice(starts[row], sizes[row]).to_pybytes()
            views[row, 1:] = np.frombuffer(short.ljust(_INLINE_BYTES, b"\0"), np.int32)
        parts = [None, pa.py_buffer(views), *files]
        joined = pa.Array.from_buffers(pa.binary_view(), len(views), parts).cast(pa.large_binary())
        return np.frombuffer(joined.buffers()[2], dtype, spans.tokens)

    return read


class ExportedCorpus:
    """The batches of an export, which are those of its corpus."""

    def __init__(self, path: Path) -> None:
        names = (path, Path(f"{path}.bin"), path.with_suffix(".bin"))
        found = next((name for name in names if Path(f"{name}.targets").is_file()), None)
        if found is None or not found.is_file():
            raise InputError(
                f"{path} is neither a study's work/corpora/CONDITION/seedN nor an export of tokens "
                "with its .targets file beside it. Run `shadows corpus export --format npy`."
            )
        self.proof = Path(f"{found}.proof")
        self._targets = np.load(f"{found}.targets", mmap_mode="r")
        self._file = TokenFile(found, self._targets.dtype.str, npy_header_bytes(found))
        length, rest = divmod(self._file.tokens, self._targets.size)
        if rest or not length:
            raise InputError(f"{found} does not fit its .targets file. Export it again.")
        self.shape = Shape(self._targets.shape[0], self._targets.shape[1], length)

    def batch(self, step: int, rows: slice = slice(None)) -> dict[str, Ints]:
        """These consecutive rows of the global batch at `step`, which counts from 0."""
        wanted, width = range(self.shape.batch_size)[rows], self.shape.sequence_length
        last = self._targets[step, rows, None]
        start = step * self.shape.step_tokens + wanted.start * width
        inputs = self._file.read(start, start + len(wanted) * width).astype(np.int64)
        inputs = inputs.reshape(-1, width)
        return {"input_ids": inputs, "targets": np.hstack([inputs[:, 1:], last])}
