"""Train a classifier with probabilities: each pair's sigmoid is fitted on out-of-fold scores.

Leaving out a row that is no support vector changes no model, so its score under the final model
is its leave-one-out score already. Only support vectors are dealt into folds. The folds train on
those and on the rows next in line, share their kernel values, and start from the final model.
A few copies of a row count as that one row with their total weight.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from svmopt.arrays.checks import Array, Index, Matrix
from svmopt.arrays.deadline import Deadline
from svmopt.arrays.memory import allocating
from svmopt.kernels.gram import Gram
from svmopt.model.reduction import Pairs
from svmopt.problems.training_set import TrainingSet
from svmopt.solving.status import Fit
from svmopt.training.classes import Labels, Reduced
from svmopt.training.copies import originals
from svmopt.training.jobs import Jobs
from svmopt.training.outputs import Outputs, solve_outputs
from svmopt.training.own_scores import OwnScores
from svmopt.training.parameters import Parameters
from svmopt.training.sharing import shared
from svmopt.training.sigmoids import fit_sigmoids
from svmopt.training.splits import dealt
from svmopt.training.train import checked_input, solve_classes
from svmopt.training.trained import Trained

_FOLDS = 3  # five give no better log loss, since a fold lacks only support vectors
_FOLD_GAP = 0.05  # a smaller one moves the log loss less than another shuffle does
_MODEL_SHARE = 0.6  # of a time limit; the folds together take less than the final model
_RESERVES = 0.2  # for each support vector, rows that may take a held-out one's place
_SPARE_RESERVES = 20  # more in each class, for one that has few support vectors
_FEW_VECTORS = 200  # up to here the deal shows in the sigmoids, and scoring all of them is cheap
_THREAD_ROWS = 500  # smaller folds spend their time in Python, where threads only queue


class Calibrated(NamedTuple):
    """A model with its `calibration`, and the folds' solves that ended above their tolerance."""

    model: Trained
    short: list[Fit]


@allocating
def train_calibrated(
    parameters: Parameters,
    X: Any,
    y: Any,
    sample_weight: Any,
    random: Any,
    *,
    deadline: Deadline | None = None,
    progress: Callable[[int], object] | None = None,
) -> Calibrated:
    """The model that `train` gives, with probabilities. The generator `random` deals the folds."""
    deadline = deadline or parameters.deadline()
    X = checked_input(parameters, X)
    with parameters.quiet_blas():
        jobs = Jobs(parameters, deadline.share(_MODEL_SHARE))
        final = solve_classes(jobs, X, y, sample_weight, progress)
        folds = _Folds(final, X, deadline)
        short = folds.run(random)
    reduced = final.reduced
    rows = folds.rows[folds.codes[folds.rows].argsort(kind="stable")]
    codes = folds.codes[rows]
    starts = codes.searchsorted(np.arange(len(reduced.classes) + 1))
    # Class weights are meant to move the boundary, and not to say how common a class is.
    weights = folds.weights[rows] / reduced.factors[codes]
    scores = folds.scores.take(rows, axis=1)
    sides = np.array(reduced.reduction.sides)
    calibration = fit_sigmoids(scores, weights / weights.max(), starts, sides)
    return Calibrated(replace(final.model(X), calibration=calibration), short)


def _weights(data: TrainingSet) -> Array:
    return np.ones(data.gram.n) if data.weights is None else data.weights


def _rounded(values: Any) -> Any:
    fractions, exponents = np.frexp(values)
    return np.ldexp(fractions.astype(np.float32).astype(float), exponents)


class _Folds:
    """The folds of a final model. Rows are numbered as in its training set."""

    def __init__(self, final: Outputs, X: Matrix, deadline: Deadline) -> None:
        reduced = final.reduced
        pairs = reduced.reduction
        rows = np.arange(len(pairs.codes))
        self.X = X
        self.codes = pairs.codes
        self.labels = Labels(reduced.classes, np.zeros(reduced.data.n_rows, np.intp))
        self.labels.codes[reduced.data.numbers(rows)] = self.codes
        self.coef = final.coef.take(pairs.order.argsort(), axis=1)
        self.weights = _weights(reduced.data)
        self.rows = self._merge_copies(originals(reduced.data.gram, self.codes))
        self.support = self.coef.any(axis=0)
        # The only row of a class cannot be left out, and keeps the final model's score.
        self.held_out = self.support & (np.bincount(self.codes[self.rows]) > 1)[self.codes]
        self.own = OwnScores(reduced, X)
        self.scores = np.zeros(self.coef.shape)
        few = np.count_nonzero(self.support) <= _FEW_VECTORS
        scored = self.rows if few else self.rows[~self.held_out[self.rows]]
        self.scores[:, scored] = self.own(final, reduced.data, scored, self.codes[scored], rows)
        self.Cs = None if "C" in reduced.parameters.row.parameters else self._equivalent_Cs(pairs)
        tol = max(_FOLD_GAP, reduced.parameters.tol or 0.0)
        parameters = replace(reduced.parameters, tol=tol, class_weight=None, verbose=False)
        self.jobs = Jobs(parameters, deadline, polish=False)
        near = self._near_rows()
        near = near[self._marks(near).argsort()] if few else near
        self.near = near[self.codes[near].argsort(kind="stable")]
        self.data = replace(reduced.data, weights=self.weights).take(self.near)
        if few:
            self._round_off()
        self.waiting = 0  # folds that have not begun

    def _merge_copies(self, original: Index) -> Index:
        """Give each copy's weight and coefficients to its original. Returns the rows that stay."""
        stays = original == np.arange(len(original))
        if not stays.all():
            self.weights = np.bincount(original, self.weights, len(original)).astype(float)
            self.coef = np.array([np.bincount(original, own, len(original)) for own in self.coef])
        return np.flatnonzero(stays)

    def _equivalent_Cs(self, pairs: Pairs) -> Array:
        """For each pair of a ν-SVC, a C that gives the same model. Unlike ν, it suits any fold."""
        shares = (np.abs(self.coef) / np.where(self.support, self.weights, 1.0))[:, pairs.order]
        return np.array([shares[pairs.places(k)].max() or 1.0 for k in range(len(pairs.sides))])

    def _round_off(self) -> None:
        """Drop the digits of gamma and C that depend on the order of a sum.

        They would decide ties in SMO, and so where a fold's rough solve ends.
        """
        gram = self.data.gram
        gamma = float(_rounded(gram.kernel.gamma))
        if gram.kernel.has_formula and not gram.linear and gamma != gram.kernel.gamma:
            own = Gram.of_rows(replace(gram.kernel, gamma=gamma), gram.rows)
            self.data = replace(self.data, gram=replace(gram, kernel=own.kernel, engine=own.engine))
        if self.Cs is not None:
            self.Cs = _rounded(self.Cs)

    def _near_rows(self) -> Index:
        """In each class, the support vectors and the rows that are nearest to becoming one."""
        margins = self.own.margins(self.scores, self.codes).min(axis=0)
        margins[self.support] = -np.inf
        order = self.rows[np.lexsort((margins[self.rows], self.codes[self.rows]))]
        codes = self.codes[order]
        rank = np.arange(len(order)) - codes.searchsorted(codes)
        wanted = (1 + _RESERVES) * np.bincount(self.codes, self.support) + _SPARE_RESERVES
        return np.sort(order[rank < wanted[codes]])  # so that rounding cannot reorder the rows

    def _marks(self, rows: Index) -> Array:
        """Numbers to order rows by, that depend neither on their places nor on the kernel's form.

        On the margin, rows differ in their multipliers; off it, in their scores.
        """
        shares = np.abs(self.coef[:, rows]) / self.weights[rows]
        margins = self.own.margins(self.scores[:, rows], self.codes[rows])
        return np.asarray((margins - shares / (shares.max() or 1.0)).sum(axis=0))

    def run(self, random: Any) -> list[Fit]:
        """Fill in the support vectors' scores. Returns the solves that ended short."""
        codes = self.codes[self.near]
        out = self.held_out[self.near]
        fold = np.full(len(codes), -1)
        fold[out] = dealt(codes[out], _FOLDS, random)
        tests = [fold == number for number in range(fold.max() + 1)]
        self.waiting = len(tests)
        k = len(self.labels.classes)
        self.data = shared(self.data, self.jobs.parameters, self.labels.codes, k, len(tests))
        fits = self.jobs.each(self._score, tests, together=len(codes) > _THREAD_ROWS)
        return [fit for each in fits for fit in each if fit is not None and fit.short]

    def _score(self, test: Any) -> list[Fit | None]:
        """Train without the near rows `test`, and score them."""
        jobs = replace(self.jobs, deadline=self.jobs.share(self.waiting))
        self.waiting -= 1
        codes = self.codes[self.near]
        weights = _weights(self.data)
        # Each class keeps its whole weight. Else a small one would lose its own held-out rows.
        growth = (np.bincount(codes, weights) / np.bincount(codes, weights * ~test))[codes]
        train = np.flatnonzero(~test)
        data = replace(self.data, weights=weights * growth).take(train)
        fold = Reduced(data, self.labels, replace(jobs.parameters, task="classification"))
        fold.Cs = self.Cs
        start = (self.coef[:, self.near] * growth).take(train[fold.reduction.order], axis=1)
        C = float(jobs.parameters.C)
        (outputs,) = solve_outputs(jobs, fold, [C], sp.issparse(self.X), exact=False, start=start)
        rows = np.flatnonzero(test)
        self.scores[:, self.near[rows]] = self.own(outputs, self.data, rows, codes[rows], train)
        return outputs.fits
