"""Put a run's certified point together as a `Solution`."""

import math
from typing import Any

import numpy as np

from svmopt.errors import NuTooSmallError
from svmopt.model.expansion import Expansion
from svmopt.model.rules import Argmax, outside_and_inside, rule_of
from svmopt.problems.problem import Problem
from svmopt.problems.tasks import TASKS, Target
from svmopt.qp.canonical import Kind
from svmopt.solving.run import Run
from svmopt.solving.solution import Raw, Solution


def solution_of(problem: Problem, run: Run) -> Solution:
    """The best point of a finished run, in the user's terms."""
    task = TASKS[problem.task]
    best: Any = run.best  # of the kind that the problem's own methods take
    own = run.own
    unit = run.settings.unit
    assumed = problem.qp.gram.assumed
    assert best is not None
    assert own is not None
    if best.vanished and problem.qp.kind is Kind.NU_CLASSIFIER:
        raise NuTooSmallError(
            "nu is too small for this data: the classes overlap so much that the optimum is f = 0; "
            "raise nu"
        )
    function = problem.decision_function(best)
    norm = best.norm if task.joint else best.norm / best.held.unit
    if problem.data.intercept == "penalized":
        norm = math.sqrt(max(norm**2 - float(np.dot(function.b, function.b)), 0.0))
    classes = outside_and_inside() if task.target is Target.NONE else problem.classes
    return Solution(
        task=problem.task,
        status=run.status,
        backend=run.step.solver or run.backend.name,
        expansion=Expansion.of(function),
        rule=Argmax(classes) if task.joint else rule_of(classes),
        dual_coef=problem.dual_coef(best),
        margin=1 / norm if norm else math.inf,
        certificate=best.repaired.in_units(unit).assuming(assumed),
        raw=Raw(
            run.step.status, run.step.claimed, own.certificate.in_units(unit).assuming(assumed)
        ),
        C=problem.C,
        features=problem.data.features,
        trivial=run.solved and best.trivial,
        polished=best is not own,
        iterations=run.iterations,
        attempts=max(run.attempts, 1),
        timings=run.timings,
        trace=run.history.entries,
        **problem.particulars(best),
    )
