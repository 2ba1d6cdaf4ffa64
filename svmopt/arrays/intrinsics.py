"""What compiled loops need and numba lacks: in-place BLAS, a vectorising exp and argmax.

Each public function here is a name for compiled code only; its overload is the body.
"""

import math
from typing import Any

import numpy as np
from numba.extending import overload

from svmopt.arrays.jit import OPTIONS, inner
from svmopt.arrays.numba_internals import fortran_routine, prefetch, same_bits

__all__ = [
    "POSITION_MASK",
    "add_gram",
    "cholesky",
    "cholesky_solve",
    "exp_nonpositive",
    "inner_products",
    "prefetch",
    "ranked",
    "same_bits",
    "shuffle",
]

_NO, _TRANSPOSED, _LOWER = (np.uint8(ord(letter)) for letter in "NTL")

_GEMM = {32: fortran_routine("blas", "sgemm"), 64: fortran_routine("blas", "dgemm")}
_SYRK = {32: fortran_routine("blas", "ssyrk"), 64: fortran_routine("blas", "dsyrk")}
_potrf = fortran_routine("lapack", "dpotrf")
_trsv = fortran_routine("blas", "dtrsv")

# The 64-bit linear congruential generator of Knuth's MMIX.
_MULTIPLIER = np.uint64(6364136223846793005)
_INCREMENT = np.uint64(1442695040888963407)

# By a float's width: the terms of exp's series that reach its precision for |x| ≤ ½·ln 2, and
# the x below which the result is taken as 0, well before products with it would turn subnormal.
_TAYLOR_TERMS = {32: 7, 64: 13}
_LEAST_EXPONENT = {32: -50, 64: -500}


def inner_products(A: Any, m: int, B: Any, n: int, first: int, last: int, out: Any) -> None:
    """out[:m, :n] = A[:m, first:last] @ B[:n, first:last].T, for C-ordered arrays of one type."""
    raise NotImplementedError


@overload(inner_products, jit_options=OPTIONS, strict=False)
def _inner_products(A: Any, m: Any, B: Any, n: Any, first: Any, last: Any, out: Any) -> Any:
    gemm = _GEMM[A.dtype.bitwidth]
    real = np.dtype(A.dtype.name).type
    one = real(1)
    zero = real(0)

    def body(A: Any, m: int, B: Any, n: int, first: int, last: int, out: Any) -> None:
        d = A.shape[1]
        k = last - first
        a = A[0, first:]
        b = B[0, first:]
        gemm((_TRANSPOSED, _NO, n, m, k, one, b, d, a, d, zero, out, out.shape[1]))

    return body


def add_gram(A: Any, m: int, factor: float, H: Any) -> None:
    """Add factor · A[:m].T @ A[:m] to the upper triangle of H's leading block."""
    raise NotImplementedError


@overload(add_gram, jit_options=OPTIONS, strict=False)
def _add_gram(A: Any, m: Any, factor: Any, H: Any) -> Any:
    syrk = _SYRK[A.dtype.bitwidth]
    real = np.dtype(A.dtype.name).type

    def body(A: Any, m: int, factor: float, H: Any) -> None:
        d = A.shape[1]
        syrk((_LOWER, _NO, d, m, real(factor), A, d, real(1), H, H.shape[1]))

    return body


@inner
def cholesky(U: Any) -> bool:
    """Factor the upper triangle of U in place as UᵀU; False if it is not positive definite."""
    return bool(_potrf((_LOWER, len(U), U, len(U), 0)) == 0)


@inner
def cholesky_solve(U: Any, x: Any) -> None:
    """x = (UᵀU)⁻¹ x."""
    _trsv((_LOWER, _NO, _NO, len(U), U, len(U), x, 1))
    _trsv((_LOWER, _TRANSPOSED, _NO, len(U), U, len(U), x, 1))


def exp_nonpositive(x: Any) -> Any:
    """exp(min(x, 0)) in x's own precision, branch-free so that loops over it vectorise."""
    raise NotImplementedError


@overload(
    exp_nonpositive,
    jit_options={**OPTIONS, "fastmath": {"contract"}, "forceinline": True},
    strict=False,
)
def _exp_nonpositive(x: Any) -> Any:
    """exp(x) = 2^k · exp(x − k·ln 2), with k the whole number nearest to x / ln 2."""
    real = np.dtype(x.name).type
    whole = np.dtype(f"int{x.bitwidth}").type
    mantissa = int(np.finfo(real).nmant)
    terms = _TAYLOR_TERMS[x.bitwidth]
    least = real(_LEAST_EXPONENT[x.bitwidth])
    taylor = np.array([1 / math.factorial(k) for k in reversed(range(terms))], dtype=real)
    zero = real(0)
    log2e = real(1 / math.log(2))
    ln2 = real(math.log(2))
    # Adding this rounds to a whole number, and leaves that number's exponent in the low bits.
    rounder = real(1.5 * 2**mantissa + np.finfo(real).maxexp - 1)

    def body(x: Any) -> Any:
        x = x if x < zero else zero
        shifted = x * log2e + rounder
        rest = x - (shifted - rounder) * ln2
        series = taylor[0]
        for k in range(1, terms):
            series = series * rest + taylor[k]
        value = series * same_bits(whole(same_bits(shifted) << mantissa))
        return value if x > least else zero

    return body


# Room for 4,096 positions, which leaves a float64 40 bits of its mantissa, and a float32 11.
POSITION_MASK = 2**12 - 1


def ranked(value: Any, position: Any) -> Any:
    """An integer as wide as `value`, with `position` in its low bits. It sorts as a positive value
    does, and is negative for a negative one.

    A maximum over these vectorises, which an argmax over floats does not.
    """
    raise NotImplementedError


@overload(ranked, jit_options={**OPTIONS, "forceinline": True}, strict=False)
def _ranked(value: Any, position: Any) -> Any:
    whole = np.dtype(f"int{value.bitwidth}").type
    return lambda value, position: whole(same_bits(value) & ~POSITION_MASK | whole(position))


@inner
def shuffle(order: Any, count: int, seed: Any) -> None:
    """Permute order[:count] in place (Fisher and Yates). `seed` is one uint64, and is advanced."""
    state = seed[0]
    half = np.uint64(32)
    for i in range(count - 1, 0, -1):
        state = state * _MULTIPLIER + _INCREMENT
        other = ((state >> half) * np.uint64(i + 1)) >> half
        order[i], order[other] = order[other], order[i]
    seed[0] = state
