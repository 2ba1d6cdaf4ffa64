"""A study before it runs: its problems, and for each the rows that are to be filled in."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from svmopt.problems.problem import Problem
from svmopt.solving.solve import check_problem
from svmopt.study.measuring.referee import Rules
from svmopt.study.naming import named
from svmopt.study.processes.payload import Payload
from svmopt.study.row import Key, Row
from svmopt.study.stating import named_metrics
from svmopt.study.stating.entrants import Entrant
from svmopt.study.stating.parameters import parameters_of


@dataclass(frozen=True, eq=False)
class Case:
    """One problem of a study."""

    name: str
    problem: Problem
    rules: Rules  # with this problem's metrics; the criterion is chosen later

    @functools.cached_property
    def sent(self) -> Payload:
        """The problem, as a worker gets it."""
        return Payload.of(self.problem)

    def errand(self, criterion: str) -> tuple[Payload, Payload, Rules]:
        """The first fields of any `Errand` on this problem."""
        rules = replace(self.rules, criterion=criterion)
        return self.sent, Payload.of(rules), replace(rules, metrics={})

    @functools.cached_property
    def fields(self) -> dict[str, Any]:
        """What all of its rows have in common."""
        problem = self.problem
        return {
            "task": problem.task,
            "kernel": problem.qp.gram.kernel.name,
            "n_rows": problem.data.gram.n,
            "n_features": problem.data.n_features,
            "data": self.name if problem.origin is None else problem.origin.data,
            "parameters": parameters_of(problem),
            "time_limit": self.rules.time_limit,
            "threads": self.rules.threads,
            "polish": self.rules.polish,
            "assist": self.rules.assist,
        }


def cases(problems: Any, rules: Rules, metrics: Any) -> list[Case]:
    """A user's `problems`, each with the metrics that it gets."""
    by_name = named(problems, "problem", _checked, _title)
    own = named_metrics.of_problems(by_name, named_metrics.checked(metrics))
    return [Case(name, each, replace(rules, metrics=own[name])) for name, each in by_name.items()]


def _checked(problem: Any) -> Any:
    check_problem(problem)
    return problem


def _title(problem: Any) -> str:
    return repr(problem).removeprefix("Problem(").removesuffix(")")


class Plan:
    """Every run of a study. Its rows have keys only if they are `keyed`, which takes hashing."""

    def __init__(
        self, cases: list[Case], entrants: list[Entrant], tols: list[float], keyed: bool
    ) -> None:
        self.cases = cases
        self.entrants = entrants
        self.tols = tols
        self._keys = _Keys(cases, entrants) if keyed else None

    def blanks(self, case: Case, criterion: str) -> Iterator[tuple[Entrant, Row]]:
        """A problem's rows, with what is known beforehand, and who is to fill in each."""
        for tol in self.tols:
            for entrant in self.entrants:
                known = case.fields | entrant.fields
                known["criterion"] = criterion
                key = self.key(case, entrant, tol, criterion)
                yield entrant, Row(case.name, entrant.label, tol, "", key=key, **known)

    def key(self, case: Case, entrant: Entrant, tol: float, criterion: str) -> str:
        """What a study file knows a row by."""
        return "" if self._keys is None else str(self._keys.of(case, entrant, tol, criterion))


class _Keys:
    """The digests of a study, each taken once."""

    def __init__(self, cases: list[Case], entrants: list[Entrant]) -> None:
        from svmopt.study.stating import keys  # which loads joblib

        self._part = functools.cache(keys.part)
        self._problems = {case: keys.problem_digest(case.problem) for case in cases}
        self._rules = {case: keys.rules_digest(case.rules) for case in cases}
        backends = {entrant.label: entrant.backend for entrant in entrants}
        self._backends = {label: keys.backend_digest(each) for label, each in backends.items()}

    def of(self, case: Case, entrant: Entrant, tol: float, criterion: str) -> Key:
        seeded = entrant.seed is not None
        return Key(
            self._part(case.name, self._problems[case], self._rules[case], criterion),
            self._part(entrant.label, self._backends[entrant.label], tol, seeded),
            str(entrant.seed) if seeded else "",
        )
