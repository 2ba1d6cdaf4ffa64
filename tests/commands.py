"""Run the command in this process."""

import numpy as np
import pytest

from svmopt.cli import main


@pytest.fixture
def run(capsys):
    def run(command, fails=False):
        try:
            status = main(command.split())
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        assert bool(status) == fails, err
        return out, err

    return run


def numbers(text):
    return np.loadtxt(text.splitlines())
