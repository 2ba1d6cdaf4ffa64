"""A second opinion on any model: the textbook formulas, in plain NumPy and extended precision.

This package imports no other part of svmopt, so a fault there cannot hide here. It sees only the
data, the parameters, and what a model shows its user.

All five models are a list of constraints s·(f(x) + b) ≥ t − ξ, each with a multiplier α in
[0, cap], and the objective ½‖f‖² + Σ cap·ξ:

    model               s     t           cap    and
    classification      y     1           C·u
    nu_classification   y     ρ           u      − νWρ
    one_class           +1    0           u      + νWb
    regression          ±1    ±y − ε      C·u
    nu_regression       ±1    ±y − ε      C·u    + CνWε

A squared loss pays Σ C·u·ξ² instead. Its α has no cap, its dual has the further term
−Σ α²/(4·C·u), and at the optimum α = 2·C·u·ξ. At an infinite C, every ξ must be 0.

With an `l1_ratio` r, the penalty is r·‖w‖₁ + ½(1 − r)·‖w‖². For v = Σα·s·x, the dual then has
Σ max(|v_k| − r, 0)² / (2(1 − r)) in place of ½‖v‖²; at r = 1, it has the constraint |v_k| ≤ 1.

A `margin` takes the place of classification's t = 1, and it or ε may differ by row. A `quantile` τ
multiplies the cost by 2τ where s = 1, and by 2(1 − τ) where s = −1. constraints.py has A·w ≤ h,
and stated.py the problem of `canonical`.
"""

from svmopt.testing.oracle.report import Report
from svmopt.testing.oracle.stated import CanonicalOracle
from svmopt.testing.oracle.statement import Oracle

__all__ = ["CanonicalOracle", "Oracle", "Report"]
