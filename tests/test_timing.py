"""The worker that times calls, and survives them."""

import math
import os
import sys
import threading
import time

import numpy as np
import psutil
import pytest

from svmopt import InputError
from svmopt.study.processes.payload import Payload
from svmopt.study.processes.timing import Worker


@pytest.fixture(scope="module")
def worker():
    with Worker(threads=1, memory=300) as shared:
        yield shared


def counter():
    calls = []
    return lambda: calls.append(0) or len(calls)


def test_a_warm_up_comes_first_and_every_repeat_is_kept(worker):
    timing = worker.time(counter(), repeats=3, long=math.inf)
    assert (timing.status, timing.values, len(timing.seconds)) == ("ok", (2, 3, 4), 3)
    assert timing.best <= timing.median
    assert worker.time(counter(), repeats=2, warmup=False).values == (1, 2)
    assert worker.time(counter(), repeats=2, long=0).values == (1, 2)
    assert worker.time(counter(), repeats=9, budget=0, long=math.inf).values == (2,)


def test_setup_and_summarize_run_in_the_worker(worker):
    timing = worker.time(sum, [1, 2], setup=lambda terms: terms.append(4), summarize=str)
    assert timing.value == "7"


def test_a_call_is_not_killed_for_time_that_is_excused(worker):
    def certifies():
        from svmopt.solving.excused import TALLY  # the worker's own, not a copy of this one

        with TALLY.pause():
            time.sleep(1.8)

    assert worker.time(certifies, warmup=False, cap=1.3).ok


def test_one_process_serves_many_jobs_and_outlives_exceptions(worker):
    pid = worker.time(os.getpid).value
    failed = worker.time(lambda: 1 / 0)
    assert (failed.status, failed.value, failed.best) == ("error", None, math.inf)
    assert "ZeroDivisionError" in failed.message
    assert worker.time(sys.exit, 3).status == "error"
    assert worker.time(np.empty, 2**58, "u1").status == "out_of_memory"
    assert worker.time(os.getpid).value == pid != os.getpid()


def test_a_job_cannot_spoil_the_data_of_the_next(worker):
    ones = Payload.of(np.ones(10_000))
    assert worker.time(lambda x: x.fill(5) or x.sum(), ones).value == 50_000
    assert worker.time(np.sum, ones).value == 10_000


def test_the_thread_count_binds_blas_and_svmopt(worker):
    from svmopt.arrays.threads import thread_count

    assert worker.time(thread_count).value == 1


def test_memory_is_that_of_the_call_alone(worker):
    def hold(size):
        block = np.ones(size, "u1")
        time.sleep(0.2)
        return int(block[0])

    assert 95e6 < worker.time(hold, 100_000_000).added_memory < 120e6
    assert worker.time(hold, 1).added_memory < 10e6


def test_a_call_that_takes_too_much_memory_is_killed(worker):
    timing = worker.time(lambda: (np.ones(400 * 2**20, "u1"), time.sleep(600)))
    assert (timing.status, "300 MiB" in timing.message) == ("out_of_memory", True)


def test_a_hang_that_holds_the_gil_is_killed(worker):
    pid = worker.time(os.getpid).value
    assert worker.time(sum, range(10**15), cap=0.2).status == "time_limit"
    assert not psutil.pid_exists(pid)


def test_a_crash_is_an_error_and_the_data_is_sent_again(worker):
    ones = Payload.of(np.ones(10_000))
    timing = worker.time(lambda _: os._exit(7), ones)
    assert (timing.status, timing.message) == ("error", "the process exited with code 7")
    assert worker.time(np.sum, ones).value == 10_000


@pytest.mark.skipif(not hasattr(os, "fork"), reason="only a forked child inherits the pipe")
def test_a_crash_is_seen_though_a_child_of_the_worker_lives_on(worker):
    def crash(watched):
        if not os.fork():  # it ends when the worker has been reaped, and so its death seen
            while psutil.pid_exists(watched):
                time.sleep(0.01)
        os._exit(7)

    timing = worker.time(crash, worker.time(os.getpid).value, cap=60)
    assert (timing.status, timing.message) == ("error", "the process exited with code 7")


def test_compiling_does_not_count_towards_the_cap(worker):
    def compile_slowly():
        from numba.core.compiler_lock import global_compiler_lock

        with global_compiler_lock:
            time.sleep(1.5)

    timing = worker.time(compile_slowly, cap=1, warmup=False)
    assert timing.ok
    assert timing.first - timing.best >= 1.5


def test_what_cannot_be_pickled_is_refused(worker):
    with pytest.raises(InputError, match="cannot be sent to a worker"):
        worker.time(id, threading.Lock())
