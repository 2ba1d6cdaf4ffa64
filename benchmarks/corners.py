"""Settings that are unusual, but easy for scikit-learn: each at the defaults on both sides."""

import argparse
import functools
import pickle
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from sklearn import datasets, svm
from sklearn.metrics.pairwise import rbf_kernel

import svmopt
from benchmarks import data
from benchmarks.cases import QUICK_ROWS, selected
from benchmarks.race import repeated
from benchmarks.tables import mebibytes, outcome, print_table, progress, shortfall_of

_BUDGET = 0.3  # seconds of repeats for one side of a row
_CAP = 6.0  # seconds, for one call
_CLASS_ROWS = 20

Maker = Callable[[], Callable[[], Any]]  # runs off the clock, and returns the call to time
Rows = Callable[[], data.Data]


class Corner(NamedTuple):
    """One row of the table of times."""

    name: str
    ours: Maker
    theirs: Maker
    peer: str = "scikit-learn"


def _blobs(classes: int, rows: int = _CLASS_ROWS, d: int = 10) -> data.Data:
    X, y = datasets.make_blobs(classes * rows, d, centers=classes, cluster_std=4, random_state=0)
    return X / X.std(), y


def _file(path: Any, rows: int) -> data.Data:
    X, y = data.sample(*data.read(path), rows)
    return data.densified(X), y


def _topics(rows: int) -> data.Data:
    """Sparse documents in 20 classes."""
    X, _ = data.documents(rows, 50_000)
    return X, (X @ data.gaussians(50_000, 20)[0]).argmax(axis=1)


def _fit(library: str, name: str, rows: Rows, **params: Any) -> Callable[[], Any]:
    X, y = rows()
    X = rbf_kernel(X) if params.get("kernel") == "precomputed" else X
    estimator = getattr(svmopt if library == "svmopt" else svm, name)
    return lambda: estimator(**params).fit(X, y)


def _fits(title: str, name: str, rows: Rows, **params: Any) -> Corner:
    sides = (partial(_fit, library, name, rows, **params) for library in ("svmopt", "sklearn"))
    return Corner(title, *sides)


def _fit_in_half_the_time(rows: Rows) -> Callable[[], Any]:
    unlimited = _fit("svmopt", "SVC", rows)
    unlimited()
    began = time.perf_counter()
    unlimited()
    return _fit("svmopt", "SVC", rows, time_limit=(time.perf_counter() - began) / 2)


@functools.lru_cache(maxsize=1)
def _linear_model(library: str, n: int) -> Any:
    estimator = svmopt.SVC(kernel="linear") if library == "svmopt" else svm.LinearSVC()
    return estimator.fit(*_topics(n))


def _predict(library: str, n: int, rows: int) -> Callable[[], Any]:
    return partial(_linear_model(library, n).predict, _topics(n)[0][:rows])


def _many_classes(quick: bool) -> Iterator[Corner]:
    k = 6 if quick else 60
    for title, name, params in (
        ("precomputed", "SVC", {"kernel": "precomputed"}),
        ("sigmoid", "SVC", {"kernel": "sigmoid"}),
        ("a kernel function", "SVC", {"kernel": rbf_kernel}),
        ("NuSVC", "NuSVC", {}),
        ("max_iter never reached", "SVC", {"max_iter": 10**6}),
    ):
        yield _fits(
            f"{k} classes of {_CLASS_ROWS} rows, {title}", name, partial(_blobs, k), **params
        )
    k = 15 if quick else 150
    rows = partial(_blobs, k)
    limited = partial(_fit_in_half_the_time, rows)
    unlimited = partial(_fit, "svmopt", "SVC", rows)
    yield Corner(f"{k} classes, time_limit of half the fit", limited, unlimited, "no limit")


def _real_sets(args: argparse.Namespace) -> Iterator[Corner]:
    paths = data.files(args.data)
    for source, rows, name, params in (
        ("a9a", 3000, "NuSVC", {"nu": 0.1, "gamma": 1e-3}),
        ("svmguide1", 3000, "NuSVC", {"nu": 0.01}),
        ("german.numer", 1000, "NuSVC", {"nu": 0.01}),
        ("svmguide1", 3000, "SVC", {"gamma": 10}),
        ("skin_nonskin", 5000, "SVC", {"gamma": 10}),
        ("cpusmall", 4000, "SVR", {"kernel": "sigmoid"}),
        ("cpusmall", 4000, "OneClassSVM", {"kernel": "sigmoid", "gamma": "auto", "nu": 0.1}),
        ("pendigits", 4000, "SVC", {"kernel": "sigmoid", "gamma": "auto"}),
        ("pendigits", 4000, "NuSVC", {"kernel": "sigmoid", "gamma": "auto"}),
    ):
        if source in paths:
            rows = QUICK_ROWS if args.quick else rows
            words = ", ".join(f"{key}={value}" for key, value in params.items())
            title = f"{source}, {rows:,} rows, {name}({words})"
            yield _fits(title, name, partial(_file, paths[source], rows), **params)


def _predictions(quick: bool) -> Iterator[Corner]:
    n = QUICK_ROWS if quick else 4000
    for rows in (1, n):
        sides = (partial(_predict, library, n, rows) for library in ("svmopt", "sklearn"))
        yield Corner(f"linear, 20 classes, sparse: predict {rows:,}", *sides, "LinearSVC")


_made: list[Callable[[], Any]] = []  # in a worker, the call that is being timed


def _make(maker: Maker) -> None:
    warnings.simplefilter("ignore")  # the table says which of our fits fell short
    _made[:] = [maker()]


def _call(_: Maker) -> Any:
    return _made[0]()


def _row(args: argparse.Namespace, corner: Corner) -> dict[str, Any]:
    progress(corner.name)
    options = {"setup": _make, "summarize": shortfall_of, "budget": _BUDGET, "long": _BUDGET}
    ours, theirs = (
        repeated(args, "svmopt", _call, maker, cap=min(args.cap, _CAP), **options)
        for maker in (corner.ours, corner.theirs)
    )
    return {
        "case": corner.name,
        "svmopt": outcome(ours) + (f" ({ours.value})" if ours.value else ""),
        "against": corner.peer,
        "its time": outcome(theirs),
        "faster by": theirs.best / ours.best if ours.ok and theirs.ok else "",
    }


def _pickled_bytes(library: str, quick: bool) -> int:
    rows = partial(_blobs, 10 if quick else 300, 5, 100)
    return len(pickle.dumps(_fit(library, "SVC", rows, kernel="linear")()))


def _peak_bytes(library: str, quick: bool) -> int:
    rows = partial(data.clusters, QUICK_ROWS if quick else 5000, 10)
    fit = _fit(library, "SVC", rows, kernel=rbf_kernel, cache_size=10)
    _fit(library, "SVC", partial(data.clusters, 1500, 10), kernel=rbf_kernel, cache_size=1)()
    tracemalloc.start()
    try:
        fit()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _sizes(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    for name, measure in (
        ("a linear model of 300 classes, pickled", _pickled_bytes),
        ("a kernel function on 5,000 rows, cache_size=10: peak memory", _peak_bytes),
    ):
        if selected(args, name):
            progress(name)
            ours, theirs = (measure(library, args.quick) for library in ("svmopt", "sklearn"))
            sizes = {"svmopt": mebibytes(ours), "scikit-learn": mebibytes(theirs)}
            yield {"case": name, **sizes, "smaller by": theirs / ours}


def run(args: argparse.Namespace) -> None:
    """`--cases` takes a part of a row's name, such as "classes" or "sigmoid"."""
    corners = *_many_classes(args.quick), *_real_sets(args), *_predictions(args.quick)
    print_table(
        "Times",
        [_row(args, corner) for corner in corners if selected(args, corner.name)],
        "Real sets are unscaled. Without `--data` their rows are left out.",
    )
    print_table("Sizes", _sizes(args), "Peak memory is that of Python's and NumPy's allocations.")
