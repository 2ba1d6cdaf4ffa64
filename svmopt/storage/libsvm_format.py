"""LIBSVM's model format, as `svm-train` writes it and `svm-predict` reads it."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from svmopt.arrays.checks import Array, Index, Matrix
from svmopt.data.dataset import Schema
from svmopt.data.svmlight import numbered_from, read_svmlight
from svmopt.errors import InputError
from svmopt.kernels.formula import Kernel
from svmopt.model.calibration import Calibration
from svmopt.model.expansion import Expansion
from svmopt.model.reduction import by_output
from svmopt.model.rules import Argmax, Rule, Sign, outside_and_inside, rule_of
from svmopt.problems.tasks import TASKS, Target, Task
from svmopt.storage.archive import check
from svmopt.storage.checks import checked_kernel, checked_width
from svmopt.storage.contents import Contents
from svmopt.training.trained import Trained

MAGIC = b"svm_type"
NO_ARGMAX = (
    "LIBSVM's format holds a vote among pairs of classes, and not a score for each class; "
    "use svmopt's own format"
)

_TASKS = {task.libsvm: task for task in TASKS.values() if task.libsvm}
_PARAMETERS = {
    "poly": ("degree", "gamma", "coef0"),
    "rbf": ("gamma",),
    "sigmoid": ("gamma", "coef0"),
}
_END_OF_HEADER = re.compile(rb"^SV[ \t]*\r?\n", re.MULTILINE)
_INT_LIMIT = 2**31  # LIBSVM holds labels and serial numbers as C's int

Header = dict[str, list[Any]]  # the words of each line, by its first


def libsvm_labels(classes: list[Any]) -> list[int]:
    """The classes as LIBSVM holds them."""
    for label in classes:
        if not isinstance(label, int | float) or label % 1 or abs(label) >= _INT_LIMIT:
            raise InputError(f"LIBSVM's format takes only whole numbers as labels, not {label!r}")
    return [int(label) for label in classes]


def write_libsvm(contents: Contents, path: Path) -> None:
    """Write the decision function. The format has no place for certificates or column names."""
    model = contents.model
    if model.scaling is not None:
        raise InputError("LIBSVM's format cannot hold a scaling")
    if isinstance(model.rule, Argmax):
        raise InputError(NO_ARGMAX)
    task = TASKS[model.task]
    task = TASKS["regression"] if task.stated else task  # whose prediction is the score, too
    labels = libsvm_labels(model.rule.classes.tolist()) if task.target is Target.LABELS else []
    expansion = _grouped(model.expansion, len(labels))
    calibration = model.calibration
    if model.rule.tie == 1:  # as in the file that it came from, so that ties fall the same way
        expansion = _negated(expansion)
        calibration = calibration and calibration.negated()
    elif len(labels) == 2:  # LIBSVM's positive class is its first
        labels = labels[::-1]
        expansion = _swapped(expansion)
    header = _header(task, expansion, labels, calibration)
    vectors = _vector_texts(expansion, first_index=int(contents.schema.first_index != 0))
    with path.open("w", encoding="ascii", newline="\n") as file:
        file.writelines(" ".join(map(str, [key, *values])) + "\n" for key, values in header.items())
        for coef, vector in zip(expansion.coef.T, vectors, strict=True):
            file.write(f"{' '.join(map(repr, coef.tolist()))} {vector} \n")


def _grouped(expansion: Expansion, k: int) -> Expansion:
    """With vectors as the user's rows are, grouped by class if there are k > 0 classes."""
    if expansion.w is not None:
        return expansion.with_w_as_vectors(k)  # more exact than Σ β·x, and smaller
    if expansion.n_support is not None:
        return expansion
    positive = expansion.coef[0] > 0
    expansion = replace(expansion, vectors=expansion.given_vectors(), prepared=False)
    return _reordered(
        expansion, positive.argsort(kind="stable"), np.bincount(positive, minlength=2)
    )


def _reordered(expansion: Expansion, order: Index, counts: Index) -> Expansion:
    return replace(
        expansion,
        coef=np.ascontiguousarray(expansion.coef[:, order]),
        vectors=None if expansion.vectors is None else expansion.vectors[order],
        support=None if expansion.support is None else expansion.support[order],
        n_support=counts,
    )


def _swapped(expansion: Expansion) -> Expansion:
    """With the vectors of the second of two classes first."""
    counts = expansion.n_support
    assert counts is not None
    return _reordered(expansion, np.roll(np.arange(counts.sum()), counts[1]), counts[::-1].copy())


def _negated(expansion: Expansion) -> Expansion:
    """With the opposite sign in all that a file holds, which has no w."""
    return replace(expansion, coef=-expansion.coef, intercept=-expansion.b, shift=None, w=None)


def _header(
    task: Task, expansion: Expansion, labels: list[int], sigmoids: Calibration | None
) -> Header:
    kernel = expansion.kernel
    assert expansion.n_support is not None
    return {
        "svm_type": [task.libsvm],
        "kernel_type": ["polynomial" if kernel.name == "poly" else kernel.name],
        **{name: [getattr(kernel, name)] for name in _PARAMETERS.get(kernel.name, ())},
        "nr_class": [max(2, len(labels))],
        "total_sv": [expansion.coef.shape[1]],
        "rho": (-expansion.b).tolist(),
        **({"label": labels} if labels else {}),
        **({"probA": sigmoids.A.tolist(), "probB": sigmoids.B.tolist()} if sigmoids else {}),
        **({"nr_sv": expansion.n_support.tolist()} if labels else {}),
        "SV": [],
    }


def _vector_texts(expansion: Expansion, first_index: int) -> Iterator[str]:
    if expansion.vectors is None:
        assert expansion.support is not None
        yield from (f"0:{row + 1}" for row in expansion.support.tolist())
        return
    X = sp.csr_array(expansion.vectors).sorted_indices()
    for start, stop in itertools.pairwise(X.indptr.tolist()):
        indices = (X.indices[start:stop] + first_index).tolist()
        values = X.data[start:stop].tolist()
        yield " ".join([f"{index}:{value!r}" for index, value in zip(indices, values, strict=True)])


def read_libsvm(blocks: Iterator[bytes], path: Path) -> Contents:
    """A model that is as wide as the largest index in its support vectors."""
    lines, body = _split_header(blocks)
    header = {words[0]: words[1:] for words in map(str.split, lines) if words}
    check(header["svm_type"][0] in _TASKS, "its svm_type is unknown")
    task = _TASKS[header["svm_type"][0]]
    kernel = _kernel(header)
    k = int(header["nr_class"][0])
    if k == 1:
        raise InputError(f"{path} was trained on one class, so it has no decision function")
    b = -np.array(header["rho"], float)
    suits = k > 1 and len(b) == k * (k - 1) // 2 and np.isfinite(b).all()
    check(suits, "rho does not suit nr_class")

    X, coef = read_svmlight(_whole(itertools.chain([body], blocks)), path, k - 1, len(lines) + 1)
    (claimed,) = header["total_sv"]
    check(int(claimed) == X.shape[0], f"it claims {claimed} support vectors and has {X.shape[0]}")
    classes, counts = _classes(header, task, k, X.shape[0])
    first_index = None if kernel.name == "precomputed" else int(X.indices.min(initial=1))
    expansion, rule = _oriented(_expansion(kernel, X, first_index, coef, b, counts), classes, task)
    sigmoids = _calibration(header, task, rule, len(b))
    model = Trained(task.name, _with_w(expansion), rule, calibration=sigmoids, n_rows=X.shape[0])
    schema = Schema(model.n_features, first_index=first_index, open_ended=True)
    params = {name: getattr(kernel, name) for name in _PARAMETERS.get(kernel.name, ())}
    params |= {"probability": True} if sigmoids else {}
    return Contents(model, schema, params={"kernel": kernel.name, **params})


def _split_header(blocks: Iterator[bytes]) -> tuple[list[str], bytes]:
    """The lines before "SV", and what follows it in its block."""
    lines: list[str] = []
    for block in blocks:
        head, *body = _END_OF_HEADER.split(block, maxsplit=1)
        lines += head.decode().splitlines()
        if body:
            return lines, body[0]
    raise ValueError("it has no line 'SV'")


def _whole(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """The blocks, unless the last line is unfinished: a cut number would still be a number."""
    for block in blocks:
        check(block[-1:] in (b"", b"\n"), "its last line has no end")
        yield block


def _kernel(header: Header) -> Kernel:
    name = header["kernel_type"][0].replace("polynomial", "poly")
    given = {key: header[key][0] for key in _PARAMETERS.get(name, ())}
    return Kernel(**checked_kernel(name, **{"gamma": 1, "degree": 3, "coef0": 0, **given}))


def _classes(header: Header, task: Task, k: int, total: int) -> tuple[NDArray[Any] | None, Index]:
    """The labels in the file's order, and the number of vectors of each."""
    if task.target is not Target.LABELS:
        check(k == 2, "nr_sv does not suit nr_class")
        return None, np.array([total])
    classes = np.array(header["label"], np.int64)
    counts = list(map(int, header["nr_sv"]))
    check(len(counts) == k, "nr_sv does not suit nr_class")
    check(min(counts) >= 0 and sum(counts) == total, "nr_sv does not add up to total_sv")
    check(len(set(classes)) == len(classes) == k, "label does not suit nr_class")
    return classes, np.array(counts)


def _calibration(header: Header, task: Task, rule: Rule, outputs: int) -> Calibration | None:
    """A classifier's sigmoids. A regression's `probA` is the scale of its noise, and is skipped."""
    if task.target is not Target.LABELS or not {"probA", "probB"} & set(header):
        return None
    A, B = (np.array(header.get(name, []), float) for name in ("probA", "probB"))
    suits = len(A) == len(B) == outputs and np.isfinite([A, B]).all()
    check(suits, "probA and probB do not suit nr_class")
    return Calibration(A, B).negated() if rule.tie == 1 else Calibration(A, B)


def _expansion(
    kernel: Kernel, X: Matrix, first_index: int | None, coef: Array, b: Array, counts: Index
) -> Expansion:
    """The vectors in the file's order. Without a `first_index`, each is a serial number."""
    if first_index is None:
        vectors = None
        support = X[:, [0]].toarray()[:, 0].clip(0, _INT_LIMIT).astype(np.intp) - 1
        check((support >= 0).all(), "a support vector has no serial number")
        d = checked_width(int(support.max(initial=0)) + 1)
    else:
        vectors = numbered_from(X, first_index)
        support = np.arange(X.shape[0])
        d = checked_width(vectors.shape[1])
    coef = np.ascontiguousarray(coef.T)
    return Expansion(kernel, d, b, coef, vectors, support=support, n_support=counts)


def _oriented(
    expansion: Expansion, classes: NDArray[Any] | None, task: Task
) -> tuple[Expansion, Rule]:
    """Two classes are put in order. More keep the file's, which decides tied votes.

    A single score of 0 goes to the file's second label, or outside.
    """
    if task.target is Target.NONE:
        return expansion, Sign(outside_and_inside(), tie=0)
    if classes is None or len(classes) > 2:
        return expansion, rule_of(classes)
    if classes[0] < classes[1]:
        return _negated(expansion), Sign(classes, tie=1)
    swapped = _swapped(expansion)
    if swapped.vectors is not None:  # the file does not say which rows they were
        swapped = replace(swapped, support=expansion.support)
    return swapped, Sign(classes[::-1], tie=0)


def _with_w(expansion: Expansion) -> Expansion:
    if expansion.kernel.name != "linear":
        return expansion
    assert expansion.n_support is not None
    coef = by_output(expansion.coef, expansion.n_support, len(expansion.intercept))
    return replace(expansion, w=sp.csr_array(coef.T) @ expansion.vectors)
