"""A study's worker, without its process: for tests of what is asked of it, and how often."""

import pytest

from svmopt.study.processes import worker
from svmopt.study.processes.payload import Payload
from svmopt.study.processes.timing import Timing, Worker


@pytest.fixture
def jobs(monkeypatch):
    """The names of the functions that workers were given. Each is really called, once."""
    names = []

    def time(_, function, *arguments, summarize=None, **__):
        names.append(function.__name__)
        try:
            value = function(*(Payload.of(argument).open() for argument in arguments))
        except Exception as error:
            return Timing(*worker._failure(error))
        return Timing(seconds=(0.0,), values=(summarize(value) if summarize else value,))

    monkeypatch.setattr(Worker, "time", time)
    return names
