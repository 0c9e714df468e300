"""How much work the data stages have. `perf/data_scale.py` measures the rates."""

from collections.abc import Sequence
from dataclasses import dataclass

from data_interventions.operations import is_custom, is_users_class, parse_operation
from data_interventions.pool.estimate import PoolSize
from pipeline.config.runs.table import Condition
from pipeline.config.study import Study
from train.config import TrainingConfig

#: Seconds of one core for a byte of text.
_TOKENISING, _SEARCHING, _MEASURING, _REWRITING = 101e-9, 23e-9, 6.5e-9, 200e-9
_SKETCHING, _HASHING = 15e-9, 2e-9
#: For each document and span; and for each document, in the search for near duplicates.
_SECONDS_AN_ENTRY, _SECONDS_A_SKETCH = 3e-6, 6e-6
#: Bytes of scratch disk, likewise. Where duplicates are rare, a sketch takes half of that.
_SCRATCH_AN_ENTRY, _SCRATCH_A_SKETCH = 100, 400
_REWRITERS = ("replace_rare_words", "scramble", "teacher_rewrite")
#: Tokens in an item that `align` mixes in: of a generated benchmark, and of any other.
_GENERATED_ITEM, _ITEM = 10, 40


def pool_seconds(pool: PoolSize, workers: int) -> float:
    return (_TOKENISING / workers + _HASHING) * pool.text_bytes + _SECONDS_AN_ENTRY * pool.documents


def overlap_seconds(pool: PoolSize, workers: int) -> float:
    return _SEARCHING * pool.text_bytes / workers


@dataclass
class CorpusSize:
    documents: float
    spans: float
    #: Of one core, in work that is spread over the pool's shards.
    shared_seconds: float
    sketches: float = 0
    has_users_class: bool = False
    #: Whose speed is unknown.
    runs_a_model: bool = False

    @property
    def scratch_bytes(self) -> float:
        entries = self.documents + self.spans
        return _SCRATCH_AN_ENTRY * entries + _SCRATCH_A_SKETCH * self.sketches

    def seconds(self, workers: int) -> float:
        alone = _SECONDS_AN_ENTRY * (self.documents + self.spans)
        return self.shared_seconds / workers + alone + _SECONDS_A_SKETCH * self.sketches


def corpus_size(study: Study, condition: Condition, pool: PoolSize) -> CorpusSize:
    """A corpus plans its bases and its control too, and each trunk of a branch with its bases."""
    size = CorpusSize(pool.documents, 0, _MEASURING * pool.text_bytes)
    own = study.table.lineage(condition.name)
    control = study.table.lineage(condition.compare_to) if condition.compare_to else []
    _add_run(
        size, condition.training, own + [one for one in control if one not in own], study, pool
    )
    for trunk in study.table.trunks(condition.name):
        _add_run(size, trunk.training, study.table.lineage(trunk.name), study, pool)
    return size


def _add_run(
    size: CorpusSize,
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
            size.runs_a_model |= bool(operation.get("model"))
