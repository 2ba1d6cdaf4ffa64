"""The readings of one solve, and the models behind them, kept for the metrics."""

import pickle
import tempfile
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from svmopt.problems.problem import Problem
from svmopt.qp.canonical import Point
from svmopt.qp.certificate import Certificate
from svmopt.qp.programme import Judged, verdict_on
from svmopt.solving.assembly import solution_of
from svmopt.solving.least_loss import of_loss_alone
from svmopt.solving.refereed import ObjectiveRun, RefereedRun
from svmopt.solving.reference import Reference
from svmopt.solving.run import Run
from svmopt.solving.settings import Settings
from svmopt.solving.solution import Solution
from svmopt.solving.status import Status
from svmopt.study.row import Reading

_MOST_READINGS = 60  # of a history: a smooth curve, in a line of a few kilobytes
_FEWEST_READINGS = 8  # however large the models are
_MODEL_BYTES = 2**28  # for the models of one history
_IN_MEMORY = 2**20  # bytes; beyond that they go to a file, lest they pass for the solver's memory


class Entry(NamedTuple):
    """A reading, and what it takes to make its model again."""

    reading: Reading
    certificate: Certificate
    run: RefereedRun
    offset: int  # of the point, in the file


class Logbook:
    """Hears of each certified point. Of many it keeps every second, then every fourth, and so on.

    With lam = 0 a solve is several runs, at growing C, and the readings count on through them.
    """

    def __init__(self, problem: Problem, reference: Reference, keep_models: bool) -> None:
        self.problem = problem
        self.reference = reference
        self.runs: list[RefereedRun] = []
        self._entries: list[Entry] = []
        self._heard = 0
        self._stride = 1
        self._most = _MOST_READINGS
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY) if keep_models else None  # noqa: SIM115

    def __del__(self) -> None:
        if self._file is not None:
            self._file.close()

    def judged(self, run: Run, verdict: Judged) -> tuple[Certificate, float]:
        """A point's certificate in the problem's own terms, and its objective's error."""
        if self.problem.lam == 0 and run.qp.gram.definite:
            return of_loss_alone(verdict, run.settings.unit, self.reference.bound)
        certificate = verdict.certificate.in_units(run.settings.unit)
        if isinstance(run, ObjectiveRun):
            return certificate, certificate.gap
        return certificate, self.reference.error_of(certificate)

    def hear(self, run: RefereedRun, verdict: Judged) -> None:
        """Take a reading now, if one is due."""
        self._heard += 1
        if (self._heard - 1) % self._stride:
            return
        certificate, error = self.judged(run, verdict)
        reading = Reading(
            int(sum(each.iterations for each in self.runs)),
            sum(each.seconds for each in self.runs),
            float(certificate.gap),
            float(error),
        )
        self._entries.append(Entry(reading, certificate, run, self._stored(verdict.point)))
        if len(self._entries) > 2 * self._most:
            self._entries = self._entries[::2]
            self._stride *= 2

    def _stored(self, point: Point) -> int:
        if self._file is None:
            return 0
        offset = self._file.tell()
        pickle.dump(point, self._file, pickle.HIGHEST_PROTOCOL)
        room = _MODEL_BYTES // (2 * (self._file.tell() - offset))
        self._most = min(max(room, _FEWEST_READINGS), _MOST_READINGS)
        return offset

    def before_the_end(self) -> list[Entry]:
        """The entries to show. The last point's place goes to the solve's result."""
        has_last = (self._heard - 1) % self._stride == 0
        entries = self._entries[:-1] if has_last else self._entries
        return entries[:: 1 + len(entries) // _MOST_READINGS]

    def model(self, entry: Entry) -> Solution:
        """What the solve would have returned, had it ended with this point."""
        assert self._file is not None
        self._file.seek(entry.offset)
        made = entry.run
        ended = Run(made.qp, made.backend, Settings(made.settings.tol, unit=made.settings.unit))
        ended.adopt(verdict_on(made.qp, pickle.load(self._file), np.inf))
        return replace(
            solution_of(self.problem, ended),
            status=Status.ITERATION_LIMIT,
            certificate=entry.certificate,
            iterations=entry.reading.iteration,
        )
