"""How often the comparison finds what is not there, what it finds, and what adding seeds saves.

    python perf/error_rates.py fixed [STUDIES]      one look, at unequal and at skewed noise
    python perf/error_rates.py boundary             a look after each seed, up to 500
    python perf/error_rates.py rounds [STUDIES]     seeds added to open contrasts
    python perf/error_rates.py triples FILE         each three of sixteen real seeds
    python perf/error_rates.py real-rounds FILE     rounds on those seeds, in shuffled orders
    python perf/error_rates.py datadecide FILE      real runs against their own recipe

Each prints a table that docs/method.md sums up, from the functions that `shadows compare` calls.
"""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from diagnostics.effects.contrasts import corrected_contrasts
from diagnostics.effects.curves import Measured
from diagnostics.effects.plan import AnalysisPlan
from diagnostics.effects.rounds import FIRST_SEEDS, next_round, open_verdicts, within_reach
from diagnostics.effects.verdicts import APART, Verdict, verdict
from diagnostics.runs.metrics import HELD_OUT, HILL_ALPHA, Metric, default_metric
from diagnostics.statistics.correction import share_of_level
from diagnostics.statistics.estimates import Term, estimate
from diagnostics.statistics.student import LEVEL

#: By metric and condition, an array of steps by seeds.
Values = Mapping[Metric, Mapping[str, np.ndarray]]

#: With no tolerance, only the tests stand between noise and a finding.
BARE = [Metric(name, "higher", 0.0, primary=True) for name in "xy"]
#: The standard deviation of a run of the control, and of each other condition.
NOISES = {
    "4 conditions, equal": (1, 1, 1, 1),
    "4, one 3× as noisy": (1, 1, 1, 3),
    "4, one 10×": (1, 1, 1, 10),
    "4, the control 3×": (3, 1, 1, 1),
    "4, the control 10×": (10, 1, 1, 1),
    "7, equal": (1,) * 7,
    "7, one 10×": (1,) * 6 + (10,),
    "7, three 10×": (1,) * 4 + (10,) * 3,
}
#: The true effects, in tolerances.
EFFECTS = {
    "Mixed": (0, 0, 1.5, 2, 3, 4, 6, 10),
    "Mostly large": (0, 2, 4, 6, 6, 10, 10, 20),
    "Nearly all null": (0, 0, 0, 0, 0, 0, 0, 4),
    "All null": (0,) * 8,
}
#: The control, the other conditions, and the one whose effect is to be found.
FAMILIES = {
    "AdamW": (
        *("coverage", "placebo", "repetition", "frequency", "placebo_late"),
        "repetition_late",
    ),
    "Muon": (
        *("coverage_muon", "placebo_muon", "placebo_late_muon", "repetition_late_muon"),
        "repetition_muon",
    ),
    "Long warm-up": ("long_warmup", "long_warmup_repetition", "long_warmup_frequency"),
}


def plan_of(names: Sequence[str], **settings) -> AnalysisPlan:
    return AnalysisPlan({names[0]: None} | dict.fromkeys(names[1:], names[0]), **settings)


def judged(
    values: Values, plan: AnalysisPlan, seeds: Mapping[str, int] | None = None
) -> list[Verdict]:
    """The verdicts of `compare`, without its tables, on each condition's first `seeds`."""
    curves = {
        metric.name: {
            name: {
                step: dict(enumerate(row[: seeds and seeds[name]]))
                for step, row in enumerate(rows.tolist(), 1)
            }
            for name, rows in own.items()
        }
        for metric, own in values.items()
    }
    metrics = {metric.name: metric for metric in values}
    scaled = {(name, c): metric for name, metric in metrics.items() for c in plan.controls}
    measured = Measured(plan, None, curves, metrics, scaled, [], ())
    cases = [measured.case(name, *pair) for name in metrics for pair in plan.contrast_pairs()]
    found = zip(cases, corrected_contrasts(cases), strict=True)
    return [verdict(case, contrasts, plan.power) for case, contrasts in found]


def null_studies(
    studies: int,
    noises: Sequence[float],
    seeds: int | Sequence[int] = 3,
    *,
    metrics: int = 2,
    draw: str = "normal",
    **settings,
) -> Iterator[list[Verdict]]:
    """One look at studies with no effect. Given seeds for each condition, runs are not paired."""
    random, names = np.random.default_rng(0), list(map(str, range(len(noises))))
    paired = isinstance(seeds, int)
    plan = plan_of(names, paired=paired, stopping="fixed", **settings)
    counts = [seeds] * len(names) if paired else seeds
    noise: Callable[[int], np.ndarray] = {
        "normal": lambda n: random.normal(size=(1, n)),
        "skewed": lambda n: random.exponential(size=(1, n)) - 1,
    }[draw]
    for _ in range(studies):
        values = {}
        for metric in BARE[:metrics]:
            of_seed = random.normal(0, 5, seeds) if paired else 0
            runs = zip(names, noises, counts, strict=True)
            values[metric] = {name: of_seed + size * noise(n) for name, size, n in runs}
        yield judged(values, plan)


def false_findings(studies: Iterator[list[Verdict]]) -> float:
    found = ([v for v in own if not v.descriptive and v.ending in APART] for own in studies)
    return float(np.mean([bool(own) for own in found]))


def fixed(studies: str = "4000") -> None:
    count = int(studies)

    def cell(*design, **settings) -> str:
        found = list(null_studies(count, *design, **settings))
        missed = np.mean([not own[-1].low <= 0 <= own[-1].high for own in found])
        return f"{false_findings(iter(found)):.1%} ({missed:.1%})"

    print("False findings, and in brackets how often the last condition's plain interval misses")
    print("| Paired | 3 seeds, 1 metric | 3 seeds, 2 metrics | 2 seeds, 2 metrics |")
    for name, noises in NOISES.items():
        cells = [cell(noises, 3, metrics=1), cell(noises, 3), cell(noises, 2)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    print("| Exponential noise | 3 seeds | 10 seeds |")
    for name in ("4 conditions, equal", "4, one 10×", "4, the control 10×"):
        cells = [cell(NOISES[name], seeds, draw="skewed") for seeds in (3, 10)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    print("| Not paired | Equal noise | One 10× as noisy |")
    for seeds in ((3, 3, 3, 3), (5, 2, 2, 2)):
        cells = [cell(NOISES[name], seeds) for name in ("4 conditions, equal", "4, one 10×")]
        print(f"| {seeds[1]} against {seeds[0]} | {' | '.join(cells)} |", flush=True)


def chance_of_crossing(tests: int, most: int = 500, samples: int = 4000) -> float:
    """That one of so many t tests errs at any look, over its level.

    Each sample is drawn given an error at one look, and counts as one over the looks at which it
    errs (Owen, Maximov and Chertkov's estimator), so a small level needs no more samples.
    """
    random, seeds = np.random.default_rng(0), np.arange(2, most + 1)
    level = LEVEL / tests
    shares = np.array([share_of_level(int(n), "anytime", tests) for n in seeds])
    critical, counts = -stdtrit(seeds - 1, level * shares / 2), []
    for look in random.choice(len(seeds), samples, p=shares / shares.sum()):
        n, values = seeds[look], random.normal(size=most)
        t = -stdtrit(n - 1, random.uniform() * level * shares[look] / 2)
        first = values[:n] - values[:n].mean()
        first += t * first.std(ddof=1) / np.sqrt(n)
        values[:n] = first * np.linalg.norm(values[:n]) / np.linalg.norm(first)
        means, squares = (np.cumsum(own)[1:] / seeds for own in (values, values**2))
        errs = means**2 * (seeds - 1) >= critical**2 * (squares - means**2)
        counts.append(1 + errs.sum() - errs[look])
    return float(shares.sum() * np.mean(1 / np.array(counts)))


def boundary() -> None:
    print("| Tests in the family | Part of its level that one uses in 500 looks |")
    for tests in (1, 2, 4, 10, 100, 1000):
        print(f"| {tests} | {chance_of_crossing(tests, samples=20_000):.0%} |")


def in_rounds(values: Values, plan: AnalysisPlan, most: int) -> tuple[list[Verdict], int]:
    """The last verdicts, and the runs that were made."""
    seeds = dict.fromkeys(plan.controls, FIRST_SEEDS)
    while True:
        found = judged(values, plan, seeds)
        waiting = within_reach(open_verdicts(found), most)
        if not waiting:
            return found, sum(seeds.values())
        seeds |= {c: max(seeds[c], min(n, most)) for c, n in next_round(waiting).items()}


def savings(studies: Sequence[Values], names: Sequence[str], nulls: set[str], most: int) -> str:
    """Against the same seeds for all, as few as settle as many verdicts on average.

    No number of seeds is sure to settle all, so the fixed design is asked for 99% at most.
    """

    def settled(found: Sequence[list[Verdict]]) -> float:
        return float(np.mean([[one.state == "settled" for one in own] for own in found]))

    found, runs = zip(*(in_rounds(values, plan_of(names), most) for values in studies), strict=True)
    false = false_findings([one for one in own if one.condition in nulls] for own in found)
    goal, plan, reached = settled(found), plan_of(names, stopping="fixed"), {}
    low, high = 2, next(iter(next(iter(studies[0].values())).values())).shape[1]

    def share(n: int) -> float:
        if n not in reached:
            seeds = dict.fromkeys(names, n)
            reached[n] = settled([judged(values, plan, seeds) for values in studies])
        return reached[n]

    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if share(middle) >= min(goal, 0.99) else (middle, high)
    between = min(1, (min(goal, 0.99) - share(low)) / max(share(high) - share(low), 1e-9))
    needed, spent = len(names) * (low + between), np.mean(runs)
    return f"{goal:.0%} | {false:.1%} | {spent:.0f} | {needed:.0f} | {1 - spent / needed:.0%} |"


def rounds(studies: str = "300") -> None:
    random, metric = np.random.default_rng(0), Metric("x", "higher", 1.0, primary=True)
    print("| Effects | Noise of a difference | Settled | False | Runs | Runs, fixed | Saved |")
    for (name, effects), noise in product(EFFECTS.items(), (0.5, 1)):
        means = {str(index): effect for index, effect in enumerate((0, *effects))}
        drawn = [
            {metric: {c: random.normal(e, noise / 2**0.5, (1, 64)) for c, e in means.items()}}
            for _ in range(int(studies))
        ]
        nulls = {c for c, effect in means.items() if not effect}
        print(f"| {name} | {noise:g} τ | {savings(drawn, list(means), nulls, 64)}", flush=True)


def real_values(table: pd.DataFrame, names: Sequence[str], metrics: Sequence[str]) -> Values:
    wide = table.pivot(index=["metric", "condition", "step"], columns="seed", values="value")
    return {
        replace(default_metric(metric, 1, 100), primary=True): {
            name: wide.loc[metric, name].to_numpy() for name in names
        }
        for metric in metrics
    }


def of_seeds(values: Values, seeds: Sequence[int]) -> Values:
    return {m: {c: rows[:, list(seeds)] for c, rows in own.items()} for m, own in values.items()}


def on_triples(values: Values, **settings) -> tuple[dict[str, float], dict[str, float]]:
    """By condition, on the first metric: how often it is found, and its interval holds the mean."""
    first = next(iter(values.values()))
    control, *names = first
    plan = plan_of(list(first), stopping="fixed", **settings)
    found = [judged(of_seeds(values, seeds), plan) for seeds in combinations(range(16), 3)]
    apart, covered = {}, {}
    for index, name in enumerate(names):
        truth = np.mean(first[name][-1] - first[control][-1])
        apart[name] = np.mean([own[index].ending in APART for own in found])
        covered[name] = np.mean([own[index].low <= truth <= own[index].high for own in found])
    return apart, covered


def triples(path: str) -> None:
    table = pd.read_csv(path)
    every = [HELD_OUT, *sorted(set(table["metric"]) - {HELD_OUT})]
    print("| Condition | Covered | Found, own | 1 primary metric | 2 | 5 |")
    for names in FAMILIES.values():
        own, covered = on_triples(real_values(table, names, [HELD_OUT]), noise="own")
        sets = ([HELD_OUT], [HELD_OUT, HILL_ALPHA], every)
        pooled = [on_triples(real_values(table, names, metrics))[0] for metrics in sets]
        for name in names[1:]:
            cells = " | ".join(f"{one[name]:.1%}" for one in (covered, own, *pooled))
            print(f"| {name} | {cells} |", flush=True)


def real_rounds(path: str, orders: str = "200") -> None:
    table, random = pd.read_csv(path), np.random.default_rng(0)
    print("| Seeds of | Settled | False | Runs | Runs, fixed | Saved |")
    for family, names in FAMILIES.items():
        values = real_values(table, names, [HELD_OUT])
        studies = [of_seeds(values, random.permutation(16)) for _ in range(int(orders))]
        nulls = {name for name in names if name.startswith("placebo")}
        print(f"| {family} | {savings(studies, names, nulls, 16)}", flush=True)


def told_apart(path: str) -> dict[str, float]:
    """On real seeds: how often a run is told from its own recipe, and how often calls hold up."""
    runs = {
        size: {
            name: dict(own[["seed", "value"]].to_numpy()) for name, own in rows.groupby("condition")
        }
        for size, rows in pd.read_csv(path).groupby("size")
    }

    def welch(first: Mapping[int, float], second: Mapping[int, float]):
        terms = [Term(sign, "", {1: own}, 1) for sign, own in ((1, first), (-1, second))]
        return estimate(terms, by_seed=False, equal_noise=True)

    false = [
        welch({seed: value}, {s: v for s, v in values.items() if s != seed}).p < LEVEL
        for recipes in runs.values()
        for values in recipes.values()
        for seed, value in values.items()
    ]
    calls = [
        [welch(*(runs[size][name] for name in both)) for size in ("150M", "1B")]
        for both in combinations(runs["1B"], 2)
    ]
    right = [small.mean * large.mean > 0 for small, large in calls if small.p < LEVEL]
    return {
        "runs": len(false),
        "told from their own recipe": np.mean(false),
        "pairs": len(calls),
        "pairs called at 150M": len(right),
        "of those, as at 1B": np.mean(right),
    }


def datadecide(path: str) -> None:
    for name, value in told_apart(path).items():
        print(f"{name}: {value:.4g}")


if __name__ == "__main__":
    parts = (fixed, boundary, rounds, triples, real_rounds, datadecide)
    chosen = {part.__name__.replace("_", "-"): part for part in parts}.get("".join(sys.argv[1:2]))
    sys.exit(chosen(*sys.argv[2:]) if chosen else __doc__)
