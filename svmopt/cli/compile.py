"""Compile svmopt's loops now, so that first calls are quick: in a container image, for example."""

import argparse
import os
import signal
import time
from pathlib import Path
from typing import Any

from svmopt.errors import UnavailableError

_MOST_WORKERS = 8  # each holds some 400 MB, and more would only wait for the same loops


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The command has no options: the cache's place must be in the environment of later calls."""
    parser.epilog = "NUMBA_CACHE_DIR chooses the folder, for this command and for later calls."


def run(args: argparse.Namespace) -> int:
    """Run the jobs of `warm_up` on all cores, and say where their code is."""
    import loky

    from svmopt.cli.warm_up import JOBS

    start = time.perf_counter()
    folder = _folder()
    workers = min(loky.cpu_count(), _MOST_WORKERS)
    print(f"cache    {folder}", flush=True)
    pool = loky.ProcessPoolExecutor(workers, initializer=_begin, env={"OMP_NUM_THREADS": "1"})
    try:
        # Not `map`: on an error it cancels the rest, which loky's shutdown then trips over.
        for future in loky.as_completed([pool.submit(_compile, job) for job in JOBS]):
            future.result()
    except BaseException:
        pool.shutdown(kill_workers=True)
        raise
    pool.shutdown()
    print(f"filled   in {time.perf_counter() - start:.1f} s")
    return 0


def _folder() -> Path:
    """Where the code will go. Unlike a fit, the command does not make do with a second choice."""
    from svmopt.arrays.numba_internals import cache_folders

    searched, writable = cache_folders()
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    if chosen and writable != searched[0]:
        raise UnavailableError(f"cannot write to {chosen}, which NUMBA_CACHE_DIR names")
    if writable is None:
        tried = " or ".join(map(str, searched))
        raise UnavailableError(f"cannot write to {tried}; set NUMBA_CACHE_DIR to another folder")
    return writable


def _begin() -> None:
    """Leave Ctrl-C and the terminal to the command's own process."""
    from svmopt.arrays import compile_cache

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    compile_cache.announced.set()


def _compile(job: Any) -> None:
    from svmopt.arrays import compile_cache

    job.run()
    if compile_cache.failed_writes:
        raise compile_cache.failed_writes[0]
