"""One against one: the classes of a sample, the problem of each pair, and their joint model."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from svmopt.core.arrays import Array, Index, Matrix
from svmopt.core.errors import InputError
from svmopt.estimators.model import Fit, Model
from svmopt.estimators.recipe import Recipe
from svmopt.problems.builders import classification_on, nu_classification_on
from svmopt.problems.labels import class_factors
from svmopt.problems.problem import Problem
from svmopt.problems.space import Space
from svmopt.solving.solution import Solution


@dataclass(frozen=True, eq=False)
class Output:
    """What a model keeps of one solution. Its size does not grow with the other classes."""

    support: Index  # numbers of the user's rows
    coef: Array
    intercept: float
    w: Matrix | None  # one row
    fit: Fit

    @classmethod
    def of(cls, solution: Solution, numbers: Index | None, sparse: bool) -> "Output":
        """`numbers` are the user's for the solution's rows, if they differ."""
        function = solution.function
        support = solution.support if len(function.coef) else np.zeros(0, np.intp)
        w = None if solution.w is None else solution.w[None]
        return cls(
            support if numbers is None else numbers[support],
            solution.dual_coef[support],
            float(function.intercept),
            sp.csr_array(w) if sparse and w is not None else w,
            Fit(solution.status, solution.backend, solution.iterations, solution.certificate),
        )


def model_of(task: str, space: Space, X: Matrix, outputs: Sequence[Output], **layout: Any) -> Model:
    """The record of these outputs. `layout` has `support`, its coefficients and the classes."""
    gram, vectors, w = space.gram, None, None
    if gram.X is not None:
        vectors = X[layout["support"]]
        if sp.issparse(vectors):
            vectors.sum_duplicates()
    if gram.linear:
        rows = [output.w for output in outputs]
        w = sp.vstack(rows, format="csr") if sp.issparse(rows[0]) else np.vstack(rows)  # type: ignore[arg-type]
    return Model(
        task=task,
        kernel=replace(gram.kernel, offset=0.0),
        n_features=space.n_features,
        n_rows=space.n_rows,
        vectors=vectors,
        intercept=np.array([output.intercept for output in outputs]),
        w=w,
        shift=gram.shift,
        fits=tuple(output.fit for output in outputs),
        **layout,
    )


@dataclass(frozen=True, eq=False)
class Labels:
    """The classes in order, and the class of each of the user's rows as a number."""

    classes: NDArray[Any]
    codes: Index

    @classmethod
    def of(cls, y: NDArray[Any]) -> "Labels":
        """Number the labels y."""
        try:
            classes = np.unique(y)
        except TypeError as error:
            raise InputError(f"the labels in y have no order: {error}") from None
        return cls(classes, classes.searchsorted(y))

    def weighed(self, class_weight: Any, weights: Array | None) -> Array | None:
        """The sample weights, with 0 in a class whose weight is 0: that class is left out."""
        if class_weight is None or isinstance(class_weight, str):
            return weights
        factors = class_factors(class_weight, self.classes, np.ones(len(self.classes)))
        if factors.all():
            return weights
        return (factors > 0)[self.codes] * (np.ones(1) if weights is None else weights)


class Pairs:
    """The pairs of the classes that have rows in `space`, with class weights resolved once."""

    def __init__(self, space: Space, labels: Labels, recipe: Recipe) -> None:
        codes = space.pick(labels.codes)
        totals = np.bincount(codes, space.weights, len(labels.classes))
        present = totals > 0
        self.classes = labels.classes[present]
        if len(self.classes) < 2:
            counting = "" if space.kept is None else ", counting rows whose weight is not zero"
            raise InputError(f"y has only one class ({self.classes[0]}){counting}; two are needed")
        self.codes = (present.cumsum() - 1)[labels.codes]  # for the user's rows that are kept
        codes = space.pick(self.codes)
        if isinstance(recipe.class_weight, str):
            self.factors = class_factors(recipe.class_weight, self.classes, totals[present])
        else:
            self.factors = class_factors(recipe.class_weight, labels.classes, totals)[present]
        if recipe.class_weight is not None:
            weights = 1.0 if space.weights is None else space.weights
            space = replace(space, weights=weights * self.factors[codes])
        self.space, self.recipe = space, recipe
        k = len(self.classes)
        self.members = [(codes == c).nonzero()[0] for c in range(k)]
        self.pairs = list(itertools.combinations(range(k), 2))

    def problem(self, pair: tuple[int, int], C: float) -> tuple[Problem, Index | None]:
        """The pair's problem, and the user's numbers for its rows if they differ."""
        space, numbers = self.space, None
        if len(self.pairs) == 1:
            positive = self.codes
        else:  # a space of the pair's own, so that a solve costs nothing for the other rows
            first, second = (self.members[c] for c in pair)
            space = space.take(np.concatenate([first, second]))
            space, numbers = replace(space, kept=None, n_rows=space.gram.n), space.kept
            positive = np.arange(space.n_rows) < len(first)
        if self.recipe.task == "classification":
            return classification_on(space, positive, C), numbers
        return nu_classification_on(space, positive, self.recipe.nu), numbers

    def blamed(self, error: InputError, pair: tuple[int, int]) -> InputError:
        """The error of one pair, with the names of its classes."""
        if len(self.pairs) == 1:
            return error
        first, second = self.classes[list(pair)].tolist()
        return type(error)(f"{error} (classes {first!r} and {second!r})")

    def model(self, X: Matrix, outputs: Sequence[Output]) -> Model:
        """The model whose outputs, one for each pair, are these."""
        k = len(self.classes)
        rows = np.concatenate([output.support for output in outputs])
        support = np.bincount(rows).nonzero()[0]
        support = support[self.codes[support].argsort(kind="stable")]
        column = np.empty(self.space.n_rows, np.intp)
        column[support] = np.arange(len(support))
        own = self.codes[rows]
        other = np.repeat([i + j for i, j in self.pairs], [len(o.support) for o in outputs]) - own
        dual_coef = np.zeros((k - 1, len(support)))
        dual_coef[other - (other > own), column[rows]] = np.concatenate([o.coef for o in outputs])
        return model_of(
            self.recipe.task,
            self.space,
            X,
            outputs,
            support=support,
            n_support=np.bincount(self.codes[support], minlength=k),
            dual_coef=dual_coef,
            classes=self.classes,
            class_weight=self.factors,
        )
