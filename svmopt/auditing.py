"""`audit`: certify a fitted scikit-learn SVM on the problem that it claims to solve."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from svmopt.arrays.checks import Array, Index, Matrix, as_matrix, as_vector, check_names, dense
from svmopt.arrays.memory import allocating
from svmopt.errors import InputError, UnsupportedError
from svmopt.model.reduction import OneVsRest, Pairs
from svmopt.problems import builders
from svmopt.problems.labels import as_labels
from svmopt.problems.problem import Problem
from svmopt.problems.tasks import TASKS, Target, Task
from svmopt.problems.training_set import training_set
from svmopt.qp.certificate import Certificate
from svmopt.solving.certify import certify

_LIBSVM = {task.estimator: task for task in TASKS.values() if task.libsvm}
_LIBLINEAR = ("LinearSVC", "LinearSVR")
KINDS = (*_LIBSVM, *_LIBLINEAR)


class _Output(NamedTuple):
    """A problem that the estimator solved, and its answer."""

    problem: Problem
    coef: Array  # of each support vector
    b: float


@allocating
def audit(estimator: Any, X: Any, y: Any = None, sample_weight: Any = None) -> Certificate:
    """The certificate of a fitted scikit-learn SVM, given the arguments of its `fit`.

    It takes `SVC`, `NuSVC`, `SVR`, `NuSVR`, `OneClassSVM`, `LinearSVC` and `LinearSVR`. With
    several classes it returns the worst of the two-class models, unless they are Crammer and
    Singer's one. The last two, which may be svmopt's own, keep no multipliers, so they are held
    against a bound that svmopt computes.
    """
    kind = _kind(estimator)
    task = _LIBSVM.get(kind)  # None for LIBLINEAR
    if y is None and (task is None or task.target is not Target.NONE):
        raise InputError(f"audit needs the y that the {kind} was fitted on")
    check_names(X, getattr(estimator, "feature_names_in_", None))
    if task is not None and callable(estimator.kernel):  # its X may be anything, even text
        X = estimator.kernel(X, X)
    rows = as_matrix(X)
    n = rows.shape[0]
    weights = np.ones(n) if sample_weight is None else as_vector(sample_weight, n, "sample_weight")
    if task is None:
        certificates = _liblinear(estimator, rows, y, np.maximum(weights, 0))
    else:
        certificates = _libsvm(task, estimator, X, y, np.maximum(weights, 0))
    return max(certificates, key=lambda certificate: (certificate.gap, certificate.kkt))


def _kind(estimator: Any) -> str:
    from sklearn.svm import _classes as svm  # which `patch_sklearn` leaves as they are

    kind = next((name for name in KINDS if isinstance(estimator, getattr(svm, name))), None)
    ours = [cls.__name__ for cls in type(estimator).__mro__ if cls.__module__ == "svmopt"]
    kind = kind or next((name for name in ours if name in _LIBLINEAR), None)
    if kind is None:
        advice = ""
        if hasattr(estimator, "steps"):
            advice = "; give it the last step, with X as the earlier steps transform it"
        elif type(estimator).__module__.partition(".")[0] == "svmopt":
            advice = "; svmopt's own models carry their certificates"
        raise UnsupportedError(
            f"audit takes scikit-learn's {', '.join(KINDS)}, not {type(estimator).__name__}{advice}"
        )
    if not hasattr(estimator, "intercept_"):
        raise InputError(f"the {kind} is not fitted")
    return kind


def _other_data(reason: str) -> InputError:
    return InputError(f"audit needs the X, y and sample_weight that were given to fit: {reason}")


def _classes(estimator: Any, y: Any, weights: Array) -> Index:
    """Each row's position in `classes_`, which a row of no weight need not have."""
    labels = as_labels(y, len(weights))
    positions = np.where(weights > 0, -1, 0)
    for position, label in enumerate(estimator.classes_):
        positions[labels == label] = position
    if positions.min() < 0:
        raise _other_data(f"the model has no class {labels[positions.argmin()]}")
    return positions


def _liblinear(estimator: Any, X: Matrix, y: Any, weights: Array) -> Iterator[Certificate]:
    """LIBLINEAR's intercept is one more feature's weight. svmopt's may be free instead."""
    W = np.atleast_2d(dense(estimator.coef_))
    if W.shape[1] != X.shape[1]:
        raise _other_data(f"X has {X.shape[1]} features, and the model {W.shape[1]}")
    intercepts = [None] * len(W)
    keywords = {"C": estimator.C, "loss": estimator.loss, "intercept": "none"}
    intercept = getattr(estimator, "intercept", "penalized") if estimator.fit_intercept else "none"
    if intercept == "penalized":
        parts = [X, np.full((len(weights), 1), float(estimator.intercept_scaling))]
        X = sp.hstack(parts, format="csr") if sp.issparse(X) else np.hstack(parts)
        W = np.column_stack([W, estimator.intercept_ / estimator.intercept_scaling])
    elif intercept == "free":
        keywords["intercept"] = intercept
        intercepts = estimator.intercept_
    if not hasattr(estimator, "classes_"):
        keywords |= {"epsilon": estimator.epsilon, "sample_weight": weights}
        yield certify(builders.regression(X, y, **keywords), w=W[0], b=intercepts[0])
        return
    classes, class_weight = _weighed_classes(estimator, y, weights)
    if estimator.multi_class != "ovr":
        costs = {"sample_weight": weights, "class_weight": dict(enumerate(class_weight))}
        problem = builders.crammer_singer(X, classes, estimator.C, intercept="none", **costs)
        # Of two classes only w₁ − w₀ is kept, and every βᵀX has w₀ + w₁ = 0.
        yield certify(problem, w=W if len(W) > 1 else np.vstack([-W, W]) / 2)
        return
    keywords["l1_ratio"] = float(estimator.penalty == "l1")
    reduction = OneVsRest(classes, len(class_weight))
    for output, factors in enumerate(reduction.factors(class_weight)):
        positive = reduction.part(output).positive
        keywords["sample_weight"] = weights * np.where(positive, *factors)
        problem = builders.classification(X, positive, **keywords)
        yield certify(problem, w=W[output], b=intercepts[output])


def _weighed_classes(estimator: Any, y: Any, weights: Array) -> tuple[Index, Array]:
    """Each row's position in `classes_`, and the weight of each class."""
    from sklearn.utils.class_weight import compute_class_weight

    labels = estimator.classes_
    classes = _classes(estimator, y, weights)
    if (absent := np.setdiff1d(np.arange(len(labels)), classes[weights > 0])).size:
        raise _other_data(f"no row of positive weight has the class {labels[absent[0]]}")
    return classes, compute_class_weight(
        estimator.class_weight, classes=labels, y=labels[classes], sample_weight=weights
    )


def _libsvm(task: Task, estimator: Any, X: Any, y: Any, weights: Array) -> Iterator[Certificate]:
    rows = as_matrix(X)
    support = _support(estimator, rows, weights)
    kernel = "precomputed" if callable(estimator.kernel) else estimator.kernel
    scored_on = support
    if kernel == "precomputed" and (support != estimator.support_).any():
        # The model's scores use the wrong columns of K. To judge it as it is, it must be allowed
        # vectors of zero weight, and as a linear model on a factor of K it is.
        gram = training_set(X, kernel=kernel).gram
        if not gram.definite:
            raise UnsupportedError(
                f"with zero weights, this {task.estimator} scores with the wrong columns of its "
                "kernel matrix, which is also indefinite; fit it again without those rows"
            )
        X = rows = gram.factor().matrix
        kernel = "linear"
        scored_on = estimator.support_
    # `_gamma` is what the model scores with; for "scale", it comes from the unweighted rows.
    keywords = {"gamma": estimator._gamma, "degree": estimator.degree, "coef0": estimator.coef0}
    keywords |= {"kernel": kernel, "sample_weight": weights}

    for problem, coef, b in _outputs(task, estimator, X, y, support, keywords):
        dual_coef = np.zeros(len(weights))
        dual_coef[support] = coef
        w = rows[scored_on].T @ coef if kernel == "linear" else None
        yield certify(problem, dual_coef=dual_coef, w=w, b=b)


def _support(estimator: Any, X: Matrix, weights: Array) -> Index:
    """The support vectors' rows in X. scikit-learn counts only the rows of positive weight."""
    fitted = tuple(estimator.shape_fit_)
    kept = np.flatnonzero(weights)
    if X.shape[0] != fitted[0] or (X.shape != fitted and not callable(estimator.kernel)):
        raise _other_data(f"X has shape {X.shape}, and the model was fitted on {fitted}")
    if estimator.support_.max(initial=-1) >= len(kept):
        raise _other_data("too few rows have positive weight")
    support = kept[estimator.support_]
    vectors = estimator.support_vectors_
    if vectors.shape == (len(support), X.shape[1]) and estimator.kernel != "precomputed":
        given = X[support]
        if (given != (sp.csr_array(vectors) if sp.issparse(given) else dense(vectors))).sum():
            raise _other_data("the model's support vectors are not these rows")
    return np.asarray(support)


def _outputs(
    task: Task, estimator: Any, X: Any, y: Any, support: Index, keywords: dict[str, Any]
) -> Iterator[_Output]:
    own = {name: getattr(estimator, name) for name in task.parameters}
    b = estimator.intercept_
    coef = dense(estimator.dual_coef_) if len(support) else np.zeros((1, 0))
    if task.target is not Target.LABELS:
        yield _Output(task.build(X, y, **own, **keywords), coef[0], b[0])
        return
    k = len(estimator.classes_)
    classes = _classes(estimator, y, keywords["sample_weight"])
    if len(b) != k * (k - 1) // 2:
        raise UnsupportedError(
            f"every row of some class had zero weight, so this {task.estimator}'s pairs no longer "
            "match its classes; fit it again without those rows"
        )
    if not np.array_equal(classes[support], np.repeat(range(k), estimator.n_support_)):
        raise _other_data("the model's support vectors have other labels")
    weights = keywords["sample_weight"] * estimator.class_weight_[classes]
    data = training_set(X, **(keywords | {"sample_weight": weights}))
    of_rows = Pairs(data.pick(classes), k)
    of_vectors = Pairs(classes[support], k)  # whose `order` is theirs, as they are grouped by class
    for output, (positive, _) in enumerate(of_rows.sides):
        rows = of_rows.part(output).rows
        pair = data if rows is None else data.take(rows)
        places = of_vectors.places(output)
        pair_coef = np.zeros(len(support))
        pair_coef[places[1]] = coef[places]
        yield _Output(task.build(pair, classes == positive, **own), pair_coef, b[output])
