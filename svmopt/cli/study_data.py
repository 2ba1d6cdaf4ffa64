"""Where a study's data comes from, and how it is split and scaled."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from svmopt.data.dataset import Query
from svmopt.data.precomputed import own_columns
from svmopt.data.read import read_alike
from svmopt.errors import InputError
from svmopt.model.scaling import Moments
from svmopt.problems.tasks import Target, Task

# scikit-learn's `load_*` and `make_*`, none of which needs the network.
BUNDLED = ("breast_cancer", "diabetes", "digits", "iris", "wine")
GENERATED = ("blobs", "circles", "classification", "friedman1", "moons", "regression")

Part = tuple[Any, Any]  # X and y


@dataclass(frozen=True)
class Source:
    """One data set of a study: a `file`, or one that is `bundled` or `generated`."""

    file: Path | None = None
    bundled: str = ""
    generated: str = ""
    options: Mapping[str, Any] = field(default_factory=dict)  # the reader's, or the generator's
    classes: list[Any] | None = None  # the only labels to keep
    test: Path | float | None = None  # a file, a share of the rows, or a count of them
    seed: int = 0  # of the generator and the split
    scale: bool = False
    task: str | None = None  # in place of the study's
    parameters: Mapping[str, Any] = field(default_factory=dict)  # over the study's

    def arrays(self, task: Task, precomputed: bool) -> tuple[Any, ...]:
        """(X, y), or (X, y, X_test, y_test)."""
        if precomputed and (self.scale or self.classes):
            raise InputError("kernel values cannot be scaled, nor their classes chosen")
        parts = self._read(self.file, task, precomputed) if self.file else [self._made()]
        if self.classes is not None:
            parts = [_of_classes(*part, self.classes) for part in parts]
        if isinstance(self.test, int | float):
            parts = _split(*parts[0], self.test, self.seed, task, precomputed)
        if self.scale:
            scaling = Moments.of(parts[0][0]).scaling()
            parts = [(scaling(X), y) for X, y in parts]
        return tuple(array for part in parts for array in part)

    def _read(self, file: Path, task: Task, precomputed: bool) -> list[Part]:
        query = Query(
            **self.options,
            supervised=task.target is not Target.NONE,
            numeric=task.target is Target.NUMBERS,
            precomputed=precomputed,
        )
        sets = read_alike([file, self.test] if isinstance(self.test, Path) else [file], query)
        if precomputed and len(sets) == 1:
            return [(sets[0].X[:, own_columns(sets[0], file)], sets[0].y)]
        return [(data.X, data.y) for data in sets]

    def _made(self) -> Part:
        from sklearn import datasets

        if isinstance(self.test, Path):
            raise InputError("a test file goes only with a training file; give a share of the rows")
        if self.bundled:
            X, y = getattr(datasets, f"load_{self.bundled}")(return_X_y=True)
            return X, y
        make = getattr(datasets, f"make_{self.generated}")
        try:
            X, y, *_ = make(**{"random_state": self.seed, **self.options})
        except (TypeError, ValueError) as error:
            raise InputError(f"options: {error}") from None
        return X, y


def default_source(task: Task) -> tuple[str, Source]:
    """A bundled set that suits the task, standardised, and its name."""
    labelled = "wine" if task.joint else "breast_cancer"
    name = "diabetes" if task.target is Target.NUMBERS else labelled
    return name, Source(bundled=name, scale=True)


def _of_classes(X: Any, y: Any, classes: list[Any]) -> Part:
    labels = [] if y is None else y.tolist()
    if missing := [label for label in classes if label not in labels]:
        raise InputError(f"classes has {missing[0]!r}, which is the label of no row")
    kept = np.flatnonzero([label in classes for label in labels])
    return X[kept], y[kept]


def _split(X: Any, y: Any, size: float, seed: int, task: Task, precomputed: bool) -> list[Part]:
    """Training and test rows, as scikit-learn would draw them: with each class in proportion."""
    from sklearn.model_selection import train_test_split

    n = X.shape[0]
    if not (0 < size < 1 or (1 <= size < n and size == int(size))):
        raise InputError(f"test must be a share below 1, or a count below {n:,}, not {size:g}")
    try:
        train, test = train_test_split(
            np.arange(n),
            test_size=size if size < 1 else int(size),
            stratify=y if task.target is Target.LABELS else None,
            random_state=seed,
        )
    except ValueError as error:
        raise InputError(f"test: the rows cannot be split: {_why(error, y, task)}") from None
    X = X[:, train] if precomputed else X
    return [(X[rows], None if y is None else y[rows]) for rows in (train, test)]


def _why(error: ValueError, y: Any, task: Task) -> str:
    if task.target is Target.LABELS and not task.joint and (values := len(np.unique(y))) > 2:
        return (
            f"y has {values:,} values, which {task.name} takes for classes; "
            "keep two of them with classes, or state another task, such as regression"
        )
    return str(error)
