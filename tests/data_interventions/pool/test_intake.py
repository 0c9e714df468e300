from hypothesis import given
from hypothesis import strategies as st

from data_interventions.pool.intake import cut

PIECES = [*"   ab.\n\n\r\t\xa0\u3000é字。😀", "word", ". "]


@given(st.lists(st.sampled_from(PIECES), max_size=400).map("".join))
def test_cutting_loses_only_white_space_and_keeps_characters_whole(text):
    pieces = [piece.decode() for piece in cut(text.encode(), 64)]
    assert b"".join("".join(pieces).encode().split()) == b"".join(text.encode().split())
    assert all(len(piece.encode()) <= 64 for piece in pieces)


def test_a_paragraph_break_is_preferred():
    first, second = b"One. " * 8 + b"End.", b"Two. " * 9
    assert list(cut(first + b"\n\n" + second, 64)) == [first, second]
