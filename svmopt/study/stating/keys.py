"""The key of a row: a digest of all that its result depends on. See docs/study-files.md."""

from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any

from svmopt.backends import Backend
from svmopt.errors import UnavailableError
from svmopt.kernels.engines import Stored
from svmopt.kernels.gram import Gram
from svmopt.problems.problem import Problem
from svmopt.study.measuring.referee import Rules
from svmopt.study.stating.fingerprint import fingerprint

_DIGITS = 20  # hexadecimal, in each part of a key: 80 bits, at which no two meet by chance


def part(*values: Any) -> str:
    """One part of a `Key`."""
    return fingerprint(values)[:_DIGITS]


def rules_digest(rules: Rules) -> str:
    """A digest of the rules, the code of their metrics, and svmopt's version."""
    return fingerprint(rules)


def backend_digest(backend: Backend) -> str:
    """A digest of the backend and its solver's version."""
    try:
        version = backend.version()
    except UnavailableError:
        version = ""
    return fingerprint((backend, version))


def problem_digest(problem: Problem) -> str:
    """A digest of what a problem states. No class of svmopt's is named in it, nor any cache."""
    return fingerprint((_stated(problem), _rows_and_kernel(problem.qp.gram)))


def _stated(value: Any) -> Any:
    """A record as plain values: every field but K, so that a new one cannot be forgotten."""
    if isinstance(value, Enum):
        return value.value
    if not is_dataclass(value):
        return value
    named = {item.name: getattr(value, item.name) for item in fields(value)}
    return {name: _stated(part) for name, part in named.items() if not isinstance(part, Gram)}


def _rows_and_kernel(gram: Gram) -> tuple[Any, ...]:
    """What defines K, however its values are computed or kept."""
    engine = gram.engine
    if gram.precomputed and isinstance(engine, Stored):
        source: Any = engine.matrix, engine.index
    else:
        source = gram.rows.matrix
    kernel = {item.name: getattr(gram.kernel, item.name) for item in fields(gram.kernel)}
    vouched = ("assumed",) * gram.assumed
    return source, gram.shift, gram.precision, kernel, *vouched
