"""The pools that a corpus may draw on, and what is known of their documents."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from data_interventions import arrays
from data_interventions.arrays import Ints
from data_interventions.corpus.draw import Draw
from data_interventions.corpus.stream import ConcatenatedPools
from data_interventions.execution import ExecutionContext
from data_interventions.pool.store import Pool, shard_name
from data_interventions.pool.twins import stored_ids
from data_interventions.workers import Executor, run_tasks
from shadows_core.code import code_fingerprint
from shadows_core.fingerprint import fingerprint

#: Gives one value, or one row, for each document of a pool's shard. It must pickle.
Measure = Callable[[Pool, int], NDArray[Any]]


@dataclass(frozen=True)
class Supply:
    """What a run with a target may read of a domain."""

    #: The tokens that the real run has.
    size: float
    #: The run's subset as a part of the pool's text, and in documents of the usual length.
    part: float
    documents: float

    @property
    def is_sample(self) -> bool:
        """Whether the pool has less than the subset should, beyond rounding."""
        return self.part > 1.01


class PoolRegistry:
    """Documents are numbered through the main pool, and then through each pool added."""

    def __init__(self, main: Pool, execution: ExecutionContext) -> None:
        self.main, self.execution = main, execution
        self.pools, self.firsts, self.size = [main], [0], main.documents
        #: Each domain's source and name.
        self.domain_names = list(main.domains)
        #: Gives documents their clusters, once an operation has used some.
        self.clusters: Callable[[Ints], NDArray[Any]] | None = None
        #: By position in `domain_names`, once a target has shrunk the domain's pool.
        self.supplies: dict[int, Supply] = {}
        self._first_domains = [0]
        self._domains = {main: main.column("domains")}
        self._originals: dict[Pool, Ints] = {}

    @property
    def dataset(self) -> ConcatenatedPools:
        return ConcatenatedPools(tuple(self.pools), tuple(self.firsts))

    def add(self, pool: Pool, originals: Ints | None = None) -> Draw:
        """All of a pool's documents. For rewritten text, `originals` says what each replaces."""
        known = [held.folder for held in self.pools]
        if pool.folder not in known:
            known.append(pool.folder)
            self._first_domains.append(len(self.domain_names))
            if originals is None:
                self._domains[pool] = _plus(pool.column("domains"), len(self.domain_names))
                self.domain_names += pool.domains
            else:
                self._domains[pool] = self.domains(originals)
                self._originals[pool] = self.unwritten(originals)
            self.pools.append(pool)
            self.firsts.append(self.size)
            self.size += pool.documents
        first = self.firsts[known.index(pool.folder)]
        return Draw(_numbers(pool, first), pool.lengths)

    def start_of(self, pool: Pool) -> tuple[int, int]:
        """The numbers of the first document and the first domain of a pool that has been added."""
        place = [held.folder for held in self.pools].index(pool.folder)
        return self.firsts[place], self._first_domains[place]

    def domains(self, documents: Ints) -> NDArray[np.int32]:
        """Positions in `domain_names`."""
        return self.dataset.gather(documents, self._domains.__getitem__)

    def lengths(self, documents: Ints) -> NDArray[np.int32]:
        return self.dataset.gather(documents, lambda pool: pool.lengths)

    def hashes(self, documents: Ints) -> NDArray[np.uint64]:
        return self.dataset.gather(documents, lambda pool: pool.column("hashes"))

    def copies(self, documents: Ints) -> Ints:
        """The first document of the same pool with the same text."""
        if all(p.manifest["different_documents"] == p.documents for p in self.pools):
            return documents
        return self.dataset.gather(documents, self._first_copies)

    def originals(self, documents: Ints) -> Ints:
        """Like `copies`, but for rewritten text the document that it came from."""
        return self.copies(self.unwritten(documents))

    def records(self, documents: Ints) -> Ints:
        """Equal for documents that were cut from one record."""
        return self.dataset.gather(
            self.unwritten(documents),
            lambda pool: _plus(pool.column("records"), self.pools.index(pool) << 48),
        )

    def ids(self, pool: Pool) -> NDArray[np.void]:
        """The `IDS` of each document of any pool."""
        key = ["ids", pool.manifest.get("sources"), code_fingerprint(stored_ids.__module__)]
        return arrays.collect(map(np.load, self.measure_shards(pool, key, stored_ids)))

    def measure(
        self, documents: Ints, key: Any, measure: Measure, executor: Executor | None = None
    ) -> NDArray[Any]:
        """A measure of each document. It is taken once a pool, and kept under `key`."""

        def column(pool: Pool) -> NDArray[Any]:
            return arrays.collect(map(np.load, self.measure_shards(pool, key, measure, executor)))

        return self.dataset.gather(documents, column)

    def measure_shards(
        self, pool: Pool, key: Any, measure: Measure, executor: Executor | None = None
    ) -> list[Path]:
        """The `.npy` file of each shard's values, for rows too wide to be put in order."""
        folder = self.execution.cache / "measures" / fingerprint([key, pool.described])
        tasks = {folder / shard_name(s): partial(_save, measure, pool, s) for s in pool.shards}
        run_tasks("Measuring documents", tasks, executor or self.execution.executor)
        return [place / "values.npy" for place in tasks]

    def unwritten(self, documents: Ints) -> Ints:
        """Each document itself or, for rewritten text, the one that it came from."""
        return self.dataset.gather(documents, self._unwritten) if self._originals else documents

    def _unwritten(self, pool: Pool) -> Ints:
        first = self.firsts[self.pools.index(pool)]
        if pool in self._originals:
            return self._originals[pool]
        return _numbers(pool, first)

    def _first_copies(self, pool: Pool) -> Ints:
        return _plus(pool.column("first_copies"), self.firsts[self.pools.index(pool)])


def _numbers(pool: Pool, first: int) -> Ints:
    return arrays.collect(arrays.positions(first, first + pool.documents))


def _plus(column: NDArray[Any], offset: int) -> NDArray[Any]:
    return arrays.blockwise(lambda block: block + offset, column) if offset else column


def _save(measure: Measure, pool: Pool, shard: int, folder: Path) -> None:
    np.save(folder / "values.npy", measure(pool, shard))
