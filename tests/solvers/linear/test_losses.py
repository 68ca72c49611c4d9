import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.solvers.linear.cases import signs_of
from widemargin.solvers.linear import duality, losses
from widemargin.solvers.linear.losses import Loss

SMOOTH = [loss for loss in Loss if loss not in (*losses.PIECEWISE_LINEAR, Loss.CRAMMER_SINGER)]
rng = np.random.default_rng(0)
Y, F = signs_of(np.arange(40) % 4), 2 * rng.normal(size=(40, 4))
COSTS = rng.integers(0, 3, (40, 1)) / 2


@pytest.mark.parametrize("loss", SMOOTH)
def test_derivatives_match_differences(loss):
    nudge = 1e-6 * np.eye(4)[0]
    for function, derivative in [
        (losses.values, losses.slopes),
        (losses.slopes, losses.curvatures),
    ]:
        rise = function(loss, Y, F + nudge, 0.3) - function(loss, Y, F - nudge, 0.3)
        assert_allclose(rise[:, 0] / 2e-6, derivative(loss, Y, F, 0.3)[:, 0], atol=1e-6)


@pytest.mark.parametrize("loss", SMOOTH)
def test_the_conjugate_is_tight_at_the_slope(loss):
    a = -COSTS * losses.slopes(loss, Y, F, 0.3)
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
