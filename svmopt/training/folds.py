"""Fit and score the folds of a search, sharing what a grid search would compute again.

The folds of one gamma share its kernel values, and each C starts from its neighbour's solution.
"""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse as sp

from svmopt.arrays.checks import Array, Index, Matrix, as_vector
from svmopt.arrays.threads import thread_count
from svmopt.errors import InputError
from svmopt.model.metrics import accuracy, mean_squared_error
from svmopt.model.scaling import Moments
from svmopt.problems.tasks import Target
from svmopt.problems.training_set import TrainingSet, training_set
from svmopt.solving.status import Fit
from svmopt.training.classes import Labels, Reduced, labels_and_weights, with_one_test
from svmopt.training.jobs import Jobs
from svmopt.training.linear import LinearParameters, train_linear
from svmopt.training.outputs import solve_outputs
from svmopt.training.parameters import Parameters
from svmopt.training.sharing import shared
from svmopt.training.train import checked_input
from svmopt.training.trained import Trained, single_output

_GAMMAS_AT_ONCE = 4  # at most; their splits are enough to keep the cores busy
_STORED_ROWS = 128  # that are scored at once from stored kernel values, which then stay in cache

Scorer: TypeAlias = Callable[[Trained, float, Any, Index], float]  # (model, C, gamma, test rows)


class Split(NamedTuple):
    """The numbers of the rows on either side."""

    train: Index
    test: Index


class Trial(NamedTuple):
    """One C and gamma on one split."""

    score: float
    fit_seconds: float
    score_seconds: float
    short: list[Fit]
    values: Array | None  # the test rows' decision values, if they are kept


class _Setting(NamedTuple):
    """One gamma on the rows X."""

    X: Matrix
    parameters: Parameters
    whole: TrainingSet | None  # that all splits are taken from; None if each has its own gamma


Path: TypeAlias = dict[float, Trial]  # by C


class Folds:
    """The checked input of one search. `Cs` fall."""

    def __init__(
        self,
        jobs: Jobs,
        X: Any,
        y: Any,
        sample_weight: Any,
        splits: Sequence[tuple[Any, Any]],
        Cs: list[float],
        scorer: Scorer | None,
        keep_values: bool,
    ) -> None:
        parameters = jobs.parameters
        self.jobs = jobs
        self.Cs = Cs
        self.scorer = scorer
        self.keep_values = keep_values
        self.X = checked_input(parameters, X)
        n = self.X.shape[0]
        # A class weight of zero takes rows out of training, but they are still scored.
        scored = None if sample_weight is None else as_vector(sample_weight, n, "sample_weight")
        self.scored = self.weights = scored
        self.labels: Labels | None = None
        if parameters.classifies:
            self.labels, self.weights = labels_and_weights(parameters, self.X, y, scored, len(Cs))
            self.y = self.labels.classes[self.labels.codes]
        else:
            self.y = np.ones(n) if parameters.row.target is Target.NONE else as_vector(y, n, "y")
        if not splits:
            raise InputError("cv gave no splits")
        self.splits = [Split(self._numbers(train), self._numbers(test)) for train, test in splits]
        self.waiting = 0  # paths that have not begun

    def _numbers(self, rows: Any) -> Index:
        try:
            numbers: Index = np.arange(self.X.shape[0])[np.asarray(rows)]
        except IndexError as error:
            raise InputError(f"cv gave a split that does not index the rows: {error}") from None
        if numbers.ndim != 1 or not len(numbers):
            raise InputError("cv gave a split without training rows or without test rows")
        if self.scored is not None and not self.scored[numbers].any():
            raise InputError("cv gave a split whose training or test rows all have zero weight")
        return numbers

    def run(
        self, gammas: list[Any], scale: bool, progress: Callable[[int], object] | None
    ) -> dict[tuple[Any, int], Path]:
        """The path of each (gamma, split)."""
        total = self.waiting = len(gammas) * len(self.splits)
        # Several gammas run at once only if their kernel matrices fit in half of the memory.
        matrices = int(self.jobs.parameters.memory * 2**20 // (8 * self.X.shape[0] ** 2))
        step = max(1, min(matrices // 2, _GAMMAS_AT_ONCE)) if matrices else _GAMMAS_AT_ONCE
        paths: dict[tuple[Any, int], Path] = {}
        for X, resolved, splits in self._views(gammas, scale):
            for first in range(0, len(gammas), step):
                group = {gamma: resolved[gamma] for gamma in gammas[first : first + step]}
                paths |= self._run_group(X, group, splits, lambda: progress and progress(total))
        return paths

    def _views(
        self, gammas: list[Any], scale: bool
    ) -> Iterator[tuple[Matrix, dict[Any, Any], Sequence[int]]]:
        """Rows, what each gamma comes to on them, and the splits that they serve."""
        if not scale:
            yield self.X, {gamma: gamma for gamma in gammas}, range(len(self.splits))
            return
        for number, split in enumerate(self.splits):
            moments = Moments.of(self.X[split.train])
            resolved = {gamma: moments.gamma(gamma) for gamma in gammas}
            yield moments.scaling()(self.X), resolved, [number]

    def _run_group(
        self, X: Matrix, gammas: dict[Any, Any], splits: Sequence[int], tell: Callable[[], object]
    ) -> dict[tuple[Any, int], Path]:
        settings = {name: self._setting(X, gamma, len(splits)) for name, gamma in gammas.items()}
        tasks = list(itertools.product(gammas, splits))

        def work(task: tuple[Any, int]) -> Path:
            gamma, split = task
            try:
                path = self._path(settings[gamma], self.splits[split])
            except InputError as error:
                raise type(error)(f"in split {split} of the cross-validation, {error}") from None
            tell()
            return path

        # With few splits, a split's own work fills the cores. A scorer may not expect threads.
        together = len(tasks) >= thread_count() and self.scorer is None
        return dict(zip(tasks, self.jobs.each(work, tasks, together), strict=True))

    def _setting(self, X: Matrix, gamma: Any, folds: int) -> _Setting:
        parameters = replace(self.jobs.parameters, gamma=gamma)
        if isinstance(parameters, LinearParameters) or (
            gamma == "scale" and parameters.takes_gamma
        ):
            return _Setting(X, parameters, None)
        data = training_set(X, **parameters.keywords(self.weights))
        return _Setting(X, parameters, self._shared(data, parameters, folds=folds))

    def _shared(
        self, data: TrainingSet, parameters: Parameters, folds: int = 1, paths: int = 1
    ) -> TrainingSet:
        labels = self.labels
        # Without labels there is one output, as with two classes.
        codes = np.zeros(data.n_rows, np.intp) if labels is None else labels.codes
        k = 2 if labels is None else len(labels.classes)
        return with_one_test(shared(data, parameters, codes, k, folds, paths), codes, folds)

    def _weights(self, train: Index) -> Array:
        """Of each row, in training. One that is named twice counts twice."""
        counts = np.bincount(train, minlength=self.X.shape[0]).astype(float)
        return counts if self.weights is None else counts * self.weights

    def _training_set(self, setting: _Setting, weights: Array) -> TrainingSet:
        X, parameters, whole = setting
        if whole is None or not weights.any():
            parameters = replace(parameters, cache_size=parameters.memory / self.jobs.abreast)
            data = training_set(X, **parameters.keywords(weights))
            return self._shared(data, parameters, paths=len(self.Cs))
        weights = whole.pick(weights)
        return replace(whole, weights=weights).take(weights.nonzero()[0])

    def _path(self, setting: _Setting, split: Split) -> Path:
        began = time.perf_counter()
        jobs = replace(self.jobs, deadline=self.jobs.share(self.waiting))
        self.waiting -= 1
        models = self._fit(jobs, setting, self._weights(split.train))
        fit_seconds = (time.perf_counter() - began) / len(self.Cs)
        rows = setting.X[split.test]
        path = {}
        for C in self.Cs:
            began = time.perf_counter()
            model = next(models)
            score, values = self._score(model, C, rows, split.test, setting)
            short = [fit for fit in model.fits if fit.short]
            path[C] = Trial(score, fit_seconds, time.perf_counter() - began, short, values)
        return path

    def _fit(self, jobs: Jobs, setting: _Setting, weights: Array) -> Iterator[Trained]:
        """Solve at every C. Each model is put together only when it is asked for."""
        X, parameters, _ = setting
        if isinstance(parameters, LinearParameters):
            models = []
            for done, C in enumerate(self.Cs):
                until = jobs.deadline.share(1 / (len(self.Cs) - done))
                at_C = replace(parameters, C=C)
                models.append(train_linear(at_C, X, self.y, weights, deadline=until))
            return iter(models)
        data = self._training_set(setting, weights)
        if self.labels is not None:
            reduced = Reduced(data, self.labels, setting.parameters)
            if self.keep_values and len(reduced.classes) < len(self.labels.classes):
                raise InputError("a class has no training rows, so it can have no scores")
            results = solve_outputs(jobs, reduced, self.Cs, sp.issparse(X), exact=False)
            return (outputs.model(X) for outputs in results)
        jobs.waiting = len(self.Cs)
        problem = setting.parameters.problem(data, self.y, self.Cs[-1])
        rising = [jobs.solve(problem)]
        for C in self.Cs[-2::-1]:
            rising.append(jobs.solve(problem.with_C(C), rising[-1]))
        return (single_output(solution, problem.data, X) for solution in reversed(rising))

    def _score(
        self, model: Trained, C: float, rows: Matrix, test: Index, setting: _Setting
    ) -> tuple[float, Array | None]:
        """The score on the test rows, and their decision values if those are kept."""
        weights = None if self.scored is None else self.scored[test]
        y = self.y[test]
        whole = setting.whole
        values = model.decision_function(rows) if self.keep_values else None
        if self.scorer is not None:
            return self.scorer(model, C, setting.parameters.gamma, test), values
        if values is not None:
            predicted = model.rule.decide(values)
        elif whole is not None and _covers(whole):
            predicted = _predicted_from_stored(model, whole, test)
        else:
            predicted = model.predict(rows)
        if model.classes is None:
            return -mean_squared_error(predicted, y, weights), values
        return accuracy(predicted, y, weights), values


def _covers(data: TrainingSet) -> bool:
    """Whether a model needs kernel values to score rows, and those of all rows are stored."""
    return not data.gram.linear and data.gram.is_stored and data.gram.n == data.n_rows


def _predicted_from_stored(model: Trained, whole: TrainingSet, test: Index) -> Any:
    gram = whole.gram
    places = whole.numbers(np.arange(whole.n_rows)).argsort()
    columns = places[model.expansion.support]
    coef = model.expansion.coef_by_output()
    b = model.expansion.intercept - gram.kernel.offset * coef.sum(axis=0)  # stored values have it
    parts = np.array_split(places[test], 1 + len(test) // _STORED_ROWS)
    decide = model.rule.decide
    return np.concatenate([decide(gram.block(rows, columns) @ coef + b) for rows in parts])
