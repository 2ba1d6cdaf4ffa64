"""The key of a row: a digest of all that its result depends on. See docs/comparing.md."""

from dataclasses import asdict, fields, is_dataclass
from enum import Enum
from typing import Any

from svmopt.backends import Backend
from svmopt.errors import UnavailableError
from svmopt.kernels.engines import Stored
from svmopt.kernels.gram import Gram
from svmopt.problems.problem import Problem
from svmopt.study.fingerprint import fingerprint
from svmopt.study.measure import Rules
from svmopt.study.row import Row

_DIGITS = 32  # hexadecimal: 128 bits, at which no two runs meet by chance


def row_key(row: Row, problem: str, backend: str) -> str:
    """The key of a row, from its place and the digests of its problem and its backend."""
    return fingerprint((*row.place, problem, backend))[:_DIGITS]


def backend_digest(backend: Backend, rules: Rules) -> str:
    """A digest of the backend, its solver's version and the rules that it runs under."""
    try:
        version = backend.version()
    except UnavailableError:
        version = ""
    return fingerprint((backend, version, asdict(rules)))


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
