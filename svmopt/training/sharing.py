"""Kernel values that the pairs and folds of one fit have in common."""

from dataclasses import replace

import numpy as np

from svmopt.arrays.checks import Index
from svmopt.kernels.by_class import ByClass
from svmopt.kernels.engines import Tiled
from svmopt.kernels.storing import Demand, is_dear, mostly_support, worth_storing
from svmopt.problems.training_set import TrainingSet
from svmopt.training.parameters import Parameters

_READ_SHARE = 0.6  # of K, that the pairs of one fold read between them
_CALLS_A_PAIR = 4  # in which the batch asks for a pair's columns
_LARGE_CLASS = 250  # rows on average; smaller pairs are left to the batch


def shared(
    data: TrainingSet, parameters: Parameters, codes: Index, k: int, folds: int = 1, paths: int = 1
) -> TrainingSet:
    """`data`, with its kernel matrix stored for all pairs and folds if that fits and pays."""
    gram = data.gram
    if folds * paths * (k - 1) < 2:  # each row is in one solve, which chooses for itself
        return data
    if gram.linear and not parameters.batches(data, k):  # the other linear solvers read X, not K
        return data
    if parameters.solver.native and not callable(parameters.kernel):
        pairs = k * (k - 1) // 2
        demand = Demand(gram.n, folds * _READ_SHARE * gram.n**2, folds * pairs * _CALLS_A_PAIR)
    else:
        demand = Demand.whole(gram.n)
    if not worth_storing(demand, gram.cost, parameters.memory):
        return _with_own_blocks(data, parameters, data.pick(codes), k)
    if k > 2:  # in class order, a pair's values lie together
        data = data.take(data.pick(codes).argsort(kind="stable"))
    return data.stored()


def _with_own_blocks(
    data: TrainingSet, parameters: Parameters, codes: Index, k: int
) -> TrainingSet:
    """Where each pair will need nearly all its values, store those within each class."""
    gram = data.gram
    if k <= 2 or gram.n < _LARGE_CLASS * k or not is_dear(gram) or type(gram.engine) is not Tiled:
        return data
    sizes = np.bincount(codes)
    own = Demand.whole(
        int(np.linalg.norm(sizes)), copies=2
    )  # as many values, and room for a pair's
    if not (worth_storing(own, gram.cost, parameters.memory) and mostly_support(gram)):
        return data
    return replace(data, gram=replace(gram, engine=ByClass.of(gram.engine, codes)))
