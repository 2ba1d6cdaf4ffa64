"""What one output asks of each row's score: a side of a margin, or a place in a tube.

A row's target t is ±1 for a margin, and its y less a level for a tube. Its violation is
t·(t − f) or |t − f| − ε, and its loss is the positive part of that, squared or not.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

from svmopt.arrays.checks import Array, Matrix, as_vector
from svmopt.arrays.layout import far_centre
from svmopt.arrays.rows import Rows
from svmopt.distributed.census import Extent
from svmopt.model.reduction import OneVsRest
from svmopt.problems.builders import classification, regression
from svmopt.problems.labels import as_labels, class_factors
from svmopt.problems.problem import Problem

# Bit 0 is set for the positive class. Then come `bits` for each model, the first model's first:
# 0 if the row has no loss, and otherwise 1; or in a tube, 2 if its score is too low.
Codes: TypeAlias = NDArray[np.int64]
POSITIVE = 1


@dataclass(frozen=True, eq=False)
class Margin:
    """One class against the other, or against the rest."""

    bits: ClassVar[int] = 1
    epsilon: ClassVar[float] = 0.0
    level: ClassVar[float] = 0.0

    positive: Any  # the label of the class +1
    factors: Array  # the weights of the negative rows and of the positive ones
    sizes: Array  # their numbers

    @property
    def constant(self) -> float:
        """The b of the best model with w = 0."""
        return float(np.sign(np.diff(self.factors * self.sizes)[0]))

    @property
    def rarity(self) -> Array:
        """Of each side; 1 if they are equally large."""
        return np.asarray(np.sqrt(self.sizes.sum() / 2 / self.sizes))

    def targets(self, y: Any, rows: int) -> Array:
        """Those of a partition."""
        return np.asarray(2.0 * (as_labels(y, rows) == self.positive) - 1)

    def violators(self, codes: Codes) -> NDArray[np.bool_]:
        """Two masks: the rows that the first model scores too high, and those too low."""
        return np.asarray((codes & 0b11) == [[0b10], [0b11]])

    def violated_targets(self, scores: Array, reach: float) -> Array:
        """Targets for which the first of two scores is too high, and the second too low."""
        return np.array([-1.0, 1.0])

    def problem(self, X: Matrix, targets: Array, C: float, **keywords: Any) -> Problem:
        """The same problem on a few weighted rows."""
        factors = dict(zip((False, True), self.factors, strict=True))
        return classification(X, targets > 0, C, class_weight=factors, **keywords)


@dataclass(frozen=True, eq=False)
class Tube:
    """Regression. It has the attributes of `Margin`, and all its rows count as negative."""

    bits: ClassVar[int] = 2
    factors: ClassVar[Array] = np.ones(2)
    rarity: ClassVar[Array] = np.ones(2)

    epsilon: float
    level: float  # taken from targets that lie far from 0, so that their sums keep their digits
    constant: float
    sizes: Array

    def targets(self, y: Any, rows: int) -> Array:
        """Those of a partition."""
        return as_vector(y, rows, "y") - self.level

    def violators(self, codes: Codes) -> NDArray[np.bool_]:
        """Two masks: the rows that the first model scores too high, and those too low."""
        return np.asarray((codes & 0b110) == [[0b010], [0b100]])

    def violated_targets(self, scores: Array, reach: float) -> Array:
        """Targets for which the first of two scores is too high by `reach`, and the second low."""
        return np.asarray(scores + np.array([-1, 1]) * (self.epsilon + reach))

    def problem(self, X: Matrix, targets: Array, C: float, **keywords: Any) -> Problem:
        """The same problem on a few weighted rows."""
        return regression(X, targets, C, self.epsilon, **keywords)


Goal: TypeAlias = Margin | Tube


def margins(classes: NDArray[Any], sizes: Array, class_weight: Any) -> list[Goal]:
    """The goal of each output, given the number of rows in each class."""
    reduction = OneVsRest(np.empty(0, np.intp), len(classes))
    factors = reduction.factors(class_factors(class_weight, classes, sizes))
    return [
        Margin(classes[own], weights[::-1], np.array([sizes.sum() - sizes[own], sizes[own]]))
        for (own, *_), weights in zip(reduction.sides, factors, strict=True)
    ]


def tube(extents: Sequence[Extent], epsilon: float) -> Tube:
    """The goal of a regression."""
    low = min(part.low for part in extents)
    high = max(part.high for part in extents)
    rows = sum(part.rows for part in extents)
    centre = far_centre(Rows(np.array([[low], [high]])))
    level = 0.0 if centre is None else float(centre[0])
    fits = high - low <= 2 * epsilon  # then the middle has no loss; else the mean is near the best
    constant = (low + high) / 2 if fits else sum(part.total for part in extents) / rows
    return Tube(epsilon, level, constant - level, np.array([rows, 0.0]))
