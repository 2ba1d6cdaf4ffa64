"""Options that several commands share."""

import argparse
from typing import Any

TASKS = ("classification", "regression", "one_class", "nu_classification", "nu_regression")


class Numbers(argparse.Action):
    """One or more numbers. What follows them is a file, so `-C 1 DATA MODEL` works."""

    def __call__(self, _: Any, args: argparse.Namespace, texts: Any, option: Any = None) -> None:
        words, values = ("scale", "auto") if self.dest == "gamma" else (), []
        for text in texts:
            try:
                values.append(text if text in words else float(text))
            except ValueError:
                break
        if not values:
            raise argparse.ArgumentError(self, f"{texts[0]!r} is not a number")
        setattr(args, self.dest, values)
        args.files = [*args.files, *texts[len(values) :]]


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
