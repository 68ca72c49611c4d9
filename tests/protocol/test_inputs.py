"""The short cut for small, clean arrays must be invisible."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import BaseEstimator

from widemargin.protocol import inputs

ROWS = np.arange(6.0).reshape(3, 2)
MATRICES = [
    *(ROWS.astype(kind) for kind in (float, np.float16, np.uint8, bool, object, complex, str)),
    *(form(ROWS + flaw) for form in (np.array, sp.csr_array) for flaw in (0, np.nan, np.inf)),
    *(ROWS.T, ROWS[0], ROWS[:0], ROWS[:, :0], ROWS[None], sp.csr_matrix(ROWS.T)),
]
VECTORS = [
    *(np.array([0, 1, last]) for last in (1, 1.0, 0.5, -1, 1e300, np.nan, np.inf, "a")),
    *(np.ones(0), np.arange(4), np.array(1.0), np.arange(3)[:, None], np.arange(3, dtype="f2")),
]


def outcome(check):
    try:
        return repr(check())
    except (ValueError, TypeError, Warning) as error:
        return repr(error)


def assert_same_both_ways(check, monkeypatch):
    quick = outcome(check)
    monkeypatch.setattr(inputs, "_FEW_VALUES", 0)
    assert quick == outcome(check)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("X", MATRICES)
def test_features_get_what_the_general_checks_give(X, monkeypatch):
    def after(earlier, **options):
        estimator = BaseEstimator()
        inputs.check_features(estimator, earlier, reset=True)
        return outcome(lambda: inputs.check_features(estimator, X, **options)), vars(estimator)

    def every_way():
        return [
            after(earlier, reset=reset, missing=missing)
            for earlier in (ROWS, pd.DataFrame(ROWS, columns=["a", "b"]))
            for reset in (True, False)
            for missing in (True, False)
        ]

    assert_same_both_ways(every_way, monkeypatch)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("y", VECTORS)
def test_vectors_get_what_the_general_checks_give(y, monkeypatch):
    checks = (
        lambda: inputs.check_targets(y, 3),
        lambda: inputs.check_sample_weight(y, 3),
        lambda: inputs.check_labels(y, 3, None, None),
    )
    assert_same_both_ways(lambda: [outcome(check) for check in checks], monkeypatch)


def test_fractions_are_not_labels():
    with pytest.raises(ValueError, match="continuous"):
        inputs.check_labels(np.array([0, 1, 0.5]), 3, None, None)
