"""`grid` and `sweep`: test sets, samples of the rows, arrays that are no axes, and labels."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import svmopt
from svmopt import InputError
from svmopt.study.stating.entrants import entrants

y = np.repeat(["a", "b"], [30, 10])  # sorted, so that the first rows are of one class
X = np.random.default_rng(0).standard_normal((40, 3)) + (y == "b")[:, None]
NUMBERED = np.column_stack([np.arange(40.0), X])
PER_ROW = np.linspace(0.5, 1.5, 40)
MONOTONE = np.eye(3), np.zeros(3)


def rows_of(problem):
    """The numbers of the rows of `NUMBERED` that a problem without an intercept has."""
    return problem.data.gram.rows.matrix[:, 0].astype(int)


def objective(problem):
    return svmopt.solve(problem, tol=1e-9).objective


def test_samples_are_nested_and_have_each_class_in_proportion():
    problems = svmopt.grid({"d": (NUMBERED, y)}, n_rows=[2, 8, 20, 40, 99, None], intercept="none")
    assert list(problems) == ["d, n_rows=2", "d, n_rows=8", "d, n_rows=20", "d, n_rows=40"]
    two, eight, twenty, whole = map(rows_of, problems.values())
    assert set(two) < set(eight) < set(twenty) < set(whole)
    assert [np.count_nonzero(y[rows] == "b") for rows in (two, eight, twenty)] == [1, 2, 5]
    assert problems["d, n_rows=8"].origin.parameters == {"n_rows": 8, "intercept": "none"}


@pytest.mark.parametrize("held", [np.asarray, np.ndarray.tolist, sp.coo_array, pd.DataFrame])
def test_a_sample_takes_the_same_rows_of_every_array(held):
    rows = rows_of(svmopt.grid({"d": (NUMBERED, y)}, n_rows=20, intercept="none")["d"])
    each = {"sample_weight": PER_ROW[::-1], "margin": PER_ROW}
    labels = pd.Series(y, index=np.arange(40)[::-1])
    [problem] = svmopt.grid({"d": (held(X), labels)}, n_rows=20, **each).values()
    alone = svmopt.classification(X[rows], y[rows], **{k: v[rows] for k, v in each.items()})
    assert objective(problem) == pytest.approx(objective(alone), rel=1e-8)


def test_a_sample_of_kernel_values_loses_columns_too_and_so_does_its_test_set():
    kernel = {"d": (X @ X.T, y, X[25:] @ X.T, y[25:])}
    [stored] = svmopt.grid(kernel, n_rows=20, kernel="precomputed").values()
    [linear] = svmopt.grid({"d": (X, y)}, n_rows=20).values()
    scores = svmopt.solve(stored, tol=1e-10).decision_function(stored.origin.test[0])
    expected = svmopt.solve(linear, tol=1e-10).decision_function(X[25:])
    np.testing.assert_allclose(scores, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("parameters", "names"),
    [
        ({"epsilon": PER_ROW}, ["d"]),
        ({"epsilon": PER_ROW.tolist()}, ["d"]),
        ({"epsilon": np.array([0.1, 0.2])}, ["d, epsilon=0.1", "d, epsilon=0.2"]),
        ({"epsilon": [0.1, PER_ROW]}, ["d, epsilon=0.1", "d, epsilon=#2"]),
        ({"sample_weight": [None, PER_ROW]}, ["d, sample_weight=None", "d, sample_weight=#2"]),
        ({"constraints": MONOTONE}, ["d"]),
        ({"constraints": [[[1, 0, 0], [0, 1, 0]], [0, 0]]}, ["d"]),
        ({"constraints": (np.eye(3), 0)}, ["d"]),
        ({"constraints": [None, MONOTONE]}, ["d, constraints=None", "d, constraints=#2"]),
        ({"constraints": [MONOTONE, None]}, ["d, constraints=#1", "d, constraints=None"]),
        (
            {"constraints": {"no": None, "yes": MONOTONE}},
            ["d, constraints=no", "d, constraints=yes"],
        ),
    ],
)
def test_an_array_for_the_rows_is_one_value(parameters, names):
    assert list(svmopt.grid({"d": (X, X[:, 0])}, "regression", **parameters)) == names


def test_problems_that_share_their_rows_keep_their_constraints():
    problems = svmopt.grid({"d": (X, y)}, C=[1, 2], constraints=[None, (-np.eye(3), -np.ones(3))])
    held, free = problems["d, C=2, constraints=#2"], problems["d, C=2, constraints=None"]
    assert held.qp.gram is problems["d, C=1, constraints=#2"].qp.gram
    assert svmopt.solve(held).w.min() >= 1 - 1e-9 > svmopt.solve(free).w.min()


FRAME = pd.DataFrame(X, columns=["u", "v", "w"])


@pytest.mark.parametrize(
    ("arrays", "parameters", "cause"),
    [
        ((X, y, X), {}, r"must be a pair \(X, y\), or"),
        ((X, X, y, y), {}, "not that of train_test_split"),
        ((X, y, X[:, :2], y), {}, "d: in the test set, X has 2 features, but training has 3"),
        ((X, y, X * np.nan, y), {}, "in the test set, X contains NaN"),
        ((X, y, X, y[1:]), {}, "in the test set, y has length 39"),
        ((X, y, X, None), {}, "in the test set, y is missing"),
        ((X, y, X, y == "a"), {}, r"has the label True, but the classes are \['a', 'b'\]"),
        ((FRAME, y, FRAME[["v", "u", "w"]], y), {}, "feature names first differ"),
        ((X, X[:, 0], X, y), {"task": "regression"}, "in the test set, y must be an array of real"),
        ((X, y), {"n_rows": [10, 0]}, "n_rows must be at least 1"),
        ((X, y), {"n_rows": 10.5}, "n_rows must be a whole number"),
        ((X, y), {"margin": np.ones(500)}, "margin has length 500"),
        ((X, y[1:]), {"n_rows": 10}, "y has length 39"),
    ],
)
def test_bad_data_is_refused_by_the_grid(arrays, parameters, cause):
    with pytest.raises(InputError, match=cause):
        svmopt.grid({"d": arrays}, **parameters)


@svmopt.backend(form="primal", accepts="curvature")
def own(qp, step=0.5, rule="fixed", seed=0):
    return qp.q


def test_a_sweep_has_a_backend_for_each_combination():
    swept = svmopt.sweep("osqp:form=dual", rho=np.array([0.1, 1]), scaling=[0, 5], verbose=False)
    assert list(swept)[1] == "osqp:form=dual,rho=0.1,scaling=5,verbose=false"
    assert len(swept) == 4
    assert all(svmopt.backends.resolve(name) == backend for name, backend in swept.items())
    [(name, mine)] = svmopt.sweep(own, step=[2]).items()
    assert (name, mine.form, mine.accepts) == ("own:step=2", "primal", ("curvature",))
    for options, cause in [({"step": []}, "step has no values"), ({"stpe": [1]}, "no option")]:
        with pytest.raises(InputError, match=cause):
            svmopt.sweep(own, **options)


def test_a_sweep_stands_in_a_list_or_under_a_name():
    swept = svmopt.sweep("osqp:form=dual", rho=[1, 2])
    for backends, labels in [
        (["auto", swept], ["auto", *swept]),
        ({"ours": own} | swept, ["ours", *swept]),
        ({"OSQP": swept, "ours": own}, ["OSQP, rho=1", "OSQP, rho=2", "ours"]),
    ]:
        assert [entrant.label for entrant in entrants(backends, ())] == labels


def test_an_option_at_its_default_has_its_value_where_the_family_varies_it():
    backends = [
        own,
        svmopt.sweep(own, step=[2]),
        svmopt.sweep("subgradient", stochastic=[True, False]),
    ]
    assert [(e.fields["family"], e.fields["choices"]) for e in entrants(backends, ())] == [
        ("own", {"form": "primal", "step": 0.5}),
        ("own", {"form": "primal", "step": 2}),
        ("subgradient", {"stochastic": True}),
        ("subgradient", {"stochastic": False}),
    ]
