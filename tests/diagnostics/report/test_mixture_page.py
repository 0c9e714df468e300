"""The first screen of a mixture's page, on tables whose numbers can be worked out by hand."""

import pandas as pd
import pytest

from diagnostics.mixture.mixture import Mixture
from diagnostics.report.mixture_page import mixture_page
from diagnostics.report.page import Text


def page_of(proposal, error=0.05, maximize=False):
    """The natural mix scores 5 and the runs 4.9 and 5.1. Half-widths 0.03 and 0.04 give 0.05."""
    domains = {"domain": ["web", "mail"], "weight": [0.7, 0.3], "natural": 0.5, "cap": 1.0}
    domains |= {"repeats": 1.0, "sampled_low": [0.5, 0], "sampled_high": [1, 0.03]}
    fit = {"model": ["law"], "chosen": True, "spearman": 0.9, "rmse": error, "r2": 0.9}
    mixes = {"mixture": ["proposal", "natural"], "value": [proposal, 5]}
    mixes |= {"low": [proposal - 0.03, 4.96], "high": [proposal + 0.03, 5.04]}
    effects = {"domain": ["web", "mail"], "score": "s", "change": [-1, 9], "outside": [False, True]}
    runs = {"observed": [4.9, 5.1], "predicted": 5}
    tables = map(pd.DataFrame, (domains, fit, {}, mixes, effects, runs, {"message": []}))
    return mixture_page(Mixture(*tables), ["s"], maximize)


@pytest.mark.parametrize(
    "given, said, unsaid",
    [
        ((4.96,), ["lower s by 0.040", "[−0.010, +0.090]", "no larger than", "Keep the"], "all 2"),
        (
            (4.92, 0.1),
            ["[+0.030, +0.130], so it is not yet", "no larger than", "Keep the"],
            "all 2",
        ),
        ((4.8,), ["[+0.150, +0.250].", "4.0 times", "below all 2 runs", "Before you"], "not yet"),
        (
            (5.2, 0.05, True),
            ["raise s by 0.20", "above all 2 runs, whose best is 5.100"],
            "not yet",
        ),
        ((5.2,), ["raise s by 0.20", "[−0.250, −0.150]", "Keep the natural"], "all 2"),
    ],
)
def test_it_states_the_gain_its_interval_how_far_to_trust_it_and_what_to_do(given, said, unsaid):
    blocks = page_of(*given).sections[0].blocks
    text = " ".join(block.text for block in blocks if isinstance(block, Text))
    assert [words for words in said if words not in text] == []
    assert unsaid not in text


def test_domains_outside_their_sampled_range_are_marked_and_pale_no_other():
    blocks = {block.name: block for block in page_of(4.8).blocks() if hasattr(block, "name")}
    assert [str(row[1]) for row in blocks["mixture"].rows] == ["70.0%", "30.0% (outside)"]
    assert blocks["effects"].data["domain"].tolist() == ["web", "mail (outside)"]
    assert blocks["effects"].data["shade"].fillna(0).tolist() == [1, 0]
