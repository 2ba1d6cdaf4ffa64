"""How time and memory grow: over a path of C, with the rows, and under a memory budget."""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np

import svmopt
from benchmarks import data
from benchmarks.cases import QUICK_ROWS, Case, Model, from_files, loaded, model, selected
from benchmarks.race import Trained, certified, ours, repeated, told
from benchmarks.tables import mebibytes, outcome, print_table, progress, shape

CS = np.logspace(-2, 2, 20)
LINEAR, RBF = model(), model(kernel="rbf")
PATHS = [
    Case("gaussians", lambda: data.gaussians(50_000, 20), LINEAR),
    Case("documents", lambda: data.documents(5_000, 20_000), LINEAR),
    Case("clusters", lambda: data.clusters(4_000, 10), RBF),
]
ROWS = (200_000, 2_000_000)
KERNEL_ROWS, BUDGETS = 100_000, (128, 1024)  # MiB


def _path(X: Any, y: Any, chosen: Model) -> list[Trained]:
    return list(map(Trained.of, svmopt.path(chosen.problem(X, y), CS, warn=False)))


def _cold(X: Any, y: Any, chosen: Model) -> list[Trained]:
    return [Trained.of(svmopt.solve(chosen.problem(X, y, C=C), warn=False)) for C in CS]


def _paths(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    known = [("a9a", LINEAR), ("ijcnn1", LINEAR), ("splice", RBF), ("phishing", RBF)]
    for case, X, y in loaded(args, from_files(args, known) + PATHS, "path"):
        path, cold = (
            repeated(args, "svmopt", call, X, y, case.model, cap=3 * args.cap)
            for call in (_path, _cold)
        )
        row = {"case": case.name, "shape": shape(X), "path": outcome(path), "cold": outcome(cold)}
        if path.ok and cold.ok:
            optimal = sum(each.status == "optimal" for each in path.value + cold.value)
            row |= {"path / cold": path.best / cold.best, "optimal": f"{optimal} of {2 * len(CS)}"}
        yield row


def _rows(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    timings = []
    for n in (QUICK_ROWS, 10 * QUICK_ROWS) if args.quick else ROWS:
        progress(f"{n:,} rows")
        X, y = data.gaussians(n, 20)
        timings.append(timing := ours(args, X, y, LINEAR))
        yield {
            "shape": shape(X),
            "time": told(timing),
            "times the first": timing.best / timings[0].best
            if all(map(certified, timings))
            else "",
            "X": mebibytes(X.nbytes),
            "extra memory": mebibytes(timing.added_memory),
            "in copies of X": timing.added_memory / X.nbytes,
        }


def _budgets(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    X, y = data.clusters(QUICK_ROWS if args.quick else KERNEL_ROWS, 10)
    for budget in BUDGETS:
        progress(f"a budget of {budget} MiB")
        timing = ours(args, X, y, RBF, backend=f"auto:memory={budget}", tol=1e-3)
        yield {
            "shape": shape(X),
            "whole kernel matrix": mebibytes(8 * len(y) ** 2),
            "budget": mebibytes(budget * 2**20),
            "extra memory": mebibytes(timing.added_memory),
            "time": told(timing),
        }


def run(args: argparse.Namespace) -> None:
    """Print the three tables; `--cases` takes "path", "rows" and "budget"."""
    print_table(f"A path of {len(CS)} values of C from 0.01 to 100, gap 1e-6", _paths(args))
    if selected(args, "rows"):
        print_table("Ten times the rows: linear, gap 1e-6", _rows(args))
    if selected(args, "budget"):
        print_table("RBF under a memory budget, gap 1e-3", _budgets(args))
