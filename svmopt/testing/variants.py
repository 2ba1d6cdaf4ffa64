"""Strategies that give drawn problems a quantile, margins, constraints, or boxes of their own."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st

from svmopt.arrays.checks import Array
from svmopt.problems.tasks import Target
from svmopt.testing.case import Case

VARIANTS = ("quantile", "margins", "constraints")
_QUANTILES = (0.9, 0.25, 0.01)
_KERNEL_OPTIONS = ("kernel", "gamma", "degree", "coef0", "l1_ratio")

Rows = tuple[Array, Array]  # A and h


def _signs(case: Case, w: Array, random: np.random.Generator) -> Rows:
    A = np.diag(-np.sign(w))[random.random(len(w)) < random.choice([0.5, 1.0])]
    return A, np.zeros(len(A))


def _bounds(case: Case, w: Array, random: np.random.Generator) -> Rows:
    A = np.diag(random.choice([-1.0, 1.0, 3.0], len(w)))
    return A, A @ w + np.abs(A @ w) * random.choice([0.01, 1.0], len(w))


def _orders(case: Case, w: Array, random: np.random.Generator) -> Rows:
    ascending = np.eye(len(w))[w.argsort()[random.random(len(w)) < random.choice([0.5, 1.0])]]
    A = ascending[:-1] - ascending[1:]
    return A, np.zeros(len(A))


def _band(case: Case, w: Array, random: np.random.Generator) -> Rows:
    """On the score's covariance with a random attribute. It may have no width."""
    z = random.random(len(case.y)) + (case.y > np.median(case.y))
    row = (z - z.mean()) @ (case.X - case.X[0]) / len(z)
    width = random.choice([0.0, 0.1, 2.0]) * (np.abs(row) @ np.abs(w))
    return np.array([row, -row]), row @ w * np.array([1.0, -1.0]) + width


def _planes(case: Case, w: Array, random: np.random.Generator) -> Rows:
    """Up to twice as many as there are features, a little way from w."""
    A = random.standard_normal((random.integers(1, 2 * len(w) + 1), len(w))) / np.abs(w)
    A *= random.random(A.shape) < random.choice([0.3, 1.0])
    return A, A @ w + random.choice([0.01, 1.0]) * random.random(len(A))


_SHAPES = (_signs, _orders, _band, _bounds, _planes)


def _constraints(draw: st.DrawFn, case: Case, random: np.random.Generator) -> Rows:
    """One or two kinds that some w is known to meet, with repeated rows and rows in any unit."""
    spreads = np.ptp(case.X, axis=0)
    unit = 1.0 if case.target is Target.LABELS else float(np.ptp(case.y)) or 1.0
    w = random.standard_normal(len(spreads)) / np.where(spreads, spreads, spreads.max() or 1.0)
    w *= unit * draw(st.sampled_from([1.0, 0.01]))
    shapes = draw(st.lists(st.sampled_from(_SHAPES), min_size=1, max_size=2, unique=True))
    A, h = map(np.concatenate, zip(*(shape(case, w, random) for shape in shapes), strict=True))
    kept = np.arange(len(h))
    if len(h) and draw(st.booleans()):
        kept = np.append(kept, random.integers(0, len(h), 3))
    factors = 2.0 ** random.integers(-30, 31, len(kept)) if draw(st.booleans()) else 1.0
    return (A[kept].T * factors).T, h[kept] * factors


@st.composite
def varied(
    draw: st.DrawFn, cases: st.SearchStrategy[Case], variants: Sequence[str] = VARIANTS
) -> Case:
    """Those classifications and regressions, with some of the `variants` that each can have."""
    case = draw(cases)
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    n = len(case.y)
    able = {
        "quantile": case.target is Target.NUMBERS,
        "margins": True,
        "constraints": case.options.get("kernel", "linear") == "linear",
    }
    names = [name for name in variants if able[name]]
    chosen = draw(st.sets(st.sampled_from(names), min_size=1)) if names else set()
    if "quantile" in chosen:
        case = case.but(quantile=draw(st.sampled_from(_QUANTILES)))
    if "margins" in chosen and case.target is Target.NUMBERS:
        epsilon = case.options.get("epsilon", 0.1) or 0.1 * np.std(case.y)
        case = case.but(epsilon=epsilon * random.choice([0.0, 1.0, 2.0], n) + epsilon * case.hard)
    elif "margins" in chosen:
        each = [random.uniform(0.5, 2, n), random.choice([-1.0, 0.0, 1.0, 3.0], n), 0.3]
        case = case.but(margin=each[draw(st.integers(0, len(each) - 1))])
    if "constraints" in chosen:
        case = case.but(constraints=_constraints(draw, case, random))
    return case


@st.composite
def canonical_cases(draw: st.DrawFn, cases: st.SearchStrategy[Case], hard: bool = False) -> Case:
    """Problems for `canonical`, on the rows and kernels of those cases, and at their C.

    They have rows with several variables or none, boxes on either side of 0 or both, curvature on
    none or some or all, and up to three groups. With `hard`, f = 0 meets some infinite boxes.
    """
    case = draw(cases)
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    n = len(case.y)
    options: dict[str, Any] = {
        name: case.options[name] for name in _KERNEL_OPTIONS if name in case.options
    }
    layouts = np.arange(n), np.tile(np.arange(n), 2), random.integers(0, n, n + 3)
    options["rows"] = rows = layouts[draw(st.integers(0, len(layouts) - 1))]
    m = len(rows)
    C = 1.0 if case.hard else case.options.get("C", 1.0)
    sides = random.integers(0, draw(st.sampled_from([2, 3])), m)
    hi = C * random.uniform(0.5, 1, m) * (sides != 1)
    lo = -C * random.uniform(0.5, 1, m) * (sides != 0)
    p = random.standard_normal(m) - (sides == 0) + (sides == 1)
    count = draw(st.integers(0, min(3, m)))
    if count:
        groups = np.append(
            np.arange(count), random.integers(-draw(st.booleans()), count, m - count)
        )
        inside = random.uniform(lo, hi) * (options.get("l1_ratio") != 1 and draw(st.booleans()))
        options |= {"groups": groups, "sums": (groups == np.arange(count)[:, None]) @ inside}
    elif case.options.get("intercept") == "penalized":
        options["intercept"] = "penalized"
    c = random.uniform(0.5, 2, m) / C * (random.random(m) < draw(st.sampled_from([0, 1, 0.5])))
    endless = (c > 0) & (random.random(m) < draw(st.sampled_from([0, 1, 0.5])))
    if hard:
        some = (c == 0) & (sides < 2) & (random.random(m) < 0.3)
        p = np.where(some, (0.1 + np.abs(p)) * (1 - 2 * sides) / 3, p)
        endless |= some
    hi[endless & (hi > 0)] = math.inf
    lo[endless & (lo < 0)] = -math.inf
    return Case(
        "canonical", case.X, np.zeros(n), options | {"p": p, "lo": lo, "hi": hi, "curvature": c}
    )
