"""What a study shows, in sentences."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from svmopt.study.results import aggregates, listings
from svmopt.study.results.columns import distinct, grouped, seed_count, standard
from svmopt.study.results.table import duration
from svmopt.study.row import Key, Row

_RULES = {
    "gap": "Each solver was held to a certified relative duality gap, from its own multipliers.",
    "objective": (
        "Each solver's own primal value was held against one certified lower bound for its "
        "problem, which was computed off the clock."
    ),
}
_EARLIER_RULE = (
    "Rows that record no criterion were held to a certified relative gap, but a solver that gave "
    "no multipliers was lent a bound."
)


def count(number: int, thing: str) -> str:
    """Such as "1 run" or "1,000 runs"."""
    return f"{number:,} {thing}{'s' * (number != 1)}"


def rule(rows: Sequence[Row]) -> str:
    """What the runs had to do to count as solved."""
    criteria = distinct(rows, "criterion")
    said = [_RULES.get(criterion, _EARLIER_RULE) for criterion in criteria]
    if len(criteria) > 1:
        said = [
            f'Under "{criterion}": {text[0].lower()}{text[1:]}' if criterion else text
            for criterion, text in zip(criteria, said, strict=True)
        ]
        said.insert(0, f"These rows ran under {len(criteria)} rules, and each is ranked apart.")
    said.append('A solver\'s own "solved" decides nothing.')
    if silent := {row.backend: None for row in rows if row.multipliers == "no"}:
        said.insert(-1, f"No multipliers came from {', '.join(silent)}.")
    if len(limits := distinct(rows, "time_limit")) == 1 and math.isfinite(limits[0]):
        said.append(f"Each run had {duration(limits[0])}.")
    if (seeds := seed_count(rows)) > 1:
        said.append(
            f"Backends that take a seed ran with {seeds} seeds, which share one run's weight."
        )
    return " ".join(said)


def findings(rows: Sequence[Row]) -> list[str]:
    """Who won at each tolerance, the tightest first; then what a reader should beware of."""
    said: list[str] = []
    summary = aggregates.summary(rows)
    mixed = len(distinct(rows, "criterion")) > 1
    for first, *_ in listings.races(rows).values():
        race = summary[(summary.tol == first.tol) & (summary.criterion == first.criterion)]
        if len(race):
            aside = " (in rows with no criterion)" * (mixed and not first.criterion)
            goal = standard(first.criterion, first.tol) + aside
            said += _winners(goal, first.tol, list(race[race.solved > 0].itertuples()))
    said += _revised(rows)
    for own in grouped(rows, "backend").values():
        said += _shortfalls(own)
    if left_out := len(rows) - len(aggregates.level(rows)):
        said.append(f"The study is unfinished: means and profiles omit {count(left_out, 'run')}.")
    return said


def _revised(rows: Sequence[Row]) -> Iterator[str]:
    """The backends whose rows are not all from one solver, as after an edit and a partial rerun."""
    for (backend,), own in grouped(rows, "backend").items():
        races = grouped(own, "tol").values()
        versions = max(len({Key.of(row.key).backend for row in race} - {""}) for race in races)
        if versions > 1:
            yield (
                f"{backend} stands for {versions} versions of a solver or its options, which were "
                "changed between problems; run the whole study again to replace the older rows."
            )


def _winners(goal: str, tol: float, ranked: list[Any]) -> Iterator[str]:
    """The first two of one race, from the summary's lines of those that solved anything."""
    if not ranked:
        yield f"No backend certified {goal} within its limits."
        return
    first, *others = ranked
    verb = "was fastest" if others else "was the only backend to get there"
    how = f"certifying {_share(first)} in a mean of" if first.runs > 1 else "in"
    yield f"To {goal}, {first.backend} {verb}, {how} {duration(first.mean_seconds)}."
    if others and math.isfinite(others[0].relative):
        second = others[0]
        ratio = f"{second.relative:,.1f} times as long"
        alike = first.runs == first.problems == second.runs
        share = f", certifying {second.solved if alike else _share(second)}" * (second.runs > 1)
        yield f"Second at {tol:g} was {second.backend}, taking {ratio}{share}."


def _share(line: Any) -> str:
    return (
        f"{line.solved:,} of {count(line.runs, 'run' if line.runs > line.problems else 'problem')}"
    )


def _shortfalls(rows: list[Row]) -> Iterator[str]:
    """One backend's false claims, the runs that it never began, its failures and its remarks."""
    backend = rows[0].backend
    total = count(len(rows), "run")
    claims = [row for row in rows if row.claimed]
    if false := sum(not row.claim_held for row in claims):
        runs = count(len(claims), "run")
        yield f'{backend} said "solved" in {runs}; the certificate refused {false}.'
    for status, what in listings.NOT_BEGUN.items():
        if number := sum(row.status == status for row in rows):
            runs = f"{number} of {total}"
            yield f"{backend} {what} in {runs}; means and profiles count that a failure."
    if failed := [row for row in rows if not row.solved and row.status not in listings.NOT_BEGUN]:
        yield f"{backend} fell short in {len(failed)} of {total}: {_reasons(failed)}."
    if noted := [row.message for row in rows if row.solved and row.message]:
        yield f"{backend} has a remark on {count(len(noted), 'certified run')}: {noted[0]}"


def _reasons(failed: list[Row]) -> str:
    """Why some runs failed; with counts, if there are several reasons."""
    kinds = Counter(map(listings.outcome, failed))
    return ", ".join(f"{number} {why}" if len(kinds) > 1 else why for why, number in kinds.items())


def consensus(rows: Sequence[Row]) -> str:
    """Whether the certified models of each problem agree, and how closely, in a sentence."""
    frame = aggregates.agreement([row for row in rows if row.status == "optimal"])
    frame = frame[frame.groupby(["criterion", "problem"]).backend.transform("nunique") > 1]
    if frame.empty:
        return ""
    if not frame.bounds_overlap.all():
        strays = ", ".join(frame.backend[~frame.bounds_overlap].unique())
        return f"The bounds of {strays} contradict the best model's."
    worst = frame[["objective", "margin", "predictions"]].max().dropna()
    differences = ", ".join(f"{name} {100 * value:.2g}%" for name, value in worst.items())
    return f"The optimal models agree. Largest differences: {differences}."


def as_text(rows: Sequence[Row]) -> str:
    """What a comparison prints: the runs, remarks, agreement, and a summary of several problems."""
    one_problem = len(distinct(rows, "problem")) == 1
    one_tol = len(distinct(rows, "tol")) == 1
    seeded = seed_count(rows) > 1
    common = []
    if one_problem:
        common.append(rows[0].problem)
    if one_tol:
        common.append(f"tol {rows[0].tol:g}")
    if distinct(rows, "criterion") == ["objective"]:
        common.append("criterion objective: each gap is against one bound for the problem")
    notes = [*_remarks(rows, one_problem, one_tol, seeded), *_revised(rows)]
    parts = ["; ".join(common), str(listings.runs(rows, brief=True)), "\n".join(notes)]
    parts.append(consensus(rows))
    if seeded or not one_problem:
        parts.append(str(listings.summary(rows)))
    return "\n\n".join(filter(None, parts))


def _remarks(rows: Sequence[Row], one_problem: bool, one_tol: bool, seeded: bool) -> Iterator[str]:
    """Each of a backend's remarks once, with the run that it is about, or their number."""
    alike = defaultdict(list)
    for row in filter(listings.remark, rows):
        alike[row.backend, listings.remark(row)].append(row)
    for (backend, remark), [row, *others] in alike.items():
        on = "" if one_problem else f" on {row.problem}"
        at = "" if one_tol else f" at {row.tol:g}"
        seed = f" with seed {row.seed}" if seeded and row.seed is not None else ""
        more = f", and in {count(len(others), 'more run')}" if others else ""
        yield f"{backend}{on}{at}{seed}{more}: {remark}"
