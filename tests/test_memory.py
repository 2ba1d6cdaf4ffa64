"""The memory guard: a container's limit, jobs refused before they begin, failed allocations."""

import sys
import time

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import svm

import svmopt
from svmopt.arrays import memory
from svmopt.kernels.gram import Gram
from svmopt.study.processes.timing import Worker
from svmopt.training import jobs
from tests.known import clouds
from tests.processes import output_of

MIB = 2**20
X, y = clouds()


@pytest.fixture
def groups(tmp_path, monkeypatch):
    """Lay out mock control groups: the process's line, and each folder's limit in MiB."""
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)

    def lay_out(line, limits):
        (tmp_path / "cgroup").write_text(f"7:cpu,cpuacct:/elsewhere\n{line}\n")
        first = ":memory:" in line
        for name, limit in limits.items():
            folder = tmp_path / name
            folder.mkdir(parents=True, exist_ok=True)
            most, used = ("limit_in_bytes", "usage_in_bytes") if first else ("max", "current")
            (folder / f"memory.{most}").write_text(f"{limit * MIB if limit else 'max'}\n")
            (folder / f"memory.{used}").write_text(f"{100 * MIB}\n")  # 40 of it page cache
            sizes = {"anon": 60, "active_file": 10, "inactive_file": 30}
            lines = (f"{'total_' * first}{kind} {size * MIB}\n" for kind, size in sizes.items())
            (folder / "memory.stat").write_text("".join(lines))

    return lay_out


@pytest.mark.parametrize(
    ("line", "limits"),
    [
        ("0::/", {"": 200}),
        ("0::/batch/job:7/step", {"batch": 900, "batch/job:7": 200, "batch/job:7/step": None}),
        ("4:memory:/docker/abc", {"memory": 200}),  # the container's own group is the root
        ("4:memory:/job", {"memory": 2**43 - 1, "memory/job": 200, "memory/other": 70}),
    ],
)
def test_free_memory_is_what_the_tightest_group_has_left(groups, line, limits):
    groups(line, limits)
    assert memory.free_memory() == 140 * MIB


def test_without_groups_the_machines_memory_counts(groups):
    assert memory.free_memory() > 200 * MIB


def test_a_matrix_that_fits_the_machine_but_not_the_container_is_refused(groups):
    groups("0::/", {"": 200})
    with pytest.raises(svmopt.TooLargeError, match=r"0\.1 GiB is free"):
        svmopt.to_qp(svmopt.classification(*clouds(5000), kernel="rbf"))


def test_a_matrix_that_would_only_save_time_is_done_without(groups, monkeypatch):
    groups("0::/", {"": 61})  # 1 MiB is free, and K would take 1.2
    monkeypatch.setattr(memory, "_SMALL", 0)
    rows, labels = clouds(400)
    solutions = svmopt.path(svmopt.classification(rows, labels, kernel="rbf"), [1, 2], "libsvm")
    assert [solution.status for solution in solutions] == ["optimal"] * 2
    assert (
        svmopt.SVCCV(Cs=[1, 2], gammas=[0.5], cv=10, backend="libsvm").fit(rows, labels).gap_
        <= 1e-6
    )


def test_a_study_keeps_its_worker_within_the_container(groups):
    groups("0::/", {"": 160})
    with Worker() as worker:
        timing = worker.time(lambda: (np.ones(150 * MIB, "u1"), time.sleep(60)), cap=30)
    assert (timing.status, "90 MiB" in timing.message) == ("out_of_memory", True)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces ulimit -v")
def test_a_limit_on_address_space_counts():
    code = (
        "import psutil, resource; from svmopt.arrays.memory import free_memory; "
        "most = psutil.Process().memory_info().vms + 2**27; "
        "resource.setrlimit(resource.RLIMIT_AS, (most, most)); print(free_memory())"
    )
    assert 100 * MIB < int(output_of(code)) <= 128 * MIB


@pytest.fixture
def no_work(monkeypatch):
    """Fail at any solve, or any kernel matrix."""
    monkeypatch.setattr(jobs, "solve", lambda *_, **__: pytest.fail("a pair was solved"))
    monkeypatch.setattr(Gram, "block", lambda *_, **__: pytest.fail("K was computed"))


@pytest.mark.parametrize(
    "estimator",
    [svmopt.SVC(), svmopt.NuSVC(), svmopt.SVCCV(cv=[(np.arange(2000), np.arange(9))])],
)
def test_too_many_pairs_of_classes_are_refused_before_any_work(groups, no_work, estimator):
    groups("0::/", {"": 400})
    with pytest.raises(svmopt.TooLargeError, match=r"1,000 classes.*499,500 pairs.*regression"):
        estimator.fit(clouds(2000)[0], np.arange(2000) // 2)


def test_each_C_of_a_search_counts_towards_the_room_for_pairs(groups, no_work):
    groups("0::/", {"": 400})
    search = svmopt.SVCCV(Cs=np.arange(1, 21), cv=[(np.arange(600), np.arange(9))], cache_size=1)
    with pytest.raises(svmopt.TooLargeError, match="300 classes"):
        search.fit(clouds(600)[0], np.arange(600) // 2)


def test_classes_without_weight_make_no_pairs(groups):
    groups("0::/", {"": 400})
    labels = np.arange(2000) // 2
    assert len(svmopt.SVC().fit(clouds(2000)[0], labels, labels < 3).classes_) == 3


@pytest.mark.parametrize(
    ("sizes", "options"), [([20, 20, 36, 4], {}), ([20] * 4, {"class_weight": {2: 3, 3: 1 / 3}})]
)
def test_a_nu_that_the_last_pair_cannot_have_is_refused_before_any_work(no_work, sizes, options):
    labels = np.repeat(np.arange(4), sizes)
    with pytest.raises(svmopt.InputError, match=r"at most 0\.2, .*classes 2 and 3"):
        svmopt.NuSVC(nu=0.25, **options).fit(clouds(80)[0], labels)


def test_the_largest_nu_of_the_most_uneven_pair_is_taken():
    labels = np.repeat(np.arange(3), [20, 36, 4])
    rows = clouds(60)[0] + 5 * labels[:, None]
    assert svmopt.NuSVC(nu=0.2).fit(rows, labels).gap_ <= 1e-6


def exhaust(*_, **__):
    return np.empty(2**58, "u1")


class Endless:
    """Data that no memory can hold once it is made an array."""

    __array__ = exhaust


@pytest.mark.parametrize(
    "call",
    [
        lambda: svmopt.classification(Endless(), y),
        lambda: svmopt.regression(Endless(), y),
        lambda: svmopt.one_class(Endless()),
        lambda: svmopt.nu_classification(Endless(), y),
        lambda: svmopt.nu_regression(Endless(), y),
        lambda: svmopt.solve(svmopt.classification(X, y), callback=exhaust),
        lambda: svmopt.solve(svmopt.classification(X, y)).predict(Endless()),
        lambda: svmopt.certify(svmopt.classification(X, y), alpha=Endless()),
        lambda: svmopt.audit(svm.SVC().fit(X, y), Endless(), y),
        lambda: svmopt.SVC().fit(Endless(), y),
        lambda: svmopt.SVC(kernel=exhaust).fit(sp.csr_array(X), y),
        lambda: svmopt.SVCCV(kernel=exhaust).fit(X, y),
        lambda: svmopt.distributed.solve(da.from_array(X), y, callback=exhaust),
    ],
)
def test_a_failed_allocation_is_too_large(call):
    with pytest.raises(svmopt.TooLargeError, match="out of memory") as caught:
        call()
    assert isinstance(caught.value, MemoryError)


@pytest.mark.parametrize("backend", ["cvxpy", "qpsolvers"])
def test_a_failed_allocation_inside_a_solver_is_too_large(monkeypatch, backend):
    chain = "cvxpy.reductions.solvers.solving_chain.SolvingChain"
    monkeypatch.setattr(f"{chain}.solve_via_data", exhaust)
    monkeypatch.setattr("qpsolvers.solve_problem", exhaust)
    with pytest.raises(svmopt.TooLargeError, match="out of memory"):
        svmopt.solve(svmopt.classification(X, y), backend)
