"""The two kinds of programme that the driver solves, and the one call that judges either."""

from typing import TypeAlias

from svmopt.qp.canonical import Canonical, Point
from svmopt.qp.joint import Joint
from svmopt.qp.joint_verdict import JointVerdict, judge_joint
from svmopt.qp.verdict import USUAL_TOL, Verdict, judge

Programme: TypeAlias = Canonical | Joint
Judged: TypeAlias = Verdict | JointVerdict


def verdict_on(qp: Programme, point: Point, tol: float = USUAL_TOL, held: bool = False) -> Judged:
    """Certify a point. `held` says that it is a user's own model, to be judged as it is."""
    if isinstance(qp, Joint):
        return judge_joint(qp, point, held)
    return judge(qp, point, tol, rounded=held and point.b is not None, as_is=held)
