import numpy as np
import pytest
from sklearn import metrics

import widemargin as wm
from widemargin.decision.tradeoff import Tradeoff
from widemargin.train.tuning.scorers import mean_average_precision

RANDOM = np.random.default_rng(0)
SCORES = RANDOM.random(300).round(2)  # with ties, and a zero
IS_CASE, WEIGHTS = RANDOM.random(300) < 0.7 * SCORES, RANDOM.random(300) + 0.5
CURVE = Tradeoff.of(IS_CASE, SCORES, WEIGHTS)


def measured(score):
    return np.array([score(IS_CASE, t < SCORES, sample_weight=WEIGHTS) for t in CURVE.thresholds])


def test_each_threshold_has_scikit_learn_s_figures():
    np.testing.assert_allclose(CURVE.recall, measured(metrics.recall_score))
    np.testing.assert_allclose(CURVE.precision, measured(metrics.precision_score))
    assert CURVE.for_f1() == measured(metrics.f1_score).argmax()
    area = mean_average_precision(IS_CASE[:, None], SCORES[:, None], WEIGHTS, 0)
    assert area == pytest.approx(
        metrics.average_precision_score(IS_CASE, SCORES, sample_weight=WEIGHTS)
    )


@pytest.mark.parametrize("aim", [0.3, 0.55, 1.0])
def test_a_recall_is_met_by_the_highest_threshold_that_can(aim):
    at = CURVE.for_recall(aim)
    assert CURVE.recall[at] >= aim > CURVE.recall[at - 1]


def test_a_precision_catches_the_most_that_it_can_or_is_refused_with_the_best():
    at = CURVE.for_precision(0.5)
    assert CURVE.precision[at] >= 0.5
    assert CURVE.recall[at] == CURVE.recall[CURVE.precision >= 0.5].max()
    with pytest.raises(wm.InputError, match="The best is") as refusal:
        CURVE.for_precision(0.99)
    best = float(str(refusal.value).split("precision=")[2].split("`")[0])
    assert CURVE.precision[CURVE.for_precision(best)] >= best
    with pytest.raises(wm.InputError):
        CURVE.for_precision(best + 0.01)
