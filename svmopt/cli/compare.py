"""Run several backends on the same problems, and print how well and how fast each did."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from svmopt.cli.options import (
    LOSS_HELP,
    Numbers,
    Words,
    add_table_options,
    given,
    table_options,
    word,
)
from svmopt.errors import InputError
from svmopt.problems.tasks import TASKS, Target, Task, task_named

_GRID = ("C", "kernel", "gamma", "degree", "coef0", "intercept", "epsilon", "nu", "l1_ratio")
_STUDY = ("backends", "tol", "time_limit", "repeats", "threads", "reruns", "memory", "out")
_FIRST_LOOK = 1e-3  # a gap that every default backend reaches on the bundled data, subgradient too


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The command's options. What is left out gets the library's default."""
    numbers: dict[str, Any] = {"nargs": "+", "action": Numbers}
    words: dict[str, Any] = {"nargs": "+", "action": Words}
    add = parser.add_argument_group("problems (each combination of values is one)").add_argument
    add(
        "files",
        nargs="*",
        action="extend",
        default=[],
        metavar="DATA",
        help="LIBSVM, CSV or Parquet files (default: scikit-learn's breast cancer set, scaled)",
    )
    add(
        "--task",
        type=word,
        default=next(iter(TASKS)),
        help=f"{', '.join(TASKS)} (default: the first)",
    )
    add("-C", **numbers, help="default 1; inf is the hard margin")
    add("--loss", **words, help=LOSS_HELP)
    add("--l1-ratio", **numbers, metavar="R", help="a linear model's share of L1 (default 0)")
    add("--kernel", **words, help="linear (default), rbf, poly, sigmoid or precomputed")
    add("--gamma", **numbers, help="a number, scale (default) or auto")
    add("--degree", **numbers, help="of the poly kernel (default 3)")
    add("--coef0", **numbers, help="of the poly and sigmoid kernels (default 0)")
    add(
        "--intercept",
        **words,
        help="free (default), penalized (default for crammer_singer) or none",
    )
    add("--epsilon", **numbers, help="for regression (default 0.1)")
    add("--nu", **numbers, help="for the nu models (default 0.5)")

    add_table_options(parser)

    add = parser.add_argument_group("runs").add_argument
    add(
        "--backends",
        **words,
        metavar="BACKEND",
        help="such as osqp:form=dual (default: auto cvxopt osqp cvxpy subgradient)",
    )
    add(
        "--tol",
        **numbers,
        help="the certified gap (default 1e-6; with no DATA and no backends, 1e-3)",
    )
    add("--time-limit", type=float, metavar="SECONDS", help="for each run (default 60)")
    add("--memory", type=float, metavar="MIB", help="for each run (default: most of what is free)")
    add("--repeats", type=int, metavar="N", help="default: 3, or as many as fit in a second")
    add("--threads", type=int, metavar="N", help="for each run (default 1)")
    add("--reruns", type=float, metavar="SECONDS", help="to spend on a run's history (default 2)")
    add("--polish", action="store_true", help="polish each answer, on the clock")
    add("--no-assist", action="store_true", help="measure solvers bare: no scaling, no tightening")
    add("--scheduler", metavar="ADDRESS", help="spread the runs over this Dask cluster")

    add = parser.add_argument_group("output").add_argument
    add("--out", metavar="ROWS.csv", help="keep rows here as they finish, and resume from it")
    add("--report", metavar="PAGE.html", type=Path, help="write a self-contained report")
    add("--export", metavar="FOLDER", type=Path, help="write every table and figure as files")


def run(args: argparse.Namespace) -> int:
    """Print the table. The status is 1 only if no run at all gave a model."""
    import svmopt
    from svmopt.distributed.access import connected

    if args.report:
        from svmopt.study.report import check_page

        check_page(args.report)
    if args.export and args.export.exists() and not args.export.is_dir():
        raise InputError(f"--export takes a folder, and {args.export} is a file")
    axes = given(args, _GRID) | ({"loss": list(map(word, args.loss))} if args.loss else {})
    problems = svmopt.grid(_data(args), args.task, **axes)
    options = {"polish": args.polish, "assist": not args.no_assist, **given(args, _STUDY)}
    if not args.files and not args.backends:
        options.setdefault("tol", _FIRST_LOOK)
    with connected(args.scheduler) as client:
        result = svmopt.compare(problems, client=client, **options)
    print(result, flush=True)
    if args.report:
        result.report(args.report)
    if args.export:
        result.export(args.export)
    return int(all(row.iterations is None for row in result.rows))


def _bundled(task: Task) -> dict[str, Any]:
    """One of scikit-learn's data sets that suits the task, standardised."""
    from sklearn import datasets

    labelled = "wine" if task.joint else "breast_cancer"
    name = "diabetes" if task.target is Target.NUMBERS else labelled
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    return {name: ((X - X.mean(axis=0)) / X.std(axis=0), y)}


def _data(args: argparse.Namespace) -> dict[str, Any]:
    task = task_named(args.task)
    if not args.files:
        return _bundled(task)

    from svmopt.data.dataset import Query
    from svmopt.data.precomputed import own_columns
    from svmopt.data.read import read_whole

    supervised = task.target is not Target.NONE
    numeric = task.target is Target.NUMBERS
    query = Query(**table_options(args), supervised=supervised, numeric=numeric)
    query = replace(query, precomputed="precomputed" in (args.kernel or ()))
    sets = {path: read_whole(path, query) for path in args.files}
    if query.precomputed:
        sets = {path: replace(d, X=d.X[:, own_columns(d, path)]) for path, d in sets.items()}
    distinct = len({Path(path).name for path in sets}) == len(sets)
    return {Path(path).name if distinct else path: (d.X, d.y) for path, d in sets.items()}
