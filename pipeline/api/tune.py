"""`shadows tune`: the baseline's best and steadiest training settings, found in rounds."""

import csv
import dataclasses
import json
import math
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from statistics import fmean, median_low, stdev
from typing import Any

from diagnostics.statistics.outliers import OF_A_LOSS
from pipeline.api.configure import configure
from pipeline.api.rounds import RunStages, append
from pipeline.config.idle import idle_in
from pipeline.config.ledger import Trials, TrialScores, Tuned, settings_of
from pipeline.config.params import load_study
from pipeline.config.runs.expand import baseline_of
from pipeline.config.runs.table import Branch, Condition
from pipeline.config.study import Study
from pipeline.layout import Layout, Run
from pipeline.stages import specs
from pipeline.stages.run_files import why_unstarted
from pipeline.stages.train.prefixes import keep_finished
from pipeline.sweeps import (
    Point,
    Search,
    Trial,
    bad_seed,
    finalists,
    is_number,
    scores_by_point,
    write_sweep,
)
from shadows_core.errors import InputError, nearest
from shadows_core.fingerprint import fingerprint
from shadows_core.formats import RUN
from train.config import TrainingConfig

_METRIC = "bits_per_byte"
_USUAL_KEYS = ("learning_rate", "warmup_fraction")
_MOST_ROUNDS, _MOST_CONFIRMATIONS = 12, 3
#: Far from the seeds that a study begins with, and from those that `shadows decide` adds.
_FIRST_FRESH_SEED = 10_000
#: More of these is more training, or changes no result.
_NOT_TUNED = ("steps", "batch_size", "sequence_length", "checkpoints", "save_every", "freeze")


def tune(
    layout: Layout,
    names: Sequence[str],
    values: Sequence[Any],
    seeds: int,
    confirm: int,
    run_stages: RunStages,
    say: Callable[[str], None],
) -> dict[str, Any]:
    """Search until the best point is inside the grid, try the best few afresh, and store one."""
    keys = tuple(dict.fromkeys(map(_checked, names or _USUAL_KEYS[: 1 if values else None])))
    study = configure(layout, [])
    baseline, search = baseline_of(study.table), Search(study.training, keys)
    _check_baseline(study, baseline, keys, seeds, confirm)
    rounds = _Rounds(study, baseline, search, _benchmark(study, say), run_stages, say)

    pending = search.first_points(values)
    while pending and rounds.number < _MOST_ROUNDS:
        rounds.run(pending, baseline.seeds[:seeds])
        means = {point: fmean(own) for point, own in scores_by_point(rounds.trials).items()}
        pending = search.further_points(means)
    best = finalists(means)[0] if not pending and len(set(means.values())) > 1 else None
    if best and confirm:
        used = {run.seed for run in study.runs if not run.is_trial}
        fresh = tuple(islice((s for s in count(_FIRST_FRESH_SEED) if s not in used), confirm))
        best = rounds.steadiest(means, fresh)

    write_sweep(study, search, f"{rounds.benchmark}/{_METRIC}", rounds.trials, best)
    evidence = " and ".join(f"sweeps/{key}.csv" for key in keys)
    if not best:
        raise InputError(
            f"No best {' and '.join(keys)} was found: the runs diverged, scored the same, or were "
            f"still improving at the end of the range. See {evidence}, and give --values to look "
            "elsewhere."
        )
    chosen = search.settings(best)
    for axis, (key, value) in enumerate(chosen.items()):
        tried = [point[axis] for point in means]
        if all(map(is_number, tried)) and value in (min(tried), max(tried)):
            say(f"{value} is at the end of the values of {key} that were tried.")
    append(layout, Tuned(rounds.identity, chosen))
    overrides = [f"training.{key}={_spelt(value)}" for key, value in chosen.items()]
    configure(layout, overrides)
    _hand_over_trials(layout)
    say(f"Stored {' '.join(overrides)}. Commit the evidence, {evidence}, with ledger.json.")
    return chosen


@dataclass
class _Rounds:
    """Trains the baseline at points of a search. A round that the ledger has is not run again."""

    study: Study
    baseline: Condition
    search: Search
    benchmark: str
    run_stages: RunStages
    say: Callable[[str], None]
    number: int = 0
    trials: list[Trial] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.identity = self._identity(self.study)

    def run(self, points: Sequence[Point], seeds: tuple[int, ...], is_fresh: bool = False) -> None:
        self.number += 1
        name, runs = self.baseline.name, len(points) * len(seeds)
        self.say(f"Round {self.number}: {runs} runs of {name}" + " on fresh seeds" * is_fresh)
        settings = settings_of(name, self.study.table, self.study)
        training = tuple(map(self.search.settings, points))
        asked = Trials(self.identity, name, settings, training, seeds)
        for point, row in zip(points, self._scores(asked).scores, strict=True):
            scores = [math.inf if score is None else score for score in row]
            for seed, score in zip(seeds, scores, strict=True):
                self.trials.append(Trial(point, seed, score, self.number, is_fresh))
            self.say(f"  {_in_words(self.search.settings(point), scores)}")

    def steadiest(self, means: Mapping[Point, float], seeds: tuple[int, ...]) -> Point | None:
        """Try the best few afresh, and the next few while the best of those stalls on a seed.

        The seeds of the search flatter the points that it chose, so only the fresh ones count.
        """
        left = {point: mean for point, mean in means.items() if mean < math.inf}
        for _ in range(_MOST_CONFIRMATIONS):
            self.run(finalists(left), seeds, is_fresh=True)
            scores = scores_by_point(trial for trial in self.trials if trial.is_fresh)
            best = min(scores, key=lambda point: bad_seed(scores[point]))
            if max(scores[best]) < (1 + OF_A_LOSS) * median_low(scores[best]):
                return best
            if not (left := {point: left[point] for point in left if point not in scores}):
                break
        if math.inf in scores[best]:
            return None
        self.say(
            f"Warning: each setting ended over {OF_A_LOSS:.0%} worse on some seed, so the baseline "
            "stays noisy. A longer run or a larger batch may steady it."
        )
        return best

    def _scores(self, asked: Trials) -> TrialScores:
        layout = self.study.layout
        study = self._unchanged(load_study(layout))
        if known := study.ledger.scores_of(asked):
            return known
        if study.ledger.open_trials != asked:
            study = append(layout, asked)
        runs = [[Run(name, seed) for seed in asked.seeds] for name in study.table.trials]
        self.run_stages(study, [f"evaluate@{run}" for row in runs for run in row])
        self._unchanged(load_study(layout))
        scores = TrialScores(tuple(tuple(self._score(run) for run in row) for row in runs))
        append(layout, scores)
        return scores

    def _score(self, run: Run) -> float | None:
        layout = self.study.layout
        if why_unstarted(layout, run):  # its trunk diverged
            return None
        wanted = (str(RUN.read(layout.run(run) / "run.json")["steps"]), self.benchmark, _METRIC)
        with (layout.scores(run) / "scores.csv").open(newline="", encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        found = [row for row in rows if (row["step"], row["benchmark"], row["metric"]) == wanted]
        score = float(found[0]["value"] or "nan") if found else math.nan
        return score if math.isfinite(score) else None

    def _identity(self, study: Study) -> str:
        """Of all that decides the baseline's scores."""
        run = baseline_of(study.table).runs[0]
        shared = [specs.expected(study, stage) for stage in ("pool", "tasks", "overlap")]
        own = [specs.expected(study, stage, run) for stage in ("corpus", "train", "evaluate")]
        return fingerprint([shared, own, self.benchmark])

    def _unchanged(self, study: Study) -> Study:
        if self._identity(study) != self.identity:
            raise InputError(
                "The baseline's settings or files changed during the search, so its trials cannot "
                "be compared. Run `shadows tune` again."
            )
        return study


def _hand_over_trials(layout: Layout) -> None:
    """The store of prefixes keeps those that equal a run of the study, and drops the rest."""
    for folder in layout.trials.glob("runs/*/seed*"):
        run = Run(folder.parent.name, int(folder.name.removeprefix("seed")))
        keep_finished(layout, run, layout.states)
    shutil.rmtree(layout.trials, ignore_errors=True)


def _in_words(settings: Mapping[str, Any], scores: Sequence[float]) -> str:
    point = ", ".join(f"{key} {_spelt(value)}" for key, value in settings.items())
    if math.inf in scores:
        return f"{point}: {scores.count(math.inf)} of {len(scores)} diverged"
    spread = f", deviation {stdev(scores):.4f}, worst {max(scores):.4f}" if scores[1:] else ""
    return f"{point}: {fmean(scores):.4f}{spread}"


def _checked(name: str) -> str:
    key, keys = name.removeprefix("training."), [f.name for f in dataclasses.fields(TrainingConfig)]
    if key not in keys:
        raise InputError(f'--key: training has no key "{key}".{nearest(key, keys)}')
    if key in _NOT_TUNED:
        raise InputError(
            f"--key: {key} has no best value at a fixed budget. To try several, add a `grid`."
        )
    return key


def _check_baseline(
    study: Study, baseline: Condition, keys: Sequence[str], seeds: int, confirm: int
) -> None:
    for one in study.table.lineage(baseline.name):
        for key in set(keys).intersection(one.declared):
            raise InputError(f"{one.key} sets {key} itself. Move it to training.{key}.")
    idle = {} if {"schedule", "optimizer"} & {*keys} else idle_in(baseline)
    for key in (key for key in keys if f"training.{key}" in idle):
        raise InputError(f"--key: {key} does nothing {idle[f'training.{key}']}. Tune another.")
    if not 0 < seeds <= len(baseline.seeds):
        raise InputError(f"--seeds is {seeds}. Give 1 to {len(baseline.seeds)}, the baseline's.")
    if confirm < 0 or confirm == 1:
        raise InputError(f"--confirm is {confirm}. Give 2 or more fresh seeds, or 0 for none.")
    if isinstance(baseline.start, Branch) and baseline.start.study:
        raise InputError(
            f"{baseline.key} goes on from a run of another study, whose schedule sets its own. "
            "Tune that study, or try values of its `training` as conditions."
        )


def _benchmark(study: Study, say: Callable[[str], None]) -> str:
    held_out = {config.heldout: name for name, config in reversed(study.benchmarks.items())}
    if "validation" in held_out:
        return held_out["validation"]
    if "in_domain" not in held_out:
        raise InputError(
            "Tuning needs held-out text. Add '+benchmarks.heldout={heldout:in_domain}'."
        )
    say(
        f"Warning: this study has no validation text, so the choice is made on "
        f"{held_out['in_domain']}, which favours the baseline a little on that score."
    )
    return held_out["in_domain"]


def _spelt(value: Any) -> str:
    """In the grammar of Hydra's overrides."""
    return json.dumps(value, separators=(",", ":"))
