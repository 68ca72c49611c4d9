"""Files and folders of parts, in chunks: from Python, and under `train --memory`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import widemargin as wm
from tests.cli.test_commands import Result
from tests.shards.cases import TARGETS, WEIGHTS, X, assert_same_fit
from widemargin.cli.main import main
from widemargin.readers.out_of_core import chunks
from widemargin.train import overflow

ORDER = np.argsort(TARGETS["three"], kind="stable")  # so that the head of a file is no sample
FRAME = pd.DataFrame(X, columns=list("abcdef")).assign(label=TARGETS["three"]).iloc[ORDER]
ROWS, LABELS = X[ORDER], TARGETS["three"][ORDER]
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "svm": lambda frame, path: wm.write_svmlight(frame.iloc[:, :-1].to_numpy(), frame.label, path),
}


@pytest.fixture(autouse=True)
def small_chunks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(chunks, "_CHUNK_VALUES", 3000)
    monkeypatch.setattr(overflow, "_MOST_SAMPLE_ROWS", 400)


@pytest.fixture
def run(capsys):
    def run(line):
        with pytest.raises(SystemExit) as exit:
            main(line.split())
        return Result(exit.value.code, *capsys.readouterr())

    return run


def write_parts(form, frame=FRAME):
    Path("parts").mkdir()
    Path("parts/_SUCCESS").write_text("done")
    for number, rows in enumerate(np.array_split(np.arange(len(frame)), 3)):
        WRITERS[form](frame.iloc[rows], f"parts/part-{number}.{form}")
    return "parts"


def test_a_part_may_end_its_lines_with_a_separator():
    Path("parts").mkdir()
    Path("parts/a.csv").write_text("x,y,\n1,10,\n2,20,\n")
    Path("parts/b.csv").write_text("x,y\n3,30\n4,40\n")
    rows, labels = wm.read_chunks("parts")
    assert rows[:].tolist() == [[1], [2], [3], [4]]
    assert np.asarray(labels).tolist() == [10, 20, 30, 40]


@pytest.mark.parametrize("form", WRITERS)
def test_parts_are_read_in_order(form):
    rows, labels = wm.read_chunks(write_parts(form))
    assert len(rows.bounds) > 3
    np.testing.assert_allclose(rows[:], ROWS, rtol=1e-14)
    np.testing.assert_array_equal(labels, LABELS)


def test_batches_of_any_size_with_weights():
    y = TARGETS["two"].astype(object)
    cuts = [slice(0, 3), slice(3, 3), slice(3, 10), slice(10, None)]
    data = wm.read_chunks((X[cut], y[cut], WEIGHTS[cut]) for cut in cuts)
    assert_same_fit(wm.LinearSVC().fit(*data), X, TARGETS["two"], WEIGHTS)


def test_batches_may_come_in_one_buffer():
    def batches(rows, labels):
        for start in range(0, 30, 10):
            rows[:], labels[:] = X[start : start + 10], LABELS[start : start + 10]
            yield rows, labels

    rows, labels = wm.read_chunks(batches(np.empty((10, 6)), np.empty(10)))
    np.testing.assert_array_equal(rows[:], X[:30])
    np.testing.assert_array_equal(labels, LABELS[:30])


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        ([(X[:3], pd.Series(["a", np.nan, "b"]))], "labels are missing"),
        ([(FRAME[["a", "b"]], LABELS), (FRAME[["b", "a"]], LABELS)], "same order"),
    ],
)
def test_batches_that_would_be_misread(batches, message):
    with pytest.raises(wm.InputError, match=message):
        wm.read_chunks(batches)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FRAME.assign(a="x"), "Column 'a' of parts holds text"),
        (FRAME.assign(b=FRAME.b.mask(FRAME.b == FRAME.b.iloc[1499])), "line 501: 'b' has no value"),
    ],
)
def test_a_table_that_is_no_matrix(frame, message):
    with pytest.raises(wm.InputError, match=message):
        wm.read_chunks(write_parts("csv", frame))


def test_a_part_with_other_columns_is_named():
    write_parts("csv")
    FRAME.drop(columns="c").to_csv("parts/stray.csv", index=False)
    with pytest.raises(wm.InputError, match=r"stray\.csv has other columns"):
        wm.read_chunks("parts")


@pytest.mark.parametrize("form", ["csv", "parquet", "svm"])
def test_train_in_chunks_reaches_the_objective_in_memory(run, form):
    line = f"train {write_parts(form)} --model logistic -C 1 --scale none --json"
    whole, chunked = (json.loads(run(line + more).out) for more in ("", " --memory 50kB"))
    assert (whole["in_chunks"], chunked["in_chunks"]) == (False, True)
    assert whole["n"] == chunked["n"] == 1500
    primals = [found["certificate"]["primal"] for found in (whole, chunked)]
    assert primals[1] == pytest.approx(primals[0], rel=1e-4)


def test_a_raw_table_is_tuned_on_a_sample_and_fitted_on_all(run):
    frame = FRAME.assign(town=np.resize(["Ely", "Rye", ""], 1500), a=FRAME.a.mask(FRAME.b > 2))
    frame["label"] = np.array(["ash", "elm", "oak"], object)[LABELS]
    frame.iloc[[7, 700, 1400], 6] = ["?", "", "yew"]
    frame.to_csv("data.csv", index=False)
    out = " ".join(run("train data.csv --target label --memory 50kB --cv 2").out.split())
    assert "1,498 rows" in out
    assert "2 without a label" in out
    assert "the final fit uses all" in out
    model = wm.load("model.wm")
    assert model.classes_.tolist() == ["ash", "elm", "oak", "yew"]
    assert np.mean(model.predict(frame) == frame.label) > 0.65


@pytest.mark.parametrize(("kind", "mark"), [("amount", "-999"), ("three", "-999.0")])
def test_marked_rows_are_left_out_of_the_last_fit_too(run, kind, mark):
    labels = np.where(np.arange(1500) % 10, TARGETS[kind].astype(str), mark)
    pd.DataFrame(X).add_prefix("x").assign(y=labels).to_csv("data", index=False)
    line = "train data --model ridge --param alpha=1 --unlabelled=-999 --memory 50kB --json"
    assert json.loads(run(line).out)["skipped"] == {"without a label": 150}


def test_weights_and_the_target_s_scale_are_those_of_all_rows(run):
    pd.DataFrame(X).add_prefix("x").assign(w=WEIGHTS, y=TARGETS["amount"]).to_parquet("data")
    line = "train data --weight w --model kernel-ridge --kernel rbf --gamma 0.1 --scale none --json"
    line += " --param alpha=1 --param n_landmarks=20"
    whole, chunked = (json.loads(run(line + more).out) for more in ("", " --memory 50kB"))
    assert chunked["in_chunks"]
    assert chunked["skipped"] == whole["skipped"]
    primals = [found["certificate"]["primal"] for found in (whole, chunked)]
    assert primals[1] == pytest.approx(primals[0], rel=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--memory 50kB --model boost", "--model boost cannot be fitted in chunks"),
        ("--memory 50kB --probability", "--probability"),
        ("--memory 50kB --model linear --param penalty=l1", "penalty='l1'"),
        ("--memory 50kB --model svm --param n_landmarks=None", "n_landmarks=None"),
        ("--memory 4", "such as 500MB"),
    ],
)
def test_train_refuses_by_name(run, options, message):
    result = run(f"train {write_parts('csv')} {options}")
    assert result[0] == 2
    assert message in " ".join(result.err.split())
