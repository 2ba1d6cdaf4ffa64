"""`Comparison`: a study's rows, and every view of them."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from svmopt.arrays.checks import as_number
from svmopt.errors import InputError
from svmopt.study import store
from svmopt.study.naming import listed
from svmopt.study.results import aggregates, columns, findings, listings, pivot
from svmopt.study.results.table import Table
from svmopt.study.row import Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Comparison:
    """What `compare` returns. It prints as a table, and every view is made from its `rows`."""

    _before: Sequence[Row] = ()  # `_entrants` of the study that this one was selected from

    def __init__(self, rows: Iterable[Row]) -> None:
        self.rows = list(rows)
        if not self.rows:
            raise InputError("a comparison needs at least one row")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """The study in a file that `out=` wrote: the current row of each run."""
        return cls(store.current(store.read(Path(path))[1]))

    def __repr__(self) -> str:
        return findings.as_text(self.rows)

    @property
    def _entrants(self) -> list[Row]:
        """A row of each backend, in the order that gives them their styles."""
        return list({row.backend: row for row in [*self._before, *self.rows]}.values())

    def select(self, /, **wanted: Any) -> Self:
        """The rows in which each named column has a value, is in a list, or passes a function.

        The columns are those of `to_frame`. Backends keep their styles in the part's figures.
        """
        part = type(self)(columns.select(self.rows, wanted))
        part._before = self._entrants
        return part

    def to_frame(self) -> pd.DataFrame:
        """The rows without histories and samples, with each metric, parameter and option."""
        return pd.DataFrame([row.columns for row in self.rows])

    def summary(self, by: str | Sequence[str] = ()) -> pd.DataFrame:
        """For each tolerance and backend: successes, true claims, and mean times and metrics.

        Columns in `by`, such as "data" or "C", split the study into parts that are ranked apart.
        "family" or an option takes the backend's place, and pools those that agree in it.
        """
        return aggregates.summary(self.rows, self._columns(by))

    def profile(self, tol: float | None = None, *, cost: str = "seconds") -> pd.DataFrame:
        """The performance profile at `tol`, by default the tightest.

        For each ratio in the index, a backend's column has the share of problems that it
        certified within that ratio of the least `cost`, which is any column of numbers.
        """
        return aggregates.profile(self._at(tol, cost), cost)

    def history(self) -> pd.DataFrame:
        """Each certified reading: its iteration, seconds, gap, error and metrics, and its run."""
        return aggregates.history(self.rows)

    def time_to_gap(self, gaps: float | Sequence[float] = aggregates.GAPS) -> pd.DataFrame:
        """Seconds to each certified gap, for each problem and backend; NaN if never reached."""
        return aggregates.time_to_gap(self.rows, [as_number(gap, "gap") for gap in listed(gaps)])

    def agreement(self) -> pd.DataFrame:
        """How far each model's objective, margin and predictions are from the best one's."""
        return aggregates.agreement(self.rows)

    def table(
        self,
        value: str = "seconds",
        *,
        by: str | Sequence[str] = (),
        tol: float | None = None,
        best: str | None = None,
    ) -> Table:
        """A cost or a metric for each problem and backend, at `tol`, by default the tightest.

        Failures are marked, and the best of the rest is bold. `best` is "min" or "max": by
        default the least cost, and the greatest metric unless it is named as an error or a loss.
        Columns in `by`, such as "data" and "C", stand in place of the problems' names.
        """
        return pivot.results(self._at(tol, value), value, best, self._columns(by))

    def tables(self) -> dict[str, Table]:
        """The report's tables by name, each with `to_csv`, `to_markdown` and `to_latex`."""
        return listings.tables(self.rows)

    def plot(
        self,
        x: str = "seconds",
        y: str = "gap",
        *,
        by: str | None = None,
        final: bool = False,
        ax: Any = None,
    ) -> "Figure":
        """One column against another, as the median and the range over seeds.

        "gap", "error" or a metric against "seconds" or "iteration" follows the history, with a
        panel for each problem; `final=True` takes each run's last value instead. Against an
        option, each family is one line. `by` names a column with a panel for each value. A hollow
        marker fell short of the tolerance.
        """
        from svmopt.study.drawing import figures

        return figures.plot(self.rows, self._entrants, x, y, by, final, ax)

    def plot_profile(
        self, tol: float | None = None, *, cost: str = "seconds", ax: Any = None
    ) -> "Figure":
        """`profile` as a figure."""
        from svmopt.study.drawing import figures

        return figures.profile(self._at(tol, cost), self._entrants, cost, ax)

    def plot_convergence(self, problem: str | None = None, *, ax: Any = None) -> "Figure":
        """Gap against time on one problem, by default the first."""
        return self.select(problem=self.rows[0].problem if problem is None else problem).plot(ax=ax)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML file: the finding, the tables and the figures."""
        from svmopt.study import report

        report.write(self.rows, self._entrants, Path(path))

    def export(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write each table as CSV, Markdown and LaTeX, and each figure as PNG and PDF."""
        from svmopt.study import report

        return report.export(self.rows, self._entrants, Path(folder))

    def _columns(self, given: Any) -> list[str]:
        names = [] if given is None else listed(given)
        columns.check(self.rows, *names)
        return names

    def _at(self, tol: float | None, column: str) -> list[Row]:
        columns.check(self.rows, column)
        return columns.at_tolerance(self.rows, tol)
