"""What a study's stages will cost, in tokens, FLOPs, disk and time.

A stage's time is worked out from the size of its work and the speed of the machine, and then
corrected by how long the study's finished stages of that kind took. `perf/plan_time.py` checks it.
"""

import shutil
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import Any

from data_interventions.pool.estimate import PoolSize
from diagnostics.benchmarks.config import BenchmarkConfig
from pipeline.config.runs.forks import kept_steps, leaders
from pipeline.config.runs.table import Condition
from pipeline.config.study import Study
from pipeline.execution.data_work import corpus_size, overlap_seconds, pool_seconds
from pipeline.execution.graph import Node
from pipeline.execution.machine import Machine, is_small
from pipeline.execution.probe import Shape, probe, slowness
from pipeline.execution.timetable import (
    OF_A_RUN,
    Progress,
    Timetable,
    corrections,
    kind_of,
    timings,
)
from pipeline.layout import Run
from pipeline.stages.pool import tokens_available
from shadows_core.errors import InputError
from shadows_core.fingerprint import fingerprint
from shadows_core.formats import RUN
from shadows_core.hub import model_folder
from shadows_core.schema import plain
from train.config import ModelConfig
from train.cost import ModelSize, model_size, run_cost

#: The seconds of a stage that has next to no work, on a machine whose `slowness` is 1.
_OVERHEAD = {
    **{"pool": 1.8, "tasks": 0.3, "overlap": 0.2, "instructions": 0.3, "compare": 0.6},
    **{"corpus": 0.2, "train": 0.4, "spectra": 0.1, "evaluate": 0.1, "report": 2.5},
}
#: For importing libraries, once a kind of stage here. Most of torch's is done beside the pool.
_IMPORTS = {"corpus": 0.5, "train": 1.5, "spectra": 0.5, "evaluate": 0.5}
#: Seconds, likewise, for each of a kind of work. A cluster's job starts cold.
_A_SUBMISSION, _A_JOB, _A_RUN_COMPARED, _A_CONDITION_DRAWN = 2.0, 8.0, 0.1, 0.18
_A_STEP, _A_CHECKPOINT, _A_MATRIX, _A_BENCHMARK, _AN_EXAMPLE = 4e-4, 0.03, 1.7e-3, 3e-3, 4e-5
#: A spectrum's is for each parameter, times the model's width.
_A_BYTE_LEARNT, _A_PARAMETER_SAVED, _A_SPECTRUM = 1.2e-7, 8e-9, 1.2e-10
#: Until something is measured: a third of an A100's peak in bf16, and a core of a server.
_FLOPS_A_GPU, _FLOPS_A_CORE = 1e14, 4e10
#: A GPU scores in float32, at this share of its speed in training; and no step is shorter than so.
_SCORING_ON_A_GPU, _LEAST_GPU_STEP = 0.15, 0.01
#: Of a benchmark whose items have not been read: how many, and the tokens of one with its choices.
_ITEMS, _TOKENS_AN_ITEM, _TOKENS_A_SHORT_ITEM, _BYTES_A_TOKEN = 2000, 150, 30, 3
_INSTRUCTION_BENCHMARKS = 12
#: Its items where a job must not run out of time, and the tokens of a generated answer.
_MANY_ITEMS, _TOKENS_AN_ANSWER = 5000, 256
#: A GPU generates a token in the time in which it reads so many; a CPU, about one.
_READ_FOR_ONE_GENERATED = 4


@dataclass(frozen=True)
class Estimate:
    """Of the runs that would be trained."""

    runs: int
    #: How many different models they have, and the parameters of the largest.
    sizes: int
    parameters: int
    #: The largest budget of one run, which the source must cover.
    tokens_a_run: int
    tokens: int
    flops: int
    checkpoint_bytes: int
    #: For each run in progress.
    resume_bytes: int
    #: What shared prefixes have taken off `tokens`.
    tokens_saved: int = 0
    #: Of the states that these runs keep for others.
    kept_bytes: int = 0


def model_sizes(study: Study) -> dict[str, ModelSize]:
    """By condition. A vision encoder is left out: by default it adds a tenth to the smallest."""
    found: dict[str, ModelSize] = {}
    for name, condition in study.conditions.items():
        length = condition.training.sequence_length
        if (shape := f"size {fingerprint([condition.model, length])}") not in study.derived:
            study.derived[shape] = _size(study, condition.model, length)
        found[name] = study.derived[shape]
    return found


def _size(study: Study, model: ModelConfig, sequence_length: int) -> ModelSize:
    tokenizer = study.pool.tokenizer
    vocabulary, start = tokenizer.vocab_size, None
    if model.pretrained:
        start = model_folder(model.pretrained, model.revision, ["config.json"])
    elif tokenizer.name:
        from data_interventions.pool.tokenizer import released_tokenizer

        vocabulary = len(released_tokenizer(tokenizer.name, tokenizer.revision))
    return model_size(model, vocabulary, sequence_length, start)


def _shared_steps(study: Study, runs: Collection[Run]) -> dict[Run, int]:
    """For those of these runs that take a prefix from another, the step at which they begin."""
    sharing = leaders(study.table, runs) if study.launcher.share_prefix else {}
    return {run: step for run, (_, step) in sharing.items()}


def estimate(study: Study, to_train: Collection[Run]) -> Estimate:
    sizes, runs = model_sizes(study), set(to_train)
    costs = {name: run_cost(sizes[name], one.training) for name, one in study.conditions.items()}
    spent, saved = [costs[run.condition] for run in to_train], dict.fromkeys(runs, 0)
    # A state is kept once, whichever of the runs that are alike up to there keeps it.
    kept = kept_steps(study.table, study.launcher.share_prefix)
    states = {(run, step) for run, steps in kept.items() for step in steps}
    for run, step in _shared_steps(study, runs).items():
        condition = study.conditions[run.condition]
        step_tokens = condition.training.tokens // condition.training.steps
        saved[run] = (step - condition.first_step) * step_tokens
        states -= {(run, earlier) for earlier in kept.get(run, ()) if earlier <= step}
    trained = [(costs[run.condition], costs[run.condition].tokens - saved[run]) for run in runs]
    return Estimate(
        runs=len(spent),
        sizes=len({cost.parameters for cost in spent}),
        parameters=max(cost.parameters for cost in spent or costs.values()),
        tokens_a_run=max(
            c.tokens for name, c in costs.items() if study.conditions[name].reads == "tokens"
        ),
        tokens=sum(tokens for _, tokens in trained),
        flops=sum(cost.flops // cost.tokens * tokens for cost, tokens in trained),
        checkpoint_bytes=sum(cost.checkpoint_bytes for cost in spent),
        resume_bytes=max((cost.resume_bytes for cost in spent), default=0),
        tokens_saved=sum(saved.values()),
        kept_bytes=sum(costs[run.condition].state_bytes for run, _ in states if run in runs),
    )


def timetable(study: Study, due: Sequence[Node], local: bool, jobs: int | None = None) -> Timetable:
    """Of a submission. What cannot be looked up is left for its stage to complain of."""
    with suppress(InputError, OSError):
        return Estimator(study, due, tokens_available(study).size, local, jobs).timetable()
    return Timetable({}, {}, jobs)


def price_of_runs(study: Study) -> dict[str, float]:
    """By condition of a finished study, the seconds of one more run; none if it cannot be read."""
    with suppress(InputError, OSError):
        pool = tokens_available(study).size
        return Estimator(study, [], pool, not is_for_slurm(study)).seconds_a_run()
    return {}


def is_for_slurm(study: Study) -> bool:
    """Whether its settings are a cluster's, unless this is a machine with GPUs and no Slurm."""
    asked = study.launcher.slurm.resources("train")
    is_set = asked.gpus or asked.partition or asked.account or asked.qos
    can_go_there = shutil.which("sbatch") or (asked.gpus and not Machine.this().gpus)
    return study.launcher.nodes > 1 or bool(is_set and can_go_there)


class Estimator:
    """The seconds of a study's stages, here or on Slurm. All but those `due` have finished.

    For a job's time limit it is `cautious`, and takes what is not known to be large.
    """

    def __init__(
        self,
        study: Study,
        due: Sequence[Node],
        pool: PoolSize | None,
        local: bool,
        jobs: int | None = None,
        tokens_per_second: float | None = None,
        cautious: bool = False,
    ) -> None:
        self.study, self.due, self.pool, self.local = study, due, pool, local
        self.sizes, self._stated = model_sizes(study), tokens_per_second
        # A login node says nothing of the nodes that jobs get.
        self._cautious, self._slowness = cautious, slowness() if local else 1
        self._machine, launcher = Machine.this(), study.launcher
        self._to_train = {node.run for node in due if node.stage == "train" and node.run}
        self.conditions_to_train = sorted({run.condition for run in self._to_train})
        self._on_gpus = self._has_gpus("train")
        self.at_once = launcher.slurm.max_jobs
        if local:
            are_small = all(is_small(vars(one.model)) for one in study.conditions.values())
            self.at_once = jobs or self._machine.default_jobs(launcher, are_small)
        self._speeds: dict[str, tuple[float, str]] = {}

    def probe(self) -> None:
        """Time the training for which no finished run has shown a speed, if it is to run here."""
        if self.local and not self._on_gpus and not self._stated:
            conditions = map(self.study.conditions.__getitem__, self.conditions_to_train)
            probe(self._shape(one) for one in conditions if not self._measured(one))

    def timetable(self, untrained: Collection[Run] = ()) -> Timetable:
        """`untrained` are due, but equal finished runs."""
        seconds = {node.name: self.seconds(node.name) for node in self.due}
        for run in untrained:
            seconds[f"train@{run}"] -= self._training(run)
        for name in self._first_of_their_kinds(seconds):
            seconds[name] += _IMPORTS[kind_of(name)] * self._slowness
        for name in list(seconds)[:1]:
            seconds[name] += _A_SUBMISSION * self._slowness
        launcher, on_gpus = self.study.launcher, None
        if self.local and self._on_gpus:
            on_gpus = max(1, len(self._machine.gpus) // launcher.processes) * launcher.runs_per_gpu
        after = {node.name: list(node.upstream) for node in self.due}
        steps = {f"train@{run}": self._steps_left(run) for run in sorted(self._to_train)}
        return Timetable(seconds, after, self.at_once, on_gpus, not self.local, steps)

    def seconds(self, stage: str) -> float:
        """On the clock, once it has started. A run of a seed that the study lacks will do."""
        kind, run = kind_of(stage), Run.of_stage(stage)
        training = self._training(run) if run and kind == "train" else 0
        factor = max(self._corrections.get(kind, 1), 1 if self._cautious else 0)
        return training + self._besides_steps(stage) * factor

    def seconds_a_run(self) -> dict[str, float]:
        """By condition, for all the stages of one more run, one after another."""
        return {
            name: sum(self.seconds(f"{kind}@{Run(name, max(one.seeds) + 1)}") for kind in OF_A_RUN)
            for name, one in self.study.conditions.items()
        }

    def is_unknown(self, node: Node) -> bool:
        """Whether the stage has work whose size is not known, and so is not in its seconds."""
        if node.stage in ("pool", "overlap"):
            return not self.pool
        condition = self.study.conditions.get(node.run.condition) if node.run else None
        if node.stage != "corpus" or not condition:
            return False
        return not self.pool or corpus_size(self.study, condition, self.pool).runs_a_model

    def speed(self, condition: Condition) -> tuple[float, str]:
        """The tokens that a run trains on in a second, and how that is known."""
        if condition.name not in self._speeds:
            self._speeds[condition.name] = self._speed(condition)
        return self._speeds[condition.name]

    def _speed(self, condition: Condition) -> tuple[float, str]:
        flops, training = self._flops_a_token(condition), condition.training
        if self._stated:
            return self._stated, "stated"
        if measured := self._measured(condition):
            return measured, "measured"
        processes = self.study.launcher.world_size
        shape = self._shape(condition) if self.local and not self._on_gpus else None
        if shape and (probed := shape.flops_a_second(training)):
            return probed * (processes if shape.threads == 1 else 1) / flops, "probed"
        if timed := [r for r in self.finished.values() if _is_timed(r, processes)]:
            nearest = min(timed, key=lambda record: abs(record["flops_per_token"] - flops))
            return nearest["tokens_per_second"] * nearest["flops_per_token"] / flops, "extrapolated"
        if not self._on_gpus:
            return _FLOPS_A_CORE * self._cores("train", condition) / flops, "assumed"
        most = training.tokens / training.steps / _LEAST_GPU_STEP
        return min(processes * _FLOPS_A_GPU / flops, most), "assumed"

    @cached_property
    def finished(self) -> dict[Run, dict[str, Any]]:
        """The records of the runs that are not due, and were trained at their present size."""

        def is_current(run: Run, record: dict[str, Any]) -> bool:
            condition, settings = self.study.conditions[run.condition], record["settings"]
            sizes = ("steps", "batch_size", "sequence_length")
            return settings["model"] == plain(condition.model) and all(
                settings["training"][key] == getattr(condition.training, key) for key in sizes
            )

        left = {run: one for run, one in self._records.items() if run not in self._to_train}
        return {run: record for run, record in left.items() if is_current(run, record)}

    @cached_property
    def _records(self) -> dict[Run, dict[str, Any]]:
        paths = {run: self.study.layout.run(run) / "run.json" for run in self.study.runs}
        found = {run: RUN.read_if_valid(path, "seconds", "settings") for run, path in paths.items()}
        return {run: record for run, record in found.items() if record}

    @cached_property
    def _rates(self) -> dict[tuple[Any, ...], float]:
        """A run that is outdated shows its speed too, as long as its steps were of this kind."""
        rates = defaultdict[tuple[Any, ...], list[float]](list)
        for record in self._records.values():
            if _is_timed(record, self.study.launcher.world_size):
                own = record["settings"]["training"]
                steps = own["batch_size"], own["precision"], own.get("optimizer", "adamw")
                rates[record["flops_per_token"], *steps].append(record["tokens_per_second"])
        return {key: median(own) for key, own in rates.items()}

    def _measured(self, condition: Condition) -> float | None:
        own = condition.training
        key = self._flops_a_token(condition), own.batch_size, own.precision, own.optimizer
        return self._rates.get(key)

    @cached_property
    def _shared(self) -> dict[Run, int]:
        return _shared_steps(self.study, self._to_train)

    def _training(self, run: Run) -> float:
        if not (steps := self._steps_left(run)):
            return 0
        condition = self.study.conditions[run.condition]
        share = steps / condition.training.steps
        return share * condition.training.tokens / self.speed(condition)[0]

    def _steps_left(self, run: Run) -> int:
        """Those that it takes itself, and has not saved yet."""
        if not (condition := self.study.conditions.get(run.condition)):
            return 0
        step, training = self._shared.get(run, condition.first_step), condition.training
        begun = Progress.read(self.study.layout, f"train@{run}")
        if begun and begun.step < begun.steps == condition.last_step:
            step = max(step, begun.step - begun.step % training.save_every)
        return condition.last_step - step

    @cached_property
    def _corrections(self) -> dict[str, float]:
        """What a stage that is due took before says nothing: its work may have been any other."""
        due = {node.name for node in self.due}
        names = [f"{kind}@{run}" for kind in OF_A_RUN for run in self.finished]
        timed = timings(self.study.layout, (name for name in names if name not in due))
        taken = {name: timing.seconds for name, timing in timed.items()}
        for run, record in self.finished.items():
            # One that was resumed, or only put back, was timed for a part of its steps.
            if (seconds := taken.pop(f"train@{run}", 0)) > record["seconds"]:
                taken[f"train@{run}"] = seconds - record["seconds"]
        expected = {name: self._besides_steps(name) for name in taken}
        for name in self._first_of_their_kinds(taken):
            expected[name] += _IMPORTS[kind_of(name)] * self._slowness
        # A rerun can show only that the work takes longer than expected.
        taken = {n: s for n, s in taken.items() if not timed[n].is_rerun or s > expected[n]}
        return corrections(expected, taken)

    def _first_of_their_kinds(self, stages: Collection[str]) -> list[str]:
        """Those that wait here while their libraries are imported."""
        of_kinds = ([name for name in stages if kind_of(name) == kind] for kind in _IMPORTS)
        return [name for names in of_kinds for name in names[: self.at_once] if self.local]

    def _besides_steps(self, stage: str) -> float:
        """All of a stage but the steps of training, before any correction."""
        kind, run = kind_of(stage), Run.of_stage(stage)
        seconds = _OVERHEAD.get(kind, 0) + (0 if self.local else _A_JOB)
        if not run or not (condition := self.study.conditions.get(run.condition)):
            return (seconds + self._work_of_the_study(kind)) * self._slowness
        size, training = self.sizes[condition.name], condition.training
        checkpoints, cores = len(training.checkpoint_steps), self._cores(kind, condition)
        scoring = 0.0
        if kind == "corpus" and self.pool:
            seconds += corpus_size(self.study, condition, self.pool).seconds(cores)
        elif kind == "train":
            saved = checkpoints + 3 * (training.steps // training.save_every)
            seconds += _A_STEP * training.steps
            seconds += saved * (_A_CHECKPOINT + _A_PARAMETER_SAVED * size.parameters)
            every = [(one, one.every) for one in self.study.benchmarks.values() if one.every]
            tokens = sum(self._scored(kind, one) * training.steps / steps for one, steps in every)
            scoring = self._scoring(kind, condition, tokens * (condition.reads == "tokens"))
        elif kind == "spectra":
            eigenvalues = _A_SPECTRUM * size.parameters * size.hidden_size / cores
            seconds += checkpoints * (_A_MATRIX * 7 * size.layers + eigenvalues)
        elif kind == "evaluate":
            tokens = sum(self._scored(kind, one) for one in self.study.benchmarks.values())
            benchmarks = len(self.study.benchmarks)
            if condition.reads == "examples":
                benchmarks += _INSTRUCTION_BENCHMARKS
                items = _INSTRUCTION_BENCHMARKS * self.study.instructions.test_items
                tokens += 2 * items * _TOKENS_A_SHORT_ITEM  # scored, and then generated
            loading = _A_BENCHMARK * benchmarks + _A_PARAMETER_SAVED * size.parameters
            seconds += checkpoints * loading
            scoring = self._scoring(kind, condition, checkpoints * tokens)
        return seconds * self._slowness + scoring

    def _scored(self, kind: str, benchmark: BenchmarkConfig) -> float:
        """The work of one checkpoint, in tokens that are read."""
        if benchmark.heldout == "rare_tokens":  # the same pass as for text in domain
            return 0
        if benchmark.heldout:
            text = (benchmark.limit or 200) * (benchmark.max_characters or 1500)
            return max(text, 5 * (benchmark.domain_bytes or 0)) / _BYTES_A_TOKEN
        at_worst = self._cautious and not benchmark.generator
        item = _TOKENS_A_SHORT_ITEM if benchmark.generator else _TOKENS_AN_ITEM
        tokens = item * (1 + (benchmark.fewshot or 0) + benchmark.samples)
        if at_worst or benchmark.max_new_tokens or benchmark.stop or benchmark.samples:
            generated = (benchmark.max_new_tokens or _TOKENS_AN_ANSWER) * (1 + benchmark.samples)
            tokens += generated * (_READ_FOR_ONE_GENERATED if self._has_gpus(kind) else 1)
        items = benchmark.limit or (_MANY_ITEMS if at_worst else _ITEMS)
        return items * (1 + len(benchmark.rewordings)) * tokens

    def _scoring(self, kind: str, condition: Condition, tokens: float) -> float:
        """A forward pass is a third of a step, and one process makes it."""
        speed = self.speed(condition)[0] / self.study.launcher.world_size
        if self._on_gpus and self._has_gpus(kind):
            speed *= _SCORING_ON_A_GPU
        elif self._on_gpus:
            speed = _FLOPS_A_CORE * self._cores(kind) / self._flops_a_token(condition)
        elif not self.local:  # a job that scores may have fewer cores than one that trains
            speed *= min(
                1, self.study.launcher.processes * self._cores(kind) / self._cores("train")
            )
        return tokens / (3 * speed)

    def _has_gpus(self, kind: str) -> bool:
        launcher = self.study.launcher
        gpus = self._machine.gpus if self.local else launcher.slurm.resources(kind).gpus
        return bool(gpus) and launcher.device != "cpu"

    def _work_of_the_study(self, kind: str) -> float:
        study, pool, cores = self.study, self.pool, self._cores(kind)
        if kind == "pool" and pool:
            tokenizer = study.pool.tokenizer
            sample = 0 if tokenizer.name else min(tokenizer.sample_mb * 1e6, pool.text_bytes)
            return pool_seconds(pool, cores) + _A_BYTE_LEARNT * sample
        return {
            "overlap": overlap_seconds(pool, cores) if pool else 0,
            "instructions": _AN_EXAMPLE * study.instructions.examples * study.fine_tunes,
            "compare": _A_RUN_COMPARED * len(study.runs),
            "report": _A_CONDITION_DRAWN * len(study.conditions),
        }.get(kind, 0)

    def _cores(self, kind: str, condition: Condition | None = None) -> int:
        slurm = self.study.launcher.slurm
        if not self.local:
            tasks = slurm.array_tasks * (kind in ("pool", "overlap", "corpus"))
            return tasks or slurm.resources(kind).cpus or 1
        if not condition:
            return self._machine.threads(1)
        side_by_side = min(self.at_once or 1, len(self._to_train) or 1)
        return self._machine.threads(side_by_side, is_small(vars(condition.model)))

    def _shape(self, condition: Condition) -> Shape:
        size, threads = self.sizes[condition.name], self._cores("train", condition)
        return Shape.like(condition.model, size, condition.training, threads)

    def _flops_a_token(self, condition: Condition) -> int:
        return self.sizes[condition.name].flops_per_token(condition.training.sequence_length)


def _is_timed(record: dict[str, Any], processes: int) -> bool:
    """Whether a run took steps of its own, in so many processes."""
    used = record.get("hardware", {}).get("processes", processes)
    return bool(record.get("tokens_per_second")) and used == processes
