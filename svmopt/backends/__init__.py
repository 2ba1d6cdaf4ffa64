"""The table of backends, and the strings that select them."""

import importlib
from dataclasses import fields
from typing import Any

from svmopt.backends.base import Adapter, Backend, Request, Step
from svmopt.core.errors import InputError

__all__ = ["TABLE", "Adapter", "Backend", "Request", "Step", "resolve"]

# name: (module under svmopt.backends, class). A module is imported when its backend is used.
TABLE = {
    "auto": ("native.auto", "Auto"),
    "newton": ("native.newton", "Newton"),
    "coordinate": ("native.coordinate", "Coordinate"),
    "smo": ("native.smo", "SMO"),
    "subgradient": ("native.subgradient", "Subgradient"),
    "cvxopt": ("cvxopt", "CVXOPT"),
    "osqp": ("osqp", "OSQP"),
    "cvxpy": ("cvxpy", "CVXPY"),
}


def _options_class(name: str) -> Any:
    if name not in TABLE:
        raise InputError(f"unknown backend {name!r}; the backends are {', '.join(TABLE)}")
    module, attribute = TABLE[name]
    return getattr(importlib.import_module(f"{__name__}.{module}"), attribute)


def __getattr__(attribute: str) -> Any:
    for name, (_, known) in TABLE.items():
        if known == attribute:
            return _options_class(name)
    raise AttributeError(f"module {__name__!r} has no attribute {attribute!r}")


def _value(text: str) -> Any:
    words = {"true": True, "false": False, "none": None}
    for parse in (int, float):
        try:
            return parse(text)
        except ValueError:
            continue
    return words.get(text.lower(), text)


def resolve(backend: Any) -> Backend:
    """The options object for "name", "name:key=value,…" or "name:solver,…"."""
    if isinstance(backend, Backend):
        return backend
    if not isinstance(backend, str):
        raise InputError(
            "backend must be a name, an options object such as svmopt.backends.OSQP(), "
            f"or a function marked with @svmopt.backend, not {backend!r}"
        )
    name, _, rest = backend.partition(":")
    options_class = _options_class(name.strip().lower())
    options = {}
    for item in filter(str.strip, rest.split(",")):
        key, equals, text = item.partition("=")
        options[key.strip() if equals else "solver"] = _value((text if equals else key).strip())
    if options and not issubclass(options_class, Adapter):
        known = [item.name for item in fields(options_class)]
        if unknown := sorted(set(options) - set(known)):
            takes = ", ".join(known) or "none"
            raise InputError(f"backend {name} has no option {unknown[0]!r}; it takes {takes}")
    chosen: Backend = options_class(**options)
    return chosen
