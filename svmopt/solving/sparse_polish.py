"""Polish under an L1 penalty, which leaves the weights of the unused features exactly 0.

On a support S with the signs σ, the penalty is l1·σ·w + ½·l2·‖w‖²: a plain one about another
centre. So the problem on S is an ordinary one, and ordinary polish solves it. Where l2 is 0, a
proximal term about the last w takes its place, and vanishes as w settles.
"""

import math
from dataclasses import replace

import numpy as np

from svmopt.arrays.checks import Array
from svmopt.arrays.rows import Rows
from svmopt.kernels.gram import Gram
from svmopt.qp.canonical import Canonical, Kind, Point
from svmopt.qp.constrained import gram_of
from svmopt.qp.penalty import Penalty
from svmopt.qp.verdict import Verdict, judge
from svmopt.solving.active_set import bounded
from svmopt.solving.polish import Budget, Guess, guess_bounds, guess_for, polish_from

_ROUNDS = 12  # each changes the support, or takes a proximal step
_PROXIMAL = 1e-2  # of l1, the proximal term's slope at a distance of ‖w‖∞; it costs two digits
_PRICE = 1e3  # times the largest multiplier; the box of a constraint, which it will not fill
_JOINS = 1 + 1e-9  # times l1: a feature whose |Xᵀβ| is above this is wanted in the support


def support_signs(near: Verdict) -> Array:
    """±1 for each feature that the optimum seems to use, and 0 for the others.

    At the optimum either w_k or l1 − |Xᵀβ|_k is 0. Near it, the relatively smaller one is.
    """
    assert near.w is not None
    assert near.scored.combination is not None
    l1 = near.qp.penalty.l1
    share = l1 * np.abs(near.w) / (abs(near.terms.objective) or 1.0)
    slack = 1 - np.abs(near.scored.combination) / l1
    return np.asarray(np.sign(near.w) * (share > slack / len(near.w)))


def pruned(near: Verdict, tol: float) -> Verdict:
    """The same point with 0 for each weight outside the support."""
    assert near.w is not None
    return judge(near.qp, Point(near.beta, near.w * (support_signs(near) != 0)), tol)


def polish_with_l1(qp: Canonical, near: Verdict, exact: bool, budget: Budget) -> Verdict | None:
    """As `polish`. The support is guessed too, and corrected between two solves."""
    assert near.w is not None
    # With l2 = 0, the certificate's β has been scaled a little off its bounds.
    guess = guess_for(qp, near, exact and qp.penalty.l2 > 0)
    if guess is None or not replace(budget).pays_for_round(qp, guess):  # before copying columns
        return None
    signs = support_signs(near)
    w = near.w * (signs != 0)
    best = None
    for _ in range(_ROUNDS):
        found = _on_support(qp, w, signs, guess, budget)
        if found is None or not bounded(found[1]):
            break
        on_support, w = found
        crossed = w * signs < 0
        w[crossed] = 0.0
        verdict = judge(qp, Point(on_support.beta, w), math.inf)
        if best is None or verdict.excess < best.excess:
            best = verdict
        if verdict.at_floor:
            break
        v = qp.gram.rows.combine(qp.by_row(on_support.beta))
        wanted = (signs == 0) & (np.abs(v) > _JOINS * qp.penalty.l1)
        signs = np.where(wanted, np.sign(v), signs * ~crossed)
        guess = guess_bounds(on_support, exact=True)
    return best


def _on_support(
    qp: Canonical, w: Array, signs: Array, guess: Guess, budget: Budget
) -> tuple[Verdict, Array] | None:
    """The solution of the ordinary problem on a support, and its w in the features' own terms."""
    l1 = qp.penalty.l1
    support = np.flatnonzero(signs)
    modulus = qp.penalty.l2 or _PROXIMAL * l1 / (np.abs(w).max() or qp.norm_scale)
    centre = (0.0 if qp.penalty.l2 else w[support]) - l1 * signs[support] / modulus
    root = math.sqrt(modulus)
    if len(support):
        X = qp.gram.rows.matrix[:, support]
        X = Rows(np.ascontiguousarray(X / root) if isinstance(X, np.ndarray) else X / root)
        p = qp.p + qp.by_variable(X.times(centre * root))
    else:
        X = Rows(np.zeros((qp.gram.n, 1)))
        p = qp.p
    plain = replace(qp, gram=Gram.of_features(X), p=p, kind=Kind.GENERAL, penalty=Penalty())
    if qp.constraints:
        plain = _at_a_price(plain, guess.beta)
    start = judge(plain, Point(guess.beta), math.inf)
    found = polish_from(plain, start, guess, exact=False, budget=budget)
    if found is None or found.w is None:
        return None
    w = np.zeros_like(w)
    w[support] = centre + found.w[: len(support)] / root
    return found, w


def _at_a_price(qp: Canonical, beta: Array) -> Canonical:
    """The constraints as variables with wide boxes: no w on a guessed support may meet them."""
    priced = np.zeros(qp.m, bool)
    priced[qp.of_constraints] = True
    hi = np.where(priced, _PRICE * (np.abs(beta).max() or 1.0), qp.hi)
    laps = replace(qp, gram=gram_of(qp, np.arange(qp.m))) if qp.m % qp.gram.n else qp
    return replace(laps, hi=hi, constraints=0, soft=priced if qp.hard else None)
