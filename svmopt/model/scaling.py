"""Standardising: each feature to mean 0 and standard deviation 1."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from svmopt.arrays.checks import EPS, Array, Matrix, as_matrix, check_names
from svmopt.arrays.layout import shifted
from svmopt.arrays.memory import require_memory
from svmopt.errors import InputError
from svmopt.model.decision import DecisionFunction
from svmopt.model.state import VERSION, VERSION_KEY, State, check_version, public


@public
@dataclass(frozen=True, eq=False)
class Scaling:
    """x ↦ (x − centre) / scale."""

    centre: Array
    scale: Array
    features: tuple[str, ...] | None = None  # that a frame must have, as a pipeline's first step

    def __getstate__(self) -> State:
        return {VERSION_KEY: VERSION, **vars(self)}

    def __setstate__(self, state: State) -> None:
        check_version(state.get(VERSION_KEY, 0), "the pickle")
        vars(self).update(vars(Scaling(state["centre"], state["scale"], state.get("features"))))

    def __call__(self, X: Any, overwrite: bool = False) -> Matrix:
        """X scaled. It is a copy, unless X is dense and `overwrite` allows it to be changed."""
        check_names(X, self.features)
        X = as_matrix(X)
        if X.shape[1] != len(self.scale):
            raise InputError(
                f"X has {X.shape[1]} features, but the model expects {len(self.scale)}"
            )
        if sp.issparse(X):
            X = shifted(X, self.centre)
            X.data /= self.scale[X.indices]
        else:
            X = np.subtract(X, self.centre, out=X if overwrite else None)
            X /= self.scale
        return X

    def widened(self, n_features: int) -> "Scaling":
        """The scaling of rows with more features, which it leaves as they are."""
        extra = 0, n_features - len(self.scale)
        return Scaling(np.pad(self.centre, extra), np.pad(self.scale, extra, constant_values=1))

    def folded_into(self, linear: DecisionFunction) -> DecisionFunction:
        """A linear function of scaled rows, as one of the rows themselves."""
        shift = self.centre if linear.shift is None else self.centre + self.scale * linear.shift
        return replace(linear, coef=(linear.coef.T / self.scale).T, shift=shift)


class Moments(NamedTuple):
    """The mean and the standard deviation of each column."""

    rows: int
    mean: Array
    deviation: Array
    centred: Any = True  # which columns lose their mean

    @classmethod
    def of(cls, X: Matrix) -> "Moments":
        """Sparse X stays sparse: its columns are centred only if they are more than half full."""
        n, d = X.shape
        require_memory(8 * d, f"scaling {d:,} features", "leave out --scale")
        mean = np.asarray(X.sum(axis=0)) / n
        with np.errstate(over="ignore", invalid="ignore"):
            if not sp.issparse(X):
                return cls(n, mean, X.std(axis=0))
            stored = np.bincount(X.indices, minlength=d)
            squares = np.bincount(X.indices, (X.data - mean[X.indices]) ** 2, d)
            return cls(n, mean, np.sqrt((squares + (n - stored) * mean**2) / n), stored > n / 2)

    def varying(self) -> Any:
        """A mask of the columns that deviate by more than the rounding of their mean."""
        return self.deviation > self.rows * EPS * np.abs(self.mean)

    def scaling(self) -> Scaling:
        """The scaling that standardises these columns. A constant one is not divided."""
        finite = np.isfinite(self.deviation)
        if not finite.all():
            raise InputError(f"feature {finite.argmin() + 1} is too large to scale")
        centre = np.where(self.centred, self.mean, 0.0)
        return Scaling(centre, np.where(self.varying(), self.deviation, 1.0))

    def gamma(self, gamma: float | str) -> float | str:
        """gamma, with "scale" as it would be if every column were centred: sparse ones are not."""
        return 1 / max(int(self.varying().sum()), 1) if gamma == "scale" else gamma
