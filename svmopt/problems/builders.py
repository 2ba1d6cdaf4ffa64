"""The five models that are the canonical QP, and the joint one. See docs/mathematics.md.

In place of X a builder takes a `TrainingSet` that is already made, so that the pairs of a
multiclass model or the folds of a cross-validation share one kernel.
"""

import math
from dataclasses import replace
from typing import Any, TypedDict, Unpack

import numpy as np
from numpy.typing import NDArray

from svmopt.arrays.checks import Array, as_number, as_vector
from svmopt.arrays.memory import allocating
from svmopt.errors import InputError
from svmopt.problems.joint import JointProblem
from svmopt.problems.labels import as_labels, class_factors, several_classes, two_classes
from svmopt.problems.losses import LINEAR, PLAIN, Loss, loss_named, penalty_of
from svmopt.problems.problem import EXTREME, Problem, moderate
from svmopt.problems.training_set import TrainingSet, training_set
from svmopt.problems.variants import cost_in_margins, for_each_row, with_variants
from svmopt.qp.canonical import Canonical, Kind
from svmopt.qp.joint import Joint
from svmopt.qp.penalty import Penalty

_NU_ROUNDING = 1e-12  # by which a ν may exceed the largest, as a computed 2·n₊/n can
_FAR = 100  # times their range; targets so far from 0 would cost the margins two digits


class Keywords(TypedDict, total=False):
    """What every builder takes besides its own parameters."""

    kernel: Any  # "linear" (the default), "poly", "rbf", "sigmoid", "precomputed" or a function
    gamma: float | str  # "scale" (the default), "auto" or a number
    degree: int
    coef0: float
    intercept: str  # "free" (the default), "penalized" or "none"
    sample_weight: Any
    definite: bool  # True vouches that a precomputed kernel or a function is semidefinite


@allocating
def classification(
    X: Any,
    y: Any,
    C: float | None = None,
    *,
    loss: str = "hinge",
    l1_ratio: float = 0.0,
    margin: Any = 1.0,
    constraints: Any = None,
    lam: float | None = None,
    class_weight: Any = None,
    **keywords: Unpack[Keywords],
) -> Problem:
    """Minimise ½‖w‖² + C·Σ hinge over two classes; the larger label is +1.

    C is 1 by default, and `math.inf` is the hard margin. `lam` in place of C minimises
    mean hinge + lam·‖w‖², and lam = 0 gives the least ‖w‖ that minimises the hinge loss.
    `loss="squared_hinge"` squares each hinge. With `l1_ratio` = r, a linear model's penalty is
    r·‖w‖₁ + ½(1 − r)·‖w‖². The hinge is max(0, `margin` − y·f(x)), with one margin or one for
    each row. `constraints=(A, h)` holds a linear model to A·w ≤ h.
    """
    data = training_set(X, **keywords)
    if lam is not None and C is not None:
        raise InputError("give C or lam, not both: lam means C = 1 / (2·lam·total weight)")
    chosen = loss_named("classification", loss)
    penalty = penalty_of(data.gram, l1_ratio)
    classes, positive, weights = _labelled(data, y, class_weight)
    if lam is not None:
        lam = as_number(lam, "lam", least=0)
        if not lam and (chosen.curvature or penalty.l1):
            raise InputError("lam = 0 is for the plain hinge and no L1 part; give a positive lam")
        total = data.gram.n if weights is None else float(weights.sum())
        C = 1 / (2 * lam * total) if lam else 1.0
    C = moderate(1.0 if C is None else C, "C", inf=True)
    costs = C if weights is None else C * weights
    margin = for_each_row(margin, data, "margin")
    p = np.where(positive, -margin, margin)
    qp = _signed(Kind.CLASSIFIER, data, p, positive, costs, None, chosen, penalty)
    varied = not isinstance(margin, float) or margin != 1
    problem = Problem("classification", data, qp, C, classes, lam)
    problem = with_variants(problem, constraints, margins=varied)
    return cost_in_margins(problem) if varied and chosen.curvature else problem


@allocating
def regression(
    X: Any,
    y: Any,
    C: float = 1.0,
    epsilon: Any = 0.1,
    *,
    loss: str = "epsilon_insensitive",
    l1_ratio: float = 0.0,
    quantile: float = 0.5,
    constraints: Any = None,
    **keywords: Unpack[Keywords],
) -> Problem:
    """Minimise ½‖w‖² + C·Σ max(0, |y − f(x)| − epsilon). `math.inf` for C is a hard tube.

    `loss="squared_epsilon_insensitive"` squares each term. `epsilon` may be one for each row. With
    `quantile` = τ, a target above the tube costs 2τ times as much, and one below it 2(1 − τ): at
    `epsilon=0` that is quantile regression. `l1_ratio` and `constraints` are as in
    `classification`.
    """
    data = training_set(X, **keywords)
    epsilon = for_each_row(epsilon, data, "epsilon", least=0)
    quantile = as_number(quantile, "quantile")
    if not 1 / EXTREME <= quantile < 1:
        raise InputError(f"quantile must be above 0 and below 1, not {quantile:g}")
    chosen = loss_named("regression", loss)
    penalty = penalty_of(data.gram, l1_ratio)
    targets, level = _targets(data, y)
    C = moderate(C, "C", inf=True)
    p = np.concatenate([epsilon - targets, -epsilon - targets])
    upper = np.arange(len(p)) < len(targets)
    weights = _weights(data)
    costs = np.concatenate([2 * quantile * C * weights, 2 * (1 - quantile) * C * weights])
    qp = _signed(Kind.TUBE, data, p, upper, costs, None, chosen, penalty)
    problem = Problem("regression", data, replace(qp, level=level) if level else qp, C)
    varied = not isinstance(epsilon, float)
    problem = with_variants(problem, constraints, margins=varied, quantile=quantile != 0.5)
    return cost_in_margins(problem) if chosen.curvature else problem


@allocating
def one_class(X: Any, nu: float = 0.5, **keywords: Unpack[Keywords]) -> Problem:
    """Enclose the rows, leaving out at most a share `nu` of them."""
    data = _with_free_intercept(training_set(X, **keywords))
    nu = _share(nu)
    data = replace(data, gram=data.gram.uncentred())  # here the origin matters
    weights = _weights(data)
    zeros = np.zeros(data.gram.n)
    qp = Canonical(
        data.gram,
        p=zeros,
        lo=zeros,
        hi=weights.copy(),
        group=zeros.astype(np.uint8),
        sums=np.array([nu * weights.sum()]),
        cost=float(weights.max()),
        kind=Kind.ENCLOSURE,
    )
    return Problem("one_class", data, qp)


@allocating
def nu_classification(
    X: Any, y: Any, nu: float = 0.5, *, class_weight: Any = None, **keywords: Unpack[Keywords]
) -> Problem:
    """Two classes, with at most a share `nu` of margin errors and at least `nu` of support."""
    data = _with_free_intercept(training_set(X, **keywords))
    nu = _share(nu)
    classes, positive, weights = _labelled(data, y, class_weight)
    weights = np.ones(data.gram.n) if weights is None else weights
    total = weights.sum()
    smaller = min(weights[positive].sum(), weights[~positive].sum())
    if nu * total / 2 > smaller * (1 + _NU_ROUNDING):
        raise InputError(
            f"nu = {nu:g} is infeasible: it can be at most {2 * smaller / total:.6g}, "
            "twice the smaller class's share of the rows"
        )
    each = min(nu * total / 2, smaller)
    qp = _signed(Kind.NU_CLASSIFIER, data, np.zeros(len(weights)), positive, weights, each)
    return Problem("nu_classification", data, qp, classes=classes)


@allocating
def nu_regression(
    X: Any, y: Any, C: float = 1.0, nu: float = 0.5, **keywords: Unpack[Keywords]
) -> Problem:
    """Regression whose tube leaves out at most a share `nu` of the rows."""
    data = _with_free_intercept(training_set(X, **keywords))
    nu = _share(nu)
    targets, level = _targets(data, y)
    C = moderate(C, "C")
    costs = C * _weights(data)
    upper = np.arange(2 * len(targets)) < len(targets)
    each = nu * costs.sum() / 2
    qp = _signed(Kind.NU_TUBE, data, np.tile(-targets, 2), upper, np.tile(costs, 2), each)
    return Problem("nu_regression", data, replace(qp, level=level), C)


@allocating
def crammer_singer(
    X: Any,
    y: Any,
    C: float = 1.0,
    *,
    intercept: str = "penalized",
    sample_weight: Any = None,
    class_weight: Any = None,
) -> Problem:
    """Minimise ½ Σ_k ‖w_k‖² + C·Σ_i max_k (1[k ≠ y_i] + w_k·x_i − w_{y_i}·x_i), over all classes.

    This is the linear SVM of Crammer and Singer (2001), as LIBLINEAR solves it. `intercept` is
    "penalized" or "none". A row is predicted to be of the class with the largest score.
    """
    data = training_set(X, intercept=intercept, sample_weight=sample_weight)
    if data.intercept == "free" or not data.gram.linear:
        raise InputError('crammer_singer is linear, with intercept="penalized" or "none"')
    C = moderate(C, "C")
    labels = data.pick(as_labels(y, data.n_rows))
    classes, codes = several_classes(labels, weighted=data.weights is not None)
    weights = _weights(data)
    factors = class_factors(class_weight, classes, np.bincount(codes, weights).astype(float))
    if not factors.all():
        raise InputError("a class weight is zero; to leave that class out, use sample_weight")
    moderate(float(factors.max()), "the largest class weight")
    qp = Joint(data.gram, codes, len(classes), C * weights * factors[codes])
    return JointProblem("crammer_singer", data, qp, C, classes)


def _signed(
    kind: Kind,
    data: TrainingSet,
    p: Array,
    positive: NDArray[np.bool_],
    costs: Any,
    each: float | None = None,
    loss: Loss = LINEAR,
    penalty: Penalty = PLAIN,
) -> Canonical:
    """Boxes above 0 where `positive`, and else below. The signs sum to ±`each`, if given."""
    if each is None:
        group = np.zeros(len(p), np.uint8)
        sums = np.zeros(int(data.intercept == "free"))
    else:
        group = (~positive).view(np.uint8)
        sums = np.array([each, -each])
    cost = costs if isinstance(costs, float) else float(costs.max())
    if math.isinf(cost * loss.box):
        hi = np.where(positive, np.inf, 0.0)
        lo = np.where(positive, 0.0, -np.inf)
    else:
        width = costs * loss.box
        hi = positive * width
        lo = hi - width
    curvature = loss.curvature_for(costs, len(p))
    return Canonical(data.gram, p, lo, hi, group, sums, cost, kind, curvature, penalty)


def _labelled(data: TrainingSet, y: Any, class_weight: Any) -> tuple[Any, Any, Array | None]:
    """The classes, a mask of the positive rows, and each row's weight if any is not 1."""
    labels = data.pick(as_labels(y, data.n_rows))
    classes, positive = two_classes(labels, weighted=data.weights is not None)
    if class_weight is None:
        return classes, positive, None if data.weights is None else _weights(data)
    weights = _weights(data)
    factors = class_factors(class_weight, classes, np.bincount(positive, weights).astype(float))
    if not factors.all():
        raise InputError("a class weight of zero leaves only one class; two are needed")
    return classes, positive, weights * factors[positive.astype(int)]


def _targets(data: TrainingSet, y: Any) -> tuple[Array, float]:
    """The targets, less a level if a free intercept can take it and it would cost digits."""
    targets = data.pick(as_vector(y, data.n_rows, "y"))
    low = targets.min()
    high = targets.max()
    if max(high, -low) > EXTREME:
        raise InputError(f"y has values beyond {EXTREME:g}, too large to train on; scale it")
    far = data.intercept == "free" and abs(low) > _FAR * (high - low)
    return (targets - low, float(low)) if far else (targets, 0.0)


def _weights(data: TrainingSet) -> Array:
    if data.weights is None:
        return np.ones(data.gram.n)
    moderate(float(data.weights.max()), "the largest sample weight")
    return data.weights


def _share(nu: Any) -> float:
    share = as_number(nu, "nu", above=0)
    if share > 1:
        raise InputError(f"nu must be at most 1, not {share:g}")
    return share


def _with_free_intercept(data: TrainingSet) -> TrainingSet:
    if data.intercept != "free":
        raise InputError(f'the nu models need intercept="free", not {data.intercept!r}')
    return data
