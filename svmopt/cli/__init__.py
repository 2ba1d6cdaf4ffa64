"""The `svmopt` command.

Each subcommand is a module here. Its docstring is its help, and it has `add_arguments(parser)`
and `run(args)`. It imports nothing heavy until it runs, so that `--help` is quick.
"""

import argparse
import importlib
import os
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import svmopt
from svmopt.cli.terminal import escaping_output, one_line
from svmopt.errors import SvmoptError, SvmoptWarning

COMMANDS = ("train", "predict", "compare", "report", "backends", "compile")


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # -1=5 and -1e-3 are values

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"svmopt: error: {one_line(message)} (see {self.prog} --help)\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="svmopt", description=svmopt.__doc__)
    parser.add_argument("--version", action="version", version=f"svmopt {svmopt.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name in COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def _say(kind: str, message: object) -> None:
    line = one_line(" ".join(str(message).splitlines()))
    print(f"svmopt: {kind}: {line}", file=sys.stderr)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _say("warning", message)


def _cause(error: Exception) -> str:
    if isinstance(error, SvmoptError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return f"out of memory. {error}"
    return f"unexpected {type(error).__name__}: {error} (SVMOPT_DEBUG=1 shows where)"


@escaping_output()
def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. An error is one line on standard error."""
    parser = _parser()
    args = parser.parse_args(argv)
    if "run" not in args:
        parser.print_help()
        return 2
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", SvmoptWarning)
            warnings.showwarning = _show_warning
            status: int = args.run(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        _say("error", "interrupted")
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if os.environ.get("SVMOPT_DEBUG"):
            raise
        _say("error", _cause(error))
        return 1
    return status
