"""Constraints A·w ≤ h, with a model's multipliers λ."""

from typing import Any, NamedTuple

import numpy as np

from svmopt.testing.oracle.arithmetic import EPS, LONG, dense, dot


class Constraints(NamedTuple):
    """The dual has v = Σα·s·x − Aᵀλ, and the further term −h·λ."""

    A: Any
    h: Any
    multipliers: Any

    @classmethod
    def of(cls, stated: Any, d: int, multipliers: Any) -> "Constraints":
        """From a builder's argument. Multipliers that are missing or negative count as 0."""
        A, h = (np.zeros((0, d)), 0) if stated is None else stated
        A = dense(A).reshape(-1, d).astype(LONG)
        zeros = np.zeros(len(A), LONG)
        return cls(A, zeros + h, np.maximum(zeros + (0 if multipliers is None else multipliers), 0))

    def over(self, divisor: Any) -> "Constraints":
        """With the multipliers scaled down."""
        return self._replace(multipliers=self.multipliers / divisor)

    def room(self, w: Any) -> Any:
        """h − A·w."""
        return self.h - dot(self.A, w) if len(self.h) else self.h

    def sizes(self, w: Any) -> Any:
        """|A|·|w| + |h|."""
        return np.abs(self.A) @ np.abs(w) + np.abs(self.h) if len(self.h) else self.h

    def are_met(self, w: Any) -> bool:
        """Signs and orders must hold exactly, and a row of k entries to 2(k + 2)·ε of its size."""
        entries = np.count_nonzero(self.A, axis=1)
        order = (entries == 2) & (self.A.sum(axis=1) == 0)
        exact = (self.h == 0) & ((entries == 1) | order)
        return bool((self.room(w) >= -2 * (entries + 2) * EPS * self.sizes(w) * ~exact).all())
