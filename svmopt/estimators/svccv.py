"""`SVCCV`."""

import warnings
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy.stats import rankdata
from sklearn import get_config
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.validation import check_is_fitted

from svmopt.arrays.checks import refuse_masked
from svmopt.arrays.given import as_given, unwrapped
from svmopt.errors import InputError
from svmopt.estimators.base import ConvergenceWarning, as_input_errors, check_scored
from svmopt.estimators.classifiers import SVC, Classifier
from svmopt.estimators.scoring import HeldOut, as_score, weights_for
from svmopt.model.state import public
from svmopt.problems.tasks import TASKS
from svmopt.training.search import Search, search
from svmopt.training.train import train
from svmopt.training.trained import Trained, shortfall

_SEARCH_SHARE = 0.75  # of a time limit; the rest is kept for the final model


class _Routed(NamedTuple):
    """The keywords for `cv.split`, and those for the scorer."""

    splitter: dict[str, Any]
    scorer: dict[str, Any]


@public
class SVCCV(Classifier):
    """`SVC` with the C and gamma that `GridSearchCV` would choose, found sooner.

    `cv` and `scoring` are those of `GridSearchCV`, and the other parameters those of `SVC`.
    Kernel values are shared among the splits, and each C starts from its neighbour's solution.
    """

    _task = TASKS["classification"]
    __metadata_request__fit: ClassVar = {"groups": False}  # `cv` requests them, if it needs them
    search_: Search
    Cs: Any
    gammas: Any
    cv: Any
    scoring: Any

    def __init__(
        self,
        *,
        Cs: Any = (0.1, 1.0, 10.0, 100.0),
        gammas: Any = ("scale",),
        cv: Any = 5,
        scoring: Any = None,
        kernel: Any = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-6,
        cache_size: float = 2048,
        class_weight: Any = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        backend: Any = "auto",
        intercept: str = "free",
        time_limit: float | None = None,
        definite: bool = False,
    ) -> None:
        self._keep(locals())

    @classmethod
    def from_model(cls, model: Trained, search: Search | None = None, **params: Any) -> Self:
        """An estimator with these parameters, fitted as `model` is after `search`."""
        estimator = super().from_model(model, **params)
        if search is not None:
            estimator.search_ = search
        return estimator

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        """Search, then train on all rows. Weights count in the scores too; `groups` go to `cv`.

        Under metadata routing, `params` go to `cv` and `scoring`.
        """
        parameters = self._parameters()
        deadline = parameters.deadline()
        refuse_masked(groups, "groups")
        routed = self._routed("fit", sample_weight=sample_weight, groups=groups, **params)
        given_X = X
        given_y = y
        X, y, names = self._training_data(X, y)
        rows = as_given(given_X)
        labels = as_given(given_y)
        with as_input_errors():
            splitter = check_cv(self.cv, y, classifier=True)
            splits = list(splitter.split(unwrapped(rows), unwrapped(labels), **routed.splitter))

        def candidate(model: Trained, **chosen: Any) -> SVC:
            return self._svc(replace(model, features=names), **chosen)

        scorer = None
        if self.scoring is not None or self.break_ties:
            scorer = HeldOut(self._scorer(), candidate, rows, labels, routed.scorer)
        found = search(
            parameters,
            X,
            y,
            splits,
            self.Cs,
            self.gammas,
            sample_weight,
            scorer=scorer,
            deadline=deadline.share(_SEARCH_SHARE),
        )
        if np.isnan(found.scores.mean(axis=2)).all():
            raise InputError("the score is NaN in some split at every C and gamma; change cv")
        C, gamma = found.best
        model = train(replace(parameters, C=C, gamma=gamma), X, y, sample_weight, deadline=deadline)
        self._adopt(replace(model, features=names))
        self.search_ = found
        if message := shortfall(found.short):
            warnings.warn(f"in cross-validation, {message}", ConvergenceWarning, stacklevel=2)
        self._warn()
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> float:
        """The score that `scoring` names; accuracy by default."""
        keywords = self._routed("score", sample_weight=sample_weight, **params).scorer
        if self.scoring is None:
            return super().score(X, y, sample_weight)
        check_scored(y, sample_weight)
        chosen = self._svc(self._model, **getattr(self, "best_params_", {}))
        return as_score(self._scorer()(chosen, X, y, **keywords))

    def to_sklearn(self) -> Any:
        """The final model as scikit-learn's `SVC`."""
        return self._svc(self._model, **getattr(self, "best_params_", {})).to_sklearn()

    def get_metadata_routing(self) -> Any:
        """Under scikit-learn's metadata routing, `cv` and `scoring` get what they request."""
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        router.add(
            splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split")
        )
        if self.scoring is not None:
            calls = MethodMapping().add(caller="fit", callee="score")
            router.add(
                scorer=self._scorer(), method_mapping=calls.add(caller="score", callee="score")
            )
        return router

    def _routed(self, method: str, **given: Any) -> _Routed:
        given = {name: value for name, value in given.items() if value is not None}
        weights = given.get("sample_weight")
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, method, **given)
            scored = (
                {"sample_weight": weights} if self.scoring is None else routed["scorer"]["score"]
            )
            return _Routed(routed["splitter"]["split"] if method == "fit" else {}, scored)
        if unknown := given.keys() - {"sample_weight", "groups" if method == "fit" else None}:
            raise InputError(
                f"{method} takes {', '.join(sorted(unknown))} only with scikit-learn's "
                "enable_metadata_routing=True"
            )
        scored = {} if weights is None else weights_for(self._scorer(), weights)
        return _Routed({"groups": given.get("groups")}, scored)

    def _scorer(self) -> Any:
        if isinstance(self.scoring, list | tuple | set | dict):
            raise InputError(f"scoring must be one name or function, not {self.scoring!r}")
        with as_input_errors():
            return check_scoring(SVC(), self.scoring)

    def _svc(self, model: Trained, **candidate: Any) -> SVC:
        return SVC.from_model(model, **self._svc_params(), **candidate)

    def _svc_params(self) -> dict[str, Any]:
        own = ("Cs", "gammas", "cv", "scoring")
        return {name: value for name, value in self.get_params(False).items() if name not in own}

    @property
    def C_(self) -> float:
        """The chosen C."""
        return self.search_.best[0]

    @property
    def gamma_(self) -> float | str:
        """The chosen entry of `gammas`."""
        return self.search_.best[1]

    @property
    def best_params_(self) -> dict[str, Any]:
        """The chosen C and gamma."""
        return {"C": self.C_, "gamma": self.gamma_}

    @property
    def best_index_(self) -> int:
        """Their place in `cv_results_`."""
        return self.search_.best_index

    @property
    def best_score_(self) -> float:
        """Their mean score."""
        return float(self.search_.scores.mean(axis=2).flat[self.best_index_])

    @property
    def best_estimator_(self) -> SVC:
        """The final model as a plain `SVC`."""
        return self._svc(self._model, **self.best_params_)

    @property
    def scorer_(self) -> Any:
        """The scorer that `scoring` names."""
        check_is_fitted(self)
        return self._scorer()

    @property
    def n_splits_(self) -> int:
        """The number of splits."""
        return int(self.search_.scores.shape[2])

    @property
    def cv_results_(self) -> dict[str, Any]:
        """The table that `GridSearchCV` gives for {"C": Cs, "gamma": gammas}."""
        found = self.search_
        results = {}
        tables = found.fit_seconds, found.score_seconds, found.scores
        for name, table in zip(("fit_time", "score_time", "test_score"), tables, strict=True):
            results[f"mean_{name}"] = table.mean(axis=2).ravel()
            results[f"std_{name}"] = table.std(axis=2).ravel()
        params = [{"C": C, "gamma": gamma} for C in found.Cs.tolist() for gamma in found.gammas]
        for name in ("C", "gamma"):
            values = [candidate[name] for candidate in params]
            mixed = any(isinstance(value, str) for value in values)
            results[f"param_{name}"] = np.ma.array(values, object if mixed else float, mask=False)
        for split in range(self.n_splits_):
            results[f"split{split}_test_score"] = found.scores[:, :, split].flatten()
        means = np.nan_to_num(results["mean_test_score"], nan=-np.inf)
        return {
            **results,
            "params": params,
            "rank_test_score": rankdata(-means, method="min").astype(np.int32),
        }
