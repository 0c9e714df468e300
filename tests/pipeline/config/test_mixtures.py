"""The overrides that add sampled mixtures and a ladder of sizes."""

from pathlib import Path

import pytest

import pipeline
from pipeline.config.params import compose
from pipeline.config.runs.expand import expand
from pipeline.config.settings import parse_settings
from shadows_core.errors import InputError
from train.cost import model_size

CONF = Path(pipeline.__file__).parents[1] / "conf"


def test_mixtures_are_conditions_with_one_seed_and_more_keep_the_first():
    params = compose(CONF, ["+mixtures={count:3}"])
    few, more = (
        expand(parse_settings(params | {"mixtures": {"count": n}})).conditions for n in (3, 5)
    )
    own = {name: one for name, one in few.items() if one.key == "mixtures" and one.origin == name}
    assert list(own) == ["mixture_00", "mixture_01", "mixture_02"]
    assert {(one.compare_to, one.seeds) for one in own.values()} == {("coverage", (0,))}
    assert [one.is_question for one in (*own.values(), few["repetition"])] == [False] * 3 + [True]
    assert all(more[name] == one for name, one in own.items())
    for wrong in ({"count": 0}, {"count": 2, "compare_to": "x"}, {"count": 2, "max_passes": 0}):
        with pytest.raises(InputError, match=r"^mixtures"):
            expand(parse_settings(params | {"mixtures": wrong}))


@pytest.mark.parametrize("name", ["laptop", "gpu"])
def test_a_ladder_ends_at_its_preset_with_the_same_tokens_a_parameter(name):
    settings = parse_settings(compose(CONF, [f"preset={name}", f"ladder={name}"]))
    cells = {
        one.factors["size"]: one
        for one in expand(settings).conditions.values()
        if one.origin == "coverage"
    }
    vocabulary = settings.pool.tokenizer.vocab_size
    ratios = [
        one.training.tokens / model_size(one.model, vocabulary, 1).parameters
        for one in cells.values()
    ]
    assert len(ratios) >= 4 and ratios == pytest.approx([ratios[-1]] * len(ratios), rel=0.02)
    assert list(cells.values())[-1].model == settings.model
