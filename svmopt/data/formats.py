"""Tell the formats of data files apart, and hand each to its reader.

The readers of tables are imported when they are needed, so that LIBSVM text loads no pyarrow.
"""

import contextlib
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svmopt.arrays.checks import Array
from svmopt.data.dataset import Dataset, Query, Schema
from svmopt.data.dialect import find_layout
from svmopt.data.labels import EXACT_WHOLES
from svmopt.data.precomputed import holds_kernel, split_serials
from svmopt.data.source import blocks, decoded
from svmopt.data.svmlight import Placeholder, numbered_from, read_svmlight
from svmopt.errors import InputError

# A line that begins with a pair, or with a label and a pair. A time of day in a CSV does neither.
_LABEL = r"(?:[-+.,\d][-+.,\deE]*|[\w?*/]+)[ \t]+"
_PAIRS = re.compile(rf"^[ \t]*({_LABEL})?(qid:\d+[ \t]+)?\d+:[-+.\d?][^\s:;]*(\s|$)", re.M)
_LABELS_ALONE = re.compile(r"[-+.\d\s?]*")
_UNKNOWN_SERIAL = re.compile(rb"0:\?(?<!\S0:\?)")  # a literal first, which is searched for quickly
_HEAD_BYTES = 2**16  # that are searched for pairs; a CSV file has none, and pays for all of them
_PARQUET = b"PAR1"
_NOT_DATA = {
    b"PK\x03\x04": "a workbook, a model or another zip archive",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"svm_type ": "a LIBSVM model",
}


def holds_data(path: Path) -> bool:
    """Whether a file looks like data, by its name or its first bytes."""
    if {suffix.lower() for suffix in path.suffixes[-2:]} & {".csv", ".tsv", ".parquet"}:
        return True
    with contextlib.closing(blocks(path)) as rest, contextlib.suppress(InputError):
        head = next(rest, b"")
        if head.startswith(tuple(_NOT_DATA)):
            return False
        query = Query(header=False)
        if head.startswith(_PARQUET) or _is_svmlight(head, path, query):
            return True
        layout = find_layout(decoded(head, path), path, query)
        return layout.width > 1 and len(layout.sample) > 1
    return False


def read_files(path: Path, query: Query) -> Iterator[Dataset]:
    """The contents of one file of any format, or of each file in a folder, which is Parquet."""
    with contextlib.closing(blocks(path)) as rest:
        head = _PARQUET if path.is_dir() else next(rest, b"")
        if head.startswith(_PARQUET):
            from svmopt.data.parquet import read_parquet

            return read_parquet(path, query)
        for magic, kind in _NOT_DATA.items():
            if head.startswith(magic):
                raise InputError(f"{path} is {kind}; data must be LIBSVM text, CSV or Parquet")
        everything = itertools.chain([head], rest)
        if _is_svmlight(head, path, query):
            return iter([_read_svmlight(everything, path, query)])
        from svmopt.data.delimited import read_delimited

        return iter([read_delimited(everything, path, query)])


def _is_svmlight(head: bytes, path: Path, query: Query) -> bool:
    start = head[:_HEAD_BYTES]
    whole_lines = start.rpartition(b"\n")[0] if len(head) > _HEAD_BYTES else head
    text = decoded(whole_lines, path) or start.decode(errors="replace")
    if {".csv", ".tsv"} & {suffix.lower() for suffix in path.suffixes[-2:]}:
        pairs = _PAIRS.match(text.lstrip())  # only a file that begins with them belies its name
        return pairs is not None and "," not in text
    if query.like and query.like.first_index is not None and _LABELS_ALONE.fullmatch(text):
        return len(text.split()) == len(text.strip().splitlines())  # rows of zeros
    return ":" in text and _PAIRS.search(text) is not None


def _read_svmlight(everything: Iterator[bytes], path: Path, query: Query) -> Dataset:
    if query.target is not None or query.ignore:
        raise InputError(f"{path} is LIBSVM text, which has no columns to name")
    if query.precomputed:
        everything = (_UNKNOWN_SERIAL.sub(b"0:0", block) for block in everything)
    placeholder = Placeholder()
    X, labels = read_svmlight(everything, path, placeholder=placeholder)
    y = _labels(labels, placeholder, query.like is not None)
    if query.precomputed:
        K, serials = split_serials(X, path)
        return Dataset(K, y, Schema(K.shape[1]), serials=serials)
    if not query.zero_based and holds_kernel(X):
        raise InputError(
            f"{path} has serial numbers and kernel values, not features; use --kernel precomputed "
            "(precomputed=True in Python), or if they are features, --zero-based (zero_based=True)"
        )
    first = _first_index(int(X.indices.min(initial=1)), path, query)
    X = numbered_from(X, first)
    return Dataset(X, y, Schema(X.shape[1], first_index=first))


def _labels(labels: Array, placeholder: Placeholder, test_file: bool) -> NDArray[Any] | None:
    """Whole numbers if they all are; None if no row has a label."""
    if np.isnan(labels).all():
        return None
    if not test_file:
        placeholder.refuse()
    y = labels[:, 0]
    whole = np.abs(y).max() < EXACT_WHOLES and not (y % 1).any()
    return y.astype(np.int64) if whole else y


def _first_index(lowest: int, path: Path, query: Query) -> int:
    first = lowest
    if query.zero_based is not None:
        first = int(not query.zero_based)
    elif query.like and query.like.first_index is not None and not query.together:
        first = query.like.first_index
    if lowest < first:
        raise InputError(
            f"{path} has an index 0, but features are counted from 1; if this file counts "
            "from 0, use --zero-based (zero_based=True in Python)"
        )
    return first
