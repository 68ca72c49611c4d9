import gzip
import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import widemargin as wm
from tests.libsvm_tools import (
    sample,
    their_predictions,
    tool,
    write_data,
    write_kernel,
    write_samples,
)

SVM = """svm_type c_svc
kernel_type rbf
gamma 0.5
nr_class 3
total_sv 3
rho 0 0.25 -0.5
label 9 4 6
nr_sv 1 1 1
SV
1 1 1:1 
-1 1 2:1 
-1 -1 1:-1 3:0.25 
"""  # noqa: W291
LINEAR = "solver_type L2R_LR\nnr_class 2\nlabel 5 3\nnr_feature 2\nbias 2\nw\n1 \n-2 \n0.25 \n"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def loaded(text):
    Path("model").write_bytes(text if isinstance(text, bytes) else text.encode())
    return wm.load("model")


def assert_agrees(program, queries):
    model, expected = wm.load("model"), their_predictions(program)
    wm.save(model, "copy.wm")
    for each in (model, wm.load("copy.wm"), pickle.loads(pickle.dumps(model))):
        assert_allclose(each.predict(queries), expected, atol=1e-9)
    assert_allclose(model.predict(sp.csr_array(queries)), expected, atol=1e-9)
    if hasattr(model, "classes_"):
        scores = model.decision_function(queries)
        places = (scores >= 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
        assert_array_equal(model.classes_[places], expected)
    if hasattr(model, "predict_proba"):
        _, order, shares = their_predictions(program, probability=True)
        assert list(map(str, model.classes_)) == order
        assert_allclose(model.predict_proba(queries), shares, atol=1e-6)
    return model


@pytest.mark.parametrize("kernel", ["-t 0", "-t 1 -d 2 -r 1", "-t 2", "-t 3 -r -1"])
@pytest.mark.parametrize(
    ("options", "classes"),
    [("-b 1", 2), ("-b 1", 4), ("-s 1 -n 0.3", 3), ("-s 2", 2), ("-s 3 -b 1", 0), ("-s 4", 0)],
)
def test_libsvm_models_predict_as_libsvm_does(options, classes, kernel):
    *_, queries = write_samples(classes)
    tool(f"svm-train {options} {kernel} train model")
    model = assert_agrees("svm-predict", queries)
    assert hasattr(model, "predict_proba") == (options == "-b 1")


@pytest.mark.parametrize("bias", [-1, 0, 2.5])
@pytest.mark.parametrize(
    ("solver", "classes"),
    [(s, k) for s in range(8) for k in (2, 4)] + [(11, 0), (12, 0), (13, 0)],
)
def test_liblinear_models_predict_as_liblinear_does(solver, classes, bias):
    *_, queries = write_samples(classes)
    tool(f"liblinear-train -s {solver} -B {bias} train model")
    model = assert_agrees("liblinear-predict", queries)
    assert hasattr(model, "predict_proba") == (solver in (0, 6, 7))


@pytest.mark.parametrize("program", ["svm", "liblinear"])
@pytest.mark.parametrize("width", [3, 8])
def test_rows_may_be_narrower_or_wider_than_in_training(program, width):
    write_samples(0)
    tool("svm-train -s 3 train model" if program == "svm" else "liblinear-train -s 11 train model")
    queries, truth = sample(50, 0, width=width)
    write_data("test", queries, truth)
    expected, model = their_predictions(f"{program}-predict"), wm.load("model")
    assert_allclose(model.predict(sp.csr_matrix(queries)), expected, atol=1e-9)
    if width == 8:
        assert_allclose(model.predict(queries), expected, atol=1e-9)
    else:
        with pytest.raises(wm.InputError, match="3 columns"):
            model.predict(queries)


def test_a_precomputed_kernel_and_features_from_zero():
    X, y, queries = write_samples(3)
    write_kernel("train", X, X, y, np.arange(120) + 1)
    gram = write_kernel("test", queries, X, np.ones(300), np.ones(300))
    tool("svm-train -t 4 -b 1 train model")
    assert_agrees("svm-predict", gram)
    write_data("train", X, y, base=0)
    write_data("test", queries, np.ones(300), base=0)
    tool("svm-train train model")
    assert assert_agrees("svm-predict", queries).index_base_ == 0


@pytest.mark.parametrize("program", ["svm", "liblinear"])
def test_a_model_of_one_class(program):
    X, _, queries = write_samples(2)
    write_data("train", X, np.full(120, 4))
    tool(f"{program}-train train model")
    assert set(assert_agrees(f"{program}-predict", queries).predict(queries)) == {4}


def test_liblinear_one_class_models():
    text = "solver_type ONECLASS_SVM\nnr_class 2\nnr_feature 2\nbias -1\nrho 1\nw\n1 \n2 \n"
    model = loaded(text)
    assert model.predict([[1, 0], [0, 1], [0, 0]]).tolist() == [-1, 1, -1]
    wm.export(model, "again", "liblinear")
    assert Path("again").read_text() == text


@pytest.mark.parametrize("text", [SVM, LINEAR])
@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\n\n").replace(" ", " \t").encode("utf-16"),
        lambda text: gzip.compress(text.replace(" \n", "\n").encode()),
    ],
)
@pytest.mark.filterwarnings("error")
def test_files_as_people_save_them(text, saved):
    X, _ = sample(20, 2)
    assert_array_equal(loaded(saved(text)).decision_values(X), loaded(text).decision_values(X))


@pytest.mark.parametrize("text", [SVM, LINEAR])
@pytest.mark.filterwarnings("error")
def test_every_cut_is_noticed(text):
    last_line = text.rindex("\n", 0, -1) + 1
    for length in range(last_line + 1):
        with pytest.raises(wm.ModelFileError, match=r"line \d" if length > 12 else None):
            loaded(text[:length])
    for length in range(last_line + 1, len(text)):
        with pytest.raises((wm.ModelFileError, UserWarning), match=r"line \d|cut short"):
            loaded(text[:length])


@pytest.mark.parametrize("text", [SVM, LINEAR])
@pytest.mark.parametrize("ending", ["", " "])
def test_a_whole_file_without_its_last_line_break(text, ending):
    X, _ = sample(20, 2)
    with pytest.warns(UserWarning, match="no line break"):
        model = loaded((text.rstrip() + ending).replace("\n", "\r\n").encode("utf-8-sig"))
    assert_array_equal(model.decision_values(X), loaded(text).decision_values(X))


@pytest.mark.parametrize(
    ("text", "old", "new", "message"),
    [
        (SVM, "c_svc", "svc", "line 1: svm_type is 'svc'"),
        (SVM, "gamma 0.5\n", "", "line 8: the header ends here without gamma"),
        (SVM, "gamma 0.5", "gamma nan", "line 3: 'nan' is not a finite number"),
        (SVM, "gamma", "gamna", "line 3: 'gamna' is not one of"),
        (SVM, "nr_class 3", "nr_class 2000000000", "line 4: nr_class takes whole numbers"),
        (SVM, "nr_class 3", "nr_class 4000", "line 6: expected 7,998,000 for rho"),
        (SVM, "total_sv 3", "total_sv 2000000000", "line 8: nr_sv does not add up"),
        (SVM, "nr_sv 1 1 1", "nr_sv 5 -3 1", "line 8: nr_sv takes whole numbers"),
        (SVM, "9 4 6", "9 4 9", "line 7: label names a class twice"),
        (SVM, "SV\n", "probA 1 1 1\nSV\n", "without probB"),
        (SVM, "-1 1 2:1", "-1 2:1", "line 11: '2:1' is not a finite number"),
        (SVM, "2:1", "-2:1", "line 11: '-2:1' is not a feature index"),
        (SVM, "2:1", "5000000000:1", "line 11: feature index '5000000000' is above the limit"),
        (SVM, "3:0.25", "3:inf", "line 12: the value of feature 3"),
        (SVM, "3:0.25 \n", "3:0.25\n1 1\n", "line 13: it is beyond the 3 support vectors"),
        (SVM, "rbf", "precomputed", "line 10: a precomputed kernel needs 0:N"),
        (LINEAR, "nr_feature 2", "nr_feature 2000000000", "line 9: the file ends after 3 of"),
        (LINEAR, "-2 ", "-2 1", "line 8: expected 1 for a feature's weights"),
        (LINEAR, "label 5 3", "label 5", "line 3: expected 2 for label"),
    ],
    ids=lambda text: text[:20],
)
def test_damage_is_named_with_its_line(text, old, new, message):
    with pytest.raises(wm.ModelFileError, match=message):
        loaded(text.replace(old, new))


def test_a_huge_index_allocates_nothing_and_a_huge_serial_is_never_followed():
    queries = sp.csr_matrix(sample(20, 2, width=3)[0])
    near, far = (loaded(SVM.replace("2:1", f"{index}:1")) for index in (4, 2_000_000_000))
    assert_allclose(far.decision_values(queries), near.decision_values(queries))
    header = SVM.replace("rbf", "precomputed").partition("SV\n")[0]
    with pytest.raises(wm.InputError, match="training row 2,000,000,000"):
        loaded(f"{header}SV\n1 1 0:1\n-1 1 0:2\n-1 -1 0:2000000000\n").predict(queries)
