"""One run of a study, and how it becomes a row whatever the backend does."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from svmopt.study.measuring import measure, referee
from svmopt.study.processes.payload import Payload
from svmopt.study.processes.timing import Timing, Worker
from svmopt.study.row import CERTIFIED, Row, one_line
from svmopt.study.running.errands import Errand, kill_after

_REPEATS = 3  # unless told otherwise: the fewest that have a median
_REPEAT_SECONDS = 1.0  # but none begins once they have taken this long
_LOAD_SECONDS = 300  # for importing a solver, which a cold network drive makes slow

_LONG_SECONDS = 1.0  # a warm-up of this length counts as a repeat: a cold start is lost in it
_LONG_SHARE = 0.9  # so does one that used this much of the time limit

_ENOUGH_READINGS = 4  # to show the shape of a curve
_MOST_RERUNS = 6
_FEW_ITERATIONS = 100  # an interior-point method takes no more


@dataclass(frozen=True, eq=False)
class Trial(Errand[Row]):
    """All that a run needs. `blank` is its row, with what is known beforehand."""

    blank: Row
    backend: Payload
    reference: Payload  # the problem's `Reference`

    def run(self, worker: Worker) -> Row:
        rules = self.limits
        known: dict[str, Any] = dict(measure.machine())
        timing = worker.time(
            measure.prepare, self.problem, self.backend, warmup=False, cap=_LOAD_SECONDS
        )
        if timing.ok:
            known |= timing.value
            timing = worker.time(
                referee.run,
                *self._arguments,
                repeats=rules.repeats or _REPEATS,
                budget=np.inf if rules.repeats else _REPEAT_SECONDS,
                long=min(_LONG_SECONDS, _LONG_SHARE * rules.time_limit),
                cap=kill_after(rules.time_limit),
                summarize=measure.describe,
                until=_out_of_time,
            )
            known["peak_memory"] = timing.added_memory
        row = self._with_reruns(replace(self.blank, **known | _outcome(timing)), worker)
        return replace(row, finished=datetime.now(UTC).isoformat(timespec="seconds"))

    def lost(self, why: str) -> Row:
        """A failure that is not the backend's, under a key that no later study will ask for."""
        key = self.blank.key and f"{self.blank.key}-lost"
        return replace(self.blank, status="error", message=one_line(why), key=key)

    @property
    def _arguments(self) -> tuple[Any, ...]:
        return self.problem, self.backend, self.blank.tol, self.rules, self.reference

    def _with_reruns(self, row: Row, worker: Worker) -> Row:
        """Give a history to a solver that showed too few of its iterates."""
        if not row.iterations or not np.isfinite(row.gap):
            return row
        if len(row.history) >= min(_ENOUGH_READINGS, row.iterations):
            return row
        each = row.seconds + row.certify_seconds
        count = int(min(_MOST_RERUNS, self.limits.reruns / max(each, 1e-9)))
        # Interior-point methods gain digits steadily; those that take many steps gain most early.
        power = 1 if row.iterations <= _FEW_ITERATIONS else 2
        shares = np.linspace(0, 1, count + 2)[1:-1] ** power
        budgets = sorted({max(int(share * row.iterations), 1) for share in shares})
        if len(budgets) < 2:
            return row
        cap = kill_after(2 * each * len(budgets))
        timing = worker.time(measure.rerun, *self._arguments, budgets, warmup=False, cap=cap)
        readings = [reading for reading in timing.value or () if reading.iteration < row.iterations]
        if not readings:
            return row
        return replace(row, history=(*readings, row.history[-1]), history_source="reruns")


def _out_of_time(fields: dict[str, Any]) -> bool:
    return bool(fields["status"] == "time_limit")


def _outcome(timing: Timing) -> dict[str, Any]:
    """The median repeat; but if any repeat fell short of the tolerance, the median of those."""
    times = tuple(fields["seconds"] for fields in timing.values)
    if not timing.ok:
        return {"status": timing.status, "message": one_line(timing.message), "times": times}
    short = [fields for fields in timing.values if fields["status"] not in CERTIFIED]
    runs = sorted(short or timing.values, key=lambda fields: fields["seconds"])
    outcome: dict[str, Any] = runs[(len(runs) - 1) // 2] | {"times": times}
    if 0 < len(short) < len(times):
        count = f"{len(short)} of {len(times)} repeats fell short of the tolerance"
        outcome["message"] = "; ".join(filter(None, (count, outcome.get("message"))))
    return outcome
