"""Run several backends on the same problems, and print how well and how fast each did."""

import argparse
import contextlib
import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from svmopt.cli.options import (
    LOSS_HELP,
    Numbers,
    Words,
    add_table_options,
    given,
    table_options,
    word,
)
from svmopt.cli.report import check_outputs, publish
from svmopt.errors import InputError
from svmopt.problems.tasks import TASKS, task_named

if TYPE_CHECKING:
    from svmopt.cli.study import Study
    from svmopt.cli.study_data import Source
    from svmopt.cli.user_code import UserCode

_GRID = (
    *("n_rows", "C", "kernel", "gamma", "degree", "coef0", "intercept"),
    *("epsilon", "quantile", "nu", "l1_ratio"),
)
_RULES = ("tol", "criterion", "seeds", "time_limit", "repeats", "threads", "reruns", "memory")
_OUTPUTS = ("out", "report", "export")
_TASKS = [name for name, task in TASKS.items() if not task.stated]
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
        help="LIBSVM, CSV or Parquet files (default: scikit-learn's breast cancer set, scaled); "
        "or one STUDY.toml, which options override",
    )
    add("--task", type=word, help=f"{', '.join(_TASKS)} (default: the first)")
    add(
        "--test",
        action="append",
        metavar="FILE|SHARE",
        help="a test file, once for each DATA; or the share of rows to hold out, such as 0.25",
    )
    add("--scale", action="store_true", help="standardise each feature, by the training rows")
    add("--n-rows", **numbers, metavar="N", help="train on samples of so many rows")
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
    add("--quantile", **numbers, help="for regression (default 0.5)")
    add("--nu", **numbers, help="for the nu models (default 0.5)")

    add_table_options(parser)

    add = parser.add_argument_group("runs").add_argument
    add(
        "--backends",
        **words,
        metavar="BACKEND",
        help="such as osqp:form=dual or file.py:name (default: auto cvxopt osqp cvxpy subgradient)",
    )
    add(
        "--tol",
        **numbers,
        help="the certified gap (default 1e-6; with no DATA and no backends, 1e-3)",
    )
    add(
        "--criterion",
        type=word,
        help="gap, by each solver's own multipliers; or objective, against one bound "
        "(default: gap, if every backend gives multipliers)",
    )
    add("--seeds", type=int, metavar="N", help="runs of each backend that takes a seed")
    add(
        "--metrics",
        **words,
        metavar="METRIC",
        help="on the test set, such as auc or file.py:name (default: accuracy, or r2)",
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
    add("--out", metavar="ROWS.csv", type=Path, help="keep rows as they finish, and resume from it")
    add("--report", metavar="PAGE.html", type=Path, help="write a self-contained report")
    add("--export", metavar="FOLDER", type=Path, help="write every table and figure as files")


def run(args: argparse.Namespace) -> int:
    """Print the table. The status is 1 only if no run at all gave a model."""
    import svmopt
    from svmopt.cli.user_code import UserCode
    from svmopt.distributed.access import connected

    with UserCode() as code, _logging_progress():
        study = _study(args, code)
        check_outputs(study.report, study.export)
        problems = study.problems()
        study.check_settings(min(problems.values(), key=lambda problem: problem.qp.m))
        with connected(args.scheduler) as client:
            result = svmopt.compare(problems, client=client, out=study.out, **study.options)
    publish(result, study.report, study.export)
    return int(all(row.iterations is None for row in result.rows))


@contextlib.contextmanager
def _logging_progress() -> Iterator[None]:
    """Where no terminal shows a bar, as in a batch job, write a line for each run."""
    from svmopt.study.running.progress import is_watched, log

    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    level = log.level
    if not is_watched():
        log.addHandler(handler)
        log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def _study(args: argparse.Namespace, code: "UserCode") -> "Study":
    """What a TOML file or the data files state, with the options over it."""
    from svmopt.cli.study import Study

    if any(name.lower().endswith(".toml") for name in args.files):
        study = _from_toml(args, code)
    else:
        first_look = not args.files and not args.backends
        study = Study(_sources(args), options={"tol": _FIRST_LOOK} if first_look else {})
    axes = given(args, _GRID) | ({"loss": list(map(word, args.loss))} if args.loss else {})
    data = {
        name: replace(source, parameters={**source.parameters, **axes})
        for name, source in study.data.items()
    }
    options = {**study.options, **_options(args, code, study.options.get("backends"))}
    return replace(study, data=data, options=options, **given(args, ("task", *_OUTPUTS)))


def _from_toml(args: argparse.Namespace, code: "UserCode") -> "Study":
    from svmopt.cli import study_toml

    if len(args.files) > 1:
        raise InputError("a TOML file is a whole study, so give no other file with it")
    of_data = table_options(args) | {"test": args.test, "scale": args.scale or None}
    if stray := [name for name, value in of_data.items() if value not in (None, [])]:
        option = stray[0].replace("_", "-")
        raise InputError(f"--{option} is for data files; in a study, set {stray[0]} in [data.NAME]")
    study = study_toml.read(Path(args.files[0]), code)
    for name in ("out", "report"):  # a co-author's copy may lack the folder
        if getattr(study, name) and not getattr(args, name):
            getattr(study, name).parent.mkdir(parents=True, exist_ok=True)
    return study


def _options(args: argparse.Namespace, code: "UserCode", stated: Any) -> dict[str, Any]:
    """The keywords of `compare` that were given. A backend may be one that a file has `stated`."""
    options = given(args, _RULES)
    if args.polish:
        options["polish"] = True
    if args.no_assist:
        options["assist"] = False
    if args.metrics:
        options["metrics"] = [code.function(text, Path()) for text in args.metrics]
    if args.backends:
        labelled = stated if isinstance(stated, dict) else {}
        options["backends"] = [
            {text: labelled[text]} if text in labelled else code.backend(text, Path())
            for text in args.backends
        ]
    return options


def _sources(args: argparse.Namespace) -> dict[str, "Source"]:
    from svmopt.cli.study_data import Source, default_source

    files = list(dict.fromkeys(args.files))
    tests = _tests(args.test or [], len(files))
    if not files:
        name, source = default_source(task_named(args.task or _TASKS[0]))
        return {name: replace(source, test=tests[0])}
    distinct = len({Path(path).name for path in files}) == len(files)
    shared: dict[str, Any] = {"options": table_options(args), "scale": args.scale}
    return {
        Path(path).name if distinct else path: Source(Path(path), test=test, **shared)
        for path, test in zip(files, tests, strict=True)
    }


def _tests(texts: list[str], files: int) -> list[Path | float | None]:
    """Each data set's test file or share. With no files there is still the bundled set."""
    count = max(files, 1)
    tests: list[Path | float | None] = []
    for text in texts:
        try:
            tests.append(float(text))
        except ValueError:
            tests.append(Path(text))
    if len(tests) == count:
        return tests
    if not tests or (len(tests) == 1 and isinstance(tests[0], float)):
        return (tests or [None]) * count
    raise InputError(f"give --test once for each of the {count} data sets, or one share for all")
