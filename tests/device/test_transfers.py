"""What crosses between the host and the device, and what the device holds."""

import itertools
import math

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

import widemargin as wm
from tests.device.problems import blobs
from widemargin.kernels import on_device
from widemargin.kernels.on_device import DeviceKernel, DeviceMatrix
from widemargin.solvers.gram.on_device import DeviceGram
from widemargin.solvers.gram.operator import GramOperator
from widemargin.solvers.kernel.device.rows import DeviceRows

WORKING_SET = 96


@pytest.mark.parametrize("rows", [600, 1800])
def test_a_round_sends_the_same_few_small_arrays_whatever_the_rows(stand_in, rows):
    X, y, _, _ = blobs(rows)
    wm.SVC(device="cuda").fit(X, y)
    transfers = stand_in.transfers
    is_block = [way == "down" and len(s) == 2 and s[0] == s[1] > 2 for way, s in transfers]
    starts = np.flatnonzero(is_block)
    assert len(starts) > 5
    for start, stop in itertools.pairwise(starts):
        (_, block), *others = transfers[start:stop]
        assert block[0] <= WORKING_SET
        assert [way for way, _ in others] == ["up"] * 4 + ["down", "up"]
        assert sum(math.prod(shape) for _, shape in others) <= 12 * WORKING_SET
    assert stand_in.shapes("down").count((rows,)) <= 3  # |x|^2 in each precision, and the gradient


def test_pairs_and_folds_share_one_upload_of_the_rows(stand_in):
    X, y, _, _ = blobs(800, classes=4)
    wm.SVC(device="cuda", probability=True, n_jobs=2).fit(X, y)
    assert [shape for shape in stand_in.shapes("up") if shape[1:] == (6,)] == [(800, 6)]


@pytest.mark.parametrize(("memory", "uploads"), [(1 << 30, 1), (50_000, 0)])
def test_the_audit_is_exact_and_stays_on_the_host_if_room_is_short(
    stand_in, monkeypatch, memory, uploads
):
    monkeypatch.setattr(on_device, "_UPLOAD_VALUES", 1600)
    X, stand_in.memory = (blobs(200)[0] + 1e3).astype(np.float32), memory
    rows, columns = np.arange(5, 45), np.arange(0, 200, 2)
    coef = np.random.default_rng(0).normal(size=100)
    found = DeviceMatrix(wm.kernels.RBF(0.2), X, stand_in, 1).exact_product(rows, columns, coef, 1)
    centred = X.astype(np.float64) - 1e3
    expected = rbf_kernel(centred[rows], centred[columns], 0.2) @ coef
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-12)
    assert stand_in.shapes("up").count((200, 6)) == uploads


def test_ridge_fetches_only_vectors(stand_in):
    X, _, target, _ = blobs()
    assert wm.KernelRidge(kernel="rbf", device="cuda").fit(X, target).certificate_.converged
    assert max(map(math.prod, stand_in.shapes("down"))) == len(X)


@pytest.mark.parametrize("kernel", [wm.kernels.RBF(0.2), wm.kernels.Polynomial(2, 0.3, 1.0)])
def test_the_diagonal_of_ridge_is_the_cpus(stand_in, kernel):
    matrix, weights = DeviceMatrix(kernel, blobs(60)[0], stand_in, 1), np.arange(60) % 3.0
    expected = GramOperator(matrix, weights, True, 1).diagonal()
    np.testing.assert_allclose(DeviceGram(matrix, weights, True, 1, 1 << 20).diagonal(), expected)


def test_prediction_keeps_the_vectors_on_the_device(stand_in):
    X, y, _, queries = blobs(classes=3)
    model = wm.SVC().fit(X, y).set_params(device="cuda")
    model.predict(queries)
    stand_in.transfers.clear()
    model.predict(queries)
    assert stand_in.transfers == [("up", (50, 6)), ("down", (3, 50, 2))]


@pytest.mark.parametrize("budget", [1, 40_000, 1 << 20])
def test_the_row_cache_keeps_to_its_budget_and_gives_true_values(stand_in, monkeypatch, budget):
    X, random, computed = blobs(200)[0], np.random.default_rng(0), []
    resident = DeviceMatrix(wm.kernels.RBF(0.2), X, stand_in, 1).resident(np.float64)
    rows, block = DeviceRows(resident, np.arange(200), budget, 200), DeviceKernel.block
    monkeypatch.setattr(
        DeviceKernel, "block", lambda k, a, b: computed.append(a.shape[0]) or block(k, a, b)
    )
    for _ in range(20):
        changed, change = random.permutation(30)[:11], random.normal(size=11)
        found = stand_in.download(rows.scores(changed, change))
        np.testing.assert_allclose(found, change @ rbf_kernel(X[changed], X, 0.2), atol=1e-12)
    assert 8 * rows._table.size <= budget
    assert {1: 220, 1 << 20: 30}.get(budget, sum(computed)) == sum(computed) <= 220


def test_float32_rows_are_summed_in_float64(stand_in):
    X = blobs(200)[0]
    resident = DeviceMatrix(wm.kernels.RBF(0.2), X, stand_in, 1).resident(np.float32)
    rows, changed = DeviceRows(resident, np.arange(200), 1 << 20, 200), np.arange(50)
    change = np.random.default_rng(0).normal(size=50)
    computed, cached = (stand_in.download(rows.scores(changed, change)) for _ in range(2))
    expected = change @ stand_in.download(rows._table[:50, :]).astype(np.float64)
    np.testing.assert_allclose([computed, cached], [expected, expected], rtol=0, atol=1e-12)
