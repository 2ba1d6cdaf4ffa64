"""One session a job. `nox` alone runs lint, types and tests."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import nox

nox.options.sessions = ["lint", "types", "tests"]
nox.options.default_venv_backend = "uv|virtualenv"

PROJECT = nox.project.load_toml("pyproject.toml")
PYTEST = "pytest", "-n", "auto", "--maxprocesses", "4", "--dist", "worksteal"
SKLEARN = "scikit-learn==1.9.*"  # the release whose tests tests/sklearn_suite.py names


def install(session: nox.Session, *groups: str, pins: Sequence[str] = ()) -> None:
    """Install svmopt with all its extras, and these dependency groups."""
    extras = ",".join(PROJECT["project"]["optional-dependencies"])
    session.install("-e", f".[{extras}]", *pins, *nox.project.dependency_groups(PROJECT, *groups))


@nox.session
def lint(session: nox.Session) -> None:
    """Style, and the rule that imports run down the floors."""
    session.install(*nox.project.dependency_groups(PROJECT, "lint"))
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("lint-imports")


@nox.session
def types(session: nox.Session) -> None:
    """Strict mypy on the source."""
    install(session, "types")
    session.run("mypy")


@nox.session
def tests(session: nox.Session) -> None:
    """Every test, with the properties seeded and short."""
    install(session, "test")
    session.run(*PYTEST, *session.posargs)


@nox.session(python=PROJECT["project"]["requires-python"].removeprefix(">="))
def oldest(session: nox.Session) -> None:
    """Every test, on the oldest Python and with each dependency at its lower bound."""
    extras = PROJECT["project"]["optional-dependencies"].values()
    tools = nox.project.dependency_groups(PROJECT, "test")
    required = itertools.chain(PROJECT["project"]["dependencies"], *extras, tools)
    install(session, "test", pins=[each.replace(">=", "==", 1) for each in required])
    # One of scikit-learn 1.7's estimator checks has too few rows for five folds.
    quiet = ["-W", "ignore:The least populated class"]
    # Its LIBLINEAR also warns after Crammer and Singer's solver has converged.
    quiet += ["-W", "ignore:Liblinear failed to converge"]
    session.run(*PYTEST, *quiet, *session.posargs)


@nox.session
def sklearn(session: nox.Session) -> None:
    """scikit-learn's own SVM tests, with svmopt's estimators in their place."""
    install(session, "test", pins=[SKLEARN])
    plugin = "-p", "tests.sklearn_suite", "-o", "filterwarnings="
    session.run("python", "-m", *PYTEST, *plugin, "--pyargs", "sklearn.svm.tests", *session.posargs)


@nox.session
def properties(session: nox.Session) -> None:
    """A long random run. `-- N` sets the examples for each property, 500 by default."""
    install(session, "test")
    examples = {"SVMOPT_EXAMPLES": session.posargs[0] if session.posargs else "500"}
    session.run("pytest", "-n", "auto", "-m", "hypothesis", *session.posargs[1:], env=examples)


@nox.session
def mutants(session: nox.Session) -> None:
    """Plant each fault of tests/mutants.py in a copy of the source, and see the tests catch it."""
    install(session, "test")
    session.run("python", "-m", "tests.mutants", *session.posargs)


@nox.session
def bench(session: nox.Session) -> None:
    """A benchmark suite, such as `nox -s bench -- linear --data DIR`, or a STUDY.toml."""
    install(session)
    for peer in nox.project.dependency_groups(PROJECT, "bench"):
        session.install(peer, success_codes=[0, 1])  # the suites report a peer that is missing
    # A forced BLAS kernel would slow every contender by a different amount.
    plain = {"OPENBLAS_CORETYPE": None, "OPENBLAS_L2_SIZE": None}
    checkout = {"PYTHONPATH": str(Path.cwd())}
    if session.posargs and session.posargs[0].lower().endswith(".toml"):
        session.chdir(session.invoked_from)  # which the paths to a study's files are from
    session.run("python", "-m", "benchmarks", *session.posargs, env=plain | checkout)
