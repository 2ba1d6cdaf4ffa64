"""A pytest plug-in that runs scikit-learn's SVM tests on svmopt's estimators: `nox -s sklearn`.

The tests below must fail, and all others must pass. Each key is a pattern for a test's name with
its parameters.
"""

import re

import pytest

import svmopt

svmopt.patch_sklearn()  # before the tests are imported

PRIVATE = {
    "tweak_params": "assigns to `_dual_coef_`",
    "svc_raises_error_internal_representation": "assigns to `_n_support`",
}

WORDING = {
    "timeout": "the warning at `max_iter`",
    "negative_sample_weights_mask_all_samples": "the error when no weight is positive",
    "negative_weights_svc_leave_just_one_label": "the error when one class has positive weights",
    "svc_nonfinite_params": "the error for values near the largest float",
}

# Each reason begins with its row in the table of differences, in docs/estimators.md.
DIFFERENCES = {
    "precomputed": (
        "the last digits: it compares the multipliers with ±0.25 by ==, and ours are 1e-15 away"
    ),
    "(libsvm|linear_svm)_convergence_warnings": (
        "`max_iter`: it expects a warning at max_iter=2, within which our fit is certified"
    ),
    "probability_raises_futurewarning|svc_nusvc_probA_probB_deprecated": (
        "`probability=True`: it is not deprecated here"
    ),
    r"negative_weight(s_svc_leave_two_labels|_equal_coeffs)\[partial-mask-label-1-.*": (
        "a negative weight: it is refused, where LIBSVM silently drops the row"
    ),
    "svc_ovr_tie_breaking": (
        "a pair's score of exactly 0: it needs `predict` and the scores to disagree on that vote"
    ),
    r"custom_kernel_not_array_input\[SVC\]": (
        "a callable kernel: its function is right only if both arguments are the whole training "
        "set, and we pass the support vectors alone"
    ),
    "svr_errors": "a callable kernel: a result of the wrong shape is refused in `fit` already",
    "sparse_precomputed": "a precomputed kernel: it may be sparse",
    "bad_input": "sparse input: a dense fit scores sparse rows",
    r"linearsvc_parameters\[\d+-(True-l1-.*|False-l[12]-hinge)\]": (
        "`penalty`, `loss` and `dual`: we solve the combinations that LIBLINEAR refuses"
    ),
}

EXPECTED = {"private": PRIVATE, "wording": WORDING, "difference": DIFFERENCES}


def pytest_collection_modifyitems(items):
    for kind, table in EXPECTED.items():
        for pattern, reason in table.items():
            for item in items:
                if re.fullmatch(rf"test_({pattern})(\[.*\])?", item.name):
                    item.add_marker(pytest.mark.xfail(reason=f"{kind}: {reason}", strict=True))
