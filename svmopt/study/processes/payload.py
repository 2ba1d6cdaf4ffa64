"""A pickled object whose large arrays are kept apart, so that each need travel only once."""

import hashlib
import pickle
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from svmopt.errors import InputError

Blobs = dict[str, NDArray[np.uint8]]  # the bytes of arrays, by their digest

_SMALL = 4096  # bytes; smaller arrays stay inside the pickle


@dataclass(frozen=True, eq=False)
class Payload:
    """`skeleton` is a pickle that takes the blobs named by `digests`, in order."""

    skeleton: bytes
    digests: tuple[str, ...]
    blobs: Blobs  # views of the original's memory

    @classmethod
    def of(cls, value: Any) -> "Payload":
        """Pack a value. Functions from a script or a notebook are packed with their code."""
        if isinstance(value, Payload):
            return value
        digests: list[str] = []
        blobs: Blobs = {}

        def inline(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes < _SMALL:
                return True
            digests.append(hashlib.sha256(buffer.raw()).hexdigest())
            blobs[digests[-1]] = np.frombuffer(buffer.raw(), np.uint8)
            return False

        try:
            skeleton = cloudpickle.dumps(value, protocol=5, buffer_callback=inline)
        except (pickle.PicklingError, TypeError, ValueError) as error:
            raise InputError(f"{value} cannot be sent to a worker process: {error}") from None
        return cls(skeleton, tuple(digests), blobs)

    def bare(self) -> "Payload":
        """This payload without its blobs, for someone who gets them another way."""
        return Payload(self.skeleton, self.digests, {})

    def filled(self, blobs: Blobs) -> "Payload":
        """A bare payload with its blobs again."""
        return Payload(self.skeleton, self.digests, {name: blobs[name] for name in self.digests})

    def open(self) -> Any:
        """A new copy of the value: what one run does to it, the next does not see."""
        return pickle.loads(self.skeleton, buffers=[self.blobs[d].copy() for d in self.digests])
