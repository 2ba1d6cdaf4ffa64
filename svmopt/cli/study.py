"""A whole study, as the command's options or a TOML file state it."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from svmopt.backends import Adapter, resolve
from svmopt.cli.study_data import Source
from svmopt.errors import InputError, UnavailableError, UnsupportedError
from svmopt.problems.problem import Problem
from svmopt.problems.tasks import TASKS, task_named
from svmopt.study.naming import listed, named, unused
from svmopt.study.stating.grid import check_parameters, grid


@contextlib.contextmanager
def about(subject: object) -> Iterator[None]:
    """Begin the message of any bad input with what it concerns, unless it does already."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(tuple(f"{subject}{after}" for after in " ,:")):
            raise
        raise type(error)(f"{subject}: {error}") from None


@dataclass(frozen=True)
class Study:
    """Nothing is read or run until `problems` is called."""

    data: Mapping[str, Source] = field(default_factory=dict)
    task: str = next(iter(TASKS))
    parameters: Mapping[str, Any] = field(default_factory=dict)  # of `grid`
    options: Mapping[str, Any] = field(default_factory=dict)  # of `compare`, but for `out`
    out: Path | None = None
    report: Path | None = None
    export: Path | None = None

    def problems(self) -> dict[str, Problem]:
        """Read the data, and build each set's grid."""
        stated = {
            name: (task_named(source.task or self.task), {**self.parameters, **source.parameters})
            for name, source in self.data.items()
        }
        for task, parameters in stated.values():
            check_parameters(task, parameters)
        problems: dict[str, Problem] = {}
        for name, (task, parameters) in stated.items():
            precomputed = "precomputed" in listed(parameters.get("kernel"))
            with about(name):
                arrays = self.data[name].arrays(task, precomputed)
            if "class_weight" in parameters:
                parameters["class_weight"] = _by_label(parameters["class_weight"], arrays[1])
            for title, problem in grid({name: arrays}, task.name, **parameters).items():
                problems[unused(title, problems)] = problem
        return problems

    def check_settings(self, problem: Problem) -> None:
        """Refuse a setting that a solver lacks, which would else make an error of each run."""
        backends = named(self.options.get("backends", "auto"), "backend", resolve, str)
        for label, backend in backends.items():
            if isinstance(backend, Adapter) and backend.settings:
                with about(label), contextlib.suppress(UnavailableError, UnsupportedError):
                    backend.load()
                    backend.check(problem.qp)


def _by_label(weights: Any, y: Any) -> Any:
    """Class weights with the data's own labels, since a key in TOML is always text."""
    if isinstance(weights, list):
        return [_by_label(each, y) for each in weights]
    if isinstance(weights, dict) and y is not None and y.dtype.kind in "iuf":
        with contextlib.suppress(ValueError):  # the builder will say which labels there are
            return {float(label): weight for label, weight in weights.items()}
    return weights
