"""A table of text, and its renderings. In each, a user's names stay text."""

import csv
import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from svmopt.study.store import cell

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after \\ or a rule, [ and * would begin an argument
    "*": "{*}",
}


def duration(seconds: float) -> str:
    """Three digits and a unit."""
    if math.isinf(seconds):
        return "inf"
    if seconds < 0.9995:
        return f"{1e3 * seconds:.3g} ms"
    return f"{seconds:.3g} s" if seconds < 999.5 else f"{seconds:.0f} s"


@dataclass(frozen=True)
class Column:
    """A heading, and how a number under it is shown: a format, "time", or "" for text."""

    head: str
    style: str = ""

    def show(self, value: Any) -> str:
        """The value as a reader should see it."""
        if not self.style:
            return str(value)
        if value is None or math.isnan(value):
            return "-"
        return duration(value) if self.style == "time" else format(value, self.style)


@dataclass(frozen=True)
class Table:
    """Values under columns. CSV gets the values, and the other renderings what `show` gives."""

    title: str
    columns: Sequence[Column]
    lines: Sequence[Sequence[Any]]
    note: str = ""

    def shown(self) -> list[list[str]]:
        """The headings, then each line, as text."""
        body = [[c.show(v) for c, v in zip(self.columns, line, strict=True)] for line in self.lines]
        return [[column.head for column in self.columns], *body]

    def _aligned(self, lines: list[list[str]]) -> list[list[str]]:
        widths = [max(map(len, texts)) for texts in zip(*lines, strict=True)]
        sides = [str.rjust if column.style else str.ljust for column in self.columns]
        return [
            [side(text, width) for side, text, width in zip(sides, line, widths, strict=True)]
            for line in lines
        ]

    def __str__(self) -> str:
        return "\n".join("  ".join(line).rstrip() for line in self._aligned(self.shown()))

    def to_csv(self) -> str:
        """Full precision, with times in seconds."""
        text = io.StringIO()
        lines = [[column.head for column in self.columns], *self.lines]
        csv.writer(text, lineterminator="\n").writerows(map(cell, line) for line in lines)
        return text.getvalue()

    def to_markdown(self) -> str:
        """A pipe table."""
        special = re.compile(r"[\\`*_\[\]<>|&~$@]|:(?=//)|(?<=www)\.")
        head, *body = self._aligned(
            [[special.sub(r"\\\g<0>", t) for t in ts] for ts in self.shown()]
        )
        ends = [":" if column.style else "-" for column in self.columns]
        rule = [end.rjust(max(len(text), 2), "-") for end, text in zip(ends, head, strict=True)]
        return "".join(f"| {' | '.join(line)} |\n" for line in (head, rule, *body))

    def to_latex(self) -> str:
        """A `tabular`, with the rules of the booktabs package."""
        escapes = str.maketrans(_LATEX)
        texts = self._aligned([[text.translate(escapes) for text in line] for line in self.shown()])
        head, *body = (" & ".join(line) + r" \\" for line in texts)
        sides = "".join("r" if column.style else "l" for column in self.columns)
        inside = [r"\toprule", head, r"\midrule", *body, r"\bottomrule"]
        return "\n".join([rf"\begin{{tabular}}{{{sides}}}", *inside, r"\end{tabular}", ""])
