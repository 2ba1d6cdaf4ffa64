"""The names that a study's problems and backends go by."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from svmopt.errors import InputError
from svmopt.study.row import one_line


def unused(name: str, taken: Mapping[str, Any]) -> str:
    """`name`, numbered if it is taken."""
    numbered = (f"{name} #{count}" for count in itertools.count(2))
    return next(free for free in itertools.chain([name], numbered) if free not in taken)


def is_several(values: Any) -> bool:
    """Whether this is a list of values, as against one."""
    return bool(np.iterable(values)) and not isinstance(values, str | Mapping)


def listed(values: Any) -> list[Any]:
    """One value or several, as a list."""
    return list(values) if is_several(values) else [values]


def named(
    given: Any, kind: str, read: Callable[[Any], Any], title: Callable[[Any], str]
) -> dict[str, Any]:
    """One item, a list of them or a mapping, as a mapping from distinct one-line names.

    What `grid` or `sweep` returns may stand for an item, in a list or under a name.
    """
    items: dict[str, Any] = {}
    for entry in listed(given):
        pairs = _flat(entry, kind) if isinstance(entry, Mapping) else [(title(entry), entry)]
        for name, item in pairs:
            items[unused(one_line(name) or kind, items)] = read(item)
    if not items:
        raise InputError(f"there is no {kind} to compare")
    return items


def _flat(items: Mapping[Any, Any], kind: str) -> Iterator[tuple[str, Any]]:
    for name, item in items.items():
        if not isinstance(item, Mapping):
            yield str(name), item
            continue
        inner = dict(_flat(item, kind))
        details = _varied_options(list(inner)) if kind == "backend" else list(inner)
        for detail, each in zip(details, inner.values(), strict=True):
            yield f"{name}, {detail}" if detail else str(name), each


def _varied_options(labels: list[str]) -> list[str]:
    """What tells a sweep's backends apart: "rho=1" for "osqp:form=dual,rho=1"."""
    options = [label.split(":", 1)[-1].split(",") for label in labels]
    common = set.intersection(*map(set, options)) if options else set()
    return [", ".join(text for text in own if text not in common) for own in options]
