"""A guess at a pool's size before anything is read, from its files here or on the Hub."""

import math
from dataclasses import dataclass
from pathlib import PurePath

from data_interventions.config import PoolConfig, Source, SourceConfig
from data_interventions.sources import hub
from data_interventions.sources.files import Files
from data_interventions.sources.parts import sample_of, source_files

#: Bytes of English text in a byte of file.
_EXPANSION = {".gz": 2.6, ".zst": 2.7, ".zstd": 2.7, ".bz2": 3.4, ".xz": 3.3, ".parquet": 1.7}
_RELEASED_VOCABULARY = 50_000
#: Of a web page. Shorter records make more documents than we expect.
_BYTES_A_RECORD = 3100

_FINEWEB_CRAWLS = {
    **{"2016-30": 128.4, "2017-04": 174.4, "2017-30": 161.2, "2018-05": 180.7},
    **{"2018-30": 181.4, "2019-04": 158.7, "2019-30": 151.5, "2020-05": 176.4},
    **{"2020-29": 178.7, "2021-04": 205.4, "2021-31": 217.7, "2022-05": 195.4},
    **{"2022-40": 228.7, "2023-14": 236.5, "2023-40": 252.0, "2024-18": 154.4},
}
_SAMPLES = {f"sample-{size}BT": float(size) for size in (10, 100, 350)}
#: Billions of GPT-2's tokens in each subset or path of the presets' sources, from their cards.
_PUBLISHED = {
    "HuggingFaceFW/fineweb-edu": _SAMPLES,
    "HuggingFaceFW/fineweb": _SAMPLES
    | {f"data/CC-MAIN-{crawl}/*.parquet": size for crawl, size in _FINEWEB_CRAWLS.items()},
}


@dataclass(frozen=True)
class PoolSize:
    #: Those left for training.
    tokens: int
    documents: int
    text_bytes: int


def estimate_size(source: SourceConfig, config: PoolConfig, files: Files) -> PoolSize | None:
    """None for a source that is cut by `max_records`, or whose size the Hub does not give."""
    text, tokens = 0.0, 0.0
    for key, one in source.sources().items():
        sample = sample_of(one, files, key)
        share = sample.share if sample else 1
        if one.reader == "tokens":
            from data_interventions.sources import token_files  # which imports NumPy

            paths = token_files.token_paths(one, files, key)
            tokens += share * token_files.tokens_in(paths, one, files, key)
        elif one.max_records or (size := _text_bytes(one, files, key)) is None:
            return None
        else:
            text += share * size
    return size_of_pool(
        round((tokens + text / _width(config)) * (1 - config.heldout_fraction)), config
    )


def size_of_pool(tokens: int, config: PoolConfig, documents: int | None = None) -> PoolSize:
    text_bytes = round(tokens * _width(config))
    typical = min(_BYTES_A_RECORD, 0.75 * config.document_bytes)
    return PoolSize(tokens, documents or math.ceil(text_bytes / typical), text_bytes)


def _width(config: PoolConfig) -> float:
    named = config.tokenizer.name
    return _bytes_a_token(_RELEASED_VOCABULARY if named else config.tokenizer.vocab_size)


def _bytes_a_token(vocabulary: int) -> float:
    """On English, a BPE's token grows from one byte at 256 entries to about 4.6 bytes."""
    return 4.6 - 3.6 * math.pow(256 / vocabulary, 0.6)


def _text_bytes(source: Source, files: Files, key: str) -> float | None:
    sizes = {str(path): path.stat().st_size for path in source_files(source, files, key)}
    if not sizes:
        published = _PUBLISHED.get(str(source.name), {})
        parts = set(source.paths or [str(source.subset)])
        if parts <= published.keys():
            return (
                sum(map(published.__getitem__, parts)) * 1e9 * _bytes_a_token(_RELEASED_VOCABULARY)
            )
        sizes = hub.file_sizes(source, files, key)
    expanded = (
        size * _EXPANSION.get(PurePath(name).suffix.lower(), 1.0) for name, size in sizes.items()
    )
    return sum(expanded) if sizes else None
