"""`Trained`: the model that an estimator holds, with how each of its solves ended."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from svmopt.arrays.checks import Array, Index, Matrix
from svmopt.arrays.layout import as_layout
from svmopt.model.expansion import Expansion
from svmopt.model.model import Model
from svmopt.model.state import State
from svmopt.problems.training_set import TrainingSet
from svmopt.solving.fit_state import fits_from_state, fits_state
from svmopt.solving.solution import Solution
from svmopt.solving.status import Fit, Status


class UsedNu(NamedTuple):
    """The ν of a pair's model. It is above the one asked for, if that gives the pair no model."""

    nu: float
    C: float | None = (
        None  # of the C-SVC that has this ν, if that is the problem that was certified
    )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Trained(Model):
    """A model with its `Fit`s. Its vectors are rows as the user gave them, grouped by class."""

    n_rows: int  # of the training data
    fits: tuple[Fit, ...] = ()  # for each output; empty if another program trained the model
    class_weight: Array | None = None  # for each class
    nus: tuple[UsedNu, ...] = ()  # for each pair of a ν classifier, if they are known

    @property
    def gap(self) -> float:
        """The largest certified gap of any output; NaN if there are no certificates."""
        return max((fit.certificate.gap for fit in self.fits), default=math.nan)

    @property
    def weights_only(self) -> bool:
        """Whether this is a `LinearSVC`'s or a `LinearSVR`'s, which knows no training row."""
        return self.expansion.support is None

    def state(self) -> State:
        used = {"nu": [nu for nu, _ in self.nus], "C": [C for _, C in self.nus]} if self.nus else {}
        return super().state() | {
            "n_rows": self.n_rows,
            "fits": fits_state(self.fits) | used,
            "class_weight": self.class_weight,
        }

    @classmethod
    def _arguments(cls, state: State) -> dict[str, Any]:
        used = zip(state["fits"].get("nu", ()), state["fits"].get("C", ()), strict=True)
        return super()._arguments(state) | {
            "nus": tuple(UsedNu(float(nu), None if C is None else float(C)) for nu, C in used),
            "n_rows": state["n_rows"],
            "fits": fits_from_state(state["fits"]),
            "class_weight": state["class_weight"],
        }


def expansion_on(data: TrainingSet, X: Matrix, support: Index, **arrays: Any) -> Expansion:
    """The expansion on the user's rows `support`, with the kernel and the centre of `data`."""
    gram = data.gram
    vectors = None if gram.precomputed else X[support]
    if vectors is not None and sp.issparse(vectors):
        vectors.sum_duplicates()
    kernel = replace(gram.kernel, offset=0.0)
    return Expansion(
        kernel, data.n_features, vectors=vectors, shift=gram.shift, support=support, **arrays
    )


def coefficients(solution: Solution) -> Array:
    """Each row's coefficient in the solution's function: none, if f = 0 is exact."""
    return solution.dual_coef * bool(len(solution.function.coef))


def single_output(solution: Solution, data: TrainingSet, X: Matrix) -> Trained:
    """A solution on `data` that has no classes to group its vectors by."""
    coef = coefficients(solution)
    support = coef.nonzero()[0]
    w = solution.expansion.w
    expansion = expansion_on(
        data,
        X,
        support,
        n_support=np.array([len(support)]),
        coef=coef[None, support],
        intercept=solution.expansion.intercept,
        w=None if w is None else as_layout(w, sp.issparse(X)),
    )
    return Trained(
        solution.task, expansion, solution.rule, n_rows=data.n_rows, fits=(solution.outcome,)
    )


def shortfall(fits: Sequence[Fit]) -> str | None:
    """What to warn of, if any of these solves ended above its tolerance."""
    short = [fit for fit in fits if fit.short]
    if not short:
        return None
    status = Counter(fit.status for fit in short).most_common(1)[0][0]
    example = next(fit for fit in short if fit.status == status)
    advice = Status(status).advice_for(example.certificate)
    which = f" in {len(short)} solves" if len(short) > 1 else ""
    gap = max(fit.certificate.gap for fit in short)
    return f"{short[0].backend} ended with status {status}{which}, at a gap of {gap:.1e}; {advice}"
