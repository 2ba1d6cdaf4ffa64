"""Far-apart RBF rows and the sigmoid, against values in `longdouble`."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from svmopt.arrays.rows import Rows
from svmopt.kernels.engines import computed
from svmopt.kernels.formula import Kernel

EPS = np.finfo(float).eps


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("far", [1e3, 1e9])
def test_rbf_keeps_its_digits_in_clusters_that_lie_far_apart(layout, far):
    random = np.random.default_rng(0)
    X = random.standard_normal((300, 5)) * (random.random((300, 5)) < 0.6)
    X[:, 0] += far * random.integers(-1, 2, 300)
    wide = X.astype(np.longdouble)
    expected = np.exp(-np.minimum(0.3 * ((wide[:, None] - wide) ** 2).sum(axis=2), 700))
    engine = computed(Kernel("rbf", gamma=0.3), Rows(layout(X)), Rows(layout(X)))
    rows = random.permutation(300)
    columns = random.permutation(300)[:270]
    expected = expected[np.ix_(rows, columns)].astype(float)
    assert_allclose(engine.block(rows, columns), expected, rtol=0, atol=16 * EPS)
    coef = random.standard_normal(270)
    assert_allclose(engine.product(rows, columns, coef), expected @ coef, rtol=0, atol=1e-13)


def test_the_sigmoid_is_exact_to_rounding_at_every_size():
    sizes = np.r_[0, np.geomspace(1e-40, 1e40, 500), np.linspace(0, 20, 20_000)]
    x = np.r_[sizes, -sizes]
    engine = computed(Kernel("sigmoid"), Rows(np.ones((1, 1))), Rows(x[:, None]))
    values = engine.block(np.arange(1), np.arange(len(x)))[0]
    expected = np.tanh(x.astype(np.longdouble))
    assert (abs(values - expected) <= 2.5 * EPS * abs(expected)).all()
    assert abs(values).max() == 1
