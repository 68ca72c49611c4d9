import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_softmax

from widemargin.solvers.calibration import couple, fit_sigmoid, fit_softmax
from widemargin.solvers.folds import FOLDS, deal_folds


def scored(count, rows=200):
    random = np.random.default_rng(0)
    codes = random.integers(count, size=rows)
    scores = random.normal(size=(rows, count)) + 1.5 * np.eye(count)[codes] + np.arange(count)
    return scores, codes, random.random(rows)


def by_a_general_minimiser(scores, codes, weights):
    count, sizes = scores.shape[1], np.bincount(codes)[codes, None]
    targets = np.where(np.eye(count)[codes], sizes + 0.5, 0.5 / (count - 1)) / (sizes + 1)

    def logs(point):
        return log_softmax(point[0] * scores + point[1:], axis=1)

    found = minimize(lambda p: -weights @ (targets * logs(p)).sum(1), np.zeros(count + 1), tol=1e-9)
    return logs(found.x)


@pytest.mark.parametrize("size", [1, 1e10, 1e-10, 1e200])
def test_fits_reach_the_optimum_whatever_the_size_of_the_scores(size):
    scores, codes, weights = scored(4)
    slope, offsets = fit_softmax(size * scores, codes, weights)
    expected = by_a_general_minimiser(scores, codes, weights)
    np.testing.assert_allclose(log_softmax(slope * size * scores + offsets, 1), expected, atol=1e-5)

    scores, codes, weights = scored(2)
    difference = size * (scores[:, 1] - scores[:, 0])
    slope, offset = fit_sigmoid(difference, codes == 1, weights)
    expected = np.exp(by_a_general_minimiser(scores, codes, weights)[:, 1])
    np.testing.assert_allclose(expit(slope * difference + offset), expected, atol=1e-6)


def test_offsets_that_gain_nothing_are_left_out():
    scores, codes, weights = scored(3)
    scores = scores - np.arange(3)
    assert not fit_softmax(scores, codes, weights)[1].any()
    mirrored = np.append(scores[:, 0] - 0.75, 0.75 - scores[:, 0])
    assert fit_sigmoid(mirrored + 0.02, np.append(codes == 0, codes > 0), np.ones(400))[1] == 0


@pytest.mark.parametrize("factor", [0, -1])
def test_useless_scores_give_the_class_frequencies_and_never_a_falling_curve(factor):
    scores, codes, _ = scored(2)
    scores, weights = factor * scores, np.ones(len(codes))
    slope, offset = fit_sigmoid(scores[:, 1], codes == 1, weights)
    assert slope > 0
    np.testing.assert_allclose(expit(slope * scores[:, 1] + offset), codes.mean(), atol=2e-3)
    slope, offsets = fit_softmax(scores, codes, weights)
    assert slope > 0
    found = np.exp(log_softmax(slope * scores + offsets, 1)[:, 1])
    np.testing.assert_allclose(found, codes.mean(), atol=2e-3)


@pytest.mark.parametrize("count", [3, 12])
def test_coupling_recovers_probabilities_from_their_own_pairs(count):
    p = np.random.default_rng(0).dirichlet(np.ones(count), 50)
    first, second = np.triu_indices(count, 1)
    found = couple(p[:, first] / (p[:, first] + p[:, second]), count)
    np.testing.assert_allclose(found, p, atol=5e-3)
    np.testing.assert_allclose(found.sum(axis=1), 1)


def test_pairs_that_are_certain_and_go_round_in_a_circle_are_even():
    np.testing.assert_allclose(couple(np.array([[1.0, 0, 1]]), 3), 1 / 3)


def test_folds_are_stratified_and_never_take_a_tiny_class_or_an_idle_row():
    codes = np.repeat([0, 1, 2], [21, 5, 4])
    folds = deal_folds(codes, np.arange(30) > 0, np.arange(30), seed=0)
    assert np.bincount(folds[1:21]).tolist() == [4] * FOLDS
    assert sorted(folds[21:26]) == list(range(FOLDS))
    assert set(folds[26:]) == {folds[0]} == {-1}


def test_copies_with_different_labels_share_a_fold_and_spread_the_rare_class():
    codes, firsts = np.repeat([0, 1], [40, 5]), np.append(np.arange(40), np.arange(5) * 7)
    folds = deal_folds(codes, np.ones(45), firsts, seed=0)
    np.testing.assert_array_equal(folds, folds[firsts])
    assert sorted(folds[40:]) == list(range(FOLDS))
