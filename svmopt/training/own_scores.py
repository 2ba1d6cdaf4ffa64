"""A row's scores in the k − 1 pairs of its own class: all that calibration reads of it."""

import numpy as np

from svmopt.arrays.checks import Array, Index, Matrix
from svmopt.arrays.jit import jit
from svmopt.arrays.threads import spread
from svmopt.kernels.gram import Gram
from svmopt.problems.training_set import TrainingSet
from svmopt.training.classes import Reduced
from svmopt.training.outputs import Outputs

_HELD_VALUES = 2**18  # kernel values or scores that a thread holds at once: they stay in its cache
_SINGLE_MASS = 1e5  # times float32's precision, it moves a score by 0.01 at the very most
_SINGLE_NORM = 1e15  # this and its reciprocal keep products in float32's range
_FEWEST_ROWS = 64  # at once, or packing the support vectors would cost more than their values


class OwnScores:
    """Scores in the layout of `Pairs`: a row's score against a class lies where its β does."""

    def __init__(self, reduced: Reduced, X: Matrix) -> None:
        k = len(reduced.classes)
        sides = np.array(reduced.reduction.sides)
        self.X = X
        self.outputs = np.empty((k - 1, k), np.intp)  # of each place, for a row of each class
        self.signs = np.empty((k - 1, k))  # of that row in that output
        for sign, (own, other) in ((1, sides.T), (-1, sides.T[::-1])):
            self.outputs[other - (other > own), own] = np.arange(len(sides))
            self.signs[other - (other > own), own] = sign

    def margins(self, scores: Array, codes: Index) -> Array:
        """y·f, in the layout of the scores."""
        return np.asarray(scores * self.signs[:, codes])

    def __call__(
        self, solved: Outputs, data: TrainingSet, rows: Index, codes: Index, train: Index
    ) -> Array:
        """Those of `rows` of `data`, of classes `codes`, by a model trained on its rows `train`."""
        if data.gram.linear:
            return self._linear(solved, data.numbers(rows), codes)
        gram = data.gram
        pairs = solved.reduced.reduction
        used = np.flatnonzero(solved.coef.any(axis=0))
        vectors = train[pairs.order[used]]
        coef = solved.coef.take(used, axis=1)
        starts = used.searchsorted(pairs.starts)
        scores = solved.intercept[self.outputs.T[codes]]
        step = max(_FEWEST_ROWS, _HELD_VALUES // (1 + len(used)))
        dtype = np.float32 if _single_precision_suits(gram, coef) else np.float64

        def work(start: int, stop: int) -> None:
            for first in range(start, stop, step):
                part = slice(first, min(first + step, stop))
                values = gram.block(rows[part], vectors, dtype)
                _add_scores(values, gram.kernel.offset, coef, starts, codes[part], scores[part])

        if gram.kernel.function is None:
            spread(work, len(rows), len(rows) * len(used) * gram.cost)
        else:  # which may not expect threads
            work(0, len(rows))
        return np.asarray(scores.T)

    def _linear(self, solved: Outputs, numbers: Index, codes: Index) -> Array:
        """By each pair's w, on the user's rows `numbers`."""
        function = solved.model(self.X).function
        step = max(_FEWEST_ROWS, _HELD_VALUES // len(solved.intercept))
        scores = np.empty((len(self.outputs), len(numbers)))
        for first in range(0, len(numbers), step):
            part = slice(first, first + step)
            every = function(self.X[numbers[part]]).reshape(-1, len(solved.intercept))
            scores[:, part] = np.take_along_axis(every.T, self.outputs[:, codes[part]], axis=0)
        return scores


def _single_precision_suits(gram: Gram, coef: Array) -> bool:
    """Whether float32 kernel values, which take half the time, are good enough for a sigmoid."""
    if gram.kernel.name != "rbf" or not 1 / _SINGLE_NORM < gram.rows.largest < _SINGLE_NORM:
        return False
    mass = 2 * np.abs(coef).sum(axis=1).max()  # no pair's Σ |β| is more
    return bool(mass * (1 + gram.kernel.gamma * gram.rows.largest) < _SINGLE_MASS)


@jit
def _add_scores(
    values: Array, offset: float, coef: Array, starts: Index, codes: Index, scores: Array
) -> None:
    """Add Σ β·k over the vectors of both classes of each pair. The intercept has the offset."""
    for row in range(len(values)):
        i = codes[row]
        for place in range(len(coef)):
            j = place + (place >= i)
            total = 0.0
            for own, against in ((i, place), (j, i - (i > j))):
                k = values[row, starts[own] : starts[own + 1]]
                beta = coef[against, starts[own] : starts[own + 1]]
                for v in range(len(k)):
                    total += beta[v] * (k[v] - offset)
            scores[row, place] += total
