"""A first look at y, a partition at a time: its classes, or the range of its numbers."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from svmopt.arrays.checks import Array, as_vector
from svmopt.errors import InputError
from svmopt.problems.labels import as_labels, several_classes
from svmopt.problems.problem import EXTREME

MOST_CLASSES = 1000  # each is a problem of its own; more are likelier a quantity


class Census(NamedTuple):
    """A partition's labels: all of them, or enough to show that they are too many."""

    labels: NDArray[Any]
    counts: list[int]  # of the rows that have each
    rows: int


class Extent(NamedTuple):
    """A partition's numeric targets."""

    low: float
    high: float
    total: float
    rows: int


def census(y: Any) -> Census:
    """Count the rows of each class."""
    labels = as_labels(y, len(y))
    if labels.dtype == object:  # which are slow to sort, and may have no order
        counter = Counter(labels.tolist())
        found = np.fromiter(counter, object)
        counts = np.fromiter(counter.values(), int)
    else:
        found, counts = np.unique(labels, return_counts=True)
    enough = slice(MOST_CLASSES + 1)
    return Census(found[enough], counts[enough].tolist(), len(labels))


def extent(y: Any) -> Extent:
    """Find the least target, the largest and their sum."""
    if not len(y):
        return Extent(np.inf, -np.inf, 0.0, 0)
    targets = as_vector(y, len(y), "y")
    if np.abs(targets).max() > EXTREME:
        raise InputError(f"y has values beyond {EXTREME:g}, too large to train on; scale it")
    return Extent(float(targets.min()), float(targets.max()), float(targets.sum()), len(targets))


def classes_of(censuses: Sequence[Census], many: bool) -> tuple[NDArray[Any], Array]:
    """The classes in order, and the number of rows in each. More than two need `many`."""
    sizes: Counter[Any] = Counter()
    for found, counts, _ in censuses:
        sizes.update(dict(zip(found.tolist(), counts, strict=True)))
    regress = 'a quantity needs task="regression" (--task regression)'
    if len(sizes) > MOST_CLASSES:
        raise InputError(f"y has more than {MOST_CLASSES:,} classes; {regress}")
    if len(sizes) > 2 and not many:
        some = ", ".join(map(repr, list(sizes)[:3]))
        raise InputError(
            f"y has more than two classes ({some}); "
            f'one against the rest needs multi_class="ovr" (--multi-class ovr), and {regress}'
        )
    met = [part.labels for part in censuses if part.rows]
    classes, _ = several_classes(np.concatenate(met), weighted=False)
    return classes, np.array([sizes[label] for label in classes.tolist()], float)
