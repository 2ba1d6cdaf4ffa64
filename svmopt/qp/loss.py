"""The loss of one variable, for compiled loops.

A variable with the box [lo, hi] and the curvature c has, at the margin m, the loss

    ℓ(m) = max over lo ≤ β ≤ hi of (−β·m − ½·c·β²).

With c = 0 and a box of width C·u that is the hinge. With c = 1/(2·C·u) and an infinite box it is
the squared hinge. A loop takes `Canonical.curvature` as it is and reads it through
`curvature_at`, so it is written once, and without curvature those terms are compiled away.
"""

from typing import Any, TypeAlias

import numpy as np
from numba import types
from numba.extending import overload
from numpy.typing import NDArray

from svmopt.arrays.checks import Array
from svmopt.arrays.jit import OPTIONS, inner, jit

Curvature: TypeAlias = Array | None  # c for each variable; None if all are 0
Groups: TypeAlias = NDArray[np.uint8]


def curvature_at(curvature: Curvature, j: Any) -> float:
    """c of variable j."""
    return 0.0 if curvature is None else float(curvature[j])


@overload(curvature_at, jit_options={**OPTIONS, "forceinline": True}, strict=False)  # type: ignore[untyped-decorator]
def _curvature_at(curvature: Any, j: Any) -> Any:
    if isinstance(curvature, types.NoneType):
        return lambda curvature, j: 0.0
    return lambda curvature, j: curvature[j]


@inner
def clip(value: float, lo: float, hi: float) -> float:
    """`value` moved into [lo, hi]."""
    value = value if value > lo else lo
    return value if value < hi else hi


@inner
def maximiser(margin: float, lo: float, hi: float, c: float) -> float:
    """The β that attains ℓ(m), which is −ℓ′(m): the multiplier that the margin asks for."""
    if c != 0.0:
        return clip(-margin / c, lo, hi)
    return hi if margin < 0.0 else lo if margin > 0.0 else 0.0


@inner
def loss_at(margin: float, asked: float, c: float) -> float:
    """ℓ(m), given the `maximiser`."""
    return -asked * (margin + c * asked / 2 if c != 0.0 else margin)


@inner
def complementarity_at(margin: float, asked: float, beta: float, c: float) -> float:
    """ℓ(m) + β·m + ½·c·β², given the `maximiser`. It is not negative for any β in the box."""
    return (beta - asked) * (margin + c * (beta + asked) / 2 if c != 0.0 else margin)


@jit
def loss_and_complementarity(
    margins: Array, b: float, beta: Array, lo: Array, hi: Array, curvature: Curvature
) -> tuple[float, float]:
    """Both sums at `margins` + b, with no allowance for rounding: a solver's own estimate."""
    loss = 0.0
    complementarity = 0.0
    for j in range(len(margins)):
        margin = margins[j] + b
        c = curvature_at(curvature, j)
        asked = maximiser(margin, lo[j], hi[j], c)
        loss += loss_at(margin, asked, c)
        complementarity += abs(complementarity_at(margin, asked, beta[j], c))
    return loss, complementarity
