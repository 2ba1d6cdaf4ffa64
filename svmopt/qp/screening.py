"""RBF scores in two precisions: float32 clears the rows far from their margins.

Such a row has no multiplier and no loss, whatever its score within the error, so it adds exactly 0
to both bounds. Each row keeps its own error, and the bounds allow for it as for any other. So the
choice of rows decides only how tight the certificate is, and never whether it is true.
"""

from dataclasses import replace

import numpy as np

from svmopt.arrays.checks import Array, Index
from svmopt.kernels.cache import Cached
from svmopt.qp.canonical import Canonical
from svmopt.qp.intercept import kkt_bracket
from svmopt.qp.rounding import SINGLE_UNDERFLOW, single_noise
from svmopt.qp.scores import Scores

_MOST_SUPPORT = 0.6  # of the rows; with more, too few are left to clear
_CLEAR = 1.05  # errors, by which a margin must be met; the hundredths are for b and float64
_CLEAR_TO_SCALE = 2.1  # where the model may be scaled until it meets every margin twice over


def screened_scores(qp: Canonical, beta: Array, b: Array | None) -> Scores | None:
    """The scores of a feasible β; None unless there are float32 columns to be had."""
    gram = qp.gram
    engine = gram.engine
    if not (isinstance(engine, Cached) and engine.holds_single and gram.kernel.name == "rbf"):
        return None
    coef = qp.by_row(beta)
    support = np.flatnonzero(coef)
    noise = single_noise(gram.kernel.gamma, engine.single.A)
    if noise is None or not 0 < len(support) < _MOST_SUPPORT * gram.n:
        return None
    # With ν the mean of the noise, ν_i + ν_j ≤ max(ν_i / ν, 1)·(ν + ν_j).
    mean = float(noise[support].mean())
    sizes = np.abs(coef[support])
    weights = np.column_stack([coef[support], sizes * (mean + noise[support])])
    values, errors = engine.product(np.arange(gram.n), support, weights, np.float32).T.copy()
    errors = errors * np.maximum(noise / mean, 1.0) + SINGLE_UNDERFLOW * sizes.sum()

    near = _rows_near_margins(qp, beta, b, values, errors)
    values[near] = engine.product(near, support, coef[support])
    scores = Scores.of_values(gram, coef, values)
    errors[near] = scores.errors[near]
    return replace(scores, errors=errors)


def _rows_near_margins(
    qp: Canonical, beta: Array, given: Array | None, values: Array, errors: Array
) -> Index:
    """Those with a multiplier, or that could have a loss at an intercept that may be best."""
    unbiased = qp.by_variable(values) + qp.p
    gradient = unbiased if qp.curvature is None else unbiased + qp.curvature * beta
    groups = range(len(qp.sums))
    ends = np.array([kkt_bracket(gradient, beta, qp.lo, qp.hi, qp.group, g) for g in groups])
    ends = ends.reshape(-1, 2) if given is None else np.column_stack([given, given])
    upper = qp.hi > 0
    least = np.where(
        upper, unbiased + qp.by_group(ends.min(axis=1)), -(unbiased + qp.by_group(ends.max(axis=1)))
    )
    may_scale = qp.separating and 2 * beta.max() <= qp.cost
    clear = least > (_CLEAR_TO_SCALE if may_scale else _CLEAR) * qp.by_variable(errors)
    return np.flatnonzero(qp.by_row((beta != 0) | ~clear))
