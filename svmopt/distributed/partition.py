"""One partition on a worker: its rows, and their violations and loss under a plan's models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from svmopt.arrays.checks import EPS, Array, Matrix, as_matrix
from svmopt.arrays.jit import jit
from svmopt.arrays.layout import shifted
from svmopt.arrays.rows import Raw, checked_rows, dot, dot_and_size, frozen, raw
from svmopt.distributed.goals import POSITIVE, Codes, Goal
from svmopt.errors import InputError
from svmopt.problems.labels import as_labels
from svmopt.problems.losses import Loss
from svmopt.qp.rounding import inner_product_noise, margin_error, summing
from svmopt.qp.terms import MarginSums, margin_sums


@dataclass(frozen=True, eq=False)
class Plan:
    """What one output asks of a pass. A model is a row (w, b), for X less `shift`.

    The first model is the centre, near whose margin rows are gathered. A row's priority is its
    distance from that margin times a uniform random number, and the lowest are kept. So with
    a final cutoff, a row is gathered with probability min(1, cutoff / distance). Rows with rare
    features or of a rare class count as nearer, since few others can speak for them.
    """

    goal: Goal
    loss: Loss
    models: Array
    judged: int  # the loss is wanted of this many models, from the first
    shift: Array | None
    budget: int  # the most rows to gather
    share: float  # the budget over the number of rows
    cutoff: float  # the one that is expected: it spares sending rows that would not be kept
    moments: Array  # each feature's mean, and 1 / (d·variance); zeros until they are known
    unit: float | None = None  # of distances; at first there is none, and every row's is 1


class Measured(NamedTuple):
    """One partition, under the models of a plan."""

    matrix: Matrix  # its rows less the plan's `shift`
    targets: Array
    codes: Codes
    violations: Array  # of the centre; negative where a row has no loss
    losses: Array  # Σ weight·loss for each judged model, and the most that rounding may hide
    worst: Array  # its largest violation, with twice the rounding; may be negative


Summarise = Callable[[Measured, int, Plan], Any]  # the number is the partition's own seed


@jit
def _sides(
    X: Raw,
    models: Array,
    targets: Array,
    epsilon: float,
    bits: int,
    codes: Codes,
    violations: Array,
    sizes: Array,
) -> None:
    """Set each row's code; and for the first models, its violation and its |w|·|x|."""
    tube = bits == 2
    for i in range(len(targets)):
        target = targets[i]
        code = POSITIVE if target > 0 and not tube else 0
        bit = 2  # the lowest of this model's
        for k in range(len(models)):
            if k < len(sizes):
                score, sizes[k, i] = dot_and_size(X, i, models[k])
            else:
                score = dot(X, i, models[k])
            residual = score - target + models[k, -1]
            violation = abs(residual) - epsilon if tube else -target * residual
            if k < len(sizes):
                violations[k, i] = violation
            code += bit * (violation > 0) * (1 + (tube & (residual < 0)))
            bit <<= bits
        codes[i] = code


def _losses(loss: Loss, costs: Array, violations: Array, errors: Array) -> Array:
    zeros = frozen(np.zeros(len(costs)))
    hi = frozen(costs * loss.box)
    curvature = loss.curvature_for(costs, len(costs))
    merging = EPS * summing(len(costs))  # the partitions' sums are summed in their turn
    losses = []
    for of_model in zip(-violations, errors, strict=True):
        sums = MarginSums(*margin_sums(*of_model, zeros, zeros, hi, curvature))
        losses.append((sums.loss, sums.loss_error + 2 * merging * sums.loss))
    return np.array(losses)


def _measured(matrix: Matrix, y: Any, plan: Plan) -> Measured:
    goal = plan.goal
    n = matrix.shape[0]
    targets = goal.targets(y, n)
    codes = np.empty(n, np.int64)
    violations, sizes = np.empty((2, plan.judged, n))
    models = frozen(plan.models)
    _sides(raw(matrix), models, targets, goal.epsilon, goal.bits, codes, violations, sizes)
    intercepts = np.abs(plan.models[: plan.judged, -1:])
    # A target is rounded once more as it loses its level, and b is for centred rows.
    errors = margin_error(0.0, 2 * np.abs(targets) + goal.epsilon, 2 * intercepts)
    sizes *= EPS * inner_product_noise(matrix.size / n, not isinstance(matrix, np.ndarray))
    errors += sizes
    losses = _losses(plan.loss, goal.factors[codes & POSITIVE], violations, errors)
    worst = (violations + 2 * errors).max(axis=1)
    return Measured(matrix, targets, codes, violations[0], losses, worst)


def summaries(summarise: Summarise, X: Any, y: Any, seed: int, plans: Sequence[Plan]) -> list[Any]:
    """Check one partition, and summarise it for each plan. An empty one gives nothing."""
    if not X.shape[0]:
        as_labels(y, 0)
        return []
    rows = checked_rows(as_matrix(X))
    declared = plans[0].models.shape[1] - 1
    if rows.d != declared:
        raise InputError(f"X has {rows.d} features, but {declared} were declared")
    matrix = shifted(rows.matrix, plans[0].shift)
    return [summarise(_measured(matrix, y, plan), seed, plan) for plan in plans]
