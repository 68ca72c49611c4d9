import numpy as np
import pytest
import scipy.sparse as sp

from widemargin.train.plans.preparation import choose_scaling

MEASUREMENTS = np.array([[1.0, 300.0], [2.0, 0.0]])
WORD_COUNTS = 7 * sp.eye(500, format="csr")


@pytest.mark.parametrize(
    ("X", "kernel", "chosen"),
    [
        (MEASUREMENTS, "rbf", "standard"),
        (sp.csr_matrix(MEASUREMENTS), "rbf", "standard"),
        (MEASUREMENTS * 1e-6, "linear", "standard"),
        (MEASUREMENTS / 300, "rbf", "none"),
        (MEASUREMENTS, "exp_chi2", "maxabs"),
        (MEASUREMENTS, "precomputed", "none"),
        (WORD_COUNTS, "rbf", "maxabs"),
        (WORD_COUNTS.toarray(), "rbf", "maxabs"),
    ],
)
def test_automatic_scaling_suits_the_data_and_the_kernel(X, kernel, chosen):
    assert choose_scaling(X, kernel, "auto") == chosen


def test_angles_are_left_unscaled():
    assert choose_scaling(np.array([[0.0], [19.0]]), "angular", "auto") == "none"
