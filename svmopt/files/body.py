"""The rows of a text table: all at once through DuckDB, or one by one to name a fault."""

import csv
import io
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from svmopt.core.arrays import Array, require_memory
from svmopt.core.errors import InputError
from svmopt.files.columns import Columns
from svmopt.files.engine import as_double, connection, literal, quoted
from svmopt.files.layout import Layout, Row, filled_width, rows
from svmopt.files.source import shown

_MOST_SPARE = 2**14  # empty cells after a row's last: the width of a spreadsheet


@dataclass(frozen=True)
class Body:
    """The rows of data, copied as plain text: DuckDB takes no bzip2, xz or mixed line ends."""

    file: Path
    layout: Layout
    columns: Columns
    has_quotes: bool
    longest: int  # no row has more bytes

    @classmethod
    def copied(cls, texts: Iterator[str], file: Path, layout: Layout, columns: Columns) -> "Body":
        """Write `texts`, which begin with the first row of data, to `file`."""
        has_quotes, longest, lines = False, 0, 0
        with file.open("wb") as copy:
            for text in texts:
                if layout.separator == " ":  # columns may be aligned with more spaces
                    text = "".join(" ".join(line.split()) + "\n" for line in io.StringIO(text))
                has_quotes, longest = (
                    has_quotes or '"' in text,
                    max(longest, copy.write(text.encode())),
                )
                lines += text.count("\n")
                require_memory(
                    2 * lines * (layout.width + 8), f"reading {columns.path}", "use fewer rows"
                )
        return cls(file, layout, columns, has_quotes, longest)

    def fetch(
        self, numeric: list[int], label: int | None, decimal: str
    ) -> tuple[list[Array], NDArray[Any] | None]:
        """The `numeric` columns, with NaN where a cell is no number, and the `label` as text."""
        wanted = [self._number(k, decimal) for k in numeric]
        wanted += [] if label is None else [f"trim(coalesce(c{label}, ''))"]
        values = self._select(wanted, numeric[0], max(map(len, self.layout.sample)))
        if values is None:
            self._refuse_uneven_rows()
            with self.file.open("rb") as lines:  # a later row may end in more empty cells
                most = max(line.count(self.layout.separator.encode()) for line in lines)
            values = self._select(wanted, numeric[0], most + 1) or self._refuse_quotes()
        typed = None if label is None else np.asarray(values.pop())
        return values, typed

    def _select(self, wanted: list[str], feature: int, cells: int) -> list[Any] | None:
        """Expressions over the rows that are not blank; None if a row does not fit the table."""
        import duckdb

        # Spare columns take what a long row has too much. Only a short row's cells are NULL.
        width = self.layout.width
        names = [f"c{k}" for k in range(min(max(cells, width + 1), width + _MOST_SPARE))]
        fits = f"c{width - 1} IS NOT NULL AND trim(concat({', '.join(names[width:])})) = ''"
        filled = f"c{feature} BETWEEN '+' AND '~'"  # spares most rows the full test
        blank = rf"regexp_full_match(concat({', '.join(names)}), '[\s\pZ]*')"
        statement = f"""
            SELECT {", ".join(f"{value} AS v{k}" for k, value in enumerate([*wanted, fits]))}
            FROM read_csv({literal(self.file)}, auto_detect = false, header = false,
                columns = {{{", ".join(f"{name}: 'VARCHAR'" for name in names)}}},
                delim = {quoted(self.layout.separator)}, quote = '"', escape = '"',
                new_line = '\\n', nullstr = chr(1), null_padding = true, hive_partitioning = false,
                parallel = {not self.has_quotes}, max_line_size = {max(self.longest, 2**21)})
            WHERE CASE WHEN {filled} THEN true ELSE NOT {blank} END"""
        try:
            with connection() as database:
                *values, fitting = database.sql(statement).fetchnumpy().values()
        except duckdb.InvalidInputException:
            return None
        return values if fitting.all() else None

    def _number(self, k: int, decimal: str) -> str:
        # Where commas are decimal, a point must fail.
        cell = f"c{k}" if decimal == "." else f"replace(replace(c{k}, '.', '?'), ',', '.')"
        if any(k < len(cells) and cells[k].isalpha() for cells in self.layout.sample):
            truths = "WHEN 'true' THEN '1' WHEN 'false' THEN '0'"
            cell = f"CASE lower(trim({cell})) {truths} ELSE {cell} END"
        return as_double(cell)

    def rows(self) -> Iterator[Row]:
        """The rows that `fetch` returns, with their lines in the user's file."""
        with self.file.open(encoding="utf-8", newline="") as lines:
            try:
                for line, cells in rows(lines, self.layout.separator):
                    yield line + self.layout.lines_before, cells
            except csv.Error:
                self._refuse_quotes()

    def cell(self, row: int, column: int) -> tuple[str, str]:
        """Where a cell is, in words, and its text."""
        line, cells = next(itertools.islice(self.rows(), row, None), None) or self._refuse_quotes()
        return self.place(line, column), cells[column]

    def place(self, line: int, column: int) -> str:
        """Where a cell is, in words."""
        return f"{self.columns.path}, line {line}, {self.columns.title(column)}"

    def _refuse_uneven_rows(self) -> None:
        width = self.layout.width
        for line, cells in self.rows():
            if len(cells) < width or filled_width(cells) > width:
                count = len(cells) if len(cells) < width else filled_width(cells)
                if "\n" in cells[-1]:
                    self._refuse_quotes()
                raise InputError(
                    f"{self.columns.path}, line {line}: the row that begins {shown(cells[0])} has "
                    f"{count} cell{'s' * (count > 1)}, but the table has {width} columns"
                )

    def _refuse_quotes(self) -> NoReturn:
        raise InputError(f"{self.columns.path} has a quotation mark that is not closed or doubled")
