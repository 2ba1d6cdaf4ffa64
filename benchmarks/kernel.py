"""The RBF race."""

import argparse

from benchmarks import data
from benchmarks.cases import Case, Model, from_files, model, other_files
from benchmarks.speed import run_races

OTHER_ROWS = 5_000  # of a set that is not a standard one


def rbf(C: float, gamma: float | str = "scale") -> Model:
    """An RBF classifier."""
    return model(kernel="rbf", C=C, gamma=gamma)


STANDARD = [
    ("a9a", rbf(1, 0.05)),
    ("ijcnn1", rbf(32, 2)),
    ("w8a", rbf(10, 0.05)),
    ("usps_zip", rbf(10, 0.01)),
    ("phishing", rbf(10, 0.5)),
    ("splice", rbf(10, 0.01)),
]
BUILT_IN = [
    Case("breast_cancer", lambda: data.bundled("breast_cancer"), rbf(10)),
    Case("digits", lambda: data.bundled("digits"), rbf(10)),
    Case("clusters", lambda: data.clusters(10_000, 10), rbf(10)),
    Case("gaussians", lambda: data.gaussians(10_000, 50), rbf(1)),
]


def run(args: argparse.Namespace) -> None:
    """Race the standard sets, the built-in ones, and a sample of any other in the folder."""
    others = other_files(args, STANDARD, rbf(10), rows=OTHER_ROWS)
    run_races(args, [*from_files(args, STANDARD), *BUILT_IN, *others])
