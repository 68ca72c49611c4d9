"""Packed columns, and the rows that class pairs share."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.svm import SVC as LibsvmSVC

from tests import oracles
from widemargin import SVC
from widemargin.kernels import RBF
from widemargin.kernels.compute import packed, tiles
from widemargin.kernels.external import Precomputed
from widemargin.kernels.matrix import KernelMatrix
from widemargin.solvers.kernel.class_rows import ClassRows
from widemargin.solvers.kernel.row_cache import CachedRows


def written(columns, rows):
    """Into every other row of a poisoned table, last row first."""
    width = len(columns.points)
    table = np.full((2 * len(rows), width), np.nan, columns.evaluator.dtype)
    tiles.write_rows(columns, rows, table.reshape(-1), 2 * width * np.arange(len(rows))[::-1], 2)
    assert np.isnan(table[1::2]).all()
    return table[::2][::-1]


@pytest.mark.parametrize("vector_bytes", [64, 128])
@pytest.mark.parametrize(("rows", "count", "width"), [(1, 1, 65), (7, 33, 257), (13, 1100, 600)])
def test_packed_columns_match_a_naive_twin(monkeypatch, vector_bytes, rows, count, width):
    monkeypatch.setattr(packed, "vector_bytes", lambda: vector_bytes)
    random = np.random.default_rng(width)
    X = random.normal(size=(count + rows, width))
    evaluator, points, _ = KernelMatrix(RBF(1 / width), X).prepared(np.float32)
    a, b = random.permutation(len(X))[:rows], random.permutation(len(X))[:count]
    values = written(evaluator.columns(points[b]), points[a])
    np.testing.assert_allclose(values, oracles.gaussian(X[a], X[b], 1 / width), atol=2e-6)


def test_a_value_does_not_depend_on_what_is_asked_with_it_even_far_out():
    X = np.random.default_rng(0).normal(size=(200, 90))
    X[::20] += 3000  # an expanded distance between two of these would cancel
    evaluator, points, _ = KernelMatrix(RBF(0.01), X).prepared(np.float32)
    columns = evaluator.columns(points)
    together = written(columns, points[:41])
    np.testing.assert_allclose(together, oracles.gaussian(X[:41], X, 0.01), atol=1e-4)
    for row in (0, 1, 40):
        np.testing.assert_array_equal(written(columns, points[row : row + 1])[0], together[row])


@pytest.mark.parametrize("room", [0, 7, 1000])
def test_pairs_get_right_rows_however_few_are_kept(room):
    X, y = oracles.noisy_classes(150, 90, classes=3)
    evaluator, points, _ = KernelMatrix(RBF(0.01), X).prepared(np.float32)
    members = [np.flatnonzero(y == code) for code in range(3)]
    common, gram = ClassRows(evaluator, points, members, 50 * room), oracles.gaussian(X, X, 0.01)
    for turn, (first, second) in enumerate([(0, 1), (0, 2), (1, 2), (0, 1), (0, 1)]):
        rows = np.concatenate([members[first], members[second]])
        asked, table = rows[turn % 3 :: 3], np.full(100 * 100, np.nan, np.float32)
        common.source(evaluator, rows)(points[asked], table, 100 * np.arange(len(asked)), 2)
        found = table.reshape(100, 100)[: len(asked)]
        np.testing.assert_allclose(found, gram[np.ix_(asked, rows)], atol=2e-6)


@pytest.mark.parametrize("form", ["dense", "sparse"])
def test_sharing_changes_no_bit_of_the_model(monkeypatch, form):
    X, y = oracles.noisy_classes(2000, 90 if form == "dense" else 400, classes=4, spread=0.4)
    if form == "sparse":
        X = sp.csr_array(X * (np.abs(X) > 0.55))
    asked, write = [], ClassRows._write
    monkeypatch.setattr(ClassRows, "_write", lambda *a: (asked.append(1), write(*a)))
    shared = [SVC(n_jobs=threads).fit(X, y) for threads in (1, 3)]
    assert asked
    monkeypatch.setattr(ClassRows, "if_it_pays", lambda *_: None)
    alone = SVC(n_jobs=1).fit(X, y)
    for model in shared:
        np.testing.assert_array_equal(model.support_, alone.support_)
        assert abs(model.dual_coef_ - alone.dual_coef_).max() == 0
    if form == "dense":
        ours, theirs = (
            model.set_params(decision_function_shape="ovo").decision_function(X[:100])
            for model in (alone, LibsvmSVC().fit(X, y))
        )
        np.testing.assert_allclose(ours, theirs, atol=3e-3)


def test_a_block_of_a_users_matrix_is_not_taken_to_be_symmetric():
    values = np.random.default_rng(0).random((60, 60), np.float32)
    evaluator, points, _ = KernelMatrix(Precomputed(), values).prepared(np.float32)
    rows, every = CachedRows(evaluator, points, 1, 1 << 20), np.arange(60)
    rows.product(every, every[::3], np.ones(20))
    np.testing.assert_array_equal(rows.block(every)[: 60 * 60].reshape(60, 60), values)


def test_the_columns_of_many_small_classes_stay_within_the_budget():
    X, y = oracles.noisy_classes(60, 90, classes=20)
    evaluator, points, _ = KernelMatrix(RBF(0.01), X).prepared(np.float32)
    members = [np.flatnonzero(y == code) for code in range(20)]
    held = sum(evaluator.columns(points[rows])._panels.nbytes for rows in members)
    assert ClassRows.if_it_pays(evaluator, points, members, held - 1) is None
    assert held < ClassRows.if_it_pays(evaluator, points, members, 10 * held).most_bytes


def test_a_hard_margin_shares_rows_in_the_precision_that_it_uses(monkeypatch):
    X, y = oracles.noisy_classes(1200, 90, classes=3, spread=0.4)
    served, source = [], ClassRows.source
    monkeypatch.setattr(ClassRows, "source", lambda *a: served.append(source(*a)) or served[-1])
    assert SVC(C=np.inf).fit(X, y).score(X, y) == 1
    assert served
    assert None not in served
