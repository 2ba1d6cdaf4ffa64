"""K, the Gram matrix of the training rows, as an operator that need never be formed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.linalg

from svmopt.arrays.checks import EPS, Array, Index
from svmopt.arrays.layout import shifted
from svmopt.arrays.memory import require_memory
from svmopt.arrays.rows import Rows, frozen, largest_size
from svmopt.kernels.definite import LARGEST_TEST, is_definite, is_saturated
from svmopt.kernels.engines import Engine, Stored, computed
from svmopt.kernels.formula import Kernel

_RANK_NOISE = 4  # times the precision; a smaller pivot is rounding
_USE_SMO = 'use backend="smo", which never forms the kernel matrix'


@dataclass(frozen=True, eq=False)
class Gram:
    """K[i, j] = kernel(rows[i], rows[j]), with its values from `engine`.

    With a linear kernel the rows are the features themselves, so a penalised intercept is a last
    column of ones.
    """

    kernel: Kernel
    engine: Engine
    _rows: Rows | None = None
    shift: Array | None = None  # what was taken from each of the user's rows
    precision: float = EPS  # of the kernel values as the user supplied them
    # Grounds for taking K, and so every part of it, as positive semidefinite:
    assumed: bool = False  # the user vouches for it
    proven: bool = False  # these rows, or more, have passed the test

    def __post_init__(self) -> None:
        if self.shift is not None:
            self.__dict__["shift"] = frozen(self.shift)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(
            (name, frozen(value) if isinstance(value, np.ndarray) else value)
            for name, value in state.items()
        )

    @classmethod
    def of_rows(
        cls, kernel: Kernel, X: Rows, shift: Array | None = None, precision: float = EPS
    ) -> "Gram":
        """The operator that computes its values from X, the user's rows less `shift`."""
        return cls(kernel, computed(kernel, X, X), X, shift, precision)

    @classmethod
    def of_features(cls, X: Rows, shift: Array | None = None) -> "Gram":
        """The operator XXᵀ."""
        return cls.of_rows(Kernel(), X, shift)

    @classmethod
    def of_matrix(cls, K: Array, precision: float = EPS, offset: float = 0.0) -> "Gram":
        """The operator of a symmetric matrix, with `offset` added to each entry."""
        engine = Stored(K + offset if offset else K, np.arange(len(K)))
        return cls(Kernel("precomputed", offset=offset), engine, None, None, precision)

    @property
    def linear(self) -> bool:
        """Whether K = XXᵀ, so that a model is one vector w."""
        return self.kernel.name == "linear"

    @property
    def precomputed(self) -> bool:
        """Whether K was given as a matrix, so that there are no `rows`."""
        return self._rows is None

    @property
    def is_stored(self) -> bool:
        """Whether all of K is in memory."""
        return type(self.engine) is Stored

    @property
    def rows(self) -> Rows:
        """The user's rows less `shift`, for a kernel that is not precomputed."""
        assert self._rows is not None
        return self._rows

    @cached_property
    def n(self) -> int:
        """The number of rows."""
        return len(self.diagonal) if self.precomputed else self.rows.n

    @cached_property
    def diagonal(self) -> Array:
        """K[i, i]."""
        return frozen(self.engine.diagonal())

    @cached_property
    def roots(self) -> Array:
        """‖φ(x_i)‖. K[i, j], and each term that it is summed from, is at most roots[i]·roots[j]."""
        kernel = self.kernel
        if kernel.name != "poly" or kernel.coef0 >= 0:
            return frozen(np.sqrt(np.abs(self.diagonal)))
        return frozen(np.sqrt(replace(kernel, coef0=-kernel.coef0).diagonal(self.rows.norms)))

    @cached_property
    def scale(self) -> float:
        """The size of a typical entry: the mean of the diagonal, or 1 if that is 0."""
        return abs(float(self.diagonal.sum())) / self.n or 1.0

    @cached_property
    def largest(self) -> float:
        """The size of the largest entry on the diagonal, or 1 if that is 0."""
        return largest_size(self.diagonal) or 1.0

    @property
    def cost(self) -> float:
        """Rough nanoseconds for one value."""
        return self.engine.cost

    def block(self, rows: Index, columns: Index, dtype: Any = np.float64, out: Any = None) -> Any:
        """K[rows][:, columns]. See `Engine.block`."""
        return self.engine.block(rows, columns, dtype, out)

    def product(self, rows: Index, columns: Index, coef: Array, dtype: Any = np.float64) -> Array:
        """K[rows][:, columns] @ coef."""
        return self.engine.product(rows, columns, coef, dtype)

    def times(self, coef: Array) -> Array:
        """K @ coef."""
        if self.linear:
            return self.rows.times(self.rows.combine(coef))
        support = np.flatnonzero(coef)
        return self.product(np.arange(self.n), support, coef[support])

    def full(self) -> Array:
        """A new n×n array of K."""
        require_memory(self.n**2, f"a kernel matrix of {self.n:,} rows", _USE_SMO)
        if self.linear and not self.is_stored and not self.rows.sparse:
            return np.asarray(self.rows.matrix @ self.rows.matrix.T)
        everything = np.arange(self.n)
        return np.asarray(self.block(everything, everything))

    def as_given(self, rows: Index) -> Array:
        """These rows of a precomputed matrix as the user gave it, with every column."""
        assert isinstance(self.engine, Stored)
        return np.asarray(self.engine.matrix[self.engine.index[rows]] - self.kernel.offset)

    def stored(self) -> "Gram":
        """This operator with its values computed once. What is taken from it shares them."""
        if self.is_stored:
            return self
        engine = Stored(self.full(), np.arange(self.n))
        return self._through(engine, self._rows)

    def take(self, rows: Index) -> "Gram":
        """The operator of some of the rows."""
        X = None if self.precomputed else type(self.rows)(self.rows.matrix[rows])
        return self._through(self.engine.take(rows, X), X)

    def _through(self, engine: Engine, X: Rows | None) -> "Gram":
        """`replace`, whose microseconds would show in a small fit."""
        return Gram(self.kernel, engine, X, self.shift, self.precision, self.assumed, self.proven)

    def uncentred(self) -> "Gram":
        """The operator of the user's own rows. The shift changes only a linear kernel."""
        if not self.linear or self.shift is None:
            return self
        return Gram.of_rows(self.kernel, Rows(shifted(self.rows.matrix, -self.shift)))

    @property
    def needs_test(self) -> bool:
        """Whether nothing but a test can say that K is positive semidefinite."""
        return not (self.kernel.always_definite or self.assumed or self.proven)

    @cached_property
    def definite(self) -> bool | None:
        """Whether K is positive semidefinite to its precision; None if too large to test."""
        return not self.needs_test or self._passes(self.largest)

    def tested(self, unit: float) -> "Gram":
        """This operator, `proven` if it passes as strict a test as entries of size `unit` get."""
        return replace(self, proven=True) if self._passes(unit) else self

    @property
    def _looks_constant(self) -> bool:
        """Whether this is a sigmoid, small enough to test, whose diagonal is at its upper limit."""
        sigmoid = self.kernel.name == "sigmoid" and self.n <= LARGEST_TEST
        return sigmoid and bool(self.diagonal.min() == 1 + self.kernel.offset)

    def _passes(self, unit: float) -> bool | None:
        if self._looks_constant and is_saturated(self.engine, self.n, self.largest):
            return True
        return is_definite(self.engine, self.n, unit, self.precision)

    def factor(self) -> Rows:
        """F with K = FFᵀ to rounding, and as many columns as K has rank."""
        K = self.full()
        floor = _RANK_NOISE * self.precision * K.diagonal().max()
        L, order, rank, _ = scipy.linalg.lapack.dpstrf(K.T, tol=floor, lower=1, overwrite_a=1)
        F = np.zeros((self.n, max(rank, 1)))
        F[order - 1, :rank] = np.tril(L[:, :rank])
        return Rows(F)

    def features(self) -> Rows:
        """Rows whose inner products are K: X itself if the kernel is linear."""
        return self.rows if self.linear else self.factor()
