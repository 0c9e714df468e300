"""Texts to token ids, with each different word put through the tokenizer once.

Byte-level tokenizers never merge across a space that follows a visible character. Text cut there
gives the same ids piece by piece, and a shard has some twenty times fewer different pieces.
"""

import json
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from tokenizers import Tokenizer

from data_interventions.arrays import Ints

Ids = NDArray[np.uint32]

_BATCH_BYTES = 2**20
_TOKENS_AT_ONCE = 2**18
_PIECES_A_RUN = 128
_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
_REST = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
#: Qwen's and Llama 3's. No branch matches a visible character and then a space.
_KNOWN_PATTERNS = [{"Regex": _CONTRACTIONS + n + _REST} for n in (r"\p{N}", r"\p{N}{1,3}")]
#: The last byte but one of each white-space character beyond ASCII.
_MAY_BE_SPACE = np.isin(np.arange(256), [0xC2, 0x9A, 0x80, 0x81, 0xA0])


def encode(tokenizer: Tokenizer, texts: Any, prefix: Sequence[int]) -> tuple[Ids, Ints]:
    """The ids of an Arrow array of texts, each after `prefix`, and how many each text has."""
    if splits_at_spaces(tokenizer):
        ids, lengths = _encode_by_piece(tokenizer, texts)
    else:
        ids, lengths = _encode_whole(tokenizer, texts)
    starts = np.repeat(np.cumsum(lengths) - lengths, len(prefix))
    prefixes = np.tile(np.array(prefix, np.uint32), len(lengths))
    return np.insert(ids, starts, prefixes), lengths + len(prefix)


def splits_at_spaces(tokenizer: Tokenizer) -> bool:
    """Whether every step of the tokenizer is one that is known to allow encoding by piece."""
    added = [token for token in tokenizer.get_added_tokens_decoder().values() if not token.special]
    if any(t.lstrip or t.rstrip or t.single_word or " " in t.content for t in added):
        return False
    if _steps(tokenizer.normalizer, "normalizers") not in ([], [{"type": "NFC"}]):
        return False
    splits = False
    for step in _steps(tokenizer.pre_tokenizer, "pretokenizers"):
        if step["type"] == "ByteLevel" and not step["add_prefix_space"]:
            splits = splits or step["use_regex"]
        elif step["type"] == "Split" and step["pattern"] in _KNOWN_PATTERNS:
            splits = splits or step["behavior"] == "Isolated"
        elif step["type"] != "Digits":
            return False
    return splits


def _steps(component: Any, members: str) -> list[dict[str, Any]]:
    state = json.loads(component.__getstate__()) if component is not None else {members: []}
    return list(state.get(members, [state]))


def _buffers(texts: Any) -> tuple[NDArray[np.uint8], Ints]:
    _, offsets, data = texts.buffers()
    bounds = np.frombuffer(offsets, np.int64)[texts.offset : texts.offset + len(texts) + 1]
    return np.frombuffer(data, np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0]


def _batches(texts: Any) -> Iterator[list[str]]:
    _, bounds = _buffers(texts)
    # An encoding costs as much memory as a few hundred bytes of text, however short it is.
    cost = bounds + 64 * np.arange(len(bounds))
    starts = np.unique(np.searchsorted(cost[:-1], np.arange(0, cost[-1], _BATCH_BYTES)))
    for start, end in zip(starts, [*starts[1:], len(texts)], strict=True):
        yield texts[start:end].to_pylist()


def _encode_whole(tokenizer: Tokenizer, texts: Any) -> tuple[Ids, Ints]:
    ids, lengths = [np.empty(0, np.uint32)], list[int]()
    for batch in _batches(texts):
        encoded = [e.ids for e in tokenizer.encode_batch_fast(batch, add_special_tokens=False)]
        lengths += map(len, encoded)
        ids.append(np.fromiter(chain.from_iterable(encoded), np.uint32))
    return np.concatenate(ids), np.array(lengths, np.int64)


def _may_cut(data: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Marks each space that follows a visible character."""
    marks = np.zeros(len(data) + 1, bool)
    marks[2:-1] = (data[2:] == ord(" ")) & (data[1:-1] > ord(" "))
    beyond_ascii = np.flatnonzero(marks[2:-1] & (data[1:-1] >= 0x80))
    marks[beyond_ascii + 2] = ~_MAY_BE_SPACE[data[beyond_ascii]]
    return marks


def _strings(data: NDArray[np.uint8], bounds: Ints) -> Any:
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_string(), len(bounds) - 1, buffers)


def _encode_in_runs(tokenizer: Tokenizer, pieces: Any) -> tuple[Ids, Ints]:
    """As `_encode_whole`, but a call costs more than a word does, so pieces go in joined.

    Their ids are told apart again by counting bytes, wherever the tokens' bytes are the text's.
    """
    data, bounds = _buffers(pieces)
    opens_run = ~_may_cut(data)[bounds]
    opens_run[::_PIECES_A_RUN] = True
    if tokenizer.normalizer is None or unicodedata.is_normalized("NFC", data.tobytes().decode()):
        ids, _ = _encode_whole(tokenizer, _strings(data, bounds[opens_run]))
        vocabulary = tokenizer.get_vocab()
        sizes = np.zeros(max(vocabulary.values()) + 1, np.uint16)
        sizes[list(vocabulary.values())] = list(map(len, vocabulary))
        ends = np.concatenate([[0], np.cumsum(sizes[ids], dtype=np.int64)])
        firsts = np.searchsorted(ends, bounds)
        if ends[-1] == len(data) and np.array_equal(ends[firsts], bounds):
            return ids, np.diff(firsts)
    return _encode_whole(tokenizer, pieces)


def _encode_by_piece(tokenizer: Tokenizer, texts: Any) -> tuple[Ids, Ints]:
    data, bounds = _buffers(texts)
    is_cut = _may_cut(data)
    is_cut[bounds] = True
    cuts = np.flatnonzero(is_cut)
    pieces = _strings(data, cuts).dictionary_encode()

    table, sizes = _encode_in_runs(tokenizer, pieces.dictionary)
    places, kinds = np.cumsum(sizes) - sizes, pieces.indices.to_numpy()
    ends = np.zeros(len(kinds) + 1, np.int64)
    np.cumsum(sizes.take(kinds, out=ends[1:], mode="clip"), out=ends[1:])
    ids = np.empty(ends[-1], np.uint32)
    firsts = np.searchsorted(ends, np.arange(0, len(ids), _TOKENS_AT_ONCE))
    for first, end in pairwise([*firsts, len(kinds)]):
        some, low, high = kinds[first:end], ends[first], ends[end]
        shifts = np.repeat(places[some] - ends[first:end], sizes[some])
        ids[low:high] = table[shifts + np.arange(low, high)]
    return ids, np.diff(ends[np.searchsorted(cuts, bounds)])
