"""Machine code on disk, loaded only if it is whole and was compiled from this very source.

numba's own cache looks at a function's file alone, though loops inline code from other files.
It also trusts an index, which after a failed write can name the code of an earlier version.
Here each signature of a function has one file, which begins with a seal: a digest of the rest of
the file and of all that the code depends on. Any other content is a miss, and is written over.
A lock beside the file lets one process compile it while the others wait.
"""

import contextlib
import hashlib
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
import numba
import numpy as np

from svmopt.arrays.atomic import replacing

_PACKAGE = str(Path(__file__).parents[1])
_SEAL_BYTES = hashlib.sha256().digest_size
_NAME_DIGITS = 16  # two entries whose names clash would only take turns to miss
_LONGEST_WAIT = 30.0  # seconds; a process that takes longer over one loop has likely been stopped
_POLL = 0.01  # seconds, well under the quickest compilation


def _source_digest(folder: str) -> bytes:
    """A digest of every Python file in and below a folder."""
    digest = hashlib.sha256()
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        stem, _, suffix = entry.name.partition(".")
        if not stem.isidentifier() or stem == "__pycache__":  # such as an editor's lock file
            continue
        if suffix == "py":
            with open(entry, "rb", buffering=0) as file:  # noqa: PTH123  (pathlib takes twice as long)
                digest.update(stem.encode() + hashlib.sha256(file.read()).digest())
        elif entry.is_dir():
            digest.update(stem.encode() + _source_digest(entry.path))
    return digest.digest()


# Taken before any loop is imported, so that it describes the code that this process runs.
_SOURCE = _source_digest(_PACKAGE)
_COMPILER = sys.version, numba.__version__, llvmlite.__version__, np.__version__

announced = threading.Event()  # set once there is no more need to say that loops are compiled
failed_writes: list[OSError] = []  # for a caller whose purpose is to fill the cache


def announce() -> None:
    """Tell a person at a terminal, once, why the first call is slow."""
    if not announced.is_set() and sys.stderr is not None and sys.stderr.isatty():
        print("svmopt: compiling for this machine, once; a few seconds", file=sys.stderr)
    announced.set()


class Folders(NamedTuple):
    """Where entries are looked for, and where new ones go."""

    searched: list[Path]
    writable: Path | None  # the last of them, unless none can be written


def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def _candidates(chosen: str, personal: Path) -> list[Path]:
    name = f"svmopt-{_digits(os.fsencode(_PACKAGE))}"  # each installation has its own
    usual = [Path(_PACKAGE, "__pycache__", "compiled"), personal / name]
    return [Path(chosen, name), *usual] if chosen else usual


def folders(chosen: str, personal: Path) -> Folders:
    """The chosen folder if there is one, the package's own, and the user's, up to a writable one.

    Those before it are still read: an image's cache is often filled by another user.
    """
    candidates = _candidates(chosen, personal)
    for count, folder in enumerate(candidates, 1):
        if _is_writable(folder):
            return Folders(candidates[:count], folder)
    return Folders(candidates, None)


def _digits(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_NAME_DIGITS]


class Entry(NamedTuple):
    """The file for one signature of one function."""

    function: Callable[..., Any]
    folders: Folders
    variant: bytes  # what tells apart the entries of one function that are of use side by side

    @property
    def _name(self) -> str:
        module = self.function.__module__.removeprefix("svmopt.")
        name = self.function.__code__.co_name.strip("<>")
        return f"{module}.{name}-{_digits(self.variant)}"

    def _seal(self, code: bytes) -> bytes:
        origin = self.function.__code__
        facts = _SOURCE, _COMPILER, origin.co_qualname, origin.co_firstlineno, self.variant
        digest = hashlib.sha256(repr(facts).encode())
        # The function's own file may be newer than this process, or lie outside the package.
        digest.update(Path(origin.co_filename).read_bytes())
        digest.update(code)
        return digest.digest()

    def read(self) -> bytes | None:
        """The stored code, or None unless its seal holds."""
        for folder in self.folders.searched:
            with contextlib.suppress(OSError):
                content = (folder / f"{self._name}.nbc").read_bytes()
                code = content[_SEAL_BYTES:]
                if content[:_SEAL_BYTES] == self._seal(code):
                    return code
        return None

    def write(self, code: bytes) -> None:
        """Store the code. A failure costs only the next process a compilation."""
        if self.folders.writable is None:
            return
        try:
            if _source_digest(_PACKAGE) != _SOURCE:  # the code may be a mix of two versions
                return
            with replacing(self.folders.writable / f"{self._name}.nbc") as draft:
                draft.write_bytes(self._seal(code) + code)
        except OSError as error:
            failed_writes.append(OSError(error.errno, error.strerror, str(self.folders.writable)))

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Wait for any process that is compiling this entry, and then keep the others waiting.

        The system frees the lock of a process that dies. Without the lock, work is only done twice.
        """
        from filelock import FileLock  # slow to import, and a filled cache needs no lock

        with contextlib.ExitStack() as held:
            if self.folders.writable is not None:
                lock = FileLock(self.folders.writable / f"{self._name}.lock")
                with contextlib.suppress(OSError, NotImplementedError):  # a timeout is an OSError
                    held.enter_context(lock.acquire(_LONGEST_WAIT, poll_interval=_POLL))
            yield
