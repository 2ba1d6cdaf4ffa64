"""A fitted estimator as scikit-learn's own, which then needs nothing of svmopt.

scikit-learn has no public way to make a fitted SVM, so this sets what its `fit` would set.
"""

import copy
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.svm import _classes as originals  # which `patch_sklearn` leaves as they are

from svmopt.arrays.checks import Array, dense
from svmopt.backends.adapters.scikit import with_short_indices
from svmopt.estimators.attributes import sparse_copy
from svmopt.model.expansion import Expansion
from svmopt.problems.tasks import TASKS, Target
from svmopt.training.trained import Trained

_SHARED = ("n_features_in_", "feature_names_in_", "classes_", "n_iter_")
_OF_LIBSVM = ("class_weight_", "fit_status_", "shape_fit_", "offset_")
_LIBLINEAR_ITERATIONS = 1000  # its default; it has no value for "no limit"
_AGREEMENT = 1e-10  # of the size of w·x, within which the support vectors may stand for w
_NO_ROW = -1  # in `support_`, for a vector that is not known to be a training row


def to_sklearn(estimator: Any) -> Any:
    """The estimator's namesake in `sklearn.svm`, with copies of its model's arrays."""
    model: Trained = estimator._model
    name = TASKS[model.task].estimator
    if model.weights_only:
        twin = _unfitted(estimator, f"Linear{name}")
        _copy(estimator, twin, *_SHARED, "coef_", "intercept_")
        return twin
    twin = _unfitted(estimator, name)
    _copy(estimator, twin, *_SHARED, *_OF_LIBSVM)
    _set_kernel(twin, model)
    _set_expansion(twin, model)
    twin._num_iter = np.atleast_1d(twin.n_iter_).astype(np.int32)
    twin._probA = np.array(getattr(estimator, "probA_", ()), float)
    twin._probB = np.array(getattr(estimator, "probB_", ()), float)
    twin._effective_probability = bool(twin._probA.size)
    if twin._effective_probability:
        twin.probability = True
    return twin


def _unfitted(estimator: Any, name: str) -> Any:
    twin = getattr(originals, name)()
    shared = twin.get_params().keys() - {"probability"}  # even False is deprecated there
    params = {key: value for key, value in estimator.get_params(False).items() if key in shared}
    if params["max_iter"] in (None, -1):
        params["max_iter"] = _LIBLINEAR_ITERATIONS if name.startswith("Linear") else -1
    if params["tol"] is None:
        del params["tol"]
    return twin.set_params(**params)


def _copy(source: Any, twin: Any, *names: str) -> None:
    for name in names:
        if hasattr(source, name):
            setattr(twin, name, copy.deepcopy(getattr(source, name)))


def _set_kernel(twin: Any, model: Trained) -> None:
    """The model's own kernel, whatever the parameters have been set to since the fit."""
    kernel = model.kernel
    twin.kernel = kernel.name if kernel.function is None else kernel.function
    twin._gamma = kernel.gamma
    if kernel.name in ("poly", "sigmoid"):
        twin.degree = kernel.degree
        twin.coef0 = kernel.coef0


def _set_expansion(twin: Any, model: Trained) -> None:
    expansion = model.expansion
    labelled = TASKS[model.task].target is Target.LABELS
    if expansion.w is not None and not _vectors_give_w(expansion):
        expansion = expansion.with_w_as_vectors(len(twin.classes_) if labelled else 0)
    _set_vectors(twin, expansion)
    counts = expansion.n_support if labelled else [expansion.coef.shape[1]] * 2
    twin._n_support = np.array(counts, np.int32)
    twin.intercept_ = np.array(model.expansion.b)
    twin.dual_coef_ = _every_entry(expansion.coef) if twin._sparse else expansion.coef.copy("C")
    # With two classes, LIBSVM's own sign is the opposite of the one that scikit-learn shows.
    sign = -1.0 if labelled and len(twin.intercept_) == 1 else 1.0
    twin._intercept_ = sign * twin.intercept_
    twin._dual_coef_ = sign * twin.dual_coef_


def _set_vectors(twin: Any, expansion: Expansion) -> None:
    count = expansion.coef.shape[1]
    vectors = expansion.given_vectors()
    support = np.full(count, _NO_ROW) if expansion.support is None else expansion.support
    twin._sparse = sp.issparse(vectors) and expansion.kernel.has_formula
    if expansion.kernel.function is not None:  # it takes the vectors for the whole training set
        twin._BaseLibSVM__Xfit = copy.deepcopy(vectors)
        twin.shape_fit_ = (count, *twin.shape_fit_[1:])
        support = np.arange(count)
    elif vectors is None:
        twin.shape_fit_ = (expansion.n_features, expansion.n_features)
    twin.support_ = support.astype(np.int32)
    if twin._sparse:
        twin.support_vectors_ = _for_libsvm(vectors)
    elif expansion.kernel.has_formula:
        twin.support_vectors_ = np.array(vectors, order="C")
    else:
        twin.support_vectors_ = np.empty((0, 0))


def _for_libsvm(X: Any) -> Any:
    X = sparse_copy(with_short_indices(sp.csr_array(X)))
    X.sort_indices()
    return X


def _every_entry(coef: Array) -> Any:
    """A sparse matrix that stores its zeros too: LIBSVM reads `data` as the dense array."""
    stored = sp.csr_array(np.ones(coef.shape))
    stored.data = coef.flatten()
    return _for_libsvm(stored)


def _vectors_give_w(expansion: Expansion) -> bool:
    """Whether Σ coef·(vector·x) is w·x to rounding.

    It is not if the rows lie so far out that they were centred, or if the backend left its
    multipliers short of its w.
    """
    if expansion.shift is not None or not expansion.coef.size:
        return False
    w = expansion.w
    assert w is not None
    # Each feature counts in its own units.
    sizes = dense(abs(sp.csr_array(expansion.vectors)).max(axis=0)).ravel()
    return bool((abs(expansion.summed_w() - w) @ sizes <= _AGREEMENT * (abs(w) @ sizes)).all())
