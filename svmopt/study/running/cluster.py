"""Spread errands over a Dask cluster. Each Dask worker runs them in a killable child of its own."""

import contextlib
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import CancelledError
from typing import Any

from svmopt.errors import InputError, SvmoptError
from svmopt.study.processes.payload import Blobs
from svmopt.study.processes.timing import Worker
from svmopt.study.running.errands import Errand, Result

_IDLE_SECONDS = 10.0  # after which a child, and the data that it holds, is let go
_FRUITLESS_ROUNDS = 3  # in a row; one or two may be a worker's bad luck


class _SharedWorker:
    """This process's one child. Timed runs take turns at it, so they never share its cores."""

    def __init__(self) -> None:
        self.turn = threading.Lock()
        self.worker = Worker()
        self.idle: threading.Timer | None = None

    def run(self, errand: Errand[Result]) -> Result:
        limits = errand.limits.threads, errand.limits.memory
        with self.turn:
            if self.idle is not None:
                self.idle.cancel()
            if (self.worker.threads, self.worker.memory) != limits:
                self.worker.close()
                self.worker = Worker(*limits)
            try:
                return errand.run(self.worker)
            finally:
                self.idle = threading.Timer(_IDLE_SECONDS, self.release)
                self.idle.daemon = True
                self.idle.start()

    def release(self) -> None:
        with self.turn:
            if self.idle is threading.current_thread():
                self.worker.close()


_shared = _SharedWorker()


def _run(errand: Errand[Result], blobs: Blobs) -> Result:
    return _shared.run(errand.filled(blobs))


class Cluster:
    """Errands on a client's workers. Dask retries those of a worker that dies; we resend data."""

    parallel = True

    def __init__(self, client: Any, threads: int) -> None:
        """Refuse what is no Dask client, and runs that would spill onto another worker's cores."""
        if not hasattr(client, "scatter"):
            raise InputError(f"client must be a dask.distributed.Client, not {client!r}")
        if threads > (fewest := min(client.nthreads().values(), default=threads)):
            raise InputError(f"threads is {threads}, but a worker of the cluster has only {fewest}")
        self._client = client
        self._sent: dict[str, Any] = {}  # a future for each array, by its digest

    def close(self) -> None:
        self._sent = {}

    def each(self, errands: Sequence[Errand[Result]]) -> Generator[tuple[int, Result], None, None]:
        waiting = dict(enumerate(errands))
        fruitless = 0
        while waiting:
            if fruitless == _FRUITLESS_ROUNDS:
                left = len(waiting)
                raise SvmoptError(f"the cluster keeps losing its work; {left} runs are left")
            fruitless += 1
            with contextlib.closing(self._round(dict(waiting))) as results:
                for position, result in results:
                    del waiting[position]
                    fruitless = 0
                    yield position, result
            if waiting:
                self._sent = {}

    def _round(
        self, errands: dict[int, Errand[Result]]
    ) -> Generator[tuple[int, Result], None, None]:
        """The results of those errands whose data is not lost on the way."""
        from distributed import KilledWorker, as_completed

        client = self._client
        try:
            futures = self._submit(errands)
        except (OSError, CancelledError):  # a worker died while the data was on its way
            return
        try:
            for future in as_completed(futures, loop=client.loop):  # type: ignore[no-untyped-call]
                position = futures[future]
                try:
                    result = future.result()
                except CancelledError:  # the only copy of its data was on a worker that died
                    continue
                except KilledWorker:
                    result = errands[position].lost("each Dask worker that took this run died")
                yield position, result
        finally:
            client.cancel(list(futures))

    def _submit(self, errands: dict[int, Errand[Result]]) -> dict[Any, int]:
        """Send each array once, however many errands share it, and then those without them."""
        client = self._client
        blobs = {name: blob for errand in errands.values() for name, blob in errand.blobs.items()}
        new = {name: blob for name, blob in blobs.items() if name not in self._sent}
        client.wait_for_workers(1)
        scattered = client.scatter(list(new.values()), hash=False) if new else []
        self._sent |= dict(zip(new, scattered, strict=True))
        futures = {}
        for position, errand in errands.items():
            needs = {name: self._sent[name] for name in errand.blobs}
            futures[client.submit(_run, errand.bare(), needs, pure=False)] = position
        return futures
