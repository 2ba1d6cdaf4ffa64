"""From what a file claims to a state that can be trusted.

Compiled loops trust the shapes of their arrays, so each is checked here against the others.
"""

import math
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from svmopt.arrays.checks import MAX_FEATURES, Matrix
from svmopt.arrays.memory import require_memory
from svmopt.errors import TooLargeError
from svmopt.kernels.formula import NAMES
from svmopt.model.rules import Argmax, Vote, rule_of
from svmopt.model.state import State
from svmopt.problems.tasks import TASKS, Target
from svmopt.solving.fit_state import CERTIFICATE
from svmopt.solving.status import Status
from svmopt.storage.archive import KINDS, check
from svmopt.training.search import TABLES

_LARGEST_DEGREE = 10_000  # a power costs a multiplication for each degree
_FIT_TYPES: dict[str, Any] = {
    "status": Status,
    "backend": str,
    "iterations": int,
    "trivial": bool,
    "polished": bool,
    **dict.fromkeys(CERTIFICATE, float),
}

Shape = tuple[int | None, ...]  # None is any size


class Claims:
    """The fields and arrays of a file. An array is given out only with the shape it should have."""

    def __init__(self, stored: State) -> None:
        self.stored = stored

    def has(self, name: str) -> bool:
        """Whether there is a field or an array of that name."""
        return self.stored.get(name) is not None

    def raw(self, name: str, shape: Shape, kinds: str) -> NDArray[Any]:
        """An array as it was stored, whose dtype is one of NumPy's `kinds`."""
        array: NDArray[Any] = self.stored[name]
        check(array.dtype.kind in kinds, f"{name} has a wrong type")
        fits = all(size in (None, n) for size, n in zip(shape, array.shape, strict=False))
        check(fits and array.ndim == len(shape), f"{name} has the shape {array.shape}")
        return array

    def floats(self, name: str, *shape: int | None) -> NDArray[Any]:
        """Finite numbers."""
        array = self.raw(name, shape, "f").astype(np.float64, copy=False)
        check(np.isfinite(array).all(), f"{name} has values out of range")
        return array

    def counts(self, name: str, length: int) -> NDArray[Any]:
        """Whole numbers that are not negative."""
        array = self.raw(name, (length,), "i").astype(np.intp, copy=False)
        check(array.min(initial=0) >= 0, f"{name} has values out of range")
        return array

    def optional(self, name: str, length: int) -> NDArray[Any] | None:
        """`floats`, or None if they are absent."""
        return self.floats(name, length) if self.has(name) else None

    def matrix(self, name: str, rows: int, columns: int) -> Matrix:
        """A matrix, dense or sparse as it was stored."""
        if self.has(name):
            return self.floats(name, rows, columns)
        data = self.floats(f"{name}.data", None)
        indices = self.raw(f"{name}.indices", data.shape, "i")
        indptr = self.raw(f"{name}.indptr", (rows + 1,), "i")
        matrix = sp.csr_array((data, indices, indptr), (rows, columns))
        check((indptr[1:] >= indptr[:-1]).all(), f"{name} has rows out of order")
        matrix.check_format(full_check=True)
        return matrix


def checked_state(stored: State) -> State:
    """The state of the model in a file of the current format, and of its search if it has one."""
    claims = Claims(stored)
    check(stored["task"] in TASKS, "its task is unknown")
    d = checked_width(stored["n_features"])
    state = {
        "task": stored["task"],
        "kernel": checked_kernel(**stored["kernel"]),
        "n_features": d,
        "features": texts(stored.get("features"), d),
        "fits": _fits(stored["fits"]),
        **_rule(claims),
    }
    # The number of classes that vectors may be grouped by.
    k = len(state["classes"]) if TASKS[stored["task"]].target is Target.LABELS else 1
    outputs = k if state["rule"] == Argmax.name else max(1, k * (k - 1) // 2)
    state |= _expansion(claims, state["kernel"]["name"], d, k, outputs)
    if claims.has("scaling.scale"):
        state |= {name: claims.floats(name, d) for name in ("scaling.centre", "scaling.scale")}
        check((state["scaling.scale"] > 0).all(), "a scale is not positive")
    if claims.has("calibration.A"):
        check(k > 1 and state["rule"] != Argmax.name, "only pairs of classes have sigmoids")
        state |= {name: claims.floats(name, outputs) for name in ("calibration.A", "calibration.B")}
    fits = len(state["fits"]["status"])
    if claims.has("solution"):
        check(fits == 1, "a solution has one certificate")
        check(state["rule"] != Vote.name, "a solution has no pairs of classes")
        return state | _solution(claims, (None,) if outputs == 1 else (None, outputs))
    joint = fits == 1 and state["rule"] == Argmax.name
    check(joint or fits in (0, outputs), "it has too few or too many certificates")
    return state | _trained(claims, k)


def checked_width(n_features: Any) -> int:
    """The number of features that a file claims, if a model that wide can be used."""
    check(isinstance(n_features, int) and n_features > 0, "its number of features is wrong")
    if n_features > MAX_FEATURES:
        raise TooLargeError(
            f"the model claims {n_features:,} features; the limit is {MAX_FEATURES:,}"
        )
    require_memory(2 * n_features, f"a model of {n_features:,} features", "use a larger machine")
    return int(n_features)


def checked_kernel(name: str, gamma: Any, degree: Any, coef0: Any) -> State:
    """The keywords of the kernel that a file describes."""
    gamma = float(gamma)
    coef0 = float(coef0)
    check(name in NAMES, f"its kernel {name!r} is unknown")
    check(gamma >= 0 and math.isfinite(gamma + coef0), "its kernel is wrong")
    check(name != "poly" or 0 <= int(degree) <= _LARGEST_DEGREE, f"its degree is {degree}")
    return {"name": name, "gamma": gamma, "degree": int(degree), "coef0": coef0}


def texts(names: Any, count: int) -> tuple[str, ...] | None:
    """So many names, or None."""
    check(names is None or len(names) == count, "it has too few or too many names")
    return None if names is None else tuple(map(str, names))


def _rule(claims: Claims) -> State:
    stored = claims.stored
    classes = stored.get("classes")
    if isinstance(classes, list):
        classes = np.fromiter(classes, object)
    elif classes is not None:
        classes = claims.raw("classes", (None,), KINDS)
    count = None if classes is None else len(classes)
    suits = {
        Target.LABELS: count is not None and count >= 2,
        Target.NUMBERS: count is None,
        Target.NONE: count == 2,
    }
    check(suits[TASKS[stored["task"]].target], "its classes do not suit its task")
    rule = rule_of(classes).name
    if _is_weights_only(claims) and TASKS[stored["task"]].target is Target.LABELS:
        rule = rule if count == 2 and stored["rule"] == rule else Argmax.name
    check(stored["rule"] == rule, "its rule does not suit its classes")
    tie = stored.get("tie")
    check(tie is None or (tie in (0, 1) and count == 2), "its rule for ties is wrong")
    return {"rule": stored["rule"], "classes": classes, "tie": tie}


def _is_weights_only(claims: Claims) -> bool:
    """Whether the model is w and b alone, as is a linear solution, and a `LinearSVC`."""
    linear = claims.stored["kernel"]["name"] == "linear"
    return linear and (claims.has("solution") or not claims.has("support"))


def _expansion(claims: Claims, kernel: str, d: int, k: int, outputs: int) -> State:
    bare = _is_weights_only(claims)
    intercept = claims.floats("intercept", outputs)
    coef = claims.floats("coef", *((1, 0) if bare else (max(1, k - 1), None)))
    m = coef.shape[1]
    # An estimator shows which rows its vectors are. A solution keeps only what it scores with.
    complete = not (bare or claims.has("solution"))
    prepared = claims.stored["prepared"]
    check(prepared is claims.has("solution"), "its vectors are not held as they should be")
    support = n_support = vectors = None
    if complete or kernel == "precomputed":
        support = claims.counts("support", m)
        check(kernel != "precomputed" or (support < d).all(), "support has values out of range")
    if complete:
        n_support = claims.counts("n_support", k)
        check(sum(n_support.tolist()) == m, "n_support does not add up")
    if kernel != "precomputed" and not bare:
        vectors = claims.matrix("vectors", m, d)
    return {
        "intercept": intercept,
        "coef": coef,
        "vectors": vectors,
        "w": claims.matrix("w", outputs, d) if kernel == "linear" else None,
        "shift": claims.optional("shift", d),
        "support": support,
        "n_support": n_support,
        "prepared": prepared,
    }


def _certificate(fields: State) -> State:
    return {name: float(fields[name]) for name in CERTIFICATE}


def _fits(columns: State) -> State:
    fits = columns | {name: list(map(kind, columns[name])) for name, kind in _FIT_TYPES.items()}
    check(len(set(map(len, fits.values()))) == 1, "its fits are incomplete")
    return fits


def _solution(claims: Claims, shape: Shape) -> State:
    own = claims.stored["solution"]
    raw = own["raw"]
    history = claims.raw("solution.history", (None, None), "f").tolist()
    optional = "solution.constraint_coef", "solution.intercepts"
    return {
        **{name: claims.floats(name, None) for name in optional if claims.has(name)},
        "solution": {
            "C": None if own["C"] is None else float(own["C"]),
            "margin": float(own["margin"]),
            "attempts": int(own["attempts"]),
            "timings": {name: float(seconds) for name, seconds in own["timings"].items()},
            "raw": {
                "status": str(raw["status"]),
                "claimed": bool(raw["claimed"]),
                "certificate": _certificate(raw["certificate"]),
            },
        },
        "solution.dual_coef": claims.floats("solution.dual_coef", *shape),
        "solution.trace": [
            (int(iteration), seconds, primal, dual, gap if certified else None)
            for iteration, seconds, primal, dual, gap, certified in history
        ],
    }


def _trained(claims: Claims, k: int) -> State:
    state = {
        "n_rows": int(claims.stored["n_rows"]),
        "class_weight": claims.optional("class_weight", k),
    }
    if not claims.has("search"):
        return state
    grid = claims.stored["search"]
    shape = len(grid["Cs"]), len(grid["gammas"]), None
    tables = {f"search.{name}": claims.raw(f"search.{name}", shape, "f") for name in TABLES}
    return state | {"search": grid} | tables
