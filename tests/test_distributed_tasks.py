"""Regression and one against the rest on Dask, held against one machine and the oracle."""

import math
import pickle
from types import SimpleNamespace

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import svmopt
from svmopt.distributed import solve, train_parquet
from svmopt.testing import Oracle
from tests import commands
from tests.test_distributed import frame, lazy, thin

run = commands.run

rng = np.random.default_rng(0)
X = rng.standard_normal((4000, 4))
LINE = X @ [1.0, 2.0, 0.0, -3.0]
Y = LINE + rng.standard_normal(4000)
KINDS = np.array(list("bdac"))[rng.normal(X + np.array([1, 0, 0, -1])).argmax(axis=1)]
TUBES = "epsilon_insensitive", "squared_epsilon_insensitive"
HINGES = "hinge", "squared_hinge"


def stated(task, X, y, w, b, **keywords):
    """The oracle's objective of a model, and the solution of one machine."""
    model = SimpleNamespace(dual_coef=(), w=w, b=b)
    primal = Oracle(task, X, y, **keywords).examine(model).primal
    return primal, svmopt.solve(getattr(svmopt, task)(X, y, **keywords), tol=1e-10, warn=False)


def assert_bounded(model, X, y, **keywords):
    primal, exact = stated("regression", X, y, model.w, model.b, **keywords)
    ours = model.certificate
    assert ours.dual <= exact.objective
    assert primal <= ours.primal == pytest.approx(primal, rel=1e-9)
    assert np.linalg.norm(model.w - exact.w) <= ours.radius + exact.certificate.radius


REGRESSIONS = {  # X, y, C and epsilon
    "plain": (X, Y, 1.0, 0.1),
    "no tube": (X, Y, 100.0, 0.0),
    "wide tube": (X, Y, 1.0, 2.5),
    "small C": (X, Y, 1e-4, 0.1),
    "little noise": (X, LINE + 1e-4 * (Y - LINE), 1.0, 0.0),
    "far": (X + 1e6, Y + 1e9, 1.0, 0.1),
    "tiny targets": (X, 1e-6 * Y, 1.0, 1e-7),
    "outliers": (X, np.where(np.arange(4000) % 500, Y, 1e5), 1.0, 0.1),
    "sorted": (X[Y.argsort()], np.sort(Y), 1.0, 0.1),
    "sparse": (thin(X), Y, 1.0, 0.1),
    "hard": (X, LINE + rng.uniform(-1, 1, 4000), math.inf, 1.2),
}


@pytest.mark.parametrize("loss", TUBES)
@pytest.mark.parametrize(("X", "y", "C", "epsilon"), REGRESSIONS.values(), ids=REGRESSIONS)
def test_regression(X, y, C, epsilon, loss):
    model = solve(lazy(X, 3), lazy(y, 2), C, task="regression", loss=loss, epsilon=epsilon)
    assert (model.status, model.classes) == ("optimal", None)
    assert model.certificate.gap <= 1e-6
    assert model.rounds <= 15
    assert_bounded(model, X, y, C=C, loss=loss, epsilon=epsilon)


@pytest.mark.parametrize("loss", TUBES)
@pytest.mark.parametrize("rounds", [1, 2, 3])
def test_every_round_of_a_regression_has_true_bounds(loss, rounds):
    rows = da.from_array(X, ((0, 1, 3999), 4))
    model = solve(rows, Y, task="regression", loss=loss, max_iter=rounds, gather=30, warn=False)
    assert_bounded(model, X, Y, loss=loss)


@pytest.mark.parametrize("loss", TUBES)
def test_means_that_fit_the_tube_do_not_hide_the_loss_of_their_rows(loss):
    limits = {"gather": 1, "max_iter": 1, "warn": False}
    model = solve(lazy(X), Y + 100, task="regression", loss=loss, epsilon=8, **limits)
    assert_bounded(model, X, Y + 100, loss=loss, epsilon=8)


@pytest.mark.parametrize("loss", TUBES)
@pytest.mark.parametrize("y", [0 * Y, 0 * Y + 1e9, 7 + Y / 100])
def test_targets_that_all_fit_the_tube_give_a_constant(y, loss):
    with pytest.warns(svmopt.TrivialModelWarning):
        model = solve(lazy(X), y, task="regression", loss=loss, epsilon=0.2)
    assert (model.status, model.objective) == ("optimal", 0)
    assert np.abs(model.predict(lazy(X)).compute() - y).max() <= 0.2


def test_targets_that_change_between_passes_are_not_certified():
    noise = np.random.default_rng(1)
    y = lazy(Y, 1).map_blocks(lambda part: part + noise.standard_normal(part.shape))
    with pytest.raises(svmopt.InputError, match="changed between two passes"):
        solve(lazy(X), y, task="regression")


@pytest.mark.parametrize("loss", HINGES)
@pytest.mark.parametrize(("weights", "rounds"), [(None, None), ({"a": 3.0}, None), (None, 2)])
def test_each_class_is_certified_against_the_rest(loss, weights, rounds):
    rows = X + 1e4
    options = {"loss": loss, "class_weight": weights, "max_iter": rounds, "warn": False}
    model = solve(lazy(rows), KINDS, multi_class="ovr", **options)
    ours = model.certificate
    assert model.classes.tolist() == list("abcd")
    assert model.status == ("iteration_limit" if rounds else "optimal")
    total = optimum = 0.0
    for label, w, b in zip("abcd", model.w, model.b, strict=True):
        keywords = {"loss": loss, "class_weight": {True: (weights or {}).get(label, 1.0)}}
        primal, exact = stated("classification", rows, label == KINDS, w, b, **keywords)
        assert primal - exact.objective <= ours.gap * primal
        assert np.linalg.norm(w - exact.w) <= ours.radius + exact.certificate.radius
        total += primal
        optimum += exact.objective
    assert rounds or ours.gap <= 1e-6
    assert ours.dual <= optimum
    assert total <= ours.primal == pytest.approx(total, rel=1e-9)


def test_the_classes_share_each_pass():
    reads = []
    rows = lazy(X, 1).map_blocks(lambda part: reads.append(1) or part, meta=X[:0])
    model = solve(rows, KINDS, multi_class="ovr")
    assert len(reads) == 1 + model.rounds == 1 + len(model.history)


def test_a_model_of_many_classes_is_stored_and_scores_lazily(tmp_path):
    trained = solve(lazy(X), KINDS.astype(object), multi_class="ovr", loss="squared_hinge")
    svmopt.save(trained, tmp_path / "model")
    scores = X @ trained.w.T + trained.b
    labels = np.array(list("abcd"))[scores.argmax(axis=1)]
    rows = da.from_array(X, ((0, 1000, 3000), 2))
    for model in (svmopt.load(tmp_path / "model"), pickle.loads(pickle.dumps(trained))):
        assert model.certificate == trained.certificate
        assert model.decision_function(rows).shape == (4000, 4)
        assert model.decision_function(rows).compute() == pytest.approx(scores)
        assert model.decision_function(frame(X, 3)).compute().values == pytest.approx(scores)
        assert model.predict(rows).compute().tolist() == labels.tolist()
        assert model.score(rows, KINDS) == np.mean(labels == KINDS)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (KINDS, {}, 'needs multi_class="ovr"'),
        (Y, {"multi_class": "ovr"}, "more than 1,000 classes"),
        (Y.round() / 2, {"multi_class": "ovr"}, "fractions"),
        (KINDS, {"multi_class": "ovo"}, "not 'ovo'"),
        (KINDS, {"multi_class": "ovr", "class_weight": {"a": 0}}, "class weight of zero"),
        (Y > 0, {"epsilon": 1}, "epsilon has no effect"),
        (Y, {"task": "one_class"}, "takes classification or regression"),
        (Y, {"task": "regression", "class_weight": "balanced"}, "class_weight has no effect"),
        (Y, {"task": "regression", "loss": "hinge"}, "loss must be one of"),
        (Y, {"task": "regression", "epsilon": -1}, "epsilon"),
        (Y, {"task": "regression", "C": math.inf}, "no hard tube"),
        (KINDS, {"task": "regression"}, "y must be an array of real numbers"),
        (Y * 1e200, {"task": "regression"}, "too large"),
        (np.append(Y[1:], np.nan), {"task": "regression"}, "partition 4: y contains NaN"),
    ],
)
def test_bad_input_is_named(y, options, message):
    with pytest.raises(svmopt.InputError, match=message):
        solve(lazy(X), y, **options)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows").mkdir()
    table = pd.DataFrame(3 * X + 5, columns=list("pqrs")).assign(amount=Y, kind=KINDS)
    table[:1500].to_parquet("rows/0.parquet")
    table[1500:].to_parquet("rows/1.parquet")


@pytest.mark.usefixtures("folder")
def test_the_command_trains_a_regression_on_a_folder(run):
    out, _ = run("train rows model --task regression --target amount --ignore kind --epsilon 0.5")
    assert "regression, linear kernel, C=1, epsilon=0.5" in out
    assert_bounded(svmopt.load("model"), 3 * X + 5, Y, epsilon=0.5)
    assert run("predict model rows")[1].startswith("R^2 0.9")
    with pytest.raises(svmopt.InputError, match=r"\.parquet.*column 'kind'"):
        train_parquet(["rows"], "kind", task="regression")


@pytest.mark.usefixtures("folder")
def test_the_command_trains_many_classes_on_a_folder(run):
    command = "train rows model --target kind --ignore amount --scale"
    assert "--multi-class ovr" in run(command, fails=True)[1]
    assert "folder" in run(f"{command} --multi-class crammer_singer", fails=True)[1]
    out, _ = run(f"{command} --multi-class ovr --class-weight a=2 --tol 1e-9")
    assert "one against the rest" in out
    scaled = (X - X.mean(axis=0)) / X.std(axis=0)
    peer = svmopt.LinearSVC(loss="hinge", intercept="free", class_weight={"a": 2}, tol=1e-9)
    scores = peer.fit(scaled, KINDS).decision_function(scaled)
    assert commands.numbers(run("predict model rows --scores")[0]) == pytest.approx(
        scores, abs=1e-2
    )
