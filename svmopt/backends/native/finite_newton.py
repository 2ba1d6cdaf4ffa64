"""`newton` for one of several outputs with a squared loss, where nothing needs smoothing.

This is the finite Newton method of Keerthi and DeCoste, "A modified finite Newton method for fast
solution of large scale linear SVMs" (JMLR, 2005), with a Cholesky factor. It starts from the
solution on a sample, and steps on a working set: the rows that have come near their margins.
A sample keeps its rows' own costs: its w is then smoother, and errs toward taking in more rows.
The Hessian and the gradient are both kept up by the rows whose loss begins or ends, so a step
reads each row of the working set once. On a few wide rows it works in their span.
On sparse rows, where the factor is most of a step, conjugate gradients have a try first.
Under an L1 penalty the steps are proximal, as in proximal.py, but on all features.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from svmopt.arrays.rows import Rows
from svmopt.backends.native import finite_newton_loops as loops
from svmopt.backends.native.finite_newton_cg import Krylov
from svmopt.backends.native.finite_newton_rows import State
from svmopt.backends.native.hessian import Hessian
from svmopt.backends.native.lasso import Lasso
from svmopt.backends.native.lasso_faces import Workspace
from svmopt.backends.request import BatchRequest
from svmopt.qp.outputs import NO_COEF, Offer, Output, Outputs, Settles

_GROWTH = 5  # of the rows from one sample to the next, so that all samples cost a quarter more
_ROWS_A_FEATURE = 2  # in the least sample; from fewer, w says little about the other rows
_FEWEST_ROWS = 200  # in a sample; a step on fewer costs less than the call
_AIM = 0.5  # of the tolerance, which leaves room for the rounding of the kept gradient
_EXACT = 1e-22  # an aim that only the last step meets, which ends on the optimum itself
_ATTEMPTS = 3  # each from a fresh gradient and Hessian; beyond these it is rounding that refuses
_MOST_STEPS = 200  # in an attempt; a usual one takes under a dozen
_SAMPLE_STEPS = 3  # more only fit w to the sample

_MOST_IN_SPAN = 400  # rows; on more, a dozen factorisations cost more than `smo` does
_MOST_UNDER_L1 = 128  # features
_THIN = 32  # entries a row, whose products cost what a few passes do
_MOST_IF_THIN = 400  # features; a dozen factorisations then cost what `coordinate`'s start does
_WIDE = 128  # features, from which the Hessian is most of the work
_SINGLE_EPS = float(np.finfo(np.float32).eps)
_HESSIAN_ERROR = 0.1  # beside the penalty's 1; a step then leaves at most this share of the way

# Costs are rough nanoseconds.
_CHEAP_STEP = 1e5  # below this, a step more for all the digits is not noticed
_CALL_COST = 2e7  # between looks at the clock
_FACTOR_RATE = 60  # of a Cholesky factor's d³ in a nanosecond
_WORTH_TRUNCATING = 4  # passes over X; a factor that costs fewer is cheaper than a step's products
_TRUNCATED_FACTORS = 6  # whose cost the products may take; it is about what they can save


def _sample_sizes(n: int, d: int) -> list[int]:
    """Rising, and last of all n."""
    least = max(_ROWS_A_FEATURE * d, _FEWEST_ROWS)
    levels = int(math.log(max(n / least, 1), _GROWTH))
    return [n // _GROWTH**level for level in range(levels, -1, -1)]


def works_in_span(outputs: Outputs) -> bool:
    """Whether the rows are few, wider than that, and exact enough for a factor of XXᵀ."""
    X = outputs.rows
    if outputs.l1 or not outputs.squared or X.sparse:
        return False
    return X.matrix.dtype == np.float64 and X.n < min(X.d, _MOST_IN_SPAN)


def is_thin(X: Rows) -> bool:
    """Whether sparse rows add so little to a Hessian, and it is so small, that steps are cheap."""
    return X.sparse and X.size <= _THIN * X.n and X.d <= min(_MOST_IF_THIN, X.n)


def suits_l1(X: Rows) -> bool:
    """Whether a Hessian of all features costs less than `proximal` spends on choosing some."""
    return X.d <= min(_MOST_UNDER_L1, X.n) or is_thin(X)


def _offer(outputs: Outputs, state: State, steps: int) -> Offer:
    """The point. A w in the span is of no use, so there the model is Xᵀβ."""
    if not works_in_span(outputs):
        return Offer(state.w.copy(), NO_COEF, steps, "proximal" if outputs.l1 else "newton")
    coef = state.coef()
    w = np.append(outputs.rows.combine(coef), outputs.each[0].constant * coef.sum())
    return Offer(w, coef, steps, "newton")


def _precision(outputs: Outputs, output: Output) -> type:
    """The Hessian's: float32, if that saves time and still gives good directions.

    Its entries' errors have no pattern, so their norm is about √d times a diagonal entry's.
    """
    X = outputs.rows
    if X.sparse or X.d < _WIDE or outputs.l1:
        return np.float64
    trace = 2 * max(output.cost, output.positive_cost) * float(output.weights @ outputs.norms)
    return np.float32 if _SINGLE_EPS * trace / math.sqrt(X.d) < _HESSIAN_ERROR else np.float64


class _Method(NamedTuple):
    """Compiled steps, and what they work in."""

    descend: Callable[..., tuple[int, bool]]
    hessian: Hessian
    spaces: tuple[Any, ...]  # the last arguments of `descend`


def _with_hessian(outputs: Outputs, X: Rows, real: type) -> _Method:
    order = X.d + 1
    hessian = Hessian.empty(X.d, order, X.sparse, real)
    if not outputs.l1:
        return _Method(loops.descend, hessian, (None,))
    vectors = np.empty((len(Lasso._fields), order))
    return _Method(loops.descend_l1, hessian, (vectors, tuple(Workspace.empty(order))))


def _first_method(outputs: Outputs, output: Output) -> _Method:
    """For a first attempt that need not end on the optimum itself."""
    X = outputs.rows
    factor_cost = X.d**3 / _FACTOR_RATE
    if outputs.l1 or not X.sparse or factor_cost < _WORTH_TRUNCATING * X.cost:
        return _with_hessian(outputs, X, _precision(outputs, output))
    gradient, direction = np.zeros((2, X.d + 1))
    no_matrix = Hessian.empty(0, 1, X.sparse)._replace(gradient=gradient, direction=direction)
    krylov = Krylov.empty(X.n, X.d, _TRUNCATED_FACTORS * factor_cost)
    return _Method(loops.descend, no_matrix, (tuple(krylov),))


def solve(outputs: Outputs, output: int, request: BatchRequest, settles: Settles) -> None:
    """Offer points of one output until one `settles` it, or time or patience runs out."""
    X = outputs.factor if works_in_span(outputs) else outputs.rows
    problem = outputs.each[output]
    state = State.empty(X.n, X.d)
    step_cost = X.cost + X.d**3 / _FACTOR_RATE
    at_once = 1 + int(_CALL_COST / step_cost)
    exact = X is not outputs.rows or step_cost < _CHEAP_STEP  # Xᵀβ magnifies the error of w
    aim = _EXACT if exact else _AIM * request.tol
    method = _with_hessian(outputs, X, np.float64) if exact else _first_method(outputs, problem)
    steps = 0
    stopped = False
    for size in _sample_sizes(X.n, X.d) + [X.n] * (_ATTEMPTS - 1):
        fields = tuple(problem), tuple(state), tuple(method.hessian)
        first = steps
        last = steps + (_MOST_STEPS if size == X.n else _SAMPLE_STEPS)
        done = False
        while steps < last and not (done or stopped):
            limit = min(at_once, last - steps)
            begun = steps > first
            taken, done = method.descend(X.raw, *fields, size, begun, aim, limit, *method.spaces)
            steps += taken
            stopped = request.stopped
        if size == X.n or stopped:
            settled = settles(output, _offer(outputs, state, steps))
            if settled or stopped or not done:
                return
            aim = _EXACT
            method = _with_hessian(outputs, X, np.float64)
