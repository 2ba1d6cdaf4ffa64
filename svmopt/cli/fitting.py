"""What `svmopt train` does once its options are parsed."""

import argparse
import os
import sys
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from svmopt.arrays.checks import Index
from svmopt.arrays.deadline import Deadline
from svmopt.arrays.jit import clock
from svmopt.arrays.threads import use_threads
from svmopt.cli import summary
from svmopt.cli.classes import check_classes, class_weights, spellings
from svmopt.cli.cross_validation import cross_validate
from svmopt.cli.linear import estimator_params, parameters_of
from svmopt.cli.options import LOSSES, given, keeps_weights_only, table_options
from svmopt.data.dataset import Dataset, Query
from svmopt.data.formats import holds_data
from svmopt.data.precomputed import own_columns
from svmopt.data.read import read_whole
from svmopt.errors import InputError, NotConvergedWarning
from svmopt.model.scaling import Moments
from svmopt.problems.tasks import Target, Task
from svmopt.solving.status import Fit
from svmopt.storage.contents import Contents
from svmopt.storage.files import check_destination, write_model
from svmopt.storage.libsvm_format import NO_ARGMAX, libsvm_labels
from svmopt.training.calibration import train_calibrated
from svmopt.training.linear import LinearParameters, train_linear
from svmopt.training.parameters import Parameters
from svmopt.training.train import train
from svmopt.training.trained import Trained, shortfall

_LIMITS = ("backend", "tol", "time_limit", "max_iter")
_SETTINGS = ("nu", "epsilon", "kernel", "degree", "coef0", "intercept", "cache_size", *_LIMITS)
_NOT_FOR_FOLDERS = ("l1_ratio", "intercept", "probability", "cv", "cache_size", "threads")


def train_and_save(args: argparse.Namespace, task: Task) -> None:
    """Nothing is written until the model is whole."""
    source, destination = map(Path, args.files)
    _check_destination(source, destination)
    args.progress = sys.stderr.isatty() if args.progress is None else args.progress
    with use_threads(args.threads):
        contents, lines = (_on_folder if source.is_dir() else _on_file)(source, task, args)
    write_model(contents, destination, args.format)
    summary.show({**lines, "saved": os.fspath(destination)})


def _check_destination(source: Path, destination: Path) -> None:
    """Find out before training, and not after, that the model has nowhere to go."""
    source.stat()
    check_destination(destination)
    if destination.exists() and (destination.samefile(source) or holds_data(destination)):
        raise InputError(f"{destination} holds data, which the model would replace")
    folder = destination.resolve().parent
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"{destination} is not in a folder that can be written to")


def _on_file(source: Path, task: Task, args: argparse.Namespace) -> tuple[Contents, summary.Lines]:
    if args.scheduler is not None:
        raise InputError(f"--scheduler is for a folder of Parquet files, and {source} is a file")
    params = _given_params(task, args)
    data, columns = _training_data(source, task, args)
    typed: dict[Any, str] = {}
    if task.target is Target.LABELS:
        typed = _classes(data, args)
        params["class_weight"] = class_weights(args.class_weight, typed)

    deadline = Parameters(task.name, **params).deadline()
    began = clock()
    cv_line = None
    if args.cv is not None:
        C, params["gamma"], cv_line = cross_validate(
            parameters_of(task, args, params), data, args, deadline
        )
        params |= {"C": C} if args.C else {}
    scaling = None
    if args.scale:
        moments = Moments.of(data.X)
        scaling = moments.scaling()
        params["gamma"] = moments.gamma(params["gamma"])
        data = replace(data, X=scaling(data.X))
    parameters = parameters_of(task, args, params)
    model = _trained(parameters, data, deadline, args, len(typed))
    seconds = clock() - began

    features = None if data.schema.features is None else tuple(data.schema.features)
    model = replace(_on_all_columns(model, columns, data), features=features, scaling=scaling)
    labels = [typed[label] for label in model.rule.classes.tolist()] if typed else None
    lines = summary.of_model(model, labels, data, parameters, cv_line, seconds)
    return Contents(model, data.schema, labels, estimator_params(parameters, args, params)), lines


def _given_params(task: Task, args: argparse.Namespace) -> dict[str, Any]:
    """The estimator's parameters. A wrong backend is refused here, before any reading."""
    params = given(args, _SETTINGS)
    params.setdefault("tol", Parameters(task.name, **params).solver.default_tol)
    params["gamma"] = args.gamma[0] if args.gamma else "scale"
    return params | ({"C": args.C[0]} if args.C else {})


def _training_data(
    source: Path, task: Task, args: argparse.Namespace
) -> tuple[Dataset, Index | None]:
    """The file's rows; and if they are kernel values, which of its columns are those rows' own."""
    query = Query(
        **table_options(args),
        supervised=task.target is not Target.NONE,
        numeric=task.target is Target.NUMBERS,
        precomputed=args.kernel == "precomputed",
    )
    data = read_whole(source, query)
    if data.y is None and query.supervised:
        raise InputError(f"{source} has no labels, so only --task one_class can train on it")
    columns = own_columns(data, source) if query.precomputed else None
    return data if columns is None else replace(data, X=data.X.take(columns, axis=1)), columns


def _classes(data: Dataset, args: argparse.Namespace) -> dict[Any, str]:
    """Each class as it was typed, if these can be trained on and saved."""
    typed = spellings(data)
    check_classes(typed, data.X.shape[0], chosen=args.task is not None)
    if args.format == "libsvm":
        libsvm_labels(list(typed))
        if len(typed) > 2 and keeps_weights_only(args):
            raise InputError(f"{NO_ARGMAX}, or --multi-class ovo")
    return typed


def _trained(
    parameters: Parameters,
    data: Dataset,
    deadline: Deadline,
    args: argparse.Namespace,
    classes: int,
) -> Trained:
    """The final model. Progress is a bar over the pairs, or the bounds of a single solve."""
    parameters = replace(parameters, verbose=args.progress and classes <= 2)
    paired = classes > 2 and not keeps_weights_only(args)
    short: list[Fit] = []
    with summary.progress_bar("pairs", args.progress and paired) as advance:
        if isinstance(parameters, LinearParameters):
            model = train_linear(parameters, data.X, data.y, deadline=deadline)
        elif args.probability:
            random = np.random.RandomState(0)  # as an estimator's default
            model, short = train_calibrated(
                parameters, data.X, data.y, None, random, deadline=deadline, progress=advance
            )
        else:
            model = train(parameters, data.X, data.y, deadline=deadline, progress=advance)
    if message := shortfall(short):
        warnings.warn(f"in calibration, {message}", NotConvergedWarning, stacklevel=1)
    if message := shortfall(model.fits):
        warnings.warn(message, NotConvergedWarning, stacklevel=1)
    return model


def _on_all_columns(model: Trained, columns: Index | None, data: Dataset) -> Trained:
    """Later files of kernel values have one for each serial number, as the training file had."""
    if columns is None:
        return model
    support = columns[model.expansion.support]
    expansion = replace(model.expansion, support=support, n_features=data.schema.n_features)
    return replace(model, expansion=expansion)


def _on_folder(
    source: Path, task: Task, args: argparse.Namespace
) -> tuple[Contents, summary.Lines]:
    if task.name not in LOSSES or args.kernel != "linear":
        raise InputError(
            f"{source} is a folder, on which only a linear classifier or regression can be trained"
        )
    if args.multi_class not in (None, "ovr"):
        raise InputError(f"--multi-class {args.multi_class} cannot be used with a folder")
    for name in given(args, _NOT_FOR_FOLDERS):
        raise InputError(f"--{name.replace('_', '-')} cannot be used with a folder")
    from svmopt.data.parquet import parquet_files
    from svmopt.distributed import train_parquet

    files = parquet_files(source)
    schema, _ = files[0].survey(Query(**table_options(args)))
    one_against_rest = task.target is Target.LABELS and keeps_weights_only(args)
    began = clock()
    solution, _, _ = train_parquet(
        source,
        schema.target,
        args.C[0] if args.C else 1.0,
        task=task.name,
        multi_class="ovr" if one_against_rest else None,
        features=schema.features,
        scale=args.scale,
        scheduler=args.scheduler,
        class_weight=class_weights(args.class_weight, None),
        verbose=args.progress,
        **given(args, ("loss", "epsilon", *_LIMITS)),
    )
    lines = summary.of_folder(solution, args, schema, len(files), clock() - began)
    return Contents(solution, schema), lines
