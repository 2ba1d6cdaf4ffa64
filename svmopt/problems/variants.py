"""What `classification` and `regression` share of their variants. See docs/variants.md."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from svmopt.arrays.checks import as_floats, as_number, as_vector
from svmopt.errors import InputError
from svmopt.problems.constraints import constrained
from svmopt.problems.problem import EXTREME, Problem
from svmopt.problems.training_set import TrainingSet


def for_each_row(values: Any, data: TrainingSet, name: str, least: float = -math.inf) -> Any:
    """One number for all rows, or a vector with one for each that is kept if those differ."""
    if isinstance(values, float | int | str) or np.ndim(array := as_floats(values, name)) == 0:
        return as_number(values, name, least=least)
    vector = as_vector(array, data.n_rows, name)
    as_number(vector.min(), name, least=least)
    vector = data.pick(vector)
    return float(vector[0]) if vector.min() == vector.max() else vector


def cost_in_margins(problem: Problem) -> Problem:
    """A squared loss's multipliers grow with the margins, and so does its `cost`."""
    qp = problem.qp
    if qp.homogeneous:
        return problem
    return replace(problem, qp=replace(qp, cost=qp.cost * qp.margin_scale))


def with_variants(problem: Problem, constraints: Any, **has: bool) -> Problem:
    """The problem, marked with the extensions that it `has`, and under its constraints."""
    if constraints is None and not any(has.values()):
        return problem
    if problem.lam == 0:
        raise InputError("lam = 0 is for a margin of 1 and no constraints; give a positive lam")
    if not np.abs(problem.qp.p).max() <= 2 * EXTREME:
        raise InputError(f"a margin or an epsilon beyond {EXTREME:g} is too large to train on")
    qp = replace(problem.qp, variants=tuple(name for name in has if has[name]))
    qp, scales = (qp, None) if constraints is None else constrained(qp, problem.data, constraints)
    return replace(problem, qp=qp, constraint_scales=scales)
