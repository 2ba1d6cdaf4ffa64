"""pivoting.py for one of several outputs with a plain hinge or tube."""

import math
from typing import Any

import numpy as np

from svmopt.arrays.checks import Array
from svmopt.arrays.jit import jit
from svmopt.arrays.rows import Rows, frozen
from svmopt.backends.native.common import Fields, Intercept, Positions, Variables
from svmopt.backends.native.newton_cost import usual_cost
from svmopt.backends.native.pivoting import Pivoting, may_beat
from svmopt.backends.request import BatchRequest
from svmopt.qp.outputs import Offer, Output, Outputs, Settles, interval

_SOLVE_COST = 5e5  # nanoseconds that `solve` takes beyond its backend's
_NO_GROUPS = frozen(np.zeros(0, np.uint8))


@jit
def _list_variables(fields: Fields, rows: Positions, out: Array) -> int:
    """Write p, lo and hi of a variable for each kink of the loss. Returns their number.

    A tube of no width has one kink in each row, with a box on both sides of 0.
    """
    output = Output(*fields)
    count = 0
    for i in range(len(output.y)):
        low, high, slope = interval(output, i)
        for side in range(1 + (low < high) if slope else 0):
            kink = high if side else low
            if math.isfinite(kink):
                rows[count] = i
                out[0, count] = -kink
                out[1, count] = -slope / 2 if kink == high else 0.0
                out[2, count] = slope / 2 if kink == low else 0.0
                count += 1
    return count


def _variables(output: Output) -> Variables:
    room = len(output.y) * (2 if output.epsilon else 1)
    rows = np.empty(room, np.uint32)
    out = np.empty((3, room))
    m = _list_variables(tuple(output), rows, out)
    rows.setflags(write=False)
    out.setflags(write=False)
    return Variables(rows[:m], _NO_GROUPS, out[0, :m], out[1, :m], out[2, :m], None)


def _rival(X: Rows, m: int) -> float:
    return usual_cost(X, m) + _SOLVE_COST


def suits(X: Rows) -> bool:
    """Whether the rows are few enough for sweeps over all of them to have a chance."""
    return may_beat(X, X.n, _rival(X, X.n))


def solve(outputs: Outputs, output: int, request: BatchRequest, settles: Settles) -> None:
    """Offer the optimum of one output, unless Newton's rounds are likely to find it sooner."""
    X = outputs.rows
    problem = outputs.each[output]
    variables = _variables(problem)
    pivoting = Pivoting(X, variables, Intercept(problem.constant, free=False))
    start = None if request.stopped else pivoting.swept(_rival(X, len(variables.p)))
    if start is not None and (w := pivoting.finish(start)) is not None:
        coef: Any = np.bincount(variables.rows, start.beta, X.n)
        settles(output, Offer(w, coef, pivoting.steps, "newton"))
