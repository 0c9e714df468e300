"""From text shards to a pool: tokenise each shard, then index them all."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from data_interventions import arrays
from data_interventions.arrays import Ints
from data_interventions.execution import ExecutionContext
from data_interventions.pool.encoding import encode
from data_interventions.pool.intake import TextShard
from data_interventions.pool.store import POOL, InPlace, shard_name, write_place
from data_interventions.pool.text_shards import read_columns
from data_interventions.pool.tokenizer import load_tokenizer, tokenizer_fingerprint
from data_interventions.text.words import normalised
from data_interventions.workers import run_tasks
from shadows_core.atomic import link_or_copy
from shadows_core.code import code_fingerprint
from shadows_core.fingerprint import file_fingerprint, fingerprint
from shadows_core.locations import Url


def assemble(
    shards: Sequence[TextShard],
    tokenizer: Path,
    folder: Path,
    *,
    execution: ExecutionContext,
    notes: Mapping[str, Any],
) -> None:
    """Write a pool into `folder`, with `notes` in its manifest."""
    loaded, prefix = load_tokenizer(tokenizer)
    vocab_size = max(loaded.get_vocab().values()) + 1
    dtype = "<u2" if vocab_size <= 2**16 else "<u4"
    key = fingerprint([tokenizer_fingerprint(tokenizer), code_fingerprint(__name__)])
    # A text shard lies in a folder that is named after its content.
    cache = execution.cache / "tokens" / key
    encoded = [cache / f"{s.path.parent.name}-{s.path.stem}" for s in shards]
    tasks = {
        place: partial(_tokenise, shard, tokenizer, dtype)
        for shard, place in zip(shards, encoded, strict=True)
    }
    run_tasks("Tokenising", tasks, execution.executor)

    spellings: dict[tuple[str, str], tuple[str, str]] = {}
    domains: dict[tuple[str, str], int] = {}
    counts, texts = np.zeros(vocab_size, np.int64), []

    def added(number: int) -> ShardIndex:
        shard, place = shards[number], encoded[number]
        link_or_copy(shard.path, folder / "text" / f"{shard_name(number)}.parquet")
        stored = "tokens.bin" if (place / "tokens.bin").exists() else "starts.npy"
        link_or_copy(place / stored, folder / "tokens" / (shard_name(number) + Path(stored).suffix))
        if shard.tokens and stored == "starts.npy":
            place_of = folder / "tokens" / f"{shard_name(number)}.json"
            write_place(place_of, shard.tokens, prefix, execution.root)
        with np.load(place / "index.npz") as index:
            # "News" and "news" are one domain, under the spelling that came first.
            names = [
                spellings.setdefault((shard.source, normalised(name)), (shard.source, name))
                for name in index["domain_names"].tolist()
            ]
            numbers = np.array([domains.setdefault(name, len(domains)) for name in names], np.int32)
            counts[index["used_ids"]] += index["counts"]
            texts.append([shard.source, str(index["text_digest"])])
            records = index["records"] + shard.first_record
            return ShardIndex(index["lengths"], index["hashes"], numbers[index["domains"]], records)

    with arrays.scratch_in(execution.cache):
        joined = write_index(map(added, range(len(shards))), folder / "index")
    np.save(folder / "token_counts.npy", counts)
    digests = [*joined.digests, arrays.digest(counts)]
    identity = fingerprint([tokenizer_fingerprint(tokenizer), digests])
    manifest = {
        "identity": identity,
        "content": fingerprint([identity, texts]),
        "documents": joined.shard_documents[-1],
        "different_documents": joined.different_documents,
        "tokens": joined.shard_tokens[-1],
        "vocab_size": vocab_size,
        "dtype": dtype,
        "separator": prefix[0],
        **notes,
        "domains": list(domains),
        "shard_documents": joined.shard_documents,
        "shard_tokens": joined.shard_tokens,
        "shard_bytes": [shard.size for shard in shards],
    }
    POOL.write(folder / "pool.json", manifest)


class ShardIndex(NamedTuple):
    """An entry for each document."""

    lengths: Ints
    hashes: NDArray[np.uint64]
    domains: NDArray[np.int32]
    records: Ints


@dataclass(frozen=True)
class IndexSummary:
    different_documents: int
    #: The first document and token of each shard, and then the totals.
    shard_documents: list[int]
    shard_tokens: list[int]
    #: Of the hashes and of the offsets.
    digests: list[str]


def write_index(shards: Iterable[ShardIndex], folder: Path) -> IndexSummary:
    documents, tokens = [0], [0]

    def counted(shard: ShardIndex) -> ShardIndex:
        documents.append(documents[-1] + len(shard.lengths))
        tokens.append(tokens[-1] + int(shard.lengths.sum()))
        return shard

    lengths, hashes, domains, records = arrays.collect_columns(map(counted, shards))
    copies, first_copies = arrays.repeats(hashes), arrays.collect(arrays.positions(0, len(hashes)))
    first_copies[copies.own] = copies.first
    columns = {
        "hashes": hashes,
        "domains": domains,
        "records": records,
        "offsets": arrays.collect([np.zeros(1, np.int64), arrays.cumsum(lengths)]),
        "first_copies": first_copies,
    }
    folder.mkdir()
    for name, column in columns.items():
        np.save(folder / f"{name}.npy", column)
    digests = [arrays.digest(columns[name]) for name in ("hashes", "offsets")]
    return IndexSummary(len(hashes) - len(copies.own), documents, tokens, digests)


def _tokenise(shard: TextShard, tokenizer: Path, dtype: str, folder: Path) -> None:
    text_file, (loaded, prefix) = shard.path, load_tokenizer(tokenizer)
    table = read_columns(text_file, "hash", "domain", "record")
    if shard.tokens:
        starts, sizes = (c.to_numpy() for c in read_columns(text_file, "start", "length").columns)
        np.save(folder / "starts.npy", starts)
        lengths = sizes + len(prefix)
        if isinstance(shard.tokens.path, Url):  # the pool keeps them, so training needs no network
            span = shard.tokens.read(int(starts[0]), int(starts[-1] + sizes[-1]))
            pieces = zip((starts - starts[0]).tolist(), sizes.tolist(), strict=True)
            ids = np.concatenate([part for at, n in pieces for part in (prefix, span[at : at + n])])
            ids.astype(dtype).tofile(folder / "tokens.bin")
        else:
            ids = InPlace(shard.tokens, starts, prefix).documents(sizes)
    else:
        texts = read_columns(text_file, "text")["text"].combine_chunks()
        ids, lengths = encode(loaded, texts, prefix)
        ids.astype(dtype).tofile(folder / "tokens.bin")
    counts, domains = np.bincount(ids), table["domain"].combine_chunks().dictionary_encode()
    np.savez(
        folder / "index.npz",
        lengths=lengths,
        hashes=table["hash"].to_numpy(),
        records=table["record"].to_numpy(),
        domains=domains.indices.to_numpy(),
        domain_names=np.array(domains.dictionary.to_pylist(), str),
        used_ids=np.flatnonzero(counts),
        counts=counts[counts > 0],
        text_digest=file_fingerprint(text_file),
    )
