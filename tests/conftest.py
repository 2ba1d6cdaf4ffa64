"""Hypothesis runs seeded and quick, unless SVMOPT_EXAMPLES asks for a long random run."""

import importlib
import os
import pkgutil

import pytest
from hypothesis import HealthCheck, Phase, settings

from svmopt.training import jobs

# Hypothesis draws constants from whichever local modules are loaded. Load them all, so that its
# examples do not depend on the tests that ran before.
for _package in map(importlib.import_module, ("svmopt", "benchmarks")):
    for _module in pkgutil.walk_packages(_package.__path__, f"{_package.__name__}."):
        if _module.name != "svmopt.__main__":
            importlib.import_module(_module.name)

_examples = int(os.environ.get("SVMOPT_EXAMPLES", "0"))
settings.register_profile(
    "svmopt",
    max_examples=_examples or 40,
    derandomize=not _examples,
    database=None,
    deadline=None,
    print_blob=True,
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
)
# For planted faults, any failing example will do.
settings.register_profile(
    "unshrunk", settings.get_profile("svmopt"), phases=[Phase.explicit, Phase.generate]
)
settings.load_profile("svmopt")


@pytest.fixture
def solves(monkeypatch):
    """The problems that reach `solve`."""
    seen, solve = [], jobs.solve

    def counted(problem, *arguments, **options):
        seen.append(problem)
        return solve(problem, *arguments, **options)

    monkeypatch.setattr(jobs, "solve", counted)
    return seen
