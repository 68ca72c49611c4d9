import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import load_svmlight_file

import widemargin as wm
from tests.readers.svmlight.test_reader import random_floats


def test_the_text_is_what_a_person_would_write(tmp_path):
    wm.write_svmlight([[0.1, 0, -3], [0, 0, 0], [1e-7, 2.5e20, 0.0012]], [1, -1, 2], tmp_path / "f")
    assert (tmp_path / "f").read_text() == "1 1:0.1 3:-3\n-1\n2 1:1e-7 2:2.5e+20 3:0.0012\n"


def test_every_number_survives_another_reader(tmp_path):
    powers = np.concatenate([2.0 ** np.arange(-1074, 1024), 10.0 ** np.arange(-307, 309)])
    normal = np.random.default_rng(0).normal(size=50_000)
    near = [np.nextafter(powers, 0), np.nextafter(powers, np.inf), [np.finfo(float).max]]
    values = np.concatenate([random_floats(100_000), normal, normal * 1e15, powers, *near])
    wm.write_svmlight(values[:, None], values, tmp_path / "f", n_jobs=3)
    X, y = load_svmlight_file(str(tmp_path / "f"))
    assert np.array_equal(X.toarray().ravel(), values)
    assert np.array_equal(y, values)


@pytest.mark.parametrize("name", ["f", "f.gz", "f.bz2", "f.xz"])
@pytest.mark.parametrize("zero_based", [False, True])
@pytest.mark.parametrize("form", [np.float32, np.int8, sp.csc_array, sp.coo_matrix])
def test_empty_edge_columns_survive(tmp_path, name, zero_based, form):
    X = form(np.array([[0, 1.1, 0, 0], [0, 0, -2, 0]]))
    wm.write_svmlight(X, [3, 4], tmp_path / name, zero_based=zero_based)
    back, y = wm.read_svmlight(tmp_path / name)
    assert np.array_equal(back.toarray(), X.toarray() if sp.issparse(X) else X)
    assert y.tolist() == [3, 4]
    assert (tmp_path / name).read_bytes().startswith(b"3 ") == (name == "f")


def test_repeated_entries_are_summed_and_the_callers_matrix_is_untouched(tmp_path):
    X = sp.csr_matrix(([1.0, 2.0, 4.0], [1, 0, 1], [0, 3]), shape=(1, 2))
    wm.write_svmlight(X, [1], tmp_path / "f")
    assert (tmp_path / "f").read_text() == "1 1:2 2:5\n"
    assert X.indices.tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("X", "y", "cause"),
    [
        ([[1, 2], [3, np.nan]], [0, 1], r"X\[1, 1\]"),
        ([[1], [2]], [0, np.inf], r"y\[1\]"),
        ([[1], [2]], ["a", "b"], "y holds"),
        ([[1], [2]], [0], "2 rows"),
        ([1, 2], [0, 1], "matrix"),
    ],
)
def test_bad_input_leaves_the_older_file(tmp_path, X, y, cause):
    (tmp_path / "f").write_text("old")
    with pytest.raises(wm.InputError, match=cause):
        wm.write_svmlight(X, y, tmp_path / "f")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
