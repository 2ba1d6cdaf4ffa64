"""`train`: rows and a `Parameters` in, a model out."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmopt.arrays.checks import Matrix, as_matrix, as_number
from svmopt.arrays.deadline import Deadline
from svmopt.arrays.given import as_given
from svmopt.arrays.memory import allocating
from svmopt.problems.training_set import TrainingSet, training_set
from svmopt.training.classes import Labels, Reduced, labels_and_weights, with_one_test
from svmopt.training.jobs import Jobs
from svmopt.training.outputs import Outputs, solve_outputs
from svmopt.training.parameters import Parameters
from svmopt.training.sharing import shared
from svmopt.training.trained import Trained, single_output


@allocating
def train(
    parameters: Parameters,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    deadline: Deadline | None = None,
    progress: Callable[[int], object] | None = None,
) -> Trained:
    """Fit a model. It gives no warning: see `shortfall`.

    A `deadline` takes the place of the parameters' time limit. With more than two classes,
    `progress` is told the number of outputs as each is finished, perhaps on another thread.
    """
    jobs = Jobs(parameters, deadline or parameters.deadline())
    X = checked_input(parameters, X)
    with parameters.quiet_blas():
        if not parameters.classifies:
            data = training_set(X, **parameters.keywords(sample_weight))
            problem = parameters.problem(data, y, parameters.C)
            return single_output(jobs.solve(problem), problem.data, X)
        return solve_classes(jobs, X, y, sample_weight, progress).model(X)


def solve_classes(
    jobs: Jobs, X: Matrix, y: Any, sample_weight: Any, progress: Callable[[int], object] | None
) -> Outputs:
    """Every pair of classes, on rows that are `checked_input`."""
    parameters = jobs.parameters
    labels, weights = labels_and_weights(parameters, X, y, sample_weight)
    C = as_number(parameters.C, "C", above=0, inf=True)
    reduced = _reduced(training_set(X, **parameters.keywords(weights)), labels, parameters)
    (outputs,) = solve_outputs(jobs, reduced, [C], sp.issparse(X), progress=progress)
    return outputs


def _reduced(data: TrainingSet, labels: Labels, parameters: Parameters) -> Reduced:
    """The two-class problems. An impossible ν is refused before any kernel value is computed."""
    k = len(labels.classes)
    if k > 2 and parameters.takes_nu:  # a lone problem's builder comes first anyway
        Reduced(data, labels, parameters).check_nu()
    data = with_one_test(shared(data, parameters, labels.codes, k), labels.codes)
    return Reduced(data, labels, parameters)


def checked_input(parameters: Parameters, X: Any) -> Matrix:
    """X as a `Matrix`. A precomputed kernel keeps its dtype, which says how exact it is.

    A kernel function's rows stay `as_given`.
    """
    if callable(parameters.kernel):
        return as_given(X)
    return np.asarray(X) if parameters.kernel == "precomputed" and _is_float(X) else as_matrix(X)


def _is_float(X: Any) -> bool:
    return isinstance(X, np.ndarray) and X.dtype.kind == "f" and X.ndim == 2
