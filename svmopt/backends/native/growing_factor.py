"""A Cholesky factor that grows by rows, on all threads, in half the room of its matrix.

It is the bordering, or up-looking, form of the factorisation, by panels of rows.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload
from scipy.linalg import get_blas_funcs, get_lapack_funcs

from svmopt.arrays.checks import Array, Index
from svmopt.arrays.jit import OPTIONS, jit
from svmopt.arrays.numba_internals import fortran_routine
from svmopt.arrays.threads import spread

PANEL = 256  # rows that are best appended at once
FLOP_COST = 0.025  # rough nanoseconds, in float64 on one thread
_CHUNK = 128  # right-hand sides that one thread takes at once
_FEW = 32  # of them are still worth a thread

_NO, _TRANSPOSED, _LEFT, _UPPER = (np.uint8(ord(letter)) for letter in "NTLU")
_GEMM = {32: fortran_routine("blas", "sgemm"), 64: fortran_routine("blas", "dgemm")}
_TRSM = {32: fortran_routine("blas", "strsm"), 64: fortran_routine("blas", "dtrsm")}


class _Panel(NamedTuple):
    """Some consecutive rows of L."""

    left: Any  # up to their first diagonal entry
    corner: Any  # the lower triangle that follows


def _substitute(sides: Any, first: int, left: Any, corner: Any) -> None:
    raise NotImplementedError


@overload(_substitute, jit_options=OPTIONS, strict=False)  # type: ignore[untyped-decorator]
def _substitute_by_blas(sides: Any, first: Any, left: Any, corner: Any) -> Any:
    gemm = _GEMM[sides.dtype.bitwidth]
    trsm = _TRSM[sides.dtype.bitwidth]
    one = np.dtype(sides.dtype.name).type(1)
    minus = -one

    def body(sides: Any, first: int, left: Any, corner: Any) -> None:
        count, stride = sides.shape
        height, start = left.shape
        own = sides[:, start:]
        if first < start:
            A = left[:, first:]
            B = sides[:, first:]
            k = start - first
            gemm((_TRANSPOSED, _NO, height, count, k, minus, A, start, B, stride, one, own, stride))
        trsm((_LEFT, _UPPER, _TRANSPOSED, _NO, height, count, one, corner, height, own, stride))

    return body


@jit
def _forward(sides: Any, first: int, left: Any, corner: Any) -> None:
    """One panel's step of forward substitution, on rows that are 0 before column `first`."""
    _substitute(sides, first, left, corner)


class GrowingFactor:
    """L, with LLᵀ = H on the variables that have been appended, in their order."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.size = 0
        self.flops = 0.0
        self._panels: list[_Panel] = []

    def forward(self, sides: Any, firsts: Index | None = None) -> None:
        """Replace each row r of `sides` by L⁻¹r. Rows are 0 before their `firsts`, which rise."""
        chunk = _CHUNK if len(sides) > _CHUNK else max(_FEW, -(-len(sides) // 2))

        def work(start: int, stop: int) -> None:
            for top in range(start, stop, chunk):
                first = 0 if firsts is None else int(firsts[top])
                for left, corner in self._panels:
                    if first < left.shape[1] + len(corner):
                        _forward(sides[top : top + chunk], first, left, corner)

        lengths = np.full(len(sides), self.size) - (0 if firsts is None else firsts)
        flops = float(np.square(lengths, dtype=float).sum())
        self.flops += flops
        spread(work, len(sides), flops * FLOP_COST, grain=chunk)

    def append(self, across: Any, among: Any) -> bool:
        """Add variables, given H between them and the others, and among them. Both are kept.

        False if H is not positive definite.
        """
        self.forward(across)
        among -= _gram(across)
        self.flops += across.size * len(across)
        potrf = get_lapack_funcs("potrf", dtype=self.dtype)
        upper, failed = potrf(among.T, overwrite_a=True)
        self._panels.append(_Panel(across, upper.T))
        self.size += len(among)
        return not failed

    def continue_forward(self, sides: Any) -> None:
        """`forward`, for rows on which it had been done before the last `append`."""
        if len(sides):
            _forward(sides, 0, *self._panels[-1])
            self.flops += 2 * len(sides) * self._panels[-1].left.size

    def backward(self, side: Array) -> Array:
        """L⁻ᵀ·side."""
        trsv = get_blas_funcs("trsv", dtype=self.dtype)
        solution = side.astype(self.dtype)
        for left, corner in reversed(self._panels):
            start = left.shape[1]
            own = trsv(corner.T, solution[start : start + len(corner)])
            solution[start : start + len(corner)] = own
            solution[:start] -= own @ left
        return solution.astype(float)


def _gram(rows: Any) -> Any:
    """rows @ rows.T, as the sum of two halves that two threads can take."""
    halves = np.array_split(rows, 2, axis=1)

    def work(start: int, stop: int) -> None:
        for k in range(start, stop):
            halves[k] = halves[k] @ halves[k].T

    spread(work, 2, rows.size * len(rows) * FLOP_COST, grain=1)
    return halves[0] + halves[1]
