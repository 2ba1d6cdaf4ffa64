"""Checksums of an explicit QP's blocks, by which it knows that it has been edited."""

import zlib
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from svmopt.errors import InputError

Seal: TypeAlias = dict[str, Any]

_BLOCKS = "P", "q", "G", "h", "A", "b", "lb", "ub"


def seal_of(qp: Any) -> Seal:
    """The shape and a checksum of each block."""
    return {name: _checksum(getattr(qp, name)) for name in _BLOCKS}


def check_seal(qp: Any, seal: Seal) -> None:
    """Refuse a QP whose blocks are not those that were sealed."""
    if edited := [name for name, now in seal_of(qp).items() if now != seal[name]]:
        raise InputError(
            f"this QP has been edited ({', '.join(edited)}), so it is no longer the problem that a "
            "certificate would be about; state the variant with a builder or svmopt.canonical, "
            "or judge x on the original problem with a new svmopt.to_qp(problem)"
        )


def _checksum(block: Any) -> Any:
    if block is None:
        return None
    if not sp.issparse(block):
        return np.shape(block), _crc(block, np.float64)
    # Solvers sort a matrix's entries in place, which is no edit.
    tidy = sp.csc_matrix(block, copy=True)
    tidy.sum_duplicates()
    tidy.eliminate_zeros()
    places = _crc(tidy.indices, np.int64), _crc(tidy.indptr, np.int64)
    return tidy.shape, _crc(tidy.data, np.float64), places


def _crc(values: Any, dtype: Any) -> int:
    return zlib.crc32(np.ascontiguousarray(values, dtype).data)
