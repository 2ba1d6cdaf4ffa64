"""Solve every output of a reduction at every C, and join the solutions into models."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import scipy.sparse as sp

from svmopt.arrays.checks import Array, Matrix, as_number
from svmopt.arrays.layout import as_layout
from svmopt.arrays.threads import thread_count
from svmopt.backends.request import BatchRequest
from svmopt.errors import InputError
from svmopt.kernels.storing import worth_caching
from svmopt.model.reduction import by_output
from svmopt.qp.pairwise import Pairwise
from svmopt.solving.many import solve_many
from svmopt.solving.solution import Solution
from svmopt.solving.status import Fit, Status
from svmopt.training.classes import Reduced
from svmopt.training.jobs import Jobs
from svmopt.training.trained import Trained, UsedNu, coefficients, expansion_on

_THREAD_ROWS = 300  # in a class; smaller pairs spend their time in Python, where threads only queue
_CACHED_BYTES = 3  # that a hard pair holds, for each entry of its K
_LONE_ROWS = 1000  # up to here, the batch is done with one problem before `solve` is set up


@dataclass(eq=False)
class Outputs:
    """The solutions of all outputs at one C, as they come in."""

    reduced: Reduced
    coef: Array  # as `Expansion.coef`, with a column for every row of the reduction's `order`
    intercept: Array
    fits: list[Fit | None]
    w: dict[int, Matrix] = field(default_factory=dict)
    raised: dict[int, UsedNu] = field(default_factory=dict)

    @classmethod
    def empty(cls, reduced: Reduced, start: Array | None = None) -> "Outputs":
        """With no output solved."""
        coef = np.zeros((reduced.reduction.height, len(reduced.reduction.order)))
        if start is not None:
            coef += start
        return cls(reduced, coef, np.zeros(reduced.count), [None] * reduced.count)

    def open(self, time_left: bool) -> list[int]:
        """The outputs that `solve` should go on with."""
        return [output for output, fit in enumerate(self.fits) if _is_open(fit, time_left)]

    def keep(self, output: int, solution: Solution, nu: float | None, sparse: bool) -> None:
        """Take what the model needs of a solution, and its ν if that was raised.

        `sparse` is the layout for its w.
        """
        self.raised.pop(output, None)
        if nu is not None:
            self.raised[output] = UsedNu(float(nu), solution.C)
        self.coef[self.reduced.reduction.places(output)] = coefficients(solution)
        self.intercept[output] = solution.function.intercept
        self.fits[output] = solution.outcome
        if solution.expansion.w is not None:
            self.w[output] = as_layout(solution.expansion.w, sparse)

    def model(self, X: Matrix) -> Trained:
        """The model, once every output is solved."""
        reduced = self.reduced
        reduction = reduced.reduction
        used = np.flatnonzero(self.coef.any(axis=0))
        expansion = expansion_on(
            reduced.data,
            X,
            reduced.data.numbers(reduction.order[used]),
            n_support=np.diff(used.searchsorted(reduction.starts)),
            coef=self.coef.take(used, axis=1),
            intercept=self.intercept,
            w=self._weights(sp.issparse(X)) if reduced.data.gram.linear else None,
        )
        return Trained(
            reduced.parameters.task,
            expansion,
            reduction.rule(reduced.classes),
            n_rows=reduced.data.n_rows,
            fits=tuple(filter(None, self.fits)),
            class_weight=reduced.factors,
            nus=self._nus() if reduced.parameters.takes_nu else (),
        )

    def _nus(self) -> tuple[UsedNu, ...]:
        asked = UsedNu(float(self.reduced.parameters.nu))
        return tuple(self.raised.get(output, asked) for output in range(self.reduced.count))

    def _weights(self, sparse: bool) -> Matrix:
        """Each output's w: its solution's own, or for one that the batch settled, Xᵀβ."""
        reduction = self.reduced.reduction
        count = self.reduced.count
        own = list(self.w)
        others = sorted(set(range(count)) - set(own))
        parts = [self.w[output] for output in own]
        if others:
            coef = by_output(self.coef, np.diff(reduction.starts), count).T.tocsr()[others]
            rows = self.reduced.data.gram.rows.matrix[reduction.order]
            parts.append(as_layout(coef @ rows, sparse))
        w = sp.vstack(parts, format="csr") if sparse else np.vstack(parts)
        return w if count == 1 else w[np.argsort(own + others)]


def solve_outputs(
    jobs: Jobs,
    reduced: Reduced,
    Cs: Sequence[float],
    sparse: bool,
    exact: bool = True,
    progress: Callable[[int], object] | None = None,
    start: Array | None = None,
) -> list[Outputs]:
    """Every output at each of the falling Cs. Unless `exact`, no digits are sought beyond `tol`.

    `start` has coefficients in the layout of `Outputs.coef`. The batch does without.
    """
    results = _batched(jobs, reduced, Cs, exact) or [Outputs.empty(reduced, start) for _ in Cs]
    todo = _open(jobs, results)
    untold = set(todo)

    def tell() -> None:
        if progress is not None and reduced.count > 1:
            progress(reduced.count)

    def finish(output: int) -> None:
        try:
            _follow_path(jobs, output, Cs, results, sparse)
        except InputError as error:
            raise reduced.blamed(error, output) from None
        if output in untold:
            untold.remove(output)
            tell()

    for _ in range(reduced.count - len(todo)):
        tell()
    gram = reduced.data.gram
    classes = len(reduced.classes)
    together = gram.n > _THREAD_ROWS * classes
    if worth_caching(gram, classes):  # such a solve can also fill the cores by itself
        needed = thread_count() * _CACHED_BYTES * (2 * gram.n / classes) ** 2
        together = needed <= jobs.parameters.memory * 2**20
    while todo:  # outputs that overran their share of the time go on with what the others left
        jobs.waiting = len(todo) * len(Cs)
        jobs.each(finish, todo, together)
        todo = _open(jobs, results)
    return results


def _is_open(fit: Fit | None, time_left: bool) -> bool:
    """Whether an output is unsolved, or could use the time that is left."""
    return fit is None or (time_left and fit.status == Status.TIME_LIMIT)


def _open(jobs: Jobs, results: Sequence[Outputs]) -> list[int]:
    """The outputs that are open at some C."""
    time_left = jobs.deadline.finite and not jobs.deadline.passed
    return sorted({output for each in results for output in each.open(time_left)})


def _follow_path(
    jobs: Jobs, output: int, Cs: Sequence[float], results: Sequence[Outputs], sparse: bool
) -> None:
    """Solve one output wherever it is open, from the smallest C upward."""
    reduced = results[0].reduced
    problem = last = None
    for C, outputs in zip(Cs[::-1], results[::-1], strict=True):
        if not _is_open(outputs.fits[output], not jobs.deadline.passed):
            continue
        if problem is None:
            problem = jobs.for_path(reduced.problem(output, C), len(Cs))
        else:
            problem = problem.with_C(C)
        # A solve that was cut short is the best start, then the last C's, then the batch's point.
        # That has had the iterations which a limit allows, and is not given more.
        start = outputs.coef[reduced.reduction.places(output)]
        afresh = last is not None or jobs.parameters.iteration_limit is not None
        begun = start.any() and (outputs.fits[output] is not None or not afresh)
        last, nu = jobs.solve_pair(problem, start if begun else last)
        outputs.keep(output, last, nu, sparse)


def _batched(
    jobs: Jobs, reduced: Reduced, Cs: Sequence[float], exact: bool
) -> list[Outputs] | None:
    """What the backend's method for many pairs at once settles."""
    parameters = jobs.parameters
    data = reduced.data
    pairs = reduced.reduction
    if reduced.count * len(Cs) == 1 and (jobs.polish or data.gram.n > _LONE_ROWS):
        return None
    if not parameters.batches(data, len(reduced.classes)):
        return None
    weights = np.ones(data.gram.n) if data.weights is None else data.weights[pairs.order]
    stated = reduced.parameters  # the folds of a ν classifier's calibration are C-SVCs
    nu = as_number(stated.nu, "nu", above=0) if stated.takes_nu else None
    if nu is not None and len(Cs) > 1:  # which the builder refuses
        return None
    costs = np.ones((1, reduced.count)) if nu else reduced.costs(Cs)
    sides = np.fromiter(itertools.chain.from_iterable(pairs.sides), np.intp).reshape(-1, 2)
    problems = Pairwise(data.gram, pairs.order, pairs.starts, weights, sides, costs, nu)
    request = BatchRequest(
        tol=parameters.solver.tolerance(parameters.tol),
        exact=exact,
        deadline=jobs.deadline,
        memory=parameters.memory,
        abreast=jobs.abreast,
        abandoned=jobs.abandoned,
        max_iter=parameters.iteration_limit,
    )
    solved = solve_many(problems, parameters.solver, request)
    return None if solved is None else [Outputs(reduced, *each) for each in solved]
