"""Which rows of a fused matrix belong to each of its roles."""

import numpy as np
from numpy.typing import NDArray


def split_attention(
    shape: tuple[int, int], query_rows: int | None, interleaved_heads: int | None
) -> list[NDArray[np.intp]] | None:
    """The rows of q, k and v; None if the shape does not allow them.

    `query_rows` is the input width of the output projection, if the layer has one. Keys and values
    take what is left in equal parts, which covers grouped queries without knowing any head count.
    """
    rows, columns = shape
    queries = query_rows or columns
    keys, odd = divmod(rows - queries, 2)
    if keys <= 0 or odd or queries % keys:
        return None
    if interleaved_heads is None:
        return np.split(np.arange(rows), [queries, queries + keys])
    if keys != queries or queries % interleaved_heads:
        return None
    by_head = np.arange(rows).reshape(interleaved_heads, 3, -1)
    return [by_head[:, role].ravel() for role in range(3)]


def split_mlp(shape: tuple[int, int], interleaved: bool) -> list[NDArray[np.intp]] | None:
    """The rows of gate and up; None if their number is odd."""
    rows = np.arange(shape[0])
    if len(rows) % 2:
        return None
    return [rows[0::2], rows[1::2]] if interleaved else np.split(rows, 2)


def experts_are_transposed(gate_up: tuple[int, ...], down: tuple[int, ...]) -> bool | None:
    """Whether stacked experts are [E, in, out]; None if the shapes fit neither way.

    Families differ in this under the same names, and no pair of shapes fits both ways.
    """
    if len(gate_up) != 3 or len(down) != 3:
        return None
    if gate_up[1:] == (2 * down[2], down[1]):
        return False
    return True if gate_up[1:] == (down[2], 2 * down[1]) else None
