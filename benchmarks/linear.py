"""The linear race, to a gap of 1e-6."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from benchmarks import data
from benchmarks.cases import HELD_OUT, Case, from_files, model, other_files
from benchmarks.linear_svc import fashion
from benchmarks.speed import run_races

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


class Cut(NamedTuple):
    """A dense part of a real set."""

    source: str
    rows: int | None = None
    classes: tuple[int, ...] = ()
    scale: bool = True


# No solver is tuned on these. If one ever is, they must be replaced.
CUTS = [
    Cut("splice.t"),
    Cut("a9a.t", 1000),
    Cut("a9a.t", 5000),
    Cut("mushrooms", 2000),
    Cut("phishing", 4000),
    Cut("w8a", 5000),
    Cut("usps_zip", classes=(3, 5), scale=False),
    Cut("usps_zip", classes=(4, 9)),
    Cut("digits", classes=(1, 8)),
    Cut("Fashion-49", classes=(0, 6)),
    Cut("Fashion-49", 1000, (5, 7), scale=False),
    Cut("Fashion-196", classes=(2, 4), scale=False),
    Cut("Fashion-196", classes=(7, 9)),
]


def _dense_part(read: Callable[[], data.Data], classes: tuple[int, ...]) -> data.Data:
    X, y = data.of_classes(*read(), classes)
    return data.densified(X), y


def held_out(args: argparse.Namespace) -> Iterator[Case]:
    """The cuts, as far as their sets are at hand."""
    sources = {name: partial(data.read, path) for name, path in data.files(args.data, True).items()}
    sources["digits"] = partial(data.bundled, "digits", scale=False)
    if args.fashion is not None:
        sources["Fashion-49"] = partial(fashion, args.fashion, "t10k", 4)
        sources["Fashion-196"] = partial(fashion, args.fashion, "t10k", 2)
    for cut in CUTS:
        if cut.source in sources:
            name = f"{cut.source} {' v '.join(map(str, cut.classes))}".rstrip()
            read = partial(_dense_part, sources[cut.source], cut.classes)
            yield Case(name, read, USUAL, HELD_OUT, cut.rows, cut.scale)


def run(args: argparse.Namespace) -> None:
    """Race the standard sets, the built-in ones, any other in the folder, and the held-out cuts."""
    others = other_files(args, STANDARD, USUAL)
    run_races(args, [*from_files(args, STANDARD), *BUILT_IN, *others, *held_out(args)])
