"""The names of a study's metrics, as far as they are known before it runs."""

from collections.abc import Sequence

from diagnostics.comparison.config import ComparisonConfig
from shadows_core.errors import InputError, nearest

SHARE, ALPHA, HILL_ALPHA = "well_conditioned_pct", "median_alpha", "median_hill_alpha"
HELD_OUT = "heldout_in_domain/bits_per_byte"
HELD_OUT_ELSEWHERE = "heldout_out_of_domain/bits_per_byte"
HELD_OUT_RARE = "heldout_rare_tokens/bits_per_byte"
HELD_OUT_SCORES = (HELD_OUT, HELD_OUT_ELSEWHERE, HELD_OUT_RARE)
CATEGORY_MEAN = "category_mean"
#: How the benchmarks and categories of instruction data end, after an underscore.
FORMS = ("trained", "reworded", "unseen", "shuffled")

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


def score_name(benchmark: str, metric: str) -> str:
    return f"{benchmark}/{metric}" if benchmark else metric


def form_of(name: str) -> str | None:
    """Which of `FORMS` a benchmark or category of instruction data has. None for any other."""
    stem, _, ending = name.rpartition("_")
    return ending if stem and ending in FORMS else None


def check_study_rules(settings: ComparisonConfig, benchmarks: Sequence[str]) -> None:
    """Refuse a misspelt metric before training.

    A harness task names its own metrics, and instruction data its own benchmarks, so those are
    checked only by the comparison.
    """
    for key, rules in (("primary", settings.primary), ("exploratory", settings.exploratory)):
        for index, rule in enumerate(rules):
            owner, _, name = rule.metric.rpartition("/")
            where = f"comparison.{key}.{index}.metric"
            if name in (*WEIGHT_METRICS, CATEGORY_MEAN):
                continue
            if owner and owner not in benchmarks and not form_of(owner):
                raise InputError(
                    f'{where}: there is no benchmark "{owner}".{nearest(owner, benchmarks)} '
                    f"The benchmarks are {', '.join(benchmarks)}."
                )
            if not owner and key == "primary":
                raise InputError(
                    f'{where}: there is no metric "{name}".{nearest(name, WEIGHT_METRICS)} Name a '
                    f"score as <benchmark>/<metric>, or one of {', '.join(WEIGHT_METRICS)}."
                )
