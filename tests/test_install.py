"""Which solvers come with svmopt on each platform, and what a missing one says."""

import sys
import tomllib

import pytest
from packaging.requirements import Requirement

import svmopt
from tests.known import clouds
from tests.processes import ROOT

SOLVERS = {"cvxopt", "cvxpy", "osqp"}
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
REQUIRED = {each.name: each for each in map(Requirement, PROJECT["dependencies"])}


@pytest.mark.parametrize(
    ("python", "machine", "system", "expected"),
    [
        ("3.11", "x86_64", "#23-Ubuntu SMP PREEMPT_DYNAMIC", SOLVERS),
        ("3.14", "aarch64", "#1 SMP Debian 6.1.0-1", SOLVERS),
        ("3.13", "AMD64", "10.0.22631", SOLVERS),
        ("3.13", "arm64", "Darwin Kernel Version 24.1.0: RELEASE_ARM64", SOLVERS),
        ("3.13", "arm64", "Darwin Kernel Version 23.6.0: RELEASE_ARM64", {"cvxpy", "osqp"}),
        ("3.13", "ARM64", "10.0.26100", set()),
        ("3.15", "x86_64", "#1 SMP Debian 6.1.0-1", set()),
    ],
)
def test_a_solver_is_required_wherever_it_has_a_wheel(python, machine, system, expected):
    platform = {"python_version": python, "platform_machine": machine, "platform_version": system}
    assert {name for name in SOLVERS if REQUIRED[name].marker.evaluate(platform)} == expected


@pytest.mark.parametrize("backend", sorted(SOLVERS))
def test_without_its_solver_a_backend_says_what_it_needs(monkeypatch, backend):
    monkeypatch.setitem(sys.modules, backend, None)
    with pytest.raises(svmopt.UnavailableError, match=f"pip install {backend} .*wheel.*compiler"):
        svmopt.solve(svmopt.classification(*clouds()), backend)
