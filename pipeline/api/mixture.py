"""`shadows.mixture`: from runs on sampled mixtures of domains to a proposed one."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import get_args

import pandas as pd

from diagnostics.effects.config import FigureFormat
from diagnostics.forecast.reading import count_of
from diagnostics.mixture import mixture as mixing
from diagnostics.mixture.reading import read_available, read_swarm, read_weights, swarm_of
from diagnostics.runs.metrics import HELD_OUT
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
    maximize: bool | None = None,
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
    budget = None if tokens is None else count_of(tokens, "--tokens")
    globs, counted, further = as_names(weights), as_names(objective), as_names(scores)
    study = StudyMixtures.of(results) if (results := results_in(table)) else None
    if study and results:
        if globs:
            raise InputError("A study knows its weights. Leave --weights out, or give a table.")
        if study.target and (available is not None or budget not in (None, study.tokens)):
            raise InputError(
                "The runs repeat each domain as target.tokens and target.sizes say, so the fit "
                "holds for those alone. Leave --tokens and --available out, or change the target "
                "and run the study again."
            )
        runs = study.runs(results)
        runs.index = pd.Index([f"{condition}-{seed}" for condition, seed in runs.index])
        shares = runs[[name for name in runs.columns if name.startswith(WEIGHT)]]
        further = further or [name for name in runs.columns if name.startswith("domain/")]
        named = shares.rename(columns=lambda name: name.removeprefix(WEIGHT))
        swarm = swarm_of(named, runs.drop(columns=shares.columns), counted or [HELD_OUT], further)
        swarm = replace(swarm, notes=[*study.notes, *swarm.notes])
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
    domains = list(swarm.weights.columns)
    if "available" in sources:
        sizes: dict[str, float] | None = read_available(sources["available"], domains, decimal)
    else:
        sizes = study.available(domains, results) if study and results else None
    if study:
        budget = budget or study.tokens
    maximize = swarm.is_raised() if maximize is None else maximize
    if max_repeats is not None and budget is None:
        raise InputError("--max-repeats needs --tokens and --available, to know what a repeat is.")
    repeats = mixing.Goal.max_repeats if max_repeats is None else max_repeats
    goal = mixing.Goal(maximize, pull, sizes, budget, repeats)
    asked = None
    if "predict" in sources:
        asked = read_weights(sources["predict"], domains, globs, decimal)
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
