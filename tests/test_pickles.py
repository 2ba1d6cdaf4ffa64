"""Pickles open in every later release, and name nothing that may move.

Each folder of tests/pickles/ was written once, by the release or the format that it is named
for, and must never be written again. Its expected.json has what the objects did then.
"""

import copy
import json
import pickle
import pickletools
import warnings
from fractions import Fraction
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import InconsistentVersionWarning

import svmopt
from svmopt.backends import TABLE
from svmopt.model.former_modules import FORMER_MODULES
from tests import users_code
from tests.processes import output_of

FIXTURES = Path(__file__).with_name("pickles")
EXPECTED = {
    file.parent.name: json.loads(file.read_text()) for file in FIXTURES.glob("*/expected.json")
}
RELEASES = sorted(EXPECTED)
CASES = [(release, name) for release in RELEASES for name in EXPECTED[release]["cases"]]
X, ROWS = (np.array(EXPECTED["e8e1080"][name]) for name in ("training", "rows"))
TWO = np.where(np.arange(len(X)) % 3 == 0, "no", "yes")
INPUTS = {
    "plain": lambda rows: rows,
    "far": lambda rows: rows + np.array([1.7e9, 0, 0]),
    "frame": lambda rows: pd.DataFrame(rows, columns=list("abc")),
    "sparse": sp.csr_array,
    "kernel": lambda rows: rows @ X.T,
}


def opened(release, name):
    """A pipeline's own steps warn in any other scikit-learn than the one that pickled them."""
    with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
        return joblib.load(FIXTURES / release / name)


def last_step(model):
    return model.steps[-1][1] if hasattr(model, "steps") else model


def assert_same(found, expected, name):
    if isinstance(expected, list | float) and np.asarray(expected).dtype.kind == "f":
        found = found.toarray() if sp.issparse(found) else found
        assert_allclose(np.ravel(found), np.ravel(expected), rtol=1e-12, atol=1e-13, err_msg=name)
    else:
        assert np.asarray(found).tolist() == expected, name


def assert_as_written(model, expected):
    rows = INPUTS[expected["input"]](ROWS)
    assert_same(model.predict(rows), expected["predict"], "predict")
    if "scores" in expected:
        assert_same(model.decision_function(rows), expected["scores"], "scores")
    for name, value in expected["attributes"].items():
        assert_same(getattr(last_step(model), name), value, name)
    if isinstance(model, svmopt.Solution):
        assert isinstance(model.status, svmopt.Status)
        assert model.history.primal.tolist() == expected["history"]
        assert model.certificate.gap == expected["gap"]
        assert model.raw.certificate.gap == expected["raw_gap"]


def svmopt_names(pickled):
    """The names of svmopt's modules and classes in a pickle."""
    texts = (text for _, text, _ in pickletools.genops(pickled) if isinstance(text, str))
    return {text for text in texts if text.startswith("svmopt")}


def assert_only_public_names(model):
    # In protocol 3 a global is one string, "module name".
    names = svmopt_names(pickle.dumps(model, 3))
    assert names
    assert names <= {f"svmopt {name}" for name in svmopt.__all__}


@pytest.mark.parametrize(("release", "name"), CASES)
def test_a_pickle_opens_whole_and_is_kept_again(release, name, tmp_path):
    expected = EXPECTED[release]["cases"][name]
    model = opened(release, f"{name}.joblib")
    assert_as_written(model, expected)
    assert_only_public_names(model)
    assert_as_written(pickle.loads(pickle.dumps(model)), expected)
    assert_as_written(copy.deepcopy(model), expected)
    if name not in ("pipeline", "svc-callable"):  # which no model file can hold
        svmopt.save(model, tmp_path / "model")
        assert_as_written(svmopt.load(tmp_path / "model"), expected)


@pytest.mark.parametrize("file", sorted(FIXTURES.glob("*/*.svm")), ids=lambda file: file.stem)
def test_a_model_file_beside_them_opens_whole(file):
    assert_as_written(svmopt.load(file), EXPECTED[file.parent.name]["cases"][file.stem])


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("name", ["svc-frame-osqp", "svc-callable", "pipeline", "command-scaled"])
def test_an_opened_estimator_fits_again(release, name):
    expected = EXPECTED[release]["cases"][name]
    training, rows = map(INPUTS[expected["input"]], (X, ROWS))
    model = opened(release, f"{name}.joblib")
    for each in (clone(model), model):
        flipped = each.fit(training, TWO == "no")
        assert_allclose(-flipped.decision_function(rows), expected["scores"], atol=1e-5)


@pytest.mark.parametrize("release", RELEASES)
def test_every_built_in_backend_comes_back(release):
    estimators = opened(release, "unfitted-backends.joblib")
    assert len(estimators) == 11
    for estimator in estimators:
        backend = estimator.backend
        # These two releases pickled a backend with its defaults, and later ones without.
        sizes = ("memory", "cache_size") if release in ("e8e1080", "bf33f05") else ()
        then = {name: 1024 for name in sizes if hasattr(backend, name)}
        assert backend == getattr(svmopt.backends, TABLE[backend.name][1])(**then)
        assert not hasattr(estimator, "model_")
        assert_only_public_names(estimator)
        assert vars(pickle.loads(pickle.dumps(estimator))) == vars(estimator)
    options = opened(release, "svc-frame-osqp.joblib").backend
    assert options == svmopt.backends.OSQP(rho=0.5)


@pytest.mark.parametrize("release", RELEASES)
def test_a_subclass_with_a_marked_function_comes_back(release):
    old = pickle.loads((FIXTURES / release / "own-backend.pickle").read_bytes())
    expected = svmopt.SVC().fit(X, TWO).decision_function(ROWS)
    for model in (old, pickle.loads(pickle.dumps(old))):
        assert (type(model), model.note_) == (users_code.Noted, "24 rows")
        assert str(model.backend) == "mine:form=dual,damping=0.9"
        assert model.backend.function is users_code.projected
        assert_allclose(model.decision_function(ROWS), expected, atol=1e-5)
        assert_allclose(model.fit(X, TWO).decision_function(ROWS), expected, atol=1e-5)
    assert not svmopt_names(pickle.dumps(old))


@pytest.mark.parametrize("release", RELEASES)
def test_an_old_pickle_says_whether_polish_made_the_model(release):
    """The first release kept no such flag."""
    assert opened(release, "solution-linear-far.joblib").polished
    assert not opened(release, "solution-frame.joblib").polished


@pytest.mark.parametrize("name", ["solution-rbf-far", "svc-frame-osqp", "command-scaled"])
def test_a_process_that_has_not_imported_svmopt_opens_a_pickle(name):
    code = f"""
import sys, warnings, joblib
warnings.filterwarnings("ignore", "Trying to unpickle")
assert "svmopt" not in sys.modules
model = joblib.load({str(FIXTURES / "e8e1080" / f"{name}.joblib")!r})
print(type(model).__name__)"""
    assert output_of(code) == f"{type(opened('e8e1080', f'{name}.joblib')).__name__}\n"


def test_a_former_module_may_be_the_first_that_a_pickle_names():
    code = r"import pickle; print(pickle.loads(b'csvmopt.driver.run\nStatus\n(Voptimal\ntR.').name)"
    assert output_of(code) == "OPTIMAL\n"


def test_walking_the_modules_imports_nothing():
    code = """
import importlib.util, inspect, pickle, pkgutil, sys, unittest, warnings
finders = list(sys.meta_path)
import svmopt
before = set(sys.modules)
pickle.whichmodule(..., "Ellipsis")
inspect.getmodule(inspect.currentframe())
with unittest.TestCase().assertWarns(UserWarning):
    warnings.warn("each module's registry is looked for")
for name, module in list(sys.modules.items()):
    if name.startswith("svmopt."):
        inspect.getmembers(module), repr(module), importlib.util.find_spec(name)
new = [name for name in sys.modules.keys() - before if name.startswith(("svmopt", "numpy"))]
print(new, "numpy" in before, sys.meta_path == finders)"""
    assert output_of(code) == "[] False True\n"


def test_a_pickle_holds_what_no_model_file_can():
    labels = np.array([Fraction(1, 3), Fraction(1, 2)])[(TWO == "yes").astype(int)]
    solution = svmopt.solve(svmopt.classification(X, labels, kernel=np.inner))
    again = pickle.loads(pickle.dumps(solution))
    assert_array_equal(again.predict(X), solution.predict(X), strict=True)
    assert_array_equal(again.decision_function(ROWS), solution.decision_function(ROWS))
    assert_only_public_names(solution)


@pytest.mark.parametrize("layout", ["dense", "sparse"])
def test_a_model_of_many_classes_opens_whole_and_is_kept_again(layout):
    with np.load(FIXTURES / "many-classes" / "expected.npz") as file:
        expected = dict(file)
    old = opened("many-classes", f"{layout}.joblib")
    for model in (old, pickle.loads(pickle.dumps(old))):
        assert_allclose(model.decision_function(expected["rows"]), expected[layout], rtol=1e-12)
        assert [each.gap for each in model.certificates_] == expected[f"{layout}.gaps"].tolist()


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array, lambda rows: rows + 1e6])
def test_a_pickle_of_many_classes_is_small_and_loses_nothing(layout):
    rows = layout(np.random.default_rng(0).standard_normal((40, 300)))
    model = svmopt.SVC(kernel="linear").fit(rows, np.arange(40) % 20)
    w = model.model_.expansion.w
    (w.data if sp.issparse(w) else w.reshape(-1))[1000] += 1e-9  # as a backend's own w may differ
    pickled = pickle.dumps(model)
    assert len(pickled) < 1.5 * len(pickle.dumps((rows, model.dual_coef_)))
    assert_only_public_names(model)
    again = pickle.loads(pickled)
    assert type(again.coef_) is type(model.coef_)
    assert not (again.coef_ != model.coef_).sum()
    assert again.model_.fits == model.model_.fits
    assert_array_equal(again.decision_function(rows), model.decision_function(rows))


def test_each_fit_comes_back_field_for_field():
    model = svmopt.SVC(backend="cvxopt").fit(X, np.arange(len(X)) % 3)
    assert pickle.loads(pickle.dumps(model)).model_.fits == model.model_.fits


def test_a_marked_function_keeps_what_it_accepts():
    backend = svmopt.backend(users_code.projected, accepts=("curvature",))
    assert pickle.loads(pickle.dumps(svmopt.SVC(backend=backend))).backend.accepts == ("curvature",)


def test_every_former_name_stands_for_something():
    for module, names in FORMER_MODULES.items():
        for name in names:
            assert callable(pickle.loads(f"c{module}\n{name}\n.".encode()))


def test_a_copy_keeps_a_marked_function_as_it_is():
    estimator = svmopt.SVC(backend=svmopt.backend(lambda qp: qp.q))
    assert copy.copy(estimator).backend is copy.deepcopy(estimator).backend is estimator.backend


@pytest.mark.parametrize(
    "make",
    [
        svmopt.SVC,
        lambda: svmopt.solve(svmopt.classification(X, TWO)),
        lambda: svmopt.Scaling(np.zeros(3), np.ones(3)),
    ],
)
def test_a_newer_pickle_is_refused(make):
    pickled = pickle.dumps(make(), 5)
    version = b"_svmopt_version\x94K"
    newer = pickled.replace(version + b"\x03", version + b"\x04")
    with pytest.raises(svmopt.InputError, match=r"pickle has model format 4.*upgrade svmopt"):
        pickle.loads(newer)
