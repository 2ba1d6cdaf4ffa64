"""`LinearSVC` and `LinearSVR` against scikit-learn's, at the defaults on both sides."""

import argparse
import gzip
import statistics
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn import svm
from sklearn.datasets import make_blobs

import svmopt
from benchmarks import data
from benchmarks.cases import QUICK_ROWS, selected
from benchmarks.race import repeated
from benchmarks.tables import figure, mebibytes, outcome, print_table, progress, seconds, shape
from svmopt.study.processes.payload import Payload

LIBRARIES = {"svmopt": svmopt, "scikit-learn": svm}
PEER_SHARE = 0.4  # of `--cap`, after which scikit-learn is stopped and its time is a lower bound
FASHION_CAP = 600  # seconds
FASHION_SIDE = 28  # pixels
IDX_HEADERS = {"images-idx3": 16, "labels-idx1": 8}  # bytes


class Group(NamedTuple):
    """One table: an estimator with its options, and the sets to fit it on."""

    estimator: str
    options: dict[str, Any]
    sets: str


GROUPS = {
    "squared hinge": Group(
        "LinearSVC",
        {},
        "iris breast_cancer digits 100-classes documents heart_scale german.numer australian "
        "svmguide1 splice mushrooms phishing a9a w8a ijcnn1 skin_nonskin pendigits usps_zip duke "
        "news20",
    ),
    "plain hinge": Group("LinearSVC", {"loss": "hinge"}, "digits splice a9a ijcnn1 news20"),
    "L1": Group("LinearSVC", {"penalty": "l1"}, "digits documents splice a9a ijcnn1 duke news20"),
    "tube": Group("LinearSVR", {}, "surface housing_scale abalone cpusmall cadata"),
    "squared tube": Group(
        "LinearSVR", {"loss": "squared_epsilon_insensitive"}, "surface abalone cpusmall cadata"
    ),
}
BUILT_IN = {
    "iris": lambda: data.bundled("iris", scale=False),
    "breast_cancer": lambda: data.bundled("breast_cancer", scale=False),
    "digits": lambda: data.bundled("digits", scale=False),
    "100-classes": lambda: make_blobs(
        5000, 30, centers=100, center_box=(-1.5, 1.5), random_state=0
    ),
    "documents": lambda: data.documents(10_000, 50_000),
    "surface": lambda: data.surface(20_000, 50),
}


def _fit(side: str, estimator: str, options: dict[str, Any], X: Any, y: Any) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the table shows a fit that stopped short
        return getattr(LIBRARIES[side], estimator)(**options).fit(X, y)


def _row(args: argparse.Namespace, name: str, group: Group, X: Any, y: Any, cap: float) -> Any:
    """Race the two sides. A peer that is stopped counts with the time that it was given."""
    arguments = group.estimator, group.options, Payload.of(X), Payload.of(y)
    ours = repeated(args, "svmopt", _fit, "svmopt", *arguments, cap=max(cap, args.cap))
    theirs = repeated(args, "scikit-learn", _fit, "scikit-learn", *arguments, cap=cap)
    stopped = theirs.status == "time_limit"
    row = {"case": name, "shape": shape(X), "svmopt": outcome(ours)}
    row["scikit-learn"] = f"> {seconds(cap)}" if stopped else outcome(theirs)
    if theirs.ok and theirs.value.n_iter_ >= theirs.value.max_iter:
        row["scikit-learn"] += ", not converged"
    if ours.ok and (theirs.ok or stopped):
        row["faster by"] = (cap if stopped else theirs.best) / ours.best
        row["gap"] = f"{ours.value.gap_:.0e}"
        row["extra memory"] = mebibytes(ours.added_memory)
    return row


def _rows(args: argparse.Namespace, title: str, group: Group) -> Iterator[dict[str, Any]]:
    for name in group.sets.split():
        if not selected(args, name, title):
            continue
        found = BUILT_IN[name]() if name in BUILT_IN else data.load(name, args.data)
        if found is not None:
            progress(f"{title}: {name}")
            X, y = data.sample(*found, QUICK_ROWS if args.quick else None)
            yield _row(args, name, group, X, y, PEER_SHARE * args.cap)


def summary(rows: list[dict[str, Any]]) -> str:
    """The mean and the worst of a table's ratios."""
    ratios = [row["faster by"] for row in rows if "faster by" in row]
    if not ratios:
        return ""
    mean = figure(statistics.geometric_mean(ratios))
    worst = figure(min(ratios))
    return f"faster by {mean} in the geometric mean of {len(ratios)} cases, and {worst} at worst."


def fashion(folder: Path, part: str = "train", pool: int = 1) -> data.Data:
    """Fashion-MNIST's "train" or "t10k" part, with each square of `pool`² pixels averaged."""

    def read(name: str) -> Any:
        content = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=IDX_HEADERS[name])

    pixels, labels = map(read, IDX_HEADERS)
    side = FASHION_SIDE // pool
    pooled = pixels.reshape(-1, side, pool, side, pool).mean(axis=(2, 4))
    pooled /= 255
    return pooled.reshape(len(labels), -1), labels


def run(args: argparse.Namespace) -> None:
    """Print a table for each loss; `--cases` takes their titles, and `--fashion` adds that set."""
    everything = []
    for title, group in GROUPS.items():
        rows = list(_rows(args, title, group))
        print_table(f"{group.estimator}, {title}", rows, summary(rows).capitalize())
        everything += rows
    if everything:
        print(f"All together, {summary(everything)}\n")
    if args.fashion is not None:
        progress("Fashion-MNIST")
        X, y = data.sample(*fashion(args.fashion), QUICK_ROWS if args.quick else None)
        row = _row(args, "Fashion-MNIST", Group("LinearSVC", {"C": 0.1}, ""), X, y, FASHION_CAP)
        print_table("LinearSVC(C=0.1)", [row], f"X takes {mebibytes(X.nbytes)}.")
