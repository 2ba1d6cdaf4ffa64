"""Solve each output of a linear model: all together where the backend can, or else by `solve`."""

import contextlib
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmopt.arrays.checks import Array, Matrix, as_matrix, as_number, as_vector
from svmopt.arrays.layout import density
from svmopt.arrays.memory import require_memory
from svmopt.arrays.rows import Rows, checked_rows, frozen
from svmopt.backends.request import BatchRequest
from svmopt.errors import InputError
from svmopt.kernels.gram import Gram
from svmopt.model.expansion import Expansion
from svmopt.problems.losses import loss_named
from svmopt.problems.problem import Problem
from svmopt.problems.training_set import TrainingSet, training_set
from svmopt.qp.outputs import Output, Outputs
from svmopt.solving.outputs import solve_together
from svmopt.solving.status import Fit, Status
from svmopt.training.jobs import Jobs

_THREAD_COST = 2e4  # nanoseconds in a pass over X; smaller solves spend their time in Python
# Holding BLAS to one thread costs a tenth of a small fit, and it keeps to one by itself
_FEW_VALUES = 1000  # on fewer values of X,
_FEW_FEATURES = 20  # or for a Hessian of this order
_AS_DENSE = 0.5  # the density from which an ndarray is smaller and quicker than sparse rows
_MODERATE = 1e35  # costs, targets and rows beyond this are for the builders to take or refuse


@dataclass(frozen=True)
class Side:
    """A class against the rest."""

    code: int
    factor: float  # on the weights of its rows
    others_factor: float


def scaled_training_set(X: Matrix, scaling: float, **keywords: Any) -> TrainingSet:
    """The training set, with `scaling` in the place of a penalised intercept's column of ones."""
    data = training_set(X, **keywords)
    if scaling == 1:
        return data
    rows = data.gram.rows.matrix.copy()
    if sp.issparse(rows):
        rows.data[rows.indptr[1:] - 1] = scaling
    else:
        rows[:, -1] = scaling
    return replace(data, gram=Gram.of_features(Rows(rows)))


def _sparse_rows(X: Matrix) -> Rows:
    """Checked, and dense if that is quicker. float32 is kept unless the checks round it."""
    rows = None
    if X.dtype == np.float32:
        with contextlib.suppress(InputError):  # a square may overflow
            rows = checked_rows(X)
    else:
        rows = checked_rows(X)
    if rows is None or rows.size < X.size:  # repeated entries have been added up
        rows = checked_rows(as_matrix(X))
    return Rows(rows.matrix.toarray()) if density(rows.matrix) >= _AS_DENSE else rows


def _wakes_blas(outputs: Outputs) -> bool:
    """Only a squared loss has a Hessian."""
    X = outputs.rows
    return outputs.squared and X.d > _FEW_FEATURES and X.n * X.d >= _FEW_VALUES


class LinearOutputs:
    """One output for each of `sides`, where y numbers the classes; or a regression's one."""

    def __init__(
        self,
        jobs: Jobs,
        X: Matrix,
        y: Any,
        weights: Array | None,
        sides: list[Side] | None,
        scaling: float,
    ) -> None:
        self.jobs = jobs
        self.parameters = jobs.parameters
        self.X = X  # perhaps float32
        self.y = y
        self.weights = weights
        self.sides = sides
        self.scaling = scaling
        self.count = 1 if sides is None else len(sides)
        what = f"a model of {self.count:,} classes"
        require_memory(self.count * X.shape[1], what, "if y is a quantity, use regression")
        self.w = np.empty((self.count, X.shape[1]))
        self.b = np.empty(self.count)  # for rows less `shift`
        self.shift: Array | None = None
        self.fits: dict[int, Fit] = {}
        self.starts: dict[int, Array] = {}

    def solved(self) -> tuple[Expansion, tuple[Fit, ...]]:
        """The model, and how the solve of each output ended."""
        if (outputs := self._stated()) is not None:
            with self.parameters.quiet_blas() if _wakes_blas(outputs) else contextlib.nullcontext():
                self._solve_together(outputs)
        todo = [output for output in range(self.count) if self._is_open(output)]
        if todo:
            with self.parameters.quiet_blas():
                self._solve_singly(todo)
        fits = tuple(self.fits[output] for output in range(self.count))
        return Expansion.of_weights(self.w, self.b, self.shift), fits

    def _is_open(self, output: int) -> bool:
        fit = self.fits.get(output)
        return fit is None or (fit.short and not self.jobs.deadline.passed)

    @property
    def _constant(self) -> float:
        return self.scaling if self.parameters.intercept == "penalized" else 0.0

    def _stated(self) -> Outputs | None:
        """The outputs as one statement, if it can say what they are."""
        parameters = self.parameters
        squared = bool(loss_named(parameters.task, parameters.loss).curvature)
        l1 = bool(parameters.l1_ratio)
        watched = parameters.verbose or parameters.max_iter not in (-1, None)
        if (l1 and not squared) or watched or parameters.intercept == "free":
            return None
        n = self.X.shape[0]
        C = as_number(parameters.C, "C", above=0, inf=True)
        y = frozen(as_vector(self.y, n, "y"))
        weights = frozen(np.ones(n) if self.weights is None else self.weights)
        if self.sides is None:
            epsilon = as_number(parameters.epsilon, "epsilon", least=0)
            each = [Output(y, weights, self._constant, math.nan, C, C, epsilon)]
        else:
            costs = ((float(s.code), C * s.factor, C * s.others_factor) for s in self.sides)
            each = [Output(y, weights, self._constant, *own, 0.0) for own in costs]
        rows = self._rows() if self._is_moderate(each) else None
        return None if rows is None else Outputs(rows, each, squared, l1)

    def _is_moderate(self, each: list[Output]) -> bool:
        sizes = [self.scaling, *(cost for one in each for cost in (one.positive_cost, one.cost))]
        if self.weights is not None:
            sizes += [self.weights.max(), self.weights[self.weights > 0].min()]
        if self.sides is None:
            sizes.append(np.abs(each[0].y).max())
        return bool(min(sizes) > 1 / _MODERATE and max(sizes) < _MODERATE)

    def _rows(self) -> Rows | None:
        """None leaves huge or bad values to be checked in float64."""
        rows = _sparse_rows(self.X) if sp.issparse(self.X) else Rows(self.X)
        return rows if rows.largest < _MODERATE else None

    def _solve_together(self, outputs: Outputs) -> None:
        jobs = self.jobs
        backend = self.parameters.solver
        tol = backend.tolerance(self.parameters.tol)
        groups = backend.groups_outputs(outputs)
        jobs.waiting = len(groups)

        def solve_group(some: range) -> None:
            deadline = jobs.share(jobs.waiting)
            jobs.waiting -= 1
            memory = self.parameters.memory
            request = BatchRequest(tol, True, deadline, memory, jobs.abreast, jobs.abandoned)
            for output, (offer, fit) in solve_together(outputs, some, backend, request).items():
                self.w[output] = offer.w[:-1]
                self.b[output] = offer.w[-1] * self._constant
                self.fits[output] = fit
                if fit.short and len(offer.coef):
                    self.starts[output] = offer.coef

        jobs.each(solve_group, groups, outputs.rows.cost > _THREAD_COST)

    def _solve_singly(self, todo: list[int]) -> None:
        """On float64 rows. Outputs that overran their share of the time go on with what is left."""
        jobs = self.jobs
        keywords = self.parameters.keywords(self.weights)
        data = scaled_training_set(as_matrix(self.X), self.scaling, **keywords)
        self.shift = data.gram.shift
        if len(todo) > 1 and self.parameters.solver.stores(self._problem(data, todo[0]).qp):
            data = data.stored()

        def solve_one(output: int) -> None:
            solution = jobs.solve(self._problem(data, output), self.starts.pop(output, None))
            earlier = self.fits.get(output)
            if solution.status == Status.TIME_LIMIT:
                self.starts[output] = solution.dual_coef
                if earlier is not None and earlier.certificate.gap < solution.certificate.gap:
                    self.fits[output] = replace(earlier, status=solution.status)
                    return
            self.w[output] = solution.function.coef
            self.b[output] = solution.function.intercept * self.scaling
            self.fits[output] = solution.outcome

        while todo:
            jobs.waiting = len(todo)
            jobs.each(solve_one, todo, data.gram.rows.cost > _THREAD_COST)
            todo = [] if jobs.deadline.passed else sorted(self.starts)

    def _problem(self, data: TrainingSet, output: int) -> Problem:
        if self.sides is None:
            return self.parameters.problem(data, self.y, self.parameters.C)
        side = self.sides[output]
        positive = self.y == side.code
        if side.factor != 1 or side.others_factor != 1:
            factors = np.where(data.pick(positive), side.factor, side.others_factor)
            data = replace(data, weights=factors * (1.0 if data.weights is None else data.weights))
        return self.parameters.problem(data, positive, self.parameters.C)
