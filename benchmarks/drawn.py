"""The wide suite's random race: estimators, kernels and a usual grid, on unscaled real data.

Each draw has its own seed, so `--cases "draw 17:"` runs it again on the same sets.
"""

import argparse
import statistics
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn import svm

import svmopt
from benchmarks import data
from benchmarks.cases import QUICK_ROWS, selected
from benchmarks.race import repeated
from benchmarks.tables import figure, outcome, print_table, progress, shortfall_of
from svmopt.problems.tasks import TASKS, Target, Task

DRAWS = 120
_BUNDLED = ("breast_cancer", "diabetes", "digits", "wine")
_ROWS = (300, 1000, 2000)  # at most, which keeps the peer's fit short
_KERNELS = ("rbf", "rbf", "rbf", "linear", "poly", "sigmoid")  # about as often as they are used
_GRID = {
    "C": (0.01, 0.1, 1.0, 10.0, 100.0, 1000.0),
    "nu": (0.05, 0.1, 0.2, 0.5),
    "gamma": ("scale", "scale", "auto", 1e-4, 1e-3, 0.01, 0.1, 1.0, 10.0),
}
_WIDEST = 1000  # features of a sparse set that is made dense, as LIBSVM is then faster
_PEER_ITERATIONS = 100_000  # for a pair; without a limit LIBSVM may take hours on unscaled rows
_PATIENCE = 10  # times the peer's time, that svmopt is given
_LEAST_LIMIT = 0.5  # seconds
_BUDGET = 0.05  # seconds of repeats
_SLOW = 0.8  # of the peer's speed; a draw below it is listed


class Draw(NamedTuple):
    """One fit."""

    number: int
    source: str
    X: Any
    y: Any
    estimator: str
    params: dict[str, Any]

    def __str__(self) -> str:
        words = ", ".join(f"{name}={value!r}" for name, value in self.params.items())
        return (
            f"draw {self.number}: {self.estimator}({words}), {len(self.y):,} rows of {self.source}"
        )


def sources(args: argparse.Namespace) -> dict[str, Callable[[], data.Data]]:
    """The sets of `--data`, and those that ship with scikit-learn."""
    bundled = {f"sklearn's {name}": partial(data.bundled, name, scale=False) for name in _BUNDLED}
    return bundled | {
        name: partial(data.read, path) for name, path in data.files(args.data).items()
    }


def draw(number: int, source: str, X: Any, y: Any, most_rows: int = max(_ROWS)) -> Draw:
    """The fit of this number, on a set."""
    random = np.random.default_rng(number)

    def one_of(choices: Any) -> Any:
        return choices[random.integers(len(choices))]

    target = Target.LABELS if data.has_classes(y) else Target.NUMBERS
    own = [task for task in TASKS.values() if task.estimator and task.target is target]
    task: Task = one_of([*own, *own, TASKS["one_class"]])
    params = {"kernel": one_of(_KERNELS)}
    names = [*task.parameters, *["gamma"] * (params["kernel"] != "linear")]
    params |= {name: one_of(_GRID[name]) for name in names if name in _GRID}
    X, y = data.sample(X, y, min(one_of(_ROWS), most_rows))
    X = data.densified(X) if X.shape[1] <= _WIDEST else X
    return Draw(number, source, X, y, task.estimator, params)


def fit(ours: bool, name: str, X: Any, y: Any, params: dict[str, Any]) -> Any:
    """One side's fit, without warnings."""
    with warnings.catch_warnings(action="ignore"):
        return getattr(svmopt if ours else svm, name)(**params).fit(X, y)


def _was_stopped(fitted: Any) -> bool:
    return bool(fitted.fit_status_)


def _race(args: argparse.Namespace, drawn: Draw) -> dict[str, Any] | None:
    """A row of the table; None if the peer refuses the fit, or does not finish it."""
    job = drawn.estimator, drawn.X, drawn.y
    options = {"budget": _BUDGET, "long": _BUDGET}
    params = drawn.params | {"max_iter": _PEER_ITERATIONS}
    theirs = repeated(args, "peers", fit, False, *job, params, summarize=_was_stopped, **options)
    if not theirs.ok or theirs.value:
        return None
    params = drawn.params | {"time_limit": max(_LEAST_LIMIT, _PATIENCE * theirs.best)}
    ours = repeated(args, "svmopt", fit, True, *job, params, summarize=shortfall_of, **options)
    return {
        "fit": str(drawn),
        "svmopt": outcome(ours),
        "fell short": ours.value or "",
        "scikit-learn": outcome(theirs),
        "faster by": theirs.best / ours.best,
    }


def run(args: argparse.Namespace) -> None:
    """Race the draws that `--cases` selects, dealt to the sets in turn, and list the worst."""
    rows = []
    sets = sources(args)
    for first, (source, read) in enumerate(sets.items()):
        for number in range(first, DRAWS, len(sets)):
            if selected(args, f"random race, draw {number}:"):
                drawn = draw(number, source, *read(), QUICK_ROWS if args.quick else max(_ROWS))
                progress(str(drawn))
                rows.append(_race(args, drawn))
    raced = sorted(filter(None, rows), key=lambda row: row["faster by"])
    ratios = [row["faster by"] for row in raced if row["faster by"]]
    if not ratios:
        return
    poor = [row for row in raced if row["faster by"] < _SLOW or row["fell short"]]
    print_table(
        "Random race: the worst draws",
        poor or raced[:1],
        f"scikit-learn finished {len(raced)} of {len(rows)} draws within {_PEER_ITERATIONS:,} "
        f"iterations. On those svmopt is {figure(statistics.geometric_mean(ratios))} times as fast "
        f"in the geometric mean, and {len(poor)} are below {_SLOW} or fell short. It is stopped at "
        f"{_PATIENCE} times the peer's time, or at {_LEAST_LIMIT} s if that is longer.",
    )
