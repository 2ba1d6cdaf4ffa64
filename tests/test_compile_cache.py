"""Compiled code is reused only if it is whole and current. All else is a miss."""

import errno
import re
import shutil
from pathlib import Path

import numba
import pytest

import svmopt
from svmopt.arrays import compile_cache
from svmopt.arrays.jit import jit
from tests.processes import output_of


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))  # numba reads it again when it compiles
    numba.core.config.reload_config()
    yield tmp_path
    monkeypatch.undo()
    numba.core.config.reload_config()


def times(factor):
    return lambda x: factor * x


def run(factor=2, x=3):
    """The result of a loop as a new process would get it, and whether it came from the disk."""
    loop = jit(times(factor))
    return loop(x), bool(loop.stats.cache_hits)


def test_each_signature_and_closure_has_its_own_entry():
    calls = [(2, 3), (2, 0.25), (5, 3)]
    assert [run(*call) for call in calls] == [(6, False), (0.5, False), (15, False)]
    assert [run(*call) for call in calls] == [(6, True), (0.5, True), (15, True)]


DAMAGE = {
    "emptied": lambda content: b"",
    "cut short": lambda content: content[:-1],
    "one bit": lambda content: content[:999] + bytes([content[999] ^ 1]) + content[1000:],
    "zeroed": lambda content: bytes(len(content)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_a_miss_and_is_mended(folder, damage):
    run()
    (entry,) = folder.rglob("*.nbc")
    entry.write_bytes(DAMAGE[damage](entry.read_bytes()))
    assert [run(), run()] == [(6, False), (6, True)]


def test_a_whole_entry_under_anothers_name_is_a_miss(folder):
    run(2), run(5)
    one, other = folder.rglob("*.nbc")
    shutil.copy(one, other)
    assert (run(2)[0], run(5)[0]) == (6, 15)


def test_a_new_compiler_and_then_a_full_disk_are_misses(folder, monkeypatch):
    def full(path, content):
        with path.open("wb") as file:
            file.write(content[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    run()
    monkeypatch.setattr(compile_cache, "_COMPILER", ("another",))
    with monkeypatch.context() as disk:
        disk.setattr(Path, "write_bytes", full)
        assert [run(), run()] == [(6, False), (6, False)]
    assert [run(), run()] == [(6, False), (6, True)]
    assert len(list(folder.glob("*/*.nbc"))) == 1


_CALL = "from svmopt.arrays.caller import loop; print(loop(1), bool(loop.stats.cache_hits))"
_CALLER = """
from svmopt.arrays.jit import jit
from svmopt.extra.callee import step

@jit
def loop(x):
    return step(x)
"""
_CALLEE = """
from svmopt.arrays.jit import inner

@inner
def step(x):
    return x + {}
"""


def test_an_edit_to_any_file_of_the_package_is_a_miss(folder):
    package = folder / "svmopt"
    shutil.copytree(Path(svmopt.__file__).parent, package, ignore=shutil.ignore_patterns("*.nbc"))
    callee = package / "extra" / "callee.py"
    callee.parent.mkdir()
    callee.write_text(_CALLEE.format(1))
    (package / "arrays" / "caller.py").write_text(_CALLER)
    assert output_of(_CALL, folder) == "2 False\n"
    assert output_of(_CALL, folder) == "2 True\n"
    callee.write_text(_CALLEE.format(10))
    assert output_of(_CALL, folder) == "11 False\n"


def test_nothing_is_kept_once_the_source_has_changed_under_a_process(folder, monkeypatch):
    (folder / "upgraded.py").touch()
    monkeypatch.setattr(compile_cache, "_PACKAGE", str(folder))
    assert [run(), run()] == [(6, False), (6, False)]


def test_one_folder_alone_uses_the_internals_of_numba():
    internals = re.compile(r"numba\.core|cgutils|from llvmlite|@intrinsic")
    files = Path(svmopt.__file__).parent.rglob("*.py")
    users = {file.parent.name for file in files if internals.search(file.read_text("utf-8"))}
    assert users == {"numba_internals"}
