"""What the estimators share: scikit-learn's input checks, and its attributes from a model."""

import contextlib
import copy
import warnings
from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn import exceptions
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from svmopt.arrays.checks import (
    Array,
    Matrix,
    as_floats,
    check_names,
    column_names,
    names_and_values,
    refuse_masked,
)
from svmopt.arrays.given import as_given
from svmopt.arrays.memory import allocating
from svmopt.arrays.rows import frozen
from svmopt.errors import (
    InputError,
    NotConvergedWarning,
    SvmoptError,
    SvmoptWarning,
    TrivialModelWarning,
)
from svmopt.estimators.attributes import exposed
from svmopt.estimators.pickling import Pickled
from svmopt.model.expansion import Expansion
from svmopt.problems.tasks import Target, Task
from svmopt.qp.certificate import Certificate
from svmopt.training.parameters import Parameters
from svmopt.training.train import train
from svmopt.training.trained import Trained, shortfall

_PARAMETERS = tuple(item.name for item in fields(Parameters) if item.name != "task")
# The builders look for NaN in the pass that takes the row norms. A precomputed kernel in float32
# is tested for definiteness at that precision, so it must arrive as float32.
_ARRAYS = {"accept_sparse": "csr", "dtype": [np.float64, np.float32], "ensure_all_finite": False}


class ConvergenceWarning(NotConvergedWarning, exceptions.ConvergenceWarning):  # type: ignore[misc]
    """A fit ended above its tolerance. A filter for either library's warning catches it."""


class TrivialFitWarning(TrivialModelWarning, exceptions.ConvergenceWarning):  # type: ignore[misc]
    """A fit's optimum is f = 0."""


class LeastNuWarning(SvmoptWarning, exceptions.ConvergenceWarning):  # type: ignore[misc]
    """`nu` was too small for a model, and a larger one took its place."""


@contextlib.contextmanager
def as_input_errors() -> Iterator[None]:
    """Give scikit-learn's complaints about input the type that svmopt's own have."""
    try:
        with allocating:
            yield
    except SvmoptError:
        raise
    except ValueError as error:
        raise InputError(str(error)) from None


def check_scored(y: Any, sample_weight: Any) -> None:
    """Refuse masked cells, which scikit-learn's metrics would take for data."""
    refuse_masked(y, "y")
    refuse_masked(sample_weight, "sample_weight")


def _plain(values: Any, dimensions: int, kinds: str = "biuf") -> bool:
    """Whether this array can skip scikit-learn's checks, which outlast a small fit."""
    return (
        type(values) is np.ndarray
        and values.ndim == dimensions
        and values.dtype.kind in kinds
        and values.size > 0
    )


def _plain_sparse(X: Any) -> bool:
    """The same for sparse rows."""
    return type(X) in (sp.csr_array, sp.csr_matrix) and X.ndim == 2 and _plain(X.data, 1)


def _for_sklearn(X: Any) -> Any:
    """X with any frame as a pandas frame, whose names every release of scikit-learn sees."""
    names, values = names_and_values(X)
    if names is None:
        return values
    import pandas as pd

    if isinstance(values, pd.DataFrame):
        return values
    return pd.DataFrame(as_floats(values, "X"), columns=list(names), copy=False)


class Estimator(Pickled, BaseEstimator):  # type: ignore[misc]
    """An estimator whose whole fitted state is `model_`."""

    _task: ClassVar[Task]
    model_: Trained
    kernel: Any
    definite = False  # of an estimator that was pickled before there was such a parameter

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments under their own names."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    @classmethod
    def from_model(cls, model: Trained, **params: Any) -> Self:
        """An estimator with these parameters, fitted as `model` is."""
        return cls(**params)._adopt(model)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train and certify. A weight of k equals k copies of a row, and 0 equals none."""
        parameters = self._parameters()
        X, y, names = self._training_data(X, y)
        model = self._train(parameters, X, y, sample_weight)
        self._adopt(model if names is None else replace(model, features=names))
        if raised := [nu for nu, C in model.nus if nu != float(parameters.nu) or C is not None]:
            message = (
                f"nu = {parameters.nu:g} is too small for two classes that overlap so much: their "
                f"optimum is f = 0. Each such pair has the least nu that gives it a model, at most "
                f"{max(raised):.4g}, and is certified for that problem; raise nu"
            )
            warnings.warn(message, LeastNuWarning, stacklevel=2)
        self._warn()
        return self

    def _train(self, parameters: Parameters, X: Any, y: Any, sample_weight: Any) -> Trained:
        return train(parameters, X, y, sample_weight)

    def predict(self, X: Any) -> NDArray[Any]:
        """A prediction for each row."""
        predicted: NDArray[Any] = self._model.predict(self._rows(X))
        return predicted

    def to_sklearn(self) -> Any:
        """A fitted estimator of `sklearn.svm` with the same predictions, which needs no svmopt."""
        from svmopt.estimators.export import to_sklearn

        return to_sklearn(self)

    def _warn(self) -> None:
        if message := shortfall(self.model_.fits):
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        elif all(fit.trivial for fit in self.model_.fits):
            message = "the model is trivial: the optimum is f = 0, so every row gets the same score"
            warnings.warn(message, TrivialFitWarning, stacklevel=3)

    def _parameters(self) -> Parameters:
        given = vars(self)
        self._check_flags("shrinking")
        own = {name: given[name] for name in _PARAMETERS if name in given}
        return Parameters(self._task.name, raises_nu=True, **own)

    def _check_flags(self, *names: str) -> None:
        for name in names:
            if not isinstance(value := getattr(self, name, False), bool | np.bool_):
                raise InputError(f"{name} must be True or False, not {value!r}")

    def _training_data(self, X: Any, y: Any) -> tuple[Any, Any, tuple[str, ...] | None]:
        """X, y and the names of the features."""
        unsupervised = self._task.target is Target.NONE
        plain = _plain(X, 2) or (_plain_sparse(X) and not callable(self.kernel))
        if plain and (unsupervised or _plain(y, 1, "biufU")):
            return X, y, None
        refuse_masked(y, "y")
        if callable(self.kernel):
            with as_input_errors():
                return (
                    as_given(X),
                    y if unsupervised else column_or_1d(y, warn=True),
                    column_names(X),
                )
        X = _for_sklearn(X)
        probe = copy.copy(self)  # a fit that fails must leave the last one whole
        with as_input_errors():
            if unsupervised:
                X = validate_data(probe, X, **_ARRAYS)
            else:
                X, y = validate_data(probe, X, y, **_ARRAYS)
        names = getattr(probe, "feature_names_in_", None)
        return X, y, None if names is None else tuple(names)

    def _adopt(self, model: Trained) -> Self:
        self.model_ = model
        self.__dict__.pop("n_features_in_", None)
        self.__dict__.pop("feature_names_in_", None)
        if model.n_features:  # a kernel function's rows may have no columns
            self.n_features_in_ = model.n_features
        if model.features is not None:
            self.feature_names_in_ = np.array(model.features, object)
        return self

    @property
    def _model(self) -> Trained:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self.model_

    @property
    def _expansion(self) -> Expansion:
        return self._model.expansion

    def _rows(self, X: Any) -> Any:
        """X, checked against the features of the fit."""
        model = self._model
        plain = _plain(X, 2) or (_plain_sparse(X) and model.kernel.has_formula)
        if plain and X.shape[1] == model.n_features and model.features is None:
            return X
        if model.kernel.function is not None:
            check_names(X, model.features)
            return as_given(X, like=model.expansion.vectors)
        with as_input_errors():
            return validate_data(self, _for_sklearn(X), reset=False, **_ARRAYS)

    @property
    def support_(self) -> Any:
        """The support vectors' rows in the training data, grouped by class."""
        return exposed(self._expansion.support)

    @property
    def support_vectors_(self) -> Matrix:
        """Those rows; empty with a precomputed kernel."""
        vectors = self._expansion.vectors
        return np.empty((0, 0)) if vectors is None else exposed(vectors)

    @property
    def n_support_(self) -> Any:
        """The number of support vectors of each class."""
        return exposed(self._expansion.n_support)

    @property
    def dual_coef_(self) -> Matrix:
        """The signed multipliers, of shape (classes − 1, vectors); sparse if X was."""
        expansion = self._expansion
        sparse = sp.issparse(expansion.vectors) and expansion.kernel.function is None
        return exposed(sp.csr_array(expansion.coef) if sparse else expansion.coef)

    @property
    def intercept_(self) -> Array:
        """The intercept of each pair of classes."""
        return frozen(self._expansion.b)

    @property
    def coef_(self) -> Matrix:
        """The weight vector of each pair of classes; sparse if X was."""
        w = self._expansion.w
        if w is None:
            raise AttributeError("coef_ is only available when using a linear kernel")
        return exposed(w)

    @property
    def n_iter_(self) -> Any:
        """The backend's iterations: for a classifier, those of each pair."""
        counts = [fit.iterations for fit in self._model.fits]
        return np.array(counts) if self._task.target is Target.LABELS else sum(counts)

    @property
    def fit_status_(self) -> int:
        """0, or 1 if the fit ended above its tolerance."""
        return int(shortfall(self._model.fits) is not None)

    @property
    def shape_fit_(self) -> tuple[int, ...]:
        """The shape of the training data."""
        model = self._model
        return (model.n_rows, model.n_features) if model.n_features else (model.n_rows,)

    @property
    def gap_(self) -> float:
        """The certified relative gap; with several classes, the worst pair's."""
        return self._model.gap

    @property
    def certificates_(self) -> list[Certificate]:
        """A certificate for each entry of `intercept_`."""
        return [fit.certificate for fit in self._model.fits]

    @property
    def _gamma(self) -> float:
        """gamma as a number, where code written for scikit-learn looks for it."""
        return self._model.kernel.gamma
