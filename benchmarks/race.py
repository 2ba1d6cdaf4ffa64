"""Find the fastest peer that is accurate enough, without waiting for the slow ones."""

import argparse
import atexit
import functools
import importlib.util
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import svmopt
from benchmarks import data
from benchmarks.cases import Model
from benchmarks.peers import Answer, Peer
from benchmarks.tables import seconds
from svmopt.study.processes.payload import Payload
from svmopt.study.processes.timing import Timing, Worker

_SLACK = 1.2  # a peer stays in the race until one run takes this many times the best
_SHORTEST_CAP = 0.5  # seconds; a new worker costs more than letting so short a run end
_SMALLEST_SAMPLE = 200


@functools.cache
def worker(side: str, threads: int | None) -> Worker:
    """Each side has a process of its own, so that killing a peer leaves svmopt warm."""
    made = Worker(threads)
    atexit.register(made.close)
    return made


def repeated(
    args: argparse.Namespace, side: str, call: Callable[..., Any], *arguments: Any, **options: Any
) -> Timing:
    """Warm up, then time up to seven calls, for as long as they take under a second in all."""
    options = {"repeats": 1 if args.quick else 7, "cap": args.cap, "budget": 1.0} | options
    return worker(side, args.threads).time(call, *arguments, **options)


@dataclass(frozen=True)
class Trained:
    """What comes back of a `Solution`."""

    status: str
    backend: str
    gap: float
    objective: float

    @classmethod
    def of(cls, solution: svmopt.Solution) -> "Trained":
        """The summary of a solution."""
        return cls(solution.status, solution.backend, solution.certificate.gap, solution.objective)


def train(X: Any, y: Any, model: Model, options: dict[str, Any]) -> Trained:
    """All that svmopt is timed on: from arrays in memory to a certified answer."""
    return Trained.of(svmopt.solve(model.problem(X, y), warn=False, **options))


def ours(args: argparse.Namespace, X: Any, y: Any, model: Model, **options: Any) -> Timing:
    """Time svmopt; the options are those of `solve`."""
    return repeated(args, "svmopt", train, X, y, model, options)


def certified(timing: Timing) -> bool:
    """Whether every one of svmopt's calls ended as `optimal`."""
    return timing.ok and all(value.status == "optimal" for value in timing.values)


def told(timing: Timing) -> str:
    """svmopt's time, with whatever keeps it from counting."""
    if not timing.ok:
        return f"{timing.status}: {timing.message}"
    short = f" ({timing.value.status} at {timing.value.gap:.0e})" * (not certified(timing))
    return seconds(timing.best) + short


@dataclass
class Entry:
    """How one peer stands in one race."""

    peer: Peer
    last: float = 0.0  # seconds of its latest run
    timing: Timing | None = None  # at the loosest tolerance that was accurate enough
    tol: float = math.nan
    text: str = "not run"
    steps: Iterator[None] = field(init=False)

    @property
    def best(self) -> float:
        """Its time; infinite until it has finished."""
        return math.inf if self.timing is None else self.timing.best


@dataclass
class Race:
    """Peers take turns, the one whose latest run was shortest first, at ever more work.

    So the likely winner finishes early, and its time caps all the others.
    """

    args: argparse.Namespace
    X: Any
    y: Any
    model: Model
    accurate: Callable[[Peer, Answer], bool]
    cap: float
    entries: list[Entry] = field(default_factory=list)

    @property
    def winner(self) -> Entry | None:
        """The fastest peer that has finished."""
        finished = [entry for entry in self.entries if entry.timing]
        return min(finished, key=lambda entry: entry.best, default=None)

    @property
    def bound(self) -> float:
        """The time past which a run cannot matter."""
        return min([self.cap, *(_SLACK * entry.best + 1e-3 for entry in self.entries)])

    def run(self, peers: Sequence[Peer]) -> "Race":
        """Race those of the peers that have this model."""
        self.entries = [Entry(peer) for peer in peers if self.model.task in peer.tasks]
        for entry in self.entries:
            entry.steps = self._steps(entry)
        running = list(self.entries)
        while running:
            entry = min(running, key=lambda entry: entry.last)
            if next(entry.steps, StopIteration) is StopIteration:
                running = [other for other in running if other is not entry]
        return self

    def _steps(self, entry: Entry) -> Iterator[None]:
        """One peer's runs, pausing before each that is larger than the last."""
        peer, n = entry.peer, len(self.y)
        if importlib.util.find_spec(peer.module.partition(".")[0]) is None:
            entry.text = "missing"
            return
        X = peer.prepare(self.X)
        for rows in (n // 64, n // 16, n // 4) if peer.steep else ():
            if rows >= _SMALLEST_SAMPLE:
                if not self._once(entry, data.sample(X, self.y, rows), peer.tolerances[0]):
                    entry.text += f" on {rows:,} rows"
                    return
                entry.last *= 4  # the least that four times the rows will take
                yield
        whole = Payload.of(X), Payload.of(self.y)
        for tol in peer.tolerances:
            if not (timing := self._once(entry, whole, tol)):
                return
            if self.accurate(peer, timing.value):
                self._finish(entry, whole, tol, timing)
                return
            yield
            if entry.last > self.bound:
                entry.text = f"> {seconds(entry.last)}"
                return
        entry.text = "never accurate"

    def _once(self, entry: Entry, rows: Any, tol: float) -> Timing | None:
        """One run; None, with the reason in `entry`, if it puts the peer out of the race."""
        bound = self.bound
        timing = self._time(entry.peer, rows, tol, 1, max(bound, _SHORTEST_CAP))
        entry.last = timing.best
        if timing.ok and timing.best <= bound:
            return timing
        if timing.ok or timing.status == "time_limit":
            entry.text = f"> {seconds(bound)}"
        else:
            entry.text = "missing" if timing.status == "unavailable" else timing.message
        return None

    def _finish(self, entry: Entry, rows: Any, tol: float, timing: Timing) -> None:
        """Try halfway to the tolerance that failed, then repeat the run if it is short."""
        peer, cap = entry.peer, max(2 * timing.best, _SHORTEST_CAP)
        if tol != peer.tolerances[0]:
            looser = self._time(peer, rows, 3 * tol, 1, cap)
            if looser.best < timing.best and self.accurate(peer, looser.value):
                tol, timing = 3 * tol, looser
        if timing.best < 1 and not self.args.quick:
            timing = min(timing, self._time(peer, rows, tol, 7, cap), key=lambda each: each.best)
        entry.timing, entry.tol, entry.text = timing, tol, seconds(timing.best)

    def _time(self, peer: Peer, rows: Any, tol: float, repeats: int, cap: float) -> Timing:
        options = {"repeats": repeats, "cap": cap, "warmup": False, "setup": _Warming(peer)}
        return repeated(self.args, "peers", peer, *rows, self.model, tol, **options)


_warm: set[tuple[str, str, bool]] = set()


@dataclass(frozen=True)
class _Warming:
    """Loads a peer's code in the worker, by one fit on a few easy rows of the same layout."""

    peer: Peer

    def __call__(self, X: Any, y: Any, model: Model, tol: float) -> None:
        key = self.peer.name, str(model), hasattr(X, "nnz")
        if key not in _warm:
            few, labels = data.gaussians(60, 4)
            self.peer(type(X)(few) if key[2] else few, labels, model, self.peer.tolerances[0])
            _warm.add(key)
