"""Fill in a plan's rows: from the study file where it has them, and otherwise by running."""

import contextlib
import math
from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import NamedTuple

from svmopt.errors import InputError
from svmopt.solving.reference import Reference
from svmopt.study import samples
from svmopt.study.measuring import measure
from svmopt.study.measuring.referee import Rules, needs_reference, reference_seconds
from svmopt.study.processes.payload import Payload
from svmopt.study.processes.timing import Worker
from svmopt.study.row import Row
from svmopt.study.running.criterion import Answers
from svmopt.study.running.errands import Errand, Runner, kill_after
from svmopt.study.running.progress import Progress, log
from svmopt.study.running.trial import Trial
from svmopt.study.stating.entrants import Entrant
from svmopt.study.stating.plan import Case, Plan
from svmopt.study.store import Store

_CERTIFYING = 2  # times its solver's limit, that finding a reference may take with its certificates


@dataclass(frozen=True, eq=False)
class FindReference(Errand[Reference]):
    """Find a problem's bound. It is no entrant's run, so the limit on memory is not for it."""

    def run(self, worker: Worker) -> Reference:
        cap = kill_after(_CERTIFYING * reference_seconds(self.limits))
        timing = worker.time(
            measure.reference, self.problem, self.rules, warmup=False, cap=cap, roomy=True
        )
        found: Reference = timing.value if timing.ok else self.lost(timing.message)
        return found

    def lost(self, why: str) -> Reference:
        return Reference(math.nan, failure=why)


class _Unfinished(NamedTuple):
    """A problem with the runs that it lacks, by their positions in the study."""

    case: Case
    common: tuple[Payload, Payload, Rules]  # the first fields of its errands
    runs: dict[int, tuple[Entrant, Row]]
    bound: float | None  # by which its stored rows were judged


def run(
    plan: Plan, criterion: str, answers: Answers, file: Store | None, runner: Runner
) -> list[Row]:
    """Every row of the plan, in its order. New ones go to the file as they finish."""
    rows: list[Row] = []
    unfinished = []
    for case in plan.cases:
        runs = {}
        for entrant, planned in plan.blanks(case, criterion):
            blank = replace(planned, multipliers=answers.get((case.name, entrant.label), ""))
            stored = _recalled(file, blank, case) if file else None
            if stored is None:
                runs[len(rows)] = entrant, blank
            rows.append(stored or blank)
        if runs:
            bound = file.reference(blank.key) if file else None
            unfinished.append(_Unfinished(case, case.errand(criterion), runs, bound))
    done = len(rows) - sum(len(each.runs) for each in unfinished)
    # One worker takes a problem at a time, so that its data is sent once and rows come early.
    batches = [unfinished] if runner.parallel else [[each] for each in unfinished]
    with Progress(len(rows), done, criterion) as progress:
        for batch in batches:
            with contextlib.closing(_made(batch, criterion, runner)) as made:
                for position, row in made:
                    if file is not None:
                        file.add(row)
                    rows[position] = row
                    progress.count(row)
    return rows


def _recalled(file: Store, blank: Row, case: Case) -> Row | None:
    """A run's stored row, with the training rows that the file does not keep."""
    row = file.find(blank.key)
    if row is None:
        return None
    # These two may be known only in the company of other backends, which the key does not cover.
    multipliers = blank.multipliers or row.multipliers
    if multipliers != row.multipliers or blank.choices.keys() - row.choices.keys():
        row = replace(row, multipliers=multipliers, choices=row.choices | blank.choices)
    file.keep(row)
    return replace(row, sketch=samples.with_points(row.sketch, case.problem))


def _made(
    batch: list[_Unfinished], criterion: str, runner: Runner
) -> Generator[tuple[int, Row], None, None]:
    trials: dict[int, Trial] = {}
    unjudged: set[int] = set()  # for want of a bound, which the next study may find
    for each, reference in zip(batch, _references(batch, criterion, runner), strict=True):
        sent = Payload.of(reference)
        for position, (entrant, blank) in each.runs.items():
            trials[position] = Trial(*each.common, blank, entrant.sent, sent)
        if reference.failure and needs_reference(each.case.problem, criterion):
            unjudged.update(each.runs)
    positions = list(trials)
    with contextlib.closing(runner.each(list(trials.values()))) as results:
        for k, row in results:
            position = positions[k]
            lost = position in unjudged and row.status == "error"
            yield position, trials[position].lost(row.message) if lost else row


def _references(batch: list[_Unfinished], criterion: str, runner: Runner) -> list[Reference]:
    """Each problem's reference. Under "gap" it is only reported, so a stored bound will do."""
    references = [Reference(math.nan if each.bound is None else each.bound) for each in batch]
    sought = [k for k, each in enumerate(batch) if each.bound is None or criterion == "objective"]
    errands = [FindReference(*batch[k].common) for k in sought]
    for position, found in runner.each(errands):
        k = sought[position]
        references[k] = _as_before(found, batch[k])
    return references


def _as_before(found: Reference, problem: _Unfinished) -> Reference:
    """A new reference with the bound of the stored rows, so that one bound judges them all."""
    name = problem.case.name
    if found.failure:
        log.info("%s has no reference bound: %s", name, found.failure)
    if problem.bound is None or found.failure:
        return found
    if problem.bound > found.upper:
        raise InputError(
            f"the study file's reference for {name} is above the optimum, so the file was edited, "
            "or a spreadsheet rounded it; delete that problem's lines, or use a new file"
        )
    return replace(found, bound=problem.bound)
