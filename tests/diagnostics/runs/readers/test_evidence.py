"""The audit of records that have only some of the evidence."""

import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from diagnostics.runs.audit import AUDIT, Audit, audit
from diagnostics.runs.design import Declaration
from diagnostics.runs.record import RunRecord, Scoring

STATED = {"shots": "0", "version": "1", "limit": "none"}
HASHES = dict.fromkeys(("shapes", "initial_tensors", "tokenizer_file"), "same")


class Alike:
    """Stands for a sample of a matrix that all checkpoints of a seed resemble."""

    def __init__(self, seed):
        self.seed = seed

    def __len__(self):
        return 1024

    def __matmul__(self, other):
        return 0.9 * (self.seed == other.seed)


def record(condition, batches, seed=0, **known):
    """A run of which nearly everything is known."""
    usual = RunRecord(
        condition,
        seed,
        hashes=HASHES,
        steps=len(batches),
        batches=tuple(batches),
        corpus_batches=tuple(batches),
        learning_rates={1: 0.1, 2: 0.2},
        weights={0: f"start{seed}", 4: f"{condition}{seed}"},
        weight_samples={step: {"w": Alike(seed)} for step in (0, 4)},
        scoring=[Scoring(f"{condition}{seed}.json", "quiz", STATED)],
        scores={(4, f"task{n}/acc"): n + seed + len(set(batches) - set("pqrs")) for n in range(10)},
        tested_on=("quiz",),
    )
    return replace(usual, **known)


CONTROL, TREATED = record("a", "pqrs"), record("b", "pXYs", window=(1, 3))


def audited(*records, control=CONTROL, **declared):
    return audit([Declaration("a"), Declaration("b", "a", **declared)], [control, *records])


def having(outcome, status):
    return {name for name, own in outcome.checks.items() if own == status}


def scored(**settings):
    return {"scoring": [Scoring("f", "quiz", STATED | settings)]}


def test_what_files_cannot_show_stays_unknown_in_an_audit_that_passes(tmp_path):
    outcome = audited(TREATED)
    assert outcome.status == "passed"
    assert having(outcome, "unknown") == {"settings", "test_items", "independent_seeds"}
    outcome.write(tmp_path / "audit.json")
    assert Audit.read(tmp_path / "audit.json") == outcome


@pytest.mark.parametrize(
    ("check", "broken", "absent"),
    [
        ("batches", {"corpus_batches": tuple("pYXs")}, {"corpus_batches": ()}),
        ("batches", {"corpus_batches": tuple("pXYst")}, {"last_step": 5}),
        (
            "intervention",
            dict.fromkeys(("batches", "corpus_batches"), tuple("pXYZ")),
            {"batches": ()},
        ),
        ("intervention", {"weights": CONTROL.weights}, {"batches": ()}),
        ("budget", {"steps": 3}, {"batches": ()}),
        ("learning_rate", {"learning_rates": {2: 0.3}}, {"learning_rates": {3: 0.3}}),
        ("learning_rate", {"learning_rates": {1: 0}}, {"learning_rates": {1: 0.1, 900: 0.5}}),
        ("model", {"hashes": HASHES | {"shapes": "x"}}, {"hashes": {}}),
        ("initial_weights", {"hashes": HASHES | {"initial_tensors": "x"}}, {"weight_samples": {}}),
        ("tokenizer", {"hashes": HASHES | {"tokenizer_file": "x"}}, {"hashes": {}}),
        ("checkpoints", {"weights": {0: "s", 2: "x", 4: "x"}}, {"weights": {4: "x"}}),
        *(("scoring", scored(**{name: "5"}), {"scoring": []}) for name in STATED),
    ],
)
def test_each_check_fails_on_its_fault_and_is_unknown_without_evidence(check, broken, absent):
    faulty = replace(TREATED, **broken)
    assert having(audited(faulty), "failed") == {check}
    waived = audited(faulty, waived=(check,))
    assert (waived.status, waived.breaches, waived.checks[check]) == ("unknown", [], "failed")
    assert audited(replace(TREATED, **absent)).checks[check] == "unknown"


@settings(max_examples=40, derandomize=True)
@given(st.sets(st.sampled_from([n for n in vars(TREATED) if n not in ("condition", "seed")])))
def test_taking_evidence_away_never_makes_a_check_pass_or_fail(absent):
    bare = RunRecord("b", 0)
    less = audited(replace(TREATED, **{name: getattr(bare, name) for name in absent}))
    assert having(less, "passed") <= having(audited(TREATED), "passed")
    assert not having(less, "failed")


def test_no_check_passes_for_runs_of_which_nothing_is_known():
    outcome = audited(RunRecord("b", 0), RunRecord("b", 1), control=RunRecord("a", 0))
    assert set(outcome.checks.values()) == {outcome.status} == {"unknown"}


@pytest.mark.parametrize(
    ("ours", "theirs", "status"),
    [
        (scored(prompt="x"), scored(prompt="x"), "passed"),
        (scored(prompt="x"), scored(prompt="y"), "failed"),
        (scored(prompt="x"), scored(), "unknown"),
        (scored(precision="bfloat16"), scored(precision="float32"), "unknown"),
        ({"scoring": [Scoring("f", "other", STATED)]}, scored(), "unknown"),
        (*[{"scoring": [Scoring("f", "quiz", {"shots": "0", "limit": "none"})]}] * 2, "unknown"),
    ],
)
def test_files_agree_only_where_both_say_the_same_of_one_task(ours, theirs, status):
    outcome = audited(replace(TREATED, **ours), control=replace(CONTROL, **theirs))
    assert outcome.checks["scoring"] == status


@pytest.mark.parametrize(
    ("known", "status"),
    [
        ({}, "passed"),
        ({"scores": CONTROL.scores | {(9, "more"): 1.0}}, "failed"),
        ({"weights": {0: "start1", 2: "a0", 4: "a1"}}, "failed"),
        ({"weight_samples": {0: {"w": Alike(1)}, 4: {"w": Alike(0)}}}, "failed"),
        ({"scores": {(3, "task0/acc"): 0.5}, "weights": {}}, "unknown"),
        ({"scores": {(4, "task0/acc"): 0}, "weights": {}}, "unknown"),
    ],
)
def test_a_seed_is_independent_only_if_something_tells_it_from_the_others(known, status):
    outcome = audited(TREATED, record("a", "tuvw", seed=1, **known))
    assert outcome.checks["independent_seeds"] == status


@pytest.mark.parametrize(
    ("values", "left_out"),
    [
        ({f"acc_{n}": n / 10 for n in range(10)}, (("b", 0, 2),)),
        ({"bits_per_byte": 1.2345678, "perplexity": 23.456789}, (("b", 0, 2),)),
        ({f"acc_{n}": 0.0 for n in range(10)}, ()),
        ({"acc": 1 / 3, "perplexity": 23.4}, ()),
    ],
)
def test_result_files_of_two_steps_that_agree_beyond_chance_count_once(values, left_out):
    scores = {(step, f"quiz/{name}"): v for step in (2, 3) for name, v in values.items()}
    outcome = audited(replace(TREATED, scores=scores | {(2, "loss"): 4.0, (3, "loss"): 3.0}))
    assert outcome.left_out == left_out
    assert len(outcome.notes) == len(left_out)


@pytest.mark.parametrize("seeds_of_a, seeds_of_c, unknown", [(3, 2, 0), (2, 2, 2), (3, 1, 2)])
def test_a_seed_that_a_further_control_lacks_is_proven_by_its_own(seeds_of_a, seeds_of_c, unknown):
    """As after `decide`. It is not if no control has it, or if it is set against a lone run."""
    sides = [("a", "pqrs", seeds_of_a), ("b", "pXYs", 3), ("c", "pVWs", seeds_of_c)]
    runs = [record(name, batches, seed) for name, batches, n in sides for seed in range(n)]
    design = [Declaration("a"), Declaration("b", "a"), Declaration("c", "a")]
    results = audit(design, runs, [Declaration("b", "c")]).results
    alone = [one for one in results if one.check == "intervention" and "paired with" in one.detail]
    assert len(alone) == unknown


def test_unpaired_runs_are_not_held_to_the_same_start():
    outcome = audited(replace(TREATED, hashes=HASHES | {"initial_tensors": "x"}), unpaired=True)
    assert (outcome.status, outcome.checks["initial_weights"]) == ("unknown", "unknown")


@pytest.mark.parametrize(
    ("declared", "own", "failed"),
    [
        (("learning_rate",), None, set()),
        (("optim",), {"optim.lr": "2"}, set()),
        (("weight_decay",), None, {"learning_rate"}),
        (("optim",), {"optim.weight_decay": "0"}, {"learning_rate"}),
    ],
)
def test_a_declared_learning_rate_passes_as_in_a_study(declared, own, failed):
    usual = {"optim.lr": "1"}
    faster = record("b", "pqrs", declared=declared, learning_rates={1: 0.2, 2: 0.4})
    faster = replace(faster, settings={"settings": usual | own} if own else {})
    outcome = audited(faster, control=replace(CONTROL, settings={"settings": usual}))
    assert having(outcome, "failed") == failed
    assert outcome.status == ("failed" if failed else "passed")


@pytest.mark.parametrize(
    ("stated", "status"), [({}, "unknown"), ({"settings": {"a": "1"}}, "failed")]
)
def test_a_declaration_alone_is_no_intervention(stated, status):
    twin = record("b", "pqrs", declared=("a",), settings=stated)
    assert audited(twin, control=replace(CONTROL, settings=stated)).checks["intervention"] == status


@pytest.mark.parametrize(
    ("kind", "own", "run", "status"),
    [
        ("settings", {"output_dir": "b"}, {}, "passed"),
        ("settings", {"optim.decay": "0"}, {}, "failed"),
        ("settings", {"optim.decay": "0"}, {"declared": ("optim",)}, "passed"),
        ("settings", {"z_loss": "1"}, {}, "failed"),
        ("settings", {"data_seed": "1"}, {}, "failed"),
        ("settings", {"data_seed": "1"}, {"seed": 1}, "passed"),
        ("training_args.bin", {"z_loss": "1"}, {}, "unknown"),
        ("config.json", {}, {}, "unknown"),
        ("config.json", {"optim.decay": "0"}, {}, "failed"),
    ],
)
def test_settings_may_differ_only_in_labels_in_seeds_and_as_declared(kind, own, run, status):
    usual = {"output_dir": "a", "optim.decay": "0.1", "data_seed": "0"}
    treated = record("b", "pXYs", settings={kind: usual | own}, **run)
    outcome = audited(treated, control=replace(CONTROL, settings={kind: usual}))
    assert outcome.checks["settings"] == status


@pytest.mark.parametrize(
    ("known", "status"),
    [
        ({"test_overlap": {"quiz": 0}}, "passed"),
        ({"test_overlap": {"quiz": 2}}, "failed"),
        ({"test_overlap": {"quiz": 2}, "declared_overlap": ("quiz",)}, "passed"),
        ({"test_overlap": {"other": 0}}, "unknown"),
        ({"test_overlap": {"quiz": 0}, "batches": ()}, "unknown"),
    ],
)
def test_test_items_are_known_of_a_proven_corpus_that_was_searched_for_them(known, status):
    assert audit([Declaration("a")], [replace(CONTROL, **known)]).checks["test_items"] == status


WAIVED = {"check": "budget", "condition": "b", "seed": 0}


@pytest.mark.parametrize(
    "content",
    [
        {
            "checks": {"budget": False},
            "breaches": [WAIVED | {"message": "Longer."}],
            "findings": [WAIVED | {"run": "b, seed 0", "status": "failed", "detail": "Longer."}],
            "waived": ["budget"],
        },
        {
            "checks": {"budget": None},
            "breaches": [],
            "unknown": [WAIVED | {"message": "It failed, and is waived. Longer."}],
        },
    ],
    ids=["an import", "a study"],
)
def test_a_waiver_that_release_0_2_0_stored_is_still_one(tmp_path, content):
    AUDIT.write(path := tmp_path / "audit.json", content | {"notes": [], "runs": []})
    stored = Audit.read(path)
    assert (stored.passed, stored.status, stored.checks["budget"]) == (True, "unknown", "failed")
    stored.write(path)
    assert json.loads(path.read_text())["passed"] is None
