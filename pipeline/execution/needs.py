"""The memory and time that each stage asks Slurm for. `docs/slurm.md` has the rates."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

from data_interventions.pool.estimate import PoolSize
from pipeline.config.launcher import AUTO, UNKNOWN_NEED, Need
from pipeline.config.study import Study
from pipeline.execution.data_work import corpus_size
from pipeline.execution.estimate import Estimator
from pipeline.execution.graph import Node
from pipeline.stages.pool import tokens_available

_GB = 2**30
_MEMORY_MARGIN, _TIME_MARGIN = 1.25, 2
#: For starting Python, hashing, arrays worked on in blocks, and all else that does not grow.
_BASE_BYTES, _BASE_SECONDS = 4 * _GB, 900

#: Bytes of memory for each document, or each span if those are more. Up to 16 are our own, and 8
#: keep in the page cache the one mapped column that is being read at random.
_BYTES_AN_ENTRY = 24
#: A user's class may hold a dozen whole arrays besides.
_CLASS_BYTES_AN_ENTRY = 120

_UNITS = {"K": 2**10, "M": 2**20, "": 2**20, "G": 2**30, "T": 2**40}


def needs_of_jobs(study: Study, nodes: Sequence[Node]) -> dict[str, Need]:
    """By stage. Nothing is worked out unless a stage's time or memory is `auto`."""
    asked = (study.launcher.slurm.resources(stage) for stage in {node.stage for node in nodes})
    needs = {node.name: UNKNOWN_NEED for node in nodes}
    if any(AUTO in (resources.time, resources.memory) for resources in asked):
        needs |= estimate_needs(study, nodes, tokens_available(study).size)
    return needs


def estimate_needs(study: Study, nodes: Sequence[Node], pool: PoolSize | None) -> dict[str, Need]:
    """Of those stages whose work grows with the text or the model, and has a known size."""
    estimator, needs = Estimator(study, nodes, pool, local=False, cautious=True), {}
    for node in nodes:
        if found := _memory(estimator, node):
            gigabytes = _MEMORY_MARGIN * (_BASE_BYTES + found) / _GB
            seconds = math.inf if estimator.is_unknown(node) else estimator.seconds(node.name)
            minutes = min(_TIME_MARGIN * (_BASE_SECONDS + seconds) / 60, 10**9)
            needs[node.name] = Need(math.ceil(gigabytes), math.ceil(minutes))
    return needs


def largest_scratch(study: Study, nodes: Sequence[Node], pool: PoolSize | None) -> int:
    """The bytes of scratch files that the largest of these corpora takes while it is built."""
    names = {node.run.condition for node in nodes if node.stage == "corpus" and node.run}
    sizes = (corpus_size(study, study.conditions[name], pool) for name in names if pool)
    return round(max((size.scratch_bytes for size in sizes), default=0))


def too_little_memory(study: Study, needs: Mapping[str, Need]) -> Iterator[str]:
    """A warning for the largest stage of each kind that is given less than it needs."""
    short = {}
    for name in sorted(needs, key=lambda name: needs[name].gigabytes):
        stage = name.partition("@")[0]
        memory = study.launcher.slurm.resources(stage).memory or ""
        given = re.fullmatch(r"([1-9]\d*)([KMGT]?)B?", memory.upper())
        if (
            given
            and int(given[1]) * _UNITS[given[2]] < needs[name].gigabytes * _GB / _MEMORY_MARGIN
        ):
            short[stage] = (
                f"Warning: {name} needs about {needs[name].gigabytes:,} GB, and launcher.slurm "
                f"gives it {memory}. Raise its memory, or set that to auto."
            )
    return iter(short.values())


def _memory(estimator: Estimator, node: Node) -> float | None:
    """The bytes that a stage takes on one node."""
    study, pool = estimator.study, estimator.pool
    cpus = study.launcher.slurm.resources(node.stage).cpus or 1
    workers = cpus * (0.5 * _GB + 12e6 * study.pool.shard_mb)  # 0.9 GB each on shards of 32 MB
    if pool and node.stage == "overlap":
        return workers
    if pool and node.stage == "pool":
        sample = min(study.pool.tokenizer.sample_mb * 1e6, pool.text_bytes)
        return max(workers, 10 * sample, _BYTES_AN_ENTRY * pool.documents)
    if not node.run or not (condition := study.conditions.get(node.run.condition)):
        return None
    if pool and node.stage == "corpus":
        size = corpus_size(study, condition, pool)
        rate = _CLASS_BYTES_AN_ENTRY if size.has_users_class else _BYTES_AN_ENTRY
        return workers + rate * max(size.documents, size.spans)
    parameters = estimator.sizes[condition.name].parameters
    return {
        # Each process builds the whole model, and the first gathers all state to save it.
        "train": study.launcher.processes * (6 * _GB + 8 * parameters) + 16 * parameters,
        "spectra": cpus * _GB,
        "evaluate": 8 * _GB + 8 * parameters,
    }.get(node.stage)
