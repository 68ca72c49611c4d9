import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.calibration import calibration_curve
from sklearn.metrics import average_precision_score, roc_auc_score

from widemargin.diagnostics.curves import class_curves, reliability, wilson


@pytest.mark.parametrize("digits", [0, 8])
@pytest.mark.parametrize(
    ("precision", "oracle"), [(False, roc_auc_score), (True, average_precision_score)]
)
def test_areas_are_exact_with_ties_though_the_points_are_few(digits, precision, oracle):
    random = np.random.default_rng(0)
    truth = random.choice(3, 20_000, p=[0.9, 0.09, 0.01])
    scores = (np.eye(4)[truth] + random.normal(size=(len(truth), 4))).round(digits)
    curves = class_curves(truth, scores, range(4), precision=precision)
    assert [curve.place for curve in curves] == [0, 1, 2]
    for curve in curves:
        assert curve.area == pytest.approx(oracle(truth == curve.place, scores[:, curve.place]))
        drawn = np.diff(curve.x) @ curve.y[1:] if precision else np.trapezoid(curve.y, curve.x)
        assert drawn == pytest.approx(curve.area, abs=0.003)
        assert len(curve.x) <= 601


def test_reliability_agrees_with_scikit_learn():
    random = np.random.default_rng(0)
    chance = random.random(3000)
    truth = (random.random(3000) < chance**2).astype(int)
    found = reliability(truth, np.column_stack([1 - chance, chance]))
    assert np.allclose([found.observed, found.stated], calibration_curve(truth, chance, n_bins=10))
    assert found.error == pytest.approx(1 / 6, abs=0.02)


@pytest.mark.parametrize(("hits", "rows"), [(0, 5), (7, 20), (344, 344)])
def test_wilson_agrees_with_scipy(hits, rows):
    expected = binomtest(hits, rows).proportion_ci(method="wilson")
    assert wilson(hits / rows, rows) == pytest.approx(tuple(expected), abs=1e-6)
