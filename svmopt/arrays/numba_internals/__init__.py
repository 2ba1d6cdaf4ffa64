"""Every use of numba beyond its public API. This is the folder to check against a new numba."""

from svmopt.arrays.numba_internals.instructions import (
    LANES,
    add_lanes,
    fortran_routine,
    prefetch,
    same_bits,
)
from svmopt.arrays.numba_internals.loops import (
    cache_folders,
    dispatcher,
    is_switched_off,
    watch_compiler,
)
from svmopt.arrays.numba_internals.pipeline import PIPELINE_OPTIONS

__all__ = [
    "LANES",
    "PIPELINE_OPTIONS",
    "add_lanes",
    "cache_folders",
    "dispatcher",
    "fortran_routine",
    "is_switched_off",
    "prefetch",
    "same_bits",
    "watch_compiler",
]
