"""The checks of a run against its control: it differs as declared, and in nothing else."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

from diagnostics.runs.checks import RERUN, Outcome
from diagnostics.runs.checks.copies import TELLING_SCORES, descends_from_start
from diagnostics.runs.checks.run import differing_steps, is_proven
from diagnostics.runs.design import Declaration
from diagnostics.runs.record import MODEL, NAMED, STUDY, RunRecord
from shadows_core.errors import first_few

_BATCH_SHAPE = ("training.batch_size", "training.sequence_length", "training.shuffle_rows")
_TOKENS_WITHIN = 0.01
#: The settings that make the learning rate, in the words of any trainer.
_OF_THE_RATE = re.compile(
    r"(?<![a-z])(lr|learning[-_]?rate|sched\w*|warm_?up|final_rate|"
    r"(?<!weight_)decay_(fraction|ratio|steps|iters|style|type))(?![a-z])",
    re.IGNORECASE,
)
#: These name a run, or say where and how it is stored. Any part of a dotted key may be one.
_LABELS = {
    *("output_dir", "logging_dir", "save_folder", "dump_folder", "tensorboard_dir", "run_name"),
    *("wandb_exp_name", "_wandb", "hub_model_id", "hub_token", "push_to_hub_token"),
    *("_name_or_path", "transformers_version", "use_cache"),
}


@dataclass(frozen=True)
class RunPair:
    """A run, a run of its control, and how the two conditions are declared to differ."""

    run: RunRecord
    control: RunRecord
    declaration: Declaration
    #: The two are meant to share their initial weights and their order of data.
    is_paired: bool

    @property
    def is_trained(self) -> bool:
        return bool(self.run.provenance and self.control.provenance)

    @property
    def rerun(self) -> str:
        return f" {RERUN}" if self.is_trained else ""

    @cached_property
    def declared(self) -> tuple[str, ...]:
        own = (f"training.{key}" for key in self.declaration.declared)
        return (*own, *self.run.declared, *self.control.declared)

    def declares(self, key: str) -> bool:
        """A glob covers all the keys below those that it matches."""
        return any(fnmatchcase(key, g) or fnmatchcase(key, f"{g}.*") for g in self.declared)

    @cached_property
    def kinds(self) -> list[str]:
        """The files of settings that both have."""
        shared = [kind for kind in self.run.settings if kind in self.control.settings]
        return [STUDY] if STUDY in shared else shared

    @cached_property
    def changed_settings(self) -> list[tuple[str, str]]:
        """The kind of file and the key."""
        sides = (
            (kind, self.run.settings[kind], self.control.settings[kind]) for kind in self.kinds
        )
        return [
            (kind, key)
            for kind, ours, theirs in sides
            for key in sorted({*ours, *theirs})
            if ours.get(key) != theirs.get(key)
        ]

    @cached_property
    def declared_changes(self) -> list[str]:
        return [key for _, key in self.changed_settings if self.declares(key)]

    @cached_property
    def changed_batches(self) -> list[int]:
        """Runs of different lengths are the budget's breach."""
        first = self.run.first_step
        return [first + step for step in differing_steps(self.run.batches, self.control.batches)]

    @cached_property
    def stray_batches(self) -> list[int]:
        """Those that differ outside its window."""
        if window := self.run.window:
            return [step for step in self.changed_batches if step not in range(*window)]
        changed = self.changed_batches if self.is_trained else []
        return [step for step in changed if not self.declaration.may_differ_at(step)]

    @cached_property
    def changed_rates(self) -> list[int]:
        ours, theirs = self.run.learning_rates, self.control.learning_rates
        return [
            step
            for step in _finite_in_both(ours, theirs)
            if not math.isclose(ours[step], theirs[step], rel_tol=1e-4, abs_tol=1e-12)
        ]

    @property
    def has_other_shape(self) -> bool:
        return any(key in _BATCH_SHAPE for key in self.declared_changes)

    @property
    def has_diverged(self) -> bool:
        return bool(self.run.diverged_at or self.control.diverged_at)


def pair_checks(pair: RunPair) -> dict[str, Outcome | None]:
    alone: Outcome = ("unknown", f"No run of {pair.control.condition} is paired with it.")
    batches = _batches_of_control(pair) if pair.is_paired else alone
    return {
        "budget": _budget(pair),
        "learning_rate": _learning_rate(pair),
        "model": _same(pair, ["shapes"], "another model", "a checkpoint"),
        "tokenizer": _same(
            pair, ["tokenizer", "tokenizer_file"], "another tokenizer", "a tokenizer.json"
        ),
        "settings": _settings(pair),
        "initial_weights": _initial_weights(pair) if pair.is_paired else alone,
        "batches": batches if pair.is_trained else None,
        "intervention": _intervention(pair) if pair.is_paired else alone,
    }


def _same(pair: RunPair, keys: Sequence[str], other: str, needs: str) -> Outcome:
    """By the first of these hashes that both runs have."""
    ours, theirs, name = pair.run.hashes, pair.control.hashes, pair.control.condition
    if not (key := next((key for key in keys if key in ours and key in theirs), None)):
        return "unknown", f"That needs {needs} of both runs."
    if ours[key] != theirs[key]:
        return "failed", f"It has {other} than {name}.{pair.rerun}"
    return "passed", f"As in {name}."


def _initial_weights(pair: RunPair) -> Outcome:
    keys, name = ["initial_weights", "initial_tensors"], pair.control.condition
    status, detail = _same(pair, keys, "other initial weights", "a checkpoint of step 0")
    if status == "failed":
        return status, detail + " If so meant, set `unpaired: true`." * (not pair.is_trained)
    states = {one.hashes.get("initial_optimizer") for one in (pair.run, pair.control)}
    if pair.is_trained and len(states) > 1:
        return "failed", f"It starts from another optimiser's state than {name}. {RERUN}"
    for one in (pair.run, pair.control) if status == "passed" and not pair.is_trained else ():
        if not (one.provenance or descends_from_start(one)):
            return "unknown", f"No later checkpoint of {one.name} descends from its step 0."
    return status, detail


def _settings(pair: RunPair) -> Outcome:
    """A model's config.json can fail it, and only the trainer's settings can pass it."""
    name, one_sided = pair.control.condition, []
    keys = [
        (kind, key)
        for kind, key in pair.changed_settings
        if not (pair.declares(key) or _is_incidental(key, pair.is_paired))
    ]
    for kind, key in keys:
        ours, theirs = pair.run.settings[kind], pair.control.settings[kind]
        # What a library writes out in full has other keys in its other versions.
        if kind not in (STUDY, NAMED) and not (key in ours and key in theirs):
            one_sided.append(key)
            continue
        a, b = (str(side.get(key, "not set"))[:80] for side in (ours, theirs))
        if kind == STUDY:
            return "failed", f"{key} is {a}, but {b} in {name}, and this is undeclared. {RERUN}"
        wrong = ", ".join([key for own, key in keys if own == kind][:10])
        return "failed", (
            f"In its {kind}, {key} is {a}, but {b} in {name}. If so meant, give the run "
            f"`declared: [{wrong}]`."
        )
    if not set(pair.kinds) - {MODEL}:
        return "unknown", "That needs `settings` of both runs, or their training_args.bin."
    if one_sided:
        return "unknown", f"Only one of the two runs states {first_few(one_sided, 8)}."
    changes = first_few(pair.declared_changes, 8)
    return "passed", f"As in {name}{f', apart from {changes} as declared' if changes else ''}."


def _is_incidental(key: str, same_seed: bool) -> bool:
    parts = key.split(".")
    is_seed = any(f"_{part}".endswith("_seed") for part in parts)
    return not _LABELS.isdisjoint(parts) or (is_seed and not same_seed)


def _budget(pair: RunPair) -> Outcome:
    run, control, name = pair.run, pair.control, pair.control.condition
    if pair.is_trained:
        budgets = (int(size or 0) for one in (run, control) for size in (one.steps, one.tokens))
        breach = budget_breach(*budgets)
        return ("failed", breach) if breach else ("passed", f"As in {name}.")
    steps = [_own_steps(run, control), _own_steps(control, run)]
    tokens = [run.tokens, control.tokens]
    for unit, (ours, theirs), within in (("steps", steps, 0.0), ("tokens", tokens, _TOKENS_WITHIN)):
        if ours and theirs and not math.isclose(ours, theirs, rel_tol=within):
            return "failed", f"It has {ours:,.0f} {unit}, and {name} has {theirs:,.0f}."
    # Batches that are equal somewhere have one shape.
    is_recorded = all(one.steps and one.last_step <= one.steps for one in (run, control))
    if is_recorded and set(run.batches) & set(control.batches):
        return "passed", f"Both have {steps[0]:,} batches of one shape."
    if all(steps):
        return "unknown", f"Both have {steps[0]:,} steps, but no file shows the tokens of a step."
    return "unknown", "That needs `batches` of both runs."


def _own_steps(run: RunRecord, other: RunRecord) -> int | None:
    """A run that was measured past the end of a study's run is longer than it."""
    if run.steps:
        return run.steps - run.first_step
    return run.last_step if other.provenance and run.last_step > (other.steps or 0) else None


def _learning_rate(pair: RunPair) -> Outcome:
    ours, theirs = pair.run.learning_rates, pair.control.learning_rates
    name, steps = pair.control.condition, _finite_in_both(ours, theirs)
    if pair.changed_rates:
        # A study's runs have all their settings audited, and many of those bear on the rate.
        keys = (*pair.declared, *pair.declared_changes)
        if causes := [key for key in keys if pair.is_trained or _OF_THE_RATE.search(key)]:
            return "passed", f"It differs from that of {name}, by its declared {causes[0]}."
        step = pair.changed_rates[0]
        detail = f"It is {ours[step]:g} at step {step:,}, and {theirs[step]:g} in {name}."
        remedy = " If so meant, add the rate's setting to the run's `declared`, such as `lr`."
        return "failed", detail + (pair.rerun or remedy)
    if not any(ours[step] for step in steps):
        return "unknown", "That needs `logs` of both runs, with the rate at the same steps."
    end = max(*ours, *theirs)
    if not (pair.is_trained or pair.has_diverged) and 2 * steps[-1] < end:
        return "unknown", f"The logs have no common step after {steps[-1]:,} of {end:,}."
    return "passed", f"Equal at {len(steps):,} steps."


def _batches_of_control(pair: RunPair) -> Outcome:
    name, has_window = pair.control.condition, bool(pair.declaration.operations or pair.run.window)
    if pair.has_other_shape:
        return "unknown", f"Its batches have another shape or order than those of {name}."
    if stray := pair.stray_batches:
        message = f"{len(stray):,} batches{' outside its window' * has_window} are not those of"
        return "failed", f"{message} {name}, from step {stray[0]:,} on.{pair.rerun}"
    hashes = {one.hashes.get("batches") for one in (pair.run, pair.control)}
    if not (has_window or pair.has_diverged) and len(hashes) > 1:
        return "failed", f"Its batches are not those of {name}.{pair.rerun}"
    return "passed", f"Its batches{' outside its window' * has_window} are those of {name}."


def _intervention(pair: RunPair) -> Outcome:
    run, control, name = pair.run, pair.control, pair.control.condition
    last = max(run.weights, default=0)
    is_copy = last > run.first_step + 1 and run.weights[last] == control.weights.get(last)
    if is_copy and not pair.is_trained:
        # Up to the intervention they are the same, and only a window or batches say where that is.
        starts = [*pair.changed_batches[:1], *(run.window or ())[:1]]
        has_parted = any(start + 1 < last for start in starts)
        message = f"At step {last:,} it has the very weights of {name}. Check its paths."
        return "failed" if has_parted else "unknown", message
    if not (pair.is_trained or (run.batches and control.batches)):
        return "unknown", "That needs `batches` of both runs."
    is_open = not pair.is_trained and (pair.changed_batches or not pair.declared)
    return (
        _of_data(pair) if pair.declaration.operations or run.window or is_open else _of_keys(pair)
    )


def _of_data(pair: RunPair) -> Outcome:
    name, changed = pair.control.condition, pair.changed_batches
    if pair.has_other_shape or (pair.stray_batches and not pair.is_trained):
        return _batches_of_control(pair)
    hashes = {one.hashes.get("batches") for one in (pair.run, pair.control)}
    if len(changed) == len(pair.stray_batches) or (pair.is_trained and len(hashes) == 1):
        if pair.has_diverged:
            return "unknown", "A run diverged before any of their batches differed."
        if operations := ", ".join(pair.declaration.operations):
            message = f"{operations} changed none of the batches of {name}."
            return "failed", f"{message} Make the operation stronger, or drop the condition."
        return "failed", f"It consumed the very batches of {name}."
    if not (pair.run.window or (is_proven(pair.run) and is_proven(pair.control))):
        return "unknown", "That needs its `window`, or the proven `corpus` of both runs."
    return (
        "passed",
        f"{len(changed):,} batches differ, from step {changed[0]:,} to {changed[-1]:,}.",
    )


def _of_keys(pair: RunPair) -> Outcome:
    """With its control's batches, it is the settings that have to have done something."""
    name, ours, theirs = pair.control.condition, pair.run.losses, pair.control.losses
    is_stated = bool(set(pair.kinds) - {MODEL})
    changes = first_few(pair.declared_changes, 8)
    if not changes and pair.changed_rates and not pair.is_trained:
        changes = "learning rate"
    if not changes:
        if is_stated:
            return "failed", twin_breach(name)
        return "unknown", f"It has the batches of {name}, and no file shows another setting."
    steps = _finite_in_both(ours, theirs)
    is_whole = pair.is_trained or len(steps) >= TELLING_SCORES
    if is_whole and not pair.has_diverged and all(ours[step] == theirs[step] for step in steps):
        message = f"Its loss is that of {name} at every step, so its settings did nothing."
        return "failed", f"{message} Override a setting that this run uses."
    return "passed", f"It differs from {name} in its {changes}."


def budget_breach(steps: int, tokens: int, control_steps: int, control_tokens: int) -> str | None:
    """Another budget is a breach even when declared: more training would pass for better data."""
    if (steps, tokens) == (control_steps, control_tokens):
        return None
    return (
        f"It has {steps:,} steps and {tokens:,} tokens, but its control has {control_steps:,} and "
        f"{control_tokens:,}. Give it the same budget, or a baseline of its own (compare_to: null)."
    )


def twin_breach(control: str | None) -> str:
    message = f"It has the data and the settings of {control}."
    return f"{message} Give it `data`, or other values in `training`."


def pair_notes(pair: RunPair) -> Iterator[tuple[str, str]]:
    name, ours, theirs = pair.control.condition, pair.run.provenance, pair.control.provenance
    if pair.run.scores and pair.run.scores == pair.control.scores and not pair.is_trained:
        yield "same_scores", f"It has the very scores of {name}. Check their paths."
    elif pair.run.weights and pair.run.weights == pair.control.weights and not pair.is_trained:
        yield "same_scores", f"It has the very weights of {name}. Check their paths."
    if not (ours and theirs):
        return
    if ours.source != theirs.source:
        yield "code", f"It differs from {name} in its code."
    for kind in ("hardware", "versions"):
        own, other = getattr(ours, kind), getattr(theirs, kind)
        keys = [key for key in own | other if own.get(key) != other.get(key)]
        if values := [f"{key} ({own.get(key)} against {other.get(key)})" for key in keys]:
            yield kind, f"It differs from {name} in {', '.join(values)}."


def _finite_in_both(ours: Mapping[int, float], theirs: Mapping[int, float]) -> list[int]:
    return sorted(step for step in ours if math.isfinite(ours[step] + theirs.get(step, math.nan)))
