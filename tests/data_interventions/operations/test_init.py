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
    ],
)
def test_bad_settings_are_refused(mapping, message):
    with pytest.raises(InputError, match=message):
        parse_operation(mapping, "data.0")
