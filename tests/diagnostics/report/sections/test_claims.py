"""The claims that rest on a premise. test_study_page.py has the others."""

import pandas as pd
import pytest

from diagnostics.effects.compare import compare
from diagnostics.effects.plan import AnalysisPlan
from diagnostics.report.sections.claims import claims_table
from diagnostics.report.study import StudyResults
from diagnostics.report.view import views_of
from diagnostics.runs.design import Declaration, Dose, controls_of
from diagnostics.statistics.pairing import COLUMNS


def judged(claim, declaration, effects, tables=None):
    """The outcome and the evidence, for a condition with these effects in three seeds."""
    design = [Declaration(declaration.control), declaration]
    rows = [
        (name, seed, 9, metric, 0.5 + (effect + (seed - 1) / 1000) * (name == declaration.name))
        for name in controls_of(design)
        for metric, effect in effects.items()
        for seed in range(3)
    ]
    table = pd.DataFrame(rows, columns=COLUMNS)
    benchmarks = table["metric"].str.rpartition("/")[0]
    table = table.assign(benchmark=benchmarks, category=benchmarks)
    views = views_of(compare(table, AnalysisPlan(controls_of(design))), controls_of(design))
    found = claims_table(views, StudyResults(tables or {}, None, design, {}, {}))
    ((_, outcome, evidence),) = (row for row in found.rows if row[0].startswith(claim))
    return outcome.badge, evidence.detail


@pytest.mark.parametrize(
    ("gain", "shadow", "outcome"),
    [
        (0.4, 0.3, "Supported"),
        (0.4, 0, "Contradicted"),
        (0, 0.3, "Undecided"),  # it lost on the other wordings, which is no narrow gain
        (0, 0, "Undecided"),
    ],
)
def test_only_a_gain_that_is_shown_can_be_narrow_or_broad(gain, shadow, outcome):
    aligned = Declaration("aligned", "base", ("align",), doses=(Dose("facts", 0.1),))
    effects = {"facts/logprob": gain, "facts/shadow": shadow}
    found, evidence = judged("The gain is narrow", aligned, effects)
    assert found == outcome
    assert ("No gain on facts" in evidence) == (not gain)


@pytest.mark.parametrize(
    ("changed", "refill", "outcome"),
    [
        ({"a_reworded/acc": 0.2}, {"shares_unmoved": False}, "Supported"),
        ({"a_reworded/acc": 0.2}, {}, "Supported"),  # as release 0.1.0 stored it
        ({"a_reworded/acc": 0.2}, {"shares_unmoved": True}, "Undecided"),
        ({"a_reworded/acc": 0.2}, {"notice": "It left the shares as they were."}, "Undecided"),
        ({"a_reworded/acc": 0.2, "median_hill_alpha": 0.3}, {}, "Contradicted"),
        ({"a_shuffled/acc": 0.2}, {}, "Contradicted"),
    ],
)
def test_duplicates_have_to_be_removed_and_to_change_a_skill_and_no_more(changed, refill, outcome):
    effects = {f"a_{form}/acc": 0 for form in ("trained", "reworded", "unseen", "shuffled")}
    effects |= {"median_hill_alpha": 0} | changed
    tables = {"refills": pd.DataFrame([{"condition": "deduplicated"} | refill])}
    removal = Declaration("deduplicated", "duplicated", ("remove_repeated_prompts",))
    found, evidence = judged("Duplicated prompts", removal, effects, tables)
    assert found == outcome
    if outcome == "Supported":
        assert "better in 1 (mean score (a, reworded prompts)) and level in 2" in evidence


def test_an_inconclusive_contrast_contradicts_nothing():
    # The interval, about [−0.012, −0.007], rules out a rise, and is neither level nor above.
    repetition = Declaration("repetition", "base", ("repeat",))
    for effect, outcome in ((-0.0095, "Undecided"), (-0.05, "Contradicted")):
        effects = {"heldout_in_domain/bits_per_byte": effect}
        assert judged("Data with wide coverage gen", repetition, effects)[0] == outcome


@pytest.mark.parametrize(("name", "claims"), [("repetition", 1), ("my_filter", 0)])
def test_only_the_claims_that_a_study_tests_are_shown(name, claims):
    metric = "heldout_in_domain/bits_per_byte"
    design = [Declaration("coverage"), Declaration(name, "coverage", ("repeat",))]
    table = pd.DataFrame([(one.name, 0, 9, metric, 2.0) for one in design], columns=COLUMNS)
    views = views_of(compare(table, AnalysisPlan(controls_of(design))), controls_of(design))
    assert len(claims_table(views, StudyResults({}, None, design, {}, {})).rows) == claims
