"""LAPACK routines that NumPy's wheels contain and do not expose.

NumPy's `eigvalsh` reduces a matrix to tridiagonal form in one stage, half of which waits on
memory. The two-stage reduction runs on matrix products instead. Where NumPy was built on another
library, each function here falls back on NumPy's own. ctypes releases the GIL, so threads overlap.
"""

import ctypes
from collections.abc import Iterator
from functools import cache

import numpy as np

from diagnostics.weights.tensors import Float64, Weights

_ROUTINES = ("dsyrk", "dsytrd", "dsytrd_sy2sb", "dsytrd_sb2st", "dsterf")
#: Rows converted to float64 at a time, so that no float64 copy of a whole matrix is made.
_BLOCK = 768
#: From this order on, two stages are faster than one.
_TWO_STAGES_FROM = 700


def gram_eigenvalues(matrix: Weights) -> Float64:
    """The eigenvalues of the smaller of W·Wᵀ and Wᵀ·W, ascending, all in float64."""
    tall = matrix if matrix.shape[0] > matrix.shape[1] else matrix.T
    order = tall.shape[1]
    gram = np.zeros((order, order))
    if _library() is None:
        for block in _blocks(tall):
            gram += block.T @ block
        return np.asarray(np.linalg.eigvalsh(gram))
    for block in _blocks(tall):
        # Fortran reads a row-major array as its transpose.
        how, stride = (b"N", order) if block.flags.c_contiguous else (b"T", len(block))
        _call("dsyrk", b"L", how, order, len(block), 1.0, block, stride, 1.0, gram, order)
    reduce = _reduce_in_two_stages if order >= _TWO_STAGES_FROM else _reduce_in_one_stage
    return tridiagonal_eigenvalues(*reduce(gram))


def tridiagonal_eigenvalues(diagonal: Float64, beside: Float64) -> Float64:
    """The eigenvalues of a symmetric tridiagonal matrix, ascending."""
    if _library() is None:
        return np.asarray(np.linalg.eigvalsh(np.diag(diagonal) + np.diag(beside, -1)))
    values = diagonal.copy()
    _lapack("dsterf", len(values), values, beside.copy())
    return values


def _blocks(tall: Weights) -> Iterator[Float64]:
    """Contiguous float64 slabs of rows, laid out as the source is, since transposing is slow."""
    for start in range(0, len(tall), _BLOCK):
        yield tall[start : start + _BLOCK].astype(np.float64, order="K")


def _reduce_in_one_stage(gram: Float64) -> tuple[Float64, Float64]:
    n = len(gram)
    diagonal, beside, scales, work = np.empty(n), np.empty(n), np.empty(n), np.empty(16 * n)
    _lapack("dsytrd", b"L", n, gram, n, diagonal, beside, scales, work, len(work))
    return diagonal, beside[:-1]


def _reduce_in_two_stages(gram: Float64) -> tuple[Float64, Float64]:
    n = len(gram)
    width = 32 if n < 2000 else 48
    band, scales = np.zeros((n, width + 1)), np.empty(n)
    work = np.empty(n * (4 * width + 256))
    _lapack("dsytrd_sy2sb", b"L", n, width, gram, n, band, width + 1, scales, work, len(work))
    diagonal, beside, reflectors = np.empty(n), np.empty(n), np.empty(8 * n)
    outputs = (diagonal, beside, reflectors, len(reflectors), work, len(work))
    _lapack("dsytrd_sb2st", b"Y", b"N", b"L", n, width, band, width + 1, *outputs)
    return diagonal, beside[:-1]


@cache
def _library() -> ctypes.CDLL | None:
    """NumPy's bundled OpenBLAS, whose symbols say that its integers have 64 bits; or None."""
    try:
        from numpy.linalg import _umath_linalg

        library = ctypes.CDLL(_umath_linalg.__file__)
    except (ImportError, OSError):
        return None
    return library if all(hasattr(library, f"scipy_{name}_64_") for name in _ROUTINES) else None


def _lapack(routine: str, *arguments: object) -> None:
    status = np.zeros(1, np.int64)
    _call(routine, *arguments, status)
    if status[0]:
        raise np.linalg.LinAlgError(f"{routine} failed with status {status[0]}")


def _call(routine: str, *arguments: object) -> None:
    """Fortran takes everything by reference, and then the length of each string."""
    references: list[object] = []
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            references.append(ctypes.c_void_p(argument.ctypes.data))
        elif isinstance(argument, int):
            references.append(ctypes.byref(ctypes.c_int64(argument)))
        elif isinstance(argument, float):
            references.append(ctypes.byref(ctypes.c_double(argument)))
        else:
            references.append(argument)
    lengths = [ctypes.c_size_t(1) for argument in arguments if isinstance(argument, bytes)]
    getattr(_library(), f"scipy_{routine}_64_")(*references, *lengths)
