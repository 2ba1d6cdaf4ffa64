"""`grid`: every combination of some data sets and some parameters, as named problems."""

import inspect
import itertools
import numbers
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from svmopt.arrays.checks import Index, as_count, as_number, as_vector
from svmopt.errors import InputError
from svmopt.problems import builders
from svmopt.problems.problem import Origin, Problem
from svmopt.problems.tasks import Task, task_named
from svmopt.study.naming import is_several, listed, unused
from svmopt.study.row import one_line, plain, text_of
from svmopt.study.stating.datasets import DataSet, check_test_set

PER_ROW = "per row"  # in a column, for a parameter that has a value for each row

_KERNELS_USING = {
    "gamma": ("poly", "rbf", "sigmoid"),
    "degree": ("poly",),
    "coef0": ("poly", "sigmoid"),
}
_OF_EACH_ROW = ("sample_weight", "margin", "epsilon")  # may have a value for each row
_ARRAYS = (*_OF_EACH_ROW, "constraints")
_LONGEST_AXIS = 100  # of those; a longer list was meant for the rows, even if it does not fit them
_OF_THE_ROWS = ("n_rows", "constraints", *builders.Keywords.__annotations__)


class _Value(NamedTuple):
    """A parameter's value in some of a grid's problems."""

    given: Any
    label: str | None = None  # which stands for an array, in names and in columns

    @property
    def text(self) -> str:
        return text_of(self.given) if self.label is None else self.label

    @property
    def column(self) -> Any:
        return plain(self.given if self.label is None else self.label)

    @property
    def identity(self) -> str:
        return repr(self.given) if self.label is None else self.label


def grid(
    data: Mapping[str, Any], task: str = "classification", **parameters: Any
) -> dict[str, Problem]:
    """Build a problem for each data set and each combination of parameters.

    `data` maps names to (X, y), or with a test set to (X, y, X_test, y_test); for `one_class`, X
    will do. `task` names the builder, and the other keywords are its own: a list is an axis of the
    grid, and a single value holds throughout, as does one for each row. `n_rows` limits each set
    to a sample of so many training rows. A parameter that a kernel ignores does not multiply its
    problems. Names read "heart, C=1".
    """
    kind = task_named(task)
    if not isinstance(data, Mapping) or not data:
        raise InputError('grid takes a mapping of names to data, such as {"heart": (X, y)}')
    check_parameters(kind, parameters)
    sets = {str(title): DataSet.of(title, given, kind) for title, given in data.items()}
    sizes = {each.n for each in sets.values()} if set(parameters) & set(_OF_EACH_ROW) else set()
    axes = {key: _axis(key, values, sizes) for key, values in parameters.items()}
    fixed = {key: [_single(key, parameters[key])] for key in axes if axes[key] is None}
    values = {key: axis or fixed[key] for key, axis in axes.items()}
    problems: dict[str, Problem] = {}
    for title, whole in sets.items():
        builder = _Builder(title, whole)
        for chosen in _combinations(values, whole):
            varied = (f"{key}={value.text}" for key, value in chosen.items() if key not in fixed)
            name = ", ".join([title, *varied])
            try:
                problems[unused(name, problems)] = builder.build(chosen)
            except InputError as error:
                raise type(error)(f"{name}: {error}") from None
    return problems


def check_parameters(task: Task, parameters: Mapping[str, Any]) -> None:
    """Refuse a keyword that `grid` does not take for this task."""
    own = list(inspect.signature(task.builder).parameters)
    shared = list(builders.Keywords.__annotations__) if "keywords" in own else []
    known = [name for name in (*own, *shared, "n_rows") if name not in ("X", "y", "keywords")]
    if unknown := sorted(set(parameters) - set(known)):
        takes = ", ".join(known)
        raise InputError(f"{task.name} has no parameter {unknown[0]!r}; it takes {takes}")


def ignores(kernel: Any, parameter: str) -> bool:
    """Whether this is a parameter of other kernels only."""
    return kernel not in _KERNELS_USING.get(parameter, (kernel,))


def _axis(key: str, values: Any, sizes: set[int]) -> list[_Value] | None:
    """The values that a parameter runs through; None if it is one value, array or not."""
    if key in _ARRAYS and isinstance(values, Mapping):
        axis = [_Value(value, one_line(str(label))) for label, value in values.items()]
    elif not is_several(values) or _is_one_array(key, values, sizes):
        return None
    else:
        axis = [
            _Value(value, f"#{count}" if key in _ARRAYS and is_several(value) else None)
            for count, value in enumerate(values, 1)
        ]
    if not axis:
        raise InputError(f"{key} has no values")
    return axis


def _single(key: str, value: Any) -> _Value:
    if key in _ARRAYS and is_several(value):
        return _Value(value, PER_ROW if key in _OF_EACH_ROW else "(A, h)")
    return _Value(value)


def _is_one_array(key: str, values: Any, sizes: set[int]) -> bool:
    if key not in _ARRAYS or not hasattr(values, "__len__") or not len(values):
        return False
    if key == "constraints":  # h is numbers, and a second item of an axis is None or a pair
        return isinstance(values, tuple | list) and len(values) == 2 and _is_numbers(values[1])
    if len(values) in sizes or len(values) > _LONGEST_AXIS:
        return True
    return key == "sample_weight" and _is_numbers(values)


def _is_numbers(values: Any) -> bool:
    return all(isinstance(value, numbers.Real) for value in listed(values))


def _combinations(values: dict[str, list[_Value]], whole: DataSet) -> Iterator[dict[str, _Value]]:
    """The parameters of each distinct problem on a data set."""
    if "n_rows" in values:
        values = values | {"n_rows": [_limit(value.given, whole.n) for value in values["n_rows"]]}
    seen = set()
    for combination in itertools.product(*values.values()):
        chosen = dict(zip(values, combination, strict=True))
        kernel = chosen.get("kernel", _Value("linear")).given
        chosen = {key: value for key, value in chosen.items() if not ignores(kernel, key)}
        if (identity := tuple(value.identity for value in chosen.values())) not in seen:
            seen.add(identity)
            yield chosen


def _limit(most: Any, n: int) -> _Value:
    limit = n if most is None else as_number(most, "n_rows", inf=True)
    return _Value(as_count(min(limit, n), "n_rows"))


class _Builder:
    """Builds one data set's problems. A builder may copy X, and those that can, share a copy."""

    def __init__(self, title: str, whole: DataSet) -> None:
        self._title = one_line(title)
        self._whole = whole
        self._samples: dict[tuple[int, bool], DataSet] = {}
        self._shared: dict[tuple[str, ...], Problem] = {}

    def build(self, chosen: dict[str, _Value]) -> Problem:
        keywords = {key: value.given for key, value in chosen.items()}
        count = keywords.pop("n_rows", None)
        data = self._whole
        if count is not None and count < data.n:
            rows = data.sample(count)
            keywords |= self._of_rows(keywords, rows)
            data = self._sample(rows, keywords.get("kernel") == "precomputed")
        problem = data.task.build(data.X, data.y, **keywords)
        alike = tuple(chosen.get(key, _Value(None)).identity for key in _OF_THE_ROWS)
        first = self._shared.setdefault(alike, problem)
        if first is problem and data.test is not None:
            check_test_set(problem, *data.test)
        qp = replace(problem.qp, gram=first.qp.gram)  # which has the constraints' rows too
        parameters = {key: value.column for key, value in chosen.items()}
        origin = Origin(self._title, parameters, data.test)
        return replace(problem, data=first.data, qp=qp, origin=origin)

    def _sample(self, rows: Index, precomputed: bool) -> DataSet:
        kind = len(rows), precomputed
        if kind not in self._samples:
            self._samples[kind] = self._whole.taken(rows, precomputed)
        return self._samples[kind]

    def _of_rows(self, keywords: dict[str, Any], rows: Index) -> dict[str, Any]:
        """The parameters that have a value for each row, for these rows."""
        arrays = [key for key in _OF_EACH_ROW if is_several(keywords.get(key))]
        return {key: as_vector(keywords[key], self._whole.n, key)[rows] for key in arrays}
