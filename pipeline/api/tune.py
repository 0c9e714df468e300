"""The search for the baseline's best value of a training key, in rounds."""

import csv
import dataclasses
import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from statistics import fmean
from typing import Any

from pipeline.api.configure import configure
from pipeline.cluster.executor import run_stages
from pipeline.config.expand import baseline_of
from pipeline.config.overrides import read_overrides
from pipeline.config.params import compose, load_study, write_params
from pipeline.config.settings import parse_settings
from pipeline.config.study import Study, parse_study
from pipeline.layout import Layout, Run
from pipeline.sweeps import Trial, write_sweep
from shadows_core.errors import InputError, nearest
from shadows_core.formats import RUN
from shadows_core.schema import parse, plain
from train.config import TrainingConfig

_METRIC = "bits_per_byte"
_MOST_ROUNDS = 12
_STEP = 2
#: More of these is more training, or changes no result.
_NOT_TUNED = ("steps", "batch_size", "sequence_length", "checkpoints", "save_every", "freeze")
#: These are near 1, where it is their distance from 1 that matters.
_MOMENTA = ("beta1", "beta2", "muon_momentum")


def tune(
    layout: Layout,
    name: str,
    values: Sequence[Any],
    seeds: int,
    jobs: int | None,
    say: Callable[[str], None],
) -> Any:
    """Train the baseline at each value, widen until the best is inside, and store that one."""
    key = _checked(name)
    study = configure(layout, [], say=say)
    params = compose(layout.conf, read_overrides(layout.conf))
    baseline, benchmark = baseline_of(parse_settings(params)), _benchmark(study, say)
    cell = next(one for one in study.conditions.values() if one.origin == baseline)
    if any(key in one.declared for one in study.table.lineage(cell.name)):
        raise InputError(f"conditions.{baseline} sets {key} itself. Move it to training.{key}.")
    if not 0 < seeds <= len(cell.seeds):
        raise InputError(f"--seeds is {seeds}. Give 1 to {len(cell.seeds)}, the baseline's seeds.")

    pending = _first_values(study.training, key, values)
    sweep = {"condition": baseline, "key": f"training.{key}", "seeds": cell.seeds[:seeds]}
    trials: list[Trial] = []
    try:
        for number in range(1, _MOST_ROUNDS + 1):
            say(f"Round {number}: {baseline} with {key} = {', '.join(map(str, pending))}")
            for value, seed, score in _run(layout, sweep | {"values": pending}, benchmark, jobs):
                trials.append(Trial(value, seed, score, number))
                say(f"  {value}, seed {seed}: {f'{score:.4f}' if score < math.inf else 'diverged'}")
            scores = {t.value: fmean(u.score for u in trials if u.value == t.value) for t in trials}
            if not (pending := further_values(study.training, key, scores)):
                break
    finally:
        write_params(layout, params)

    best = min(scores, key=scores.__getitem__)
    found = not pending and scores[best] < math.inf and len(set(scores.values())) > 1
    write_sweep(study, name, f"{benchmark}/{_METRIC}", trials, best if found else None)
    if not found:
        raise InputError(
            f"No best {key} was found: the runs diverged, scored the same, or were still improving "
            f"at the end of the range. See sweeps/{name}.csv, and give --values to look elsewhere."
        )
    if _is_number(best) and best in (min(scores), max(scores)):
        say(f"{best} is at the end of the range that {key} may have.")
    override = f"training.{key}={_spelt(best)}"
    configure(layout, [override], say=say)
    say(f"Stored {override}. The evidence is sweeps/{name}.csv; commit it with the study.")
    return best


def further_values(training: TrainingConfig, key: str, scores: Mapping[Any, float]) -> list[Any]:
    """The next value beyond the range, while the best score is at its end."""
    if not all(map(_is_number, scores)):
        return []
    lowest, *_, highest = sorted([*scores, *scores])
    best = min(scores.values())
    if best == math.inf:  # all diverged
        return _neighbours(training, key, lowest, [-1])
    if len(scores) > 1 and len(set(scores.values())) == 1:
        return []
    ends = [(end, way) for end, way in ((lowest, -1), (highest, 1)) if scores[end] == best]
    return [value for end, way in ends for value in _neighbours(training, key, end, [way])]


def _first_values(training: TrainingConfig, key: str, given: Sequence[Any]) -> list[Any]:
    if given:
        return list(dict.fromkeys(_typed(training, key, value) for value in given))
    present = getattr(training, key)
    if not _is_number(present) or not present:
        raise InputError(f"training.{key} is {present}, which gives no scale. Give --values.")
    return sorted([present, *_neighbours(training, key, present, [-1, 1])])


def _neighbours(training: TrainingConfig, key: str, value: float, ways: list[int]) -> list[Any]:
    """Those that are allowed, of the values one step below and above."""
    found = []
    for way in ways:
        beside = 1 - (1 - value) / _STEP**way if key in _MOMENTA else value * _STEP**way
        with suppress(InputError):
            found.append(_typed(training, key, float(f"{beside:.6g}")))
    return [other for other in found if other != value]


def _typed(training: TrainingConfig, key: str, value: Any) -> Any:
    return getattr(parse(TrainingConfig, plain(training) | {key: value}, "training"), key)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _checked(name: str) -> str:
    key, keys = name.removeprefix("training."), [f.name for f in dataclasses.fields(TrainingConfig)]
    if key not in keys:
        raise InputError(f'--key: training has no key "{key}".{nearest(key, keys)}')
    if key in _NOT_TUNED:
        raise InputError(
            f"--key: {key} has no best value at a fixed budget. To try several, add a `grid`."
        )
    return key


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


def _run(
    layout: Layout, sweep: Mapping[str, Any], benchmark: str, jobs: int | None
) -> Iterator[tuple[Any, int, float]]:
    """The trials are rows of the study while they run, and in params.yaml only."""
    params = compose(layout.conf, [*read_overrides(layout.conf), f"+sweep={_spelt(sweep)}"])
    parse_study(params, layout.root)
    write_params(layout, params)
    study = load_study(layout)
    runs = [
        (value, Run(condition, seed))
        for value, condition in zip(sweep["values"], study.table.trials, strict=True)
        for seed in sweep["seeds"]
    ]
    run_stages(study, [f"evaluate@{run}" for _, run in runs], jobs=jobs, say=lambda _: None)
    return ((value, run.seed, _score(layout, run, benchmark)) for value, run in runs)


def _score(layout: Layout, run: Run, benchmark: str) -> float:
    record = RUN.read(layout.run(run) / "run.json")
    wanted = (str(record["steps"]), benchmark, _METRIC)
    with (layout.scores(run) / "scores.csv").open(newline="", encoding="utf-8") as file:
        rows = [
            r for r in csv.DictReader(file) if (r["step"], r["benchmark"], r["metric"]) == wanted
        ]
    score = float(rows[0]["value"] or "nan") if rows else math.nan
    return score if math.isfinite(score) else math.inf


def _spelt(value: Any) -> str:
    """In the grammar of Hydra's overrides."""
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{_spelt(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, separators=(",", ":"))
