"""The driver's side of a round: two small, ordinary problems made from a summary."""

import numpy as np
import scipy.sparse as sp

from svmopt.distributed.partition import Plan
from svmopt.distributed.summary import Summary, stacked
from svmopt.problems.problem import Problem


def relaxation(summary: Summary, C: float, plan: Plan) -> Problem:
    """The gathered rows, and each cluster's mean row weighted by the cluster's size.

    A mean's multiplier, shared equally among its rows, is feasible for the whole problem and has
    the same dual value. So any dual bound of this problem is one of the whole.
    """
    clusters = summary.clusters
    gathered = summary.gathered
    X = stacked([gathered.rows, sp.diags_array(1 / clusters.counts) @ clusters.sums])
    targets = np.concatenate([gathered.targets, clusters.totals / clusters.counts])
    weights = np.concatenate([np.ones(len(gathered.codes)), clusters.counts])
    return plan.goal.problem(X, targets, C, sample_weight=weights)


def estimate(summary: Summary, C: float, plan: Plan, corrected: bool) -> Problem:
    """A problem that has the whole one's slope at the centre, and about its curvature.

    Means hide curvature, so the relaxation's solution overshoots. Here each gathered row stands
    for as many as it was drawn from, and a linear term makes up what these get wrong about the
    centre's violators. The solution is like a Newton step with a sampled Hessian: how much
    nearer it gets depends on the size of the sample, and not on the number of rows. From a
    centre that is far off, the term adds only noise, so it is left out unless `corrected`.
    """
    clusters = summary.clusters
    gathered = summary.gathered
    goal = plan.goal
    stands_for = summary.stands_for
    if not corrected and len(np.unique(gathered.targets)) > 1:
        return goal.problem(gathered.rows, gathered.targets, C, sample_weight=stands_for)

    factors = goal.factors[:, None]
    unseen = goal.violators(clusters.codes) * factors
    seen = goal.violators(gathered.codes) * factors
    invented = seen * (stands_for - 1)
    sums = unseen @ clusters.sums - invented @ gathered.rows
    counts = unseen @ clusters.counts - invented.sum(axis=1)

    # The linear term becomes a row that is scored too high and one too low. Both are padded with
    # the violators' mean, whose two losses add up to a constant while both are positive.
    violators = float((unseen @ clusters.counts).sum() + seen.sum()) or 1.0
    mean = (unseen @ clusters.sums + seen @ gathered.rows).sum(axis=0) / violators
    padding = violators + 2 * np.abs(counts).max()
    pair = (sums + padding * mean) / (counts + padding)[:, None]
    scores = pair @ plan.models[0, :-1] + plan.models[0, -1]
    mean_violation = summary.losses[0, 0] / violators
    targets = np.append(gathered.targets, goal.violated_targets(scores, mean_violation))
    weights = np.append(stands_for, (counts + padding) / goal.factors)
    return goal.problem(stacked([gathered.rows, pair]), targets, C, sample_weight=weights)
