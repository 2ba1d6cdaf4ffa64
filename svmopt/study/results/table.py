"""A table of text, and its renderings. In each, a user's names stay text.

pandas lays the tables out. The escapes are made here, since it has none for spreadsheets or
Markdown, and leaves <, >, |, [ and * to LaTeX as they are.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from svmopt.study.store import cell

_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&~$@]|:(?=//)|(?<=www)\.")  # markup, and bare links
_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after \\ or a rule, [ and * would begin an argument
    "*": "{*}",
    "`": r"\textasciigrave{}",  # after ! or ? it would turn them upside down
    '"': r"\texttt{\char34}",  # the default text font has a closing quote in its place
    "†": r"$^\dagger$",
}
# pdfLaTeX stops at these in text, and solvers and their options are often named with them.
_SYMBOLS = {"≤": r"\le", "≥": r"\ge", "≈": r"\approx", "∞": r"\infty", "−": "-", "ℓ": r"\ell"} | {
    letter: "\\" + (name.title() if letter.isupper() else name)
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
    for name in [unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")]
}
_SYMBOLS |= {"ε": r"\varepsilon"} | {digit: f"_{k}" for k, digit in enumerate("₀₁₂₃₄₅₆₇₈₉")}
_ESCAPES = str.maketrans(_LATEX | {letter: f"${symbol}$" for letter, symbol in _SYMBOLS.items()})
_LIGATURE = re.compile(r"([-',])(?=\1)")  # as of -- into a dash


def _latex(text: str) -> str:
    return _LIGATURE.sub(r"\1{}", text.translate(_ESCAPES))


def _markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", text)


def duration(seconds: float) -> str:
    """Three digits and a unit."""
    if math.isinf(seconds):
        return "inf"
    if seconds < 0.9995:
        return f"{1e3 * seconds:.3g} ms"
    return f"{seconds:.3g} s" if seconds < 999.5 else f"{seconds:.0f} s"


class Entry(NamedTuple):
    """A value that a table sets apart from the others."""

    value: float  # NaN if there is only the mark to show
    mark: str = ""  # what went wrong: a word in the value's place, or a sign behind it
    best: bool = False


@dataclass(frozen=True)
class Column:
    """A heading, and how a number under it is shown: a format, "time", "bytes", or "" for text."""

    head: str
    style: str = ""

    def show(self, value: Any) -> str:
        """The value as a reader should see it."""
        if isinstance(value, Entry):
            only_mark = value.mark and math.isnan(value.value)
            return value.mark if only_mark else self.show(value.value) + value.mark
        if not self.style:
            return "-" if value is None else str(value)
        if value is None or math.isnan(value):
            return "-"
        if self.style == "bytes":
            return f"{value / 2**20:,.1f} MiB"
        return duration(value) if self.style == "time" else format(value, self.style)


@dataclass(frozen=True, repr=False)
class Table:
    """Values under columns. CSV gets the values, and the other renderings what `show` gives."""

    title: str
    columns: Sequence[Column]
    lines: Sequence[Sequence[Any]]
    note: str = ""
    footnote: str = ""  # explains its marks, and so goes wherever the table goes

    def shown(self) -> list[list[str]]:
        """The headings, then each line, as text."""
        body = [[c.show(v) for c, v in zip(self.columns, line, strict=True)] for line in self.lines]
        return [[column.head for column in self.columns], *body]

    def _marked_up(self, escape: Callable[[str], str], bold: str, italic: str) -> list[list[str]]:
        """What is shown, escaped, with the best in bold and a failure in italics."""
        head, *body = ([escape(text) for text in line] for line in self.shown())
        for texts, line in zip(body, self.lines, strict=True):
            for k, value in enumerate(line):
                if isinstance(value, Entry) and (value.best or value.mark):
                    texts[k] = (bold if value.best else italic) % texts[k]
        return [head, *body]

    def _laid_out(self, lines: list[list[str]], after: str) -> list[str]:
        """Lines with `after` behind each cell. Text is flush left, and numbers flush right."""
        frame = pd.DataFrame(lines)
        for k, column in enumerate(self.columns):
            if not column.style:
                frame[k] = frame[k].str.ljust(frame[k].str.len().max())
        text: str = (frame + after).to_string(header=False, index=False)
        return text.split("\n")

    def __str__(self) -> str:
        lines = [line.rstrip() for line in self._laid_out(self.shown(), " ")]
        return "\n".join([*lines, *filter(None, [self.footnote])])

    __repr__ = __str__

    def to_csv(self) -> str:
        """Full precision, with times in seconds."""
        heads = [cell(column.head) for column in self.columns]
        frame = pd.DataFrame([list(map(_stored, line)) for line in self.lines], columns=heads)
        return str(frame.to_csv(index=False, lineterminator="\n"))

    def to_markdown(self) -> str:
        """A pipe table."""
        head, *body = self._marked_up(_markdown, "**%s**", "*%s*")
        rule = ["--:" if column.style else "---" for column in self.columns]
        table = "".join(f"| {line}\n" for line in self._laid_out([head, rule, *body], " |"))
        return f"{table}\n{_markdown(self.footnote)}\n" if self.footnote else table

    def to_latex(self) -> str:
        """A `tabular`, with the rules of the booktabs package."""
        head, *body = self._marked_up(_latex, r"\textbf{%s}", r"\textit{%s}")
        sides = "".join("r" if column.style else "l" for column in self.columns)
        frame = pd.DataFrame(body, columns=head)
        table = str(frame.to_latex(index=False, column_format=sides, escape=False))
        if not self.footnote:
            return table
        foot = rf"\multicolumn{{{len(head)}}}{{l}}{{\footnotesize {_latex(self.footnote)}}} \\"
        return table.replace("\\end{tabular}", f"{foot}\n\\end{{tabular}}")


def _stored(value: Any) -> str:
    """A value as CSV text. A mark stays, so that no failure can be read as a plain number."""
    return cell(value.value) + value.mark if isinstance(value, Entry) else cell(value)
