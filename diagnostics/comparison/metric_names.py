"""The metrics that a study has, as far as they are known before it runs."""

from collections.abc import Sequence

from diagnostics.comparison.config import ComparisonConfig
from shadows_core.errors import InputError, nearest

CATEGORY_MEAN = "category_mean"

# Each metric: the column of a matrix, and how the matrices of a checkpoint are summed up.
OF_SPECTRA = {
    "well_conditioned_pct": ("well_conditioned", "mean"),
    "median_alpha": ("alpha", "median"),
    "median_hill_alpha": ("hill_alpha", "median"),
    "median_xmin": ("xmin", "median"),
    "median_tail_size": ("tail_size", "median"),
    "mean_stable_rank": ("stable_rank", "mean"),
    "mean_effective_rank": ("effective_rank", "mean"),
}
OF_A_BLOCK = {"median_alpha": ("alpha", "median"), "median_hill_alpha": ("hill_alpha", "median")}
SINCE_THE_START = {
    "mean_relative_change": ("relative_change", "mean"),
    "mean_weight_correlation": ("correlation", "mean"),
    "mean_change_variance": ("change_variance", "mean"),
    "mean_delta_effective_rank": ("delta_effective_rank", "mean"),
    "mean_update_effective_rank": ("update_effective_rank", "mean"),
}
OF_CONCENTRATION = {"change_evenness": ("evenness", "mean")}
BLOCKS = ("attention", "mlp")
#: How the benchmarks of instruction data end. Their names are known only once it is read.
_OF_INSTRUCTIONS = ("_trained", "_reworded", "_unseen", "_shuffled")

#: The metrics of the decoder. Those of another part are named as in `vision/median_alpha`.
WEIGHT_METRICS = (
    *OF_SPECTRA,
    *(f"{block}_{name}" for block in BLOCKS for name in OF_A_BLOCK),
    *SINCE_THE_START,
    *OF_CONCENTRATION,
)


def check_study_rules(settings: ComparisonConfig, benchmarks: Sequence[str]) -> None:
    """Refuse a misspelt metric before training.

    A harness task names its own metrics, so those are checked only by the comparison.
    """
    for key, rules in (("primary", settings.primary), ("exploratory", settings.exploratory)):
        for index, rule in enumerate(rules):
            owner, _, name = rule.metric.rpartition("/")
            where = f"comparison.{key}.{index}.metric"
            if name in (*WEIGHT_METRICS, CATEGORY_MEAN):
                continue
            if owner and owner not in benchmarks and not owner.endswith(_OF_INSTRUCTIONS):
                raise InputError(
                    f'{where}: there is no benchmark "{owner}".{nearest(owner, benchmarks)} '
                    f"The benchmarks are {', '.join(benchmarks)}."
                )
            if not owner and key == "primary":
                raise InputError(
                    f'{where}: there is no metric "{name}".{nearest(name, WEIGHT_METRICS)} Name a '
                    f"score as <benchmark>/<metric>, or one of {', '.join(WEIGHT_METRICS)}."
                )
