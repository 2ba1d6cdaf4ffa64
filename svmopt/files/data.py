"""`read_data`: tell the formats apart, and hand each to its reader."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from svmopt.core.arrays import MAX_FEATURES, as_count
from svmopt.core.errors import InputError, TooLargeError
from svmopt.files.dataset import Dataset, Query, Schema
from svmopt.files.delimited import read_delimited
from svmopt.files.layout import find_layout
from svmopt.files.parquet import parquet_files, read_parquet
from svmopt.files.source import FilePath, as_path, blocks, decoded
from svmopt.files.svmlight import numbered_from, read_svmlight

# A line that begins with a pair, or with a label and a pair. A time of day in a CSV does neither.
_PAIRS = re.compile(
    r"^[ \t]*((?:[-+.,\d][-+.,\deE]*|\w+)[ \t]+)?(qid:\d+[ \t]+)?\d+:[-+.\d][^\s:;]*(\s|$)", re.M
)
_LABELS_ALONE = re.compile(r"[-+.\d\s]*")
_NOT_DATA = {
    b"PK\x03\x04": "a workbook, a model or another zip archive",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"svm_type ": "a LIBSVM model",
}


def read_data(
    path: FilePath,
    target: str | int | None = None,
    *,
    columns: Sequence[str] | None = None,
    ignore: Sequence[str | int] = (),
    n_features: int | None = None,
    zero_based: bool | None = None,
    header: bool | None = None,
    decimal: str | None = None,
) -> tuple[Any, Any]:
    """(X, y) from a LIBSVM, CSV, TSV or Parquet file. X is CSR for LIBSVM, and otherwise dense.

    In a table, `target` is the name or position of y, `ignore` lists columns to leave out, and
    `columns` names the features to take, in order. With `columns` or `n_features`, a file need have
    no target, and y is then None. `n_features` pads or cuts a LIBSVM file to a training file's
    width. `zero_based`, `header` and `decimal` ("." or ",") settle what is otherwise detected.
    """
    columns, ignore = ([names] if isinstance(names, str) else names for names in (columns, ignore))  # type: ignore[assignment]
    like = None
    if columns is not None:
        like = Schema(len(columns), [str(name) for name in columns])
    elif n_features is not None:
        like = Schema(as_count(n_features, "n_features"))
        if like.n_features > MAX_FEATURES:
            raise TooLargeError(f"n_features is past the limit of {MAX_FEATURES:,}")
    query = Query(target, list(ignore), header, decimal, zero_based, like)
    data = joined(list(read_parts(path, query)))
    if like and data.X.shape[1] != like.n_features:
        data.X.resize(data.X.shape[0], like.n_features)
    return data.X, data.y


def read_parts(path: FilePath, query: Query) -> Iterator[Dataset]:
    """The contents of a file, or of each file in a folder of Parquet files."""
    path, empty = as_path(path), True
    if query.decimal not in (None, ".", ","):
        raise InputError(f'decimal must be "." or ",", not {query.decimal!r}')
    for file in parquet_files(path) if path.is_dir() else [path]:
        data = _read_file(file, query)
        query = replace(query, like=query.like or data.schema)
        if data.X.shape[0]:
            empty = False
            yield data
    if empty:
        raise InputError(f"{path} has no rows")


def joined(parts: list[Dataset]) -> Dataset:
    """The parts of a folder as one."""
    if len(parts) == 1:
        return parts[0]
    targets = [part.y for part in parts if part.y is not None]
    if 0 < len(targets) < len(parts):
        raise InputError("only some of the folder's files have the target column")
    y = np.concatenate(targets) if targets else None
    return Dataset(np.concatenate([part.X for part in parts]), y, parts[0].schema)


def holds_data(path: Path) -> bool:
    """Whether a file looks like data, by its name or its first bytes."""
    if {suffix.lower() for suffix in path.suffixes[-2:]} & {".csv", ".tsv", ".parquet"}:
        return True
    with contextlib.closing(blocks(path)) as rest, contextlib.suppress(InputError):
        head = next(rest, b"")
        if head.startswith(tuple(_NOT_DATA)):
            return False
        query = Query(header=False)
        if head.startswith(b"PAR1") or _is_svmlight(head, path, query):
            return True
        layout = find_layout(decoded(head, path), path, query)
        return layout.width > 1 and len(layout.sample) > 1
    return False


def _read_file(path: Path, query: Query) -> Dataset:
    with contextlib.closing(blocks(path)) as rest:
        head = next(rest, b"")
        if head.startswith(b"PAR1"):
            return read_parquet(path, query)
        for magic, kind in _NOT_DATA.items():
            if head.startswith(magic):
                raise InputError(f"{path} is {kind}; data must be LIBSVM text, CSV or Parquet")
        everything = itertools.chain([head], rest)
        if _is_svmlight(head, path, query):
            return _read_svmlight(everything, path, query)
        return read_delimited(everything, path, query)


def _is_svmlight(head: bytes, path: Path, query: Query) -> bool:
    text = decoded(head[: 2**16].rpartition(b"\n")[0] if len(head) > 2**16 else head, path)
    text = text or head[: 2**16].decode(errors="replace")
    if {".csv", ".tsv"} & {suffix.lower() for suffix in path.suffixes[-2:]}:
        pairs = _PAIRS.match(text.lstrip())  # only a file that begins with them belies its name
        return pairs is not None and "," not in text
    if query.like and query.like.first_index is not None and _LABELS_ALONE.fullmatch(text):
        return len(text.split()) == len(text.strip().splitlines())  # rows of zeros
    return _PAIRS.search(text) is not None


def _read_svmlight(everything: Iterator[bytes], path: Path, query: Query) -> Dataset:
    if query.target is not None or query.ignore:
        raise InputError(f"{path} is LIBSVM text, which has no columns to name")
    X, labels = read_svmlight(everything, path)
    lowest = int(X.indices.min(initial=1))
    first = lowest if query.zero_based is None else int(not query.zero_based)
    if lowest < first:
        raise InputError(
            f"{path} has an index 0, but features are counted from 1; if this file counts "
            "from 0, use --zero-based (zero_based=True in Python)"
        )
    y = labels[:, 0] if labels.shape[1] else None
    if y is not None and np.abs(y).max(initial=0) < 2**53 and not (y % 1).any():
        y = y.astype(np.int64)
    X = numbered_from(X, first)
    return Dataset(X, y, Schema(X.shape[1], first_index=first))
