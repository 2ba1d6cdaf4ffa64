"""Hypothesis strategies for SVM problems, and the contract that every backend keeps.

Needs the `testing` extra.
"""

from svmopt.testing.contract import assert_agree, assert_solves, assert_truthful, check_backend
from svmopt.testing.strategies import KERNELS, TASKS, Case, cases, wild_cases

__all__ = [
    "KERNELS",
    "TASKS",
    "Case",
    "assert_agree",
    "assert_solves",
    "assert_truthful",
    "cases",
    "check_backend",
    "wild_cases",
]
