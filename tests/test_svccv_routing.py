"""`SVCCV` gives its scorer and its splitter what `GridSearchCV` gives them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.datasets import load_wine
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.metrics import accuracy_score, get_scorer, make_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

from svmopt import SVC, SVCCV, InputError

X, y = load_wine(return_X_y=True)
X = scale(X)[:, :4]
CS = [0.05, 1.0]
WEIGHTS = 1.0 + np.arange(len(y)) % 4
GROUPS = np.arange(len(y)) % 7


def both(**search):
    svc = SVC(gamma=0.2)
    return SVCCV(Cs=CS, gammas=[0.2], **search), GridSearchCV(svc, {"C": CS}, **search)


def check_same(ours, theirs):
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])


@pytest.mark.parametrize(
    "scoring",
    [make_scorer(lambda truth, guess: np.mean(truth == guess)), lambda m, X, y: m.score(X, y)],
)
def test_a_scorer_that_takes_no_weights_scores_without(scoring):
    searches = both(scoring=scoring)
    for search in searches:
        with pytest.warns(UserWarning, match="does not support sample_weight"):
            search.fit(X, y, sample_weight=WEIGHTS)
    check_same(*searches)


def test_the_scorer_and_the_splitter_see_the_frame_and_the_candidate():
    frame = pd.DataFrame(X, columns=list("abcd"), index=np.arange(len(y)) + 1000)
    labels = pd.Series(y, index=frame.index)

    class ByIndex:
        def split(self, X, y, groups=None):
            return GroupKFold(3).split(X, y, X.index % 5 + y.index % 2)

        def get_n_splits(self, *_, **__):
            return 3

    def scoring(model, X, y):
        right = model.predict(X) == y
        return right[X["a"] > 0].mean() + y.index.min() + model.C + model.gamma

    ours, theirs = (each.fit(frame, labels) for each in both(scoring=scoring, cv=ByIndex()))
    check_same(ours, theirs)
    assert ours.score(frame, labels) == theirs.score(frame, labels)
    assert ours.scorer_ is scoring


def test_a_scorer_that_fails_gives_nan():
    searches = both(scoring=lambda model, X, y: 1 / int(model.C))
    for search in searches:
        with pytest.warns(UserWarning, match="Scoring failed|non-finite"):
            search.fit(X, y)
    check_same(*searches)
    assert searches[0].C_ == 1
    with pytest.raises(InputError, match="one number"):
        SVCCV(scoring=lambda *_: {"a": 1}).fit(X, y)


def test_groups_are_routed_to_the_splitter():
    with config_context(enable_metadata_routing=True):
        nested = [
            cross_validate(
                make_pipeline(StandardScaler(), search),
                X,
                y,
                params={"groups": GROUPS},
                cv=GroupKFold(2),
                return_estimator=True,
                error_score="raise",
            )["estimator"]
            for search in both(cv=GroupKFold(3))
        ]
    for ours, theirs in zip(*nested, strict=True):
        check_same(ours[-1], theirs[-1])


def test_the_scorer_gets_what_it_requests():
    with config_context(enable_metadata_routing=True):
        scoring = make_scorer(accuracy_score).set_score_request(sample_weight="worth")
        ours, theirs = (each.fit(X, y, worth=WEIGHTS) for each in both(scoring=scoring))
        check_same(ours, theirs)
        assert ours.score(X, y, worth=WEIGHTS) == theirs.score(X, y, worth=WEIGHTS)
        # In scikit-learn 1.7, a scorer that is given by name has no request to leave unset.
        named = ["accuracy"] if get_scorer("accuracy").get_metadata_routing().score.requests else []
        for unset in (make_scorer(accuracy_score), *named):
            with pytest.raises(UnsetMetadataPassedError):
                SVCCV(scoring=unset).fit(X, y, sample_weight=WEIGHTS)
        routed = SVCCV().fit(X, y, sample_weight=WEIGHTS)
        assert SVCCV(scoring="accuracy").fit(X, y).best_score_ > 0.5
    check_same(routed, SVCCV().fit(X, y, sample_weight=WEIGHTS))
    with pytest.raises(InputError, match="enable_metadata_routing"):
        SVCCV().fit(X, y, worth=WEIGHTS)
