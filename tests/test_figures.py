"""A study's figures hold the numbers of its rows."""

import io
from dataclasses import replace

import matplotlib
import numpy as np
import pytest
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from svmopt import Comparison, InputError
from svmopt.study.row import Reading, Row
from tests.rows import row, seeded


def lines(figure, panel=0):
    """The named lines of a panel."""
    drawn = figure.axes[panel].lines
    return {line.get_label(): line for line in drawn if not line.get_label().startswith("_")}


def hollow(figure):
    return [line for line in figure.axes[0].lines if line.get_markerfacecolor() == "white"]


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def band(figure, x):
    """The lowest and the highest edge of the first band, at x."""
    corners = figure.axes[0].collections[0].get_paths()[0].vertices
    heights = corners[np.isclose(corners[:, 0], x), 1]
    return heights.min(), heights.max()


def look(line):
    return line.get_color(), line.get_marker(), str(line._unscaled_dash_pattern)


def walk(backend, *readings, status="optimal", **fields):
    """A run whose readings are (seconds, gap, accuracy), ten iterations apart."""
    history = tuple(
        Reading(10 * k, seconds, gap, gap / 2, (score,))
        for k, (seconds, gap, score) in enumerate(readings, 1)
    )
    seconds, gap, score = readings[-1]
    fields |= {"history": history, "metrics": {"accuracy": score}}
    return row("p", backend, seconds, status, gap, **fields)


WALK = Comparison([walk("a", (1, 1e-2, 0.9), (2, 1e-1, np.nan), (4, 1e-7, 0.8))])


@pytest.mark.parametrize(
    ("x", "y", "points", "scale"),
    [
        ("seconds", "gap", [[1, 1e-2], [2, 1e-2], [4, 1e-7]], "log"),
        ("iterations", "error", [[10, 5e-3], [20, 5e-3], [30, 5e-8]], "log"),
        ("seconds", "accuracy", [[1, 0.9], [4, 0.8]], "linear"),
    ],
)
def test_a_history_shows_the_best_gap_so_far_and_a_metric_as_it_was(x, y, points, scale):
    figure = WALK.plot(x, y)
    np.testing.assert_allclose(lines(figure)["a"].get_xydata(), points)
    assert figure.axes[0].get_yscale() == scale
    assert not hollow(figure)


def test_seeds_are_a_median_and_a_band():
    ends = [(2, 1e-7), (4, 1e-8), (8, 1e-9)]
    runs = [walk("a", (1, 1e-1, 0), (*end, 0), seed=seed) for seed, end in enumerate(ends)]
    figure = Comparison(runs).plot()
    # At 2 s the first has ended, the second is half way on logarithmic axes, and the last a third.
    np.testing.assert_allclose(
        lines(figure)["a"].get_xydata(), [[1, 0.1], [2, 10**-4.5], [4, 1e-7]]
    )
    np.testing.assert_allclose(band(figure, 2), [1e-7, 10 ** (-1 - 8 / 3)])
    np.testing.assert_allclose(band(figure, 8), [1e-9, 1e-7])


def test_a_history_that_fell_short_ends_hollow_and_no_backend_is_left_out():
    stuck = walk("b", (1, 0.5, 0.7), (3, 0.1, 0.9), status="time_limit", history_source="reruns")
    figure = Comparison([*WALK.rows, stuck, Row("p", "c", 1e-6, "error")]).plot(y="accuracy")
    assert [line.get_xydata().tolist() for line in hollow(figure)] == [[[3, 0.9]]]
    assert legend(figure) == ["a", "b (reruns)", "c (no result)", "fell short"]


def test_a_history_has_a_panel_for_each_problem():
    study = Comparison(replace(WALK.rows[0], problem=name) for name in "pqr")
    assert [ax.get_title() for ax in study.plot().axes] == ["p", "q", "r"]
    with pytest.raises(InputError, match=r"3 panels.*select\(problem='p'\)"):
        study.plot(ax=Figure().subplots())
    final = lines(study.plot("seconds", "accuracy", final=True))["a"].get_xydata()
    assert final[np.isfinite(final).all(axis=1)].tolist() == [[4, 0.8]] * 3


SIZES = {100: [1, 2, 4], 200: [3, None, 5], 400: [None, None, 6]}
SCALING = Comparison(
    run for n, times in SIZES.items() for run in seeded(f"{n}", "a", times, n_rows=n)
)


def test_a_scaling_curve_gives_a_wrong_answer_no_time():
    figure = SCALING.plot("n_rows", "seconds")
    [ax] = figure.axes
    line = lines(figure)["a"]
    np.testing.assert_array_equal(line.get_xydata(), [[100, 2], [200, 5], [400, np.nan]])
    assert line.get_markevery() == [True, False, False]
    assert band(figure, 100) == (1, 4)
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    figure.draw_without_rendering()
    some_seeds, most_seeds = hollow(figure)
    assert some_seeds.get_xydata().tolist() == [[200, 5]]
    [(x, y)] = most_seeds.get_transform().transform(most_seeds.get_xydata())
    assert y > ax.bbox.y1
    assert x == pytest.approx(ax.transData.transform((400, 1))[0])
    assert x < ax.bbox.x1


def test_problems_at_one_point_are_averaged_with_a_failure_at_its_limit():
    rows = [
        row("p", "a", 1.0, n_rows=10, data="one"),
        row("q", "a", 4.0, n_rows=10, data="two"),
        row("r", "a", 1.0, n_rows=20, data="one"),
        row("s", "a", 0.1, "inaccurate", n_rows=20, data="two", time_limit=9.0),
    ]
    figure = Comparison(rows).plot("n_rows", "seconds")
    np.testing.assert_allclose(lines(figure)["a"].get_ydata(), [2, 3])
    assert "mean of 2 problems" in figure.axes[0].get_ylabel()
    panels = Comparison(rows).plot("n_rows", "seconds", by="data")
    np.testing.assert_array_equal(lines(panels, 1)["a"].get_ydata(), [4, np.nan])


def member(rho, alpha):
    choices = {"rho": rho, "alpha": alpha, "form": "dual"}
    return row("p", f"admm {rho} {alpha}", rho * alpha / 100, family="admm", choices=choices)


SWEEP = Comparison([*(member(r, a) for a in (1, 2) for r in (10, 1, 100)), row("p", "newton", 0.5)])


def test_a_sweep_has_a_line_for_a_family_and_a_level_for_the_rest():
    figure = SWEEP.plot("rho", "seconds")
    assert legend(figure) == ["admm, alpha=1", "admm, alpha=2", "newton"]
    drawn = lines(figure)
    assert drawn["admm, alpha=2"].get_xydata().tolist() == [[1, 0.02], [10, 0.2], [100, 2]]
    assert list(drawn["newton"].get_ydata()) == [0.5, 0.5]
    assert figure.axes[0].get_xscale() == "log"
    part = SWEEP.select(alpha=2, rho=[1, 100]).plot("rho", "seconds")
    assert look(lines(part)["admm"]) == look(drawn["admm, alpha=2"])


def test_names_along_an_axis_and_the_tightest_tolerance():
    rows = [
        row(
            f"{gamma}", "a", seconds * (1 if tol == 1e-6 else 0.5), tol=tol, parameters={"g": gamma}
        )
        for gamma, seconds in (("scale", 1.0), (0.5, 2.0))
        for tol in (1e-3, 1e-6)
    ]
    figure = Comparison(rows).plot("g", "seconds")
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()] == ["0.5", "scale"]
    assert lines(figure)["a"].get_xydata().tolist() == [[0, 2], [1, 1]]


def test_a_drawn_profile_is_the_profile():
    counts = {("p", "a"): 30, ("p", "b"): 10, ("q", "a"): 5, ("q", "b"): 50}
    study = Comparison(row(*place, 1.0, iterations=count) for place, count in counts.items())
    ratios, shares = lines(study.plot_profile(cost="iterations"))["a"].get_data()
    assert 3 in ratios
    np.testing.assert_array_equal(shares, np.where(ratios < 3, 0.5, 1))


def test_twenty_backends_keep_styles_that_differ_without_colour():
    study = Comparison(row("p", f"b{k}", 1 / (1 + k), n_rows=9) for k in range(20))
    looks = {name: look(line) for name, line in lines(study.plot()).items()}
    assert len({style[1:] for style in looks.values()}) == 20
    part = study.select(backend=["b3", "b17", "b19"]).select(seconds=lambda t: t < 0.1)
    for figure in (part.plot(), part.plot_profile(), part.plot("n_rows", "seconds")):
        drawn = {name: look(line) for name, line in lines(figure).items()}
        assert drawn == {name: looks[name] for name in ("b17", "b19")}


def test_every_figure_draws_on_the_callers_axes():
    figure = Figure((9, 3))
    axes = figure.subplots(1, 4)
    assert WALK.plot(ax=axes[0]) is figure
    assert WALK.plot_convergence(ax=axes[1]) is figure
    assert WALK.plot_profile(ax=axes[2]) is figure
    assert SCALING.plot("n_rows", "seconds", ax=axes[3]) is figure
    assert [ax.get_legend().get_texts()[0].get_text() for ax in axes] == ["a"] * 4
    assert (len(figure.axes), figure.legends, figure.get_figheight()) == (4, [], 3)
    with pytest.raises(InputError, match="ax must be one"):
        WALK.plot(ax=axes)


def test_a_pdf_embeds_truetype_and_no_setting_is_left_changed():
    before = dict(matplotlib.rcParams.copy())
    figure = WALK.plot()
    figure.savefig(alone := io.BytesIO(), format="pdf")
    assert b"/CIDFontType2" in alone.getvalue()
    assert b"/Type3" not in alone.getvalue()
    assert dict(matplotlib.rcParams.copy()) == before


def test_a_page_of_a_longer_pdf_follows_the_callers_settings():
    def pages(save):
        with PdfPages(file := io.BytesIO(), metadata={"CreationDate": None}) as document:
            save(WALK.plot(y="accuracy"), document, format="pdf")
        return file.getvalue()

    assert pages(type(WALK.plot()).savefig) == pages(Figure.savefig)


def test_seeds_with_one_reading_each_are_drawn_at_their_median_time():
    figure = Comparison(seeded("p", "a", [1e-3, 1e-4, 1e-2])).plot()
    np.testing.assert_allclose(lines(figure)["a"].get_xydata(), [[1e-3, 1e-7]])


@pytest.mark.parametrize(("x", "y"), [("tol", "gap"), ("problem", "seconds"), ("seconds", "kkt")])
def test_an_axis_with_one_value_or_none_draws_without_warnings(x, y):
    rows = [
        row("p", "a", 1.0, "inaccurate", gap=gap, tol=1e-4, seed=seed)
        for seed, gap in enumerate([0.1, 0.2])
    ]
    figure = Comparison(rows).plot(x, y)
    figure.draw_without_rendering()
    assert len(hollow(figure)) == 1


@pytest.mark.parametrize(("first", "last"), [(0.0063, 0.011), (0.0022, 0.0062), (1.1, 1.2)])
def test_a_narrow_logarithmic_axis_has_two_ticks_or_more(first, last):
    history = Reading(1, first, 0.1), Reading(2, last, 1e-7)
    [ax] = Comparison([row("p", "a", last, history=history)]).plot().axes
    low, high = ax.get_xlim()
    assert sum(low <= tick <= high for tick in ax.get_xticks()) >= 2
