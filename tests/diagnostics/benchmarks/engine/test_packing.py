from hypothesis import given
from hypothesis import strategies as st

from diagnostics.benchmarks.engine.packing import pack
from diagnostics.benchmarks.engine.requests import Request


@st.composite
def requests(draw):
    tokens = tuple(draw(st.lists(st.integers(1, 3), min_size=2, max_size=14)))
    return Request(tokens, draw(st.integers(1, len(tokens) - 1)))


@given(st.lists(requests(), min_size=1, max_size=12), st.integers(2, 20), st.booleans())
def test_each_token_is_scored_once_and_sees_only_its_own_past(requests, context, trees):
    expected = [
        (r.tokens[:at], r.tokens[at]) for r in requests for at in range(r.first, len(r.tokens))
    ]
    fits = [len(r.tokens) <= context + 1 for r in requests for _ in r.tokens[r.first :]]
    places = []
    for batch in pack(requests, context, trees, max_tokens=30, max_rows=None):
        for source, target, place in zip(batch.sources, batch.targets, batch.places, strict=True):
            row, at = divmod(batch.needed[source], batch.tokens.shape[1])
            visible = [j for j in range(at + 1) if batch.ends is None or at < batch.ends[row, j]]
            past, token = expected[place]
            assert target == token
            assert tuple(batch.tokens[row, visible]) == past[-len(visible) :]
            assert list(batch.positions[row, visible]) == list(range(len(visible)))
            assert len(visible) == len(past) if fits[place] else len(visible) <= context
            places.append(place)
    assert sorted(places) == list(range(len(expected)))


def test_a_long_prompt_is_computed_once_for_all_its_choices():
    prompt = tuple(range(1000))
    choices = [Request((*prompt, first, 7, 8), len(prompt)) for first in range(4)]
    (batch,) = pack(choices, 2048, trees=True, max_tokens=1024, max_rows=None)
    assert batch.tokens.size == 1000 + 4 * 2
    assert len(batch.needed) == 1 + 4 * 2
