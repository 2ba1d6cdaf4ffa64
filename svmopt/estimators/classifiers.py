"""`SVC` and `NuSVC`."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from svmopt.arrays.checks import Array
from svmopt.errors import InputError
from svmopt.estimators.base import ConvergenceWarning, Estimator, as_input_errors, check_scored
from svmopt.model.calibration import Calibration
from svmopt.model.state import public
from svmopt.problems.labels import as_labels
from svmopt.problems.tasks import TASKS
from svmopt.training.calibration import train_calibrated
from svmopt.training.classes import Labels
from svmopt.training.parameters import Parameters
from svmopt.training.trained import Trained, shortfall


class Classifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    """One against one, for any number of classes."""

    decision_function_shape: str
    break_ties: bool

    def decision_function(self, X: Any) -> Array:
        """Scores: one a row for two classes; else one a class ("ovr") or a pair ("ovo")."""
        X = self._rows(X)
        self._check_voting()
        if self.decision_function_shape == "ovr":
            return self.model_.class_scores(X)
        scores: Array = self.model_.decision_function(X)
        return scores

    def predict(self, X: Any) -> NDArray[Any]:
        """The class of each row."""
        self._check_voting()
        if self.break_ties and self.decision_function_shape == "ovo":
            raise InputError("break_ties must be False when decision_function_shape is 'ovo'")
        X = self._rows(X)
        if self.break_ties and len(self.classes_) > 2:
            return np.asarray(self.classes_[self.model_.class_scores(X).argmax(axis=1)])
        predicted: NDArray[Any] = self.model_.predict(X)
        return predicted

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy."""
        check_scored(y, sample_weight)
        return float(super().score(X, y, sample_weight))

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels in order, without any whose rows all have a weight of zero."""
        classes = self._model.classes
        assert classes is not None
        return classes

    @property
    def class_weight_(self) -> Array:
        """The factor on each class's weights."""
        factors = self._model.class_weight
        return np.ones(len(self.classes_)) if factors is None else factors

    def _check_voting(self) -> None:
        self._check_flags("break_ties")
        if (shape := self.decision_function_shape) not in ("ovr", "ovo"):
            raise InputError(f'decision_function_shape must be "ovr" or "ovo", not {shape!r}')

    def _parameters(self) -> Parameters:
        self._check_voting()
        return super()._parameters()

    def _training_data(self, X: Any, y: Any) -> tuple[Any, Any, tuple[str, ...] | None]:
        X, y, names = super()._training_data(X, y)
        y = as_labels(y, X.shape[0])
        if not (y.dtype.kind in "biuU" or (y.dtype.kind == "f" and (y == np.rint(y)).all())):
            if isinstance(y[0], bytes):
                raise InputError("the labels in y are bytes; decode them, as y.astype(str) does")
            Labels.of(y)  # scikit-learn would raise a TypeError on labels that have no order
            with as_input_errors():
                check_classification_targets(y)
        return X, y, names


class Probabilistic(Classifier):
    """A classifier that gives probabilities if `probability` is set. See docs/probabilities.md."""

    probability: Any
    random_state: Any

    def _is_probabilistic(self) -> bool:
        """scikit-learn's default is the word "deprecated", which means False."""
        return isinstance(self.probability, bool | np.bool_) and bool(self.probability)

    def _check_probabilistic(self) -> bool:
        if not self._is_probabilistic():
            raise AttributeError("predict_proba is not available when probability=False")
        return True

    @available_if(_check_probabilistic)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        """For each row, the probability of each of `classes_`."""
        X = self._rows(X)
        if self.model_.calibration is None:
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        return self.model_.probabilities(X)

    @available_if(_check_probabilistic)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        return np.asarray(np.log(self.predict_proba(X)))

    @property
    def probA_(self) -> Array:
        """A pair's first class has the probability 1 / (1 + exp(A·f + B)), where f favours it."""
        return self._sigmoids().A.copy()

    @property
    def probB_(self) -> Array:
        """That B. Both are empty without probabilities."""
        return self._sigmoids().B.copy()

    def _sigmoids(self) -> Calibration:
        calibration = self._model.calibration
        if calibration is None:
            return Calibration(np.empty(0), np.empty(0))
        return calibration.negated() if len(self.classes_) == 2 else calibration

    def _parameters(self) -> Parameters:
        if not (isinstance(self.probability, str) and self.probability == "deprecated"):
            self._check_flags("probability")
        return super()._parameters()

    def _train(self, parameters: Parameters, X: Any, y: Any, sample_weight: Any) -> Trained:
        if not self._is_probabilistic():
            return super()._train(parameters, X, y, sample_weight)
        model, short = train_calibrated(parameters, X, y, sample_weight, self._random())
        if message := shortfall(short):
            warnings.warn(f"in calibration, {message}", ConvergenceWarning, stacklevel=3)
        return model

    def _random(self) -> Any:
        """None is the seed 0, so a fit is repeatable and NumPy's own generator is left alone."""
        if isinstance(self.random_state, np.random.Generator):
            return self.random_state
        with as_input_errors():
            return check_random_state(0 if self.random_state is None else self.random_state)


@public
class SVC(Probabilistic):
    """A support vector classifier, certified: `sklearn.svm.SVC` on any backend.

    `tol` is the certified relative gap. `backend`, `intercept` and `time_limit` are those of
    `svmopt.solve` and `svmopt.classification`. See docs/estimators.md.
    """

    _task = TASKS["classification"]

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-6,
        cache_size: float = 2048,
        class_weight: Any = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        backend: Any = "auto",
        intercept: str = "free",
        time_limit: float | None = None,
        definite: bool = False,
    ) -> None:
        self._keep(locals())


@public
class NuSVC(Probabilistic):
    """`SVC` with at most a share `nu` of margin errors, and at least `nu` of support vectors."""

    _task = TASKS["nu_classification"]

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-6,
        cache_size: float = 2048,
        class_weight: Any = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        backend: Any = "auto",
        intercept: str = "free",
        time_limit: float | None = None,
        definite: bool = False,
    ) -> None:
        self._keep(locals())

    @property
    def nu_(self) -> Array:
        """The ν of each pair's model: `nu`, unless that was too small. NaN if not known."""
        nus = [used.nu for used in self._model.nus]
        return np.array(nus) if nus else np.full(len(self.intercept_), np.nan)
