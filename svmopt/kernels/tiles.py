"""Kernel values by the cache-sized tile: inner products, then the kernel's own function.

The rows that give a tile its columns are first copied into a panel. Dense rows then go through
BLAS. Sparse ones are transposed, so that each entry of a row adds one line of the panel.
"""

from typing import Any, NamedTuple

import numpy as np

from svmopt.arrays.checks import Array, Index
from svmopt.arrays.intrinsics import exp_nonpositive, inner_products
from svmopt.arrays.jit import inner, jit
from svmopt.arrays.rows import Raw, Rows, entry, span, when_sparse
from svmopt.kernels.precise import Precise, finish_far_rbf, finish_sigmoid

HEIGHT = 128  # rows of a tile
WIDTH = 256  # its columns; it then fits the second-level cache, and a line of it the first

# In place of a polynomial's degree:
RBF = -1
FAR_RBF = -2  # RBF, on rows whose distances may have to be taken by subtraction
SIGMOID = -3

_LONG_ROW = 100  # features, from which copying the rows shows beside the rest of a tile's work
_TALL = 512  # rows of a tile then, which copy each panel for more values
_STRETCH = 200  # terms of a float32 inner product that are summed apart, to bound its rounding

_FEW_FEATURES = 1000  # so many lines fit the cache, however rare their features are
_COMMON = 8  # entries in a panel; with fewer, following a list beats adding a line
_AT_ONCE = 4  # lines in a pass, to load and store the result less
_CACHE_LINE = 64  # bytes

# Lines and links are numbered from 1, and 0 is none.
_FEATURE = np.dtype([("entries", np.uint32), ("line", np.uint32), ("head", np.uint32)], align=True)
_LINK = np.dtype([("next", np.uint32), ("column", np.uint32), ("feature", np.uint32)], align=True)
_NOTHING = np.empty(0)


class Formula(NamedTuple):
    """(gamma·a·b + coef0)^degree; or the kernel that a negative `degree` stands for."""

    gamma: float
    coef0: float
    degree: int


class _Lists(NamedTuple):
    """A sparse panel's features. A common one has a line; a rare one, a linked list of entries."""

    features: Any  # records of _FEATURE
    links: Any  # records of _LINK, one for each entry; links[0].next is their number
    values: Any  # of the links
    lines: Any  # scratch: the lines that one row adds
    common: int  # the fewest entries for a line


class _Scratch(NamedTuple):
    """One thread's space, in the values' own float type."""

    tile: Any  # with two more lines, for a number for each column
    part: Any  # like it, for a stretch of each inner product; None if they are taken whole
    panel: Any
    held: Any  # dense: the tile's rows; sparse: one row's factors for `_Lists.lines`
    lists: Any  # `_Lists`, or None if the rows are dense


def _pack(B: Raw, columns: Index, panel: Any, lists: Any) -> None:
    """Copy the rows of B that give a tile its columns."""
    for c in range(len(columns)):
        row = B[columns[c]]
        line = panel[c]
        for k in range(len(row)):
            line[k] = row[k]


@when_sparse(_pack)
def _pack_transposed(B: Raw, columns: Index, panel: Any, lists: Any) -> None:
    features, links, values, _, common = lists
    for number in range(1, links[0].next + 1):  # forget the last panel
        feature = features[links[number].feature]
        feature.entries = feature.line = feature.head = 0
    used = 0
    for c in range(len(columns)):
        start, stop = span(B, columns[c])
        for position in range(start, stop):
            k, value = entry(B, columns[c], position)
            used += 1
            values[used] = value
            link = links[used]
            feature = features[k]
            link.next = feature.head
            link.column = c
            link.feature = k
            feature.head = used
            feature.entries += 1
    links[0].next = used
    lines = 0
    for number in range(1, used + 1):
        feature = features[links[number].feature]
        if feature.entries < common:
            continue
        if feature.line == 0:
            lines += 1
            feature.line = lines
            feature.head = 0
            for c in range(WIDTH):
                panel[lines, c] = 0
        panel[feature.line, links[number].column] = values[number]


def _multiply(A: Raw, rows: Index, width: int, packed: bool, scratch: _Scratch) -> None:
    """tile[r, :width] = the inner products of A[rows[r]] with the panel's columns."""
    tile, part, panel, held, _ = scratch
    if not packed:
        _pack(A, rows, held, None)
    _products(held, len(rows), panel, width, tile, part)


@inner
def _products(held: Any, height: int, panel: Any, width: int, tile: Any, part: Any) -> None:
    d = held.shape[1]
    inner_products(held, height, panel, width, 0, d if part is None else _STRETCH, tile)
    if part is not None:
        for first in range(_STRETCH, d, _STRETCH):
            inner_products(held, height, panel, width, first, min(d, first + _STRETCH), part)
            for r in range(height):
                line = tile[r]
                more = part[r]
                for c in range(width):
                    line[c] += more[c]


@when_sparse(_multiply)
def _multiply_sparse(A: Raw, rows: Index, width: int, packed: bool, scratch: _Scratch) -> None:
    tile, _, panel, held, lists = scratch
    features, links, values, lines, _ = lists
    real = tile.dtype.type
    factors = held[0]
    for r in range(len(rows)):
        out = tile[r]
        for c in range(width):
            out[c] = 0
        count = 0
        start, stop = span(A, rows[r])
        for position in range(start, stop):
            k, value = entry(A, rows[r], position)
            lines[count] = features[k].line
            factors[count] = value
            number = features[k].head
            count += lines[count] > 0
            while number:
                out[links[number].column] += real(value) * values[number]
                number = links[number].next
        for k in range(count, count + _AT_ONCE - 1):  # line 0 is all zeros
            lines[k] = 0
            factors[k] = 0
        for k in range(0, count, _AT_ONCE):
            f0, f1, f2, f3 = factors[k], factors[k + 1], factors[k + 2], factors[k + 3]
            line0 = panel[lines[k]]
            line1 = panel[lines[k + 1]]
            line2 = panel[lines[k + 2]]
            line3 = panel[lines[k + 3]]
            for c in range(width):
                out[c] += f0 * line0[c] + f1 * line1[c] + f2 * line2[c] + f3 * line3[c]


@inner
def _finish(line: Any, width: int, scale: Any, own: Any, other: Any, degree: int) -> None:
    """Turn a line of inner products t into exp(scale·t + own + other) or (scale·t + own)^degree."""
    if degree == RBF:
        for c in range(width):
            line[c] = exp_nonpositive(scale * line[c] + (own + other[c]))
        return
    for c in range(width):
        other[c] = scale * line[c] + own
        line[c] = 1
    for _ in range(degree):
        for c in range(width):
            line[c] *= other[c]


@jit
def _sweep(
    A: Raw,
    row_norms: Array,
    rows: Index,
    B: Raw,
    column_norms: Array,
    columns: Index,
    formula: Formula,
    coef: Array,
    sums: Array,
    block: Any,
    scratch: _Scratch,
    precise: Precise | None,
) -> None:
    """sums += K @ coef; or block = K, if `coef` is empty.

    Where `precise` is None, numba does not compile the branches that need it.
    """
    gamma, coef0, degree = formula
    tile = scratch.tile
    height = len(tile) - 2
    other = tile[height]
    weights = tile[height + 1]
    real = tile.dtype.type
    scale = real(2 * gamma if degree == RBF else gamma)
    for left in range(0, len(columns), WIDTH):
        some = columns[left : left + WIDTH]
        width = len(some)
        _pack(B, some, scratch.panel, scratch.lists)
        for c in range(width):
            other[c] = -gamma * column_norms[some[c]]
            weights[c] = coef[left + c] if len(coef) else 0.0
        for top in range(0, len(rows), height):
            chunk = rows[top : top + height]
            _multiply(A, chunk, width, left > 0 and len(rows) <= height, scratch)
            for r in range(len(chunk)):
                line = tile[r]
                own = -gamma * row_norms[chunk[r]]
                if precise is None:
                    constant = real(own if degree == RBF else coef0)
                    _finish(line, width, scale, constant, other, degree)
                elif degree == SIGMOID:
                    finish_sigmoid(line, width, gamma, coef0)
                else:
                    finish_far_rbf(line, own, other, A, chunk[r], B, some, precise)
                if len(coef):
                    total = real(0)
                    for c in range(width):
                        total += line[c] * weights[c]
                    sums[top + r] += total
                else:
                    target = block[top + r, left:]
                    for c in range(width):
                        target[c] = line[c]


def single_roundings(X: Rows) -> int:
    """The most roundings that any term of a float32 inner product of two rows goes through."""
    if X.sparse:
        return int(np.diff(X.matrix.indptr).max())
    return min(X.d, _STRETCH) + X.d // _STRETCH


def _aligned(shape: tuple[int, int], dtype: Any) -> Any:
    """An empty array that starts on a cache line: a vector load across two costs double."""
    count = shape[0] * shape[1]
    size = np.dtype(dtype).itemsize
    buffer = np.empty(count + _CACHE_LINE // size, dtype)
    start = -buffer.ctypes.data % _CACHE_LINE // size
    return buffer[start : start + count].reshape(shape)


def _scratch(rows: Index, B: Rows, columns: Index, dtype: Any) -> _Scratch:
    height = min(_TALL if not B.sparse and B.d > _LONG_ROW else HEIGHT, len(rows))
    tile = _aligned((height + 2, WIDTH), dtype)
    stretches = dtype == np.float32 and not B.sparse and B.d > _STRETCH
    part = _aligned((height, WIDTH), dtype) if stretches else None
    if not B.sparse:
        panel = np.empty((min(WIDTH, len(columns)), B.d), dtype)
        return _Scratch(tile, part, panel, np.empty((height, B.d), dtype), None)
    lengths = B.matrix.indptr[columns + 1] - B.matrix.indptr[columns]
    entries = int(np.add.reduceat(lengths, np.arange(0, len(columns), WIDTH)).max())
    common = 1 if B.d <= _FEW_FEATURES else _COMMON
    lines = min(B.d, entries // common) + 1
    panel = _aligned((lines, WIDTH), dtype)
    panel[0] = 0
    lists = _Lists(
        features=np.zeros(B.d, _FEATURE),
        links=np.zeros(entries + 1, _LINK),
        values=np.empty(entries + 1, dtype),
        lines=np.empty(lines + _AT_ONCE, np.uint32),
        common=common,
    )
    return _Scratch(tile, part, panel, np.empty((1, lines + _AT_ONCE), dtype), lists)


def sweep(
    A: Rows,
    rows: Index,
    B: Rows,
    columns: Index,
    formula: Formula,
    out: Any,
    coef: Array | None = None,
    dtype: Any = np.float64,
) -> None:
    """With K = k(A[rows], B[columns]) in `dtype`: out = K, or out += K @ coef if coef is given.

    A and B have one layout.
    """
    precise = None
    if formula.degree in (FAR_RBF, SIGMOID):
        precise = Precise.of(formula.gamma, B.d, out.dtype)
        dtype = np.float64
    scratch = _scratch(rows, B, columns, dtype)
    # One compiled loop does both jobs, and is given empty arrays for the other.
    sums, block = (_NOTHING, out) if coef is None else (out, np.empty((0, 0), dtype))
    coef = _NOTHING if coef is None else coef
    _sweep(
        A.raw, A.norms, rows, B.raw, B.norms, columns, formula, coef, sums, block, scratch, precise
    )
