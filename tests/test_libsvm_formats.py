"""LIBSVM's kernel files, test files and ties, held against LIBSVM itself."""

import re
from pathlib import Path

import numpy as np
import pytest
from libsvm import svmutil
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.model_selection import LeaveOneOut, cross_val_predict

import svmopt
from svmopt import InputError, read_data
from tests import commands
from tests.commands import numbers

run = commands.run

rng = np.random.default_rng(5)
Y = np.tile([1, -1], 12)
X = rng.normal(0.6 * Y[:, None], 1, (24, 3))
X[-1] = -9  # no support vector, so a LIBSVM model is narrower than its kernel
NEW = rng.normal(0, 1.5, (7, 3))
K, NEW_K = X @ X.T, NEW @ X.T


def write_kernel(name, labels, serials, values):
    lines = (
        f"{label} 0:{serial} " + " ".join(f"{j}:{value!r}" for j, value in enumerate(row, 1))
        for label, serial, row in zip(labels, serials, values.tolist(), strict=True)
    )
    Path(name).write_text("\n".join(lines) + "\n")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_kernel("train", Y, range(1, 25), K)
    write_kernel("test", "?" * 7, "?" * 7, NEW_K)


ROWS = {"all": np.arange(24), "shuffled": rng.permutation(24), "some": np.arange(23, 5, -1)}


@pytest.mark.parametrize("format", ["svmopt", "libsvm"])
@pytest.mark.parametrize("rows", ROWS.values(), ids=ROWS)
def test_a_kernel_file_trains_and_predicts(run, rows, format):
    write_kernel("train", Y[rows], rows + 1, K[rows])
    run(f"train train model --kernel precomputed --tol 1e-10 --format {format}")
    peer = svm.SVC(kernel="linear", tol=1e-9).fit(X[rows], Y[rows])
    np.savetxt("test.csv", NEW_K, delimiter=",")
    for name in ("test", "test.csv"):
        out, err = run(f"predict model {name} --scores")
        assert_allclose(numbers(out), peer.decision_function(NEW), atol=1e-4)
        assert err == ""
    right = np.sum(peer.predict(X[rows]) == Y[rows])
    assert f"({right}/{len(rows)})" in run("predict model train")[1]

    (square, y), (new, nothing) = read_data(["train", "test"], precomputed=True)
    assert (y.tolist(), nothing) == (Y[rows].tolist(), None)
    assert_array_equal(square, K[np.ix_(rows, rows)])
    assert_array_equal(new, NEW_K[:, rows])


def test_libsvms_own_model_of_a_kernel_file(run):
    labels, rows = svmutil.svm_read_problem("train")
    model = svmutil.svm_train(svmutil.svm_problem(labels, rows, isKernel=True), "-q -t 4")
    svmutil.svm_save_model("model", model)
    expected = svmutil.svm_predict(labels, rows, model, "-q")[2]
    assert_allclose(numbers(run("predict model train --scores")[0]), np.ravel(expected), atol=1e-9)


@pytest.mark.parametrize("task", ["classification", "nu_classification"])
def test_cross_validation_on_a_kernel_file(run, task):
    summary, _ = run(f"train train model --kernel precomputed --cv 24 --task {task}")
    peer = (svm.SVC if task == "classification" else svm.NuSVC)(kernel="linear", tol=1e-9)
    share = np.mean(cross_val_predict(peer, X, Y, cv=LeaveOneOut()) == Y)
    assert f"accuracy {100 * share:.6g}%" in summary


def test_a_table_of_kernel_values_trains(run):
    np.savetxt("train.csv", np.c_[K, Y], delimiter=",")
    objectives = {
        re.search(r"objective \S+", run(f"train {name} model --kernel precomputed")[0])[0]
        for name in ("train", "train.csv")
    }
    assert len(objectives) == 1


def test_kernel_values_and_features_are_not_taken_for_each_other(run):
    Path("features").write_text("1 1:1 2:3\n-1 1:-1 2:2\n")
    Path("features0").write_text("1 0:1 1:2 2:3\n-1 0:2 1:-1 2:2\n")
    np.savetxt("square.csv", K, delimiter=",")
    write_kernel("narrow", Y, range(24), K[:, :20])
    run("train train kernel --kernel precomputed")
    run("train features0 linear")
    for command, cause in [
        ("train train model", "--kernel precomputed"),
        ("predict linear train", "--kernel precomputed"),
        ("predict linear test", "precomputed kernel"),
        ("predict kernel features", "must have 0:serial"),
        ("predict kernel narrow", "has 20 kernel values in a row, but the model takes 24"),
        ("train narrow model --kernel precomputed", "row 1: .* serial number, from 1 to 20"),
        ("train square.csv model --kernel precomputed", "24 rows of 23 kernel values"),
        ("train train model --kernel precomputed --scale", "--scale is for features"),
        ("train train model --kernel precomputed --gamma 1", "--gamma has no effect"),
    ]:
        assert re.search(cause, run(command, fails=True)[1]), command
    with pytest.raises(InputError, match="precomputed=True"):
        read_data("train")
    assert read_data("train", zero_based=True)[0].shape == (24, 25)


def read_texts(*texts, **options):
    names = [f"file{k}" for k in range(len(texts))]
    for name, text in zip(names, texts, strict=True):
        Path(name).write_text(text)
    sets = read_data(names, **options)
    return [
        (getattr(X, "toarray", X.copy)().tolist(), y if y is None else y.tolist()) for X, y in sets
    ]


def test_files_read_together_have_one_first_index_and_one_width():
    zero, other = "1 0:4 1:5\n", "-1 2:6\n"
    both = [([[4, 5, 0]], [1]), ([[0, 0, 6]], [-1])]
    assert read_texts(zero, other) == both
    assert read_texts(other, zero) == both[::-1]
    assert read_texts("1 1:4 3:5\n", other) == [([[4, 0, 5]], [1]), ([[0, 6, 0]], [-1])]
    assert read_texts(zero, other, n_features=2) == [([[4, 5]], [1]), ([[0, 0]], [-1])]
    assert read_texts(zero, "1\n-1\n")[1] == ([[0, 0], [0, 0]], [1, -1])


def test_tables_read_together_have_the_same_columns_and_kind_of_label():
    train = "id,a,kind,b\nr,1,01,2\ns,3,1,4\n"
    sets = read_texts(train, "b,kind,a\n6,1,5\n", "B,A\n8,7\n", target="kind", ignore="id")
    assert sets == [([[1, 2], [3, 4]], ["01", "1"]), ([[5, 6]], ["1"]), ([[7, 8]], None)]
    bare = read_texts("7,1,0,2\n8,3,1,4\n", "9,5,1,6\n", target=2, ignore=[0])
    assert bare[1] == ([[5, 6]], [1])


def test_a_lone_file_that_could_count_from_either_index_warns():
    Path("lone").write_text("1 2:5\n")
    with pytest.warns(svmopt.SvmoptWarning, match="zero_based"):
        assert read_data("lone", n_features=3)[0].toarray().tolist() == [[0, 5, 0]]
    assert read_data("lone", n_features=2)[0].toarray().tolist() == [[0, 5]]
    assert read_data("lone", n_features=3, zero_based=True)[0].toarray().tolist() == [[0, 0, 5]]


@pytest.mark.parametrize("word", ["?", "NA", "nan", "-", "unknown"])
def test_a_placeholder_for_the_label(run, word):
    known, unknown = "1 1:2\n-1 1:-2\n", f"{word} 1:3\n{word} 1:-3\n{word}\n"
    _, blank, mixed = read_texts(known, unknown, known + unknown)
    assert blank == ([[3], [-3], [0]], None)
    assert_array_equal(mixed[1], [1, -1, np.nan, np.nan, np.nan])
    run("train file0 model")
    assert run("predict model file1") == ("1\n-1\n1\n", "")
    assert run("predict model file2")[1] == "accuracy 100% (2/2)\n"
    assert "has no labels" in run("train file1 model", fails=True)[1]
    assert f"line 3: {word!r} is not a number" in run("train file2 model", fails=True)[1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("cat 1:1\ndog 1:2\n", "line 2: 'dog' is not a number"),
        ("Results\n1 1:1\n", "line 1: 'Results'"),
        ("1 1:1\n1x 1:2\n", "line 2: '1x'"),
        ("? 1:1\n? 1:?\n", r"line 2: '1:\?'"),
    ],
)
def test_what_is_no_placeholder(text, cause):
    with pytest.raises(InputError, match=cause):
        read_texts("1 1:2\n-1 1:-2\n", text)


TIED = {
    "1 before -1": "c_svc\nnr_class 2\nrho 0\nlabel 1 -1\nnr_sv 1 0\nSV\n1 1:1\n",
    "0 before 1": "c_svc\nnr_class 2\nrho 0\nlabel 0 1\nnr_sv 1 0\nSV\n1 1:1\n",
    "one class": "one_class\nnr_class 2\nrho 0\nSV\n1 1:1\n",
    "three classes": "c_svc\nnr_class 3\nrho 0 0 0\nlabel 5 9 2\nnr_sv 1 0 0\nSV\n1 1 1:1\n",
}


@pytest.mark.parametrize("case", TIED)
def test_ties_fall_as_in_libsvm(run, case):
    kind, rest = TIED[case].split("\n", 1)
    Path("model").write_text(f"svm_type {kind}\nkernel_type linear\ntotal_sv 1\n{rest}")
    rows = [[0.0], [1.0], [-1.0]]

    def theirs(name):
        return svmutil.svm_predict([0] * 3, rows, svmutil.svm_load_model(name), "-q")[0]

    svmopt.save(svmopt.load("model"), "ours")
    svmopt.save(svmopt.load("ours"), "back", format="libsvm")
    Path("rows").write_text("1:0\n1:1\n1:-1\n")
    assert theirs("back") == theirs("model")
    for name in ("model", "ours", "back"):
        assert svmopt.load(name).predict(rows).tolist() == theirs("model")
        assert numbers(run(f"predict {name} rows")[0]).tolist() == theirs("model")
