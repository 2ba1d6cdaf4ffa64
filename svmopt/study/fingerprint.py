"""A digest of what a result depends on, the same from one process to the next.

A pickle will not do. It holds caches, line numbers and the order of sets, which change while the
result does not, and it leaves out the code of whatever can be imported.
"""

import contextlib
import dis
import hashlib
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
import scipy.sparse as sp

_INSTALLED = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    str(Path(__file__).parents[1]),
)


def fingerprint(value: Any) -> str:
    """Digest data by its content, installed code by its version, and the user's by its text."""
    return _Walk().digest(value)


class _Walk:
    def __init__(self) -> None:
        self.seen: dict[int, tuple[Any, str]] = {}  # holds the objects, so that no id is reused

    def digest(self, value: Any) -> str:
        if value is None or type(value) in (bool, int, float, complex, str):
            return repr(value)
        if id(value) not in self.seen:
            self.seen[id(value)] = value, "cycle"
            digest = hashlib.sha256(type(value).__name__.encode())
            if type(value) is bytes:
                digest.update(value)
            elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
                digest.update(f"{value.dtype}{value.shape}".encode())
                digest.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
            else:
                digest.update(repr([self.digest(part) for part in self.parts(value)]).encode())
            self.seen[id(value)] = value, digest.hexdigest()
        return self.seen[id(value)][1]

    def parts(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return value
        if isinstance(value, set | frozenset):
            return sorted(map(self.digest, value))
        if type(value) is dict:
            return list(value.items())
        if sp.issparse(value):
            value = value.tocsr()
            return value.shape, value.data, value.indices, value.indptr
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names, value.co_varnames
        if isinstance(value, ModuleType):
            return _module(value.__name__), {} if _installed(value.__name__) else _members(value)
        if isinstance(value, FunctionType | type):
            return _definition(value)
        if isinstance(value, BuiltinFunctionType):
            return value.__qualname__, _module(value.__module__), value.__reduce__()
        if is_dataclass(value):
            return type(value), [getattr(value, item.name, None) for item in fields(value)]
        if isinstance(value, property):
            return value.fget, value.fset
        if "__wrapped__" in getattr(value, "__dict__", ()):  # cached, or compiled by numba
            return value.__wrapped__, getattr(value, "targetoptions", None)
        if isinstance(value, staticmethod | classmethod):
            return (value.__func__,)
        try:
            reduced = value.__reduce_ex__(4)
        except Exception:  # a lock, a file: nothing that a result is computed from
            with contextlib.suppress(Exception):
                return (cloudpickle.dumps(value),)
            return (type(value),)
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _definition(value: Any) -> tuple[Any, ...]:
    """A function with all that it refers to, or a class with its members."""
    name = value.__qualname__, _module(value.__module__)
    if isinstance(value, type):
        return name if _installed(value.__module__) else (name, value.__bases__, _members(value))
    cells = []
    for cell in value.__closure__ or ():
        with contextlib.suppress(ValueError):  # not yet assigned
            cells.append(cell.cell_contents)
    if _installed(value.__globals__.get("__name__")):
        return name, cells
    used = []
    for step in _instructions(value.__code__):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            used.append(value.__globals__.get(step.argval))
        elif step.opname == "IMPORT_NAME":
            used.append(_module(step.argval))
    return name, value.__code__, value.__defaults__, value.__kwdefaults__, vars(value), cells, used


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _members(owner: Any) -> Mapping[str, Any]:
    return {
        name: member
        for name, member in vars(owner).items()
        if not name.startswith("__") or isinstance(member, FunctionType)
    }


def _file(module: str | None) -> Path | None:
    """Where a module lives. A script has no place: its functions are known by their code alone."""
    if module and module != "__main__":
        with contextlib.suppress(ImportError, ValueError):
            spec = importlib.util.find_spec(module)
            if spec is not None and spec.has_location and spec.origin:
                return Path(spec.origin)
    return None


def _installed(module: str | None) -> bool:
    top = (module or "").partition(".")[0]
    if top in sys.stdlib_module_names:
        return True
    file = _file(top)
    return file is not None and any(file.is_relative_to(folder) for folder in _INSTALLED)


def _module(name: str | None) -> tuple[Any, ...]:
    if not _installed(name):
        file = _file(name)
        return name, file.read_bytes() if file and file.is_file() else None
    top = (name or "").partition(".")[0]
    if top in sys.stdlib_module_names:
        return (name,)
    return name, str(getattr(importlib.import_module(top), "__version__", ""))
