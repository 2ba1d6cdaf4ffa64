"""What one run of a study leaves behind. Every table and figure is made from these."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np

CERTIFIED = ("optimal", "stationary")
CRITERIA = ("gap", "objective")

_MOST_LISTED = 8  # values of a list that its description spells out


class Place(NamedTuple):
    """Where a row stands in its study. Only rows of different seeds share a place."""

    problem: str
    backend: str
    tol: float


class Key(NamedTuple):
    """The parts of a row's `key`. An earlier release's key is all `problem`."""

    problem: str  # a digest of the problem and the rules; rows that share it share a reference
    backend: str = ""  # of the place and the backend
    seed: str = ""

    def __str__(self) -> str:
        return "-".join(self).rstrip("-")

    @classmethod
    def of(cls, text: str) -> "Key":
        """The inverse of `str`."""
        return cls(*text.split("-", 2))

    @property
    def run(self) -> str:
        """What rows have in common that differ only in their seed."""
        return str(Key(self.problem, self.backend))


class Reading(NamedTuple):
    """A certified point on the way to the answer."""

    iteration: int
    seconds: float  # the solver's own, as measured when it gave the point
    gap: float  # by the row's criterion
    error: float = math.nan  # of the objective, relative to the problem's reference bound
    metrics: tuple[float, ...] = ()  # in the order of the row's


@dataclass(frozen=True)
class Row:
    """One backend on one problem at one tolerance. What a run did not get to is NaN or None."""

    problem: str
    backend: str
    tol: float
    status: str  # a `Status`, or error, unsupported, unavailable or out_of_memory
    gap: float = math.nan
    seconds: float = math.nan  # build + solve, of the median repeat
    kkt: float = math.nan
    objective: float = math.nan
    dual: float = math.nan
    margin: float = math.nan
    support: int | None = None
    message: str = ""
    claim: str = ""  # the solver's own last word
    claimed: bool = False  # whether that word means "solved"
    own_gap: float = math.nan  # of the solver's own point, before any polish
    solver: str = ""  # the backend that ran, which `auto` chooses
    form: str = ""
    options: str = ""  # the string that selects the backend
    version: str = ""
    iterations: int | None = None
    attempts: int | None = None
    peak_memory: int | None = None  # bytes, on top of the problem and the interpreter
    build_seconds: float = math.nan
    solve_seconds: float = math.nan
    polish_seconds: float = math.nan
    certify_seconds: float = math.nan
    times: tuple[float, ...] = ()  # `seconds` of every repeat, in order
    task: str = ""
    n_rows: int | None = None
    n_features: int | None = None
    kernel: str = ""
    time_limit: float = math.inf
    threads: int | None = None
    polish: bool = False
    assist: bool = True
    host: str = ""
    hardware: str = ""
    software: str = ""
    finished: str = ""  # in UTC
    criterion: str = ""  # "gap" or "objective"; empty in a file from before there was one rule
    error: float = math.nan  # of the objective, relative to `reference`
    reference: float = math.nan  # one lower bound for the problem, found off the clock
    multipliers: str = ""  # "yes", "no" or "unknown", if it was tried to choose a criterion
    seed: int | None = None  # None for a backend that was given none
    data: str = ""  # the data set's name
    parameters: dict[str, Any] = field(default_factory=dict, hash=False)  # the builder's
    family: str = ""  # the backend's own name, without options
    choices: dict[str, Any] = field(default_factory=dict, hash=False)  # its given options
    settings: dict[str, Any] = field(default_factory=dict, hash=False)  # all that it really got
    own_kkt_solver: bool | None = None  # False if svmopt's ran inside it
    solver_iterations: int | None = None  # as the inner solver counts them
    solver_seconds: float = math.nan  # inside the solver itself, without modelling
    metrics: dict[str, float] = field(default_factory=dict, hash=False)  # on the test set
    history_source: str = ""  # "iterates", or "reruns" with growing iteration limits
    history: tuple[Reading, ...] = field(default=(), repr=False)
    predictions: str = field(default="", repr=False)  # see `samples.predictions`
    sketch: str = field(default="", repr=False)  # see `samples.sketch`
    key: str = field(default="", repr=False)  # a digest of all that the result depends on

    @property
    def solved(self) -> bool:
        """Whether the certificate met the tolerance within the time limit."""
        return self.status in CERTIFIED and self.seconds <= self.time_limit

    @property
    def claim_held(self) -> bool:
        """Whether the solver said "solved", and its own point met the tolerance."""
        met = self.own_gap <= self.tol or self.status == "stationary"
        return self.claimed and met and self.status in CERTIFIED

    @property
    def place(self) -> Place:
        """Where the row stands in its study."""
        return Place(self.problem, self.backend, self.tol)

    @property
    def columns(self) -> dict[str, Any]:
        """The row as one flat record, with a column for each metric, parameter and option.

        One whose name is taken goes by "metric.NAME", "parameter.NAME" or "option.NAME".
        """
        flat = {name: getattr(self, name) for name in _FLAT}
        named = {"metric": self.metrics, "parameter": self.parameters, "option": self.choices}
        for kind, values in named.items():
            for name, value in values.items():
                if kind != "parameter" or name not in _SAME_MEANING:
                    taken = name in flat or name in Reading._fields
                    flat[f"{kind}.{name}" if taken else name] = value
        return flat

    def along_history(self, name: str) -> list[float] | None:
        """A field of `Reading`, or a metric as `columns` names it, at each reading; else None."""
        if name in Reading._fields and name != "metrics":
            return [getattr(point, name) for point in self.history]
        if (metric := name.removeprefix("metric.")) in self.metrics:
            k = list(self.metrics).index(metric)
            return [point.metrics[k] if point.metrics else math.nan for point in self.history]
        return None


_NESTED = ("metrics", "parameters", "choices")
_FLAT = [item.name for item in fields(Row) if item.repr and item.name not in _NESTED]
_FLAT += ["solved", "claim_held"]
_SAME_MEANING = ("kernel", "n_rows")  # as a parameter of `grid` and as a field


def one_line(text: str, most: int = 1000) -> str:
    """Any text as a single printable line of bounded length."""
    head = text[: 4 * most]  # enough to fill the line, unless it is mostly white space
    printable = "".join(c if c.isprintable() else " " for c in head)
    line = " ".join(printable.split())
    return line if len(line) <= most else line[: most - 1] + "…"


def text_of(value: Any) -> str:
    """A parameter, an option or a column's value as part of a name."""
    return f"{value:g}" if isinstance(value, float) else str(getattr(value, "__name__", value))


def plain(value: Any) -> Any:
    """A parameter or an option as a column can hold it: a scalar, or else a short description."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float):
        return value
    if isinstance(value, Mapping):
        value = ", ".join(f"{plain(key)}: {plain(item)}" for key, item in value.items())
    elif isinstance(value, list | tuple) and len(value) <= _MOST_LISTED:
        value = f"({', '.join(str(plain(item)) for item in value)})"
    elif isinstance(value, list | tuple):
        value = f"{len(value)} values"
    elif callable(value):
        value = getattr(value, "__name__", type(value).__name__)
    elif getattr(value, "shape", ()):
        value = f"{' x '.join(map(str, value.shape))} values"
    return one_line(str(value))
