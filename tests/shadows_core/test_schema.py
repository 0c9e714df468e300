from dataclasses import dataclass
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shadows_core.errors import InputError
from shadows_core.schema import parse, plain


@dataclass(frozen=True)
class Inner:
    rate: float = 1.0
    kind: Literal["cosine", "linear"] = "cosine"


@dataclass(frozen=True)
class Outer:
    named: dict[str, Inner]
    sizes: tuple[int, ...] = ()
    spare: Inner | None = None


INNER = st.builds(Inner, rate=st.floats(allow_nan=False, allow_infinity=False))


@given(st.builds(Outer, st.dictionaries(st.text(), INNER), st.tuples(st.integers()), INNER))
def test_parse_undoes_plain(value):
    assert parse(Outer, plain(value)) == value


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"named": {"a": {"rat": 1}}}, r'"top.named.a.rat"\. Did you mean "rate"'),
        ({"nmaed": {}}, r'"top.nmaed"\. Did you mean "named"'),
        ({}, '"top.named" is missing'),
        ({"named": {}, "sizes": [True]}, "top.sizes.0 is True"),
        ({"named": {}, "spare": {"rate": "1"}}, "top.spare.rate is '1'"),
        ({"named": {}, "spare": {"rate": float("nan")}}, "finite"),
        ({"named": {}, "spare": {"kind": "liner"}}, 'Did you mean "linear"'),
    ],
)
def test_a_mistake_is_named(data, message):
    with pytest.raises(InputError, match=message):
        parse(Outer, data, "top")
