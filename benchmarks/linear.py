"""The linear race, to a gap of 1e-6."""

import argparse

from benchmarks import data
from benchmarks.cases import Case, from_files, model, other_files
from benchmarks.speed import first_calls, run_races

USUAL, LARGE_C = model(C=1), model(C=100)
STANDARD = [
    ("a9a", USUAL),
    ("a9a", LARGE_C),
    ("w8a", USUAL),
    ("ijcnn1", USUAL),
    ("skin_nonskin", USUAL),
    ("phishing", USUAL),
    ("german.numer", USUAL),
    ("usps_zip", USUAL),
    ("duke", USUAL),
    ("news20", USUAL),
    ("news20", LARGE_C),
]
BUILT_IN = [
    Case("breast_cancer", lambda: data.bundled("breast_cancer", scale=False), USUAL),
    Case("digits", lambda: data.bundled("digits"), USUAL),
    Case("tall gaussians", lambda: data.gaussians(50_000, 20), USUAL),
    Case("wide gaussians", lambda: data.gaussians(100, 5_000), USUAL),
    Case("documents", lambda: data.documents(10_000, 50_000), USUAL),
]


def run(args: argparse.Namespace) -> None:
    """Race the standard sets, the built-in ones, and any other in the folder at C = 1."""
    run_races(args, [*from_files(args, STANDARD), *BUILT_IN, *other_files(args, STANDARD, USUAL)])
    first_calls(args, USUAL)
