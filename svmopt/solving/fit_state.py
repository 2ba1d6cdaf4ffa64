"""What is stored of how solves ended: `fits` in docs/files.md.

It is a table with a list for each column, since a model of many classes has thousands of fits.
"""

import itertools
import operator
from collections.abc import Sequence

from svmopt.model.state import State
from svmopt.qp.certificate import Certificate
from svmopt.solving.status import Fit, Status

CERTIFICATE = (  # in the order of its fields
    *("primal", "dual", "gap", "radius"),
    *("stationarity", "primal_feasibility", "dual_feasibility", "complementarity"),
)
_PLAIN = ("backend", "iterations", "trivial", "polished")
_STATUSES = {str(status): status for status in Status}


def certificate_state(certificate: Certificate) -> State:
    """The figures of this certificate, as its keywords."""
    return {name: getattr(certificate, name) for name in CERTIFICATE}


def fits_state(fits: Sequence[Fit]) -> State:
    """The fits as columns of plain values."""
    certificates = [fit.certificate for fit in fits]
    assumed = [certificate.assumed_definite for certificate in certificates]
    return {
        **({"assumed_definite": assumed} if any(assumed) else {}),
        "status": [str(fit.status) for fit in fits],
        **{name: list(map(operator.attrgetter(name), fits)) for name in _PLAIN},
        **{name: list(map(operator.attrgetter(name), certificates)) for name in CERTIFICATE},
    }


def fits_from_state(columns: State) -> tuple[Fit, ...]:
    """The inverse of `fits_state`."""
    assumed = map(bool, columns.get("assumed_definite", itertools.repeat(False)))
    certificates = map(Certificate, *(columns[name] for name in CERTIFICATE), assumed)
    rows = zip(columns["status"], *(columns[name] for name in _PLAIN), certificates, strict=True)
    return tuple(
        Fit(_STATUSES[status], backend, iterations, certificate, trivial, polished)
        for status, backend, iterations, trivial, polished, certificate in rows
    )
