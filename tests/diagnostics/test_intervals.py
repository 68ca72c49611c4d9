from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics

from widemargin.diagnostics.evidence import Evidence
from widemargin.diagnostics.intervals import scores_of

COSTS = np.array([[0, 1.0], [5, 0]])


def classes(seed, size=400):
    random = np.random.default_rng(seed)
    truth = (random.random(size) < 0.3).astype(int)
    chances = softmax((np.eye(2)[truth] + random.normal(size=(size, 2))).round(1), axis=1)
    return Evidence(
        np.empty((size, 1)), np.arange(size), truth, chances.argmax(axis=1), labels=["a", "b"],
        scores=chances, are_probabilities=True, costs=COSTS, weights=random.uniform(0.2, 2, size),
    )  # fmt: skip


def quantities(seed, size=400):
    truth, noise = np.random.default_rng(seed).normal(size=(2, size))
    weights = np.linspace(0.2, 2, size)
    return Evidence(np.empty((size, 1)), np.arange(size), truth, truth + noise / 2, weights=weights)


def by_name(evidence):
    return {score.name: score for score in scores_of(evidence)}


def test_class_scores_and_baselines_agree_with_scikit_learn():
    e = classes(0)
    found, weighted = by_name(e), {"sample_weight": e.weights}
    for name, oracle in {
        "accuracy": metrics.accuracy_score,
        "balanced_accuracy": metrics.balanced_accuracy_score,
        "f1_macro": lambda *pair, **more: metrics.f1_score(*pair, average="macro", **more),
    }.items():
        assert found[name].value == pytest.approx(oracle(e.truth, e.predicted, **weighted))
        assert found[name].baseline == pytest.approx(oracle(e.truth, 0 * e.truth, **weighted))
    for name, oracle in {"roc_auc": metrics.roc_auc_score, "log_loss": metrics.log_loss}.items():
        assert found[name].value == pytest.approx(oracle(e.truth, e.scores[:, 1], **weighted))
    assert found["mean_cost"].baseline == pytest.approx(np.average(1 - e.truth, weights=e.weights))


@pytest.mark.parametrize("unit", [1, 1e100])
def test_errors_agree_with_scikit_learn_in_any_unit(unit):
    e = quantities(0)
    found = by_name(replace(e, truth=unit * e.truth, predicted=unit * e.predicted))
    for name, oracle, scale in [
        ("rmse", metrics.root_mean_squared_error, unit),
        ("mae", metrics.mean_absolute_error, unit),
        ("r2", metrics.r2_score, 1),
    ]:
        expected = scale * oracle(e.truth, e.predicted, sample_weight=e.weights)
        assert found[name].value == pytest.approx(expected)
        assert found[name].low < expected < found[name].high < np.inf


@pytest.mark.parametrize("draw", [classes, quantities])
def test_intervals_hold_the_true_score_95_times_in_100(draw):
    samples = [by_name(draw(seed)) for seed in range(1, 801)]
    for name, true in by_name(draw(0, 400_000)).items():
        covered = np.mean([each[name].low <= true.value <= each[name].high for each in samples])
        assert 0.92 < covered < 0.98, name


def test_copies_in_one_group_add_no_certainty():
    e = replace(classes(0), scores=None, weights=None)
    rows = np.tile(e.rows, 10)
    copies = replace(e, rows=rows, truth=e.truth[rows], predicted=e.predicted[rows], groups=rows)
    for once, often in zip(scores_of(e), scores_of(copies), strict=True):
        assert often.high - often.low == pytest.approx(once.high - once.low, rel=0.08)


def test_no_mistakes_in_ten_rows_is_no_certainty():
    e = classes(0, 10)
    accuracy = by_name(replace(e, predicted=e.truth, weights=None))["accuracy"]
    assert (accuracy.low, accuracy.high) == pytest.approx((0.7225, 1), abs=1e-4)
