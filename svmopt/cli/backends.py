"""List the backends: what is installed, what each can take, and how it obeys limits."""

import argparse
import contextlib
import itertools
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

from svmopt.cli.options import LOSSES
from svmopt.errors import InputError, UnavailableError, UnsupportedError
from svmopt.problems.tasks import TASKS

_WIDTH = 100
_LABEL_WIDTH = 14  # with its indent
_PENALTIES = {"L2": 0.0, "elastic net": 0.5, "L1": 1.0}  # by `l1_ratio`
_VARIANTS: dict[str, tuple[str, dict[str, Any]]] = {
    "quantile": ("regression", {"quantile": 0.9}),
    "margins": ("classification", {"margin": [1, 2]}),
    "constraints": ("classification", {"constraints": ([1, 0], 0)}),
}


class _Probe(NamedTuple):
    """A tiny problem, and what it shows about a backend that takes it."""

    shows: dict[str, str]  # a word for some of the labels of a backend's paragraph
    qp: Any


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The command's options."""
    parser.add_argument(
        "names", nargs="*", metavar="BACKEND", help="such as qpsolvers:piqp (default: all)"
    )


def run(args: argparse.Namespace) -> int:
    """Print a paragraph on each backend."""
    from svmopt.backends import names, resolve

    probes = list(_probes())
    for name in args.names or names():
        try:
            backend = resolve(name)
            backend.load()
        except UnavailableError as error:
            title = name
            facts = {"missing": str(error)}
        else:
            title = f"{name} {backend.version()}".strip()
            facts = _facts(backend, probes)
        print(title)
        for label, text in facts.items():
            first = f"  {label}".ljust(_LABEL_WIDTH)
            later = " " * _LABEL_WIDTH
            print(textwrap.fill(text, _WIDTH, initial_indent=first, subsequent_indent=later))
        print()
    return 0


def _probes() -> Iterator[_Probe]:
    """Each classic model with each kernel and intercept; each loss, penalty and variant."""
    from svmopt.kernels.formula import NAMES
    from svmopt.problems.stated import canonical
    from svmopt.problems.training_set import INTERCEPTS

    X = [[2.0, 0.0], [0.0, 2.0]]  # it serves as a precomputed kernel too
    y = [0, 1]
    classic = [task for task in TASKS.values() if not (task.joint or task.stated)]
    for task, intercept, kernel in itertools.product(classic, INTERCEPTS, NAMES):
        with contextlib.suppress(InputError):  # not every model has every intercept
            qp = task.build(X, y, kernel=kernel, intercept=intercept).qp
            yield _Probe({"models": task.name, "kernels": kernel, "intercepts": intercept}, qp)
    for name, intercept, penalty in itertools.product(LOSSES, INTERCEPTS, _PENALTIES):
        for loss in LOSSES[name]:
            options = {"loss": loss, "l1_ratio": _PENALTIES[penalty], "intercept": intercept}
            qp = TASKS[name].build(X, y, **options).qp
            yield _Probe({"losses": loss, "penalties": penalty}, qp)
    for intercept, (word, (name, options)) in itertools.product(INTERCEPTS, _VARIANTS.items()):
        yield _Probe({"variants": word}, TASKS[name].build(X, y, intercept=intercept, **options).qp)
    yield _Probe({"variants": "canonical"}, canonical(X, -1, 0, 1).qp)
    for task in TASKS.values():
        if task.joint:
            yield _Probe({"models": task.name}, task.build(X, y).qp)


def _takes(backend: Any, qp: Any) -> bool:
    try:
        backend.admit(qp)
    except UnsupportedError:
        return False
    return True


def _words(probes: list[_Probe]) -> dict[str, list[str]]:
    """What these probes show, by label."""
    words: dict[str, list[str]] = {}
    for label, word in dict.fromkeys(pair for probe in probes for pair in probe.shows.items()):
        words.setdefault(label, []).append(word)
    return words


def _facts(backend: Any, probes: list[_Probe]) -> dict[str, str]:
    """What a backend takes is asked of the backend itself, so it holds for plug-ins too."""
    from dataclasses import fields

    from svmopt.backends import Adapter

    taken = _words([probe for probe in probes if _takes(backend, probe.qp)])
    facts = {"what": (backend.__doc__ or "").strip().partition("\n")[0].replace("`", "")}
    for label, every in _words(probes).items():
        own = taken.get(label, [])
        facts[label] = "all" if len(own) == len(every) else ", ".join(own)
    if backend.indefinite:
        facts["kernels"] += ", even if indefinite"
    elif facts["kernels"] == "all":
        facts["kernels"] += ", if positive semidefinite"
    options = [item.name for item in fields(backend) if item.repr]
    if isinstance(backend, Adapter):
        options.append("the solver's own settings")
    facts |= {"options": ", ".join(options), "limits": backend.limits}
    return {label: text for label, text in facts.items() if text}
