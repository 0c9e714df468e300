"""NumPy's functions for arrays that may be larger than memory, with exactly NumPy's results.

Each takes NumPy arrays or `DiskArray`s. It gives a NumPy array if the result fits within the
`Limits`, and otherwise a `DiskArray`, which is annotated as one. So one piece of code serves a pool
of any size, provided that it changes no array in place and gathers with `take` and `compress`.
"""

from data_interventions.out_of_core.array import (
    Array,
    DiskArray,
    apply,
    arange,
    blocks,
    concatenate,
    full,
    load,
    settled,
)
from data_interventions.out_of_core.files import (
    collect,
    collect_columns,
    digest,
    open_npy,
    open_raw,
    save_npy,
    scratch_directory,
    writing_scratch,
)
from data_interventions.out_of_core.limits import fits, in_memory, limited, scratch_in
from data_interventions.out_of_core.lookup import (
    bincount,
    interp,
    marks,
    put,
    repeat,
    searchsorted,
    take,
    take_columns,
)
from data_interventions.out_of_core.sampling import permutation, sample
from data_interventions.out_of_core.scans import compress, cumsum, diff, flatnonzero
from data_interventions.out_of_core.sets import distinct, is_new, isin, repeats, unique
from data_interventions.out_of_core.sorting import argsort, sort, sort_by

__all__ = [
    "Array",
    "DiskArray",
    "apply",
    "arange",
    "argsort",
    "bincount",
    "blocks",
    "collect",
    "collect_columns",
    "compress",
    "concatenate",
    "cumsum",
    "diff",
    "digest",
    "distinct",
    "fits",
    "flatnonzero",
    "full",
    "in_memory",
    "interp",
    "is_new",
    "isin",
    "limited",
    "load",
    "marks",
    "open_npy",
    "open_raw",
    "permutation",
    "put",
    "repeat",
    "repeats",
    "sample",
    "save_npy",
    "scratch_directory",
    "scratch_in",
    "searchsorted",
    "settled",
    "sort",
    "sort_by",
    "take",
    "take_columns",
    "unique",
    "writing_scratch",
]
