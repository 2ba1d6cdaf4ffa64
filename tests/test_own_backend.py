"""`@svmopt.backend`, plug-ins, and `svmopt backends`."""

import argparse
import copy
import itertools
import pickle
import sys

import numpy as np
import pytest
import qpsolvers

import svmopt
from svmopt.backends import TABLE, names, resolve
from svmopt.backends.adapters import custom
from svmopt.cli import backends as command

OPTIMUM = 17.94593569


@pytest.fixture(scope="module")
def problem():
    y = np.where(np.arange(40) % 2, 1.0, -1.0)
    X = np.random.default_rng(0).standard_normal((40, 2)) + 0.5 * y[:, None]
    return svmopt.classification(X, y)


@svmopt.backend(form="dual")
def projected_gradient(qp, damping=1.0):
    x, step = qp.project(np.zeros(len(qp.q))), damping / np.linalg.norm(qp.P, 2)
    while True:
        x = qp.project(x - step * (qp.P @ x + qp.q))
        yield x


def by_piqp(qp):
    stated = qpsolvers.Problem(qp.P, qp.q, qp.G, qp.h, qp.A, qp.b, qp.lb, qp.ub)
    return qpsolvers.solve_problem(stated, "piqp")


def test_a_generator_is_stopped_by_the_certificate(problem):
    solution = svmopt.solve(problem, projected_gradient, polish=False)
    assert (solution.status, solution.backend) == ("optimal", "projected_gradient")
    assert solution.objective == pytest.approx(OPTIMUM, rel=1e-6)
    assert solution.history.iteration[-1] == solution.iterations > 300
    assert len(solution.history) < solution.iterations / 4
    assert not solution.raw.claimed


@pytest.mark.parametrize("form", ["dual", "primal", "factored"])
@pytest.mark.parametrize("paired", [False, True])
def test_a_function_may_return_x_or_x_and_z(problem, form, paired):
    @svmopt.backend(form=form)
    def once(qp):
        assert qp.form == form
        result = by_piqp(qp)
        return (result.x, result.z) if paired else result.x

    solution = svmopt.solve(problem, once, polish=False)
    assert (solution.status, solution.raw.claimed) == ("optimal", True)
    np.testing.assert_allclose(solution.w, [0.820472, 0.735087], atol=1e-5)


def test_the_given_multipliers_are_the_ones_judged(problem):
    spoiled = svmopt.backend(lambda qp: (by_piqp(qp).x, np.zeros(40)), form="primal")
    solution = svmopt.solve(problem, spoiled, warn=False)
    assert (solution.status, solution.certificate.dual) == ("inaccurate", 0)


@pytest.mark.parametrize("returns", [False, True])
def test_the_last_iterate_is_never_skipped(problem, returns):
    @svmopt.backend
    def late(qp):
        yield from itertools.repeat(np.zeros(40), 500)
        if returns:
            return by_piqp(qp).x
        yield by_piqp(qp).x
        return None

    assert svmopt.solve(problem, late, polish=False).status == "optimal"


def test_a_false_claim_is_not_believed(problem):
    with pytest.warns(svmopt.NotConvergedWarning):
        solution = svmopt.solve(problem, svmopt.backend(lambda qp: np.zeros(40)))
    assert (solution.status, solution.raw.claimed) == ("inaccurate", True)


def test_limits_stop_and_close_a_generator(problem):
    seen = []

    @svmopt.backend
    def counting(qp):
        try:
            for x in projected_gradient(qp):
                seen.append("step")
                yield x
        finally:
            seen.append("closed")

    solution = svmopt.solve(problem, counting, max_iter=37, polish=False, warn=False)
    assert (solution.status, solution.iterations) == ("iteration_limit", 37)
    assert seen == ["step"] * 37 + ["closed"]
    assert svmopt.solve(problem, counting, time_limit=0, warn=False).status == "time_limit"


def test_an_endless_generator_ends_by_default(problem, monkeypatch):
    stuck = svmopt.backend(lambda qp: itertools.repeat(np.zeros(40)))
    solution = svmopt.solve(problem, stuck, warn=False)
    assert (solution.status, solution.raw.status) == ("inaccurate", "stalled")

    monkeypatch.setattr(custom, "_MOST_YIELDS", 1500)
    crawling = svmopt.backend(projected_gradient, damping=1e-6)
    solution = svmopt.solve(problem, crawling, warn=False)
    assert (solution.status, solution.iterations) == ("iteration_limit", 1500)


@pytest.mark.parametrize("yields", [False, True])
@pytest.mark.parametrize(
    ("junk", "cause"),
    [
        (None, "gave None"),
        ("solved", "real numbers"),
        ({"x": 1}, "real numbers"),
        (np.zeros(3), "length 3, but 40"),
        (np.full(40, np.nan), "NaN"),
        (np.zeros((40, 40)), "one dimension"),
    ],
)
def test_junk_is_a_solver_error(problem, junk, cause, yields):
    mine = svmopt.backend(lambda qp: iter([junk]) if yields else junk, name="mine")
    with pytest.raises(svmopt.SolverError, match=f"backend mine .*{cause}"):
        svmopt.solve(problem, mine)


@pytest.mark.parametrize(
    ("raised", "seen"),
    [
        (ZeroDivisionError, svmopt.SolverError),
        (svmopt.UnsupportedError, svmopt.UnsupportedError),
        (KeyboardInterrupt, KeyboardInterrupt),
    ],
)
def test_an_exception_keeps_its_cause(problem, raised, seen):
    @svmopt.backend
    def failing(qp):
        yield np.zeros(40)
        raise raised("the reason")

    with pytest.raises(seen, match="the reason") as caught:
        svmopt.solve(problem, failing)
    assert isinstance(caught.value.__cause__ or caught.value, raised)


def test_bad_marks_are_refused():
    with pytest.raises(svmopt.InputError, match="unknown form"):
        svmopt.backend(form="conic")(by_piqp)
    with pytest.raises(svmopt.InputError, match='form="dual"'):
        svmopt.backend("dual")
    kernel = svmopt.classification([[0.0], [1.0]], [0, 1], kernel="rbf")
    with pytest.raises(svmopt.UnsupportedError, match="linear kernel"):
        svmopt.solve(kernel, svmopt.backend(by_piqp, form="primal"))


def test_a_marked_function_can_be_copied_and_pickled(problem):
    damped = svmopt.backend(projected_gradient, damping=0.5)
    results = [
        svmopt.solve(problem, each, max_iter=5, polish=False, warn=False).objective
        for each in (damped, pickle.loads(pickle.dumps(damped)), copy.deepcopy(damped))
    ]
    plain = svmopt.solve(problem, projected_gradient, max_iter=5, polish=False, warn=False)
    assert results[0] == results[1] == results[2] != plain.objective


PLUG_IN = '''
import dataclasses
import numpy as np
import svmopt
from svmopt.backends import Backend, Point, Step

@svmopt.backend(form="dual")
def flat(qp, level=0.0):
    """Every multiplier alike."""
    return qp.ub * level

@dataclasses.dataclass(frozen=True)
class Full(Backend):
    name = "full"
    share: float = 1.0

    def run(self, qp, request):
        yield Step(Point(self.share * (qp.lo + qp.hi)), 1, "done")
'''
ENTRIES = """[svmopt.backends]
flat = my_solvers:flat
Full = my_solvers:Full
osqp = my_solvers:flat
broken = my_solvers:absent
plain = my_solvers:np
"""


@pytest.fixture
def plugged(tmp_path, monkeypatch):
    (tmp_path / "my_solvers.py").write_text(PLUG_IN)
    info = tmp_path / "my_solvers-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: my-solvers\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(ENTRIES)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("my_solvers", None)


@pytest.mark.usefixtures("plugged")
def test_plug_ins_are_found_by_name_and_take_options(problem):
    assert names() == [*TABLE, "broken", "flat", "full", "plain"]
    for text in ("flat:level=0.25", "full:share=0.25"):
        solution = svmopt.solve(problem, text, polish=False, warn=False)
        assert solution.backend == text[:4]
        np.testing.assert_allclose(solution.alpha, 0.25)
    assert isinstance(resolve("osqp"), svmopt.backends.OSQP)
    with pytest.raises(svmopt.InputError, match="no option 'level'"):
        resolve("full:level=1")
    with pytest.raises(svmopt.InputError, match=r"unknown backend 'flap'.*flat"):
        resolve("flap")
    with pytest.raises(svmopt.UnavailableError, match="cannot load my_solvers:absent"):
        resolve("broken")
    with pytest.raises(svmopt.UnavailableError, match="neither"):
        resolve("plain")


@pytest.mark.usefixtures("plugged")
def test_the_command_says_what_each_backend_takes(capsys):
    assert command.run(argparse.Namespace(names=[])) == 0
    paragraphs = [" ".join(text.split()) for text in capsys.readouterr().out.strip().split("\n\n")]
    said = {text.split()[0]: text for text in paragraphs}
    assert list(said) == names()
    assert (
        "models classification, regression kernels linear intercepts penalized, none"
        in said["liblinear"]
    )
    assert "nu_regression kernels all, even if indefinite intercepts free" in said["libsvm"]
    assert "models all kernels all" in said["auto"]
    assert "what Every multiplier alike." in said["flat"]
    assert "missing" in said["broken"]
    assert all("limits" in said[name] for name in TABLE)


def test_dir_lists_the_options_classes():
    assert {"OSQP", "Newton", "Backend"} <= set(dir(svmopt.backends))


def test_a_function_gets_a_squared_loss_only_if_it_accepts_one():
    X = np.array([[1.0], [-1.0]])
    squared = svmopt.classification(X, [1, -1], 0.25, loss="squared_hinge")
    with pytest.raises(svmopt.UnsupportedError, match=r"projected_gradient.*squared loss"):
        svmopt.solve(squared, projected_gradient)
    willing = svmopt.backend(projected_gradient, accepts="curvature")
    for each in (
        willing,
        pickle.loads(pickle.dumps(willing)),
        svmopt.backend(willing, damping=0.5),
    ):
        assert svmopt.solve(squared, each, polish=False).objective == pytest.approx(0.25, rel=1e-6)


@pytest.mark.parametrize("accepts", ["l0", ["curvature", "huber"], 1])
def test_a_function_cannot_accept_what_no_form_holds(accepts):
    with pytest.raises(svmopt.InputError, match="accepts must be 'curvature' or 'groups'"):
        svmopt.backend(projected_gradient, accepts=accepts)


def test_a_function_that_is_marked_again_keeps_its_form():
    assert svmopt.backend(svmopt.backend(by_piqp, form="primal"), name="other").form == "primal"


def test_a_function_gets_an_l1_penalty_only_if_it_accepts_one():
    # |w| + 2·(1 − w)² is least at w = ¾.
    sparse = svmopt.classification([[1.0], [-1.0]], [1, -1], loss="squared_hinge", l1_ratio=1)

    @svmopt.backend(form="primal", accepts="curvature")
    def paired(qp):
        found = by_piqp(qp)
        return found.x, found.z

    with pytest.raises(svmopt.UnsupportedError, match="L1 penalty"):
        svmopt.solve(sparse, paired)
    willing = svmopt.backend(paired, accepts=["curvature", "l1"])
    assert svmopt.solve(sparse, willing).objective == pytest.approx(0.875, rel=1e-6)


def test_a_function_is_told_how_to_accept_a_problem():
    problem = svmopt.regression(np.eye(3), [1, 2, 3], quantile=0.9)
    with pytest.raises(svmopt.UnsupportedError, match='mark it with accepts="quantile"'):
        svmopt.solve(problem, svmopt.backend(lambda qp: qp.q))
