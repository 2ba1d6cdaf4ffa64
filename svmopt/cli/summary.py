"""What `train` and `predict` tell a person."""

import argparse
import contextlib
import math
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from svmopt.cli.options import KERNELS
from svmopt.cli.terminal import one_line
from svmopt.data.dataset import TARGET, UNUSED, Dataset, Schema
from svmopt.model.rules import Argmax
from svmopt.solving.solution import Solution
from svmopt.solving.status import Fit, Status
from svmopt.training.linear import LinearParameters
from svmopt.training.parameters import Parameters
from svmopt.training.trained import Trained

Lines = dict[str, str]  # of a summary, by their headings
_LISTED = 12  # classes that a summary names


def number(value: float) -> str:
    """Six significant digits."""
    return f"{value:.6g}"


def show(lines: Lines) -> None:
    """Print a summary."""
    for name, text in lines.items():
        print(f"{name:<8} {one_line(text)}")


@contextlib.contextmanager
def progress_bar(
    unit: str, shown: bool, steps: int | None = None
) -> Iterator[Callable[[int], None]]:
    """A function to call, from any thread, with the number of steps as each is done."""
    if not shown:
        yield lambda total: None
        return
    from tqdm import tqdm

    with tqdm(total=steps, unit=f" {unit}", leave=False) as bar:
        lock = threading.Lock()

        def advance(total: int) -> None:
            with lock:
                bar.total = total
                bar.update()

        yield advance


def of_model(
    model: Trained,
    labels: Sequence[str] | None,
    data: Dataset,
    parameters: Parameters,
    cv: str | None,
    seconds: float,
) -> Lines:
    """The summary of training on a file. `labels` are the classes as they were typed."""
    unit = "kernel values" if model.kernel.name == "precomputed" else "features"
    lines = {"data": f"{model.n_rows:,} rows, {_columns(data.schema, unit)}"}
    if labels is not None and data.y is not None:
        rows = Counter(data.y.tolist())
        named = zip(labels, model.rule.classes.tolist(), strict=True)
        lines["classes"] = _listed([f"{name} ({rows[label]:,})" for name, label in named])
    lines["model"] = f"{_described(model, parameters)}; {_size(model)}"
    if cv is not None:
        lines["cv"] = cv
    return lines | _outcome(model.fits, seconds, "classes" if model.weights_only else "pairs")


def _size(model: Trained) -> str:
    w = model.expansion.w
    if w is None or not model.weights_only:
        return f"{model.expansion.coef.shape[1]:,} support vectors"
    return f"{(w != 0).sum():,} of {math.prod(w.shape):,} weights are not 0"


def _described(model: Trained, parameters: Parameters) -> str:
    kernel = model.kernel
    settings = {name: getattr(kernel, name) for name in KERNELS[kernel.name]}
    settings |= {name: getattr(parameters, name) for name in parameters.row.parameters}
    if parameters.l1_ratio:
        settings["l1_ratio"] = parameters.l1_ratio
    parts = [model.task, f"{kernel.name} kernel", *filter(None, [parameters.loss])]
    if isinstance(parameters, LinearParameters) and isinstance(model.rule, Argmax):
        parts.append("crammer_singer" if parameters.joint else "one against the rest")
    parts += [f"{name}={number(value)}" for name, value in settings.items()]
    extras = {"scaled": model.scaling, "with probabilities": model.calibration}
    return ", ".join(parts + [word for word, extra in extras.items() if extra is not None])


def of_folder(
    solution: Solution, args: argparse.Namespace, schema: Schema, files: int, seconds: float
) -> Lines:
    """The summary of training on a folder."""
    lines = {"data": f"{files:,} files, {_columns(schema)}"}
    if solution.classes is not None:
        lines["classes"] = _listed([str(label) for label in solution.classes])
    parts = [solution.task, "linear kernel", args.loss]
    parts.append("one against the rest" if isinstance(solution.rule, Argmax) else None)
    parts.append(f"C={solution.C:g}")
    parts.append(None if args.epsilon is None else f"epsilon={args.epsilon:g}")
    lines["model"] = f"{', '.join(filter(None, parts))}; {solution.iterations} rounds"
    return lines | _outcome([solution.outcome], seconds)


def _listed(labels: Sequence[str]) -> str:
    rest = f", ... ({len(labels)} in all)" if len(labels) > _LISTED else ""
    return ", ".join(labels[:_LISTED]) + rest


def _columns(schema: Schema, unit: str = "features") -> str:
    text = f"{schema.n_features:,} {unit}"
    roles = schema.roles or ""
    if TARGET in roles:
        place = f"in column {roles.index(TARGET) + 1}"
        text += f", target {place if schema.target is None else repr(schema.target)}"
    return text + (f", {roles.count(UNUSED)} left out" if UNUSED in roles else "")


def _outcome(fits: Sequence[Fit], seconds: float, outputs: str = "pairs") -> Lines:
    worst = max(fits, key=lambda fit: (fit.status != Status.OPTIMAL, fit.certificate.gap))
    gap = max(fit.certificate.gap for fit in fits)
    proof = f"gap {gap:.1e}" if math.isfinite(gap) else "no bound on the gap"
    if len(fits) > 1:
        proof += f" (the worst of {len(fits):,} {outputs})"
    else:
        proof += f", objective {worst.certificate.primal:.10g}"
    backends = ", ".join(sorted({fit.backend for fit in fits}))
    backends += " + polish" * any(fit.polished for fit in fits)
    return {"status": f"{worst.status}, {proof}", "solver": f"{backends}, {seconds:.3g} s"}
