"""Regression, one-class and polynomial races, by the rules of the linear and RBF ones."""

import argparse

from benchmarks import data
from benchmarks.cases import Case, from_files, model
from benchmarks.speed import run_races

LINEAR = model("regression", C=1, epsilon=0.1)
RBF = model("regression", kernel="rbf", C=1, epsilon=0.1)
ONE_CLASS = model("one_class", kernel="rbf", nu=0.1)
POLY = model(kernel="poly", degree=3, coef0=1, C=1)

REGRESSIONS = [(name, each) for each in (LINEAR, RBF) for name in ("abalone", "cpusmall", "cadata")]
OTHERS = [(name, each) for each in (ONE_CLASS, POLY) for name in ("phishing", "usps_zip")]
BUILT_IN = [
    Case("diabetes", lambda: data.bundled("diabetes"), LINEAR, scale=True),
    Case("surface", lambda: data.surface(10_000, 8), LINEAR),
    Case("surface", lambda: data.surface(5_000, 8), RBF),
    Case("clusters", lambda: data.clusters(10_000, 10), ONE_CLASS),
    Case("digits", lambda: data.bundled("digits"), POLY),
]


def run(args: argparse.Namespace) -> None:
    """A regression's features and target are standardised, so that one C and ε suit all sets."""
    standard = from_files(args, REGRESSIONS, scale=True) + from_files(args, OTHERS)
    run_races(args, standard + BUILT_IN)
