import numpy as np
import pytest

from shadows_core.errors import InputError


def test_a_filter_works_before_or_after_repetition(bench):
    scores = {row["text"]: row["score"] for row in bench.rows}
    keep, repeat = (
        {"op": "filter", "field": "Score", "min": 5, "exclude": ["7"]},
        {"op": "repeat", "times": 4},
    )
    for data in (keep, repeat), (repeat, keep):
        built = bench.build(*data)
        assert {scores[text] for text in built.texts() if text in scores} == {5, 6, 8, 9}
        assert built.summary["max_exposures"] == 4


def test_what_a_filter_dropped_is_counted(bench, control):
    built = bench.build({"op": "filter", "field": "domain", "matches": "^(news|code)$"})
    (row,) = built.table("operations", operation="filter", reason="domain fails the filter")
    assert int(row["documents"]) == np.count_nonzero(bench.pool.column("domains") == 1)
    assert int(row["documents_in_window"]) == sum(r["domain"] == "law" for r in control.documents())
    with pytest.raises(
        InputError, match=r'no document has a value for "scor"\. Did you mean "score'
    ):
        bench.build({"op": "filter", "field": "scor", "min": 1})
    with pytest.raises(InputError, match="need numbers"):
        bench.build({"op": "filter", "field": "site", "min": 1})
