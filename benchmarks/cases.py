"""A case: rows, and the model to train on them."""

import argparse
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import svmopt
from benchmarks import data
from benchmarks.tables import progress

BUILT_IN, STANDARD, OTHER, HELD_OUT = "built-in", "standard", "other", "held-out"
QUICK_ROWS = 150


@dataclass(frozen=True)
class Model:
    """A builder's name and its keywords, which scikit-learn's estimators take too."""

    task: str = "classification"
    keywords: dict[str, Any] = field(default_factory=dict)

    def problem(self, X: Any, y: Any, **more: Any) -> svmopt.Problem:
        """The problem on these rows."""
        rows = (X,) if self.task == "one_class" else (X, y)
        return getattr(svmopt, self.task)(*rows, **self.keywords, **more)

    def __str__(self) -> str:
        words = [] if self.task == "classification" else [self.task]
        for name, value in self.keywords.items():
            words.append(value if name == "kernel" else f"{name}={value}")
        return " ".join(words)


def model(task: str = "classification", **keywords: Any) -> Model:
    """A `Model`, with its keywords written out."""
    return Model(task, keywords)


@dataclass(frozen=True)
class Case:
    """One row of a table. Its data are read only when it runs."""

    source: str
    read: Callable[[], data.Data]
    model: Model
    group: str = BUILT_IN
    rows: int | None = None  # at most
    scale: bool = False  # standardise X, and a regression's target

    @property
    def name(self) -> str:
        """What the tables call it, and `--cases` matches."""
        return f"{self.source}{' scaled' * self.scale}, {self.model}".rstrip(", ")


def from_files(
    args: argparse.Namespace, known: Iterable[tuple[str, Model]], **options: Any
) -> list[Case]:
    """The standard cases, as far as `--data` has their sets."""
    paths = data.files(args.data)
    return [
        Case(name, partial(data.read, paths[name]), chosen, STANDARD, **options)
        for name, chosen in known
        if name in paths
    ]


def other_files(
    args: argparse.Namespace, known: Iterable[tuple[str, Model]], chosen: Model, **options: Any
) -> list[Case]:
    """A case for each set in `--data` that is not among the known ones."""
    names = {name for name, _ in known}
    return [
        Case(name, partial(data.read, path), chosen, OTHER, **options)
        for name, path in data.files(args.data).items()
        if name not in names
    ]


def selected(args: argparse.Namespace, *labels: str) -> bool:
    """Whether `--cases` lets in something with these labels."""
    return not args.cases or any(text in label for text in args.cases for label in labels)


def loaded(
    args: argparse.Namespace, cases: Iterable[Case], table: str = ""
) -> Iterator[tuple[Case, Any, Any]]:
    """Each selected case with its X and y. A classifier's case on a numeric target is left out."""
    for case in cases:
        if not selected(args, case.name, case.group, table):
            continue
        X, y = case.read()
        if case.model.task == "classification":
            if not data.has_classes(y):
                continue
            y = data.two_classes(y)
        X, y = data.sample(X, y, QUICK_ROWS if args.quick else case.rows)
        if case.scale:
            X = data.standardised(X)
            y = data.standardised(y) if case.model.task == "regression" else y
        progress(case.name)
        yield case, X, y
