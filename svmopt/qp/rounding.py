"""Every allowance for rounding, with its derivation. See docs/certificate.md.

The errors of a sum's terms are taken to add up in step, as they do on repeated rows. The counts
of roundings within one inner product or one run are generous estimates, not the worst cases.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from svmopt.arrays.checks import EPS, Array
from svmopt.arrays.jit import inner
from svmopt.arrays.rows import Rows
from svmopt.kernels.formula import CANCELLATION
from svmopt.kernels.gram import Gram
from svmopt.kernels.tiles import single_roundings
from svmopt.qp.terms import RUN, Terms

# C·u, p and s are each a few float64 operations away from the user's own numbers.
STATING = 4 * EPS

_BLAS_BLOCK = 384  # terms of an inner product that a matrix product adds up in one register
_SHORT_RUN = 12  # terms, whose roundings the other allowances cover
_LANES = 16  # running sums in a compiled one

SINGLE_UNDERFLOW = 1e-21  # a float32 RBF value below exp(−50) is given as 0
_SINGLE_UNIT = 2.0**-24
_SINGLE_RANGE = 1e20  # of ‖x‖² and gamma; nothing then overflows, and underflow is far below u
_FIRST_ORDER = 0.004  # with relative errors below this, their products add at most 5 times as much


@inner
def summing(count: float) -> float:
    """The error of a long sum, in units of EPS·Σ|terms|.

    Such sums are taken in runs of at most RUN terms, in vector lanes. Equal terms are the worst
    case, since each addition then rounds the same way: by about 1/16 of a unit for each term of
    a run, and 1/8 for each run. The terms' own last roundings make the 2.
    """
    return 2.0 + min(count, RUN) / 16 + count / (8 * RUN)


def inner_product_noise(length: float, sparse: bool) -> float:
    """The error of x·w in units of EPS·Σ|x_k·w_k|, with one rounding each of x and of w.

    In a long row of equal entries, the additions round in step: by up to half a unit of a sum that
    is on average half made. A sparse row is one run; a dense one is summed in blocks or in lanes.
    """
    run = length if sparse else max(min(length, _BLAS_BLOCK), length / _LANES)
    return 2.0 + max(math.sqrt(length) / 2, (run - _SHORT_RUN) / 4)


def value_noise(gram: Gram, subtracted: float = CANCELLATION) -> Any:
    """The error of a kernel value in row i, in units of EPS·roots[i]·roots[j].

    For RBF, rows with gamma·‖x‖² above `subtracted` have their distances taken directly.
    """
    kernel = gram.kernel
    if not kernel.has_formula:
        return 1.0  # given to us; adding the offset or dividing by ρ rounds it once
    noise = inner_product_noise(gram.rows.size / gram.rows.n, gram.rows.sparse)
    if gram.linear:
        return noise
    if kernel.name != "rbf":  # a power multiplies its base's relative error by the degree
        return (1 + noise) * (kernel.degree if kernel.name == "poly" else 1) + 1
    # The exponent is summed from terms of size gamma·‖x‖², unless the rows are subtracted.
    # A value counts only where the two rows are close, and then their norms are alike.
    norms = gram.rows.norms
    if kernel.gamma * gram.rows.largest > subtracted:
        norms = norms * (kernel.gamma * norms <= subtracted)
    return (3 + noise / 2) + (1.5 * noise * kernel.gamma) * norms


def single_noise(gamma: float, X: Rows) -> Array | None:
    """ν, such that a float32 RBF value k of rows i and j is within (ν_i + ν_j)·k of the true one.

    This one is a worst case, for any order of summing; None if float32 is too coarse for it. X
    holds the rows that the values are computed from. With u = 2⁻²⁴ and S = gamma·(‖a‖² + ‖b‖²),
    the exponent 2·gamma·a·b − S has these errors, each in units of u·S:

    - `single_roundings` from a·b (Higham, 2002, section 3.1), since 2·gamma·‖a‖·‖b‖ ≤ S;
    - 4 from rounding the rows, and 2 from rounding 2·gamma and multiplying by it;
    - 3 from the norms and their sum, and 2 from the last sum, which is at most 2·S;
    - 4 from taking a multiple of ln 2 away inside exp.

    exp's series, an offset and the float64 sum over the columns then add under 24·u to the value.
    """
    roundings = single_roundings(X) + 16
    noise = _SINGLE_UNIT * (12 + roundings * gamma * X.norms)
    in_range = 1 / _SINGLE_RANGE < X.largest < _SINGLE_RANGE and gamma < _SINGLE_RANGE
    if not (in_range and max(noise.max(), roundings * _SINGLE_UNIT) < _FIRST_ORDER):
        return None
    return np.asarray(noise * (1 + 5 * _FIRST_ORDER))


@inner
def kernel_score_error(noise: Any, root: Any, count: float, mass: float) -> Any:
    """The error of Σ β_j·k(x_j, x) over `count` terms, for a row with ‖φ(x)‖ = `root`.

    No term exceeds |β_j|·‖φ(x_j)‖·root, so their sizes add up to at most mass·root.
    """
    return (noise + summing(count)) * (EPS * mass) * root


@inner
def margin_error(score_error: Any, p: Any, b: Any) -> Any:
    """The error of f + p + b. p is rounded as it is stated, and p and b again as they are added."""
    return score_error + EPS * (abs(p) + abs(b))


def combination_error(count: int, mass: float, eps: float = EPS) -> float:
    """How far Xᵀβ, summed over `count` rows, may be from that of an exactly feasible β.

    This is the worst case of a plain sum, half a unit for each term, and 8 for what β may lack
    of its own sums. It can be so coarse because it counts squared.
    """
    return eps * (8 + count / 2) * mass


@inner
def row_sum_error(classes: int) -> float:
    """By what share a row's multipliers in the joint problem may exceed its exact C·u.

    That cost is rounded as it is stated, and so is each term of their plain sum.
    """
    return STATING + EPS * classes / 2


def stationarity_error(apart: float, drift: float, modulus: float) -> float:
    """What R(w) + R*(v) − w·v can grow by if v moves by `drift`.

    Its gradient in v is ∇R*(v) − w, of length `apart`, and ∇R* is Lipschitz with 1/modulus.
    """
    return apart * drift + drift**2 / (2 * modulus)


def direct_dual_error(count: int, size: float) -> float:
    """The error of D, summed over `count` terms whose sizes add up to `size`."""
    return (STATING + EPS * summing(count)) * size


class Allowance(NamedTuple):
    """The most by which rounding may have flattered each figure."""

    primal: float
    dual: float
    excess: float  # P − D, in which the errors that P and D share do not count


def allowance(terms: Terms) -> Allowance:
    """What the errors of the margins, and the summing of the terms, can amount to."""
    margins = terms.margins
    summed = EPS * summing(terms.summands)
    stated = STATING * terms.sums_size
    # P is a sum of R, the losses and s·b, and D is taken from that P.
    in_objective = summed * (margins.loss + abs(terms.penalty)) + stated
    in_brackets = summed * (margins.complementarity + terms.stationarity) + terms.stationarity_error
    # Without a w, R is ½ Σ β·f, and has half of the error of Σ β·m.
    in_penalty = 0.0 if terms.own_w else margins.product_error / 2
    return Allowance(
        in_objective + margins.loss_error + in_penalty,
        # In D the losses cancel, and leave R − Σ β·m. So the error of R offsets that of Σ β·m.
        in_objective + in_brackets + margins.product_error - in_penalty,
        in_brackets + margins.complementarity_error + stated,
    )
