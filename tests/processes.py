"""Run code in a new interpreter."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def output_of(code, folder=ROOT, **environment):
    """What the code prints. It must end well, with nothing on standard error."""
    words, environment = [sys.executable, "-c", code], os.environ | environment
    done = subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout
