"""Restate a problem in units that suit a general solver. The optimum is the same."""

import math
from dataclasses import dataclass, replace

from svmopt.arrays.checks import Array
from svmopt.arrays.layout import mean_centre
from svmopt.arrays.rows import Rows
from svmopt.kernels.gram import Gram
from svmopt.qp.canonical import Point
from svmopt.qp.constrained import centred, needed_multipliers
from svmopt.qp.joint import Joint
from svmopt.qp.penalty import Penalty
from svmopt.qp.programme import Programme

_EASY_STIFFNESS = 100  # past it, the unit of β is the geometric mean of its two possible sizes


@dataclass(frozen=True, eq=False)
class Conditioned:
    """A problem with β in units of `beta_unit` and margins in units of `margin_unit`."""

    qp: Programme
    beta_unit: float = 1.0
    margin_unit: float = 1.0
    centre: Array | None = None
    w_unit: float = 1.0

    @property
    def _same_units(self) -> bool:
        return self.beta_unit == self.margin_unit == self.w_unit == 1

    def back(self, point: Point) -> Point:
        """A solver's point in the original units. The certificate chooses the intercepts."""
        if self._same_units:
            return Point(point.beta, point.w)
        w = None if point.w is None else point.w * self.w_unit
        return Point(point.beta * self.beta_unit, w)

    def forth(self, point: Point | None) -> Point | None:
        """A start in the solver's units."""
        if point is None or (self.centre is None and self._same_units):
            return point
        w = point.w
        b = point.b
        if w is not None and b is not None and self.centre is not None:
            b = b + w @ self.centre
        w = None if w is None else w / self.w_unit
        return Point(point.beta / self.beta_unit, w, None if b is None else b / self.margin_unit)


def condition(qp: Programme) -> Conditioned:
    """Centre X where that is free, and bring margins and multipliers near 1."""
    gram = qp.gram
    centre = None
    if gram.linear and not isinstance(qp, Joint) and qp.centrable:
        centre = mean_centre(qp.data_rows, keep_zeros=True)
        qp = replace(qp, gram=Gram.of_features(centred(qp, gram.rows, centre)))
    # Multipliers are as large as C where the classes overlap, and stop growing where they do not.
    beta_unit = qp.cost / max(1.0, qp.stiffness / _EASY_STIFFNESS) ** 0.5
    if isinstance(qp, Joint):  # whose margins are 1
        w_unit = math.sqrt(beta_unit)
        gram = Gram.of_features(Rows(gram.rows.matrix * w_unit))
        scaled_joint = replace(qp.with_cost_times(1 / beta_unit), gram=gram)
        return Conditioned(scaled_joint, beta_unit, w_unit=w_unit)
    margin_unit = qp.margin_scale
    if qp.homogeneous:
        beta_unit = float(abs(qp.centre()).max())
    beta_unit = max(beta_unit, float(needed_multipliers(qp).max(initial=0.0)))
    factor = beta_unit / margin_unit
    strength = qp.penalty_scale
    w_unit = math.sqrt(beta_unit * margin_unit / strength)
    if gram.linear:
        gram = Gram.of_features(Rows(qp.gram.rows.matrix * math.sqrt(factor / strength)))
    else:
        K = gram.full()
        K *= factor
        gram = Gram.of_matrix(K, gram.precision)
    scaled = replace(
        qp.with_cost_times(1 / beta_unit),
        gram=gram,
        p=qp.p / margin_unit,
        penalty=Penalty(qp.penalty.l1 / (strength * w_unit), qp.penalty.l2 / strength),
        curvature=None if qp.curvature is None else qp.curvature * factor,
    )
    return Conditioned(scaled, beta_unit, margin_unit, centre, w_unit)
