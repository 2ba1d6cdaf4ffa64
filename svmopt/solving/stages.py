"""Approach a huge or infinite C through smaller ones, and prove it when no model is feasible."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import lsmr

from svmopt.arrays.checks import EPS, Array, Matrix, dense
from svmopt.arrays.rows import largest_size
from svmopt.errors import NotSeparableError
from svmopt.qp.canonical import Canonical, Kind, Point
from svmopt.qp.constrained import gram_of
from svmopt.qp.feasible import repair
from svmopt.qp.joint_verdict import JointVerdict
from svmopt.qp.programme import Judged, Programme
from svmopt.qp.verdict import Verdict

_FIRST = 1e3  # a stiffness that every backend manages
_GROWTH = 1e2  # from the first stage to the second; each later step is ten times the last
_MOST_GROWTH = 1e4  # beyond which a stage's solution is no start for the next
_LAST = 1e32  # a margin of one rounding error needs multipliers of this size

_NEGLIGIBLE = 1e-4  # of the largest multiplier; such rows play no part in a witness
_CORRECTIONS = 6  # of a witness, each of which may drop some rows
_COLLAPSED = 1e-3  # of Σα; a correction that leaves less has found only β = 0
_DIRECT_FLOPS = 1e11  # up to here least squares is solved by a factorisation
_PLAINLY = 1e-9  # of the size of its terms; a witness's pᵀβ must be below 0 by more than rounding
_NO_MARGIN = (
    "the classes are not separable at float64 precision: their convex hulls meet, "
    "so there is no hard margin"
)
_NO_TUBE = (
    "no model is within epsilon of every target at float64 precision, so there is no hard tube"
)
_NO_MODEL = "no model meets every hard margin and constraint at float64 precision"
_UNBOUNDED = (
    "the problem is unbounded at float64 precision: no model meets the margins of all the "
    "variables whose boxes are infinite; give those finite boxes, or curvature"
)
_ROOM_FOR_SUMS = 4  # times the largest sum, that a stage's boxes hold


def stages(qp: Programme, reach: float) -> Iterator[Programme]:
    """The problem at ever larger costs, and last itself unless it is hard.

    Once no multiplier is held by its box, a stage's solution is the problem's own.
    """
    if (qp.homogeneous and not qp.hard) or qp.stiffness <= reach:
        yield qp
        return
    stiffness = min(_FIRST, reach / _GROWTH)
    growth = _GROWTH
    while stiffness < min(qp.stiffness / 10, _LAST):
        if isinstance(qp, Canonical) and qp.hard:
            cost = stiffness / replace(qp, cost=1.0).stiffness
            yield qp.with_equal_costs(cost + _ROOM_FOR_SUMS * largest_size(qp.sums))
        else:
            yield qp.with_cost_times(stiffness / qp.stiffness)
        stiffness *= growth
        growth = min(growth * 10, _MOST_GROWTH)
    if not qp.hard:
        yield qp


def narrowed(reached: Verdict, tol: float) -> Canonical:
    """The last stage of hard margins that no scaling clears, such as a tube's: each asks for more.

    A solver must aim inside them. Narrowing them by δ costs δ·Σα, which is let be half of the
    tolerance. The certificate meets the constraints by itself.
    """
    stage = reached.qp
    hard = np.ones(stage.m) if stage.soft is None else 1.0 * ~stage.soft
    hard[stage.of_constraints] = 0.0
    objective = reached.terms.penalty if stage.soft is None else abs(reached.terms.objective)
    delta = (
        tol / 2 * objective / (np.abs(stage.without_constraints(reached.beta)).sum() or math.inf)
    )
    return replace(stage, p=stage.p - stage.sign * hard * delta)


def start_after(reached: Judged, qp: Programme) -> Point:
    """A start for `qp`, from a solution at another cost."""
    return Point(qp.carried(reached.beta, qp.cost / reached.qp.cost), reached.w, reached.b)


def box_is_active(verdict: Judged) -> bool:
    """Whether this stage's cost holds some multiplier back. Curvature holds back every one."""
    if isinstance(verdict, JointVerdict):
        return bool((verdict.beta[verdict.qp.own] > verdict.qp.costs / 2).any())
    qp = verdict.qp
    if qp.soft is not None:
        return bool((np.abs(verdict.beta) > qp.width / 2).any(where=~qp.soft))
    if qp.curvature is not None or qp.sums.any():
        return True
    return bool((np.abs(verdict.beta) > qp.width / 2).any())


def _residual(A: Matrix, target: Array) -> Array:
    """What least squares on A's columns leaves of `target`."""
    if A.shape[0] * A.shape[1] * min(A.shape) < _DIRECT_FLOPS:
        return np.asarray(target - A @ np.linalg.lstsq(dense(A), target, rcond=1e-14)[0])
    return np.asarray(target - A @ lsmr(A, target, atol=0, btol=0, conlim=0, maxiter=2000)[0])


def refuse_if_infeasible(qp: Canonical, verdict: Verdict) -> None:
    """Raise `NotSeparableError` if the β of a stage leads to a witness that no model is feasible.

    The witness is a feasible β with Σ β_j·φ(x_j) = 0 and pᵀβ < 0 (Farkas's lemma). For a classifier
    that is one point, written as a mean of positive rows and as a mean of negative rows.
    """
    sizes = np.abs(verdict.beta) * (1.0 if qp.soft is None else ~qp.soft)
    chosen = np.flatnonzero(sizes > _NEGLIGIBLE * sizes.max())
    if not len(chosen):
        return
    gram = gram_of(qp, chosen)
    vectors = {name: getattr(qp, name)[chosen] for name in ("p", "lo", "hi", "group")}
    part = Canonical(gram, sums=np.zeros(len(qp.sums)), cost=math.inf, **vectors)
    X = gram.features().matrix
    sizes = dense(abs(X).max(axis=0)).ravel()
    X = X @ sp.diags_array(1 / np.where(sizes > 0, sizes, 1.0))  # each feature to its own rounding
    ones = 1.0 * (part.group[:, None] == np.arange(len(qp.sums)))
    A = sp.hstack([X, ones], format="csr") if sp.issparse(X) else np.hstack([X, ones])
    beta = verdict.beta[chosen]
    for _ in range(_CORRECTIONS):
        # A correction in proportion to |β| leaves the signs as they are.
        root = np.sqrt(np.abs(beta))
        beta = root * _residual(sp.diags_array(root) @ A, part.sign * root)
        beta = repair(part, beta)[0]
        total = np.abs(beta).sum()
        if total <= _COLLAPSED * np.abs(verdict.beta[chosen]).sum():
            return
        if gram.linear:
            cancels = np.abs(X.T @ beta).max(initial=0.0) <= 8 * EPS * total
        else:
            cancels = beta @ gram.times(beta) <= gram.precision * gram.diagonal.max() * total**2
        if cancels and -part.p @ beta > _PLAINLY * (np.abs(part.p) @ np.abs(beta)):
            raise NotSeparableError(_why_infeasible(qp))


def _why_infeasible(qp: Canonical) -> str:
    if qp.kind is Kind.GENERAL:
        return _UNBOUNDED
    other = _NO_TUBE if qp.tube and not qp.constraints else _NO_MODEL
    return f"{_NO_MARGIN if qp.separating else other}; use a finite C"
