"""The set A·w ≤ h: whether a w is in it, and the way in. See docs/certificate.md.

Constraint k is a row r = −A_k with p = h_k, and so has the margin r·w + p ≥ 0.

A comparison, w_i ≤ w_j or w_i against a float64, is met exactly. Any other row has a computed
margin m̂ with an error of at most e = (entries + 2)·(EPS/2)·(|r|·|w| + |p|), in any order of
summing (Higham, 2002, section 3.1). It is *clear* if m̂ ≥ e, and then holds exactly. Where the
set has no interior, as in a band of no width, no float64 w may be clear. Aiming at m = 0 from a
computed margin misses by e, and computing the margin again errs by e more. So a row is *met* if
m̂ ≥ −2e, which breaks it by 3e at most.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from svmopt.arrays.checks import EPS, Array, Index, dense
from svmopt.arrays.jit import jit
from svmopt.arrays.memory import require_memory
from svmopt.arrays.rows import Raw, Rows, dot_and_size, frozen
from svmopt.qp.orders import pass_on_limits, pool, survey

Mask = NDArray[np.bool_]

_MET = 2  # errors, by which a computed margin may be below 0
_CLEARANCE = 3  # errors, at which a row is aimed: the same 2, and the 1 that makes it clear
_ROUNDS = 30  # of corrections; a near point needs one or two, and each other pins more weights
_DEPENDENT = 1e-13  # a singular value of unit rows that is below this is their rounding
_CANCELLED = 1e-10  # of its correction, what is left of a weight that belongs at 0
_CANCELLING = 1e-12  # of its terms, what a linear programme leaves of a sum that is 0
_SHORT_OF_BOUNDARY = 1 - 1e-9  # of the way from the anchor


@jit
def _scores_and_sizes(X: Raw, rows: Index, w: Array, out: Array) -> None:
    for k in range(len(rows)):
        out[0, k], out[1, k] = dot_and_size(X, rows[k], w)


class Anchor(NamedTuple):
    """A w that meets the constraints; or else None, and any that contradict each other."""

    w: Array | None
    conflict: Index | None = None


class Polyhedron:
    """The constraints whose margins are X·w + p."""

    def __init__(self, X: Rows, p: Array) -> None:
        self.X = X
        self.p = p
        places = np.empty((3, len(p)), np.intp)
        values = np.empty((2, len(p)))
        survey(X.raw, places, values)
        entries, high, low = places
        total, size = values
        # A bound −p/r is a float64 if r is a power of 2.
        bound = (entries == 1) & ((p == 0) | (np.frexp(size)[0] == 0.5))
        compares = bound | ((entries == 2) & (total == 0) & (p == 0))
        self.general = (~compares).nonzero()[0]
        self.noise = (entries[self.general] + 2) * (EPS / 2)

        # Each comparison is z[low] ≤ z[high], where z is w and then the bounds.
        self.comparisons = compares.nonzero()[0]
        self.bounds = -p[bound] / total[bound] + 0.0  # and not −0
        node = X.d - 1 + bound.cumsum()
        self.low = np.where(low < 0, node, low)[compares]
        self.high = np.where(high < 0, node, high)[compares]
        self.size = size[compares]

    @cached_property
    def limits(self) -> tuple[Array, Array]:
        """The least and the largest value that the comparisons allow each weight."""
        d = self.X.d
        floor = np.concatenate([np.full(d, -np.inf), self.bounds])
        ceiling = np.concatenate([np.full(d, np.inf), self.bounds])
        pass_on_limits(self.low, self.high, floor, ceiling)
        return floor[:d], ceiling[:d]

    @property
    def is_box(self) -> bool:
        """Whether each constraint bounds one weight."""
        return len(self.bounds) == len(self.p)

    def box_multipliers(self, v: Array) -> Array:
        """In a box, the multipliers that bring v to the nearest w, which is v clipped."""
        floor, ceiling = self.limits
        d = len(v)
        is_floor = self.low >= d
        column = np.where(is_floor, self.high, self.low)
        push = np.where(is_floor, self.bounds - v[column], v[column] - self.bounds)
        # Of several bounds on one side of a weight, one of the tightest does all the pushing.
        tightest = (self.bounds == np.where(is_floor, floor[column], ceiling[column])) & (push > 0)
        owner = np.empty(d, np.intp)
        owner[column[tightest]] = tightest.nonzero()[0]
        return np.asarray(push / self.size * (tightest & (owner[column] == np.arange(len(push)))))

    def net(self, multipliers: Array) -> None:
        """Take from each two opposite general rows, in place, the multiplier that they share.

        That never lowers the dual bound, and in an equality nothing else holds it back.
        """
        if np.count_nonzero(multipliers[self.general]) > 1:
            one, other = self._opposites
            shared = np.maximum(np.minimum(multipliers[one], multipliers[other]), 0.0)
            multipliers[one] -= shared
            multipliers[other] -= shared

    @cached_property
    def _opposites(self) -> tuple[Index, Index]:
        """Pairs of rows with opposite products with one vector. A false pair is no danger."""
        marks = self.X.times(np.sin(np.arange(1.0, self.X.d + 1)))[self.general]
        _, one, other = np.intersect1d(marks, -marks, return_indices=True)
        return self.general[one[marks[one] > 0]], self.general[other[marks[one] > 0]]

    def margins(self, w: Array) -> tuple[Array, Array]:
        """Each constraint's margin, and a bound on its error. A comparison's sign is exact."""
        margins, errors = np.empty((2, len(self.p)))
        if len(self.comparisons):
            z = np.concatenate([w, self.bounds])
            compared = self.size * (z[self.high] - z[self.low])
            margins[self.comparisons] = compared
            errors[self.comparisons] = EPS * np.abs(compared)
        if len(self.general):
            margins[self.general], errors[self.general] = self._general_margins(w)
        return margins, errors

    def _general_margins(self, w: Array) -> tuple[Array, Array]:
        p = self.p[self.general]
        out = np.empty((2, len(p)))
        _scores_and_sizes(self.X.raw, self.general, frozen(w), out)
        return out[0] + p, self.noise * (out[1] + np.abs(p))

    def certified_margins(self, w: Array) -> tuple[Array, Array]:
        """The margins as the certificate takes them: a row that is met has no loss.

        Such a row gets a margin of max(m̂, 0) + 2e, which is above its true one and above 0. So
        its complementarity is overstated, and the dual bound holds whether h is as it was stated
        or is raised to A·w.
        """
        margins, errors = self.margins(w)
        errors *= _MET
        return np.where(margins >= -errors, np.maximum(margins, 0.0) + errors, margins), errors

    def contains(self, w: Array) -> bool:
        """Whether w meets every constraint."""
        margins, errors = self.margins(w)
        return bool((margins >= -_MET * errors).all())

    def entered(self, w: Array, active: Mask) -> Array:
        """A w near this one that meets the constraints, and is exactly on `active` comparisons.

        It is not the nearest. From a point far outside, it is found on the way from the anchor.
        """
        inside = self._near(w, active)
        if inside is not None:
            return inside
        anchor = self.anchor.w
        if anchor is None:
            return w
        w = self._ordered(w)
        anchor = np.where(self._columns, anchor, w)
        room, errors = self._general_margins(anchor)
        room = np.maximum(room - _CLEARANCE * errors, 0.0)
        short = -self._general_margins(w)[0]
        share = (room[short > 0] / (room + short)[short > 0]).min(initial=1.0)
        inside = self._ordered(anchor + _SHORT_OF_BOUNDARY * share * (w - anchor))
        return inside if self.contains(inside) else anchor

    def _near(self, w: Array, active: Mask) -> Array | None:
        w = self._ordered(w, active[self.comparisons])
        if not len(self.general):
            return w
        inside = self._corrected(w, active[self.general], relative=True)
        if inside is None:
            inside = self._corrected(w, np.zeros(len(self.general), bool), relative=False)
        return inside

    def _ordered(self, w: Array, tied: Mask | None = None) -> Array:
        """w with every comparison met.

        Clipping to the `limits` keeps the order, since they are in that order themselves.
        """
        if not len(self.comparisons):
            return w
        d = len(w)
        pools = np.arange(d + len(self.bounds))
        z = np.concatenate([w, self.bounds])
        weights = np.where(pools < d, 1.0, np.inf)
        ties = np.zeros(len(self.low)) if tied is None else tied.astype(float)
        pool(self.low, self.high, ties, weights, z, pools)
        floor, ceiling = self.limits
        return np.asarray(np.minimum(np.maximum(z[:d], floor), ceiling))

    def _corrected(self, w: Array, active: Mask, relative: bool) -> Array | None:
        """w after least-squares steps onto the general rows that are not clear; None if in vain.

        `relative` steps are in proportion to each weight, so they keep zeros and know no units.
        The others may also part what the comparisons hold together, at the first step.
        """
        aimed = np.zeros(len(active), bool)
        for count in range(_ROUNDS):
            margins, errors = self._general_margins(w)
            unclear = margins < np.where(aimed, -_MET * errors, errors)
            if not unclear.any():
                return w
            if relative and not (unclear & ~aimed).any() and count > _MET:
                return None
            aimed = unclear | (aimed | active if relative else margins < 2 * _CLEARANCE * errors)
            rows = self.X.matrix[self.general[aimed]]
            scales = np.abs(w) if relative else np.ones(len(w))
            pools = self._held_together(w) if relative or count else None
            step = _least_step(rows, scales, pools, margins[aimed], errors[aimed])
            w = w + step
            w[np.abs(w) <= _CANCELLED * np.abs(step)] = 0.0
            w = self._ordered(w)
        return None

    def pools(self, tied: Mask) -> tuple[Index, Index]:
        """The pool of each weight and each bound, and a forest of the `tied` that makes those.

        A pool from the number of weights up has a bound in it, and so is fixed.
        """
        pools = np.arange(self.X.d + len(self.bounds))
        weights = np.where(pools < self.X.d, 1.0, np.inf)
        ties = tied.astype(float)
        pool(self.low, self.high, ties, weights, np.zeros(len(pools)), pools)
        return pools, (ties < 0).nonzero()[0]

    def _held_together(self, w: Array) -> Index | None:
        """The pool of each weight, by the comparisons that w is on; from len(w) up, it is fixed."""
        if not len(self.comparisons):
            return None
        z = np.concatenate([w, self.bounds])
        return self.pools(z[self.low] == z[self.high])[0][: len(w)]

    @cached_property
    def _columns(self) -> Mask:
        """The weights that some constraint speaks of."""
        return np.asarray(abs(self.X.matrix).sum(axis=0) > 0)

    @cached_property
    def anchor(self) -> Anchor:
        """Some w in the set: one near 0 if that is easily found, or else the deepest."""
        nothing = np.zeros(len(self.p), bool)
        w = self._near(np.zeros(self.X.d), nothing)
        if w is not None and self.contains(w):
            return Anchor(w)
        deepest, weights = _deepest(sp.csr_array(self.X.matrix), self.p)
        w = self._near(deepest, nothing)
        if w is not None and self.contains(w):
            return Anchor(w)
        # Farkas's lemma: the rows, with these weights, must cancel and leave a negative margin.
        cancel = np.abs(self.X.combine(weights)) <= _CANCELLING * (weights @ abs(self.X.matrix))
        proved = cancel.all() and weights @ self.p < -EPS * (weights @ np.abs(self.p))
        return Anchor(None, weights.nonzero()[0] if proved else None)


def _least_step(
    rows: Array, scales: Array, pools: Index | None, margins: Array, errors: Array
) -> Array:
    """The least step, in units of `scales`, that clears these rows or else puts them at 0.

    The weights of one pool have one scale, and move as one.
    """
    d = len(scales)
    if pools is not None:
        free = (pools < d).nonzero()[0]
        rows = rows @ sp.csr_array((np.ones(len(free)), (free, pools[free])), (d, d))
    moving = (scales * abs(rows).sum(axis=0)).nonzero()[0]
    require_memory(3 * len(margins) * len(moving), "meeting the constraints", "state fewer")
    B = dense(rows[:, moving]) * scales[moving]
    lengths = np.sqrt((B * B).sum(axis=1, keepdims=True))
    lengths[lengths == 0] = 1.0
    wanted = np.column_stack([-margins, _CLEARANCE * errors])
    onto, inwards = np.linalg.lstsq(B / lengths, wanted / lengths, rcond=_DEPENDENT)[0].T
    if (B @ inwards >= -errors / 4).all():  # or else clearing some rows would break others
        onto = onto + inwards
    step = np.zeros(d + 1)  # the last entry is for the weights that are fixed
    step[moving] = onto * scales[moving]
    return step[:d] if pools is None else step[np.minimum(pools, d)]


def _deepest(rows: sp.csr_array, p: Array) -> tuple[Array, Array]:
    """The w whose least margin is largest, by a linear programme, and the rows' multipliers."""
    from scipy.optimize import linprog

    def reciprocals(matrix: sp.csr_array, axis: int) -> Array:
        sizes = dense(abs(matrix).max(axis=axis)).ravel()
        return np.asarray(1 / np.where(sizes > 0, sizes, 1.0))

    by_column = reciprocals(rows, 0)
    rows = rows @ sp.diags_array(by_column)
    by_row = reciprocals(rows, 1)
    unit = float((-p * by_row).max())  # positive, or 0 would be in the set
    G = sp.hstack([sp.diags_array(-by_row) @ rows, np.ones((len(p), 1))])
    costs = np.append(np.zeros(len(by_column)), -1.0)
    bounds = [(None, None)] * len(by_column) + [(None, 1.0)]
    result = linprog(costs, G, p * by_row / unit, bounds=bounds)
    if result.x is None:
        return np.zeros(len(by_column)), np.zeros(len(p))
    return result.x[:-1] * by_column * unit, np.maximum(-result.ineqlin.marginals, 0.0) * by_row
