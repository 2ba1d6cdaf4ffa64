"""Kernel fits that take seconds or minutes: estimator against estimator, each at its defaults."""

import argparse
import importlib
import importlib.util
import math
import timeit
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from benchmarks import data
from benchmarks.cases import QUICK_ROWS, selected
from benchmarks.linear_svc import fashion, summary
from benchmarks.race import repeated
from benchmarks.tables import mebibytes, outcome, print_table, progress, seconds, shape
from svmopt.model.reduction import by_output
from svmopt.study.processes.payload import Payload

PEERS = {"oneDAL": "sklearnex.svm", "LIBSVM": "sklearn.svm"}
PEER_CACHE = 4000  # MB
CAP = 600  # seconds
WARM_UP_ROWS = 2500  # for a peer, whose code is the same for any number
RATE_ORDER = 2048  # of the matrices whose product gives the machine's rate

Prepare = Callable[[Any, Any], data.Data]


def _rows(rows: slice) -> Prepare:
    return lambda X, y: (X[rows], y[rows])


def _dense(X: Any, y: Any) -> data.Data:
    return np.ascontiguousarray(data.densified(X)), y


def _scaled(X: Any, y: Any) -> data.Data:
    return data.standardised(X), y


def _scaled_target(X: Any, y: Any) -> data.Data:
    return data.standardised(X), data.standardised(y)


def _parity(X: Any, y: Any) -> data.Data:
    return X, data.two_classes(y)


def _against_rest(label: int) -> Prepare:
    return lambda X, y: (X, y == label)


def _pooled(X: Any, y: Any) -> data.Data:
    """Images of 28 × 28 pixels at half the resolution."""
    return X.reshape(-1, 14, 2, 14, 2).mean(axis=(2, 4)).reshape(len(y), -1), y


class Job(NamedTuple):
    """An estimator with its options, and its rows: a set, after some steps."""

    source: str
    steps: tuple[Prepare, ...]
    estimator: str
    options: dict[str, Any]


def _job(source: str, *steps: Prepare, estimator: str = "SVC", **options: Any) -> Job:
    return Job(source, steps, estimator, options)


GENERATED = {
    "clusters": lambda: data.clusters(20_000, 16, spread=1.2),
    "surface": lambda: data.surface(15_000, 12),
}
TABLES = {
    "Jobs that the solver was tuned on": {
        "Fashion-MNIST": _job("fashion", C=10),
        "Fashion-MNIST, shirts": _job("fashion", _rows(np.s_[:20_000]), _against_rest(6), C=10),
        "clusters": _job("clusters", _scaled, C=1000, gamma=0.05),
        "cpusmall": _job("cpusmall", _scaled_target, estimator="SVR", C=100),
        "a third of cadata": _job(
            "cadata", _rows(np.s_[::3]), _scaled_target, estimator="SVR", C=100, gamma=0.5
        ),
        "a9a": _job("a9a", _rows(np.s_[:12_000]), _dense, C=100, gamma=0.02),
        "ijcnn1": _job("ijcnn1", _rows(np.s_[:25_000]), C=1000, gamma=0.5),
        "news20": _job("news20", _rows(np.s_[:15_000]), C=10),
    },
    "Jobs that were kept out of the tuning": {
        "Fashion-MNIST, odd classes": _job("fashion", _rows(np.s_[-25_000:]), _parity),
        "Fashion-MNIST, pooled": _job("fashion", _rows(np.s_[-40_000:]), _pooled, C=100),
        "usps_zip, regression": _job("usps_zip", estimator="SVR", C=10),
        "cadata": _job("cadata", _scaled_target, estimator="SVR", C=30),
        "abalone": _job("abalone", _scaled_target, estimator="SVR", C=1000, gamma=0.3),
        "surface": _job("surface", estimator="SVR", C=10),
        "w8a": _job("w8a", _dense, C=100),
        "a9a, nu": _job("a9a", _rows(np.s_[-15_000:]), _dense, estimator="NuSVC", nu=0.3),
    },
}


def rows_of(job: Job, args: argparse.Namespace) -> data.Data | None:
    """None if the options do not say where the job's set is."""
    if job.source == "fashion":
        found = args.fashion and fashion(args.fashion)
    else:
        made = GENERATED.get(job.source)
        found = data.load(job.source, args.data) if made is None else made()
    if found is None:
        return None
    for step in job.steps:
        found = step(*found)
    return data.sample(*found, QUICK_ROWS if args.quick else None)


class Fitted(NamedTuple):
    """What comes back of a fit."""

    gap: float
    values: int  # of the kernel, that no solver avoids: each output's rows times its support


def _fit(module: str, estimator: str, options: dict[str, Any], X: Any, y: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):  # the table shows a fit that stopped short
        fitted = getattr(importlib.import_module(module), estimator)(**options).fit(X, y)
    if module == PEERS["oneDAL"] and not hasattr(fitted, "_onedal_estimator"):
        raise RuntimeError("scikit-learn-intelex fell back to LIBSVM")
    return Fitted(fitted.gap_, _unavoidable(fitted, y)) if module == "svmopt" else None


def _warm_up(module: str, estimator: str, options: dict[str, Any], X: Any, y: Any) -> None:
    _fit(module, estimator, options, *data.sample(X, y, WARM_UP_ROWS))


def _unavoidable(fitted: Any, y: Any) -> int:
    if len(fitted.n_support_) <= 2:
        return len(y) * len(fitted.support_)
    sizes = np.unique(y, return_counts=True)[1]
    first, second = np.triu_indices(len(sizes), 1)
    coef = by_output(data.densified(fitted.dual_coef_), fitted.n_support_, len(first))
    return int((coef != 0).sum(axis=0) @ (sizes[first] + sizes[second]))


def _rate() -> float:
    """The float32 operations that a matrix product does in a second."""
    A = np.ones((RATE_ORDER, RATE_ORDER), np.float32)
    B = A.copy()
    return 2 * RATE_ORDER**3 / min(timeit.repeat(lambda: A @ B, number=1, repeat=3))


def _race(args: argparse.Namespace, job: Job, X: Any, y: Any, rate: float) -> dict[str, Any]:
    """Each peer is stopped at the time of the best one before it."""
    rows = Payload.of(X), Payload.of(y)

    def timed(side: str, module: str, cap: float, **more: Any) -> Any:
        arguments = module, job.estimator, job.options | more, *rows
        setup = _fit if module == "svmopt" else _warm_up
        return repeated(args, side, _fit, *arguments, cap=cap, warmup=False, setup=setup)

    ours = timed("svmopt", "svmopt", CAP)
    row = {"shape": shape(X), "svmopt": outcome(ours), "fastest peer": "none"}
    best = math.inf
    for name, module in PEERS.items():
        if importlib.util.find_spec(module.partition(".")[0]) is None:
            continue
        theirs = timed("peers", module, min(best, CAP), cache_size=PEER_CACHE)
        if theirs.ok and theirs.best < best:
            best = theirs.best
            row["fastest peer"] = f"{name} {seconds(best)}"
            memory = mebibytes(theirs.added_memory)
    if ours.ok and best < math.inf:
        entries = X.nnz if hasattr(X, "nnz") else X.size
        row["faster by"] = best / ours.best
        row["floor"] = seconds(ours.value.values * 2 * entries / len(y) / rate)
        row["gap"] = f"{ours.value.gap:.0e}"
        row["svmopt's memory"] = mebibytes(ours.added_memory)
        row["peer's memory"] = memory
    return row


def _table(args: argparse.Namespace, title: str, rate: float) -> Iterator[dict[str, Any]]:
    for name, job in TABLES[title].items():
        found = rows_of(job, args) if selected(args, name, title) else None
        if found is not None:
            progress(name)
            options = ", ".join(f"{key}={value}" for key, value in job.options.items())
            named = {"case": name, "fit": f"`{job.estimator}({options})`"}
            yield named | _race(args, job, *found, rate)


def run(args: argparse.Namespace) -> None:
    """Print both tables; `--data` and `--fashion` add the real sets."""
    rate = _rate()
    print(f"A float32 matrix product runs at {rate / 1e9:.0f} GFLOP/s.\n")
    for title in TABLES:
        rows = list(_table(args, title, rate))
        print_table(title, rows, summary(rows).capitalize())
