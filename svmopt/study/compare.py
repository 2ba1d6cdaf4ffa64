"""`compare`: run every backend on every problem at every tolerance."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from svmopt.arrays.checks import as_count, as_number
from svmopt.errors import InputError
from svmopt.study import store
from svmopt.study.comparison import Comparison
from svmopt.study.measuring.referee import Rules
from svmopt.study.naming import is_several, listed
from svmopt.study.row import CRITERIA
from svmopt.study.running.cluster import Cluster
from svmopt.study.running.criterion import Answers, choose
from svmopt.study.running.errands import Local
from svmopt.study.running.schedule import run
from svmopt.study.stating.entrants import entrants
from svmopt.study.stating.plan import Plan, cases

BACKENDS = ("auto", "cvxopt", "osqp", "cvxpy", "subgradient")


def compare(
    problems: Any,
    backends: Any = BACKENDS,
    *,
    tol: Any = 1e-6,
    criterion: str | None = None,
    seeds: int | Sequence[int] | None = None,
    metrics: Any = None,
    time_limit: float = 60.0,
    repeats: int | None = None,
    threads: int = 1,
    polish: bool = False,
    assist: bool = True,
    reruns: float = 2.0,
    memory: float | None = None,
    out: str | os.PathLike[str] | None = None,
    client: Any = None,
) -> Comparison:
    """Time and certify each backend on each problem, in a process that can be killed.

    `problems` and `backends` are each one, a list, or a mapping from names. `tol` is a certified
    relative gap, or a list of them. One `criterion` holds for all: "gap" takes each solver's own
    multipliers, and "objective" holds its primal value against one bound for the problem. The
    default is "gap", unless a backend gives no multipliers. A backend that takes a `seed` gets a
    row for each of `seeds`, a count or a list. `metrics` maps names to f(model, X_test, y_test),
    for problems that `grid` gave a test set; the default is accuracy, or R².

    `time_limit` (seconds) and `memory` (MiB) are for each run. After a warm-up come `repeats` runs:
    by default three, or as many of them as fit in a second. `assist=False` turns conditioning and
    tightening off. A solver that shows no iterates is run again with growing iteration limits, for
    about `reruns` seconds at most, to get its history. Rows go to the CSV file `out` as they
    finish, and the same call resumes from it. `client` is a `dask.distributed.Client` to spread the
    runs over. The logger "svmopt.study" gets a line for each row.
    """
    rules = Rules(
        time_limit=as_number(time_limit, "time_limit", above=0, inf=True),
        repeats=None if repeats is None else as_count(repeats, "repeats"),
        threads=as_count(threads, "threads"),
        memory=None if memory is None else as_number(memory, "memory", above=0),
        polish=bool(polish),
        assist=bool(assist),
        reruns=as_number(reruns, "reruns", least=0, inf=True),
    )
    if criterion is not None and not (isinstance(criterion, str) and criterion in CRITERIA):
        raise InputError(f'criterion must be "gap" or "objective", not {criterion!r}')
    tols = _tolerances(tol)
    runner = Local(rules) if client is None else Cluster(client, rules.threads)
    stated = cases(problems, rules, metrics), entrants(backends, _seeds(seeds))
    plan = Plan(*stated, tols, keyed=out is not None)
    opened = contextlib.nullcontext() if out is None else store.opened(Path(out))
    with opened as file, contextlib.closing(runner):
        answers = Answers()
        if criterion is None:
            criterion, answers = choose(plan, file, runner)
        return Comparison(run(plan, criterion, answers, file, runner))


def _tolerances(tol: Any) -> list[float]:
    given = listed(tol)
    if not given:
        raise InputError("tol has no values")
    return list(dict.fromkeys(as_number(each, "tol", above=0) for each in given))


def _seeds(seeds: Any) -> Sequence[int]:
    if not is_several(seeds):
        return range(0 if seeds is None else as_count(seeds, "seeds"))
    given = list(seeds)
    if not given:
        raise InputError("seeds has no values")
    for seed in given:
        as_count(seed, "each of seeds", least=0)
    return list(dict.fromkeys(map(int, given)))  # not through a float, which would round it
