"""Solve thousands of small problems in one call, and certify each."""

import math
from typing import Any, NamedTuple

import numpy as np

from svmopt.arrays.checks import Array
from svmopt.backends.base import Backend, BatchRequest
from svmopt.qp.certificate import Certificate, bounds, enclosure
from svmopt.qp.pairwise import Answers, Measured, Pairwise
from svmopt.qp.ruling import Ruling, plainly_settled
from svmopt.solving.status import Fit, Status, status_of

_POLISHED = 1e-3  # a gap from which `solve` may well finish a pair within the same limit, by polish
_FEWEST_TOGETHER = 12  # problems; fewer are certified sooner one by one than as arrays


class Solved(NamedTuple):
    """Every pair at one C.

    A pair with no `Fit`, or whose status is `time_limit`, is one for `solve` to go on with.
    """

    coef: Array  # (classes − 1, rows)
    b: Array
    fits: list[Fit | None]


class _Judged(NamedTuple):
    """A certificate, and what `Ruling` makes of it."""

    certificate: Certificate
    meets: bool
    settled: bool  # it both meets and settles the tolerance


def solve_many(problems: Pairwise, backend: Backend, request: BatchRequest) -> list[Solved] | None:
    """The result at each C; None if the backend has no method for these problems at once."""
    answers = backend.run_many(problems, request)
    if answers is None:
        return None
    by_cost = zip(answers.coef, answers.b, strict=True)
    return [
        Solved(coef, b, _fits(problems, answers, stage, request))
        for stage, (coef, b) in enumerate(by_cost)
    ]


def _fits(problems: Pairwise, answers: Answers, stage: int, request: BatchRequest) -> list[Any]:
    """Of each pair at one C."""
    gram = problems.gram
    deadline = request.deadline
    solved = [status_of(True, convex, deadline, False) for convex in (False, True)]
    timed = deadline.finite
    late = timed and deadline.passed
    cut_short = status_of(False, False, deadline, out_of_iterations=True)
    # A linear kernel goes on to another solver, whose iterations are not these.
    limit = math.inf if gram.linear or request.max_iter is None else request.max_iter
    judged = _judge_all(answers.measured[stage], answers.definite, gram.assumed, request.tol)

    def fit(result: _Judged | None, definite: bool, iterations: int) -> Fit | None:
        if result is None:
            return None
        certificate, meets, settled = result
        if settled:
            status = solved[definite]
        elif late or (iterations >= limit and (meets or not certificate.gap < _POLISHED)):
            status = solved[definite] if meets else cut_short
        elif timed:
            status = Status.TIME_LIMIT  # which stands if `solve` gets no time for this pair
        else:
            return None
        return Fit(status, answers.solver, iterations, certificate)

    counts = answers.iterations[stage].astype(int).tolist()
    return list(map(fit, judged, answers.definite.tolist(), counts))


def _judge(figures: list[float], definite: bool, assumed: bool, tol: float) -> _Judged | None:
    """One problem, from the fields of its `Measured`; None if it has no point."""
    measured = Measured._make(figures)
    if not measured.feasible:
        return None
    terms = measured.terms(definite)
    ruling = Ruling(terms, bounds(terms), lambda: measured.constant)
    meets = ruling.meets(tol)
    return _Judged(ruling.certificate.assuming(assumed), meets, meets and ruling.settles(tol))


def _judge_all(figures: Array, definite: Any, assumed: bool, tol: float) -> list[_Judged | None]:
    """`_judge` of each problem. One by one, that takes as long as to solve a small one.

    So the plain cases are settled as arrays, and the others are left to `Ruling`.
    """
    if len(figures) < _FEWEST_TOGETHER:
        rows = zip(figures.tolist(), definite.tolist(), strict=True)
        return [_judge(*each, assumed, tol) for each in rows]
    measured = Measured._make(figures.T)
    terms = measured.terms()._replace(summands=measured.variables.max())
    primal, dual, difference, radius = enclosure(terms)
    size = np.maximum(abs(primal), abs(dual))
    has_gap = measured.feasible & (size > 0) & np.isfinite(size)
    size[~has_gap] = math.nan
    gap = difference / size
    passes = plainly_settled(terms, gap, radius, tol)
    dual[~definite] = -math.inf
    reported = np.where(definite, [gap, radius], math.inf)
    complementarity = measured.complementarity / size
    residuals = np.zeros(len(gap)), measured.violation, measured.infeasibility, complementarity
    columns = np.vstack([primal, dual, reported, residuals]).tolist()
    certificates = map(Certificate, *columns, [assumed] * len(gap))
    judged: list[Any] = list(map(_Judged, certificates, passes.tolist(), passes.tolist()))
    for problem in np.flatnonzero(~(passes | (gap > tol))):
        judged[problem] = _judge(figures[problem].tolist(), bool(definite[problem]), assumed, tol)
    return judged
