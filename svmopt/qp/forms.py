"""The canonical QP as explicit matrices, each form beside its way back."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp

from svmopt.arrays.checks import Array, Index, as_vector
from svmopt.arrays.memory import require_memory
from svmopt.errors import InputError, UnsupportedError
from svmopt.qp.canonical import Canonical, Point
from svmopt.qp.certificate import Certificate
from svmopt.qp.joint import MULTICLASS, Joint
from svmopt.qp.programme import Programme, verdict_on
from svmopt.qp.projection import Projection
from svmopt.qp.seal import Seal, check_seal, seal_of

NO_MULTIPLIERS = np.empty(0)  # in place of β, for a point that is only a primal model
# The `extensions` that forms hold.
EXPLICIT_EXTENSIONS = (
    *("curvature", "groups", "l1", MULTICLASS),
    *("margins", "quantile", "constraints", "mixed"),
)


@dataclass(frozen=True, eq=False, repr=False)
class QP:
    """minimise ½xᵀPx + qᵀx  subject to  Gx ≤ h,  Ax = b,  lb ≤ x ≤ ub.

    A block that a form lacks is None, and a bound that it lacks is infinite. The dual form's
    matrices are ndarrays; the others' are `scipy.sparse.csc_matrix`.
    """

    form: ClassVar[str]
    source: Canonical
    P: Any
    q: Array
    lb: Array
    ub: Array
    G: Any = None
    h: Any = None
    A: Any = None
    b: Any = None
    certifier: Callable[[Point], Certificate] | None = field(default=None, kw_only=True)
    seal: Seal | None = field(default=None, kw_only=True)

    def __repr__(self) -> str:
        inequalities = 0 if self.h is None else len(self.h)
        equalities = 0 if self.b is None else len(self.b)
        sizes = f"{len(self.q)} variables, {inequalities} inequalities, {equalities} equalities"
        return f"QP({self.form} form: {sizes})"

    @staticmethod
    def lack(qp: Canonical) -> str:
        """Why a canonical QP has no such form, and which it has; empty if it has this one."""
        return "" if qp.gram.linear else 'needs a linear kernel; use form="dual"'

    @classmethod
    def of(cls, qp: Canonical) -> "QP":
        """This form of a canonical QP."""
        raise NotImplementedError

    def point(self, x: Array, z: Array | None = None) -> Point:
        """The way back, from x and the multipliers z ≥ 0 of Gx ≤ h."""
        raise NotImplementedError

    def start(self, point: Point) -> tuple[Array, Array]:
        """The way in: x, and the multipliers of G's or A's rows, for a certified point."""
        raise NotImplementedError

    def sealed(self) -> "QP":
        """This QP, able to tell when it has been edited."""
        return replace(self, seal=seal_of(self))

    def certify(self, x: Any, z: Any = None) -> Certificate:
        """Judge a solver's x. In the primal form, `z` holds the multipliers of Gx ≤ h.

        The certificate is about the problem that this QP was made from, so an edited one refuses.
        """
        if self.seal is not None:
            check_seal(self, self.seal)
        z = None if z is None or self.h is None else as_vector(z, len(self.h), "z")
        point = self.point(as_vector(x, len(self.q), "x"), z)
        if self.certifier:
            return self.certifier(point)
        return verdict_on(self.source, point).certificate

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write this QP as a QPS file, which most QP solvers read."""
        from svmopt.qp.qps import write_qps

        write_qps(path, self.P, self.q, self.G, self.h, self.A, self.b, self.lb, self.ub)

    def project(self, x: Any) -> Array:
        """The feasible point nearest to x, in the dual form."""
        raise UnsupportedError(f'project needs form="dual", and this is the {self.form} form')

    @cached_property
    def _projection(self) -> Projection:
        return Projection(self.source)


def _group_columns(qp: Canonical) -> Array:
    """E, of shape (m, groups): E[j, g] is 1 if variable j is in group g, if it is in any."""
    return np.asarray(qp.group[:, None] == np.arange(len(qp.sums)), dtype=float)


def _signed_rows(qp: Canonical) -> Any:
    """Each variable's row of X, times its sign."""
    X = sp.csr_matrix(qp.gram.rows.matrix)
    return sp.diags(qp.sign) @ (X if qp.m == qp.gram.n else X[qp.row_of(np.arange(qp.m))])


def _diagonal(*parts: Array) -> Any:
    return sp.diags(np.concatenate(parts), format="csc")


class Dual(QP):
    """x = α. For classification this is the textbook P = (yyᵀ)∘K, q = −1, A = yᵀ, b = 0.

    The curvature of a squared loss is added to P's diagonal.
    """

    form = "dual"

    @staticmethod
    def lack(qp: Canonical) -> str:
        if qp.penalty.l1:
            return 'is not a QP in the multipliers alone under an L1 penalty; use form="primal"'
        return ""

    @classmethod
    def of(cls, qp: Canonical) -> QP:
        require_memory(qp.m**2, f"the dual form of {qp.gram.n:,} rows", smaller_choice(qp))
        sign = qp.sign
        rows = qp.row_of(np.arange(qp.m))
        P = qp.gram.full()
        P = P if qp.m == qp.gram.n else P[np.ix_(rows, rows)]
        P *= sign
        P *= sign[:, None]
        if qp.curvature is not None:
            P.flat[:: qp.m + 1] += qp.curvature
        A = _group_columns(qp).T * sign if len(qp.sums) else None
        b = qp.sums.copy() if len(qp.sums) else None
        return cls(qp, P, sign * qp.p, np.zeros(qp.m), qp.width, A=A, b=b)

    def point(self, x: Array, z: Array | None = None) -> Point:
        return Point(self.source.sign * x)

    def start(self, point: Point) -> tuple[Array, Array]:
        return np.abs(point.beta), np.asarray(point.b)

    def project(self, x: Any) -> Array:
        return self._projection(x)


class Primal(QP):
    """x = (w, b, slacks), and α is the multipliers of Gx ≤ h, which has a row for each margin.

    Curvature c gives a margin a slack that costs ξ²/(2c), and so needs no bound. A finite box
    gives it a slack ξ ≥ 0 that costs the box's width times ξ. A hard margin has neither.

    Under an L1 penalty x begins with w⁺ ≥ 0 and w⁻ ≥ 0, and w = w⁺ − w⁻. Each part pays the
    penalty by itself, which keeps P diagonal: at the optimum, one of each pair is 0.
    """

    form = "primal"

    @classmethod
    def of(cls, qp: Canonical) -> QP:
        sign = qp.sign
        l1 = qp.penalty.l1
        groups = len(qp.sums)
        squared_costs = np.empty(0) if qp.curvature is None else 1 / qp.curvature[_curved(qp)]
        linear_costs = qp.width[np.isfinite(qp.width)]
        rows = slack_rows(qp)
        slacks = sp.csc_matrix(
            (np.ones(len(rows)), rows, np.arange(len(rows) + 1)), (qp.m, len(rows))
        )
        intercepts = sp.csr_matrix(sign[:, None] * _group_columns(qp))
        X = _signed_rows(qp)
        parts = [X, -X] if l1 else [X]
        G = -sp.hstack([*parts, intercepts, slacks], format="csc")
        weights = np.ones(len(parts) * qp.gram.rows.d)
        P = _diagonal(
            qp.penalty.l2 * weights, np.zeros(groups), squared_costs, np.zeros_like(linear_costs)
        )
        q = np.concatenate([l1 * weights, qp.sums, np.zeros_like(squared_costs), linear_costs])
        lb = np.where(np.arange(len(q)) < len(q) - len(linear_costs), -np.inf, 0.0)
        if l1:
            lb[: len(weights)] = 0.0
        return cls(qp, P, q, lb, np.full(len(q), np.inf), G, sign * qp.p)

    def point(self, x: Array, z: Array | None = None) -> Point:
        beta = NO_MULTIPLIERS if z is None else self.source.sign * z
        d = self.source.gram.rows.d
        return Point(beta, x[:d] - x[d : 2 * d] if self.source.penalty.l1 else x[:d].copy())

    def start(self, point: Point) -> tuple[Array, Array]:
        qp = self.source
        w = np.asarray(point.w)
        model = np.r_[np.maximum(np.r_[w, -w], 0.0) if qp.penalty.l1 else w, point.b]
        short = np.maximum(self.G[:, : len(model)] @ model - self.h, 0.0)
        squared = np.empty(0)
        if qp.curvature is not None:  # that slack is the cheaper one until α reaches its bound
            curved = _curved(qp)
            squared = np.minimum(short[curved], qp.curvature[curved] * qp.width[curved])
            short[curved] -= squared
        x = np.concatenate([model, squared, short[np.isfinite(qp.width)]])
        return x, np.abs(point.beta)


def _curved(qp: Canonical) -> Index:
    return np.empty(0, np.intp) if qp.curvature is None else np.flatnonzero(qp.curvature)


def slack_rows(qp: Canonical) -> Index:
    """The margin that each slack of the primal form belongs to."""
    return np.concatenate([_curved(qp), np.flatnonzero(np.isfinite(qp.width))])


class Factored(QP):
    """x = (α, w), tied by w = Xᵀβ: the dual without its n×n matrix. P is diagonal.

    Under the elastic net x = (α, w, v), tied by l2·w + v = Xᵀβ, with each |v| at most l1.
    """

    form = "factored"

    @staticmethod
    def lack(qp: Canonical) -> str:
        if not qp.penalty.l2:
            return 'has no w under a pure L1 penalty; use form="primal"'
        return QP.lack(qp)

    @classmethod
    def of(cls, qp: Canonical) -> QP:
        sign = qp.sign
        d = qp.gram.rows.d
        l2 = qp.penalty.l2
        limits = np.full(d if qp.penalty.l1 else 0, qp.penalty.l1)  # of v
        sums = sp.csr_matrix(_group_columns(qp).T * sign)
        ties = sp.hstack([l2 * sp.eye(d), sp.eye(d)]) if len(limits) else sp.eye(d)
        A = sp.bmat([[sums, None], [_signed_rows(qp).T, -ties]])
        b = np.append(qp.sums, np.zeros(d))
        curvature = np.zeros(qp.m) if qp.curvature is None else qp.curvature
        P = _diagonal(curvature, np.full(d, l2), np.zeros_like(limits))
        q = np.append(sign * qp.p, np.zeros(d + len(limits)))
        lb = np.concatenate([np.zeros(qp.m), np.full(d, -np.inf), -limits])
        ub = np.concatenate([qp.width, np.full(d, np.inf), limits])
        return cls(qp, P, q, lb, ub, A=A.tocsc(), b=b)

    def point(self, x: Array, z: Array | None = None) -> Point:
        qp = self.source
        return Point(qp.sign * x[: qp.m], x[qp.m : qp.m + qp.gram.rows.d].copy())

    def start(self, point: Point) -> tuple[Array, Array]:
        qp = self.source
        x = np.r_[np.abs(point.beta), point.w]
        if l1 := qp.penalty.l1:
            x = np.r_[x, qp.gram.rows.combine(qp.by_row(point.beta)).clip(-l1, l1)]
        return x, np.r_[point.b, point.w]


FORMS: dict[str, type[QP]] = {form.form: form for form in (Dual, Primal, Factored)}


def smaller_choice(qp: Canonical) -> str:
    """Advice for a problem whose n×n matrix does not fit."""
    if qp.penalty.l1:
        return 'use backend="auto"'
    if qp.gram.linear:
        return 'use form="primal", or backend="auto"'
    return 'use backend="smo", which never forms the kernel matrix'


def check_form(form: object) -> None:
    """Refuse a name that is not a form's."""
    if not isinstance(form, str) or form not in FORMS:
        raise InputError(
            f"unknown form {form!r}; the forms are {', '.join(FORMS)}, "
            "and for a function marked with @svmopt.backend also data"
        )


def leanest_form(qp: Canonical, linear: str = "primal") -> str:
    """`linear` if the kernel is linear and X is smaller than K; otherwise the dual.

    An L1 penalty gets the primal, the one form that it always has.
    """
    if qp.penalty.l1:
        return "primal"
    return linear if qp.gram.linear and qp.gram.rows.size < qp.gram.n**2 else "dual"


def explicit(qp: Programme, form: str) -> QP:
    """The named form of a programme."""
    check_form(form)
    if isinstance(qp, Joint):
        from svmopt.qp.joint_forms import JOINT_FORMS  # they subclass QP

        return JOINT_FORMS[form].of(qp)
    if lack := FORMS[form].lack(qp):
        raise UnsupportedError(f"the {form} form {lack}")
    return FORMS[form].of(qp)
