"""`svmopt train --cv`."""

import itertools
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from svmopt.cli.summary import number, progress_bar, r_squared
from svmopt.core.arrays import Array, Index
from svmopt.core.errors import InputError, NotConvergedWarning
from svmopt.core.jit import clock
from svmopt.estimators import Fit, Recipe, train
from svmopt.estimators.search import search
from svmopt.estimators.training import CLASSIFYING, shortfall
from svmopt.files.dataset import Dataset

Splits = list[tuple[Index, Index]]


def cross_validate(
    recipe: Recipe, data: Dataset, Cs: list[float], gammas: list[Any], folds: int, progress: bool
) -> tuple[float, Any, str]:
    """The best C and gamma, the earliest on a tie, and their score in words."""
    splits = _splits(data, folds, stratified=recipe.task in CLASSIFYING)
    scored = _searched if recipe.task == "classification" else _refitted
    scores, fits = scored(recipe, data, Cs, gammas, splits, progress)
    if message := shortfall(fits):
        warnings.warn(f"in cross-validation, {message}", NotConvergedWarning, stacklevel=1)
    i, j = np.unravel_index(scores.argmax(), scores.shape)
    if "regression" in recipe.task:
        score = f"R^2 {number(scores[i, j])}"
    else:
        name = "accuracy" if recipe.task in CLASSIFYING else "inside"
        score = f"{name} {number(100 * scores[i, j])}%"
    among = f", the best of {scores.size} settings" if scores.size > 1 else ""
    return Cs[i], gammas[j], f"{score} in {folds} folds{among}"


def _splits(data: Dataset, folds: int, stratified: bool) -> Splits:
    """Rows are shuffled, since files are often sorted, and always in the same way."""
    n = data.X.shape[0]
    if folds > n:
        raise InputError(f"--cv {folds} needs at least {folds} rows, and there are {n}")
    order = np.random.RandomState(0).permutation(n)  # whose stream never changes
    if stratified:
        assert data.y is not None
        classes, codes, counts = np.unique(data.y, return_inverse=True, return_counts=True)
        if counts.min() < 2 and len(classes) > 1:
            raise InputError(
                f"--cv needs two rows of each class, and {classes[counts.argmin()]} has one"
            )
        order = order[codes[order].argsort(kind="stable")]
    fold = order.argsort() % folds
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(folds)]


def _searched(
    recipe: Recipe, data: Dataset, Cs: list[float], gammas: list[Any], splits: Splits, shown: bool
) -> tuple[Array, list[Fit]]:
    """The mean accuracy of each setting, and the solves that fell short."""
    deadline, found = recipe.deadline(), []
    with progress_bar("gammas", shown, len(gammas)) as advance:
        for done, gamma in enumerate(gammas):  # no kernel value is shared between two of these
            seconds = max(deadline - clock(), 0) / (len(gammas) - done)
            limited = replace(recipe, time_limit=seconds)
            found.append(search(limited, data.X, data.y, splits, Cs, [gamma]))
            advance(len(gammas))
    scores = np.hstack([one.scores.mean(axis=2) for one in found])
    return scores, [fit for one in found for fit in one.short]


def _refitted(
    recipe: Recipe, data: Dataset, Cs: list[float], gammas: list[Any], splits: Splits, shown: bool
) -> tuple[Array, list[Fit]]:
    """The score of each setting, over the predictions of all folds; and how each solve ended."""
    scores, predicted = np.empty((len(Cs), len(gammas))), np.empty(data.X.shape[0], object)
    deadline, total, X, y = recipe.deadline(), scores.size * len(splits), data.X, data.y
    fits: list[Fit] = []
    left = itertools.count(total, -1)
    with progress_bar("fits", shown, total) as advance:
        for i, j in np.ndindex(scores.shape):
            for seen, unseen in splits:
                seconds = max(deadline - clock(), 0) / next(left)
                setting = replace(recipe, C=Cs[i], gamma=gammas[j], time_limit=seconds)
                model = train(setting, X[seen], None if y is None else y[seen])
                predicted[unseen] = model.predict(X[unseen])
                fits += model.fits
                advance(total)
            if y is not None and "regression" in recipe.task:
                scores[i, j] = r_squared(y, predicted.astype(float))
            else:
                scores[i, j] = np.mean(predicted == (y if recipe.task in CLASSIFYING else 1))
    return scores, fits
