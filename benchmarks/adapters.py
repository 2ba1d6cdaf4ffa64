"""The adapters against hand-written calls of the same solvers, and `subgradient` against SGD."""

import argparse
from collections.abc import Iterator
from typing import Any

import svmopt
from benchmarks import by_hand, data
from benchmarks.cases import Case, from_files, loaded, model
from benchmarks.race import Race, certified, ours, repeated, told, train
from benchmarks.tables import mebibytes, outcome, print_table, seconds, shape, versions

GAP = 1e-6
LINEAR, RBF = model(C=1), model(kernel="rbf", C=1, gamma=0.05)
Rows = Iterator[dict[str, Any]]


def _file_or_gaussians(args: argparse.Namespace, name: str, n: int, d: int) -> list[Case]:
    generated = Case("gaussians", lambda: data.gaussians(n, d), LINEAR)
    return from_files(args, [(name, LINEAR)], rows=n) or [generated]


def _textbook(args: argparse.Namespace) -> Rows:
    def warm(*_: Any) -> None:
        by_hand.textbook(*data.gaussians(60, 4), LINEAR)

    for case, X, y in loaded(args, _file_or_gaussians(args, "a9a", 1_500, 20), "textbook"):
        options = {"setup": warm, "warmup": False, "cap": 5 * args.cap}
        theirs = repeated(args, "peers", by_hand.textbook, X, y, case.model, **options)
        timing = ours(args, X, y, case.model, backend="cvxopt")
        row = {"case": case.name, "shape": shape(X), "textbook": outcome(theirs)}
        if theirs.ok:
            row["its gap"] = f"{svmopt.certify(case.model.problem(X, y), **theirs.value).gap:.0e}"
        ratio = theirs.best / timing.best if theirs.ok and certified(timing) else ""
        yield row | {"svmopt": told(timing), "faster by": ratio}


def _memory(args: argparse.Namespace) -> Rows:
    for case, X, y in loaded(args, _file_or_gaussians(args, "ijcnn1", 49_990, 22), "memory"):
        timing = ours(args, X, y, case.model, backend="cvxopt")
        yield {
            "case": case.name,
            "shape": shape(X),
            "time": told(timing),
            "peak memory of the process": mebibytes(timing.peak_memory),
            "added by the solve": mebibytes(timing.added_memory),
        }


def _against_hand(args: argparse.Namespace, backend: str) -> Rows:
    cases = [
        *from_files(args, [("a9a", LINEAR), ("ijcnn1", LINEAR)], rows=2_000),
        *from_files(args, [("splice", RBF)], scale=True),
        Case("gaussians", lambda: data.gaussians(2_000, 20), LINEAR),
        Case("breast_cancer", lambda: data.bundled("breast_cancer"), RBF),
    ]
    for case, X, y in loaded(args, cases, backend):
        problem = case.model.problem(X, y)

        def accurate(_: object, answer: dict[str, Any], problem: Any = problem) -> bool:
            return svmopt.certify(problem, **answer).gap <= GAP

        timing = ours(args, X, y, case.model, backend=backend, tol=GAP)
        unpolished = ours(args, X, y, case.model, backend=backend, tol=GAP, polish=False)
        race = Race(args, X, y, case.model, accurate, min(args.cap, 10 * timing.best))
        best = race.run(by_hand.calls(backend, case.model)).winner
        row = {"case": case.name, "shape": shape(X), "svmopt": told(timing)}
        row["without polish"] = told(unpolished)
        if best is None:
            yield row | {"best by hand": "; ".join(entry.text for entry in race.entries)}
        else:
            row["best by hand"] = f"{best.text} ({best.peer.name.split()[1]}, tol {best.tol:.0e})"
            yield row | {"svmopt / by hand": timing.best / best.best if certified(timing) else ""}


def _epochs_to_reach(X: Any, y: Any, case: Case, objective: float) -> dict[str, Any] | None:
    """Options under which `subgradient` just reaches an objective, if 1,000 epochs are enough."""
    options = {"backend": "subgradient", "polish": False, "tol": 1e-12, "max_iter": 1}
    while options["max_iter"] <= 1_000:
        if train(X, y, case.model, options).objective <= objective:
            return options
        options["max_iter"] += 1 + options["max_iter"] // 2
    return None


def _subgradient(args: argparse.Namespace) -> Rows:
    cases = [
        *from_files(args, [(name, LINEAR) for name in ("a9a", "ijcnn1", "phishing")]),
        Case("breast_cancer", lambda: data.bundled("breast_cancer"), LINEAR),
        Case("gaussians", lambda: data.gaussians(20_000, 20), LINEAR),
    ]
    for case, X, y in loaded(args, cases, "subgradient"):
        problem = case.model.problem(X, y)
        optimum = svmopt.solve(problem).dual_coef
        certifying = told(ours(args, X, y, case.model, backend="subgradient", polish=False))
        for average in (False, True):
            theirs = repeated(args, "peers", by_hand.sgd, X, y, case.model, average)
            row = {"case": case.name, "SGD": "averaged" if average else "default"}
            row["200 epochs"] = outcome(theirs)
            if theirs.ok:
                reached = svmopt.certify(problem, dual_coef=optimum, **theirs.value)
                row |= {"its error": f"{reached.gap:.0e}", "svmopt reaches it in": "never"}
                if options := _epochs_to_reach(X, y, case, reached.primal):
                    time = ours(args, X, y, case.model, **options).best
                    row["svmopt reaches it in"] = f"{seconds(time)}, {options['max_iter']} epochs"
                    row["svmopt / SGD"] = time / theirs.best
            yield row | {"certifies 1e-2 in": certifying}


def run(args: argparse.Namespace) -> None:
    """Print five tables; `--cases` takes textbook, memory, osqp, cvxpy and subgradient."""
    print(f"Solvers: {versions('cvxopt', 'osqp', 'cvxpy', 'clarabel')}.\n")
    print_table("cvxopt against the textbook call", _textbook(args))
    print_table("cvxopt's memory", _memory(args))
    for backend in ("osqp", "cvxpy"):
        title = f"{backend} against the best hand-written call, gap 1e-6"
        print_table(title, _against_hand(args, backend))
    print_table("subgradient, without polish, against SGDClassifier", _subgradient(args))
