"""The first call in a new process: with an empty compile cache, and after `svmopt compile`."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.cases import selected
from benchmarks.tables import print_table, progress, seconds

_SCRIPT = """
import sys, time, numpy as np, scipy.sparse as sp
from sklearn.datasets import dump_svmlight_file
from sklearn.model_selection import GridSearchCV
from svmopt import SVC, SVR, LinearSVC, classification, solve
X = np.random.default_rng(0).standard_normal(({rows}, 20))
real = X[:, 0] + X[:, 1] ** 2
two = real > 1
five = X[:, :5].argmax(axis=1)
text = sp.random_array(({rows}, 9000), density=0.003, format="csr", rng=0)
from svmopt.cli import main
rows, model = sys.argv[1:]
dump_svmlight_file(X, two, rows)
start = time.perf_counter()
{call}
print(time.perf_counter() - start)
"""


class _Call(NamedTuple):
    code: str
    rows: int


_CALLS = (
    _Call("SVC().fit(X, two)", 200),
    _Call("SVC().fit(X, two)", 3000),
    _Call("SVC().fit(X, five)", 200),
    _Call("SVC().fit(X, five)", 3000),
    _Call("SVC().fit(X, five).predict(X)", 200),
    _Call("SVC().fit(text, two)", 3000),
    _Call("SVR().fit(X, real)", 200),
    _Call("LinearSVC().fit(X, five)", 3000),
    _Call("LinearSVC().fit(text, five)", 3000),
    _Call("solve(classification(X, two))", 200),
    _Call("solve(classification(text, two))", 3000),
    _Call("main(['train', rows, model])", 200),
    _Call("GridSearchCV(SVC(), dict(C=[1, 10]), n_jobs=2).fit(X, five)", 200),
)


def _python(cache: Path, *words: str) -> str:
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    return subprocess.check_output([sys.executable, *words], env=environment, text=True)


def _time(call: _Call, cache: Path) -> str:
    script = _SCRIPT.format(rows=call.rows, call=call.code)
    files = (str(cache.with_name(name)) for name in ("rows", "model"))
    return seconds(float(_python(cache, "-c", script, *files).splitlines()[-1]))


def run(args: argparse.Namespace) -> None:
    """`--cases` takes a part of a call. `--quick` does nothing, since all is compiled anew."""
    calls = [call for call in _CALLS if selected(args, call.code)]
    if args.quick or not calls:
        return
    with tempfile.TemporaryDirectory() as name:
        filled = Path(name, "filled")
        progress("svmopt compile")
        start = time.perf_counter()
        _python(filled, "-m", "svmopt", "compile")
        filling = time.perf_counter() - start
        rows = []
        for number, call in enumerate(calls):
            progress(call.code)
            row = {"call": f"`{call.code}`", "rows": f"{call.rows:,}"}
            row["empty cache"] = _time(call, Path(name, str(number)))
            row["after `svmopt compile`"] = _time(call, filled)
            rows.append(row)
    note = f"Imports are not on the clock. `svmopt compile` took {seconds(filling)}."
    print_table("The first call in a new process", rows, note)
