"""Hypothesis runs seeded and quick, unless SVMOPT_EXAMPLES asks for a long random run."""

import os

from hypothesis import HealthCheck, settings

_examples = int(os.environ.get("SVMOPT_EXAMPLES", "0"))
settings.register_profile(
    "svmopt",
    max_examples=_examples or 40,
    derandomize=not _examples,
    database=None,
    deadline=None,
    print_blob=True,
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("svmopt")
