"""`shadows.mixture`: from runs on sampled mixtures of domains to a proposed one."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import get_args

import pandas as pd

from diagnostics.comparison.config import FigureFormat
from diagnostics.comparison.metrics import HELD_OUT
from diagnostics.forecast.reading import count_of
from diagnostics.mixture import mixture as mixing
from diagnostics.mixture.reading import read_available, read_swarm, read_weights
from pipeline.api.arguments import writable_folder
from pipeline.api.finished_runs import results_in
from pipeline.api.study import Study
from pipeline.api.study_mixtures import WEIGHT, StudyMixtures
from pipeline.api.tables import Names, Table, as_names, as_sources, check_choice, publish
from shadows_core.errors import InputError
from shadows_core.numbers import Mark


def mixture(
    table: Table | Study | None = None,
    weights: Names = (),
    objective: Names = (),
    *,
    predict: Table | None = None,
    out: str | Path | None = None,
    scores: Names = (),
    maximize: bool = False,
    pull: float = mixing.Goal.pull,
    available: Table | Mapping[str, float] | None = None,
    tokens: float | str | None = None,
    max_repeats: float | None = None,
    confirm: bool = False,
    decimal: Mark | None = None,
    figure_format: FigureFormat = "svg",
    show: bool = False,
) -> mixing.Mixture:
    """Propose weights for the domains. The result has a DataFrame for each table.

    `table` is a file or a DataFrame with a row a run, and `weights` and `objective` are globs of
    its columns. Or it is a study with `mixtures`, by default that in the working folder. With
    `out`, the tables and `report.html` are also written there. `show` prints the
    findings; without it, the rows of `.warnings` are Python warnings. The rest are the flags of
    `shadows mixture`.
    """
    check_choice("--figure-format", figure_format, get_args(FigureFormat))
    check_choice("--decimal", decimal or ".", get_args(Mark))
    folder = None if out is None else writable_folder(out)
    if isinstance(available, Mapping):
        available = pd.DataFrame(available.items(), columns=["domain", "tokens"])
    given = {"predict": predict, "available": available}
    sources = {key: as_sources(one)[0] for key, one in given.items() if one is not None}
    sizes = read_available(sources["available"], decimal) if "available" in sources else None
    budget = None if tokens is None else count_of(tokens, "--tokens")
    globs, counted, further = as_names(weights), as_names(objective), as_names(scores)
    study = StudyMixtures.of(results) if (results := results_in(table)) else None
    if study and results:
        if globs:
            raise InputError("A study knows its weights. Leave --weights out, or give a table.")
        runs, counted = study.runs(results), counted or [HELD_OUT]
        further = further or [str(name) for name in runs if str(name).startswith("domain/")]
        swarm = read_swarm(runs, [f"{WEIGHT}*"], counted, further)
        named = swarm.weights.rename(columns=lambda name: name.removeprefix(WEIGHT))
        swarm = replace(swarm, weights=named, notes=[*study.notes, *swarm.notes])
        sizes = sizes or study.available(list(named.columns))
        budget = budget or (study.tokens if sizes else None)
    elif confirm:
        raise InputError("--confirm adds conditions to a study. Run it in one, with no table.")
    elif not (globs and counted):
        raise InputError(
            "Name the table's columns of weights and of scores, as in --weights 'w_*' "
            "--objective 'loss_*'."
        )
    else:
        sources["table"] = as_sources(table)[0]
        swarm = read_swarm(sources["table"], globs, counted, further, decimal)
    if max_repeats is not None and budget is None:
        raise InputError("--max-repeats needs --tokens and --available, to know what a repeat is.")
    repeats = mixing.Goal.max_repeats if max_repeats is None else max_repeats
    goal = mixing.Goal(maximize, pull, sizes, budget, repeats)
    asked = None
    if "predict" in sources:
        asked = read_weights(sources["predict"], list(swarm.weights.columns), globs, decimal)
    result = mixing.mixture(swarm, goal, asked)
    if folder or show:
        from diagnostics.report.mixture_page import mixture_page

        page = mixture_page(result, swarm.objective, maximize)
        publish(result.tables(), page, list(sources.values()), folder, figure_format, int(show))
    for message in () if show else result.warnings["message"]:
        warnings.warn(message, stacklevel=2)
    if study and confirm:
        print(study.confirm(result, repeats))
    return result
