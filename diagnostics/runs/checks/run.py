"""The checks of one run: it is current and whole, and read its corpus and no test items."""

from collections.abc import Iterator, Sequence

from diagnostics.runs.checks import RERUN, Outcome, copies
from diagnostics.runs.record import STUDY, RunRecord
from shadows_core.errors import first_few
from shadows_core.fingerprint import fingerprint
from shadows_core.versions import same_version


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
        "independent_seeds": copies.independent_seeds(run, siblings),
        "checkpoints": copies.distinct_checkpoints(run),
        "test_items": _test_items(run),
        "batches": None if run.provenance else _batches_of_corpus(run),
    }


def _current(run: RunRecord) -> Outcome | None:
    if not ((own := run.provenance) and (wanted := own.expected)):
        return None
    if own.run != (wanted.condition, wanted.seed):
        return "failed", f"Its folder holds seed {own.run[1]} of {own.run[0]}. {RERUN}"
    if own.spec_fingerprint != wanted.spec_fingerprint:
        return "failed", f"It is stale: it was trained under other settings. {RERUN}"
    if own.corpus_fingerprint != wanted.corpus_fingerprint or not own.trained_on_corpus:
        return "failed", f"It is stale: its data is not what the settings now give. {RERUN}"
    return "passed", "Its settings and its corpus have the expected fingerprints."


def _complete(run: RunRecord) -> Outcome | None:
    if not (own := run.provenance):
        return None
    steps = (run.diverged_at - 1 if run.diverged_at else run.steps or 0) - run.first_step
    if len(run.batches) != steps:
        return "failed", f"It records {len(run.batches)} batches for {steps} steps. {RERUN}"
    for table, (found, _) in own.measured.items():
        if odd := sorted(found ^ set(own.checkpoints)):
            return "failed", f"Its {table} and checkpoints disagree at step {odd[0]}. {RERUN}"
    return "passed", f"It has {steps:,} batches, and {len(own.checkpoints)} measured checkpoints."


def _weights(run: RunRecord) -> Outcome | None:
    if not (own := run.provenance):
        return None
    found = dict(own.present_files)
    written = found if own.checkpoint_files is None else own.checkpoint_files
    if changed := sorted(name for name in written | found if written.get(name) != found.get(name)):
        return "failed", f"Its {changed[0]} is not as training wrote it. {RERUN}"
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
        return "failed", f"It did not leave from {point}. {RERUN}"
    # A trunk that repeats whole batches would have gone on doing so.
    replayed = set(run.batches) & set(trunk.batches[:before]) - set(trunk.batches[before:])
    if run.first_step and replayed and not start.repeat:
        message = f"{len(replayed)} of its batches are ones that {start.condition} had trained on."
        return "failed", f"{message} Set start.repeat=true if that is meant. Otherwise: {RERUN}"
    if is_same is None:
        return "unknown", f"No fingerprint ties its start to {point}."
    return "passed", f"It left from {point}."


def _test_items(run: RunRecord) -> Outcome:
    if not (run.test_overlap and is_proven(run)):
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
    if not is_proven(run):
        return "unknown", "It was not trained on the corpus that was searched."
    return "passed", "No document of its corpus is marked by its id as a held-out record's twin."


def _batches_of_corpus(run: RunRecord) -> Outcome:
    ours, planned = run.batches, run.corpus_batches
    if not (ours and planned):
        return "unknown", "That needs its `batches` and `corpus`."
    if wrong := differing_steps(ours, planned):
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


def is_proven(run: RunRecord) -> bool:
    return bool(run.provenance) or _batches_of_corpus(run)[0] == "passed"


def _released(run: RunRecord) -> str | None:
    return run.settings.get(STUDY, {}).get("model.pretrained")


def differing_steps(ours: Sequence[str], theirs: Sequence[str]) -> list[int]:
    return [step for step, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b]


def run_notes(
    run: RunRecord, siblings: Sequence[RunRecord], is_baseline: bool
) -> Iterator[tuple[str, str]]:
    """What is allowed, and what a reader should still know."""
    yield from copies.notes(run, siblings)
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
