from dataclasses import replace

import pytest

from diagnostics.effects.contrasts import Contrast
from diagnostics.effects.verdicts import Verdict, standing
from diagnostics.report.next_step import Progress, next_step
from diagnostics.report.statements import reversal, sentence
from diagnostics.report.wording import metric_heading
from diagnostics.runs.metrics import Metric

LOSS = Metric("heldout_in_domain/bits_per_byte", "lower", 0.01)
NUMBERS = ("difference", "low", "high", "p_adjusted", "verdict_low", "verdict_high", "seeds")


def ending_between(low, high, p_adjusted):
    """The verdict that the method gives such an interval."""
    last = contrast(200, low, high, p_adjusted, last=True)
    numbers = {name: getattr(last, name) for name in NUMBERS}
    ending = standing(last, LOSS)
    return Verdict("a", LOSS.name, "Inconclusive", True, "b", ending, tolerance=0.01, **numbers)


def contrast(step, low, high, p, last=False):
    found = Contrast(
        "a", "b", LOSS.name, step, (low + high) / 2, low, high, p, 3, p, 0, 1, 1, 0, last
    )
    ends = (low, high) if p < 0.05 else (min(low, 0), max(high, 0))
    return replace(found, verdict_low=ends[0], verdict_high=ends[1])


@pytest.mark.parametrize(
    ("low", "high", "p_adjusted", "words"),
    [
        (-0.03, 0.05, 1, "anywhere from 0.030 lower to 0.050 bits per byte higher."),
        (0.02, 0.06, 0.2, "0.040 bits per byte higher in these seeds, but that is not significant"),
        (-0.063, -0.015, 0.2, "0.039 bits per byte lower in these seeds, but that is not signif"),
        (0.004, 0.012, 0.02, "0.0080 bits per byte higher, which is significant, but not"),
        (-0.05, 0.004, 1, "at most 0.01 bits per byte higher; it may be up to 0.050 bits"),
        (-0.004, 0.004, 1, "ends level, to within 0.01 bits per byte."),
    ],
)
def test_a_sentence_says_what_is_ruled_out_and_what_is_open(low, high, p_adjusted, words):
    assert words in sentence("base", [(LOSS, ending_between(low, high, p_adjusted))])


@pytest.mark.parametrize("metrics", [1, 5])
def test_what_one_seed_shows_is_doubted_in_the_same_sentence(metrics):
    tested = ending_between(0.5, 0.6, 0.001)
    lone = sentence("base", [(LOSS, replace(tested, descriptive=True))] * metrics)
    assert "worse" in lone and lone.endswith(", but that may be the noise of one seed.")
    assert "noise" not in sentence("base", [(LOSS, tested)] * metrics)


def test_a_run_that_rose_and_fell_back_is_not_said_never_to_have_improved():
    stuck = replace(ending_between(0.5, 0.6, 0.001), trend="Stuck")
    assert sentence("base", [(LOSS, stuck)]).endswith("no better than at its first checkpoint.")


def test_the_opposite_sign_at_an_earlier_checkpoint_is_told_if_it_is_significant():
    verdict = ending_between(-0.06, -0.02, 0.001)
    same, opposite = (-0.2, -0.1), (0.03, 0.046)
    earlier = [
        contrast(98, *same, 0.01),
        contrast(99, 0.1, 0.3, 0.2),
        contrast(100, *opposite, 0.01),
    ]
    assert reversal(LOSS, verdict, earlier).startswith(
        "At step 100, the loss on held-out text was 0.038"
    )
    assert reversal(LOSS, verdict, earlier[:2]) == ""


GAP = {"trend": "Gap", "ending": "below"}


@pytest.mark.parametrize(
    ("changes", "study", "words"),
    [
        ({"descriptive": True}, {"seeds": {"a": 1, "b": 1}}, "to 3 seeds, which costs 4 runs"),
        ({"seeds_to_settle": 5}, {}, "to 5 seeds, which costs 3 runs. That would"),
        ({"seeds_to_settle": 5}, {"tokens": {"a": 10, "b": 20}}, "3 runs, or 40 tokens"),
        ({"seeds_to_settle": 5}, {"tokens": {"a": 1, "b": 1}}, "shadows decide --budget 3runs"),
        ({"seeds_to_settle": 5}, {"seconds": {"a": 60, "b": 180}}, "3 runs (about 5.0 minutes"),
        ({"seeds_to_settle": 5}, {"unsteady": ["b"]}, "make the runs of b steady"),
        ({"seeds_to_settle": 3330}, {}, "A few more seeds would settle nothing"),
        ({"fixed_seeds": True}, {}, "The seeds were fixed"),
        ({"hangs_on": "a seed 1"}, {}, "Mend the runs"),
        (GAP, {}, "under another optimiser or learning rate. That costs 7 runs."),
        (GAP, {"confounded": ["a"]}, "matched placebo"),
        (GAP | {"robust": "depends", "depends_on": "optimizer"}, {}, "at the optimizer"),
        (GAP | {"robust": "holds"}, {"sizes": 1}, "a ladder of sizes"),
        (GAP | {"robust": "holds"}, {"sizes": 3}, "shadows forecast"),
    ],
)
def test_the_next_step_mends_the_weakest_point_and_has_a_price(changes, study, words):
    verdict = replace(ending_between(-0.03, 0.05, 1), **changes)
    assert words in next_step(Progress([verdict], **{"seeds": {"a": 3, "b": 4}} | study))


def test_advice_on_seeds_names_the_verdicts_that_they_will_and_will_not_settle():
    near = replace(ending_between(-0.03, 0.05, 1), seeds_to_settle=14)
    far = replace(near, metric="mean_hill_alpha", seeds_to_settle=51)
    assert next_step(Progress([near, far], {"a": 3, "b": 3})).endswith(
        "settle a in held-out bits per byte (14 seeds to settle), but not a in mean Hill α (over "
        "20 seeds to settle)."
    )


def test_what_holds_at_every_level_is_not_to_be_repeated_at_another():
    found = replace(ending_between(0.03, 0.05, 0.01), **GAP)
    verdicts = [
        found,
        replace(found, condition="c", robust="holds"),
        replace(found, condition="lr"),
    ]
    assert next_step(Progress(verdicts, {}, rate_controls=["lr"])).startswith("Repeat a under")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("spelling_reworded/category_mean", "Mean score (spelling, reworded prompts)"),
        ("first_word_unseen/f1", "F1 on first word, unseen in training"),
        ("facts/logprob_reworded", "Log-probability on facts (reworded items) (nats)"),
        ("vision/median_alpha", "Median α of the vision part"),
        ("val_loss", "val_loss"),
    ],
)
def test_a_metric_is_named_in_words_unless_its_user_named_it(name, words):
    assert metric_heading(name) == words
