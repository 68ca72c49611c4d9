import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from widemargin import InputError
from widemargin.preprocessing.steps import ColumnScaler, FileInput

ORACLES = {"standard": StandardScaler(), "minmax": MinMaxScaler((-1, 1)), "maxabs": MaxAbsScaler()}


@parametrize_with_checks([FileInput(), *map(ColumnScaler, ORACLES)])
def test_scikit_learn_protocol(estimator, check):
    check(estimator)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix, sp.csc_array])
@pytest.mark.parametrize("method", ORACLES)
def test_omitted_zeros_count_as_values(method, form):
    random = np.random.default_rng(0)
    X, queries = (
        random.uniform(1, 9, (2, 50, 4)) * (random.random((2, 50, 4)) < 0.5) * [1, -1, 9, 1]
    )
    scaled = ColumnScaler(method).fit(form(X)).transform(form(queries))
    assert sp.issparse(scaled) == (method == "maxabs" and form is not np.asarray)
    scaled = scaled.toarray() if sp.issparse(scaled) else scaled
    np.testing.assert_allclose(scaled, ORACLES[method].fit(X).transform(queries), atol=1e-14)


@pytest.mark.parametrize("form", [np.array, sp.csr_matrix])
@pytest.mark.parametrize("method", ["standard", "minmax"])
def test_a_constant_column_becomes_zero_and_magnitude_does_not_matter(method, form):
    scaler = ColumnScaler(method).fit(form([[0.1, 0, 1e200, 1e9], [0.1, 0, 3e200, 1e9 + 2]] * 3))
    np.testing.assert_allclose(scaler.transform(form([[5, 5, 3e200, 1e9]])), [[0, 0, 1, -1]])


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, bool])
def test_narrow_types_are_not_widened_to_float64(dtype):
    assert ColumnScaler().fit_transform(np.eye(3, dtype=dtype)).dtype == np.float32


def test_very_wide_sparse_data_is_never_made_dense():
    rows = np.arange(1000)
    X = sp.csr_matrix((rows + 1.0, (rows, rows * 2_000_000)), shape=(1000, 2**31 - 2))
    assert ColumnScaler("maxabs").fit_transform(X).data.tolist() == [1] * 1000
    for method in ("standard", "minmax"):
        with pytest.raises(InputError, match='scale="maxabs"'):
            ColumnScaler(method).fit_transform(X)


def test_a_column_that_is_constant_but_for_rounding_is_not_magnified():
    scaler = ColumnScaler().fit([[0.3], [0.3], [0.1 + 0.2]])
    assert scaler.transform([[0.3001]]).tolist() == [[0]]
