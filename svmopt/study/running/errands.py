"""What a study asks of a worker, and the worker on this machine. `cluster` has the other kind."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Generic, Protocol, Self, TypeVar

from svmopt.study.measuring.referee import Rules
from svmopt.study.processes.payload import Blobs, Payload
from svmopt.study.processes.timing import Worker

Result = TypeVar("Result")

# A run that obeys its limit must still end its step, and be certified, before it is killed.
_GRACE_FACTOR = 1.25
_GRACE_SECONDS = 2.0


def kill_after(time_limit: float) -> float:
    """The seconds after which a call that has this limit is taken to hang."""
    return _GRACE_FACTOR * time_limit + _GRACE_SECONDS


@dataclass(frozen=True, eq=False)
class Errand(Generic[Result]):
    """Work on one problem. The user's code is only in its payloads, which only a worker opens."""

    problem: Payload
    rules: Payload
    limits: Rules  # the rules without their metrics

    def run(self, worker: Worker) -> Result:
        """Do it. Nothing that a backend does raises here."""
        raise NotImplementedError

    def lost(self, why: str) -> Result:
        """The result, if it cannot be done."""
        raise NotImplementedError

    @property
    def blobs(self) -> Blobs:
        """Its large arrays."""
        return {name: blob for part in self._payloads.values() for name, blob in part.blobs.items()}

    def bare(self) -> Self:
        """The errand without them."""
        parts: dict[str, Any] = {name: part.bare() for name, part in self._payloads.items()}
        return replace(self, **parts)

    def filled(self, blobs: Blobs) -> Self:
        """A bare errand with them again."""
        parts: dict[str, Any] = {name: part.filled(blobs) for name, part in self._payloads.items()}
        return replace(self, **parts)

    @property
    def _payloads(self) -> dict[str, Payload]:
        parts = {item.name: getattr(self, item.name) for item in fields(self)}
        return {name: part for name, part in parts.items() if isinstance(part, Payload)}


class Runner(Protocol):
    """Where errands are done."""

    parallel: bool

    def each(self, errands: Sequence[Errand[Result]]) -> Generator[tuple[int, Result], None, None]:
        """Each errand's position and result, as it finishes."""

    def close(self) -> None:
        """Let go of all that is held."""


class Local:
    """One errand after another, in a process that starts with the first."""

    parallel = False

    def __init__(self, rules: Rules) -> None:
        self._worker = Worker(rules.threads, rules.memory)

    def each(self, errands: Sequence[Errand[Result]]) -> Generator[tuple[int, Result], None, None]:
        for position, errand in enumerate(errands):
            yield position, errand.run(self._worker)

    def close(self) -> None:
        self._worker.close()
