"""`form="data"`: the problem as X and y in the user's own units, and the way back."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from svmopt.arrays.checks import Array, Index, as_floats, as_vector
from svmopt.arrays.memory import require_memory
from svmopt.arrays.rows import Rows
from svmopt.backends.base import EXTENSIONS
from svmopt.errors import InputError
from svmopt.kernels.gram import Gram
from svmopt.qp.canonical import Canonical, Kind, Point
from svmopt.qp.forms import NO_MULTIPLIERS

DATA = "data"
DATA_EXTENSIONS = "curvature", "l1"  # the `extensions` that `Data` can state

_KEYS = "w", "b", "alpha"


def lack(qp: Canonical) -> str:
    """What a problem is that X, y and C cannot state; empty if they can."""
    if beyond := [name for name in qp.extensions if name not in DATA_EXTENSIONS]:
        return f"a problem with {EXTENSIONS[beyond[0]]}"
    if qp.kind not in (Kind.CLASSIFIER, Kind.TUBE):
        return "a one-class or nu model"
    return "an infinite C" if qp.hard else ""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Data:
    """minimise R(w) + C·Σ weights[i]·loss(y[i], w·φ(X[i]) + b). The arrays are read-only.

    R is ½‖w‖², or with `l1_ratio` = r, r·‖w‖₁ + ½(1 − r)·‖w‖². A penalised b is one more entry
    of w in it. Rows of zero weight are left out.
    """

    X: Any  # an ndarray or a `csr_array`; None under a precomputed kernel
    y: Array  # ±1, or the targets
    C: float
    weights: Array  # of each row, its class's weight included
    task: str  # "classification" or "regression"
    loss: str  # as the builder names it
    epsilon: float | None  # of a regression
    intercept: str  # "free", "penalized" or "none"
    l1_ratio: float
    source: Canonical

    def __repr__(self) -> str:
        kernel = self.source.gram.kernel.name
        return f"Data({self.task}, {len(self.y)} rows, kernel={kernel}, C={self.C:g})"

    @property
    def linear(self) -> bool:
        """Whether the kernel is linear, so that a model may be given as w."""
        return self.source.gram.linear

    @cached_property
    def _every_row(self) -> Index:
        return np.arange(len(self.y))

    @cached_property
    def _gram(self) -> Gram:
        """A linear problem's own rows may be centred, or have a column of ones."""
        return Gram.of_features(Rows(self.X)) if self.linear else self.source.gram

    def kernel(self, rows: Any, columns: Any) -> Any:
        """K[rows][:, columns], computed now. Each is a slice, indices, a mask or one index.

        As in NumPy, one index drops its axis.
        """
        chosen = self._every_row[rows], self._every_row[columns]
        left, right = (np.ravel(each) for each in chosen)
        what = f"a block of {len(left):,} by {len(right):,} kernel values"
        require_memory(len(left) * len(right), what, "ask for fewer at a time")
        if self.linear and isinstance(self.X, np.ndarray):
            values = self._rows(rows, left) @ self._rows(columns, right).T
        else:
            values = self._gram.block(left, right)
            if offset := self._gram.kernel.offset:
                values -= offset
        return values.reshape(np.shape(chosen[0]) + np.shape(chosen[1]))[()]

    def _rows(self, index: Any, numbers: Index) -> Any:
        return self.X[index if isinstance(index, slice) else numbers]  # a slice copies nothing

    def point(self, value: Any) -> Point:
        """The way back, from dict(w=, b=), dict(alpha=), or all three."""
        if not isinstance(value, Mapping):
            kind = "None" if value is None else type(value).__name__
            raise InputError(f"it must give dict(w=, b=) or dict(alpha=), and gave {kind}")
        if unknown := [key for key in value if key not in _KEYS]:
            raise InputError(f"it gave {unknown[0]!r}, but the keys are {', '.join(_KEYS)}")
        w, b, alpha = map(value.get, _KEYS)
        if w is None and alpha is None:
            raise InputError("it gave neither w nor alpha")
        if w is None and not self.source.penalty.l2:
            raise InputError("under a pure L1 penalty alpha does not fix the model; give w")
        b = None if b is None else as_vector(np.ravel(as_floats(b, "b")), 1, "b")
        if self.intercept == "none" and b is not None and b.any():
            raise InputError(f'b must be 0 with intercept="none", not {b[0]:g}')
        return Point(self._beta(alpha), None if w is None else self._weights(w, b))

    def _beta(self, alpha: Any) -> Array:
        if alpha is None:
            return NO_MULTIPLIERS
        given = as_vector(alpha, len(self.y), "alpha")
        return self.source.split(given) if self.source.tube else self.y * given

    def _weights(self, w: Any, b: Array | None) -> Array:
        """The certificate chooses a free intercept, as it does in every form."""
        if not self.linear:
            raise InputError("w describes only a linear model; give alpha")
        given = as_vector(np.ravel(as_floats(w, "w")), self.X.shape[1], "w")
        if self.intercept != "penalized":
            return given.copy()
        if b is None:
            raise InputError("a penalised intercept is part of the model; give b with w")
        return np.append(given, b)
