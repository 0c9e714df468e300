"""The benchmarks that have `every`, as a probe for the trainer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from diagnostics.benchmarks.item_scores import COLUMNS, table_rows
from diagnostics.benchmarks.preparation import source_fingerprint
from pipeline.layout import Layout
from shadows_core.errors import InputError
from shadows_core.fingerprint import fingerprint
from train.plan import Rows

if TYPE_CHECKING:
    from pipeline.config.study import Study


@dataclass(frozen=True)
class Scheduled:
    every: int
    #: The fingerprint of the benchmark's settings and files.
    benchmark: str


def scheduled(study: "Study") -> dict[str, Scheduled]:
    found = {}
    for name, config in study.benchmarks.items():
        if not config.every:
            continue
        if (key := f"benchmarks.{name}") not in study.memo:
            if config.every > (steps := max(c.training.steps for c in study.conditions.values())):
                raise InputError(
                    f"{key}.every is {config.every:,}, but no run has over {steps:,} steps. "
                    "Lower it."
                )
            source = source_fingerprint(config, study.root)
            study.memo[key] = fingerprint([config.unlabelled, source])
        found[name] = Scheduled(config.every, study.memo[key])
    return found


@dataclass(frozen=True)
class BenchmarkProbe:
    layout: Layout
    every: dict[str, int]
    fingerprint: str

    @property
    def columns(self) -> Mapping[str, tuple[str, ...]]:
        return COLUMNS

    def is_due(self, step: int) -> bool:
        return bool(self._due(step))

    def open(self, checkpoint: Path, device: str) -> Callable[[int, Mapping[str, Any]], Rows]:
        from diagnostics.benchmarks.evaluation import Scorer
        from diagnostics.weights.checkpoint import open_checkpoint

        folders = {name: self.layout.tasks / name for name in self.every}
        scorer, first = Scorer(folders, self.layout.root, device), open_checkpoint(checkpoint)
        # Now, so that nothing is built between steps, where it might draw random numbers.
        for benchmark in scorer.benchmarks.values():
            benchmark.scorer(scorer.encoder(first, benchmark.frozen.config.context))
        for precision in {each.frozen.config.precision for each in scorer.benchmarks.values()}:
            with scorer.model.holding(first, precision):
                pass
        return lambda step, weights: table_rows(scorer.results(first, self._due(step), weights))

    def _due(self, step: int) -> list[str]:
        return [name for name, every in sorted(self.every.items()) if step % every == 0]


def benchmark_probe(scored: Mapping[str, Scheduled], layout: Layout) -> BenchmarkProbe | None:
    if not scored:
        return None
    if not layout.tasks.is_dir():
        raise InputError(f"{layout.tasks} is missing. Run `dvc repro tasks`, or `dvc pull`.")
    # Held-out text that the pool does not have has no folder.
    every = {name: one.every for name, one in scored.items() if (layout.tasks / name).exists()}
    return BenchmarkProbe(layout, every, fingerprint(scored))
