"""Run a benchmark suite, and print its tables as Markdown; or run the study in a TOML file."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.tables import machine
from svmopt import SvmoptError, cli

SUITES = {
    "adapters": "cvxopt, osqp, cvxpy and subgradient against hand-written calls",
    "linear": "the default solver against the fastest linear peer",
    "kernel": "the default solver against the fastest RBF peer",
    "heavy": "kernel fits that take seconds, at the defaults on both sides",
    "models": "regression, one-class and polynomial races",
    "scaling": "a path of C, millions of rows, and the memory budget",
    "backends": "the standard study of every backend and form, with its report",
    "estimators": "the estimators against scikit-learn's",
    "linear_svc": "LinearSVC and LinearSVR against scikit-learn's",
    "variants": "quantile regression, and monotone and fair models, against ReHLine",
    "distributed": "training on Dask arrays",
    "wide": "every feature through every interface, at three sizes, and a random race",
    "first_calls": "a new process, with an empty compile cache and after `svmopt compile`",
    "corners": "unusual settings that are easy for scikit-learn",
}


def parse(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    """The options that every suite's `run` gets."""
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog="suites:\n" + "\n".join(f"  {name:<13}{what}" for name, what in SUITES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add(
        "suite",
        nargs="?",
        default="adapters",
        choices=SUITES,
        metavar="SUITE",
        help="or STUDY.toml",
    )
    add("--data", type=Path, metavar="DIR", help="add the LIBSVM files in this folder")
    add("--fashion", type=Path, metavar="DIR", help="add Fashion-MNIST's idx files")
    add("--cases", nargs="+", metavar="TEXT", help="only the cases whose name or group has one")
    add("--cap", type=float, default=20.0, metavar="SECONDS", help="for one run (default: 20)")
    add("--threads", type=int, help="for every solver (default: all cores)")
    add("--quick", action="store_true", help="a few hundred rows: checks a suite, measures nothing")
    add("--out", type=Path, default=Path("build/bench"), metavar="DIR", help="for reports")
    args = parser.parse_args(arguments)
    for option, folder in (("--data", args.data), ("--fashion", args.fashion)):
        if folder is not None and not folder.is_dir():
            parser.error(f"{option}: {folder} is not a folder")
    if not args.cap > 0 or (args.threads is not None and args.threads < 1):
        parser.error("--cap and --threads must be positive")
    return args


def main(arguments: Sequence[str] | None = None) -> int:
    """Run what the command line names. A study takes the options of `svmopt compare`."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if arguments and arguments[0].lower().endswith(".toml"):
        print(f"## {Path(arguments[0]).name}\n\n{machine(None)}\n", flush=True)
        return cli.main(["compare", *arguments])
    args = parse(arguments)
    print(f"## {args.suite}\n\n{machine(args.threads)}\n", flush=True)
    importlib.import_module(f"benchmarks.{args.suite}").run(args)
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except SvmoptError as error:
        sys.exit(f"error: {error}")
