"""Warm folds on shared kernel values, against separate fits from nothing."""

import numpy as np
import pytest

import widemargin as wm
from widemargin.kernels.matrix import KernelMatrix
from widemargin.runtime.progress import Monitor
from widemargin.solvers.folds import FOLDS, deal_folds
from widemargin.solvers.kernel import held_out, reductions
from widemargin.solvers.kernel.problem import Effort
from widemargin.solvers.kernel.stored import StoredBlock
from widemargin.solvers.solution import Stop

RANDOM = np.random.default_rng(0)
CODES = np.arange(150) % 3
X = RANDOM.normal(size=(150, 3)) + 1.5 * np.eye(3)[CODES]
WEIGHTS = RANDOM.uniform(0.5, 2, 150)
ROWS, KERNEL = np.arange(150), wm.kernels.RBF(0.5)
FOLD_OF = deal_folds(CODES, WEIGHTS, ROWS, 0)


def whole_and_separate(y, **parameters):
    expected = np.empty((150, y.max() + 1) if y.max() > 1 else 150)
    model = wm.SVC(kernel=KERNEL, **parameters)
    whole = model.fit(X, y, WEIGHTS).decision_function(X)
    for fold in range(FOLDS):
        held = fold == FOLD_OF
        own = model.fit(X[~held], y[~held], WEIGHTS[~held]).decision_function(X)
        standard = (own[held] - own[~held].mean(axis=0)) / own[~held].std(axis=0)
        expected[held] = whole[~held].mean(axis=0) + standard * whole[~held].std(axis=0)
    model.fit(X, y, WEIGHTS)
    coef = np.zeros((len(model.dual_coef_), 150))
    coef[:, model.support_] = model.dual_coef_
    return model, coef, expected


@pytest.mark.parametrize(
    ("parameters", "form"),
    [
        ({}, {}),
        ({"loss": "squared_hinge"}, {"squared": True}),
        ({"penalize_intercept": True}, {"intercept_penalty": 1.0}),
        ({"fit_intercept": False}, {"intercept_penalty": np.inf}),
        ({"C": np.inf}, {}),
    ],
)
def test_two_classes(parameters, form):
    y = (CODES == 0).astype(int)
    model, coef, expected = whole_and_separate(y, **parameters)
    posed = reductions.classifier(
        KernelMatrix(KERNEL, X), ROWS, 2.0 * y - 1, model.C * WEIGHTS, None, **form
    )
    whole = (coef[0], model.intercept_[0], model.decision_function(X), FOLD_OF)
    found = held_out.binary_scores(posed.program, *whole, Effort(finish=True))
    np.testing.assert_allclose(found.scores, expected, atol=1e-5)
    if model.C == 1:  # as large problems are solved: roughly
        rough = held_out.binary_scores(posed.program, *whole, Effort()).scores
        assert np.abs(rough - expected).mean() < 0.2 * np.abs(whole[2] - expected).mean()


def plain_hinge():
    y = (CODES == 0).astype(int)
    model, coef, expected = whole_and_separate(y)
    posed = reductions.classifier(KernelMatrix(KERNEL, X), ROWS, 2.0 * y - 1, WEIGHTS, None)
    whole = (posed.program, coef[0], model.intercept_[0], model.decision_function(X), FOLD_OF)
    return whole, expected


@pytest.mark.parametrize("solved", [0, 2, FOLDS])
def test_the_block_solver_takes_the_folds_that_a_stored_block_gives_up(monkeypatch, solved):
    whole, expected = plain_hinge()
    solve, calls = StoredBlock.solve, []

    def giving_up(*arguments):
        calls.append(solve(*arguments))
        return calls[-1] if len(calls) <= solved else None

    monkeypatch.setattr(StoredBlock, "solve", giving_up)
    found = held_out.binary_scores(*whole, Effort(finish=True))
    assert len(calls) == min(solved + 1, FOLDS)
    assert found.stops == {Stop.CONVERGED}
    np.testing.assert_allclose(found.scores, expected, atol=1e-5)


def test_folds_keep_to_the_iteration_limit():
    whole, _ = plain_hinge()
    assert held_out.binary_scores(*whole, Effort(max_iter=1)).stops == {Stop.ITERATION_LIMIT}


def test_no_kernel_values_are_computed_once_the_time_is_up(monkeypatch):
    whole, _ = plain_hinge()
    monkeypatch.setattr(KernelMatrix, "prepared", lambda *_: pytest.fail("the kernel was used"))
    found = held_out.binary_scores(*whole, Effort(monitor=Monitor(deadline=-np.inf)))
    assert found.stops == {Stop.TIME_LIMIT}
    np.testing.assert_array_equal(found.scores, whole[3])


def test_crammer_singer():
    model, coef, expected = whole_and_separate(CODES, multi_class="crammer_singer")
    found = held_out.joint_scores(
        KernelMatrix(KERNEL, X), ROWS, CODES, WEIGHTS, 1.0,
        coef.T, model.decision_function(X), FOLD_OF, Effort(finish=True),
    )  # fmt: skip
    np.testing.assert_allclose(found.scores, expected, atol=1e-5)
