"""The pictures show the model that they are given."""

import io
import math

import numpy as np
import pytest
import scipy.sparse as sp
from matplotlib import pyplot as plt
from matplotlib.collections import PathCollection
from matplotlib.contour import ContourSet

import svmopt
from svmopt import InputError

SIX = np.array([(6, -1), (7, -1), (5, -3), (3, 4), (1, 4), (2, 3)])
LABELS = ["yes"] * 3 + ["$no"] * 3
y = np.where(np.arange(40) % 2, 1.0, -1.0)
X = np.random.default_rng(0).standard_normal((40, 2)) + 0.5 * y[:, None]


@pytest.fixture(autouse=True)
def no_windows():
    plt.switch_backend("agg")
    yield
    for number in plt.get_fignums():
        plt.figure(number).savefig(io.BytesIO(), dpi=20)
    plt.close("all")


def drawn(figure):
    """The sets of points, and the vertices of each level's line."""
    parts = figure.axes[0].collections
    dots = [np.asarray(part.get_offsets()) for part in parts if isinstance(part, PathCollection)]
    lines = [part for part in parts if isinstance(part, ContourSet) and not part.filled]
    return dots, {line.levels[0]: line.get_paths()[0].vertices for line in lines}


def test_the_boundary_margins_and_rings_of_the_six_points():
    solution = svmopt.solve(svmopt.classification(SIX, LABELS, math.inf))
    figure = svmopt.plot_boundary(solution, sp.csr_array(SIX), LABELS)
    (negative, positive, rings), lines = drawn(figure)
    np.testing.assert_array_equal(np.vstack([positive, negative]), SIX)
    assert rings.tolist() == [[6, -1], [2, 3]]
    assert list(lines) == [-1, 0, 1]
    for level, vertices in lines.items():
        np.testing.assert_allclose(vertices @ [0.25, -0.25] - 0.75, level, atol=1e-9)
    names = [text.get_text() for text in figure.axes[0].get_legend().get_texts()]
    assert names == ["$no", "yes", "support vectors (2)"]


@pytest.mark.parametrize("kernel", ["rbf", "poly", "sigmoid", lambda A, B: (A @ B.T + 1) ** 2])
def test_lines_lie_on_their_levels_for_any_kernel(kernel):
    solution = svmopt.solve(svmopt.classification(X, y, kernel=kernel))
    dots, lines = drawn(svmopt.plot_boundary(solution, X, y))
    np.testing.assert_array_equal(dots[2], X[solution.support])
    assert 0 in lines
    for level, vertices in lines.items():
        np.testing.assert_allclose(solution.decision_function(vertices), level, atol=1e-2)


def test_one_class_has_no_margins_and_regression_is_a_map():
    enclosing = svmopt.solve(svmopt.one_class(X, 0.9, kernel="rbf"))
    assert list(drawn(svmopt.plot_boundary(enclosing, X))[1]) == [0]
    fitted = svmopt.solve(svmopt.regression(X, X[:, 0]))
    [image] = svmopt.plot_boundary(fitted, X, X[:, 0]).axes[0].images
    left, _, _, top = image.get_extent()
    assert image.get_array()[-1, 0] == pytest.approx(fitted.predict([[left, top]])[0])


def test_a_pdf_embeds_truetype():
    solution = svmopt.solve(svmopt.classification(X, y))
    svmopt.plot_boundary(solution, X, y).savefig(file := io.BytesIO(), format="pdf")
    assert b"/CIDFontType2" in file.getvalue()


def test_other_rows_than_the_training_rows_get_no_rings():
    solution = svmopt.solve(svmopt.classification(X, y))
    assert not len(drawn(svmopt.plot_boundary(solution, X[:1], y[:1]))[0][2])


def test_what_cannot_be_drawn_is_refused():
    solution = svmopt.solve(svmopt.classification(X, y))
    by_matrix = svmopt.solve(svmopt.classification(X @ X.T, y, kernel="precomputed"))
    for arguments, cause in [
        ((solution, np.hstack([X, X]), y), "two features, but X has 4"),
        ((solution, X, y + 1), "y has the label 0"),
        ((solution, X, y[1:]), "length 39"),
        ((by_matrix, X, y), "precomputed"),
        ((X, X, y), "expected a solution"),
    ]:
        with pytest.raises(InputError, match=cause):
            svmopt.plot_boundary(*arguments)
    with pytest.raises(InputError, match="x must be"):
        svmopt.plot_history(solution, "epoch")
    assert not plt.get_fignums()


@pytest.mark.parametrize("x", ["iteration", "seconds"])
def test_a_history_shows_the_loss_its_bound_and_the_gap(x):
    solution = svmopt.solve(svmopt.classification(X, y), "subgradient", polish=False)
    loss, gap = svmopt.plot_history(solution, x).axes
    history = solution.history
    for line, values in zip(
        (*loss.lines[::2], gap.lines[0]), ("primal", "dual", "gap"), strict=True
    ):
        np.testing.assert_array_equal(line.get_xydata().T, [history[x], history[values]])
    assert gap.lines[1].get_ydata()[-1] == solution.certificate.gap


@pytest.mark.parametrize(
    ("backend", "kernel"), [("cvxopt", "linear"), ("auto", "rbf"), ("smo", "sigmoid")]
)
def test_any_solution_has_a_history_to_draw(backend, kernel):
    solution = svmopt.solve(svmopt.classification(X, y, kernel=kernel), backend)
    loss = svmopt.plot_history(solution).axes[0]
    assert loss.lines[1].get_ydata()[-1] == pytest.approx(solution.objective, rel=1e-6)
