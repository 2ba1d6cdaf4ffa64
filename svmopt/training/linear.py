"""LIBLINEAR's problems, which `LinearSVC` and `LinearSVR` solve. The model is w and b alone."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmopt.arrays.checks import (
    MAX_FEATURES,
    Array,
    Index,
    Matrix,
    as_count,
    as_matrix,
    as_number,
    as_vector,
    dense,
)
from svmopt.arrays.deadline import Deadline
from svmopt.arrays.memory import allocating
from svmopt.errors import InputError
from svmopt.model.expansion import Expansion
from svmopt.model.reduction import OneVsRest
from svmopt.model.rules import Identity
from svmopt.problems.labels import as_labels
from svmopt.problems.losses import loss_named
from svmopt.problems.tasks import Target, task_named
from svmopt.problems.training_set import INTERCEPTS, positive_weights
from svmopt.solving.status import Fit
from svmopt.training.classes import Labels
from svmopt.training.jobs import Jobs
from svmopt.training.linear_outputs import LinearOutputs, Side, scaled_training_set
from svmopt.training.parameters import Parameters
from svmopt.training.trained import Trained

_PENALTIES = {"l2": 0.0, "l1": 1.0}  # as `l1_ratio`
_MULTI_CLASS = ("ovr", "crammer_singer")
_LIBLINEARS_LIMIT = 1000  # its default `max_iter`; whoever asks for so many means "enough"
_NO_WEIGHT = 1e-30  # stands for a class weight of 0: LIBLINEAR keeps that class's rows and output


@dataclass(frozen=True)
class LinearParameters(Parameters):
    """With a penalised intercept, each row has one more feature, equal to `intercept_scaling`."""

    intercept_scaling: float = 1.0
    joint: bool = False  # Crammer and Singer's one problem, in place of one for each class


def linear_parameters(
    task: str,
    *,
    penalty: Any = "l2",
    loss: Any = None,
    epsilon: Any = 0.0,
    multi_class: Any = "ovr",
    fit_intercept: bool = True,
    intercept: Any = "penalized",
    intercept_scaling: Any = 1.0,
    max_iter: Any = _LIBLINEARS_LIMIT,
    **others: Any,
) -> LinearParameters:
    """From the estimators' own keywords, with their defaults. The `others` are `Parameters`'."""
    for name, value, choices in (
        ("penalty", penalty, _PENALTIES),
        ("multi_class", multi_class, _MULTI_CLASS),
        ("intercept", intercept, INTERCEPTS),
    ):
        if not isinstance(value, str) or value not in choices:
            raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    if loss is None:
        loss = (
            "squared_hinge" if task_named(task).target is Target.LABELS else "epsilon_insensitive"
        )
    loss_named(task, loss)
    limit = -1 if max_iter is None else as_count(max_iter, "max_iter", least=-1)
    intercept = intercept if fit_intercept else "none"
    scaling = as_number(intercept_scaling, "intercept_scaling", above=0)
    return LinearParameters(
        task,
        kernel="linear",
        loss=loss,
        l1_ratio=_PENALTIES[penalty],
        epsilon=epsilon,
        intercept=intercept,
        intercept_scaling=scaling if intercept == "penalized" else 1.0,
        joint=multi_class != "ovr",
        max_iter=max(limit, 1) if 0 <= limit < _LIBLINEARS_LIMIT else None,
        **others,
    )


@allocating
def train_linear(
    parameters: LinearParameters,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    deadline: Deadline | None = None,
) -> Trained:
    """Fit a model, as `train` does."""
    jobs = Jobs(parameters, deadline or parameters.deadline())
    X = _checked_input(X)
    n = X.shape[0]
    weights = None if sample_weight is None else as_vector(sample_weight, n, "sample_weight")
    positive_weights(weights, n)
    scaling = parameters.intercept_scaling
    if not parameters.classifies:
        expansion, fits = LinearOutputs(jobs, X, y, weights, None, scaling).solved()
        return Trained(parameters.task, expansion, Identity(), n_rows=n, fits=fits)
    labels, factors = Labels.of(as_labels(y, n)).present(weights, parameters.class_weight)
    reduction = OneVsRest(labels.codes, len(labels.classes))
    positive = np.maximum(factors, _NO_WEIGHT)
    if parameters.joint:
        weights = positive[labels.codes] * (1.0 if weights is None else weights)
        expansion, fits = _jointly(jobs, X, labels.codes, weights, scaling)
    else:
        each = zip(reduction.sides, reduction.factors(positive).tolist(), strict=True)
        sides = [Side(classes[0], *own) for classes, own in each]
        expansion, fits = LinearOutputs(jobs, X, labels.codes, weights, sides, scaling).solved()
    rule = reduction.rule(labels.classes)
    return Trained(parameters.task, expansion, rule, n_rows=n, fits=fits, class_weight=factors)


def _checked_input(X: Any) -> Matrix:
    """X as a `Matrix`, except that an ndarray of float32 stays one, and so does CSR of it."""
    kept = type(X) in (np.ndarray, sp.csr_array, sp.csr_matrix)
    if not (kept and X.dtype == np.float32 and X.ndim == 2 and X.size):
        return as_matrix(X)
    if isinstance(X, np.ndarray):
        return np.ascontiguousarray(X)
    rows = sp.csr_array((np.ascontiguousarray(X.data), X.indices, X.indptr), shape=X.shape)
    return rows if X.shape[1] <= MAX_FEATURES else as_matrix(X)


def _jointly(
    jobs: Jobs, X: Matrix, codes: Index, weights: Array, scaling: float
) -> tuple[Expansion, tuple[Fit, ...]]:
    """Crammer and Singer's model. Of two classes, the second's scores less the first's."""
    parameters = jobs.parameters
    data = scaled_training_set(X, scaling, **parameters.keywords(weights))
    solution = jobs.solve(task_named("crammer_singer").build(data, codes, C=parameters.C))
    w = dense(solution.expansion.w)
    b = solution.expansion.b * scaling
    if len(w) == 2:
        w = w[1:] - w[:1]
        b = b[1:] - b[:1]
    return Expansion.of_weights(np.ascontiguousarray(w), b), (solution.outcome,)
