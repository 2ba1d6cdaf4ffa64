"""Compiled code is reused only if it is whole and current. All else is a miss."""

import errno
import re
import shutil
import subprocess
import sys
from pathlib import Path

import filelock
import numba
import pytest

import svmopt
from svmopt.arrays import compile_cache
from svmopt.arrays.jit import jit
from tests.processes import ROOT, output_of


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


def test_a_cache_that_cannot_be_written_is_read_and_the_next_takes_what_it_lacks(
    folder, monkeypatch
):
    run(2)
    (filled,) = folder.iterdir()
    before = sorted(filled.iterdir())
    # Permissions do not bind root. The package's own folder is not this test's to fill.
    personal = folder / "personal"
    personal.mkdir()
    monkeypatch.setattr(compile_cache, "_is_writable", lambda place: place == personal)
    monkeypatch.setattr(compile_cache, "_candidates", lambda *_: [filled, personal])
    assert [run(2), run(5), run(5)] == [(6, True), (15, False), (15, True)]
    assert sorted(filled.iterdir()) == before


_HALFWAY = """
import numba
from tests.test_compile_cache import run

class Pause(numba.core.event.Listener):
    def on_start(self, _):
        print(flush=True)
        input()

    def on_end(self, _):
        pass

numba.core.event.register("numba:compile", Pause())
run()
"""


@pytest.fixture
def other():
    """Another process, which has begun to compile the loop of `run` and goes on after a line."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", _HALFWAY], cwd=ROOT, bufsize=0, **pipes
    ) as process:
        assert process.stdout.readline()
        yield process
        process.kill()


def test_a_process_waits_for_one_that_is_compiling_the_same_loop(other, monkeypatch):
    locked = compile_cache.Entry.locked

    def after_a_miss(entry):
        other.stdin.write(b"\n")
        return locked(entry)

    monkeypatch.setattr(compile_cache.Entry, "locked", after_a_miss)
    assert run() == (6, True)


def test_a_stopped_process_is_not_waited_for_and_a_killed_one_leaves_no_lock(
    other, folder, monkeypatch
):
    (path,) = folder.rglob("*.lock")
    lock = filelock.FileLock(path, timeout=0)
    monkeypatch.setattr(compile_cache, "_LONGEST_WAIT", 0)
    assert run() == (6, False)
    with pytest.raises(filelock.Timeout):
        lock.acquire()
    other.kill()
    other.wait()
    with lock:
        assert lock.is_locked


def test_a_loop_within_a_loop_takes_no_second_lock(folder):
    inside = jit(times(2))
    assert jit(lambda x: inside(x) + 1)(3) == 7
    assert not inside.signatures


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


_LOAD = """
import sys
from tests.test_compile_cache import run
print(run(), "numba.np.linalg" in sys.modules)
"""


def test_loading_a_loop_does_not_ready_the_compiler():
    run()
    assert output_of(_LOAD) == "(6, True) False\n"


def test_one_folder_alone_uses_the_internals_of_numba():
    internals = re.compile(r"numba\.core|cgutils|from llvmlite|@intrinsic")
    files = Path(svmopt.__file__).parent.rglob("*.py")
    users = {file.parent.name for file in files if internals.search(file.read_text("utf-8"))}
    assert users == {"numba_internals"}
