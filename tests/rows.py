"""Rows made by hand, so that what they add up to can be worked out on paper."""

from svmopt.study.row import Reading, Row


def row(problem, backend, seconds, status="optimal", gap=1e-7, **fields):
    known = {"claimed": True, "own_gap": gap, "time_limit": 9.99, "objective": 10.0, "dual": 9.0}
    known |= {"margin": 1.0, "history": (Reading(5, seconds, gap),)} | fields
    return Row(problem, backend, known.pop("tol", 1e-6), status, gap, seconds, **known)


def seeded(problem, backend, times, **fields):
    """A row for each seed. A time of None stands for a quick answer that was wrong."""
    return [
        row(problem, backend, seconds, seed=seed, **fields)
        if seconds is not None
        else row(problem, backend, 1e-4, "inaccurate", gap=0.1, seed=seed, **fields)
        for seed, seconds in enumerate(times)
    ]
