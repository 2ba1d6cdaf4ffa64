"""Write a study as one HTML page, or as a folder of tables and figures."""

import base64
import contextlib
import io
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path

import jinja2
import matplotlib
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from svmopt.arrays.atomic import replacing
from svmopt.errors import InputError
from svmopt.study import store
from svmopt.study.drawing import figures
from svmopt.study.results import findings, listings
from svmopt.study.results.columns import seed_count
from svmopt.study.results.table import Column, Entry, Table
from svmopt.study.row import CERTIFIED, Row

_PRINT_DPI = 300
_LINE_LETTERS = 44  # a longer cell may wrap
_FOLDED_LETTERS = 240  # a longer list of problems opens on a click


def check_page(path: Path) -> None:
    """Refuse a place for the report that will not do, which is best known before a long study."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"a report's name must end in .html, not {path}; export writes the others")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")


def check_folder(folder: Path) -> None:
    """The same for the folder of an export."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"export takes a folder, and {folder} is a file")


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[Path]:
    if store.is_study(path):
        raise InputError(f"{path} holds a study's rows, and is left as it is")
    with replacing(path) as draft:
        yield draft


def _inline(figure: Figure) -> str:
    """An SVG image as an address. Its text is left to the browser, which has more fonts."""
    image = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        # Laid out here, it is drawn once. Left to `savefig`, it would be drawn twice.
        ConstrainedLayoutEngine().execute(figure)
        figure.set_layout_engine(None)
        figure.savefig(image, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


def _cells(table: Table) -> Iterator[list[tuple[str, str]]]:
    """Each line of a table, as its cells' texts with their classes in the page's style sheet."""
    for texts, line in zip(table.shown()[1:], table.lines, strict=True):
        yield list(zip(texts, map(_kind, table.columns, line, texts), strict=True))


def _kind(column: Column, value: object, text: str) -> str:
    if isinstance(value, Entry):
        return "n best" if value.best else "n short" if value.mark else "n"
    if column.style:
        return "n"
    if column.head == "status":
        return "good" if text in CERTIFIED else "bad"
    if column.head == "problems" and len(text) > _FOLDED_LETTERS:
        return "folded"
    return "long" if len(text) > _LINE_LETTERS else ""


def write(rows: Sequence[Row], entrants: Sequence[Row], path: Path) -> None:
    """The HTML report. It opens with a profile, or for one problem with its gap against time."""
    check_page(path)
    images = defaultdict(list)
    for kind, _, subject, figure in figures.every(rows, entrants):
        images[kind].append((subject, _inline(figure)))
    shown = Counter({kind: len({subject for subject, _ in own}) for kind, own in images.items()})
    problems = len({row.problem for row in rows})
    kind = "profile" if problems > 1 else "convergence"
    subject, address = images[kind].pop(0)
    text = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    page = jinja2.Template(text, autoescape=True, trim_blocks=True, lstrip_blocks=True).render(
        findings=findings.findings(rows),
        rule=findings.rule(rows),
        opening={"kind": kind, "subject": subject, "address": address},
        tables=listings.tables(rows),
        images=images,
        shown=shown,
        problems=problems,
        backends=len({row.backend for row in rows}),
        runs=len(rows),
        seeded=seed_count(rows) > 1,
        reruns=any(row.history_source == "reruns" for row in rows),
        day=max(row.finished for row in rows)[:10],
        cells=_cells,
        count=findings.count,
    )
    with _writing(path) as draft:
        draft.write_text(page, encoding="utf-8")


def export(rows: Sequence[Row], entrants: Sequence[Row], folder: Path) -> list[Path]:
    """Every table and figure as files. No user's name becomes part of a path."""
    check_folder(folder)
    folder.mkdir(parents=True, exist_ok=True)
    written = []
    for name, table in listings.tables(rows).items():
        for suffix, render in (
            ("csv", table.to_csv),
            ("md", table.to_markdown),
            ("tex", table.to_latex),
        ):
            written.append(folder / f"{name}.{suffix}")
            with _writing(written[-1]) as draft:
                draft.write_text(render(), encoding="utf-8")
    for kind, number, _, figure in figures.every(rows, entrants):
        for suffix in ("png", "pdf"):
            written.append(folder / f"{kind}-{number}.{suffix}")
            with _writing(written[-1]) as draft:
                figure.savefig(draft, dpi=_PRINT_DPI)
    return written
