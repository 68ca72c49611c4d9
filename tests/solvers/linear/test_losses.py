import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from tests.solvers.linear.cases import signs_of
from widemargin.solvers.linear import duality, losses
from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.linear.primal import risks

SMOOTH = [loss for loss in Loss if loss not in (*losses.PIECEWISE_LINEAR, Loss.CRAMMER_SINGER)]
rng = np.random.default_rng(0)
Y, F = signs_of(np.arange(40) % 4), 2 * rng.normal(size=(40, 4))
COSTS = rng.integers(0, 3, (40, 1)) / 2


def by_differences(function):
    """Each row's derivative by each of its scores."""
    rises = [function(F + nudge) - function(F - nudge) for nudge in 1e-6 * np.eye(4)]
    return np.column_stack([rise.sum(axis=1) for rise in rises]) / 2e-6


@pytest.mark.parametrize("loss", losses.CURVED)
def test_slopes_match_differences(loss):
    expected = by_differences(lambda f: losses.values(loss, Y, f))
    assert_allclose(losses.slopes(loss, Y, F), expected, atol=1e-6)


@pytest.mark.parametrize("loss", losses.CURVES)
def test_curvatures_match_differences(loss):
    expected = by_differences(lambda f: losses.slopes(loss, Y, f))
    assert_allclose(losses.curvatures(loss, Y, F), expected, atol=1e-6)


@pytest.mark.parametrize("loss", SMOOTH)
def test_the_conjugate_is_tight_at_the_slope(loss):
    a = -COSTS * by_differences(lambda f: losses.values(loss, Y, f, 0.3))
    dual = losses.dual_terms(loss, Y, COSTS, a, 0.3).sum() - np.sum(a * F)
    assert dual == pytest.approx(np.sum(COSTS * losses.values(loss, Y, F, 0.3)))


@pytest.mark.parametrize("loss", [Loss.LOGISTIC, Loss.MULTINOMIAL])
def test_balancing_only_scales_down(loss):
    a = -COSTS * losses.slopes(loss, Y, F)
    even = duality.balanced(loss, Y, a)
    assert_allclose(even.sum(axis=0), 0, atol=1e-12)
    assert np.all((even * a >= 0) & (abs(even) <= abs(a)))
    assert_allclose(duality.balanced(loss, Y, even), even)
    assert even.any()


@pytest.mark.parametrize("loss", [Loss.LOGISTIC, Loss.MULTINOMIAL])
def test_a_confident_row_keeps_its_digits(loss):
    y, f = np.array([[1.0, -1.0]]), np.array([[100.0, 0.0]])
    assert_allclose(losses.values(loss, y, f)[0, 0], np.exp(-100))


def test_the_compiled_log_loss_is_exact_to_rounding_at_any_margin():
    margins = np.concatenate([sign * np.geomspace(1e-12, 600, 400) for sign in (1, -1)])
    ones, duals, curvature = np.ones(1), np.zeros(1), np.zeros(1)
    linearise = risks._linearise_curve(losses.CURVES[Loss.LOGISTIC])
    for margin in margins:
        value = linearise(ones, ones, np.array([margin]), duals, curvature)
        expected = np.logaddexp(0, -margin), expit(-margin), expit(margin) * expit(-margin)
        assert_allclose([value, duals[0], curvature[0]], expected, rtol=4e-16 * (3 + abs(margin)))
