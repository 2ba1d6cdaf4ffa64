"""`svmopt compile` leaves common calls nothing to compile, and says when it cannot."""

import errno
import functools
import itertools
from pathlib import Path

import numba
import numpy as np
import pytest
import scipy.sparse as sp

import svmopt
from svmopt.arrays import compile_cache
from svmopt.arrays.jit import jit
from svmopt.cli import warm_up
from tests import commands
from tests.processes import output_of

run = commands.run

ESTIMATORS = (
    svmopt.SVC(),
    svmopt.SVC(kernel="poly", class_weight="balanced"),
    svmopt.SVC(kernel="linear", C=0.1),
    svmopt.NuSVC(nu=0.3),
    svmopt.SVR(),
    svmopt.OneClassSVM(),
    svmopt.LinearSVC(),
    svmopt.LinearSVC(loss="hinge", C=0.1),
    svmopt.LinearSVC(penalty="l1", C=0.1),
    svmopt.LinearSVR(C=0.1),
)


def long_indices(X):
    X = sp.csr_array(X)
    X.indices = X.indices.astype(np.int64)
    X.indptr = X.indptr.astype(np.int64)
    return X


def common_calls():
    """On data that the command's own jobs have not seen."""
    generator = np.random.default_rng(7)
    layouts = np.asfortranarray, np.float32, sp.csc_matrix, long_indices
    for (n, d), layout in itertools.product([(90, 30), (1100, 160)], layouts):
        X = generator.standard_normal((n, d))
        if layout in layouts[2:]:
            X *= generator.random((n, d)) < 0.05
        scores = X @ generator.standard_normal((d, 4))
        for estimator, classes in itertools.product(ESTIMATORS, (2, 4)):
            estimator.fit(layout(X), scores[:, :classes].argmax(axis=1)).predict(layout(X[:3]))


# Each loop that a process loads or compiles is counted, so the state of the disk is no matter.
_COUNT = """
import warnings
from svmopt.arrays.numba_internals.loops import _Cache
from svmopt.cli.warm_up import JOBS
from tests.test_compile_command import common_calls

for job in JOBS:
    job.run()
load = _Cache.load_overload
_Cache.load_overload = lambda cache, *more: print(cache._function, more[0]) or load(cache, *more)
warnings.simplefilter("ignore")
common_calls()
"""


def test_after_the_commands_jobs_common_calls_need_no_other_loop():
    assert output_of(_COUNT) == ""


@pytest.fixture
def choose(monkeypatch):
    def choose(folder):
        monkeypatch.setenv("NUMBA_CACHE_DIR", str(folder))
        numba.core.config.reload_config()

    yield choose
    monkeypatch.undo()
    numba.core.config.reload_config()


def double(x):
    return 2 * x


def compile_one(_, disk_is_full=False):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    if disk_is_full:
        Path.write_bytes = refuse  # in a worker
    jit(double)(1)


def only_job(monkeypatch, calls):
    monkeypatch.setattr(warm_up, "JOBS", [warm_up.Job(calls, ((6, 2),), sparse=False)] * 20)
    monkeypatch.setattr("loky.cpu_count", lambda: 1)


def test_the_workers_fill_the_folder_that_the_command_names(run, choose, tmp_path, monkeypatch):
    choose(tmp_path)
    only_job(monkeypatch, compile_one)
    out, _ = run("compile")
    (entry,) = tmp_path.rglob("*.nbc")
    assert out.startswith(f"cache    {entry.parent}\nfilled   in ")
    loop = jit(double)
    assert (loop(1), len(loop.stats.cache_hits)) == (2, 1)


def test_a_full_disk_is_an_error(run, choose, tmp_path, monkeypatch):
    choose(tmp_path)
    only_job(monkeypatch, functools.partial(compile_one, disk_is_full=True))
    out, err = run("compile", fails=True)
    assert err == f"svmopt: error: {out.split()[1]}: No space left on device\n"


def test_a_folder_that_cannot_be_written_is_an_error(run, choose, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    choose(tmp_path / "file")
    assert "file, which NUMBA_CACHE_DIR names" in run("compile", fails=True)[1]
    choose("")
    monkeypatch.setattr(compile_cache, "_is_writable", lambda _: False)
    assert "set NUMBA_CACHE_DIR to another folder" in run("compile", fails=True)[1]
