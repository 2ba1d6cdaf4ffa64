"""Solvers, metrics and kernels that a study names as `file.py:name`."""

import os
import re
import runpy
import sys
import traceback
from pathlib import Path
from typing import Any, Self

from svmopt.backends import Backend, options_in, resolve
from svmopt.errors import InputError

_REFERENCE = re.compile(r"(?P<file>.+?\.py)(?::(?P<name>[^,:]*)[,:]?(?P<options>.*))?")


class UserCode:
    """Runs each file once. Until it is left, their folders are searched for what they import."""

    def __init__(self) -> None:
        self._files: dict[Path, dict[str, Any]] = {}

    def __enter__(self) -> Self:
        self._search_path = list(sys.path)
        return self

    def __exit__(self, *_: object) -> None:
        sys.path[:] = self._search_path

    def backend(self, text: str, folder: Path) -> Backend | str:
        """What `file.py:name` names, with any options after a comma; or a checked string."""
        reference = _REFERENCE.fullmatch(text)
        if reference is None:
            resolve(text)
            return text  # which is also its label
        found = self._definition(reference, folder)
        if isinstance(found, type) and issubclass(found, Backend):
            found = found()
        if not isinstance(found, Backend):
            raise InputError(f"{text} is not a backend; mark the function with @svmopt.backend")
        return found.with_options(**options_in(reference["options"]))

    def function(self, text: Any, folder: Path) -> Any:
        """The function that `file.py:name` names. Anything else stands for itself."""
        reference = _REFERENCE.fullmatch(text) if isinstance(text, str) else None
        if reference is None:
            return text
        found = self._definition(reference, folder)
        if not callable(found) or reference["options"]:
            raise InputError(f"{text} is not a function")
        return found

    def _definition(self, reference: re.Match[str], folder: Path) -> Any:
        path = folder / Path(reference["file"]).expanduser()
        name = reference["name"]
        if not name:
            raise InputError(f"say which of its functions is meant, as in {reference['file']}:NAME")
        if path.resolve() not in self._files:
            self._files[path.resolve()] = _run(path)
        defined = self._files[path.resolve()]
        if name not in defined:
            raise InputError(f"{path} defines no {name!r}")
        return defined[name]


def _run(path: Path) -> dict[str, Any]:
    """What a file defines. No module can be imported by its name, so workers get the code."""
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    script = str(path.resolve())
    sys.path.insert(0, str(path.resolve().parent))
    try:
        return runpy.run_path(script, run_name=f"<{path.stem}>")
    except (Exception, SystemExit) as error:
        if os.environ.get("SVMOPT_DEBUG"):
            raise
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == script]
        where = lines[-1] if lines else ""
        raise InputError(f"{path}{where}: {type(error).__name__}: {error}") from None
