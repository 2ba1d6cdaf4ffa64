"""Compiled loops mean what the same Python means, where svmopt writes the instructions itself."""

import gc
import itertools

import numba
import numpy as np
import pytest

from svmopt.arrays.jit import inner, jit
from tests.processes import output_of

BLOCK = np.arange(24.0).reshape(2, 3, 4) ** 2
ENDS = range(-6, 7)  # to beyond both ends of each axis


def agree(function, *arguments):
    compiled = jit(function)
    for chosen in itertools.product(*arguments):
        assert compiled(*chosen) == function(*chosen), chosen


@inner
def summary(line):
    total = 0.0
    for k in range(len(line)):
        total += (k + 1) * line[k]
    return total, line.size, line.strides[0]


def test_slices_end_where_numpys_do():
    def slices(block, i, a, b):
        line = block[1, i]
        return summary(line[a:b]), summary(line[a:]), summary(line[:b]), summary(block[1, i, a:b])

    agree(slices, [BLOCK], range(-3, 3), ENDS, ENDS)


@pytest.mark.parametrize("block", [BLOCK, np.asfortranarray(BLOCK)], ids=["C", "Fortran"])
def test_indices_count_from_either_end(block):
    def items(block, i, j, k):
        plane = block[i]
        return block[i, j, k], plane[j][k], plane[j, np.uint32(3)], plane.size, plane.strides

    agree(items, [block], range(-2, 2), range(-3, 3), range(-4, 4))


def test_an_assignment_reaches_its_own_places_alone():
    def assign(block, i, a):
        block[i, -1, a] = 2.5
        block[i][0][a:][0] = True
        block[i, 1, :a] = 7

    compiled = jit(assign)
    for i, a in itertools.product(range(-2, 2), range(-4, 4)):
        ours = BLOCK.astype(np.int32)
        numpys = ours.copy()
        compiled(ours, i, a)
        assign(numpys, i, a)
        assert ours.tolist() == numpys.tolist()


def test_ranges_count_as_pythons_do():
    def count(a, b):
        first = second = third = 0
        for k in range(a):
            first = 3 * first + k
        for k in range(a, b):
            first, second = second + k, first
        for k in range(a, b, -2):
            third = 3 * third + k
        return first, second, third

    agree(count, ENDS, ENDS)


def test_a_square_view_has_numpys_values_and_must_fit():
    def square(values, m, i, j):
        matrix = values[:9].reshape(m, m)
        return matrix[i, j], summary(matrix[i]), matrix.shape, matrix.strides, matrix.T[i, j]

    agree(square, [BLOCK.ravel()], [3], range(3), range(3))
    compiled = jit(square)
    for m in (-3, 2, 4):
        with pytest.raises(ValueError, match="size"):
            compiled(BLOCK.ravel(), m, 0, 0)


@inner
def comparable(value):
    return value if value == value else np.inf


def test_extremes_are_pythons_even_of_nan():
    def extremes(a, b):
        return comparable(max(a, b)), comparable(min(a, b)), comparable(max(1, b, a))

    values = -1.5, 2.0, np.nan
    agree(extremes, values, values)


def test_a_compilation_leaves_the_collector_as_it_was_though_it_fails():
    for switch, expected in ((gc.disable, False), (gc.enable, True)):
        switch()
        with pytest.raises(numba.TypingError):
            jit(lambda x: x.nothing)(1)
        assert gc.isenabled() == expected


_BEYOND_THE_END = """
import numpy as np
from svmopt.arrays.jit import jit
try:
    jit(lambda values, k: values[k])(np.zeros(9)[:3], 3)
except IndexError:
    print("refused")
"""


def test_numbas_check_of_bounds_still_works():
    assert output_of(_BEYOND_THE_END, NUMBA_BOUNDSCHECK="1") == "refused\n"
