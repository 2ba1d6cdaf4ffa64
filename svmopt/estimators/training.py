"""`train`: rows and a `Recipe` in, a `Model` out."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmopt.core.arrays import Array, Matrix, as_matrix, as_vector
from svmopt.core.errors import InputError
from svmopt.core.jit import clock
from svmopt.driver.run import Status
from svmopt.estimators.jobs import Jobs
from svmopt.estimators.model import Fit, Model
from svmopt.estimators.pairs import Labels, Output, Pairs, model_of
from svmopt.estimators.recipe import Recipe
from svmopt.problems import builders
from svmopt.problems.labels import as_labels
from svmopt.problems.problem import Problem
from svmopt.problems.space import Space, make_space

CLASSIFYING = ("classification", "nu_classification")


def train(
    recipe: Recipe,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    progress: Callable[[int], object] | None = None,
) -> Model:
    """Fit a model. It gives no warning: see `shortfall`.

    With more than two classes, `progress` is told the number of pairs as each is finished,
    perhaps on another thread.
    """
    jobs = Jobs(recipe, recipe.deadline())
    X = checked_input(recipe, X)
    if recipe.task in CLASSIFYING:
        return classifier(jobs, X, *labels_and_weights(recipe, X, y, sample_weight), progress)
    problem = _problem(recipe, X, y, sample_weight)
    output = Output.of(jobs.solve(problem), None, sp.issparse(X))
    count = np.array([len(output.support)])
    layout = {"support": output.support, "n_support": count, "dual_coef": output.coef[None]}
    return model_of(recipe.task, problem.space, X, [output], **layout)


def checked_input(recipe: Recipe, X: Any) -> Matrix:
    """X as a `Matrix`. A precomputed kernel keeps its dtype, which says how exact it is."""
    return np.asarray(X) if recipe.kernel == "precomputed" and _is_float(X) else as_matrix(X)


def _is_float(X: Any) -> bool:
    return isinstance(X, np.ndarray) and X.dtype.kind == "f" and X.ndim == 2


def labels_and_weights(
    recipe: Recipe, X: Matrix, y: Any, sample_weight: Any
) -> tuple[Labels, Array | None]:
    """The checked labels, and the weights that say which rows take part."""
    n = X.shape[0]
    labels = Labels.of(as_labels(y, n))
    weights = None if sample_weight is None else as_vector(sample_weight, n, "sample_weight")
    return labels, labels.weighed(recipe.class_weight, weights)


def _problem(recipe: Recipe, X: Matrix, y: Any, sample_weight: Any) -> Problem:
    keywords = recipe.keywords(sample_weight)
    if recipe.task == "regression":
        return builders.regression(X, y, recipe.C, recipe.epsilon, **keywords)
    if recipe.task == "nu_regression":
        return builders.nu_regression(X, y, recipe.C, recipe.nu, **keywords)
    if recipe.task == "one_class":
        return builders.one_class(X, recipe.nu, **keywords)
    raise InputError(f"unknown task {recipe.task!r}")


def fits_in_cache(space: Space, recipe: Recipe, copies: int = 1) -> bool:
    """Whether so many kernel matrices of these rows may be stored."""
    return not space.gram.linear and 8 * copies * space.gram.n**2 <= recipe.memory * 2**20


def classifier(
    jobs: Jobs,
    X: Matrix,
    labels: Labels,
    weights: Array | None,
    progress: Callable[[int], object] | None = None,
) -> Model:
    """Solve every pair of classes, on one kernel."""
    recipe = jobs.recipe
    space = make_space(X, **recipe.keywords(weights))
    if len(labels.classes) > 2 and fits_in_cache(space, recipe):
        space = space.stored()
    pairs = Pairs(space, labels, recipe)
    outputs: dict[tuple[int, int], Output] = {}

    def solve_pair(pair: tuple[int, int]) -> None:
        try:
            problem, numbers = pairs.problem(pair, recipe.C)
            start = None
            if (earlier := outputs.get(pair)) is not None:
                start = np.zeros(space.n_rows)
                start[earlier.support] = earlier.coef
                start = start if numbers is None else start[numbers]
            outputs[pair] = Output.of(jobs.solve(problem, start), numbers, sp.issparse(X))
        except InputError as error:
            raise pairs.blamed(error, pair) from None
        if progress is not None and earlier is None and len(pairs.pairs) > 1:
            progress(len(pairs.pairs))

    todo = pairs.pairs
    while todo:  # pairs that overran their share of the time go on with what the others left
        jobs.waiting = len(todo)
        jobs.each(solve_pair, todo, together=True)
        late = [pair for pair in todo if outputs[pair].fit.status == Status.TIME_LIMIT]
        todo = late if clock() < jobs.deadline else []
    return pairs.model(X, [outputs[pair] for pair in pairs.pairs])


def shortfall(fits: Sequence[Fit]) -> str | None:
    """What to warn of, if any of these solves ended above its tolerance."""
    short = [fit for fit in fits if fit.status not in (Status.OPTIMAL, Status.STATIONARY)]
    if not short:
        return None
    status = Counter(fit.status for fit in short).most_common(1)[0][0]
    advice = {
        Status.TIME_LIMIT: "raise time_limit or tol",
        Status.ITERATION_LIMIT: "raise max_iter or tol, or scale X",
        Status.INACCURATE: "scale X, lower C, raise tol, or try another backend",
    }[Status(status)]
    which = f" in {len(short)} of {len(fits)} solves" if len(fits) > 1 else ""
    gap = max(fit.certificate.gap for fit in short)
    return f"{short[0].backend} ended with status {status}{which}, at a gap of {gap:.1e}; {advice}"
