"""Rows as a table: their columns by name, and how rows are chosen and grouped by them."""

import difflib
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

from svmopt.errors import InputError
from svmopt.study.naming import listed
from svmopt.study.row import Row

FIELDS = frozenset(Row("", "", 0.0, "").columns)  # the columns that every row has
TIMES = frozenset(name for name in FIELDS if name.endswith("seconds"))
COUNTS = frozenset({"iterations", "solver_iterations", "attempts", "support"})
COSTS = (TIMES | COUNTS | {"peak_memory"}) - {"support"}  # what a run spent to get where it got
RESIDUALS = frozenset({"gap", "own_gap", "error", "kkt"})

_MOST_LISTED = 8  # values, in a message
_A_LOSS = re.compile(
    r"(?<![a-z])(err|error|loss|r?mse|mae|mape|pinball|risk|regret)(?![a-z])", re.I
)
_WORDS = {
    "seconds": "time",
    "solver_seconds": "time in the solver",
    "build_seconds": "time to build",
    "solve_seconds": "time to solve",
    "polish_seconds": "time to polish",
    "certify_seconds": "time to certify",
    "iteration": "iterations",
    "solver_iterations": "the solver's iterations",
    "peak_memory": "peak memory",
    "gap": "certified gap",
    "own_gap": "gap before polish",
    "error": "objective error",
    "kkt": "KKT residual",
    "dual": "lower bound",
    "support": "support vectors",
    "n_rows": "training rows",
    "n_features": "features",
    "tol": "tolerance",
    "data": "data set",
}


def words(name: str, criterion: str = "gap") -> str:
    """A column's name as an axis or a caption gives it."""
    if name == "gap" and criterion == "objective":  # a row's gap is measured by its criterion
        return _WORDS["error"]
    return _WORDS.get(name) or name.removeprefix("metric.").removeprefix("option.")


def standard(criterion: str, tol: float) -> str:
    """What a run had to reach, such as "a gap of 1e-06"."""
    return f"{'an objective error' if criterion == 'objective' else 'a gap'} of {tol:g}"


def value_of(row: Row, name: str) -> Any:
    """A row's value in a column, as a key to group by: None where it has none."""
    if name == "family":  # which older files do not record
        return row.family or row.backend
    value = getattr(row, name) if name in FIELDS else row.columns.get(name)
    if isinstance(value, dict | list):
        return str(value)
    return None if value != value else value


def number_of(row: Row, name: str) -> float:
    """A row's value in a column of numbers: NaN where it has none."""
    value = value_of(row, name)
    if value is None:
        return math.nan
    if not isinstance(value, Real):
        raise InputError(f"the column {name!r} does not hold numbers: one value is {value!r}")
    return float(value)


def in_order(value: Any) -> tuple[int, Any]:
    """A key that sorts numbers by size, leaves other values as they come, and puts None last."""
    return (0, value) if isinstance(value, Real) else (1 + (value is None), 0)


def named(rows: Iterable[Row], kind: str) -> list[str]:
    """The columns of each "metric", "parameter" or "option" that these rows have."""
    field = {"metric": "metrics", "parameter": "parameters", "option": "choices"}[kind]
    examples = {name: row for row in rows for name in getattr(row, field)}
    return [
        f"{kind}.{name}" if f"{kind}.{name}" in row.columns else name
        for name, row in examples.items()
    ]


def greater_is_better(rows: Sequence[Row], name: str) -> bool:
    """As in scikit-learn, a metric is a score unless its name says that it is a loss."""
    if name in named(rows, "metric"):
        return name.startswith("neg_") or not _A_LOSS.search(name)
    return name in ("dual", "margin", "solved", "claim_held")


def check(rows: Sequence[Row], *names: str) -> None:
    """Refuse a name that is no column of these rows."""
    own = [name for kind in ("parameter", "option", "metric") for name in named(rows, kind)]
    for name in names:
        if not isinstance(name, str):
            raise InputError(f"a column is given by its name, not by {name!r}")
        if name not in FIELDS and name not in own:
            near = [column for column in FIELDS if _WORDS.get(column) == name]  # as on an axis
            near += difflib.get_close_matches(name, [*own, *sorted(FIELDS)], 1)
            hint = f"did you mean {near[0]!r}?" if near else "to_frame() shows them all"
            raise InputError(f"the study has no column {name!r}; {hint}")


def grouped(rows: Iterable[Row], *names: str) -> dict[tuple[Any, ...], list[Row]]:
    """Rows by some of their columns, in the order of first appearance."""
    groups = defaultdict(list)
    for row in rows:
        groups[tuple([value_of(row, name) for name in names])].append(row)
    return groups


def distinct(rows: Iterable[Row], name: str) -> list[Any]:
    """The values of a column, each once and in order."""
    return sorted({value_of(row, name): None for row in rows}, key=in_order)


def seed_count(rows: Iterable[Row]) -> int:
    """The most seeds that any one backend ran with."""
    pairs = {(row.backend, row.seed) for row in rows if row.seed is not None}
    return max(Counter(backend for backend, _ in pairs).values(), default=0)


def select(rows: Sequence[Row], wanted: Mapping[str, Any]) -> list[Row]:
    """The rows whose every named column has a value, has one of several, or passes a test."""
    check(rows, *wanted)
    chosen = list(rows)
    for number, (name, wish) in enumerate(wanted.items()):
        values = distinct(chosen, name)
        if callable(wish):
            allowed = [value for value in values if value is not None and wish(value)]
        else:
            allowed = listed(wish)
        if not (kept := {value for value in values if value in allowed}):
            among = f" with that {' and '.join(list(wanted)[:number])}" if number else ""
            what = "that passes the test" if callable(wish) else repr(wish)
            raise InputError(f"the study has no {name} {what}{among}; it has {_some_of(values)}")
        chosen = [row for row in chosen if value_of(row, name) in kept]
    return chosen


def _some_of(values: Sequence[Any]) -> str:
    more = len(values) - _MOST_LISTED
    return ", ".join(map(repr, values[:_MOST_LISTED])) + (f" and {more:,} more" if more > 0 else "")


def check_criterion(rows: Sequence[Row]) -> None:
    """Refuse to put rows side by side that were held to different rules."""
    if len(criteria := distinct(rows, "criterion")) > 1:
        raise InputError(
            f"these rows were held to different criteria ({_some_of(criteria)}), and cannot be "
            f"ranked together; choose one, as in select(criterion={criteria[-1]!r})"
        )


def at_tolerance(rows: Sequence[Row], tol: float | None) -> list[Row]:
    """The rows at `tol`, by default the tightest. They must have one criterion."""
    chosen = select(rows, {"tol": min(row.tol for row in rows) if tol is None else tol})
    if len({row.tol for row in chosen}) > 1:
        raise InputError(f"tol must be one number, not {tol!r}")
    check_criterion(chosen)
    return chosen
