"""The active-set method of pivoting.py, compiled.

The basic variables have margins of 0. Each other one stays where it is, which need not be a bound,
until a pivot moves it. Violations are as in coordinate_loops.py.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from svmopt.arrays.checks import Array
from svmopt.arrays.jit import inlined, inner, jit
from svmopt.arrays.rows import Raw, add_row, dot, dot_and_size
from svmopt.backends.native.basis import Basis, append, remove, solve
from svmopt.backends.native.common import Fields, Positions, Variables
from svmopt.backends.native.coordinate_loops import to_front
from svmopt.qp.loss import clip

_NOISE = 16  # times the worst basic margin, which is all rounding; a violation must be larger,
_LEAST_VIOLATION = 1e-13  # and larger than this share of a basic variable's p
_SKEW = 1e-10  # of a product's terms; a direction that is off by more is made conjugate again
_SHRINK = 3  # typical violations; a variable that is pressed harder to its bound is not priced
_STILL = 0.5  # of a typical violation, that must be left of one when its turn comes,
_DEGENERATE = 1e-11  # and of its p; with less, its row is most likely in the basis's span


class Vertex(NamedTuple):
    """The method's point."""

    beta: Array
    w: Array  # the constant feature's weight is last
    violations: Array
    order: Positions  # of the variables: those that are priced come first
    constant: float  # these two are the `Intercept`
    free: bool
    first_constraint: int  # the variables from here to before the next have no intercept
    past_constraints: int
    unit: float  # a typical margin, or 0; a variable's p counts as at least this


@inlined
def _has_intercept(vertex: Vertex, j: Any) -> bool:
    """Whether variable j is in the sum that a free intercept holds."""
    return bool(vertex.free & ((j < vertex.first_constraint) | (j >= vertex.past_constraints)))


@inlined
def _size_of(variables: Variables, vertex: Vertex, j: Any) -> float:
    """What the rounding of a margin near 0 is in proportion to."""
    return float(max(abs(variables.p[j]), vertex.unit))


@inner
def _anchor(vertex: Vertex, basis: Basis, size: int) -> int:
    """The first slot whose variable has the free intercept, and so sets it; −1 if there is none."""
    for slot in range(size if vertex.free else 0):
        if _has_intercept(vertex, basis.members[slot]):
            return slot
    return -1


@inlined
def _score(X: Raw, row: Any, constant: float, w: Array) -> float:
    return float(dot(X, row, w) + constant * w[len(w) - 1])


@inlined
def _margin(X: Raw, variables: Variables, vertex: Vertex, j: Any) -> float:
    """Without a free intercept."""
    return float(_score(X, variables.rows[j], vertex.constant, vertex.w) + variables.p[j])


@inlined
def _violation(X: Raw, variables: Variables, vertex: Vertex, j: Any, b: float) -> float:
    margin = _margin(X, variables, vertex, j) + (b if _has_intercept(vertex, j) else 0.0)
    asked = variables.hi[j] if margin < 0.0 else variables.lo[j]
    return -abs(margin) if vertex.beta[j] == asked else abs(margin)


@inner
def _intercept(X: Raw, variables: Variables, vertex: Vertex, basis: Basis, size: int) -> float:
    anchor = _anchor(vertex, basis, size)
    return -_margin(X, variables, vertex, basis.members[anchor]) if anchor >= 0 else 0.0


@inner
def _image(X: Raw, variables: Variables, constant: float, basis: Basis, count: int) -> None:
    """image = Xᵀ·move, over the first `count` slots."""
    image = basis.image
    for k in range(len(image)):
        image[k] = 0.0
    total = 0.0
    for r in range(count):
        move = basis.move[r]
        if move != 0.0:
            add_row(X, variables.rows[basis.members[r]], move, image)
            total += move
    image[len(image) - 1] = constant * total


@inner
def _conjugate(X: Raw, variables: Variables, constant: float, basis: Basis, size: int) -> None:
    """Take from the move all that its image does to the basic margins."""
    for r in range(size):
        basis.gradient[r] = _score(X, variables.rows[basis.members[r]], constant, basis.image)
    solve(basis, size)


@inner
def _is_skewed(X: Raw, variables: Variables, vertex: Vertex, basis: Basis, size: int) -> bool:
    """Whether the image moves the last basic margin by more than rounding should.

    Each new direction magnifies the errors of the others, as in Gram and Schmidt's method.
    """
    image = basis.image
    row = variables.rows[basis.members[size - 1]]
    change, terms = dot_and_size(X, row, image)
    if _has_intercept(vertex, basis.members[size - 1]):
        change -= dot(X, variables.rows[basis.members[_anchor(vertex, basis, size)]], image)
    constant = vertex.constant * image[len(image) - 1]
    return bool(abs(change + constant) > _SKEW * (terms + abs(constant)))


@inner
def _aim(X: Raw, variables: Variables, vertex: Vertex, basis: Basis, size: int) -> None:
    """The move that raises the entering variable by 1, and keeps Σβ and the basic margins."""
    for r in range(size):
        basis.move[r] = 0.0
    basis.move[size] = 1.0
    if _has_intercept(vertex, basis.members[size]):
        basis.move[_anchor(vertex, basis, size + 1)] -= 1.0
    _image(X, variables, vertex.constant, basis, size + 1)
    _conjugate(X, variables, vertex.constant, basis, size)


@inner
def _along(variables: Variables, w: Array, basis: Basis, count: int) -> tuple[float, float]:
    """The objective's slope and curvature along the move."""
    slope = 0.0
    curvature = 0.0
    for k in range(len(w)):
        slope += basis.image[k] * w[k]
        curvature += basis.image[k] * basis.image[k]
    for r in range(count):
        slope += basis.move[r] * variables.p[basis.members[r]]
    return slope, curvature


@inner
def _ratio_test(
    variables: Variables, beta: Array, basis: Basis, count: int, step: float
) -> tuple[float, int]:
    """The step, cut short where a variable meets a bound; and that one's slot, or −1."""
    blocking = -1
    length = abs(step)
    for r in range(count):
        j = basis.members[r]
        move = basis.move[r]
        up = variables.hi[j] - beta[j]
        down = beta[j] - variables.lo[j]
        room = up if (move > 0.0) == (step > 0.0) else down
        if abs(move) * length > room:
            length = room / abs(move)
            blocking = r
    return math.copysign(length, step), blocking


@inner
def _step(variables: Variables, vertex: Vertex, basis: Basis, count: int, step: float) -> None:
    beta = vertex.beta
    for r in range(count):
        j = basis.members[r]
        beta[j] = clip(beta[j] + step * basis.move[r], variables.lo[j], variables.hi[j])
    for k in range(len(vertex.w)):
        vertex.w[k] += step * basis.image[k]


@inner
def _clear_anchor(vertex: Vertex, basis: Basis, size: int, anchor: int) -> None:
    """No direction moves the anchor without another variable of its sum, but for rounding."""
    for slot in range(anchor + 1, size):
        if _has_intercept(vertex, basis.members[slot]):
            return
        basis.directions[slot, anchor] = 0.0


@inner
def _pivot(X: Raw, variables: Variables, vertex: Vertex, basis: Basis, size: int, j: Any) -> int:
    """Move variable j until it is basic or on a bound. Returns the basis's new size."""
    basis.members[size] = j
    _aim(X, variables, vertex, basis, size)
    while True:
        anchor = _anchor(vertex, basis, size)
        if _has_intercept(vertex, j) and anchor < 0:
            append(basis, size, 0.0)  # alone in the sum, it cannot move, and sets the intercept
            return size + 1
        rank = len(vertex.w) - 1 + ((anchor >= 0) | (vertex.constant != 0.0))
        # A full basis pins w, so only the multipliers can move.
        _image(X, variables, vertex.constant, basis, size + 1 if size < rank else 0)
        if size and _is_skewed(X, variables, vertex, basis, size):
            _conjugate(X, variables, vertex.constant, basis, size)
            _image(X, variables, vertex.constant, basis, size + 1)
        slope, curvature = _along(variables, vertex.w, basis, size + 1)
        if not abs(slope) > 0.0:
            return size
        step, blocking = _ratio_test(variables, vertex.beta, basis, size + 1, -slope / curvature)
        _step(variables, vertex, basis, size + 1, step)
        if blocking < 0:
            append(basis, size, 1 / math.sqrt(curvature))
            return size + 1
        stopped = basis.members[blocking]
        rises = (basis.move[blocking] > 0.0) == (slope < 0.0)
        vertex.beta[stopped] = variables.hi[stopped] if rises else variables.lo[stopped]
        if blocking == size:
            return size
        if blocking == anchor:
            _clear_anchor(vertex, basis, size, anchor)
        remove(basis, size, blocking)
        size -= 1


@inner
def _refine(X: Raw, variables: Variables, vertex: Vertex, basis: Basis, size: int) -> None:
    """Clear the rounding that the basic margins have gathered."""
    b = _intercept(X, variables, vertex, basis, size)
    for r in range(size):
        j = basis.members[r]
        basis.gradient[r] = _margin(X, variables, vertex, j) + b * _has_intercept(vertex, j)
        basis.move[r] = 0.0
    solve(basis, size)
    _image(X, variables, vertex.constant, basis, size)
    _step(variables, vertex, basis, size, 1.0)


@inner
def _price(
    X: Raw, variables: Variables, vertex: Vertex, basis: Basis, size: int, active: int
) -> float:
    """Write the violations of order[:active]. Returns a typical one; 0 if all are rounding."""
    b = _intercept(X, variables, vertex, basis, size)
    violations = vertex.violations
    everyone = active == len(violations)
    for i in range(active):
        j = np.uint32(i) if everyone else vertex.order[i]  # rows are read sooner in their own order
        violations[j] = _violation(X, variables, vertex, j, b)
    noise = 0.0
    for j in basis.members[:size]:
        least = _LEAST_VIOLATION * _size_of(variables, vertex, j)
        noise = max(noise, _NOISE * abs(violations[j]), least)
        violations[j] = 0.0
    squares = 0.0
    largest = 0.0
    violators = 0
    for j in vertex.order[:active]:
        violation = violations[j] if violations[j] > noise else 0.0
        squares += violation * violation
        largest = max(largest, violation)
        violators += violation > 0.0
    return min(math.sqrt(squares / max(violators, 1)), largest)


@inner
def _begin(X: Raw, variables: Variables, vertex: Vertex, active: int) -> int:
    """Make w that of β, and put the interior variables first. Returns their number."""
    w = vertex.w
    total = 0.0
    for j in range(len(vertex.beta)):
        beta = vertex.beta[j]
        vertex.violations[j] = (variables.lo[j] < beta) & (beta < variables.hi[j])
        if beta != 0.0:
            add_row(X, variables.rows[j], beta, w)
            total += beta
    w[len(w) - 1] = vertex.constant * total
    return to_front(vertex.order, active, vertex.violations, 1.0)


@jit
def pivots(
    X: Raw,
    variables_fields: Fields,
    vertex_fields: Fields,
    basis_fields: Fields,
    active: int,
    most: int,
    most_priced: int,
) -> tuple[int, bool]:
    """Pivot from a feasible β and w = 0, at first among order[:active], `most` so many times.

    Returns the rounds of pricing, and whether no violation is left. It also stops once the rounds
    have priced `most_priced` variables in all.
    """
    variables = Variables(*variables_fields)
    vertex = Vertex(*vertex_fields)
    basis = Basis(*basis_fields)
    order = vertex.order
    candidates = _begin(X, variables, vertex, active)
    size = rounds = 0
    typical = 0.0
    while most > 0 and most_priced > 0:
        for i in range(min(candidates, most)):
            b = _intercept(X, variables, vertex, basis, size)
            least = max(_STILL * typical, _DEGENERATE * _size_of(variables, vertex, order[i]))
            if i == 0 or _violation(X, variables, vertex, order[i], b) >= least:
                size = _pivot(X, variables, vertex, basis, size, order[i])
                most -= 1
        if rounds and not typical:
            _refine(X, variables, vertex, basis, size)
            active = len(order)
        settled = rounds > 0 and not typical
        typical = _price(X, variables, vertex, basis, size, active)
        rounds += 1
        most_priced -= active
        candidates = 0
        if typical:
            active = to_front(order, active, vertex.violations, -_SHRINK * typical)
            candidates = to_front(order, active, vertex.violations, typical)
        elif settled:
            return rounds, True
    return rounds, False
