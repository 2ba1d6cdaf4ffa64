"""One of a grid's data sets: its training rows, samples of them, and its test set."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from svmopt.arrays.checks import Index, as_matrix, as_vector, check_names
from svmopt.arrays.given import as_given
from svmopt.arrays.rows import checked_rows
from svmopt.errors import InputError
from svmopt.problems.labels import as_labels, several_classes
from svmopt.problems.problem import Problem
from svmopt.problems.tasks import TASKS, Target, Task


@dataclass(frozen=True, eq=False)
class DataSet:
    """Arrays as the user gave them."""

    task: Task
    X: Any
    y: Any
    test: tuple[Any, Any] | None = None

    @classmethod
    def of(cls, title: str, given: Any, task: Task) -> "DataSet":
        """From (X, y) or (X, y, X_test, y_test). A task with no target also takes X alone."""
        has_parts = isinstance(given, tuple | list) and len(given) in (2, 4)
        if task.target is Target.NONE and not (has_parts and np.ndim(given[0]) == 2):
            return cls(task, given, None)
        if not has_parts:
            raise InputError(
                f"the data set {title!r} must be a pair (X, y), or (X, y, X_test, y_test)"
            )
        X, y, *test = given
        if test and np.ndim(y) == 2 and np.shape(y)[1] > 1:
            raise InputError(
                f"the data set {title!r} must be in the order (X, y, X_test, y_test), "
                "which is not that of train_test_split"
            )
        return cls(task, X, y, (test[0], test[1]) if test else None)

    @cached_property
    def n(self) -> int:
        """The number of training rows."""
        return int(as_given(self.X).shape[0])

    @cached_property
    def _order(self) -> Index:
        """The rows shuffled, always alike, so that any first few have each class in proportion."""
        order = np.random.default_rng(0).permutation(self.n)
        if self.task.target is not Target.LABELS:
            return order
        _, codes = several_classes(as_labels(self.y, self.n)[order], weighted=False)
        shares = np.empty(self.n)
        for code, size in enumerate(np.bincount(codes)):
            shares[codes == code] = np.arange(size) / size
        return order[np.argsort(shares, kind="stable")]

    def sample(self, count: int) -> Index:
        """So many rows, in their own order. A smaller sample is part of a larger."""
        return np.sort(self._order[:count])

    def taken(self, rows: Index, precomputed: bool) -> "DataSet":
        """The set with only these training rows."""
        y = None if self.task.target is Target.NONE else as_labels(self.y, self.n)[rows]
        if not precomputed:
            return DataSet(self.task, as_given(self.X)[rows], y, self.test)
        K = _columns(self.X, rows, self.n, "X")[rows]
        test = self.test and (_columns(self.test[0], rows, self.n, "X_test"), self.test[1])
        return DataSet(self.task, K, y, test)


def _columns(K: Any, rows: Index, n: int, name: str) -> Any:
    K = as_matrix(K, name)
    if K.shape[1] != n:
        raise InputError(f"{name} has {K.shape[1]} kernel values in a row, but {n} are needed")
    return K[:, rows]


def check_test_set(problem: Problem, X: Any, y: Any) -> None:
    """Refuse test rows that a model of this problem could not score, or not be judged on."""
    try:
        n = _checked_count(problem, X)
        target = TASKS[problem.task].target
        if y is None and target is not Target.NONE:
            raise InputError("y is missing")
        if target is Target.NUMBERS:
            as_vector(y, n, "y")
        elif y is not None:
            _check_labels(problem, as_labels(y, n))
    except InputError as error:
        raise type(error)(f"in the test set, {error}") from None


def _checked_count(problem: Problem, X: Any) -> int:
    check_names(X, problem.data.features)
    if problem.qp.gram.kernel.function is not None:
        return int(as_given(X).shape[0])
    rows = checked_rows(as_matrix(X))
    if rows.d != problem.data.n_features:
        raise InputError(f"X has {rows.d} features, but training has {problem.data.n_features}")
    return int(rows.n)


def _check_labels(problem: Problem, labels: Any) -> None:
    """Labels that are spelled otherwise than in training would only look like poor accuracy."""
    if problem.classes is None:
        return
    known = problem.classes.tolist()
    given = dict.fromkeys(labels.tolist())
    strangers = [label for label in given if label not in known]
    # Of many classes, a rare one may well be missing from the training rows.
    if strangers and (not TASKS[problem.task].joint or len(strangers) == len(given)):
        raise InputError(f"y has the label {strangers[0]!r}, but the classes are {known}")
