from pathlib import Path

import pytest

import pipeline
from data_interventions.operations import _CLASSES
from pipeline.config.params import compose
from pipeline.config.runs.descriptions import _WORDS, descriptions_of
from pipeline.config.runs.expand import expand
from pipeline.config.settings import parse_settings

PARAMS = compose(Path(pipeline.__file__).parents[1] / "conf", [])


def described(**conditions):
    params = PARAMS | {"conditions": PARAMS["conditions"] | conditions}
    return descriptions_of(expand(parse_settings(params)))


def test_the_default_conditions_are_described():
    lines = described()
    assert lines["repetition"] == "the same text 10 times, in the first half"
    assert lines["scrambled"] == "100% of each document's words shuffled, in the last half"
    assert lines["lr_control"].startswith("the same data, with learning rate 0.")
    assert lines["deduplicated"] == "75% of the examples that repeat a prompt removed"


@pytest.mark.parametrize(
    ("operation", "window", "line"),
    [
        (
            {"op": "filter", "field": "score", "top": 0.3, "per": "domain"},
            [0.5, 1],
            "only documents whose score is in the top 30% of its domain, in the last half",
        ),
        (
            {"op": "reweight", "weights": {"code": 3, "web": 1}},
            [0.25, 0.5],
            "a mix of code 75%, web 25%, from 25% to 50% of training",
        ),
        ({"op": "dedup", "method": "near"}, [0, 1], "near duplicates removed"),
        (
            {"op": "insert", "benchmark": "facts", "split": "test", "times": 1},
            [0, 1],
            "the test items of facts inserted once",
        ),
    ],
)
def test_a_line_has_the_settings_and_the_window(operation, window, line):
    assert described(own={"data": [operation], "window": window})["own"] == line


def test_every_operation_has_words():
    assert _WORDS.keys() == {name for classes in _CLASSES.values() for name in classes}
