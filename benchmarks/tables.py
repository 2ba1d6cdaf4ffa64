"""Markdown tables, and the units that they are written in."""

import math
import os
import platform
import sys
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil


def print_table(title: str, rows: Iterable[Mapping[str, Any]], note: str = "") -> None:
    """A heading, then a table whose columns are the rows' keys. No rows print nothing."""
    rows = list(rows)
    if not rows:
        return
    columns = list(dict.fromkeys(key for row in rows for key in row))
    cells = [columns, *([_cell(row.get(key, "")) for key in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    print(f"### {title}\n")
    for line in cells:
        print("| " + " | ".join(map(str.ljust, line, widths)) + " |")
    print(f"\n{note}\n" if note else "", flush=True)


def _cell(value: Any) -> str:
    text = figure(value) if isinstance(value, float) else str(value)
    return " ".join(text.split()).replace("|", r"\|")


def figure(value: float) -> str:
    """A number to about three digits."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"


def seconds(value: float) -> str:
    """A duration, in seconds or milliseconds."""
    if not math.isfinite(value):
        return "none"
    return f"{figure(value)} s" if value >= 1 else f"{figure(value * 1e3)} ms"


def mebibytes(size: float) -> str:
    """A number of bytes."""
    return f"{size / 2**20:,.0f} MiB" if size >= 2**20 else "< 1 MiB"


def outcome(timing: Any) -> str:
    """A `Timing`'s best time, or why it has none."""
    return seconds(timing.best) if timing.ok else f"{timing.status}: {timing.message}"


def shortfall_of(result: Any) -> str:
    """The status of a solution or an estimator's fits, if any fell short."""
    fits = getattr(getattr(result, "model_", None), "fits", [result])
    statuses = (getattr(fit, "status", None) for fit in fits)
    return next((str(status) for status in statuses if status and status.advice), "")


def shape(X: Any) -> str:
    """Rows by columns, and whether they are sparse."""
    return f"{X.shape[0]:,} × {X.shape[1]:,}" + " sparse" * hasattr(X, "nnz")


def progress(text: str) -> None:
    """Say what is running, apart from the tables."""
    print(f"... {text}", file=sys.stderr, flush=True)


def versions(*packages: str) -> str:
    """Each package with its version, or with "missing"."""

    def version(package: str) -> str:
        try:
            return metadata.version(package)
        except metadata.PackageNotFoundError:
            return "missing"

    return ", ".join(f"{package} {version(package)}" for package in packages)


def machine(threads: int | None) -> str:
    """The hardware and software that the figures come from."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    named = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return (
        f"{next(named, platform.processor())}, {os.cpu_count()} cores"
        f"{f' ({threads} used)' if threads else ''}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB; {platform.system()}, "
        f"Python {platform.python_version()}, "
        f"{versions('svmopt', 'numpy', 'scipy', 'numba', 'scikit-learn')}."
    )
