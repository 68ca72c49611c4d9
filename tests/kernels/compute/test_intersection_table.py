"""The table against the kernel values that it replaces."""

import numpy as np
import pytest
import scipy.sparse as sp

from widemargin import SVC, InputError
from widemargin.kernels import Intersection
from widemargin.kernels.compute.intersection_table import IntersectionTable
from widemargin.kernels.expansion import Expansion

FORMS = [np.asarray, sp.csr_array]


def histograms(count, counts, seed):
    random = np.random.default_rng(seed)
    X = random.random((count, 70)) * (random.random((count, 70)) < 0.4)
    X[0] = 0
    return (X * 5).astype(np.uint16) * 100 if counts else X


@pytest.mark.parametrize("vector_form", FORMS)
@pytest.mark.parametrize("query_form", FORMS)
@pytest.mark.parametrize("counts", [False, True])
@pytest.mark.parametrize(("sizes", "columns"), [([90], 1), ([90], 3), ([40, 0, 49, 1], 3)])
def test_sums_equal_the_definition(vector_form, query_form, counts, sizes, columns):
    V = histograms(90, counts, 0)
    V[:, 3] = 0
    Q = np.vstack([histograms(20, counts, 1), V[:5], np.full((1, 70), 1e300)])
    coef = np.random.default_rng(2).normal(size=(90, columns))
    K, group = np.minimum(Q[:, None], V).sum(axis=2), np.repeat(range(len(sizes)), sizes)
    expected = [K[:, group == g] @ coef[group == g] for g in range(len(sizes))]
    sums = IntersectionTable(vector_form(V), coef, sizes).sums(query_form(Q))
    np.testing.assert_allclose(sums, expected, rtol=0, atol=1e-13 * K.max())


def test_empty_stored_zero_and_very_wide_vectors():
    for form in FORMS:
        table = IntersectionTable(form(np.zeros((3, 2))), np.ones((3, 1)), [3])
        assert not table.sums(form(np.ones((2, 2)))).any()
    V = sp.csr_array(([0.0, 2.0, 3.0], [1, 4_999_999_999, 7], [0, 2, 3]), (2, 5_000_000_000))
    table = IntersectionTable(V, np.array([[1.0], [10.0]]), [2])
    assert table.sums(V).ravel().tolist() == [2, 30]


@pytest.mark.parametrize("classes", [2, 3])
def test_svc_takes_the_table_unasked_and_scores_as_by_tiles(classes, monkeypatch):
    X, Q, y = histograms(400, False, 0), histograms(1100, False, 1), np.arange(400) % classes
    with monkeypatch.context() as patch:
        patch.setattr(IntersectionTable, "suits", lambda *_: False)
        expected = SVC(kernel="intersection").fit(X, y).decision_function(Q)
    model = SVC(kernel="intersection").fit(X, y)
    monkeypatch.delattr(Expansion, "_sums")
    np.testing.assert_allclose(model.decision_function(Q), expected, atol=1e-10)


def test_overflow_names_the_row():
    expansion = Expansion(Intersection(), np.full((200, 2), 1e307), np.ones((200, 1)), [200], float)
    with pytest.raises(InputError, match="Row 1 "):
        expansion.evaluate(np.array([[1, 1], [1e307, 1e307]]), lambda sums: sums[0], 1)


def test_a_large_table_is_not_built_for_a_small_gain(monkeypatch):
    monkeypatch.setattr(
        "widemargin.kernels.compute.intersection_table.available_memory", lambda: 1 << 40
    )
    shapes = [(1400, 84), (1400, 8400), (14_000, 8400)]
    suited = [IntersectionTable.suits(np.broadcast_to(1.0, shape), 1, 15) for shape in shapes]
    assert suited == [True, False, True]
