"""The default solver against its fastest peer: what `linear`, `kernel` and `models` share."""

import argparse
import functools
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

import svmopt
from benchmarks import data, peers
from benchmarks.cases import HELD_OUT, Case, loaded
from benchmarks.race import Race, certified, ours, told
from benchmarks.tables import figure, mebibytes, print_table, seconds, shape, versions
from svmopt.study.processes.timing import Timing

LINEAR_GAP, KERNEL_GAP = 1e-6, 1e-3
DEFAULTS_GAP = 1e-3  # that a linear peer must reach where it runs at its defaults
MOST = 60.0  # no case counts for a greater ratio


class _NoOptimum(Exception):
    """The optimum is not known closely enough to judge the peers."""


@dataclass(frozen=True)
class Result:
    """One case, raced."""

    case: Case
    shape: str
    gap: float
    timing: Timing
    race: Race

    @property
    def ratio(self) -> float | None:
        """The fastest peer's time over svmopt's; a lower bound if all were stopped at the cap."""
        stopped = any(entry.text.startswith(">") for entry in self.race.entries)
        if not certified(self.timing) or not (self.race.winner or stopped):
            return None
        return (self.race.winner.best if self.race.winner else self.race.cap) / self.timing.best

    def row(self) -> dict[str, Any]:
        """Its line of the main table."""
        winner, timing, ratio = self.race.winner, self.timing, self.ratio
        return {
            "case": self.case.name,
            "shape": self.shape,
            "gap": f"{self.gap:.0e}",
            "svmopt": told(timing),
            "solver": timing.value.backend if timing.ok else "",
            "fastest peer": f"{winner.peer.name} {winner.text}"
            if winner
            else f"none in {seconds(self.race.cap)}",
            "faster by": "" if ratio is None else "over " * (not winner) + figure(ratio),
            "svmopt's memory": mebibytes(timing.added_memory),
            "peer's memory": mebibytes(winner.timing.added_memory) if winner else "",
        }


def race_linear(args: argparse.Namespace, case: Case, X: Any, y: Any) -> Result:
    """A peer needs only a primal value within 1e-6 of its own problem's optimum.

    On a held-out case it starts from its defaults, and 1e-3 is enough.
    """
    held_out = case.group == HELD_OUT
    needed = DEFAULTS_GAP if held_out else LINEAR_GAP

    @functools.cache
    def optimum(intercept: str) -> tuple[svmopt.Problem, Any]:
        problem = case.model.problem(X, y, intercept=intercept)
        # A loose bound would fail every peer, and so flatter svmopt.
        for backend in ("auto", "cvxopt"):
            solution = svmopt.solve(problem, backend, tol=1e-9, time_limit=args.cap, warn=False)
            if solution.certificate.gap <= LINEAR_GAP / 20:
                return problem, solution.dual_coef
        raise _NoOptimum

    def accurate(peer: peers.Peer, answer: peers.Answer) -> bool:
        (problem, coef), w, b = optimum(peer.intercept), answer["w"], answer["b"]
        if not (np.isfinite(w).all() and np.isfinite(b).all()):
            return False
        return svmopt.certify(problem, dual_coef=coef, w=w, b=b).gap <= needed

    timing = ours(args, X, y, case.model, tol=LINEAR_GAP)
    race = Race(args, X, y, case.model, accurate, min(args.cap, MOST * timing.best))
    try:
        race.run(peers.LINEAR_AT_DEFAULTS if held_out else peers.LINEAR)
    except _NoOptimum:
        for entry in race.entries:
            entry.timing, entry.text = None, "no optimum to judge it by"
    return Result(case, shape(X), LINEAR_GAP, timing, race)


def race_kernel(args: argparse.Namespace, case: Case, X: Any, y: Any) -> Result:
    """Peers run at their defaults; svmopt certifies the faster one's gap, and 1e-3 at most."""
    X, gap = data.densified(X), KERNEL_GAP
    race = Race(args, X, y, case.model, lambda *_: True, args.cap).run(peers.KERNEL)
    if race.winner:
        reached = svmopt.certify(case.model.problem(X, y), **race.winner.timing.value).gap
        gap = min(gap, max(reached, 1e-12))
    return Result(case, shape(X), gap, ours(args, X, y, case.model, tol=gap), race)


def run_races(args: argparse.Namespace, cases: Iterable[Case]) -> None:
    """Race the selected cases; print a table for each group, and then every peer's times."""
    results = []
    for case, X, y in loaded(args, cases):
        race = race_kernel if "kernel" in case.model.keywords else race_linear
        results.append(race(args, case, X, y))
    print(f"Peers: {versions('scikit-learn', *peers.PACKAGES)}.\n")
    for group in dict.fromkeys(result.case.group for result in results):
        members = [result for result in results if result.case.group == group]
        rows = [result.row() for result in members]
        print_table(f"{group.capitalize()} cases", rows, summary([each.ratio for each in members]))
    every = (
        {"case": result.case.name} | {entry.peer.name: entry.text for entry in result.race.entries}
        for result in results
    )
    note = '">" marks a peer that left the race, slower than the best one or than the cap.'
    print_table("Every peer", every, note)


def summary(ratios: list[float | None]) -> str:
    """The geometric mean and the worst case, and how many cases gave no ratio."""
    counted = [min(ratio, MOST) for ratio in ratios if ratio is not None]
    lacking = len(ratios) - len(counted)
    text = f"{lacking} of {len(ratios)} cases have no ratio. " if lacking else ""
    if counted:
        text += (
            f"Geometric mean of {len(counted)}, counting none above {MOST:g}: "
            f"{figure(statistics.geometric_mean(counted))}. Worst: {figure(min(counted))}."
        )
    return text
