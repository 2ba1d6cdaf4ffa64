"""`compare`: run every backend on every problem at every tolerance."""

import contextlib
import os
import sys
from collections.abc import Callable, Generator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from svmopt.arrays.checks import as_count, as_number
from svmopt.backends import Backend, resolve
from svmopt.backends.adapters.custom import Custom
from svmopt.errors import InputError
from svmopt.problems.problem import Problem
from svmopt.solving.solve import check_problem
from svmopt.study import cluster, samples, store
from svmopt.study.comparison import Comparison
from svmopt.study.grid import unused
from svmopt.study.measure import Rules
from svmopt.study.payload import Payload
from svmopt.study.row import Place, Row, one_line
from svmopt.study.timing import Worker
from svmopt.study.trial import Trial

BACKENDS = ("auto", "cvxopt", "osqp", "cvxpy", "subgradient")


def compare(
    problems: Any,
    backends: Any = BACKENDS,
    *,
    tol: Any = 1e-6,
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
    relative gap, or a list of them, and holds for every backend. `time_limit` (seconds) and
    `memory` (MiB) are for each run. After a warm-up come `repeats` runs: by default three, or
    as many of them as fit in a second. `assist=False` turns conditioning and tightening off.
    A solver that shows no iterates is run again with growing iteration limits, for about `reruns`
    seconds at most, to get its history. Rows go to the CSV file `out` as they finish, and the
    same call resumes from it. `client` is a `dask.distributed.Client` to spread the runs over.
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
    tols = _tolerances(tol)
    if client is not None:
        cluster.check_client(client, rules.threads)
    named_problems = _named(problems, "problem", _checked, _title)
    named_backends = _named(backends, "backend", resolve, _label)
    trials = _plan(named_problems, named_backends, tols, rules)
    if out is None:
        return Comparison(_run(trials, {}, None, client))
    trials = _keyed(trials, named_problems, named_backends, rules)
    with store.opened(Path(out)) as file:
        return Comparison(_run(trials, _recalled(file, trials, named_problems), file, client))


def _tolerances(tol: Any) -> list[float]:
    given = list(tol) if np.iterable(tol) and not isinstance(tol, str) else [tol]
    if not given:
        raise InputError("tol has no values")
    return list(dict.fromkeys(as_number(each, "tol", above=0) for each in given))


def _run(
    trials: list[Trial], known: dict[Place, Row], file: store.Store | None, client: Any
) -> list[Row]:
    """The row of each trial. Those that are not known yet go to the file as they finish."""
    rows = dict(known)
    waiting = [trial for trial in trials if trial.blank.place not in rows]
    source = (
        _locally(waiting, trials[0].rules) if client is None else cluster.spread(waiting, client)
    )
    with _progress(len(trials), len(rows)) as bar, contextlib.closing(source):
        for row in source:
            if file is not None:
                file.add(row)
            rows[row.place] = row
            bar.set_postfix_str(f"{row.backend}: {row.status}", refresh=False)
            bar.update()
    return [rows[trial.blank.place] for trial in trials]


def _recalled(
    file: store.Store, trials: list[Trial], problems: dict[str, Problem]
) -> dict[Place, Row]:
    """The rows that the file has already, with the training rows that it does not keep."""
    rows = {}
    for trial in trials:
        if row := file.recall(trial.blank.key):
            sketch = samples.with_points(row.sketch, problems[row.problem])
            rows[row.place] = replace(row, sketch=sketch)
    return rows


def _locally(trials: list[Trial], rules: Rules) -> Generator[Row, None, None]:
    with Worker(rules.threads, rules.memory) as worker:
        for trial in trials:
            yield trial.run(worker)


def _progress(total: int, done: int) -> Any:
    notebook = type(sys.stderr).__module__.startswith("ipykernel")
    watched = notebook or (sys.stderr is not None and sys.stderr.isatty())
    return tqdm(total=total, initial=done, unit="run", leave=False, disable=not watched)


def _checked(problem: Any) -> Any:
    check_problem(problem)
    return problem


def _title(problem: Any) -> str:
    return repr(problem).removeprefix("Problem(").removesuffix(")")


def _label(backend: Any) -> str:
    """A user's function goes by its name, unless it was given options of its own."""
    return backend.name if isinstance(backend, Custom) and not backend.settings else str(backend)


def _named(
    given: Any, kind: str, read: Callable[[Any], Any], title: Callable[[Any], str]
) -> dict[str, Any]:
    """One item, a list of them or a mapping, as a mapping from distinct one-line names."""
    if isinstance(given, Mapping):
        pairs = [(str(name), item) for name, item in given.items()]
    else:
        listed = np.iterable(given) and not isinstance(given, str)
        pairs = [(title(item), item) for item in (given if listed else [given])]
    if not pairs:
        raise InputError(f"there is no {kind} to compare")
    named: dict[str, Any] = {}
    for name, item in pairs:
        named[unused(one_line(name) or kind, named)] = read(item)
    return named


def _plan(
    problems: dict[str, Problem], backends: dict[str, Backend], tols: list[float], rules: Rules
) -> list[Trial]:
    """A problem's trials come together, so that its data is sent to the worker once."""
    packed = {name: Payload.of(backend) for name, backend in backends.items()}
    trials = []
    for title, problem in problems.items():
        payload = Payload.of(problem)
        conditions = _conditions(problem, rules)
        for tol in tols:
            for name, backend in backends.items():
                row = Row(title, name, tol, "", options=one_line(str(backend)), **conditions)
                trials.append(Trial(row, payload, packed[name], rules))
    return trials


def _conditions(problem: Problem, rules: Rules) -> dict[str, Any]:
    """The fields that all of a problem's rows have in common."""
    return {
        "task": problem.task,
        "kernel": problem.qp.gram.kernel.name,
        "n_rows": problem.qp.gram.n,
        "n_features": problem.data.n_features,
        "time_limit": rules.time_limit,
        "threads": rules.threads,
        "polish": rules.polish,
        "assist": rules.assist,
    }


def _keyed(
    trials: list[Trial], problems: dict[str, Problem], backends: dict[str, Backend], rules: Rules
) -> list[Trial]:
    """The trials, each with the key that a study file knows its row by."""
    from svmopt.study import keys  # which loads joblib

    of_problem = {name: keys.problem_digest(problem) for name, problem in problems.items()}
    of_backend = {name: keys.backend_digest(backend, rules) for name, backend in backends.items()}
    keyed = []
    for trial in trials:
        row = trial.blank
        key = keys.row_key(row, of_problem[row.problem], of_backend[row.backend])
        keyed.append(replace(trial, blank=replace(row, key=key)))
    return keyed
