"""The first pass over token files. The ids stay where they are, and only their text is stored.

Held-out text, decontamination and operations work on text, so each document is decoded once.
"""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from data_interventions.arrays import Ints
from data_interventions.config import Source, override
from data_interventions.pool.intake import SECTION_BYTES, Intake, Record, Section
from data_interventions.pool.text_shards import dump_fields
from data_interventions.pool.tokenizer import load_tokenizer, tokenizer_fingerprint
from data_interventions.sources.files import Files
from data_interventions.sources.folders import file_names
from data_interventions.sources.sample import Thinning, draw_sample
from data_interventions.sources.token_files import (
    TokenFile,
    document_starts,
    open_tokens,
    some_sequences,
    token_paths,
    with_indexes,
)
from shadows_core.code import code_fingerprint
from shadows_core.errors import InputError
from shadows_core.fingerprint import fingerprint

_BYTES_A_TOKEN = 4
_LONGEST_DOCUMENT, _SEARCHED_TOKENS = 2**26, 2**24
_SAMPLES, _SAMPLE_TOKENS, _EDGE = 32, 256, 4
#: Of pairs of neighbouring ids, the share that may differ when their text is tokenised again.
_MOST_UNLIKE = 0.005
_PARTIAL = "\ufffd"


class Vocabulary:
    """What reading token files needs to know of a tokenizer."""

    def __init__(self, folder: Path) -> None:
        self.tokenizer, prefix = load_tokenizer(folder)
        self.size, self.separator = max(self.tokenizer.get_vocab().values()) + 1, prefix[0]
        self.prefix = prefix
        unknown = json.loads((folder / "tokenizer_config.json").read_bytes()).get("unk_token")
        added = self.tokenizer.get_added_tokens_decoder().items()
        self.specials = {n for n, token in added if token.special}.union(prefix)
        #: What stands between documents, and is no part of them.
        self.marks = self.specials - {n for n, t in added if t.content == unknown} | set(prefix)

        # Some decoders drop a space at the start, so each token is decoded after another.
        anchor = self.tokenizer.encode("a", add_special_tokens=False).ids
        lead, *texts = self.decode([anchor, *([*anchor, n] for n in range(self.size))])
        texts = [text.removeprefix(lead) for text in texts]
        self._bytes = np.array([max(len(t.replace(_PARTIAL, "?").encode()), 1) for t in texts])
        self._opens = np.array([0 if t[:1] == _PARTIAL else 1 + t[:1].isspace() for t in texts])
        self._closes = np.array([3 * t.endswith("\n") + t.endswith((".", "?", "!")) for t in texts])

    def decode(self, pieces: list[list[int]]) -> list[str]:
        return list(self.tokenizer.decode_batch(pieces, skip_special_tokens=False))

    def cut(self, ids: NDArray[Any], largest: int) -> Iterator[tuple[int, int]]:
        """Pieces of about half to all of `largest` bytes, ending at the most natural break."""
        ends, start = np.concatenate([[0], np.cumsum(self._bytes[ids])]), 0
        while ends[-1] - ends[start] > largest and start + 1 < len(ids):
            sizes = (
                ends[start] + largest // 2,
                min(ends[start] + largest, ends[-1] - largest // 2),
            )
            low, high = np.clip(np.searchsorted(ends, sizes, "right") - 1, start + 1, len(ids) - 1)
            # A line's end is best, then a sentence's, then a word's, then a character's.
            opens = self._opens[ids[low : high + 1]]
            merits = opens + (opens > 0) * self._closes[ids[low - 1 : high]]
            end = int(high - np.argmax(merits[::-1]))
            if not merits.any():
                end = self._character_end(ids, start, end)
            yield start, end
            start = end
        yield start, len(ids)

    def _character_end(self, ids: NDArray[Any], start: int, latest: int) -> int:
        """Where tokens are single bytes, only their text shows where a character ends."""
        for end in range(latest, max(latest - _EDGE**2, start), -1):
            if not self.decode([ids[start:end].tolist()])[0].endswith(_PARTIAL):
                return end
        return latest


@lru_cache(maxsize=1)
def _vocabulary(folder: Path, _content: str) -> Vocabulary:
    return Vocabulary(folder)


@dataclass(frozen=True)
class TokenPart:
    """The documents that start in a range of a file's tokens."""

    file: TokenFile
    first: int
    end: int
    domain: str
    separator: int
    tokenizer: Path
    key: str
    fingerprint: str
    #: For a sample: which documents are kept, by their first token.
    thinning: Thinning | None = None

    def write(self, intake: Intake, folder: Path) -> None:
        dropped = Counter[str]()
        intake.store(self._records(intake.document_bytes, dropped), dropped, folder)

    def _records(self, document_bytes: int, dropped: Counter[str]) -> Iterator[Record]:
        vocabulary = _vocabulary(self.tokenizer, tokenizer_fingerprint(self.tokenizer))
        marks, bounds = vocabulary.marks | {self.separator}, self._bounds()
        if len(bounds) < 2:
            return
        _check_length(int(np.diff(bounds).max()), self.file)
        base = int(bounds[0])
        ids = self.file.read(base, int(bounds[-1]))
        _check_range(ids, self.file, vocabulary, self.key)
        for start, end in pairwise((bounds - base).tolist()):
            if self.thinning and not self.thinning.keeps(base + start):
                continue
            while start < end and ids[start] in marks:
                start += 1
            while start < end and ids[end - 1] in marks:
                end -= 1
            sections = _sections(ids[start:end], base + start, vocabulary, document_bytes)
            if sections:
                yield (
                    self.domain,
                    dump_fields({"id": f"{self.file.path.name}:{base + start}"}),
                    sections,
                )
            else:
                dropped["empty"] += 1

    def _bounds(self) -> Ints:
        """Where each document starts, and where the last ends."""
        if (indexed := document_starts(self.file, self.first, self.end)) is not None:
            return indexed
        low, total = max(self.first - 1, 0), self.file.tokens
        after = low + 1 + np.flatnonzero(self.file.read(low, self.end - 1) == self.separator)
        starts = np.concatenate([np.zeros(int(self.first == 0), np.int64), after])
        if not len(starts):
            return starts
        for start in range(self.end - 1, total, 2**16):
            _check_length(start - int(starts[-1]), self.file)
            found = np.flatnonzero(self.file.read(start, start + 2**16) == self.separator)
            if len(found):
                return np.append(starts, start + found[0] + 1)
        return np.append(starts, total)


def _sections(
    ids: NDArray[Any], start: int, vocabulary: Vocabulary, document_bytes: int
) -> list[Section]:
    sections: list[Section] = []
    for low, high in vocabulary.cut(ids, max(SECTION_BYTES, document_bytes)):
        spans = [(low + a, low + b) for a, b in vocabulary.cut(ids[low:high], document_bytes)]
        texts = [text.encode() for text in vocabulary.decode([ids[a:b].tolist() for a, b in spans])]
        pieces = [
            (t, (start + a, b - a)) for t, (a, b) in zip(texts, spans, strict=True) if t.strip()
        ]
        if pieces:
            sections.append((xxh3_64_intdigest(b"".join(texts)), list(pieces)))
    return sections


def list_token_parts(
    source: Source, files: Files, key: str, part_bytes: float, tokenizer: Path
) -> list[TokenPart]:
    """Refuses a file that this tokenizer did not write."""
    content, paths = tokenizer_fingerprint(tokenizer), token_paths(source, files, key)
    vocabulary, names = _vocabulary(tokenizer, content), file_names(paths)
    separator = vocabulary.separator if source.separator is None else source.separator
    sample = draw_sample(source, paths, files, key).files if source.sample else {}
    every = with_indexes(paths := list(sample or paths))
    digests = dict(zip(every, files.fingerprints(every), strict=True))
    parts, size = [], max(int(part_bytes) // _BYTES_A_TOKEN, 1)
    for path in paths:
        file = open_tokens(path, source.dtype, vocabulary.size, key, files.cache)
        if source.check_tokenizer:
            _check_tokenizer(file, vocabulary, key)
        if file.tokens and not file.index:
            _check_separator(file, vocabulary, source.separator, key)
        domains = {"_file": names[path], "_folder": files.folder_name(path)}
        domain = domains.get(source.domain_field or "", "")
        own = [path.name, [digests[p] for p in with_indexes([path])], file.dtype, domain, separator]
        ranges = list(pairwise([*range(0, file.tokens, size), file.tokens]))
        if thinning := sample.get(path):
            ranges = [ranges[n] for n in thinning.choose_blocks([b - a for a, b in ranges])]
            own.append(fingerprint(thinning))
        for first, end in ranges:
            digest = fingerprint([own, first, end, content, code_fingerprint(__name__)])
            parts.append(
                TokenPart(file, first, end, domain, separator, tokenizer, key, digest, thinning)
            )
    return parts


def unlike_share(file: TokenFile, vocabulary: Vocabulary, key: str) -> float:
    """Of pairs of neighbouring ids in a sample, those that the tokenizer would not write."""
    spaced = range(0, file.tokens, max(file.tokens // _SAMPLES, _SAMPLE_TOKENS))
    ranges = list(some_sequences(file, _SAMPLES)) or [(n, file.tokens) for n in spaced]
    pairs, unlike = 0, []
    for start, end in ranges:
        unlike.append(0)
        ids = file.read(start, min(end, start + _SAMPLE_TOKENS))
        _check_range(ids, file, vocabulary, key)
        runs = np.split(ids, np.flatnonzero(np.isin(ids, list(vocabulary.specials))))
        for run in ([n for n in run.tolist() if n not in vocabulary.specials] for run in runs):
            (text,) = vocabulary.decode([run])
            again = set(pairwise(vocabulary.tokenizer.encode(text, add_special_tokens=False).ids))
            # A sample may begin or end inside a word.
            inner = list(pairwise(run[_EDGE:-_EDGE]))
            pairs += len(inner)
            unlike[-1] += sum(pair not in again for pair in inner)
    # A few odd documents are no sign of another tokenizer, so the worst samples are left out.
    return sum(sorted(unlike, reverse=True)[len(unlike) // 10 :]) / max(pairs, 1)


def _check_tokenizer(file: TokenFile, vocabulary: Vocabulary, key: str) -> None:
    remedy = "Set pool.tokenizer.name to the one that wrote it"
    anyway = f"set {override(key, 'check_tokenizer')}false"
    if vocabulary.size > (room := np.iinfo(file.dtype).max + 1):
        raise InputError(
            f"{key}.paths: {file.path} holds {np.dtype(file.dtype).name}, which has room for "
            f"{room:,} ids, and the tokenizer has {vocabulary.size:,}. Any higher id was stored as "
            f"another. {remedy}, or write it again in 32 bits. If it had no such id, {anyway}."
        )
    if (share := unlike_share(file, vocabulary, key)) > _MOST_UNLIKE:
        raise InputError(
            f"{key}.paths: {file.path} was not written with the pool's tokenizer: when its text is "
            f"tokenised again, {share:.1%} of neighbouring ids differ. {remedy}. If it is that "
            f"one, as with BPE dropout, {anyway}."
        )


def _check_separator(file: TokenFile, vocabulary: Vocabulary, stated: int | None, key: str) -> None:
    """For a file with no index. A chat model's end-of-text token may end turns, not documents."""
    ids = file.read(0, _SEARCHED_TOKENS)
    _check_range(ids, file, vocabulary, key)
    counts = np.bincount(ids.astype(np.int64), minlength=vocabulary.size)
    separator, setting = (
        vocabulary.separator if stated is None else stated,
        override(key, "separator"),
    )
    found = int(counts[separator]) if 0 <= separator < vocabulary.size else 0
    (last,) = file.read(file.tokens - 1, file.tokens).tolist()

    def is_rival(other: int) -> bool:
        # Writers end a file with a separator. A start token comes as often as that does.
        most = 10 if last == separator else 2 if other in vocabulary.prefix else 0.5
        return other == last or bool(counts[other] > most * found)

    others = sorted(vocabulary.marks - {separator}, key=lambda n: (n != last, -counts[n]))
    if stated is None and any(map(is_rival, others)):
        named = (
            f"{vocabulary.tokenizer.id_to_token(n)} (id {n}, {counts[n]:,} times)"
            for n in [separator, *(n for n in others if counts[n] or n == last)][:8]
        )
        raise InputError(
            f"{key}.paths: {file.path} has no index, and the tokenizer's end-of-text token may not "
            f"be what parts its documents. It holds {', '.join(named)}. Give the id that does, "
            f"with {setting}ID."
        )
    if not found:
        raise InputError(
            f"{key}.paths: {file.path} has no index, and the end-of-text id {separator} does not "
            "occur in it, so its documents cannot be told apart. Check pool.tokenizer.name, or set "
            f"{setting}ID, with the id that ends each document."
        )


def _check_range(ids: NDArray[Any], file: TokenFile, vocabulary: Vocabulary, key: str) -> None:
    if len(ids) and not 0 <= ids.min() <= ids.max() < vocabulary.size:
        raise InputError(
            f"{file.path}, read as {ids.dtype.name}, has ids from {ids.min():,} to {ids.max():,}, "
            f"but the tokenizer has {vocabulary.size:,}. Set pool.tokenizer.name to the one that "
            f"wrote it, and check {key}.dtype if you set that."
        )


def _check_length(tokens: int, file: TokenFile) -> None:
    if tokens > _LONGEST_DOCUMENT:
        raise InputError(
            f"{file.path} has a document of over {_LONGEST_DOCUMENT:,} tokens, which is the limit. "
            "Check that the tokenizer's end-of-text id is the one that ends its documents."
        )
