"""What the outdated part of a study will cost."""

import statistics
from collections.abc import Collection
from dataclasses import dataclass

from pipeline.config.forks import kept_steps, leaders
from pipeline.config.study import Study
from pipeline.layout import Run
from shadows_core.fingerprint import fingerprint
from shadows_core.formats import RUN
from shadows_core.hub import model_folder
from train.config import ModelConfig
from train.cost import ModelSize, RunCost, model_size, run_cost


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
    #: From this study's finished runs with the same cost a token; None while a size has none.
    measured_tokens_per_second: float | None
    #: What shared prefixes have taken off `tokens`.
    tokens_saved: int = 0
    #: Of the states that these runs keep for others.
    kept_bytes: int = 0


def run_costs(study: Study) -> dict[str, RunCost]:
    """Of one run of each condition."""
    # A vision encoder is left out: by default it adds a tenth to the smallest decoder.
    sizes: dict[str, ModelSize] = {}
    costs: dict[str, RunCost] = {}
    for name, condition in study.conditions.items():
        length = condition.training.sequence_length
        if (shape := fingerprint([condition.model, length])) not in sizes:
            sizes[shape] = _size(study, condition.model, length)
        costs[name] = run_cost(sizes[shape], condition.training)
    return costs


def estimate(study: Study, to_train: Collection[Run]) -> Estimate:
    costs = run_costs(study)
    spent = [costs[run.condition] for run in to_train]
    share, runs = study.launcher.share_prefix, set(to_train)
    saved = dict.fromkeys(runs, 0)
    # A state is kept once, whichever of the runs that are alike up to there keeps it.
    states = {(r, s) for r, steps in kept_steps(study.table, share).items() for s in steps}
    for run, (_, step) in (leaders(study.table, runs) if share else {}).items():
        condition = study.conditions[run.condition]
        step_tokens = condition.training.tokens // condition.training.steps
        saved[run] = (step - condition.first_step) * step_tokens
        states -= {(run, earlier) for own, earlier in states if own == run and earlier <= step}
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
        measured_tokens_per_second=measured_speed(study, spent or list(costs.values())),
        tokens_saved=sum(saved.values()),
        kept_bytes=sum(costs[run.condition].state_bytes for run, _ in states if run in runs),
    )


def _size(study: Study, model: ModelConfig, sequence_length: int) -> ModelSize:
    tokenizer = study.pool.tokenizer
    vocabulary, start = tokenizer.vocab_size, None
    if model.pretrained:
        start = model_folder(model.pretrained, model.revision, ["config.json"])
    elif tokenizer.name:
        from transformers import AutoTokenizer

        folder = model_folder(tokenizer.name, tokenizer.revision, ["*.json", "*.txt", "*.model"])
        vocabulary = len(AutoTokenizer.from_pretrained(folder, trust_remote_code=False))
    return model_size(model, vocabulary, sequence_length, start)


def measured_speed(study: Study, costs: Collection[RunCost]) -> float | None:
    """The speed over all these runs, each at the median speed of its size."""
    rates: dict[int, list[float]] = {}
    for path in study.root.glob("runs/*/seed*/run.json"):
        record = RUN.read_if_valid(path, "flops_per_token", "tokens_per_second")
        if record and record["tokens_per_second"]:
            rates.setdefault(record["flops_per_token"], []).append(record["tokens_per_second"])
    if any(cost.flops // cost.tokens not in rates for cost in costs):
        return None
    seconds = sum(c.tokens / statistics.median(rates[c.flops // c.tokens]) for c in costs)
    return sum(cost.tokens for cost in costs) / seconds
