"""Users' text on a terminal, where it must stay text."""

import contextlib
import io
import sys
from collections.abc import Iterator


def one_line(text: str) -> str:
    """Text from a file, with line ends and a terminal's control codes spelled out."""
    return "".join(c if c.isprintable() or c == "\xa0" else repr(c)[1:-1] for c in text)


@contextlib.contextmanager
def escaping_output() -> Iterator[None]:
    """Have standard output spell out what its encoding lacks, as standard error does."""
    stream = sys.stdout
    if not isinstance(stream, io.TextIOWrapper):
        yield
        return
    errors = stream.errors
    stream.reconfigure(errors="backslashreplace")
    try:
        yield
    finally:
        with contextlib.suppress(OSError):  # it flushes, and the reader may have gone
            stream.reconfigure(errors=errors)
