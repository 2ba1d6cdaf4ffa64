"""Print a study from its stored rows, and write its report, tables and figures."""

import argparse
import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from svmopt.errors import InputError

if TYPE_CHECKING:
    from svmopt.study.comparison import Comparison


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The command's options."""
    add = parser.add_argument
    add("rows", metavar="ROWS.csv", type=Path, help="what `svmopt compare --out` wrote")
    add("page", metavar="PAGE.html", type=Path, nargs="?", help="write a self-contained report")
    add("--export", metavar="FOLDER", type=Path, help="write every table and figure as files")
    add(
        "--select",
        metavar="COLUMN=VALUE",
        action="append",
        default=[],
        help="only the rows with this value, such as C=1 or criterion=gap; repeatable",
    )


def run(args: argparse.Namespace) -> int:
    """No solver runs, and no data is needed."""
    from svmopt.study.comparison import Comparison

    check_outputs(args.page, args.export)
    study = Comparison.load(args.rows)
    if args.select:
        study = study.select(**_wanted(args.select))
    publish(study, args.page, args.export)
    return 0


def check_outputs(page: Path | None, folder: Path | None) -> None:
    """Refuse places that will not do, which is best known before a long study."""
    from svmopt.study.report import check_folder, check_page

    if page:
        check_page(page)
    if folder:
        check_folder(folder)


def publish(study: "Comparison", page: Path | None, folder: Path | None) -> None:
    """Print the table, and write what was asked for."""
    print(study, flush=True)
    if page:
        study.report(page)
    if folder:
        study.export(folder)


def _wanted(conditions: list[str]) -> dict[str, list[Any]]:
    """For each column, the values that it may have. A text may spell a number, or a name."""
    wanted: dict[str, list[Any]] = {}
    for condition in conditions:
        column, equals, text = condition.partition("=")
        if not equals:
            raise InputError(f"--select takes COLUMN=VALUE, not {condition!r}")
        value: Any = {"true": True, "false": False}.get(text, text)
        with contextlib.suppress(ValueError):
            value = float(text)
        wanted.setdefault(column, []).extend(dict.fromkeys([value, text]))
    return wanted
