"""Options that several commands share."""

import argparse
import os
from typing import Any

from svmopt.problems import tasks

TASKS = tuple(name for name, task in tasks.TASKS.items() if task.libsvm)  # the default is first
KERNELS = {  # and the options that each takes
    "linear": (),
    "rbf": ("gamma",),
    "poly": ("gamma", "degree", "coef0"),
    "sigmoid": ("gamma", "coef0"),
    "precomputed": (),
}
LOSSES = {  # of the tasks that have a choice; the first is the default
    "classification": ("hinge", "squared_hinge"),
    "regression": ("epsilon_insensitive", "squared_epsilon_insensitive"),
}
LOSS_NAMES = [loss for losses in LOSSES.values() for loss in losses]
LOSS_HELP = "; ".join(f"{' or '.join(own)} for {task}" for task, own in LOSSES.items())


def word(text: str) -> str:
    """A name as the library spells it."""
    return text.lower().replace("-", "_")


class Numbers(argparse.Action):
    """One or more numbers. What follows them is a file, so `-C 1 DATA MODEL` works."""

    def __call__(self, _: Any, args: argparse.Namespace, texts: Any, option: Any = None) -> None:
        words = ("scale", "auto") if self.dest == "gamma" else ()
        values = []
        for text in texts:
            try:
                values.append(text if text in words else float(text))
            except ValueError:
                break
        if not values:
            raise argparse.ArgumentError(self, f"{texts[0]!r} is not a number")
        setattr(args, self.dest, values)
        args.files = [*args.files, *texts[len(values) :]]


class Words(argparse.Action):
    """One or more names. A file among them is data, so `--backends auto DATA` works."""

    def __call__(self, _: Any, args: argparse.Namespace, texts: Any, option: Any = None) -> None:
        from svmopt.backends import names
        from svmopt.kernels.formula import NAMES
        from svmopt.problems.training_set import INTERCEPTS
        from svmopt.study.stating.named_metrics import NAMED

        known = {"backends": names(), "kernel": NAMES, "intercept": INTERCEPTS, "loss": LOSS_NAMES}
        words = set(map(word, (known | {"metrics": NAMED})[self.dest]))
        others = [text for text in texts[1:] if word(text) not in words]
        files = [text for text in others if os.access(text, os.F_OK) and not text.endswith(".py")]
        setattr(args, self.dest, [text for text in texts if text not in files])
        args.files = [*args.files, *files]


def given(args: argparse.Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    """Those of these options that were given, so that the rest get the library's defaults."""
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def keeps_weights_only(args: argparse.Namespace) -> bool:
    """Whether `train` is asked for a `LinearSVC` or a `LinearSVR`."""
    asked = given(args, ("loss", "l1_ratio", "multi_class"))
    return bool(asked) and args.kernel == "linear" and args.multi_class != "ovo"


def add_table_options(parser: argparse.ArgumentParser) -> None:
    """The options that say how to read a data file."""
    add = parser.add_argument_group("reading data").add_argument
    add(
        "--target",
        metavar="COLUMN",
        help="a name, or a number from 1 (default: a column named target or label, or the last)",
    )
    add("--ignore", metavar="COLUMN", action="append", default=[], help="not a feature; repeatable")
    add(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether a table's first row names its columns, where that is in doubt",
    )
    add("--decimal", choices=".,", metavar="MARK", help="'.' or ',', where that is in doubt")
    add(
        "--zero-based",
        action=argparse.BooleanOptionalAction,
        help="whether a LIBSVM file counts features from 0 (default: if it has an index 0)",
    )


def table_options(args: argparse.Namespace) -> dict[str, Any]:
    """Those options as keywords of `read_data`."""
    return {
        name: getattr(args, name)
        for name in ("target", "ignore", "header", "decimal", "zero_based")
    }
