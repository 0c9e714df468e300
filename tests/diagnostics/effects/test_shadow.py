import pandas as pd
import pytest


@pytest.mark.parametrize(("condition", "control"), [("some", "coverage"), ("more", "some")])
def test_the_shadow_is_one_gain_less_the_other_over_the_own_control(tables, condition, control):
    last = tables["scores"].query("step == 72 and benchmark == 'facts'")
    score = last.set_index(["metric", "condition", "seed"])["value"].sort_index()
    gain, reworded = (
        score[metric][condition] - score[metric][control]
        for metric in ("logprob", "logprob_reworded")
    )
    rows = tables["shadows"]
    found = rows[(rows["condition"] == condition) & rows["last"]].set_index("quantity")
    expected = pd.Series({"gain": gain.mean(), "gain_reworded": reworded.mean()})
    expected["shadow"] = (gain - reworded).mean()
    assert found["difference"][expected.index].to_numpy() == pytest.approx(expected.to_numpy())
    half_width = 4.302652729749 * (gain - reworded).sem()
    assert found["high"]["shadow"] == pytest.approx(expected["shadow"] + half_width)
    assert found["low"]["heldout_cost"] > 0
