"""Train a model on a data file, certify it, and save it."""

import argparse

from svmopt.cli.options import (
    KERNELS,
    LOSS_HELP,
    LOSS_NAMES,
    LOSSES,
    TASKS,
    Numbers,
    add_table_options,
    keeps_weights_only,
    word,
)
from svmopt.problems.tasks import Target, Task, task_named


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Options that a task or a kernel may not use default to None, so that giving one is seen."""
    parser.usage = "%(prog)s [options] DATA MODEL"
    for name, text in (
        ("DATA", "LIBSVM text, CSV, TSV or Parquet; or a folder of Parquet files, for Dask"),
        ("MODEL", "the file to write"),
    ):
        file = parser.add_argument("files", metavar=name, action="append", default=[], help=text)
        file.required = False  # `Numbers` may be the one to meet it

    add = parser.add_argument_group("the model").add_argument
    add(
        "--task",
        type=word,
        choices=TASKS,
        metavar="TASK",
        help=f"{', '.join(TASKS)} (default: the first)",
    )
    add(
        "-C",
        nargs="+",
        action=Numbers,
        help="the cost of errors; inf is a hard margin (default: 1)",
    )
    add("--nu", type=float, help="for the nu tasks and one_class (default: 0.5)")
    add("--epsilon", type=float, help="half the width of regression's tube (default: 0.1)")
    add("--loss", type=word, choices=LOSS_NAMES, metavar="LOSS", help=LOSS_HELP)
    add("--l1-ratio", type=float, metavar="R", help="a linear model's share of L1 (default: 0)")
    add(
        "--multi-class",
        type=word,
        choices=("ovo", "ovr", "crammer_singer"),
        help="(default: ovr for a linear model with --loss or --l1-ratio, and else ovo)",
    )
    add(
        "--kernel",
        type=str.lower,
        choices=tuple(KERNELS),
        default="linear",
        help="(default: linear)",
    )
    add(
        "--gamma",
        nargs="+",
        action=Numbers,
        metavar="G",
        help="a number, auto or scale (default: scale)",
    )
    add("--degree", type=int, help="of the poly kernel (default: 3)")
    add("--coef0", type=float, help="of the poly and sigmoid kernels (default: 0)")
    add("--intercept", choices=("free", "penalized", "none"), help="(default: free)")
    add("--class-weight", action="append", metavar="WEIGHTS", help="balanced, or LABEL=WEIGHT,...")
    add(
        "--probability",
        action="store_true",
        default=None,
        help="fit a classifier's probabilities too, for `predict --probabilities`",
    )
    add("--scale", action="store_true", help="standardise each feature; the model remembers how")
    add(
        "--cv",
        type=int,
        metavar="FOLDS",
        help="cross-validate, and choose among several -C and --gamma",
    )

    add = parser.add_argument_group("the solver").add_argument
    add("--backend", default="auto", help="see `svmopt backends` (default: auto)")
    add("--tol", type=float, help="the relative gap to certify (default: 1e-6)")
    add("--time-limit", type=float, metavar="SECONDS", help="then keep the best model so far")
    add("--max-iter", type=int, metavar="N", help="for each solve")
    add("--cache-size", type=float, metavar="MIB", help="for kernel values (default: 2048)")
    add("--threads", type=int, metavar="N", help="(default: all cores)")
    add("--scheduler", metavar="ADDRESS", help="of the Dask cluster that trains on a folder")

    add_table_options(parser)
    add = parser.add_argument_group("output").add_argument
    add(
        "--format",
        choices=("svmopt", "libsvm"),
        default="svmopt",
        help="of MODEL (default: svmopt)",
    )
    add("--progress", action=argparse.BooleanOptionalAction, help="(default: on a terminal)")
    parser.set_defaults(refuse=parser.error)


def _refuse_ignored(args: argparse.Namespace, task: Task) -> None:
    """Refuse an option that the task or the kernel would ignore."""
    taken = {*task.parameters, *KERNELS[args.kernel]}
    if task.target is Target.LABELS:
        taken |= {"class_weight", "probability"}
    if task.name in LOSSES:
        taken |= {"loss", "l1_ratio"}
        taken |= {"multi_class"} if task.target is Target.LABELS else set()
    for options, where in (
        (("--loss", "--l1-ratio", "--multi-class"), f"--task {task.name}"),
        (("-C", "--nu", "--epsilon", "--class-weight", "--probability"), f"--task {task.name}"),
        (("--gamma", "--degree", "--coef0"), f"--kernel {args.kernel}"),
    ):
        for option in options:
            name = option.lstrip("-").replace("-", "_")
            if getattr(args, name) is not None and name not in taken:
                args.refuse(f"{option} has no effect with {where}")


def _refuse_conflicts(args: argparse.Namespace, task: Task) -> None:
    """Refuse options that do not go together."""
    if max(len(args.C or ()), len(args.gamma or ())) > 1:
        if task.target is Target.NONE:
            args.refuse(f"{task.name} has no score by which to choose among several --gamma")
        if args.cv is None:
            args.refuse("several values of -C or --gamma need --cv to choose among them")
    if args.cv is not None and args.cv < 2:
        args.refuse("--cv needs at least 2 folds")
    if args.scale and args.kernel == "precomputed":
        args.refuse("--scale is for features, and --kernel precomputed has none")
    if args.scale and args.format == "libsvm":
        args.refuse("--format libsvm cannot hold the scaling of --scale")


def _refuse_linear_conflicts(args: argparse.Namespace, task: Task) -> None:
    """Refuse a loss, a penalty or a way to many classes that the other options rule out."""
    if args.loss is not None and args.loss not in LOSSES[task.name]:
        args.refuse(f"--task {task.name} takes --loss {' or '.join(LOSSES[task.name])}")
    if args.kernel != "linear" and args.l1_ratio is not None:
        args.refuse("--l1-ratio needs --kernel linear")
    if args.kernel != "linear" and args.multi_class not in (None, "ovo"):
        args.refuse(f"--multi-class {args.multi_class} needs --kernel linear")
    if args.multi_class == "crammer_singer" and (args.loss or args.l1_ratio is not None):
        args.refuse("--multi-class crammer_singer has its own loss and penalty")
    if args.probability and keeps_weights_only(args):
        args.refuse("--probability couples pairs of classes, so it needs --multi-class ovo")


def run(args: argparse.Namespace) -> int:
    """Train, save, and print a summary."""
    if len(args.files) != 2:
        args.refuse(f"expected two files, DATA and MODEL, not {len(args.files)}")
    task = task_named(args.task or TASKS[0])
    _refuse_ignored(args, task)
    _refuse_conflicts(args, task)
    _refuse_linear_conflicts(args, task)
    from svmopt.cli.fitting import train_and_save

    train_and_save(args, task)
    return 0
