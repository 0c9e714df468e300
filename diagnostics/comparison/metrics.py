"""What metrics are called, which way is better, and the smallest difference that matters."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from diagnostics.comparison.config import ComparisonConfig, Direction, MetricRule
from shadows_core.errors import InputError, nearest

SHARE, ALPHA, HILL_ALPHA = "well_conditioned_pct", "median_alpha", "median_hill_alpha"
HELD_OUT = "heldout_in_domain/bits_per_byte"
HELD_OUT_ELSEWHERE = "heldout_out_of_domain/bits_per_byte"
HELD_OUT_RARE = "heldout_rare_tokens/bits_per_byte"
HELD_OUT_SCORES = (HELD_OUT, HELD_OUT_ELSEWHERE, HELD_OUT_RARE)
#: Held-out text that is kept for choosing among levels, and so is not the text that is reported.
VALIDATION = "heldout_validation/bits_per_byte"
CATEGORY_MEAN = "category_mean"
#: How the benchmarks and categories of instruction data end, after an underscore.
FORMS = ("trained", "reworded", "unseen", "shuffled")

_UNITS = "bits_per_byte|bpb|loss|nll|cross_entropy|perplexity|ppl|acc|accuracy"

# Each metric: the column of a matrix, and how the matrices of a checkpoint are summed up.
OF_SPECTRA = {
    SHARE: ("well_conditioned", "mean"),
    ALPHA: ("alpha", "median"),
    HILL_ALPHA: ("hill_alpha", "median"),
    "median_xmin": ("xmin", "median"),
    "median_tail_size": ("tail_size", "median"),
    "mean_stable_rank": ("stable_rank", "mean"),
    "mean_effective_rank": ("effective_rank", "mean"),
}
OF_A_BLOCK = {name: OF_SPECTRA[name] for name in (ALPHA, HILL_ALPHA)}
SINCE_THE_START = {
    "mean_relative_change": ("relative_change", "mean"),
    "mean_weight_correlation": ("correlation", "mean"),
    "mean_change_variance": ("change_variance", "mean"),
    "mean_delta_effective_rank": ("delta_effective_rank", "mean"),
    "mean_update_effective_rank": ("update_effective_rank", "mean"),
}
OF_CONCENTRATION = {"change_evenness": ("evenness", "mean")}
BLOCKS = ("attention", "mlp")

#: The metrics of the decoder. Those of another part are named as in `vision/median_alpha`.
WEIGHT_METRICS = (
    *OF_SPECTRA,
    *(f"{block}_{name}" for block in BLOCKS for name in OF_A_BLOCK),
    *SINCE_THE_START,
    *OF_CONCENTRATION,
)

#: Where a direction comes from. A `convention` only orients the trend: neither end is better.
Basis = Literal["known", "convention", "configured", "assumed"]


@dataclass(frozen=True)
class Metric:
    name: str
    direction: Direction
    tolerance: float
    primary: bool = False
    basis: Basis = "known"
    #: True for a diagnostic of the weights, False for a measure of behaviour.
    spectral: bool = False
    #: The difference for which the seeds needed are worked out.
    effect: float | None = None
    #: For a share, which lies between 0 and this.
    ceiling: float | None = None

    @property
    def sign(self) -> int:
        """Multiplying by this makes higher the better direction."""
        return 1 if self.direction == "higher" else -1


@dataclass(frozen=True)
class _Default:
    pattern: str
    direction: Direction
    tolerance: float
    #: The tolerance of a `fraction` is 100 times as large where the values are percentages.
    #: A `relative` one is a share of the control's last value.
    scale: Literal["absolute", "fraction", "relative"] = "absolute"
    basis: Basis = "known"
    spectral: bool = False
    #: It cannot pass 1, or 100. A word error rate can.
    share: bool = False


def _of_weights(pattern: str, direction: Direction, size: float, *, relative: bool) -> _Default:
    scale: Literal["absolute", "relative"] = "relative" if relative else "absolute"
    return _Default(pattern, direction, size, scale, "convention", spectral=True)


_LOSS, _PERPLEXITY = "bits_per_byte|bpb|loss|nll|cross_entropy", "perplexity|ppl"
# The first whose pattern matches whole words of the name applies.
_DEFAULTS = (
    _Default("well_conditioned_pct", "higher", 1.0, spectral=True, share=True),
    _of_weights("hill_alpha", "lower", 0.02, relative=False),
    _of_weights("alpha", "lower", 0.1, relative=False),
    _of_weights("delta_effective_rank|xmin|tail_size", "higher", 0.05, relative=True),
    _of_weights("relative_change|change_variance", "higher", 0.05, relative=True),
    _of_weights("stable_rank|effective_rank", "higher", 0.02, relative=True),
    _of_weights("change_evenness|weight_correlation", "higher", 0.01, relative=False),
    _Default("shadow|wording_gap", "lower", 0.05, basis="convention"),
    _Default(_LOSS, "lower", 0.01),
    _Default(_PERPLEXITY, "lower", 0.01, "relative"),
    _Default("logprob", "higher", 0.05),
    _Default("error|wer|cer|brier", "lower", 0.01, "fraction"),
    _Default(
        r"acc|accuracy|exact_match|em|f1|(pass|avg)(@|_at_)\d+|psr|^avg$|prob|probability",
        "higher",
        0.01,
        "fraction",
        share=True,
    ),
)


def default_metric(name: str, typical: float, largest: float, smallest: float = 0.0) -> Metric:
    """The metric as its name suggests, given the control's last value and the extremes.

    An unknown one is taken to be better when higher, with no tolerance: nothing can then be
    called level with the control until someone says how small is small.
    """
    words = _words(name)
    percent = 100 if largest > 1 or words.endswith(("_pct", "_percent")) else 1
    ceiling = float(percent) if 0 <= smallest <= largest <= percent else None
    for known in _DEFAULTS:
        if re.search(f"(^|_)({known.pattern})(_|$)", words):
            unit = 100 if largest > 1 else 1
            factor = {"absolute": 1, "fraction": unit, "relative": abs(typical)}[known.scale]
            tolerance = float(f"{known.tolerance * factor:.2g}")
            metric = Metric(name, known.direction, tolerance, False, known.basis, known.spectral)
            return replace(metric, ceiling=ceiling if known.share else None)
    is_share = words.endswith(("_pct", "_percent"))
    return Metric(name, "higher", 0.0, basis="assumed", ceiling=ceiling if is_share else None)


def is_loss(name: str) -> bool:
    """Whether it is a loss or a function of one, which is finite for any model that works."""
    return bool(re.search(f"(^|_)({_LOSS}|{_PERPLEXITY}|logprob)(_|$)", _words(name)))


def _words(name: str) -> str:
    return re.sub(r"[^a-z0-9@]+", "_", name.rpartition("/")[2].lower())


def apply_rules(metric: Metric, rules: Sequence[MetricRule]) -> Metric:
    """The metric under the user's rules. A rule for its full name wins over a general one."""
    covering = [rule for rule in rules if rule.covers(metric.name)]
    for rule in sorted(covering, key=lambda rule: rule.metric == metric.name):
        if rule.direction:
            metric = replace(metric, direction=rule.direction, basis="configured")
        if rule.tolerance is not None:
            metric = replace(metric, tolerance=rule.tolerance)
        if rule.effect is not None:
            metric = replace(metric, effect=rule.effect)
    return metric


def covered(rules: Sequence[MetricRule], names: Collection[str]) -> list[str]:
    """A rule that is a metric's full name picks that one alone, and not `vision/` that name."""
    exact = {rule.metric for rule in rules}
    general = [rule for rule in rules if rule.metric not in names]
    return [name for name in names if name in exact or any(rule.covers(name) for rule in general)]


def check_rules(rules: Iterable[MetricRule], names: Sequence[str], where: str) -> None:
    """Refuse a rule that covers no metric, since a misspelt one would do nothing."""
    for rule in rules:
        if not any(map(rule.covers, names)):
            listed = ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
            raise InputError(
                f'{where}: there is no metric "{rule.metric}".{nearest(rule.metric, names)} '
                f"The metrics are {listed}."
            )


def score_name(benchmark: str, metric: str) -> str:
    return f"{benchmark}/{metric}" if benchmark else metric


def is_held_out(benchmark: str) -> bool:
    return benchmark.startswith("heldout_")


def domain_of(metric: str) -> str | None:
    """The domain in a name such as `heldout_in_domain/fiction/bits_per_byte`."""
    found = re.fullmatch(HELD_OUT.replace("/", "/(.+)/"), metric, re.DOTALL)
    return found[1] if found else None


def scored_text(metric: str) -> str:
    """The same for two scores of one text, such as `val_loss` and `val_ppl`."""
    if metric == HELD_OUT_RARE:
        metric = HELD_OUT
    if is_held_out(metric) and "/" in metric:
        return metric.partition("/")[0]
    return metric.rpartition("/")[0] or re.sub(rf"[_ -]({_UNITS})$", "", metric)


def form_of(name: str) -> str | None:
    """Which of `FORMS` a benchmark or category of instruction data has. None for any other."""
    stem, _, ending = name.rpartition("_")
    return ending if stem and ending in FORMS else None


def check_study_rules(settings: ComparisonConfig, benchmarks: Sequence[str]) -> None:
    """Refuse a misspelt metric before training.

    A harness task names its own metrics, instruction data its own benchmarks, and a corpus its own
    domains, so those are checked only by the comparison.
    """
    for key in ("primary", "fine_tuning_primary", "exploratory"):
        for index, rule in enumerate(getattr(settings, key)):
            owner, _, name = rule.metric.rpartition("/")
            where = f"comparison.{key}.{index}.metric"
            if name in (*WEIGHT_METRICS, CATEGORY_MEAN) or "*" in rule.metric:
                continue
            if domain_of(rule.metric):
                owner = owner.partition("/")[0]
            if owner and owner not in benchmarks and not form_of(owner):
                raise InputError(
                    f'{where}: there is no benchmark "{owner}".{nearest(owner, benchmarks)} '
                    f"The benchmarks are {', '.join(benchmarks)}."
                )
            if not owner and key != "exploratory":
                raise InputError(
                    f'{where}: there is no metric "{name}".{nearest(name, WEIGHT_METRICS)} Name a '
                    f"score as <benchmark>/<metric>, or one of {', '.join(WEIGHT_METRICS)}."
                )


def holds_percentages(metric: str) -> bool:
    """Whether its name says that "50%" stands for 50, and not for 0.5."""
    return metric.endswith(("pct", "percent"))
