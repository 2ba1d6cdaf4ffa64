"""A problem as its user stated it, for a backend that works from X and y."""

from typing import Any

import numpy as np

from svmopt.arrays.checks import Array
from svmopt.arrays.layout import as_layout, shifted
from svmopt.arrays.rows import Rows, frozen
from svmopt.backends import Backend
from svmopt.backends.adapters.data_form import Data
from svmopt.backends.adapters.scikit import tube
from svmopt.errors import UnsupportedError
from svmopt.problems.losses import LOSSES
from svmopt.problems.problem import Problem


def data_for(problem: Problem, backend: Backend) -> Data | None:
    """What a backend gets as `request.data`: None, unless it works `from_data`."""
    if not backend.from_data:
        return None
    qp = problem.qp
    backend.admit(qp)
    if problem.lam == 0:
        raise UnsupportedError(
            f"backend {backend.name} takes the data form, which has no C for lam = 0; use lam > 0, "
            'form="primal", or backend="auto"'
        )
    assert problem.C is not None
    name = loss_of(problem)
    loss = LOSSES[problem.task][name]
    costs: Array = qp.width if qp.curvature is None else loss.curvature / qp.curvature
    y, epsilon = tube(qp) if qp.tube else (qp.sign, None)
    return Data(
        X=_users_rows(problem),
        y=frozen(y + qp.level),
        C=problem.C,
        weights=frozen(_weights(costs[: qp.gram.n], problem.C)),
        task=problem.task,
        loss=name,
        epsilon=epsilon,
        intercept=problem.data.intercept,
        l1_ratio=qp.penalty.l1,
        source=qp,
    )


def loss_of(problem: Problem) -> str:
    """The name of a classification's or a regression's loss."""
    squared = problem.qp.curvature is not None
    losses = LOSSES[problem.task].items()
    return next(name for name, loss in losses if squared == (loss.curvature > 0))


def _weights(costs: Array, C: float) -> Array:
    """Each row's cost over C. A squared loss holds its reciprocal, so 1 comes back rounded."""
    weights = costs / C
    return np.where(np.isclose(weights, 1.0, rtol=1e-15, atol=0.0), 1.0, weights)


def _users_rows(problem: Problem) -> Any:
    """X without svmopt's centring and column of ones, and in the layout that it came in."""
    gram = problem.qp.gram
    if gram.precomputed:
        return None
    X = gram.rows.matrix
    if gram.kernel.function is not None:
        return X
    if X.shape[1] > problem.data.n_features:
        X = X[:, : problem.data.n_features]
    X = as_layout(shifted(X, None if gram.shift is None else -gram.shift), problem.data.sparse)
    return (
        X
        if X is gram.rows.matrix
        else Rows(np.ascontiguousarray(X) if isinstance(X, np.ndarray) else X).matrix
    )
