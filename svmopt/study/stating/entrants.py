"""A study's backends: `sweep`, their labels, their seeds, and the options that rows record."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from svmopt.backends import Backend, resolve
from svmopt.backends.adapters.custom import Custom
from svmopt.errors import InputError
from svmopt.study.naming import listed, named, unused
from svmopt.study.processes.payload import Payload
from svmopt.study.row import one_line, plain, text_of


def sweep(backend: Any, /, **options: Any) -> dict[str, Backend]:
    """A backend for each combination of options, by names such as "osqp:rho=0.1".

    `backend` is whatever `solve` takes. A list is an axis, and a single value holds throughout.
    Give the result to `compare`: alone, in a list with other backends, or under a name.
    """
    base = resolve(backend)
    axes = {key: listed(given) for key, given in options.items()}
    for key, values in axes.items():
        if not values:
            raise InputError(f"{key} has no values")
    fixed = dict(base.settings) if isinstance(base, Custom) else base.options()
    backends: dict[str, Backend] = {}
    for combination in itertools.product(*axes.values()):
        chosen = dict(zip(axes, combination, strict=True))
        texts = (f"{key}={_option_text(value)}" for key, value in (fixed | chosen).items())
        name = f"{base.name}:{','.join(texts)}".removesuffix(":")
        backends[unused(name, backends)] = base.with_options(**chosen)
    return backends


def _option_text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else text_of(plain(value))


@dataclass(frozen=True, eq=False)
class Entrant:
    """One backend of a study with one of its seeds."""

    label: str
    backend: Backend  # as the user gave it
    seed: int | None
    sent: Payload  # the backend with that seed
    fields: dict[str, Any]  # that its rows have in common


def entrants(backends: Any, seeds: Sequence[int]) -> list[Entrant]:
    """Each backend, once for each seed if it takes one and the user has not fixed it."""
    labelled: dict[str, Backend] = named(backends, "backend", resolve, _label)
    varied: dict[str, dict[str, None]] = defaultdict(dict)
    for backend in labelled.values():
        varied[backend.name] |= dict.fromkeys(backend.options())
    found = []
    for label, backend in labelled.items():
        common = {"family": one_line(backend.name), "choices": _choices(backend, varied)}
        for seed, seeded in _seeded(label, backend, seeds):
            own = common | {"seed": seed, "options": one_line(str(seeded))}
            found.append(Entrant(label, backend, seed, Payload.of(seeded), own))
    return found


def _label(backend: Any) -> str:
    """A user's function goes by its name, unless it was given options of its own."""
    return backend.name if isinstance(backend, Custom) and not backend.settings else str(backend)


def _seeded(label: str, backend: Backend, seeds: Sequence[int]) -> list[tuple[int | None, Backend]]:
    # A seed that is fixed at its default shows only in a label, such as "subgradient:seed=0".
    stated = backend.all_options() if re.search(r"\bseed=", label) else backend.options()
    fixed = plain(stated.get("seed"))
    if seeds and backend.takes_seed and fixed is None:
        return [(seed, backend.with_options(seed=seed)) for seed in seeds]
    return [(fixed if type(fixed) is int else None, backend)]


def _choices(backend: Backend, varied: dict[str, dict[str, None]]) -> dict[str, Any]:
    """Its options, and its defaults for those that its family varies: a sweep may pass one."""
    values = {name: value for name, value in backend.all_options().items() if value is not None}
    values |= backend.options()
    names = [name for name in varied[backend.name] if name in values and name != "seed"]
    return {name: plain(values[name]) for name in names}
