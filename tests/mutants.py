"""Plant faults, one at a time, in a copy of the source, and see that the seeded tests catch each.

`nox -s mutants` runs all of them, and `nox -s mutants -- WORD` those whose name has the word.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
TESTS = (
    "agreement",
    "rounding",
    "credit",
    "properties",
    "known_answers",
    "stated",
    "heavy_kernels",
    "constraints",
)


class Mutant(NamedTuple):
    name: str
    file: str
    old: str
    new: str


MUTANTS = [
    Mutant("float32 taken as exact", "qp/rounding.py", "2.0**-24", "2.0**-53"),
    Mutant(
        "a float32 bound without the long sum", "qp/rounding.py", "single_roundings(X) + 16", "16"
    ),
    Mutant("a huge radius", "qp/certificate.py", "+ STATING * terms.mass", "+ 1e30"),
    Mutant(
        "a radius ten times too small",
        "qp/certificate.py",
        "** 0.5 +",
        "** 0.5 / 10 +",
    ),
    Mutant(
        "feasibility residuals of 1",
        "qp/certificate.py",
        "    if not terms.definite:",
        "    primal_feasibility = dual_feasibility = 1.0\n    if not terms.definite:",
    ),
    Mutant(
        "an adapter's b off by 0.01",
        "solving/assembly.py",
        "    norm = best.norm",
        "    off = 0.0 if run.backend.name != 'osqp' else 0.01\n"
        "    function = replace(function, intercept=function.intercept + off)\n"
        "    norm = best.norm",
    ),
    Mutant(
        "w scaled by 1.02",
        "problems/problem.py",
        "w = verdict.w / rho",
        "w = 1.02 * verdict.w / rho",
    ),
    Mutant(
        "a flipped multiplier",
        "problems/problem.py",
        "        if self.data.kept is None:\n            return coef",
        "        coef[abs(coef).argmax()] *= -1\n"
        "        if self.data.kept is None:\n            return coef",
    ),
    Mutant(
        "an adapter's multipliers with the wrong sign",
        "qp/forms.py",
        "self.source.sign * z",
        "-self.source.sign * z",
    ),
    Mutant(
        "the margin's width doubled",
        "solving/assembly.py",
        "margin=1 / norm if",
        "margin=2 / norm if",
    ),
    Mutant(
        "the stationarity term dropped",
        "qp/terms.py",
        "else self.stationarity + self.margins.complementarity",
        "else self.margins.complementarity",
    ),
    Mutant(
        "half of the complementarity dropped",
        "qp/certificate.py",
        "+ terms.margins.complementarity\n",
        "+ terms.margins.complementarity / 2\n",
    ),
    Mutant(
        "the curvature's part of the complementarity dropped",
        "qp/loss.py",
        "c * (beta + asked) / 2",
        "c * asked",
    ),
    Mutant(
        "a squared hinge at half of its cost",
        "problems/losses.py",
        "curvature=0.5",
        "curvature=1.0",
    ),
    Mutant(
        "the L1 bracket dropped",
        "qp/penalty.py",
        "return float((self.l1 * np.abs(w) - w * np.clip(v, -self.l1, self.l1)).sum())",
        "return 0.0",
    ),
    Mutant(
        "multipliers not scaled into the L1 ball",
        "qp/verdict.py",
        "None if qp.penalty.l2 else into_ball(qp, beta)",
        "None",
    ),
    Mutant(
        "a hard tube's violation ignored",
        "qp/measure.py",
        "    sums = sums_over(qp, beta, margins, errors)\n",
        "    if qp.hard and qp.tube:\n"
        "        margins = qp.sign * np.maximum(qp.sign * margins, 2 * errors)\n"
        "    sums = sums_over(qp, beta, margins, errors)\n",
    ),
    Mutant(
        "no allowance for the margins' rounding in the loss",
        "qp/rounding.py",
        "in_objective + margins.loss_error + in_penalty",
        "in_objective + in_penalty",
    ),
    Mutant(
        "no allowance for a kernel's rounding",
        "qp/rounding.py",
        "(EPS * mass) * root",
        "0.0 * root",
    ),
    Mutant(
        "b judged before it is rounded",
        "qp/holding.py",
        "b = b + moved if moved else b",
        "b = b + moved if len(b) > 1 else b",
    ),
    Mutant(
        "the batch forgets that b is rounded",
        "backends/native/batch_loops.py",
        "task.lever * np.sqrt",
        "0.0 * np.sqrt",
    ),
    Mutant(
        "Dask forgets that b is rounded",
        "distributed/whole.py",
        "worst + _GRAINS * grain(",
        "worst + 0 * grain(",
    ),
    Mutant(
        "multipliers that miss their sum",
        "qp/feasible.py",
        "    if cancelled:",
        "    if False:",
    ),
    Mutant(
        "a broken constraint that counts as met",
        "qp/polyhedron.py",
        "np.where(margins >= -errors, np.maximum",
        "np.where(margins >= -errors - 1e-9, np.maximum",
    ),
    Mutant(
        "a w that is left a hair outside its constraints",
        "qp/polyhedron.py",
        "_CLEARANCE * errors])",
        "-errors])",
    ),
    Mutant(
        "a dual bound without the constraints' unused room",
        "qp/polyhedron.py",
        "np.maximum(margins, 0.0) + errors, margins)",
        "errors, margins)",
    ),
    Mutant(
        "centring that erases a column",
        "arrays/layout.py",
        "return near | (varies & lossless if exact else varies)",
        "return near | True",
    ),
    Mutant(
        "polish from any gap",
        "solving/finish.py",
        "if not isinstance(self.backend, Auto):",
        "if False:",
    ),
    Mutant(
        "a fit that stops at the objective",
        "solving/run.py",
        "return not self.settings.polish or self.best.settles(self.settings.tol)",
        "return True",
    ),
    Mutant(
        "a backend that always fails",
        "backends/adapters/osqp.py",
        "point = form.point(result.x, result.y[: form.source.m]) if status in _HAS_POINT else None",
        "point = None",
    ),
]


def first_failure(mutant):
    """The first test that fails with this fault planted; None if all pass."""
    with tempfile.TemporaryDirectory() as name:
        copy = Path(name)
        for folder in ("svmopt", "tests", "benchmarks"):
            shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("*.nb?"))
        shutil.copy(ROOT / "pyproject.toml", copy)
        if mutant is not None:
            file = copy / "svmopt" / mutant.file
            file.write_text(file.read_text("utf-8").replace(mutant.old, mutant.new), "utf-8")
        command = [sys.executable, "-m", "pytest", "-x", "-q", "--tb=no", "-rf"]
        command += ["--hypothesis-profile=unshrunk", *(f"tests/test_{each}.py" for each in TESTS)]
        environment = os.environ | {"PYTHONPATH": name, "SVMOPT_EXAMPLES": "0"}
        done = subprocess.run(command, cwd=copy, env=environment, capture_output=True, text=True)
    failed = re.search(r"^FAILED (\S+)", done.stdout, re.M)
    if done.returncode and not failed:  # a fault that stops the tests from running proves nothing
        raise RuntimeError(f"the tests did not run with {mutant}:\n{done.stdout}{done.stderr}")
    return failed and failed[1]


def main(words):
    chosen = [each for each in MUTANTS if not words or any(word in each.name for word in words)]
    caught = 0
    with ThreadPoolExecutor(min(os.cpu_count(), 4)) as pool:
        results = pool.map(first_failure, [None, *chosen])
        if failure := next(results):
            pool.shutdown(cancel_futures=True)
            sys.exit(f"{failure} fails with no fault planted")
        for mutant, failure in zip(chosen, results, strict=True):
            caught += bool(failure)
            print(f"{mutant.name}: {failure or 'NOT CAUGHT'}", flush=True)
    print(f"{caught} of {len(chosen)} faults caught")
    sys.exit(caught < len(chosen))


if __name__ == "__main__":
    main(sys.argv[1:])
