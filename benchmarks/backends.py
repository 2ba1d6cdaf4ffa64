"""The standard study: every backend and form through `svmopt.compare`, with its report."""

import argparse
from collections.abc import Iterator
from typing import Any

import svmopt
from benchmarks import data
from benchmarks.cases import Case, from_files, loaded, model
from benchmarks.tables import print_table, progress, seconds

GAP, TIME_LIMIT, ROWS = 1e-6, 1.0, 400
CRITERION = "objective"  # on every problem, since LIBLINEAR, which takes one, has no multipliers
SETS = ("heart_scale", "german.numer", "svmguide1", "splice")
MODELS = (model(C=1), model(C=100), model(kernel="rbf", C=10))

FORMS = ("dual", "primal", "factored")
GENERAL = [  # the solvers that know nothing of SVMs
    *(f"cvxopt:form={form}" for form in FORMS[:2]),
    *(f"{name}form={form}" for name in ("osqp:", "cvxpy:", "qpsolvers:piqp,") for form in FORMS),
]
BASELINES = ["libsvm", "liblinear"]
NATIVE = ["newton", "coordinate", "smo", "subgradient"]


def _problems(args: argparse.Namespace) -> dict[str, svmopt.Problem]:
    cases = from_files(args, [(name, each) for name in SETS for each in MODELS], rows=ROWS)
    cases += [
        Case("breast_cancer", lambda: data.bundled("breast_cancer"), each, rows=ROWS)
        for each in (*MODELS, model(C=1, intercept="penalized"))
    ]
    return {case.name: case.model.problem(X, y) for case, X, y in loaded(args, cases)}


def _fastest(rows: list[Any]) -> str:
    best = min((row for row in rows if row.solved), key=lambda row: row.seconds, default=None)
    return "none" if best is None else f"{best.backend}, {seconds(best.seconds)}"


def _winners(result: svmopt.Comparison) -> Iterator[dict[str, str]]:
    kinds = {"native": NATIVE, "baseline": BASELINES, "general solver": GENERAL}
    for problem in dict.fromkeys(row.problem for row in result.rows):
        rows = [row for row in result.rows if row.problem == problem]
        yield {"problem": problem} | {
            f"fastest {kind}": _fastest([row for row in rows if row.backend in members])
            for kind, members in kinds.items()
        }


def _claims(result: svmopt.Comparison) -> Iterator[dict[str, Any]]:
    for backend in dict.fromkeys(row.backend for row in result.rows):
        claims = [row for row in result.rows if row.backend == backend and row.claimed]
        false = [row for row in claims if not row.claim_held]
        worst = max(false, key=lambda row: row.gap, default=None)
        yield {
            "backend": backend,
            'said "solved"': len(claims),
            "falsely": len(false),
            "worst error": "" if worst is None else f"{worst.gap:.0e} on {worst.problem}",
        }


def _study(
    args: argparse.Namespace, name: str, problems: Any, backends: list[str], **rules: Any
) -> svmopt.Comparison:
    progress(f"{name}: {len(problems) * len(backends)} runs")
    rules |= {"tol": GAP, "time_limit": min(args.cap, TIME_LIMIT), "threads": args.threads or 1}
    result = svmopt.compare(problems, backends, criterion=CRITERION, **rules)
    args.out.mkdir(parents=True, exist_ok=True)
    result.report(report := args.out / f"{name}.html")
    progress(f"wrote {report}")
    return result


def run(args: argparse.Namespace) -> None:
    """Print which backend wins where, and which say "solved" when they are not."""
    if not (problems := _problems(args)):
        return
    reruns = 0.0 if args.quick else 0.05
    result = _study(args, "backends", problems, NATIVE + BASELINES + GENERAL, reruns=reruns)
    note = f"At most {ROWS} rows of each set, {args.threads or 1} thread(s), no polish."
    print_table(f"The fastest to an objective within {GAP:g} of the bound", _winners(result), note)
    print(f"### Every backend\n\n{result.tables()['summary'].to_markdown()}")
    print("A problem that a backend or form does not take counts against it as a failure.\n")

    options = {"assist": False, "repeats": 1, "reruns": 0}
    bare = _study(args, "backends-bare", problems, BASELINES + GENERAL, **options)
    note = f"Each solver ran once, unscaled, with its own tolerances at {GAP:g}."
    print_table("What solvers claim when they run bare", _claims(bare), note)
