"""The classes of a sample, and the two-class problems that a reduction makes of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from svmopt.arrays.checks import Array, Index, Matrix, as_number, as_vector
from svmopt.arrays.memory import require_memory
from svmopt.errors import InputError
from svmopt.kernels.definite import cost_of_test
from svmopt.model.reduction import Pairs
from svmopt.problems.labels import as_labels, class_factors
from svmopt.problems.problem import Problem
from svmopt.problems.training_set import TrainingSet
from svmopt.training.parameters import Parameters

_PAIR_FLOATS = 128  # the Python objects that describe and certify one pair take about 1 KiB
_FOLD_SHARE = 0.8  # of the rows, that a fold usually trains on
_WHOLE_FAVOUR = 1.5  # times the parts' cost; a low rank, and any later solve, gain from one test


@dataclass(frozen=True, eq=False)
class Labels:
    """The classes in order, and the class of each of the user's rows as a number."""

    classes: NDArray[Any]
    codes: Index

    @classmethod
    def of(cls, y: NDArray[Any]) -> "Labels":
        """Number the labels y."""
        try:
            classes = np.unique(y)
        except TypeError as error:
            raise InputError(f"the labels in y have no order: {error}") from None
        return cls(classes, classes.searchsorted(y))

    def weighed(self, class_weight: Any, weights: Array | None) -> Array | None:
        """The sample weights, with 0 in a class whose weight is 0: that class is left out."""
        if class_weight is None or isinstance(class_weight, str):
            return weights
        factors = class_factors(class_weight, self.classes, np.ones(len(self.classes)))
        if factors.all():
            return weights
        return (factors > 0)[self.codes] * (np.ones(1) if weights is None else weights)

    def present(self, weights: Array | None, class_weight: Any) -> tuple["Labels", Array]:
        """These labels with only the classes that have some weight, and each one's class weight."""
        totals = np.bincount(self.codes, weights, len(self.classes)).astype(float)
        present = totals > 0
        classes = self.classes[present]
        if len(classes) < 2:
            counting = "" if weights is None else ", counting rows whose weight is not zero"
            raise InputError(f"y has only one class ({classes[0]}){counting}; two are needed")
        if isinstance(class_weight, str):
            factors = class_factors(class_weight, classes, totals[present])
        else:
            factors = class_factors(class_weight, self.classes, totals)[present]
        codes = self.codes if present.all() else (present.cumsum() - 1)[self.codes]
        return Labels(classes, codes), factors


def labels_and_weights(
    parameters: Parameters, X: Matrix, y: Any, sample_weight: Any, models: int = 1
) -> tuple[Labels, Array | None]:
    """The checked labels, and the weights that say which rows take part.

    Classes too many for memory to hold `models` models are refused here, before any work.
    """
    n = X.shape[0]
    labels = Labels.of(as_labels(y, n))
    weights = None if sample_weight is None else as_vector(sample_weight, n, "sample_weight")
    weights = labels.weighed(parameters.class_weight, weights)
    present = labels.classes if weights is None else np.bincount(labels.codes, weights).nonzero()[0]
    if len(present) > 2:
        _require_room_for_pairs(X, len(present), parameters, models)
    return labels, weights


def _require_room_for_pairs(X: Matrix, classes: int, parameters: Parameters, models: int) -> None:
    rows, features = X.shape
    pairs = classes * (classes - 1) // 2
    dense_w = features if parameters.kernel == "linear" and not sp.issparse(X) else 0
    # The coefficients and each w are held twice while the model is put together.
    floats = pairs * (_PAIR_FLOATS + 2 * dense_w) + 2 * (classes - 1) * rows
    require_memory(
        models * floats,
        f"a model of {classes:,} classes, with one solve for each of {pairs:,} pairs,",
        "if y is a quantity and not a label, use regression",
    )


def with_one_test(data: TrainingSet, codes: Index, folds: int = 1) -> TrainingSet:
    """`data`, with one test of its kernel for all pairs and folds if that is the cheaper way.

    Among many classes it is not: k classes' pairs take 4/k of the arithmetic of the whole. And if
    the whole is indefinite, some of its parts may not be. Those are then tested one by one.
    """
    gram = data.gram
    if not gram.needs_test:
        return data
    codes = data.pick(codes)
    counts = np.bincount(codes)
    present = counts.nonzero()[0]
    sizes = counts[present]
    if folds == 1 and len(sizes) < 3:
        return data
    pairs = np.add.outer(sizes, sizes)[np.triu_indices(len(sizes), 1)] if len(sizes) > 1 else sizes
    apart = folds * cost_of_test(pairs * (_FOLD_SHARE if folds > 1 else 1.0)).sum()
    if cost_of_test(gram.n) > _WHOLE_FAVOUR * apart:
        return data
    typical = np.bincount(codes, abs(gram.diagonal))[present] / sizes
    return replace(data, gram=gram.tested(float(typical.min())))


class Reduced:
    """A problem for each output, on the classes that have rows in `data`.

    Class weights are resolved once, on all those rows.
    """

    Cs: Array | None = None  # if set, each output has its own C, whichever is asked for

    def __init__(self, data: TrainingSet, labels: Labels, parameters: Parameters) -> None:
        kept = Labels(labels.classes, data.pick(labels.codes))
        present, self.factors = kept.present(data.weights, parameters.class_weight)
        self.classes = present.classes
        codes = present.codes
        if parameters.class_weight is not None:
            weights = 1.0 if data.weights is None else data.weights
            data = replace(data, weights=weights * self.factors[codes])
        self.data = data
        self.parameters = parameters
        self.reduction = Pairs(codes, len(self.classes))
        self.count = len(self.reduction.sides)

    def problem(self, output: int, C: float) -> Problem:
        """The output's problem, which knows no rows but its own."""
        rows, positive = self.reduction.part(output)
        data = self.data if rows is None else self.data.take(rows)
        if data.kept is not None:
            data = replace(data, kept=None, n_rows=len(positive))
        return self.parameters.problem(data, positive, C if self.Cs is None else self.Cs[output])

    def costs(self, Cs: Sequence[float]) -> Array:
        """The C of each output's `problem`, in a row for each of these Cs."""
        if self.Cs is not None:
            return np.tile(self.Cs, (len(Cs), 1))
        return np.array(Cs, float).repeat(self.count).reshape(len(Cs), self.count)

    def check_nu(self) -> None:
        """Refuse a ν that some output cannot have. The most uneven one allows the least."""
        totals = np.bincount(self.reduction.codes, self.data.weights).astype(float)
        shares = self.reduction.smaller_shares(totals)
        if as_number(self.parameters.nu, "nu", above=0) <= 2 * shares.min():
            return
        output = int(shares.argmin())
        try:
            self.problem(output, C=1.0)  # the builder has the last word, and the message
        except InputError as error:
            raise self.blamed(error, output) from None

    def blamed(self, error: InputError, output: int) -> InputError:
        """The error of one output, with the names of its classes."""
        if self.count == 1:
            return error
        names = self.classes[list(self.reduction.sides[output])].tolist()
        return type(error)(f"{error} (classes {' and '.join(map(repr, names))})")
