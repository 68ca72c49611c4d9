import bz2
import gzip
import io
import lzma
import re
import sys
from decimal import Decimal, localcontext

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import widemargin as wm
from widemargin.readers import streams
from widemargin.readers.svmlight import parser as svmlight_parser
from widemargin.readers.svmlight import reader as svmlight
from widemargin.readers.svmlight.parser import parse_block

CLEAN = "+1 1:0.5 3:-2\n-1\n2 2:1e-3 4:7\n"
X_CLEAN = [[0.5, 0, -2, 0], [0, 0, 0, 0], [0, 1e-3, 0, 7]]

SAVED_AS = {
    "clean": CLEAN.encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "no final line break": CLEAN.strip().encode(),
    "comments": b"# caf\xe9 9:9\n+1 1:0.5 3:-2 # 5:5\n-1#x\n2 2:1e-3 4:7#\n",
    "qid": b"+1 qid:3 1:0.5 3:-2\n-1 qid:3\n2 qid:99999999999 2:1e-3 4:7\n",
    "spaces and tabs": CLEAN.replace(" ", " \t ").replace("\n", "  \n ").encode(),
    "no-break spaces": CLEAN.replace(" ", "\xa0").encode(),
    "typographic minus": CLEAN.replace("-", "\u2212").encode(),
    "blank lines": ("\n" + CLEAN.replace("\n", "\n\n \n")).encode(),
    "zero-based": b"+1 0:0.5 2:-2\n-1\n2 1:1e-3 3:7\n",
    "unsorted": b"+1 qid:1 3:-2 1:0.5\n-1\n2 4:7 2:1e-3\n",
    "other spellings": b"1.0 01:.5 3:-2.\n-1e0\n2 2:+1E-03 4:7.000\n",
    "gzip": gzip.compress(CLEAN.encode()),
    "two gzip members": gzip.compress(CLEAN[:9].encode()) + gzip.compress(CLEAN[9:].encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "data"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return wm.read_svmlight(path, **options)

    return read


@pytest.mark.parametrize("block", [1, 5, 1 << 19])
@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_reads_like_the_clean_one(read, monkeypatch, form, block):
    monkeypatch.setattr(svmlight, "_BLOCK_BYTES", block)
    X, y = read(SAVED_AS[form])
    assert X.toarray().tolist() == X_CLEAN
    assert y.tolist() == [1, -1, 2]
    assert (np.diff(X[0].indices) > 0).all()


@pytest.mark.parametrize("form", ["clean", "xz"])
def test_standard_input(monkeypatch, form):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(SAVED_AS[form])))
    assert wm.read_svmlight("-")[0].toarray().tolist() == X_CLEAN


@pytest.mark.parametrize("form", ["clean", "CRLF", "comments", "qid", "spaces and tabs"])
def test_regular_lines_never_leave_the_compiled_path(read, monkeypatch, form):
    monkeypatch.delattr(svmlight_parser, "_parse_odd_line")
    assert read(SAVED_AS[form])[0].toarray().tolist() == X_CLEAN


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("cat 1:2", "label, 'cat'"),
        ("1,2 1:2", "label, '1,2'"),
        ("1:2 3:4", "label is missing"),
        ("1 2:x", "feature 2, 'x'"),
        ("1 2:", "feature 2, ''"),
        ("1 2:1,5", "'1,5'"),
        ("1 2:1e", "'1e'"),
        ("1 2:1.2.3", "'1.2.3'"),
        ("1 2:nan", "'nan'"),
        ("1 2:1e999", "too large"),
        ("1 2", "'2' is not a feature"),
        ("1 -2:1", "'-2:1' is not a feature"),
        ("1 2:1 2:3", "given twice"),
        ("1 5000000000:1", "above the limit"),
        ("1 18446744073709551617:1", "above the limit"),
    ],
)
def test_a_real_error_names_its_line(read, monkeypatch, line, cause, ending):
    monkeypatch.setattr(svmlight, "_BLOCK_BYTES", 16)
    lines = ["# note", "", *["1 1:1"] * 40, line, "also bad"]
    with pytest.raises(wm.InputError, match=f"line 43: .*{re.escape(cause)}"):
        read(ending.join(lines))


def test_limits_and_unreadable_files(read, tmp_path, monkeypatch):
    assert read("1 2000000000:1")[0].shape == (1, 2_000_000_000)
    with pytest.raises(wm.InputError, match=r"line 1: .*too large"):
        read("1 1:1e39", dtype=np.float32)
    with pytest.raises(wm.InputError, match="no rows"):
        read("# nothing\n")
    with pytest.raises(wm.InputError, match="Cannot read"):
        wm.read_svmlight(tmp_path / "absent")
    for form in ("gzip", "bzip2", "xz"):
        with pytest.raises(wm.InputError, match="cut short"):
            read(SAVED_AS[form][:-9])
    monkeypatch.setattr(streams, "MAX_LINE_BYTES", 100)
    with pytest.raises(wm.InputError, match="line 2: it is longer"):
        read("1 1:1\n1" + " " * 200)


def test_a_test_file_takes_the_training_width_and_base(read):
    assert read(CLEAN, n_features=6)[0].toarray().tolist() == [[*row, 0, 0] for row in X_CLEAN]
    with pytest.warns(UserWarning, match="left out 2 values"):
        assert read(CLEAN, n_features=2)[0].toarray().tolist() == [row[:2] for row in X_CLEAN]
    assert read(CLEAN, zero_based=True)[0].toarray().tolist() == [[0, *row] for row in X_CLEAN]
    with pytest.raises(wm.InputError, match="from 0"):
        read(SAVED_AS["zero-based"], zero_based=False)


@pytest.mark.parametrize("option", [{"dtype": int}, {"n_features": 0}, {"zero_based": "yes"}])
def test_bad_options_are_named(read, option):
    with pytest.raises(wm.InputError, match=next(iter(option))):
        read(CLEAN, **option)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_agrees_with_scikit_learn_over_many_blocks(tmp_path, dtype):
    X = sp.random(3000, 300, density=0.1, format="lil", random_state=0)
    X[:, 0] = 0  # only the comment then shows that the file is zero-based
    path = str(tmp_path / "data")
    dump_svmlight_file(X.tocsr(), np.arange(3000) / 7, path, comment="test")
    ours = wm.read_svmlight(path, dtype=dtype, n_jobs=3)
    theirs = load_svmlight_file(path, dtype=dtype, zero_based=True)
    assert ours[0].dtype == dtype
    assert (ours[0] != theirs[0]).nnz == 0
    assert np.array_equal(ours[1], theirs[1])


def random_floats(count):
    values = np.random.default_rng(0).integers(0, 2**64, count, np.uint64).view(np.float64)
    return values[np.isfinite(values)]


def test_numbers_are_correctly_rounded(read):
    rng = np.random.default_rng(1)
    values = [*random_floats(5000).tolist(), *rng.normal(size=5000).tolist()]
    words = [f"{value:.{digits}e}" for value in values for digits in (5, 15, 16, 18, 25)]
    with localcontext(prec=800):  # exact midpoints between neighbours, where rounding is hardest
        for value in [*values[::10], *(2.0 ** rng.uniform(48, 64, 3000)).tolist()]:
            middle = (Decimal(value) + Decimal(np.nextafter(value, 0))) / 2
            words += [str(middle), f"{middle:.18e}"]
    words += ["5e-324", "2.2250738585072011e-308", "1.7976931348623157e308", "1e23", "1e-400"]
    words += ["0e999", "0." + "0" * 400 + "1e400", "9" * 19, "9" * 20, "1e0000000000002"]
    assert read("\n".join(words))[1].tolist() == [float(word) for word in words]


@settings(max_examples=500, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*"0129 ::.-+e#\n\r", " 1:", " 7:3", " qid:"])), st.booleans())
def test_the_compiled_path_agrees_with_the_plain_one(pieces, need_labels):
    text = "".join(["1", *pieces, "\n"]).encode()
    fast = parse_block(text, 1e308, need_labels)
    plain = parse_block(re.sub(rb"([^\r\n]+)", b"\x1a\\1", text), 1e308, need_labels)
    assert (fast.problem, fast.lines) == (plain.problem, plain.lines)
    for name in () if fast.problem else ("labels", "indptr", "indices", "values"):
        np.testing.assert_array_equal(getattr(fast.rows, name), getattr(plain.rows, name))
