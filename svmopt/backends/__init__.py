"""The table of backends, and the strings that select them."""

import functools
import importlib
from dataclasses import fields
from typing import Any

from svmopt.backends.base import Adapter, Backend, check_options
from svmopt.backends.request import Report, Request, Step
from svmopt.errors import InputError, UnavailableError
from svmopt.qp.canonical import Canonical, Point

__all__ = [
    "PLUG_INS",
    "TABLE",
    "Adapter",
    "Backend",
    "Canonical",
    "Point",
    "Report",
    "Request",
    "Step",
    "names",
    "options_in",
    "resolve",
]

PLUG_INS = "svmopt.backends"  # the entry-point group through which other packages add backends

# name: (module under svmopt.backends, class). A module is imported when its backend is used.
TABLE = {
    "auto": ("native.auto", "Auto"),
    "newton": ("native.newton", "Newton"),
    "coordinate": ("native.coordinate", "Coordinate"),
    "smo": ("native.smo", "SMO"),
    "proximal": ("native.proximal", "Proximal"),
    "subgradient": ("native.subgradient", "Subgradient"),
    "cvxopt": ("adapters.cvxopt", "CVXOPT"),
    "osqp": ("adapters.osqp", "OSQP"),
    "cvxpy": ("adapters.cvxpy", "CVXPY"),
    "libsvm": ("adapters.libsvm", "LIBSVM"),
    "liblinear": ("adapters.liblinear", "LIBLINEAR"),
    "qpsolvers": ("adapters.qpsolvers", "QPSolvers"),
}


def _plug_ins() -> dict[str, Any]:
    """The installed entry points by name. None can take the place of a backend in the table."""
    from importlib.metadata import entry_points

    found = {entry.name.lower(): entry for entry in entry_points(group=PLUG_INS)}
    return {name: found[name] for name in sorted(found) if name not in TABLE}


def names() -> list[str]:
    """The name of every backend: the table's, and then the plug-ins'."""
    return [*TABLE, *_plug_ins()]


def _plug_in(name: str) -> Any:
    """A plug-in: an options object, or its class."""
    entry = _plug_ins().get(name)
    if entry is None:
        raise InputError(f"unknown backend {name!r}; the backends are {', '.join(names())}")
    try:
        found = entry.load()
    except Exception as error:  # importing runs the plug-in's own code
        raise UnavailableError(f"backend {name} cannot load {entry.value}: {error!r}") from error
    if isinstance(found, Backend) or (isinstance(found, type) and issubclass(found, Backend)):
        return found
    raise UnavailableError(
        f"backend {name}: {entry.value} is neither a subclass of svmopt.backends.Backend "
        "nor a function marked with @svmopt.backend"
    )


@functools.cache
def _options_class(name: str) -> Any:
    module, attribute = TABLE[name]
    return getattr(importlib.import_module(f"{__name__}.{module}"), attribute)


def __getattr__(attribute: str) -> Any:
    for name, (_, known) in TABLE.items():
        if known == attribute:
            return _options_class(name)
    raise AttributeError(f"module {__name__!r} has no attribute {attribute!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *(attribute for _, attribute in TABLE.values())])


def _value(text: str) -> Any:
    words = {"true": True, "false": False, "none": None}
    for parse in (int, float):
        try:
            return parse(text)
        except ValueError:
            continue
    return words.get(text.lower(), text)


def _option(item: str) -> tuple[str, Any]:
    """The name and value of "key=value". A bare word names an inner solver."""
    key, equals, text = item.partition("=")
    return (key.strip(), _value(text.strip())) if equals else ("solver", _value(key.strip()))


def options_in(text: str) -> dict[str, Any]:
    """The options in what follows the colon of a backend's string."""
    return dict(_option(item) for item in text.split(",") if item.strip())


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
    name = name.strip().lower()
    found = _options_class(name) if name in TABLE else _plug_in(name)
    options = options_in(rest)
    if isinstance(found, Backend):
        return found.with_options(**options)
    if options and not issubclass(found, Adapter):  # which passes the rest to its solver
        check_options(name, options, [item.name for item in fields(found)])
    chosen: Backend = found(**options)
    return chosen
