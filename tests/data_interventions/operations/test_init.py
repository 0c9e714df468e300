import pytest

from data_interventions.operations import parse_operation
from shadows_core.errors import InputError


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ({"op": "repeet"}, r'data.0.op: there is no operation "repeet". Did you mean "repeat"'),
        ({"times": 4}, "names no operation"),
        ({"op": "repeat", "time": 4}, r'Unknown key "data.0.time". Did you mean "times"'),
        ({"op": "repeat", "times": "four"}, "data.0.times is 'four'"),
        ({"op": "repeat", "times": 0}, "from 1 to"),
        ({"op": "filter", "field": "score"}, "tests nothing"),
        ({"op": "dedup", "method": "field"}, "needs a field"),
        ({"op": "align", "benchmark": "facts", "share": 10}, "up to 1"),
        ({"op": "teacher_rewrite", "model": "m", "prompt": "Simplify."}, "should hold {text}"),
        ({"op": "reweight", "weights": {}}, "at least one a weight above 0"),
        ({"op": "reweight", "weights": {"a": 2, "b": -1}}, "0 or more"),
        ({"op": "reweight", "weights": {"a": 1}, "to": {"a": 0}}, "to is .* above 0"),
        ({"op": "reweight", "weights": {"a": 1}, "max_passes": 0.5}, "from 1 to"),
        ({"op": "filter", "top": 0.3}, "exactly one of field, function and model"),
        ({"op": "filter", "field": "a", "top": 30}, "0.3 for 30%"),
        ({"op": "filter", "field": "a", "bottom": 0}, "bottom is 0"),
        ({"op": "filter", "field": "a", "top": 0.3, "bottom": 0.3}, "both top and bottom"),
        ({"op": "filter", "field": "a", "min": 1, "per": "domain"}, "per goes with"),
        ({"op": "filter", "field": "a", "min": 1, "label": "good"}, "label goes with model"),
        ({"op": "filter", "model": "m", "include": ["good"]}, "score is a number"),
        ({"op": "filter", "function": "length", "top": 0.5}, "module.function"),
        ({"op": "filter", "field": "a", "min": 2, "max": 1}, "Exchange them"),
        ({"op": "filter", "field": "a", "exclude": []}, "tests nothing"),
        ({"op": "filter", "field": "a", "min": 1, "batch_size": 2}, "batch_size goes with model"),
        ({"op": "filter", "model": "m", "min": 1, "missing": "drop"}, "missing does nothing"),
        ({"op": "dedup", "threshold": 0.8}, 'threshold goes with the method "near"'),
        ({"op": "dedup", "field": "url", "ngram": 3}, 'ngram goes with the method "near"'),
        ({"op": "dedup", "missing": "keep"}, "missing goes with field"),
        ({"op": "balance", "by": "domain", "clusters": 16}, "clusters goes with by: cluster"),
        ({"op": "balance", "revision": "main"}, "revision goes with model"),
        ({"op": "repeat", "times": 2, "missing": "keep"}, "missing goes with domains"),
        ({"op": "scramble", "fraction": 0}, "above 0"),
        (
            {"op": "placebo", "of": [{"op": "filter", "field": "x"}]},
            "data.0: of.0: it tests nothing",
        ),
        ({"op": "remove_at_random"}, "there is no operation"),
    ],
)
def test_bad_settings_are_refused(mapping, message):
    with pytest.raises(InputError, match=message):
        parse_operation(mapping, "data.0")


def test_fine_tuning_runs_have_operations_of_their_own():
    removal = parse_operation({"op": "remove_at_random", "fraction": 0.5}, "data.0", "examples")
    assert (removal.op, removal.fraction) == ("remove_at_random", 0.5)
    with pytest.raises(InputError, match='a fine-tuning run has no operation "dedup"'):
        parse_operation({"op": "dedup"}, "data.0", "examples")
