import gzip
import io
import warnings
import zipfile

import numpy as np
import pytest

from widemargin import InputError
from widemargin.readers.batches import Reading, read_batches
from widemargin.readers.dataset import Expected, read_dataset
from widemargin.readers.tables.options import TableOptions

X = np.array([[1, 0], [0, 2], [3, 4]], np.float32)


def npz_bytes(**arrays):
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays)
    return buffer.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content, expected=None, **options):
        """For training, or for a model that expects these columns."""
        path = tmp_path / "misleading.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        if expected is None:
            return read_dataset(path, **options)
        [batch] = read_batches(path, expected, Reading(**options))
        return batch

    return read


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("y", [["a", "é", "a"], [["a"], ["é"], ["a"]], [b"a", "é".encode(), b"a"]])
def test_npz_is_found_by_content(read, pack, y):
    data = read(pack(npz_bytes(X=np.asfortranarray(X.astype(">f4")), y=y)))
    assert data.X.dtype == np.float32
    assert (data.X.tolist(), data.y.tolist()) == (X.tolist(), ["a", "é", "a"])


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"X": X}, "no array named y"),
        ({"data": X, "y": [1, 2, 3]}, r"no array named X, only \['data', 'y'\]"),
        ({"X": X, "y": np.array([1, 2, None])}, "Python objects"),
        ({"X": X, "y": [b"\xe9", b"a", b"b"]}, "not UTF-8"),
        ({"data": [1], "indices": [0], "indptr": [0, 1]}, "sparse matrix with no labels"),
        ({"X": X, "y": [1, 2]}, "each of 3 rows"),
        ({"X": X[0], "y": [1, 2]}, "shape"),
        ({"X": X * 1j, "y": [1, 2, 3]}, "complex"),
        ({"X": np.where(X == 2, np.nan, X), "y": [1, 2, 3]}, r"X\[1, 1\] is nan"),
    ],
)
def test_a_bad_npz_names_the_cause(read, arrays, cause):
    with pytest.raises(InputError, match=cause):
        read(npz_bytes(**arrays))


def test_a_damaged_npz_is_refused_before_allocating(read):
    with pytest.raises(InputError, match="cut short"):
        read(npz_bytes(X=X, y=[1, 2, 3])[:-30])
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive, archive.open("X.npy", "w") as member:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**9, 10**9)}
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(InputError, match="header promises"):
        read(buffer.getvalue())


def test_options_of_tables_are_refused_for_other_formats(read):
    with pytest.raises(InputError, match=r"--sep does not apply .* a LIBSVM file"):
        read("1 1:2\n", table=TableOptions(sep=";"))
    with pytest.raises(InputError, match=r"--target does not apply .* an npz file"):
        read(npz_bytes(X=X, y=[1, 2, 3]), target="y")


def test_labels_keep_their_first_spelling_and_may_be_absent_for_prediction(read):
    assert read("\ufeff+1 1:1\n  007 1:2\n1 1:3\n").spellings == {1: "+1", 7: "007"}
    assert read("1:1 2:5\n3 2:2\n", Expected(2, 1)).X.toarray().tolist() == [[1, 5], [0, 2]]
    assert read(npz_bytes(X=X), Expected(2)).X.shape == (3, 2)


@pytest.mark.parametrize(
    ("base", "line", "row", "notice"),
    [
        (0, "1 1:5 2:6", [0, 5, 6], None),  # happens to lack index 0
        (1, "1 1:5", [5, 0, 0], None),
        (1, "1 1:5 9:0", [5, 0, 0], None),
        (1, "1 1:5 9:7", [5, 0, 0], "ignored 1 values"),
        (1, "1 0:4 1:5 3:6", [5, 0, 6], "ignored 1 values"),  # training happened to lack index 0
        (1, "1 0:4 2:6", [4, 0, 6], "read as zero-based"),
        (0, "1 1:4 3:6", [0, 4, 0], "--index-base 1"),
        (None, "1 0:4", [4, 0, 0], None),
        (None, "1 1:4", [4, 0, 0], None),
    ],
)
def test_a_test_file_is_aligned_with_the_training_file(read, base, line, row, notice):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert read(line, Expected(3, base)).X.toarray().tolist() == [row]
    assert [notice in str(warning.message) for warning in caught] == [True] * bool(notice)


def test_an_unclear_numbering_is_asked_about(read):
    with pytest.raises(InputError, match="--index-base 0"):
        read("1 0:4 1:5", Expected(3, 1))
    assert read("1 0:4 1:5", Expected(3, 1), index_base=0).X.toarray().tolist() == [[4, 5, 0]]
