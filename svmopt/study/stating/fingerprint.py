"""Digests of what a result depends on, the same from one process to the next.

joblib does the hashing. It knows a function, a class or a module only by its name, so it would
miss an edit; cloudpickle's bytes hold line numbers and random identifiers, so they would never
match; and source text is missing at a prompt, and may be newer than the code that runs. So
`_stand_in` tells joblib what each piece of code consists of.
"""

import contextlib
import dis
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import scipy.sparse as sp
from joblib.hashing import NumpyHasher

_INSTALLED = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    str(Path(__file__).parents[2]),
)


def fingerprint(value: Any) -> str:
    """Digest data by its content, installed code by its version, and the user's by what it does."""
    return str(_Hasher("sha256").hash(value))


class _Hasher(NumpyHasher):  # type: ignore[misc]
    """The pickler behind `joblib.hash`, with stand-ins for what it would get wrong."""

    def save(self, value: Any) -> None:
        if id(value) not in self.memo and (parts := _stand_in(value)) is not None:
            self.memoize(value)  # code may refer to itself
            value = type(value).__name__, parts
        try:
            super().save(value)
        except (RecursionError, MemoryError):
            raise
        except Exception:  # a lock, a file: nothing that a result is computed from
            super().save(type(value).__name__)

    def memoize(self, value: Any) -> None:
        if type(value) is not tuple:  # whether equal tuples are one object is the compiler's whim
            super().memoize(value)


def _stand_in(value: Any) -> Any:
    """What to hash in place of a value; None if the value itself will do."""
    if isinstance(value, FunctionType):
        return _function(value)
    if isinstance(value, type):
        return _class(value)
    if isinstance(value, ModuleType):
        return _module(value.__name__), {} if _installed(value.__name__) else _members(value)
    if isinstance(value, CodeType):  # without its file and line numbers
        return value.co_code, value.co_consts, value.co_names, value.co_varnames
    if isinstance(value, BuiltinFunctionType):
        return _name(value), value.__reduce__()
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, property):
        return value.fget, value.fset
    if isinstance(value, staticmethod | classmethod):
        return (value.__func__,)
    if "__wrapped__" in getattr(value, "__dict__", ()):  # cached, or compiled by numba
        return value.__wrapped__, getattr(value, "targetoptions", None)
    return _content(value)


def _content(value: Any) -> Any:
    """The stand-in for data: without its caches, and in order only where that has a meaning."""
    if isinstance(value, np.generic):  # its pickle, like the next one's, names NumPy's code
        return (np.asarray(value),)
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        return value.shape, value.tolist()
    if type(value) is dict:
        return list(value.items())
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if sp.issparse(value):
        rows = value.tocsr()
        return rows.shape, rows.data, rows.indices, rows.indptr
    if is_dataclass(value):
        return type(value), [getattr(value, item.name, None) for item in fields(value)]
    return None


def _function(function: FunctionType) -> tuple[Any, ...]:
    """A function with all that it refers to."""
    cells = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not yet assigned
            cells.append(cell.cell_contents)
    if _installed(function.__globals__.get("__name__")):
        return _name(function), cells
    code = function.__code__
    used = list(_used(code, function.__globals__))
    defaults = function.__defaults__, function.__kwdefaults__
    return _name(function), code, defaults, vars(function), cells, used


def _class(kind: type) -> Any:
    """A class with its members."""
    if kind is np.ndarray:  # joblib adds it to every array, but data has no version
        return kind.__name__
    if _installed(kind.__module__):
        return _name(kind)
    return _name(kind), kind.__bases__, _members(kind)


def _used(code: CodeType, namespace: dict[str, Any]) -> Iterator[Any]:
    """The globals that some code reads and the modules that it imports, at any depth."""
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield namespace.get(step.argval)
        elif step.opname == "IMPORT_NAME":
            yield _module(step.argval)
        elif isinstance(step.argval, CodeType):
            yield from _used(step.argval, namespace)


def _members(owner: Any) -> dict[str, Any]:
    return {
        name: member
        for name, member in vars(owner).items()
        if not name.startswith("__") or isinstance(member, FunctionType)
    }


def _name(definition: Any) -> tuple[Any, ...]:
    """svmopt's own definitions go by the package alone, so that they may move within it."""
    module = definition.__module__
    return definition.__qualname__, _module("svmopt" if _package(module) == "svmopt" else module)


def _module(name: str | None) -> tuple[Any, ...]:
    """An installed module's name and version, or the name and the text of the user's."""
    package = _package(name)
    if package in sys.stdlib_module_names:
        return (name,)
    if _installed(package):
        return name, str(getattr(importlib.import_module(package), "__version__", ""))
    file = _file(name)
    return name, file.read_bytes() if file and file.is_file() else None


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _installed(module: str | None) -> bool:
    package = _package(module)
    if package in sys.stdlib_module_names:
        return True
    file = _file(package)
    return file is not None and any(file.is_relative_to(folder) for folder in _INSTALLED)


def _file(module: str | None) -> Path | None:
    """Where a module lives. A script has no place: its functions are known by their code alone."""
    if module and module != "__main__":
        with contextlib.suppress(ImportError, ValueError):
            spec = importlib.util.find_spec(module)
            if spec is not None and spec.has_location and spec.origin:
                return Path(spec.origin)
    return None
