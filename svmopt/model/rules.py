"""The ways from scores to predictions."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from svmopt.arrays.checks import Array
from svmopt.arrays.jit import jit


@dataclass(frozen=True, eq=False)
class Rule:
    """How a model's scores become predictions. `name` stands for it in a stored model."""

    name: ClassVar[str]
    classes: Any = None  # an array of labels; None where the prediction is a number
    tie: int | None = None  # the class that a LIBSVM file gives to a single score of 0

    def decide(self, scores: Array) -> NDArray[Any]:
        """A prediction for each row of scores."""
        raise NotImplementedError

    def by_class(self, scores: Array) -> Array:
        """A score for each class, the largest for the likeliest. A single score stays as it is."""
        return scores


class Identity(Rule):
    """The score is the prediction."""

    name = "identity"

    def decide(self, scores: Array) -> NDArray[Any]:
        return scores


class Sign(Rule):
    """A positive score means the second of two classes. So does 0, unless `tie` is 0."""

    name = "sign"

    def decide(self, scores: Array) -> NDArray[Any]:
        positive = scores > 0 if self.tie == 0 else scores >= 0
        labels: NDArray[Any] = self.classes[positive.view(np.uint8)]
        return labels


class Vote(Rule):
    """Each pair (0, 1), (0, 2), …, (k−2, k−1) votes, for its first class if its score is positive.

    A tied vote goes to the earliest class.
    """

    name = "vote"

    def decide(self, scores: Array) -> NDArray[Any]:
        votes, _ = self._count(scores)
        return np.asarray(self.classes[votes.argmax(axis=1)])

    def by_class(self, scores: Array) -> Array:
        """The votes, plus less than 1/3 that grows with the scores, as in scikit-learn."""
        votes, sums = self._count(scores)
        return np.asarray(votes + sums / (3 * (np.abs(sums) + 1)))

    def _count(self, scores: Array) -> tuple[Array, Array]:
        votes, sums = np.zeros((2, len(scores), len(self.classes)))
        _tally(np.ascontiguousarray(scores), votes, sums)
        return votes, sums


class Argmax(Rule):
    """Each class has a score, and the largest wins. A tie goes to the earliest class."""

    name = "argmax"

    def decide(self, scores: Array) -> NDArray[Any]:
        return np.asarray(self.classes[scores.argmax(axis=1)])


@jit
def _tally(scores: Array, votes: Array, sums: Array) -> None:
    """Add up each class's wins, and the scores in its favour."""
    k = votes.shape[1]
    for row in range(len(scores)):
        first = 0
        for i in range(k):
            own = scores[row, first : first + k - i - 1]  # against each later class
            their_votes = votes[row, i + 1 :]
            their_sums = sums[row, i + 1 :]
            wins = total = 0.0
            for j in range(len(own)):
                wins += own[j] > 0.0
                total += own[j]
                their_votes[j] += own[j] <= 0.0
                their_sums[j] -= own[j]
            votes[row, i] += wins
            sums[row, i] += total
            first += len(own)


RULES = {rule.name: rule for rule in (Identity, Sign, Vote, Argmax)}


def rule_of(classes: NDArray[Any] | None, tie: int | None = None) -> Rule:
    """LIBSVM's rule for these classes."""
    if classes is None:
        return Identity()
    return Sign(classes, tie) if len(classes) == 2 else Vote(classes)


def outside_and_inside() -> NDArray[Any]:
    """The two labels of a one-class model."""
    return np.array([-1, 1])
