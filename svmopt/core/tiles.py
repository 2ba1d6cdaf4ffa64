"""Kernel values by the cache-sized tile: inner products, then the kernel's own function."""

from typing import Any

import numpy as np

from svmopt.core.arrays import Array, Index
from svmopt.core.jit import inner, jit
from svmopt.core.lowlevel import decay, inner_products
from svmopt.core.rows import Raw, Rows, entry, span, when_sparse

HEIGHT, WIDTH = 128, 256  # rows and columns of a tile
RBF = -1  # in place of a polynomial's degree


def _pack(B: Raw, columns: Index, panel: Any, slots: Any) -> None:
    """Copy the rows of B that give a tile its columns."""
    for c in range(len(columns)):
        for k in range(B.shape[1]):
            panel[c, k] = B[columns[c], k]


@when_sparse(_pack)
def _pack_transposed(B: Raw, columns: Index, panel: Any, slots: Any) -> None:
    # Feature k goes to the panel's row slots[k]. Features that no column has share row 0.
    for k in range(len(slots)):
        slots[k] = 0
    used = 0
    for c in range(len(columns)):
        start, stop = span(B, columns[c])
        for position in range(start, stop):
            k, value = entry(B, columns[c], position)
            if slots[k] == 0:
                used += 1
                slots[k] = used
                for other in range(WIDTH):
                    panel[used, other] = 0
            panel[slots[k], c] = value


def _multiply(
    A: Raw, rows: Index, panel: Any, width: int, slots: Any, held: Any, tile: Any
) -> None:
    """tile[r, :width] = the inner products of A[rows[r]] with the panel's columns."""
    _pack(A, rows, held, slots)
    inner_products(held, len(rows), panel, width, tile)


@when_sparse(_multiply)
def _multiply_sparse(
    A: Raw, rows: Index, panel: Any, width: int, slots: Any, held: Any, tile: Any
) -> None:
    real = tile.dtype.type
    for r in range(len(rows)):
        line = tile[r]
        for c in range(width):
            line[c] = 0
        start, stop = span(A, rows[r])
        values, features = A[0][start:stop], A[1][start:stop]
        whole = len(values) // 4 * 4
        for k in range(0, whole, 4):  # four entries a pass, to load and store the line less
            a, b = real(values[k]), real(values[k + 1])
            e, f = real(values[k + 2]), real(values[k + 3])
            p, q = panel[slots[features[k]]], panel[slots[features[k + 1]]]
            s, t = panel[slots[features[k + 2]]], panel[slots[features[k + 3]]]
            for c in range(width):
                line[c] += a * p[c] + b * q[c] + e * s[c] + f * t[c]
        for k in range(whole, len(values)):
            a, p = real(values[k]), panel[slots[features[k]]]
            for c in range(width):
                line[c] += a * p[c]


@inner
def _finish(line: Any, width: int, scale: Any, own: Any, other: Any, degree: int) -> None:
    """Turn a line of inner products t into exp(scale·t + own + other) or (scale·t + own)^degree."""
    if degree == RBF:
        for c in range(width):
            line[c] = decay(scale * line[c] + (own + other[c]))
        return
    for c in range(width):
        other[c] = scale * line[c] + own
        line[c] = 1
    for _ in range(degree):
        for c in range(width):
            line[c] *= other[c]


@jit
def _sweep(
    A: tuple[Raw, Array, Index],
    B: tuple[Raw, Array, Index],
    kernel: tuple[float, float, int],
    coef: Array,
    sums: Array,
    block: Any,
    scratch: tuple[Any, ...],
) -> None:
    (left, left_norms, rows), (right, right_norms, columns) = A, B
    gamma, coef0, degree = kernel
    tile, panel, held, other, weights, slots = scratch
    real = tile.dtype.type
    scale = real(2 * gamma if degree == RBF else gamma)
    for c0 in range(0, len(columns), WIDTH):
        some = columns[c0 : c0 + WIDTH]
        width = len(some)
        _pack(right, some, panel, slots)
        for c in range(width):
            other[c] = -gamma * right_norms[some[c]]
            weights[c] = coef[c0 + c] if len(coef) else 0.0
        for r0 in range(0, len(rows), HEIGHT):
            chunk = rows[r0 : r0 + HEIGHT]
            _multiply(left, chunk, panel, width, slots, held, tile)
            for r in range(len(chunk)):
                line = tile[r]
                own = real(-gamma * left_norms[chunk[r]] if degree == RBF else coef0)
                _finish(line, width, scale, own, other, degree)
                if len(coef):
                    total = real(0)
                    for c in range(width):
                        total += line[c] * weights[c]
                    sums[r0 + r] += total
                else:
                    target = block[r0 + r, c0:]
                    for c in range(width):
                        target[c] = line[c]


def _aligned(shape: tuple[int, int], dtype: Any) -> Any:
    """An empty array that starts on a cache line: a vector load across two costs double."""
    count, size = shape[0] * shape[1], np.dtype(dtype).itemsize
    buffer = np.empty(count + 64 // size, dtype)
    start = -buffer.ctypes.data % 64 // size
    return buffer[start : start + count].reshape(shape)


def sweep(
    A: Rows,
    rows: Index,
    B: Rows,
    columns: Index,
    kernel: tuple[float, float, int],
    out: Any,
    coef: Array | None = None,
    dtype: Any = np.float64,
) -> None:
    """With K = k(A[rows], B[columns]) in `dtype`: out = K, or out += K @ coef if coef is given.

    `kernel` is (gamma, coef0, degree). A and B have one layout.
    """
    if A.sparse:
        lengths = B.matrix.indptr[columns + 1] - B.matrix.indptr[columns]
        most = np.add.reduceat(lengths, np.arange(0, len(columns), WIDTH)).max()
        panel, held = _aligned((min(A.d, int(most)) + 1, WIDTH), dtype), np.empty((0, 0), dtype)
        panel[0] = 0
    else:
        panel = np.empty((min(WIDTH, len(columns)), A.d), dtype)
        held = np.empty((min(HEIGHT, len(rows)), A.d), dtype)
    lines = _aligned((HEIGHT + 2, WIDTH), dtype)
    scratch = lines, panel, held, lines[-1], lines[-2], np.empty(A.d * A.sparse, np.uint32)
    nothing = np.empty(0)
    weights, sums, block = (
        (nothing, nothing, out) if coef is None else (coef, out, np.empty((0, 0), dtype))
    )
    _sweep((A.raw, A.norms, rows), (B.raw, B.norms, columns), kernel, weights, sums, block, scratch)
