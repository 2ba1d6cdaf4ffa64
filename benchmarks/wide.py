"""Every feature through every interface, at three sizes, and a random race."""

import argparse
import functools
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import drawn, features
from benchmarks.cases import QUICK_ROWS, selected
from benchmarks.features import MEDIUM, SMALL, Feature, Maker
from benchmarks.race import repeated
from benchmarks.tables import outcome, print_table, progress, seconds, shortfall_of
from svmopt.study.processes.timing import Timing

_BUDGET = 0.15  # seconds of repeats for one cell
_LEAD, _SHORTEST_CAP = 2.0, 1.0  # a peer is stopped at this many times svmopt's time, or seconds
_COLUMNS = f"{SMALL} rows", f"{MEDIUM:,} rows, or as said", "more rows"


@functools.lru_cache(maxsize=1)
def _ready(maker: Maker, n: int) -> Callable[[], Any]:
    warnings.simplefilter("ignore")  # in the worker; the table says which of our fits fell short
    return maker(n)


def _time(args: argparse.Namespace, side: str, maker: Maker, n: int, cap: float) -> Timing:
    options = {"repeats": 1 if args.quick else 30, "budget": _BUDGET, "long": _BUDGET, "cap": cap}
    return repeated(
        args,
        side,
        lambda *job: _ready(*job)(),
        maker,
        n,
        setup=_ready,
        summarize=shortfall_of,
        **options,
    )


def _times(ratio: float) -> str:
    return f"{ratio:.{0 if ratio >= 10 else 1 if ratio >= 0.1 else 2}f}×"


def _row(args: argparse.Namespace, feature: Feature, losses: list[Any]) -> dict[str, str]:
    """Times, each with the peer's over it. A peer that was stopped gets no more rows."""
    title = f"{feature.group}: {feature.name}"
    row, racing = {"feature": title, "peer": feature.peer}, feature.theirs
    progress(title)
    sizes = [min(feature.sizes[0], QUICK_ROWS)] if args.quick else feature.sizes
    for column, n in zip(_COLUMNS, sizes, strict=False):
        ours = _time(args, "svmopt", feature.ours, n, args.cap)
        row[column] = outcome(ours) + (f" ({ours.value})" if ours.value else "")
        if ours.ok and racing:
            cap = args.cap if n <= SMALL else min(args.cap, max(_LEAD * ours.best, _SHORTEST_CAP))
            theirs = _time(args, "peers", racing, n, cap)
            if theirs.ok:
                row[column] += f", {_times(theirs.best / ours.best)}"
            else:
                stopped, racing = theirs.status == "time_limit", None
                row[column] += (
                    f", > {_times(cap / ours.best)}" if stopped else f", peer {theirs.status}"
                )
            if theirs.best < ours.best:
                times = f"{seconds(ours.best)} against {seconds(theirs.best)}"
                losses.append((theirs.best / ours.best, f"{title}, {n:,} rows: {times}"))
        row[column] += f" at {n:,}" * (n not in (1, QUICK_ROWS, SMALL, MEDIUM))
    return row


def run(args: argparse.Namespace) -> None:
    """`--cases` takes a part of a row's name, such as "fit:", "rbf" or "random"."""
    losses: list[tuple[float, str]] = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        chosen = [f for f in features.features(folder) if selected(args, f"{f.group}: {f.name}")]
        print_table(
            "Once warm",
            [_row(args, feature, losses) for feature in chosen],
            "svmopt's time, and how many times as long the peer takes. svmopt certifies a gap of "
            "1e-6 (`subgradient` 1e-2); a peer stops at its default tolerance. A peer is stopped "
            f"after {_SHORTEST_CAP:g} s or {_LEAD:g} times svmopt's time, whichever is longer, and "
            "then gets no more rows. Backends and steps have a linear classifier. A command's "
            "time is its whole process, beside a script that calls scikit-learn's `LinearSVC`.",
        )
    drawn.run(args)
    if chosen:
        print(
            "### Losses\n\n" + "\n".join([f"- {text}" for _, text in sorted(losses)] or ["None."])
        )
