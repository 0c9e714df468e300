"""Topics for text with no domain labels: k-means over embeddings of the documents."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from data_interventions.arrays import Ints
from data_interventions.corpus.context import Context
from data_interventions.pool.store import Pool
from data_interventions.pool.text_shards import read_documents
from data_interventions.workers import cached
from shadows_core.code import code_fingerprint
from shadows_core.fingerprint import fingerprint

Vectors = NDArray[np.float32]

_SAMPLE_DOCUMENTS = 20_000
_DIMENSIONS = 64
_TOKENS_READ = 2048  # of each document
_DOCUMENTS_AT_ONCE = 4096


def clustering(
    context: Context, clusters: int, model: str | None, revision: str | None
) -> Callable[[Ints], NDArray[np.int16]]:
    """Gives documents their clusters, which are fitted to the main pool once for all runs."""
    registry = context.registry
    model = registry.execution.files.model(model) if model else None
    key = fingerprint([context.fingerprint, registry.main.content, code_fingerprint(__name__)])
    fitted = _Clusters(registry.execution.cache / "clusters" / key, model, revision)
    cached(fitted.folder, partial(fitted.fit, registry.main, clusters))
    return partial(registry.measure, key=key, measure=fitted.labels)


@dataclass(frozen=True)
class _Clusters:
    folder: Path
    model: str | None
    revision: str | None

    def fit(self, pool: Pool, clusters: int, folder: Path) -> None:
        from sklearn.cluster import KMeans
        from threadpoolctl import threadpool_limits

        count = min(_SAMPLE_DOCUMENTS, pool.documents)
        sample = np.sort(np.random.default_rng(0).choice(pool.documents, count, replace=False))
        if self.model is None:
            with threadpool_limits(1):  # sums over threads are not the same twice
                np.save(folder / "projection.npy", _latent_space(_token_weights(pool, sample)))
        vectors = self._embed(pool, sample, folder)
        with threadpool_limits(1):
            means = KMeans(min(clusters, len(np.unique(vectors, axis=0))), n_init=3, random_state=0)
            np.save(folder / "centres.npy", means.fit(vectors).cluster_centers_)

    def labels(self, pool: Pool, shard: int) -> NDArray[np.int16]:
        centres, labels = np.load(self.folder / "centres.npy").astype(np.float64), []
        first, end = pool.shard_documents[shard : shard + 2]
        for start in range(first, end, _DOCUMENTS_AT_ONCE):
            documents = np.arange(start, min(start + _DOCUMENTS_AT_ONCE, end))
            vectors = self._embed(pool, documents, self.folder)
            labels.append(((centres**2).sum(axis=1) - 2 * vectors @ centres.T).argmin(axis=1))
        return np.concatenate(labels).astype(np.int16)

    def _embed(self, pool: Pool, documents: Ints, folder: Path) -> Vectors:
        if self.model is None:
            vectors = _token_weights(pool, documents) @ np.load(folder / "projection.npy")
        else:
            from data_interventions.text.models import embed

            texts = [document.text for document in read_documents(pool, documents)]
            vectors = embed(texts, self.model, self.revision)
        unit: Vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
        return unit


def _token_weights(pool: Pool, documents: Ints) -> Any:
    """A sparse row for each document: the logarithm of one more than each token's count."""
    from scipy.sparse import csr_array

    starts = pool.offsets[documents]
    lengths = np.minimum(pool.offsets[documents + 1] - starts, _TOKENS_READ)
    bounds = np.concatenate([[0], np.cumsum(lengths)])
    tokens = np.empty(bounds[-1], pool.dtype)
    pool.read(starts, lengths, tokens, bounds[:-1])
    shape = (len(documents), pool.vocab_size)
    # Converting to columns and back sorts each row in linear time.
    weights = csr_array((np.ones(len(tokens), np.float32), tokens, bounds), shape).tocsc()
    weights.sum_duplicates()
    return weights.tocsr().log1p()


def _latent_space(weights: Any) -> Vectors:
    """Latent semantic analysis: the projection from token weights, through TF-IDF, to topics."""
    from sklearn.preprocessing import normalize
    from sklearn.utils.extmath import randomized_svd

    documents, vocabulary = weights.shape
    rarity = np.log((1 + documents) / (1 + np.bincount(weights.indices, minlength=vocabulary)))
    matrix = normalize(weights.multiply(rarity.astype(np.float32)).tocsr())
    _, _, topics = randomized_svd(matrix, min(_DIMENSIONS, documents), n_iter=3, random_state=0)
    return np.ascontiguousarray(topics.T * rarity[:, None], np.float32)
