"""From text shards to a pool: tokenise each shard, then index them all."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_hexdigest

from data_interventions.pool.encoding import encode
from data_interventions.pool.intake import TextShard
from data_interventions.pool.store import POOL, shard_name
from data_interventions.pool.text_shards import read_columns
from data_interventions.pool.tokenizer import load_tokenizer
from data_interventions.text.words import normalised
from data_interventions.workers import Executor, run_tasks
from shadows_core.atomic import link_or_copy
from shadows_core.code import code_fingerprint
from shadows_core.fingerprint import file_fingerprint, fingerprint


def tokenizer_fingerprint(folder: Path) -> str:
    names = ("tokenizer.json", "tokenizer_config.json")
    return fingerprint([file_fingerprint(folder / name) for name in names])


def assemble(
    shards: Sequence[TextShard],
    tokenizer: Path,
    folder: Path,
    *,
    cache: Path,
    executor: Executor,
    notes: Mapping[str, Any],
) -> None:
    """Write a pool into `folder`, with `notes` in its manifest."""
    loaded, prefix = load_tokenizer(tokenizer)
    vocab_size = max(loaded.get_vocab().values()) + 1
    dtype = "<u2" if vocab_size <= 2**16 else "<u4"
    key = fingerprint([tokenizer_fingerprint(tokenizer), code_fingerprint(__name__)])
    # A text shard lies in a folder that is named after its content.
    encoded = [cache / "tokens" / key / f"{s.path.parent.name}-{s.path.stem}" for s in shards]
    tasks = {
        place: partial(_tokenise, shard.path, tokenizer, dtype)
        for shard, place in zip(shards, encoded, strict=True)
    }
    run_tasks("Tokenising", tasks, executor)

    columns: dict[str, list[NDArray[Any]]] = {
        "lengths": [],
        "hashes": [],
        "domains": [],
        "records": [],
    }
    spellings: dict[tuple[str, str], tuple[str, str]] = {}
    domains: dict[tuple[str, str], int] = {}
    counts, texts = np.zeros(vocab_size, np.int64), []
    for number, (shard, place) in enumerate(zip(shards, encoded, strict=True)):
        link_or_copy(shard.path, folder / "text" / f"{shard_name(number)}.parquet")
        link_or_copy(place / "tokens.bin", folder / "tokens" / f"{shard_name(number)}.bin")
        with np.load(place / "index.npz") as index:
            # "News" and "news" are one domain, under the spelling that came first.
            names = [
                spellings.setdefault((shard.source, normalised(name)), (shard.source, name))
                for name in index["domain_names"].tolist()
            ]
            numbers = np.array([domains.setdefault(name, len(domains)) for name in names], np.int32)
            columns["lengths"].append(index["lengths"])
            columns["hashes"].append(index["hashes"])
            columns["domains"].append(numbers[index["domains"]])
            columns["records"].append(index["records"] + shard.first_record)
            counts[index["used_ids"]] += index["counts"]
            texts.append([shard.source, str(index["text_digest"])])

    shard_documents = np.cumsum([0, *map(len, columns["lengths"])])
    index = {name: np.concatenate(columns.pop(name)) for name in list(columns)}
    index["offsets"] = np.concatenate([[0], np.cumsum(index.pop("lengths"))])
    _, firsts, kinds = np.unique(index["hashes"], return_index=True, return_inverse=True)
    index["first_copies"] = firsts[kinds]
    (folder / "index").mkdir()
    for name, column in index.items():
        np.save(folder / "index" / f"{name}.npy", column)
    np.save(folder / "token_counts.npy", counts)
    arrays = (index["hashes"], index["offsets"], counts)
    identity = fingerprint(
        [tokenizer_fingerprint(tokenizer), [xxh3_128_hexdigest(a.data) for a in arrays]]
    )
    manifest = {
        "identity": identity,
        "content": fingerprint([identity, texts]),
        "documents": len(kinds),
        "different_documents": len(firsts),
        "tokens": int(index["offsets"][-1]),
        "vocab_size": vocab_size,
        "dtype": dtype,
        "separator": prefix[0],
        **notes,
        "domains": list(domains),
        "shard_documents": shard_documents.tolist(),
        "shard_tokens": index["offsets"][shard_documents].tolist(),
        "shard_bytes": [shard.size for shard in shards],
    }
    POOL.write(folder / "pool.json", manifest)


def _tokenise(text_file: Path, tokenizer: Path, dtype: str, folder: Path) -> None:
    table = read_columns(text_file, "text", "hash", "domain", "record")
    loaded, prefix = load_tokenizer(tokenizer)
    ids, lengths = encode(loaded, table["text"].combine_chunks(), prefix)
    tokens = ids.astype(dtype)
    tokens.tofile(folder / "tokens.bin")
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
