"""A file of rows that an editor, a spreadsheet or pandas has saved again."""

import re
from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest

import svmopt
from svmopt import Comparison, InputError
from tests.in_process import jobs  # noqa: F401

# ruff: noqa: F811

y = np.arange(20) % 2
X = np.random.default_rng(0).standard_normal((20, 3)) + y[:, None]
PROBLEM = {"café": svmopt.classification(X, y)}


@svmopt.backend
def guess(qp, seed=0):
    return qp.project(np.random.default_rng(seed).random(len(qp.q)))


@pytest.fixture
def out(tmp_path, jobs):
    study(tmp_path / "rows.csv")
    jobs.clear()
    return tmp_path / "rows.csv"


def study(out, seeds=(1, 12)):
    return svmopt.compare(PROBLEM, ["auto", guess], seeds=seeds, repeats=1, reruns=0, out=out)


def stored(out):
    return [repr(astuple(row)) for row in Comparison.load(out).rows]


def frame(out):
    """With the types that pandas gives such columns. The rest is text, to keep each digit."""
    return pd.read_csv(out, dtype=str).astype({"seed": float}).assign(polish=False)


def as_excel_does(out):
    text = re.sub(r"(?<=,)(true|false)(?=,)", lambda word: word[0].upper(), out.read_text("utf-8"))
    out.write_text(text + ",,,\n \n", "utf-8-sig", newline="\r\n")


@pytest.mark.parametrize(
    "save",
    [
        as_excel_does,
        lambda out: frame(out).to_csv(out, index=False),
        lambda out: frame(out).to_csv(out, index=False, quoting=1),
        lambda out: out.write_bytes(out.read_bytes().rstrip()),
    ],
    ids=["excel", "pandas", "all quoted", "no last line end"],
)
def test_it_is_read_and_resumed_as_it_was(out, jobs, save):
    before = stored(out)
    save(out)
    assert stored(out) == before
    study(out, seeds=[1, 12, 3])
    assert (jobs.count("run"), len(stored(out)), stored(out)[:3]) == (1, 4, before)


def test_a_last_line_that_lacks_part_of_its_key_is_dropped(out):
    before = stored(out)
    whole = out.read_bytes()
    for lost in range(2, 60):
        out.write_bytes(whole[:-lost])
        assert stored(out) == before[:-1]


@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (lambda f, out: f.to_csv(out, index=False, sep=";", decimal=","), "save it with commas"),
        (lambda f, out: f.to_csv(out), "no index"),
        (lambda f, out: f.to_csv(out, index=False, encoding="cp1252"), "save it as CSV UTF-8"),
        (lambda f, out: f.assign(notes="").to_csv(out, index=False), "column 'notes' is not"),
        (lambda f, out: f.drop(columns="tol").to_csv(out, index=False), "no column 'tol'"),
        (lambda f, out: f.assign(tol="").to_csv(out, index=False), "line 2.*has no tol"),
        (lambda f, out: f.assign(gap="#N/A").to_csv(out, index=False), "line 2.*gap is '#N/A'"),
    ],
)
def test_what_cannot_be_read_is_named_and_left_as_it_is(out, save, cause):
    save(frame(out), out)
    saved = out.read_bytes()
    with pytest.raises(InputError, match=cause):
        study(out)
    assert out.read_bytes() == saved
