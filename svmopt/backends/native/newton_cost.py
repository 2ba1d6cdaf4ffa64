"""What the rounds of lagrangian.py cost, so that a quicker start can be tried within that."""

from svmopt.arrays.rows import Rows
from svmopt.backends.native.lagrangian import WORTH_A_SAMPLE, least_sample

_FEW_STEPS = 20  # on a few features,
_STEPS_A_FEATURE = 0.5  # and so many more,
_MANY_STEPS = 50  # up to these, which count the pivots that follow
_STEP_READS = 0.6  # of each row in a step, on average, since later ones read few
_STEP_VARIABLE = 15.0  # nanoseconds for each variable besides
_CHOLESKY_RATE = 60  # of its d³ in a nanosecond
_HESSIAN_RATE = {False: 15, True: 1}  # of a row's entries² in a nanosecond, by whether it is sparse
_ROUNDS_OVERHEAD = 2e5  # Python's share
_STEPS_AFTER_SAMPLE = 5  # over all variables, that screening amounts to


def usual_cost(X: Rows, m: int) -> float:
    """Rough nanoseconds that the rounds take on m variables."""
    stepped = min(m, WORTH_A_SAMPLE * least_sample(X))
    variable = _STEP_READS * X.cost / X.n + _STEP_VARIABLE
    hessian = stepped * (X.size / X.n) ** 2 / _HESSIAN_RATE[X.sparse]
    step = stepped * variable + X.d**3 / _CHOLESKY_RATE
    steps = min(_FEW_STEPS + _STEPS_A_FEATURE * X.d, _MANY_STEPS)
    screened = _STEPS_AFTER_SAMPLE * (m - stepped) * variable
    return _ROUNDS_OVERHEAD + hessian + steps * step + screened
