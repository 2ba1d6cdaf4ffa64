"""What is settled before a run begins: the caller's wishes, and where kernel values are kept."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from svmopt.arrays.deadline import Deadline
from svmopt.backends import Backend
from svmopt.backends.adapters.data_form import Data
from svmopt.kernels.cache import cached
from svmopt.qp.canonical import Canonical, Point
from svmopt.solving.history import Watcher


@dataclass(frozen=True)
class Settings:
    """What the caller asks of a solve."""

    tol: float
    deadline: Deadline = Deadline()  # noqa: RUF009  (it is frozen)
    max_iter: int | None = None
    polish: bool = True
    assist: bool = True
    start: Point | None = None
    watchers: Sequence[Watcher] = ()
    unit: float = 1.0  # what the history's objective is multiplied by
    data: Data | None = None  # for a backend that works `from_data`


def with_values_kept(qp: Canonical, backend: Backend, deadline: Deadline) -> Canonical:
    """The problem with its kernel values stored or cached, if the backend wants either."""
    gram = qp.gram
    memory = backend.caches(qp)
    # No limit can cut storing short, so a cache takes its place where that would overrun.
    late = memory and gram.n**2 / 2 * gram.cost > 1e9 * deadline.left
    if not late and backend.stores(qp):
        return replace(qp, gram=gram.stored())
    return replace(qp, gram=cached(gram, memory)) if memory else qp
