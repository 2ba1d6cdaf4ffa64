"""`solve`: check the arguments, run the rounds, and hand back an ordinary `Solution`."""

import math
from collections.abc import Callable
from typing import Any

from svmopt.arrays.checks import as_count, as_number, column_names
from svmopt.arrays.jit import clock
from svmopt.arrays.memory import allocating
from svmopt.backends import resolve
from svmopt.distributed.access import require
from svmopt.distributed.census import census, classes_of, extent
from svmopt.distributed.goals import Goal, margins, tube
from svmopt.distributed.outputs import solution_of, train_together
from svmopt.distributed.planner import first_plan
from svmopt.distributed.rounds import Job, Rounds
from svmopt.distributed.squared import SquaredRounds
from svmopt.distributed.table import Table, survey
from svmopt.errors import InputError
from svmopt.model.rules import Argmax, Identity, Rule, Sign
from svmopt.problems.losses import LINEAR, LOSSES, loss_named
from svmopt.problems.tasks import Target, Task, task_named
from svmopt.solving.history import History, Progress
from svmopt.solving.solution import Solution
from svmopt.solving.solve import checked_settings, warn_about

_EPSILON = 0.1  # by default, as in `regression`


def _checked_task(name: Any, epsilon: Any, multi_class: Any, class_weight: Any) -> Task:
    """The task, if it can be trained here and takes the options that were given."""
    task = task_named(name)
    if task.name not in LOSSES:
        raise InputError(f"distributed training takes {' or '.join(LOSSES)}, not {name}")
    if multi_class not in (None, "ovr"):
        raise InputError(f'distributed training takes multi_class="ovr", not {multi_class!r}')
    of_classes = {"multi_class": multi_class, "class_weight": class_weight}
    for option, value in (
        {"epsilon": epsilon} if task.target is Target.LABELS else of_classes
    ).items():
        if value is not None:
            raise InputError(f"{option} has no effect with task={name!r}")
    return task


def _of_classes(
    X: Any, y: Any, client: Any, many: bool, class_weight: Any
) -> tuple[Table, list[Goal], Rule]:
    table, censuses = survey(X, y, census, client)
    classes, sizes = classes_of(censuses, many)
    rule = Sign(classes) if len(classes) == 2 else Argmax(classes)
    return table, margins(classes, sizes, class_weight), rule


def _of_numbers(X: Any, y: Any, client: Any, epsilon: Any) -> tuple[Table, list[Goal], Rule]:
    epsilon = as_number(_EPSILON if epsilon is None else epsilon, "epsilon", least=0)
    table, extents = survey(X, y, extent, client)
    return table, [tube(extents, epsilon)], Identity()


def solve(
    X: Any,
    y: Any,
    C: float = 1.0,
    *,
    task: str = "classification",
    loss: str | None = None,
    epsilon: float | None = None,
    multi_class: str | None = None,
    backend: Any = "auto",
    tol: float | None = None,
    class_weight: Any = None,
    time_limit: float | None = None,
    max_iter: int | None = None,
    gather: int | None = None,
    client: Any = None,
    callback: Callable[[Progress], object] | None = None,
    verbose: bool = False,
    warn: bool = True,
) -> Solution:
    """Minimise ½‖w‖² + C·Σ loss over a Dask array or data frame, and certify it on all rows.

    `task` is "classification" or "regression", and `loss` and `epsilon` are as in that builder.
    `multi_class="ovr"` trains each of many classes against the rest. `backend` solves the driver's
    small problems. `max_iter` counts rounds, and `gather` fixes how many rows a round may bring to
    the driver. Without a `client`, Dask's default scheduler runs the passes. The rest is as in
    `svmopt.solve`, but the solution's `dual_coef` is empty.
    """
    require("dask")
    chosen = resolve(backend)
    chosen.load()
    C = as_number(C, "C", above=0, inf=True)
    row = _checked_task(task, epsilon, multi_class, class_weight)
    loss = next(iter(LOSSES[task])) if loss is None else loss
    shape = loss_named(task, loss)
    shape = shape if math.isfinite(C) else LINEAR  # with no violation, the loss makes no difference
    settings = checked_settings(chosen, tol, time_limit, max_iter, callback, verbose)
    gather = None if gather is None else as_count(gather, "gather")
    if client is not None and not hasattr(client, "submit"):
        raise InputError(f"client must be a dask.distributed.Client, not {client!r}")

    history = History(1.0, settings.watchers)
    with allocating:
        if row.target is Target.LABELS:
            table, goals, rule = _of_classes(X, y, client, multi_class is not None, class_weight)
        else:
            table, goals, rule = _of_numbers(X, y, client, epsilon)
        timings = {"build": clock() - history.began, "solve": 0.0, "polish": 0.0, "certify": 0.0}
        job = Job(table, len(goals), C, loss, gather, chosen, settings, timings)
        kind = SquaredRounds if shape.curvature else Rounds
        budget = kind.budget(job)
        outputs = [kind(job, first_plan(table, goal, shape, budget)) for goal in goals]
        train_together(outputs, history)
    solution = solution_of(task, outputs, rule, history, column_names(X))
    if warn:
        warn_about(solution, settings.tol)
    return solution
