"""What metrics are called, which way is better, and the smallest difference that matters."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

from diagnostics.effects.config import ComparisonConfig, Direction, MetricRule
from shadows_core.errors import InputError, nearest

SHARE, ALPHA, HILL_ALPHA = "well_conditioned_pct", "median_alpha", "median_hill_alpha"
#: Every matrix moves it a little, where a share or a median moves in jumps.
MEAN_HILL_ALPHA = "mean_hill_alpha"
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
    MEAN_HILL_ALPHA: ("hill_alpha", "mean"),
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
Basis = Literal["known", "convention", "configured", "unknown"]


@dataclass(frozen=True)
class Metric:
    name: str
    #: The better one. None if neither its file, the table of known names nor the user says.
    direction: Direction | None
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
        return -1 if self.direction == "lower" else 1


@dataclass(frozen=True)
class _Known:
    #: Whole words of a name, joined by underscores.
    pattern: str
    direction: Direction | None
    tolerance: float = 0.0
    #: The tolerance of a `fraction` is 100 times as large where the values are percentages.
    #: A `relative` one is a share of the control's last value.
    scale: Literal["absolute", "fraction", "relative"] = "absolute"
    basis: Basis = "known"
    spectral: bool = False
    #: It cannot pass 1, or 100. A word error rate can.
    share: bool = False
    #: A loss or a function of one, which is finite for any model that works.
    loss: bool = False


def _of_weights(pattern: str, direction: Direction, size: float, *, relative: bool) -> _Known:
    scale: Literal["absolute", "relative"] = "relative" if relative else "absolute"
    return _Known(pattern, direction, size, scale, "convention", spectral=True)


#: These words make a name that of another quantity, as in `acc_stderr` and `loss_scale`.
_OTHER_QUANTITY = _Known(
    r"(std|standard)_?(err|error|dev|deviation)?|sem|var|variance|ci|count|num|scale|weight|coeff?"
    r"|runtime|seconds|steps|grad|dropout|gap|(?<=_)drop$|delta|diff|difference|ratio|reduction"
    r"|improvement|gain|neg|negative|toxic|toxicity|memori[sz]ation"
    r"|z(?=_loss)|aux|auxiliary|balancing|router|kl|inverse|wrong|incorrect|threshold|spikes?|mask"
    r"|time$|per_sec(ond)?|^(tokens|samples|n)$|(?<=loss_)tokens$",
    None,
    basis="unknown",
)
#: Every known name. Where several rows fit, the first applies.
_KNOWN = (
    _Known("well_conditioned_pct", "higher", 1.0, spectral=True, share=True),
    _of_weights(MEAN_HILL_ALPHA, "lower", 0.05, relative=False),
    _of_weights("hill_alpha", "lower", 0.02, relative=False),
    _of_weights("(median|mean)_alpha|^alpha$", "lower", 0.1, relative=False),
    _of_weights("delta_effective_rank|xmin|tail_size", "higher", 0.05, relative=True),
    _of_weights("relative_change|change_variance", "higher", 0.05, relative=True),
    _of_weights("stable_rank|effective_rank", "higher", 0.02, relative=True),
    _of_weights("change_evenness|weight_correlation", "higher", 0.01, relative=False),
    _Known("shadow|wording_gap", "lower", 0.05, basis="convention"),
    _Known("perplexity|ppl", "lower", 0.01, "relative", loss=True),
    _Known(
        r"bits_per_(byte|char|character)|bp[bc]|loss|nll|neg(ative)?_log_?likelihood"
        r"|cross_?entropy(loss)?",
        "lower",
        0.01,
        loss=True,
    ),
    # OLMo's "soft loss" is the probability of the right choice.
    _Known("log_?(prob|likelihood)|log_soft_loss", "higher", 0.05, loss=True),
    _Known("error|wer|cer|brier", "lower", 0.01, "fraction"),
    _Known(
        r"acc|accuracy|exact_match|extractive_match|em|qem|f1|mc[12]|(pass|avg|maj)(@|_at_)\d+|psr"
        r"|^avg$|prob|probability|soft_loss|len_norm|pmi_dc|win_rate|bleu|chrf|rouge_?(\d|l|lsum)?",
        "higher",
        0.01,
        "fraction",
        share=True,
    ),
    _Known("^(score|reward)$", "higher"),
    _OTHER_QUANTITY,
)
# One pass from the left, so that a phrase such as `soft_loss` uses up its words.
_PHRASES = re.compile(
    "|".join(f"(?<![^_])(?P<row{at}>{known.pattern})(?![^_])" for at, known in enumerate(_KNOWN))
)
_HELD_OUT_WORDS = {"val", "valid", "validation", "eval", "evaluation", "test", "dev", "heldout"}
_TRAINING_WORDS = {"train", "training"}
#: What Megatron and torchtitan call their training losses.
_TRAINING_LOSS = re.compile(r"lm[ _]loss|loss_metrics/.*")


def default_metric(name: str, typical: float, largest: float, smallest: float = 0.0) -> Metric:
    """The metric by the table of known names, given the control's last value and the extremes.

    An unknown one has no direction and no tolerance: nothing is then called better than the
    control, or level with it, until someone says which way is better and how small is small.
    """
    known = _look_up(name)
    is_percentage = _words(name).endswith(("_pct", "_percent"))
    percent = 100 if largest > 1 or is_percentage else 1
    is_share = known.share or (is_percentage and not known.direction)
    ceiling = float(percent) if is_share and 0 <= smallest <= largest <= percent else None
    factor = {"absolute": 1, "fraction": 100 if largest > 1 else 1, "relative": abs(typical)}
    tolerance = float(f"{known.tolerance * factor[known.scale]:.2g}")
    return Metric(
        name, known.direction, tolerance, False, known.basis, known.spectral, ceiling=ceiling
    )


def is_loss(name: str) -> bool:
    """Whether it is a loss or a function of one, which is finite for any model that works."""
    return _look_up(name).loss


def measured_on(name: str) -> Literal["training", "held-out"] | None:
    """The data that a name says it was measured on, as `train/PPL` and `loss/val` do."""
    words = _words(name).replace("held_out", "heldout").split("_")
    if _TRAINING_WORDS.intersection(words):
        return "training"
    if _HELD_OUT_WORDS.intersection(words):
        return "held-out"
    return "training" if _TRAINING_LOSS.fullmatch(name) else None


def primary_by_default(metrics: Collection[Metric]) -> set[str]:
    """Those with a direction, but for any measured on training data, which memorising improves.

    A bare `loss` beside a `val_loss` is the training loss, and so is `acc` beside `val_acc`.
    """
    losses = [metric.name for metric in metrics if is_loss(metric.name)]
    has_held_out = any(measured_on(name) == "held-out" for name in losses)
    bare = [name for name in losses if has_held_out and _PHRASES.fullmatch(_words(name))]
    twins = {
        "_".join(word for word in _words(metric.name).split("_") if word not in _HELD_OUT_WORDS)
        for metric in metrics
        if measured_on(metric.name) == "held-out"
    }
    bare += [m.name for m in metrics if "/" not in m.name and _words(m.name) in twins]
    return {
        metric.name
        for metric in metrics
        if metric.direction and measured_on(metric.name) != "training" and metric.name not in bare
    }


@lru_cache(maxsize=4096)
def _look_up(name: str) -> _Known:
    """The quantity stands after the last slash, or in brackets, or alone before a slash.

    That is: `arc/acc`, OLMo-core's `eval/arc (accuracy)`, and `loss/val`.
    """
    *folders, last = name.split("/")
    alone = [folder for folder in folders if _PHRASES.fullmatch(_words(folder))]
    for part in (*re.findall(r"\(([^()]+)\)$", last), last, *alone):
        rows = sorted({int(str(m.lastgroup)[3:]) for m in _PHRASES.finditer(_words(part))})
        if rows:  # words that point both ways, as in `accuracy_loss`, say nothing
            agree = len({_KNOWN[at].direction for at in rows}) == 1
            return _KNOWN[rows[0]] if agree else _OTHER_QUANTITY
    return _OTHER_QUANTITY


def _words(name: str) -> str:
    apart = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
    return re.sub(r"[^a-z0-9@]+", "_", apart.lower()).strip("_")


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
