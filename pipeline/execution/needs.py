"""The memory and time that each stage will take, from the size of its work.

`docs/slurm.md` says where each rate comes from, and `perf/data_scale.py` measures those of data.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from data_interventions.operations import is_custom, is_users_class, parse_operation
from data_interventions.pool.estimate import PoolSize
from pipeline.config.launcher import AUTO, UNKNOWN_NEED, Need
from pipeline.config.run_table import Condition
from pipeline.config.study import Study
from pipeline.execution.estimate import measured_speed, run_costs
from pipeline.execution.graph import Node
from pipeline.stages.pool import tokens_available
from train.config import TrainingConfig
from train.cost import RunCost

_GB = 2**30
_MEMORY_MARGIN, _TIME_MARGIN = 1.25, 2
#: For starting Python, hashing, arrays worked on in blocks, and all else that does not grow.
_BASE_BYTES, _BASE_SECONDS = 4 * _GB, 900

#: Seconds of one core for a byte of text.
_TOKENISING, _SEARCHING, _MEASURING, _REWRITING = 101e-9, 23e-9, 6.5e-9, 200e-9
_SKETCHING, _HASHING = 15e-9, 2e-9
#: For each document and span; and for each document, in the search for near duplicates.
_SECONDS_AN_ENTRY, _SECONDS_A_SKETCH = 3e-6, 6e-6
#: Bytes of scratch disk, likewise. Where duplicates are rare, a sketch takes half of that.
_SCRATCH_AN_ENTRY, _SCRATCH_A_SKETCH = 100, 400
#: Bytes of memory for each document, or each span if those are more. Up to 16 are our own, and 8
#: keep in the page cache the one mapped column that is being read at random.
_BYTES_AN_ENTRY = 24
#: A user's class may hold a dozen whole arrays besides.
_CLASS_BYTES_AN_ENTRY = 120
_REWRITERS = ("replace_rare_words", "scramble", "teacher_rewrite")
#: Tokens in an item that `align` mixes in: of a generated benchmark, and of any other.
_GENERATED_ITEM, _ITEM = 10, 40
#: What a process sustains until a run has shown its speed: a third of an A100's peak in bf16.
_FLOPS_A_SECOND = 1e14
#: For a billion parameters and one checkpoint: its spectra on one core, and one benchmark on a GPU.
_SPECTRA_SECONDS, _SCORING_SECONDS = 300, 500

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
    work, needs = _Work(study, pool, run_costs(study)), {}
    for node in nodes:
        if found := work.of(node):
            gigabytes = _MEMORY_MARGIN * (_BASE_BYTES + found[0]) / _GB
            minutes = min(_TIME_MARGIN * (_BASE_SECONDS + found[1]) / 60, 10**9)
            needs[node.name] = Need(math.ceil(gigabytes), math.ceil(minutes))
    return needs


def largest_scratch(study: Study, nodes: Sequence[Node], pool: PoolSize | None) -> int:
    """The bytes of scratch files that the largest of these corpora takes while it is built."""
    names = {node.run.condition for node in nodes if node.stage == "corpus" and node.run}
    sizes = (_corpus_size(study, study.conditions[name], pool) for name in names if pool)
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


@dataclass
class _CorpusSize:
    documents: float
    spans: float
    #: Of one core, in work that is spread over the pool's shards.
    shared_seconds: float
    sketches: float = 0
    has_users_class: bool = False

    @property
    def scratch_bytes(self) -> float:
        entries = self.documents + self.spans
        return _SCRATCH_AN_ENTRY * entries + _SCRATCH_A_SKETCH * self.sketches


def _corpus_size(study: Study, condition: Condition, pool: PoolSize) -> _CorpusSize:
    """A corpus plans its bases and its control too, and each trunk of a branch with its bases."""
    size = _CorpusSize(pool.documents, 0, _MEASURING * pool.text_bytes)
    own = study.table.lineage(condition.name)
    control = study.table.lineage(condition.compare_to) if condition.compare_to else []
    _add_run(
        size, condition.training, own + [one for one in control if one not in own], study, pool
    )
    for trunk in study.table.trunks(condition.name):
        _add_run(size, trunk.training, study.table.lineage(trunk.name), study, pool)
    return size


def _add_run(
    size: _CorpusSize,
    training: TrainingConfig,
    recipes: Sequence[Condition],
    study: Study,
    pool: PoolSize,
) -> None:
    length = max(pool.tokens / max(pool.documents, 1), 1)
    rows = training.steps * training.batch_size * training.shuffle_rows
    size.spans += training.tokens / length + rows
    for recipe in recipes:
        tokens = training.tokens * (recipe.window[1] - recipe.window[0])
        inner = [
            one for step in recipe.data if step["op"] == "placebo" for one in step.get("of", ())
        ]
        for operation in (*recipe.data, *inner):
            if operation["op"] == "align":
                benchmark = study.benchmarks[operation["benchmark"]]
                item = _GENERATED_ITEM if benchmark.generator else _ITEM
                size.spans += operation["share"] * tokens / item
            elif operation["op"] in _REWRITERS or is_custom(operation["op"]):
                size.documents += tokens / length
                size.shared_seconds += _REWRITING * tokens * pool.text_bytes / max(pool.tokens, 1)
            elif operation.get("method") == "near":
                size.sketches = pool.documents
                size.shared_seconds += _SKETCHING * pool.text_bytes
            if is_custom(operation["op"]):
                size.has_users_class |= is_users_class(parse_operation(operation))
            if operation.get("model"):  # whose speed is unknown, so the job takes the longest
                size.shared_seconds = math.inf


@dataclass
class _Work:
    """Each method gives bytes on one node, and seconds."""

    study: Study
    pool: PoolSize | None
    costs: dict[str, RunCost]
    _speeds: dict[int, float | None] = field(default_factory=dict)

    def of(self, node: Node) -> tuple[float, float] | None:
        if node.stage in ("pool", "overlap"):
            return self._whole_pool(node.stage, self.pool) if self.pool else None
        condition = self.study.conditions.get(node.run.condition) if node.run else None
        if condition is None:
            return None
        if node.stage == "corpus":
            return self._corpus(condition, self.pool) if self.pool else None
        cost = self.costs[condition.name]
        if node.stage == "train":
            return self._training(cost)
        billions = cost.parameters / 1e9 * len(condition.training.checkpoint_steps)
        if node.stage == "spectra":
            return self._cpus("spectra") * _GB, _SPECTRA_SECONDS * billions / self._cpus("spectra")
        if node.stage == "evaluate":
            seconds = _SCORING_SECONDS * billions * len(self.study.benchmarks)
            return 8 * _GB + 8 * cost.parameters, seconds
        return None

    def _whole_pool(self, stage: str, pool: PoolSize) -> tuple[float, float]:
        if stage == "overlap":
            return self._workers_bytes, _SEARCHING * pool.text_bytes / self._workers
        sample = min(self.study.pool.tokenizer.sample_mb * 1e6, pool.text_bytes)
        memory = max(self._workers_bytes, 10 * sample, _BYTES_AN_ENTRY * pool.documents)
        seconds = (_TOKENISING / self._workers + _HASHING) * pool.text_bytes
        return memory, seconds + _SECONDS_AN_ENTRY * pool.documents

    def _corpus(self, condition: Condition, pool: PoolSize) -> tuple[float, float]:
        size = _corpus_size(self.study, condition, pool)
        rate = _CLASS_BYTES_AN_ENTRY if size.has_users_class else _BYTES_AN_ENTRY
        whole = rate * max(size.documents, size.spans)
        alone = (
            _SECONDS_AN_ENTRY * (size.documents + size.spans) + _SECONDS_A_SKETCH * size.sketches
        )
        return self._workers_bytes + whole, size.shared_seconds / self._workers + alone

    def _training(self, cost: RunCost) -> tuple[float, float]:
        """Each process builds the whole model, and the first gathers all state to save it."""
        launcher, flops = self.study.launcher, cost.flops // cost.tokens
        if flops not in self._speeds:
            self._speeds[flops] = measured_speed(self.study, [cost])
        speed = self._speeds[flops] or launcher.world_size * _FLOPS_A_SECOND / flops
        memory = launcher.processes * (6 * _GB + 8 * cost.parameters) + 16 * cost.parameters
        return memory, cost.seconds(speed)

    def _cpus(self, stage: str) -> int:
        return self.study.launcher.slurm.resources(stage).cpus or 1

    @property
    def _workers(self) -> int:
        return self.study.launcher.slurm.array_tasks or self._cpus("pool")

    @property
    def _workers_bytes(self) -> float:
        """A worker took 0.9 GB on shards of 32 MB."""
        return self._cpus("pool") * (0.5 * _GB + 12e6 * self.study.pool.shard_mb)
