from collections import Counter

import pytest

from shadows_core.errors import InputError


@pytest.mark.parametrize("times", [4, 10, 64])
def test_repeat_shows_a_subset_exactly_so_often(bench, times):
    built = bench.build({"op": "repeat", "times": times}, window=(0, 0.5))
    assert set(Counter(built.texts(0, 10)).values()) == {times}
    assert (built.summary["max_exposures"], built.summary["unique_tokens"]) == (times, 2560 / times)
    (row,) = built.table("exposures", part="window")
    assert (row["exposures"], row["unique_tokens"]) == (str(times), str(2560 // times))


def test_skewed_exposures_follow_the_rank_and_average_to_times(bench):
    built = bench.build({"op": "repeat", "times": 5, "skew": 1})
    counts = [count - 1 for _, count in Counter(built.texts()).most_common()]
    assert built.summary["unique_tokens"] == pytest.approx(5120 / 5, rel=0.05)
    assert counts[0] / counts[3] == pytest.approx(4, rel=0.25)


def test_a_share_of_repeats_stands_among_text_seen_once(bench):
    built = bench.build({"op": "repeat", "times": 8, "share": 0.25})
    rows = built.table("exposures", part="window")
    assert {row["exposures"]: row["unique_tokens"] for row in rows} == {"1": "3840", "8": "160"}


def test_one_domain_is_repeated_within_its_share(bench, control):
    built = bench.build({"op": "repeat", "times": 4, "domains": ["Law"]})
    assert built.shares() == control.shares()
    counts = Counter((row["domain"] == "law", row["text"]) for row in built.documents())
    assert {count for (is_law, _), count in counts.items() if not is_law} == {1}
    assert built.summary["max_exposures"] == 4
    with pytest.raises(InputError, match='Did you mean "law"'):
        bench.build({"op": "repeat", "times": 4, "domains": ["laws"]})
