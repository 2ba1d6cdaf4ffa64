"""Write a file so that it appears whole or not at all."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a draft path with the same suffix. If the block succeeds, the draft becomes `path`."""
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex[:12]}{target.suffix}")
    try:
        draft.touch()
        if target.exists():
            shutil.copymode(target, draft)
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        draft.replace(target)
    except OSError as error:
        if error.filename == str(draft):  # name the file that the user knows
            raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        draft.unlink(missing_ok=True)
