"""Train all outputs of a model on the same passes, and put them together as one `Solution`."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from svmopt.distributed.rounds import Rounds
from svmopt.kernels.formula import Kernel
from svmopt.model.decision import DecisionFunction
from svmopt.model.expansion import Expansion
from svmopt.model.rules import Rule
from svmopt.qp.certificate import Certificate
from svmopt.solving.history import History
from svmopt.solving.solution import Raw, Solution


def _certificate(outputs: Sequence[Rounds]) -> Certificate:
    """That of the sum of the outputs' problems, with the worst one's gap and residuals."""
    each = [output.ruling.certificate for output in outputs]
    if len(each) == 1:
        return each[0]
    worst = {name: max(getattr(one, name) for one in each) for name in asdict(each[0])}
    sums = {
        "primal": math.nextafter(math.fsum(one.primal for one in each), math.inf),
        "dual": math.nextafter(math.fsum(one.dual for one in each), -math.inf),
        "radius": math.hypot(*(one.radius for one in each)),
    }
    figures: dict[str, Any] = worst | sums
    return Certificate(**figures)


def train_together(outputs: Sequence[Rounds], history: History) -> None:
    """Take rounds until each output is solved or meets a limit. One pass serves all that go on."""
    job = outputs[0].job
    kind = type(outputs[0])
    while going := [output for output in outputs if output.status is None]:
        plans = [output.plan for output in going]
        summaries = job.timed("certify", job.table.sweep, plans, kind.summarise, kind.merge)
        for output, summary in zip(going, summaries, strict=True):
            output.judge(summary)
        now = _certificate(outputs)
        history.add(going[0].count, now.primal, now.dual, now.gap)
        for output, summary in zip(going, summaries, strict=True):
            output.proceed(summary, history.stop_asked)


def _function(outputs: Sequence[Rounds]) -> DecisionFunction:
    table = outputs[0].job.table
    w = np.array([output.swept.model[:-1] for output in outputs])
    b = np.array([output.swept.model[-1] + output.plan.goal.level for output in outputs])
    if len(outputs) == 1:
        return DecisionFunction(Kernel(), table.d, w[0], float(b[0]), shift=table.shift)
    return DecisionFunction(Kernel(), table.d, w.T, b, shift=table.shift)


def solution_of(
    task: str,
    outputs: Sequence[Rounds],
    rule: Rule,
    history: History,
    features: tuple[str, ...] | None,
) -> Solution:
    """The model of outputs that have ended. It has the status of the one that ended worst."""
    worst = max(outputs, key=lambda output: (output.status != "optimal", output.gap))
    assert worst.status is not None
    assert worst.bound is not None
    small = worst.bound[1]
    function = _function(outputs)
    norm = float(np.linalg.norm(function.coef))
    certificate = _certificate(outputs)
    return Solution(
        task=task,
        status=worst.status,
        backend=small.backend,
        expansion=Expansion.of(function),
        rule=rule,
        dual_coef=np.empty((0, *function.coef.shape[1:])),
        margin=1 / norm if norm else math.inf,
        certificate=certificate,
        raw=Raw(small.raw.status, small.raw.claimed, certificate),
        C=worst.job.C,
        trivial=all(output.ruling.trivial for output in outputs),
        polished=any(output.polished for output in outputs),
        features=features,
        iterations=max(output.count for output in outputs),
        attempts=1,
        timings=worst.job.timings,
        trace=history.entries,
    )
