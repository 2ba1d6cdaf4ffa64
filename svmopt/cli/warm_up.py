"""Small jobs that between them call every common loop, with each type of argument that it gets.

Which loops a fit reaches depends on the loss, and on X's layout and shape. The width of its indices
makes no difference, and its float type only to the linear estimators: all else converts them.
"""

import itertools
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

import svmopt
from svmopt.backends import TABLE
from svmopt.backends.native.growing_factor import GrowingFactor
from svmopt.kernels.cache import cached

_SMALL = 60, 4  # rows and features; solved whole
_TALL = 1500, 8  # solved by working sets, and at first in float32
_BROAD = 1000, 200  # the Hessian is in float32
_WIDE = 500, 1500  # there is no Hessian
_LONG = 60, 250  # float32 inner products are summed in stretches
_SPARSE_WIDTH = 100  # at least, and
_ENTRIES = 5  # about so many in a row; denser rows would be made dense
_FAR_GAMMA = 1e6  # at which the rows are as far apart as unscaled ones can be
_ROUNDING = 1e-14  # by which a user's kernel matrix may lack symmetry
_STEPS = 3  # of a backend that is called by name; by then it has used its loops


class _Sample(NamedTuple):
    """Rows, with a target of each kind."""

    X: Any
    two: Any  # classes
    three: Any
    real: Any


def _sample(shape: tuple[int, int], sparse: bool) -> _Sample:
    generator = np.random.default_rng(0)
    n, d = shape
    if sparse:
        d = max(d, _SPARSE_WIDTH)
        X = sp.random_array((n, d), density=_ENTRIES / d, format="csr", rng=generator)
    else:
        X = generator.standard_normal(shape) / np.sqrt(d)
    real = X @ generator.standard_normal(d) + generator.random(n)
    ranks = real.argsort().argsort()
    return _Sample(X, 2 * ranks // n, 3 * ranks // n, real)


def _fit(estimator: Any, X: Any, y: Any) -> None:
    estimator.fit(X, y).predict(X)
    if hasattr(estimator, "predict_proba"):
        estimator.predict_proba(X)


def _kernel_classifiers(sample: _Sample) -> None:
    for y in (sample.three, sample.two):
        _fit(svmopt.SVC(probability=True), sample.X, y)
        _fit(svmopt.SVC(kernel="linear"), sample.X, y)
        _fit(svmopt.NuSVC(), sample.X, y)
        _fit(svmopt.SVCCV(Cs=(0.1, 1), cv=2), sample.X, y)


def _other_kernels(sample: _Sample) -> None:
    for y, kernel in itertools.product((sample.three, sample.two), ("poly", "sigmoid")):
        _fit(svmopt.SVC(kernel=kernel), sample.X, y)
    _fit(svmopt.NuSVC(kernel="sigmoid"), sample.X, sample.two)
    _fit(svmopt.SVC(gamma=_FAR_GAMMA), sample.X, sample.two)


def _kernel_regressors(sample: _Sample) -> None:
    for estimator in (svmopt.SVR(), svmopt.NuSVR(), svmopt.OneClassSVM()):
        _fit(estimator, sample.X, sample.real)
    svmopt.solve(svmopt.classification(sample.X, sample.two, kernel="rbf", loss="squared_hinge"))


def _precomputed(sample: _Sample) -> None:
    K = sp.csr_array(sample.X @ sample.X.T).toarray()
    K[0, 1] += _ROUNDING
    for y in (sample.three, sample.two):
        _fit(svmopt.SVC(kernel="precomputed", C=0.1), K, y)


def _heavy_steps(sample: _Sample) -> None:
    """These are called directly, since only a long fit would reach them."""
    problem: Any = svmopt.classification(sample.X, sample.two, kernel="rbf")
    engine = cached(problem.qp.gram, memory=1).engine
    stored = problem.qp.gram.stored().engine
    rows = np.arange(len(sample.two))
    for dtype in (np.float32, np.float64):
        engine.product(rows, rows[:2], np.ones(2), dtype)
        for each in (engine, stored, problem.qp.gram.engine):
            each.block(rows, rows, dtype)
        factor = GrowingFactor(dtype)
        for size in (0, 2):
            factor.append(np.zeros((2, size), dtype), np.eye(2, dtype=dtype))


def _linear(sample: _Sample) -> None:
    for y, loss in itertools.product((sample.three, sample.two), ("squared_hinge", "hinge")):
        _fit(svmopt.LinearSVC(loss=loss), sample.X, y)
    for loss in ("epsilon_insensitive", "squared_epsilon_insensitive"):
        _fit(svmopt.LinearSVR(loss=loss), sample.X, sample.real)


def _linear_in_float32(sample: _Sample) -> None:
    single = sample._replace(X=sample.X.astype(np.float32))
    _linear(single)
    _fit(svmopt.LinearSVC("l1"), single.X, single.two)


def _lasso(sample: _Sample) -> None:
    _fit(svmopt.LinearSVC("l1"), sample.X, sample.two)
    svmopt.solve(svmopt.classification(sample.X, sample.two, l1_ratio=0.5))


def _crammer_singer(sample: _Sample) -> None:
    for C in (0.1, 100):
        _fit(svmopt.LinearSVC(multi_class="crammer_singer", C=C), sample.X, sample.three)


def _backends(sample: _Sample) -> None:
    native = [name for name, (module, _) in TABLE.items() if module.startswith("native.")]
    for name, loss in itertools.product(native, ("hinge", "squared_hinge")):
        svmopt.solve(svmopt.classification(sample.X, sample.two, loss=loss), name, max_iter=_STEPS)


def _variants(sample: _Sample) -> None:
    d = sample.X.shape[1]
    orders = sp.eye_array(d - 1, d) - sp.eye_array(d - 1, d, k=1)
    for A in (-sp.eye_array(d), sp.vstack([orders, np.ones((1, d))])):
        for name, loss in itertools.product(("newton", "coordinate"), ("hinge", "squared_hinge")):
            problem = svmopt.classification(sample.X, sample.two, loss=loss, constraints=(A, 0))
            svmopt.solve(problem, name, max_iter=_STEPS)


def _projection(sample: _Sample) -> None:
    svmopt.to_qp(svmopt.classification(sample.X, sample.two)).project(np.zeros(len(sample.two)))


def _reader(_: _Sample) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows")
        path.write_text("1 1:0.5\n")
        svmopt.read_data(path)


class Job(NamedTuple):
    """Some calls, on samples of one layout."""

    calls: Callable[[_Sample], None]
    shapes: tuple[tuple[int, int], ...]
    sparse: bool

    def run(self) -> None:
        """Make the calls. How well the models come out is no matter."""
        with warnings.catch_warnings(action="ignore"):
            for shape in self.shapes:
                self.calls(_sample(shape, self.sparse))


_SHAPES = {
    _kernel_classifiers: (_SMALL, _TALL),
    _linear: (_SMALL, _TALL, _BROAD, _WIDE),
    _lasso: (_SMALL, _TALL, _BROAD, _WIDE),
    _crammer_singer: (_SMALL, _BROAD),
    _backends: (_SMALL, _TALL),
    _kernel_regressors: (_SMALL, _TALL),
    _precomputed: (_SMALL, _TALL),
    _linear_in_float32: (_SMALL, _TALL, _BROAD, _WIDE),
    _other_kernels: (_SMALL, _TALL),
    _heavy_steps: (_SMALL, _LONG),
    _variants: (_SMALL, _LONG),
    _projection: (_SMALL,),
    _reader: (_SMALL,),
}
# Neighbours in this list share few loops, so that workers seldom wait for each other.
JOBS = [Job(*each, sparse) for sparse in (False, True) for each in _SHAPES.items()]
