"""How far a study has come: a bar where someone watches, and always a line in the log."""

import logging
import math
import sys
from typing import Self

from tqdm import tqdm

from svmopt.study.results.table import duration
from svmopt.study.row import Row

log = logging.getLogger("svmopt.study")


def is_watched() -> bool:
    """Whether standard error is a terminal or a notebook."""
    notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return notebook or (sys.stderr is not None and sys.stderr.isatty())


class Progress:
    """Counts the rows of a study."""

    def __init__(self, total: int, done: int, criterion: str) -> None:
        self._total = total
        self._done = done
        hidden = not is_watched() or done == total
        self._bar = tqdm(total=total, initial=done, unit="run", leave=False, disable=hidden)
        log.info("runs: %d, of which %d are stored; criterion: %s", total, done, criterion)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def count(self, row: Row) -> None:
        """One more row is finished."""
        self._done += 1
        self._bar.set_postfix_str(f"{row.backend}: {row.status}", refresh=False)
        self._bar.update()
        seed = "" if row.seed is None else f"; seed {row.seed}"
        took = "" if math.isnan(row.seconds) else f", {duration(row.seconds)}"
        why = f" ({row.message})" if row.message else ""
        run = f"{row.problem}; {row.backend}; tol {row.tol:g}{seed}"
        log.info("%d/%d %s: %s%s%s", self._done, self._total, run, row.status, took, why)
