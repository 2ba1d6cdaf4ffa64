"""Choose a study's criterion: "gap", unless an entrant turns out to give no multipliers."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from svmopt.study.measuring import measure
from svmopt.study.processes.payload import Payload
from svmopt.study.processes.timing import Worker
from svmopt.study.row import CRITERIA
from svmopt.study.running.errands import Errand, Runner, kill_after
from svmopt.study.running.progress import log
from svmopt.study.stating.entrants import Entrant
from svmopt.study.stating.plan import Case, Plan
from svmopt.study.store import Store

Answers = dict[tuple[str, str], str]  # `Row.multipliers`, by the names of problem and backend

_UNKNOWN = "unknown"
_KILLED = "killed"


@dataclass(frozen=True, eq=False)
class Probe(Errand[str]):
    """Ask whether a backend gives multipliers."""

    backend: Payload

    def run(self, worker: Worker) -> str:
        timing = worker.time(
            measure.gives_multipliers,
            self.problem,
            self.backend,
            self.rules,
            warmup=False,
            cap=kill_after(self.limits.time_limit),
        )
        if not timing.ok:
            return _KILLED
        return {True: "yes", False: "no", None: _UNKNOWN}[timing.value]

    def lost(self, why: str) -> str:
        return _KILLED


def choose(plan: Plan, file: Store | None, runner: Runner) -> tuple[str, Answers]:
    """The criterion, and what was learnt on the way. Stored rows spare asking again."""
    answers: Answers = {}
    doubts = list(_doubts(plan))
    stored = [[_stored(plan, case, entrant, file) for case in cases] for entrant, cases in doubts]
    # One stored "no" settles it, so look at those first.
    order = sorted(zip(doubts, stored, strict=True), key=lambda pair: "no" not in pair[1])
    for (entrant, cases), known in order:
        answer = next((each for each in known if each in ("yes", "no")), None)
        unasked = [case for case, each in zip(cases, known, strict=True) if not each]
        answer = answer or _asked(entrant, unasked, runner)
        answers |= {(case.name, entrant.label): answer for case in cases}
        if answer == "no":
            log.info("%s gives no multipliers, so all are held to one bound", entrant.label)
            return "objective", answers
    return "gap", answers


def _doubts(plan: Plan) -> Iterator[tuple[Entrant, list[Case]]]:
    """Each backend that declares nothing, with each set of problems that it may treat alike."""
    alike = defaultdict(list)
    for case in sorted(plan.cases, key=lambda case: case.problem.qp.m):
        if case.problem.qp.gram.linear:  # a kernel model is its multipliers
            alike[tuple(case.problem.qp.extensions)].append(case)
    for entrant in {each.label: each for each in reversed(plan.entrants)}.values():
        if not entrant.backend.gives_multipliers:
            yield from ((entrant, cases) for cases in alike.values())


def _stored(plan: Plan, case: Case, entrant: Entrant, file: Store | None) -> str:
    if file is None:
        return ""
    keys = (plan.key(case, entrant, tol, each) for tol in plan.tols for each in CRITERIA)
    return next((row.multipliers for row in map(file.find, keys) if row and row.multipliers), "")


def _asked(entrant: Entrant, cases: list[Case], runner: Runner) -> str:
    """The first answer, from the smallest problem up. A hang or a crash is not waited for twice."""
    for case in cases:
        [(_, answer)] = runner.each([Probe(*case.errand("gap"), entrant.sent)])
        if answer != _UNKNOWN:
            return _UNKNOWN if answer == _KILLED else answer
    return _UNKNOWN
