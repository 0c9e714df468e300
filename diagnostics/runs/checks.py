"""The checks of the audit. Each passes only on evidence, and gives None where it does not apply."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from statistics import median
from typing import Any, Literal

from diagnostics.names import first_few
from diagnostics.runs.design import Declaration
from diagnostics.runs.metrics import is_loss
from diagnostics.runs.record import MODEL, NAMED, STUDY, RunRecord, Scoring
from shadows_core.fingerprint import fingerprint
from shadows_core.versions import same_version

Status = Literal["passed", "failed", "unknown"]
Outcome = tuple[Status, str]

#: The checks of any run, with what each holds to be true. An imported run may waive them.
OF_ANY_RUN = {
    "scoring": "All runs were scored on the same items, with the same prompts and task versions.",
    "independent_seeds": "No two seeds of a condition are the same run.",
    "checkpoints": "No checkpoint is a copy of another step's.",
    "test_items": "No test item entered training undeclared.",
    "batches": "Each run consumed its corpus's batches, and outside its window its control's.",
    "intervention": "Each intervention changed something.",
    "budget": "Each run has its control's number of steps and tokens.",
    "learning_rate": "Each run has its control's learning rate, unless it declares another.",
    "model": "Each run has the matrices of its control's model, in their shapes.",
    "initial_weights": "Each run starts from its control's weights and optimiser's state.",
    "tokenizer": "Each run has its control's tokenizer.",
    "settings": "No setting differs from the control's undeclared.",
}
#: With those that only a study's own runs have.
CHECKS = {
    "current": "Each run was made from the study's present settings and data.",
    "complete": "Each run ended or diverged, and each checkpoint has its spectra and scores.",
    "weights": "The checkpoints that were measured are those that training wrote.",
    "trunk": "Each branch left from its trunk's state, and replays none of its batches unasked.",
    "twins": "No run trained on a rewrite of a held-out record, or on another twin of one.",
    **OF_ANY_RUN,
}

_RERUN = "Run `dvc repro`; if that trains nothing, delete the run's folder first."
_BATCH_SHAPE = ("training.batch_size", "training.sequence_length", "training.shuffle_rows")
_TOKENS_WITHIN = 0.01
#: Scores that differ in these are of the same questions, and may still differ a little.
_MINOR = ("precision", "harness")
#: What a result file has to state. A study states its `questions` themselves.
_STATED = ("shots", "limit", "version")
#: Fewer scores than this can agree by chance. A loss of six digits or more counts as several.
_TELLING_SCORES, _PRECISE_LOSS = 10, 5
#: A run that has lost all likeness to its step 0 by this step did not start there.
_EARLY_STEPS = 1000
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


# ---- One run


def run_checks(
    run: RunRecord, siblings: Sequence[RunRecord], trunk: RunRecord | None
) -> dict[str, Outcome | None]:
    """`siblings` are the earlier seeds of its condition."""
    return {
        "current": _current(run),
        "complete": _complete(run),
        "weights": _weights(run),
        "trunk": _trunk(run, trunk),
        "twins": _twins(run),
        "independent_seeds": _independent(run, siblings),
        "checkpoints": _checkpoints(run),
        "test_items": _test_items(run),
        "batches": None if run.provenance else _batches_of_corpus(run),
    }


def _current(run: RunRecord) -> Outcome | None:
    if not ((own := run.provenance) and (wanted := own.expected)):
        return None
    if own.run != (wanted.condition, wanted.seed):
        return "failed", f"Its folder holds seed {own.run[1]} of {own.run[0]}. {_RERUN}"
    if own.spec_fingerprint != wanted.spec_fingerprint:
        return "failed", f"It is stale: it was trained under other settings. {_RERUN}"
    if own.corpus_fingerprint != wanted.corpus_fingerprint or not own.trained_on_corpus:
        return "failed", f"It is stale: its data is not what the settings now give. {_RERUN}"
    return "passed", "Its settings and its corpus have the expected fingerprints."


def _complete(run: RunRecord) -> Outcome | None:
    if not (own := run.provenance):
        return None
    steps = (run.diverged_at - 1 if run.diverged_at else run.steps or 0) - run.first_step
    if len(run.batches) != steps:
        return "failed", f"It records {len(run.batches)} batches for {steps} steps. {_RERUN}"
    for table, (found, _) in own.measured.items():
        if odd := sorted(found ^ set(own.checkpoints)):
            return "failed", f"Its {table} and checkpoints disagree at step {odd[0]}. {_RERUN}"
    return "passed", f"It has {steps:,} batches, and {len(own.checkpoints)} measured checkpoints."


def _weights(run: RunRecord) -> Outcome | None:
    if not (own := run.provenance):
        return None
    found = dict(own.present_files)
    written = found if own.checkpoint_files is None else own.checkpoint_files
    if changed := sorted(name for name in written | found if written.get(name) != found.get(name)):
        return "failed", f"Its {changed[0]} is not as training wrote it. {_RERUN}"
    for table, (_, measured) in own.measured.items():
        if measured != fingerprint(written) and (measured or own.checkpoint_files is not None):
            message = f"Its {table} are not of the checkpoints that training wrote."
            return "failed", f"{message} Delete them, and run `dvc repro`."
    if not own.checkpoint_files:
        return "unknown", "Its release took no fingerprints of checkpoints as it wrote them."
    return "passed", f"All {len(written):,} files are as training wrote them."


def _trunk(run: RunRecord, trunk: RunRecord | None) -> Outcome | None:
    if not (start := run.provenance and run.provenance.start):
        return None
    if not (trunk and trunk.provenance):
        return "unknown", f"Its trunk, {start.condition}, is not among these runs."
    before, folder = start.step - trunk.first_step, f"step{start.step}/"
    written = (trunk.provenance.checkpoint_files or {}).items()
    files = {name.removeprefix(folder): value for name, value in written if name.startswith(folder)}
    is_same = start.files == fingerprint(files) if start.files and files else None
    if start.losses and not start.stand_in:
        is_same = start.losses == fingerprint(list(trunk.losses.values())[:before])
    point = f"the state of {start.condition} at step {start.step}"
    if is_same is False:
        return "failed", f"It did not leave from {point}. {_RERUN}"
    # A trunk that repeats whole batches would have gone on doing so.
    replayed = set(run.batches) & set(trunk.batches[:before]) - set(trunk.batches[before:])
    if run.first_step and replayed and not start.repeat:
        message = f"{len(replayed)} of its batches are ones that {start.condition} had trained on."
        return "failed", f"{message} Set start.repeat=true if that is meant. Otherwise: {_RERUN}"
    if is_same is None:
        return "unknown", f"No fingerprint ties its start to {point}."
    return "passed", f"It left from {point}."


def _independent(run: RunRecord, siblings: Sequence[RunRecord]) -> Outcome | None:
    outcomes = [_apart_from_seed(run, other) for other in siblings]
    return min(outcomes, key=lambda outcome: worst_first(outcome[0]), default=None)


def worst_first(status: Status) -> int:
    return ("failed", "unknown", "passed").index(status)


def _apart_from_seed(run: RunRecord, other: RunRecord) -> Outcome:
    seed = f"seed {other.seed}"
    remedy = "Drop one." if run.provenance else "Check its paths, or drop one."
    if run.provenance and run.batches and run.hashes == other.hashes:
        message = f"It has the initial weights and batches of {seed}, and so is no further evidence"
        return "failed", f"{message}. {remedy}"
    if steps := _steps_shared(run, other):
        return "failed", f"At step {steps[0]:,} it has the very weights of {seed}. {remedy}"
    for one, trunk in ((run, other), (other, run)):
        if _started_elsewhere(one) and _are_related(_later_sample(one), _later_sample(trunk)):
            message = f"Seed {one.seed} goes on from the weights of seed {trunk.seed}"
            return "failed", f"{message}, and not from its own step 0. {remedy}"
    shared = [key for key in run.scores if key in other.scores and key[0] > run.first_step]
    is_equal = bool(shared) and all(run.scores[key] == other.scores[key] for key in shared)
    same_files = run.scoring and not run.provenance and run.scoring == other.scoring
    if is_equal and (same_files or are_telling((key[1], run.scores[key]) for key in shared)):
        return "failed", f"It has the very scores of {seed}. {remedy}"
    in_both = any(step and step in other.weights for step in run.weights)
    if run.provenance or (shared and not is_equal) or in_both:
        return "passed", "It is another run than each earlier seed."
    return "unknown", f"No score or checkpoint of a common step tells it from {seed}."


def _steps_shared(run: RunRecord, other: RunRecord) -> list[int]:
    """Where its trained weights are those of the other, at any of that one's steps."""
    start = run.weights.get(run.first_step)
    trained = {step: own for step, own in run.weights.items() if step > run.first_step}
    theirs = set(other.weights.values())
    return sorted(s for s, own in trained.items() if own in theirs and own != start)


def are_telling(scores: Iterable[tuple[str, float]]) -> bool:
    """Whether two runs cannot have all these scores in common by chance."""
    is_precise = (is_loss(name) and float(f"{value:.5g}") != value for name, value in scores)
    return sum(_PRECISE_LOSS if one else 1 for one in is_precise) >= _TELLING_SCORES


def _copies(run: RunRecord) -> list[list[int]]:
    """Each group of steps with the same weights."""
    return _alike(run.weights, run.first_step)


def _repeats(run: RunRecord) -> list[list[int]]:
    """Those, and the steps with no checkpoint whose result files have the same scores."""
    tasks = tuple({f"{one.task}/" for one in run.scoring})
    by_step: dict[int, dict[str, float]] = defaultdict(dict)
    for (step, name), value in run.scores.items():
        if step not in run.weights and name.startswith(tasks):
            by_step[step][name] = value
    results = {
        step: fingerprint(own)
        for step, own in by_step.items()
        # Untrained models score 0 on many tasks, so each value counts once.
        if are_telling({value: (name, value) for name, value in own.items()}.values())
    }
    return _alike({**run.weights, **results}, run.first_step)


def _alike(fingerprints: Mapping[int, str], first_step: int) -> list[list[int]]:
    """The groups of steps with one fingerprint. A warm-up's first update changes nothing."""
    groups: dict[str, list[int]] = defaultdict(list)
    for step in sorted(fingerprints):
        groups[fingerprints[step]].append(step)
    first_update = [first_step, first_step + 1]
    return [steps for steps in groups.values() if len(steps) > 1 and steps != first_update]


def _checkpoints(run: RunRecord) -> Outcome:
    if run.provenance and run.provenance.checkpoint_files:
        return "passed", "Training took the fingerprint of each as it wrote it."
    if copies := _copies(run):
        remedy = _RERUN if run.provenance else "Check the files, or narrow `checkpoints`."
        return "failed", f"Its steps {_listed(copies[0])} have the very same weights. {remedy}"
    if len(run.weights) < 2:
        return "unknown", "That needs two of its checkpoints."
    return "passed", f"None of its {len(run.weights):,} checkpoints is a copy."


def _test_items(run: RunRecord) -> Outcome:
    if not (run.test_overlap and _is_proven(run)):
        return "unknown", "That needs its `batches`, and a `corpus` that a study searched."
    for name, documents in sorted(run.test_overlap.items()):
        if documents and name not in run.declared_overlap:
            detail = f"{documents:,} of its documents overlap the test items of {name}."
            return "failed", f"{detail} Drop them or declare them, under `decontamination`."
    if unsearched := sorted(set(run.tested_on) - run.test_overlap.keys()):
        names = first_few(unsearched, 8)
        return "unknown", f"Its corpus was not searched for the items of {names}."
    start = run.provenance and run.provenance.start
    if _released(run) or (start and start.study):
        return "unknown", "The text that its starting weights were trained on was not searched."
    if kept := [name for name, documents in run.test_overlap.items() if documents]:
        return "passed", f"By declaration, its corpus has test items of {first_few(kept, 8)}."
    return "passed", f"Its corpus has no test items of {first_few(sorted(run.test_overlap), 8)}."


def _twins(run: RunRecord) -> Outcome | None:
    if run.heldout_twins is None:
        return None
    if run.heldout_twins:
        return "failed", (
            f"{run.heldout_twins:,} of its documents have the id of a held-out record, which "
            "flatters its held-out score. Delete work/pool and work/corpora, and run `dvc repro`."
        )
    if not _is_proven(run):
        return "unknown", "It was not trained on the corpus that was searched."
    return "passed", "No document of its corpus has the id of a held-out record."


def _batches_of_corpus(run: RunRecord) -> Outcome:
    ours, planned = run.batches, run.corpus_batches
    if not (ours and planned):
        return "unknown", "That needs its `batches` and `corpus`."
    if wrong := _differing(ours, planned):
        return "failed", (
            f"{len(wrong):,} of its {len(ours):,} batches are not those of its corpus, from step "
            f"{wrong[0]:,} on. Train with the corpus's batch size, and with no shuffling."
        )
    if len(ours) > len(planned) or (len(ours) < len(planned) and not run.diverged_at):
        return "failed", (
            f"It records {len(ours):,} batches, and its corpus has {len(planned):,}. Train for "
            "that many steps."
        )
    if run.last_step > len(ours):
        return "unknown", f"It has step {run.last_step:,}, and records only {len(ours):,} batches."
    return "passed", f"All {len(ours):,} batches are those of its corpus."


def _is_proven(run: RunRecord) -> bool:
    return bool(run.provenance) or _batches_of_corpus(run)[0] == "passed"


def _released(run: RunRecord) -> str | None:
    return run.settings.get(STUDY, {}).get("model.pretrained")


def _later_sample(run: RunRecord) -> Mapping[str, Any]:
    return next((own for step, own in sorted(run.weight_samples.items()) if step), {})


def _are_related(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> bool | None:
    """Whether the median correlation of their matrices is five standard errors above 0."""
    names = [name for name in ours if name in theirs and len(ours[name]) == len(theirs[name])]
    if not names:
        return None
    error = math.sqrt(math.pi / 2 / sum(len(ours[name]) for name in names))
    return median(float(ours[name] @ theirs[name]) for name in names) > min(5 * error, 0.5)


def _started_elsewhere(run: RunRecord) -> bool:
    """Later, weight decay too can wipe out all likeness to step 0."""
    is_related = _are_related(run.weight_samples.get(0, {}), _later_sample(run))
    return is_related is False and not run.provenance and max(run.weight_samples) <= _EARLY_STEPS


def left_out(run: RunRecord, siblings: Sequence[RunRecord]) -> set[int]:
    """The checkpoints that would count twice, and a step 0 that is not where the run started."""
    steps = {step for group in _repeats(run) for step in group[:-1]} - {run.first_step}
    steps.update(step for other in siblings for step in _steps_shared(run, other))
    return steps | {0} if _started_elsewhere(run) else steps


def run_notes(
    run: RunRecord, siblings: Sequence[RunRecord], is_baseline: bool
) -> Iterator[tuple[str, str]]:
    """What is allowed, and what a reader should still know."""
    for steps in _repeats(run):
        what = "weights" if steps in _copies(run) else "scores, as copies of a checkpoint have"
        message = f"Its steps {_listed(steps)} have the very same {what}."
        yield "identical_checkpoints", f"{message} Only the last of them is compared."
    if _started_elsewhere(run):
        message = f"Its weights at step {max(run.weight_samples):,} bear no likeness to its step 0"
        yield (
            "other_start",
            f"{message}, so it started elsewhere. No change is measured from there.",
        )
    for other in siblings:
        if _are_related(_later_sample(run), _later_sample(other)):
            message = f"It descends from the same weights as seed {other.seed}, so the interval"
            yield "shared_start", f"{message} leaves out the noise that other weights would bring."
            break
    for benchmark in run.declared_overlap:
        if documents := run.test_overlap.get(benchmark):
            message = f"By declaration, {documents} of its documents overlap the test items"
            yield "declared_overlap", f"{message} of {benchmark}."
    if not (own := run.provenance):
        return
    wanted = own.expected
    is_current = wanted and own.spec_fingerprint == wanted.spec_fingerprint
    if wanted and is_current and not same_version(own.code, wanted.code):
        yield "kept_run", "It was trained by an earlier version of the numerics, and kept."
    if run.diverged_at:
        yield "diverged", f"It diverged at step {run.diverged_at}, and has no later checkpoint."
    if own.changed_code:
        yield "changed_code", "It was resumed under other code than it began with."
    if own.tokens_of_trunk:
        message = f"{own.tokens_of_trunk:,} tokens of its text are ones that its trunk had read."
        yield "repeats_trunk", f"{message} Its exposures count both readings."
    if is_baseline:
        yield from _start_notes(run)


def _start_notes(run: RunRecord) -> Iterator[tuple[str, str]]:
    """What a baseline's start means holds for all that is compared with it, and is said once."""
    if released := _released(run):
        message = f"It goes on from the released model {released}, whose history is unknown."
        risk = "That model may have read this run's text, or test items, and no exposure counts it."
        yield "unknown_history", f"{message} {risk}"
    if not (start := run.provenance and run.provenance.start):
        return
    if start.seed != run.seed:
        message = f"It leaves from seed {start.seed} of {start.condition}, so its seed varies only"
        scope = "the order of its own data, and the interval leaves out the trunk's own noise."
        yield "shared_trunk", f"{message} {scope}"
    if start.stand_in:
        message = f"{start.condition} had kept no state at step {start.step}. It was trained up to"
        outcome = "there again, and the losses differ from its own, as under another launcher."
        yield "trunk_trained_again", f"{message} {outcome}"
    if start.study:
        message = f"It leaves from {start.condition} of the study {start.study}, whose text was"
        yield "other_study", f"{message} not checked against this study's test items."


# ---- A run and its control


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
        return f" {_RERUN}" if self.is_trained else ""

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
        return [first + step for step in _differing(self.run.batches, self.control.batches)]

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
        return "failed", f"It starts from another optimiser's state than {name}. {_RERUN}"
    for one in (pair.run, pair.control) if status == "passed" and not pair.is_trained else ():
        later = _later_sample(one)
        if not (one.provenance or _are_related(one.weight_samples.get(0, {}), later)):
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
            return "failed", f"{key} is {a}, but {b} in {name}, and this is undeclared. {_RERUN}"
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
    if not (pair.run.window or (_is_proven(pair.run) and _is_proven(pair.control))):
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
    is_whole = pair.is_trained or len(steps) >= _TELLING_SCORES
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


# ---- All the runs of a contrast


def scoring_check(runs: Sequence[RunRecord]) -> tuple[Outcome, list[str]]:
    """With a note of each minor difference."""
    by_task: dict[str, list[Scoring]] = defaultdict(list)
    sides: dict[str, set[object]] = defaultdict(set)
    is_one = len({run.condition for run in runs}) == 1
    for run in runs:
        for one in run.scoring:
            by_task[one.task].append(one)
            sides[one.task].add(run.key if is_one else run.condition)
    differences = _scored_apart(by_task)
    notes = [f"Not scored alike: {differences.pop(key)}" for key in _MINOR if key in differences]
    if differences:
        remedy = "Score them alike, or keep only the other tasks with `metrics`."
        if all(run.provenance for run in runs):
            remedy = "Give the studies the same benchmark or two names for it, and run `dvc repro`."
        return ("failed", " ".join([*differences.values(), remedy])), notes
    shared = [task for task, own in sides.items() if len(own) > 1]
    doubts = [f"{run.name} has no result files." for run in runs if not run.scoring]
    doubts += [*notes, *["No task was scored on both sides."] * (not shared)]
    for task in shared:
        keys = dict.fromkeys(key for one in by_task[task] for key in one.settings)
        needed = [*([] if "questions" in keys else _STATED), *keys]
        doubts += [
            f"{one.source} does not state the {key} of {task}."
            for one in by_task[task]
            for key in needed
            if key not in one.settings
        ][:1]
    if doubts:
        return ("unknown", doubts[0]), notes
    return ("passed", f"They agree on all {len(shared):,} tasks that both sides have."), notes


def _scored_apart(by_task: Mapping[str, Sequence[Scoring]]) -> dict[str, str]:
    """By each setting that has two values for one task, a sentence on it."""
    found: dict[str, list[str]] = defaultdict(list)
    for task, own in by_task.items():
        sources: dict[str, dict[str, str]] = defaultdict(dict)
        for one in own:
            for key, value in one.settings.items():
                sources[key].setdefault(value, one.source)
        for key, values in sources.items():
            if len(values) > 1:
                (a, first), (b, second), *_ = values.items()
                found[key].append(f"{task} has {key} {a} in {first}, but {b} in {second}")
    return {
        key: own[0] + (f"; so do {len(own) - 1:,} more tasks." if own[1:] else ".")
        for key, own in found.items()
    }


def _differing(ours: Sequence[str], theirs: Sequence[str]) -> list[int]:
    return [step for step, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b]


def _finite_in_both(ours: Mapping[int, float], theirs: Mapping[int, float]) -> list[int]:
    return sorted(step for step in ours if math.isfinite(ours[step] + theirs.get(step, math.nan)))


def _listed(steps: Sequence[int]) -> str:
    return first_few(map(str, steps), 8)
