"""`predict` and `evaluate` on tables."""

import contextlib
import csv
import gzip
import io
import json
import os
import shlex
import sys
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import metrics
from sklearn.pipeline import make_pipeline

import widemargin as wm
from tests import penguins
from tests.cli.test_commands import Result
from tests.penguins import HEADER, ROWS, saved, text
from widemargin.cli.main import main
from widemargin.readers import batches
from widemargin.readers.svmlight import reader as svmlight
from widemargin.readers.tables.text import delimited

FRAME = pd.read_csv(penguins.PATH)
SIZES = FRAME.dropna().iloc[:, 2:6]
SPECIES = FRAME.dropna()["species"]
LOGISTIC = "--model logistic -C 0.01 --target species"
COSTS = "truth,Adelie,Chinstrap,Gentoo,ask\nAdelie,0,1,1,.4\nChinstrap,5,0,5,.4\nGentoo,1,1,0,.4\n"
COST_MATRIX = np.array([[0, 1, 1, 0.4], [5, 0, 5, 0.4], [1, 1, 0, 0.4]])


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "model.wm"
    with pytest.raises(SystemExit, match="0"), contextlib.redirect_stdout(io.StringIO()):
        main(["train", str(penguins.PATH), "-o", str(path), *LOGISTIC.split()])
    return path.read_bytes()


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, trained):
    """Runs a command in a folder with the penguins as `clean`, and a model of them."""
    monkeypatch.chdir(tmp_path)
    for name, content in {"clean": text(), "model.wm": trained, "costs": COSTS}.items():
        saved(Path(name), content)

    def run(line, *more, **files):
        for name, content in files.items():
            saved(Path(name), content)
        with pytest.raises(SystemExit) as exit:
            main([*line.split(), *more])
        return Result(exit.value.code, *capsys.readouterr())

    return run


def frame_of(result):
    assert result.code == 0, result.err
    return pd.read_csv(io.StringIO(result.out), keep_default_na=False)


REARRANGED = {
    "reversed": text(row[::-1] for row in (HEADER, *ROWS)),
    "no target": text(row[1:] for row in (HEADER, *ROWS)),
    "extra column": text([*row, "x"] for row in (HEADER, *ROWS)),
    "capitals": text([map(str.upper, HEADER), *ROWS]),
    "no header": text(ROWS),
    "no header, no target": text(row[1:] for row in ROWS),
}


def test_every_form_gives_the_clean_files_predictions(run):
    clean = run("predict model.wm clean --proba")
    model = wm.load("model.wm")
    assert frame_of(clean)["prediction"].tolist() == model.predict(FRAME).tolist()
    assert frame_of(clean).iloc[:, 1:].to_numpy() == pytest.approx(model.predict_proba(FRAME))
    for form, content in (penguins.FORMS | penguins.ANNOTATED | REARRANGED).items():
        found = run("predict model.wm data --proba", data=content).out.splitlines()
        assert found[: -1 if form == "blank rows" else None] == clean.out.splitlines(), form


@pytest.mark.parametrize("row", [0, 3])
@pytest.mark.parametrize("header", [[HEADER], []])
def test_one_row_is_typed_by_the_model(run, header, row):
    whole = frame_of(run("predict model.wm clean --proba"))
    alone = frame_of(run("predict model.wm data --proba", data=text([*header, ROWS[row]])))
    assert alone.iloc[0, 1:].tolist() == pytest.approx(whole.iloc[row, 1:].tolist(), rel=1e-5)


def test_labels_and_kept_columns_come_back_as_written(run):
    labels = {"Adelie": "007", "Chinstrap": "1.10", "Gentoo": "NA"}
    rows = [[labels[row[0]], *row[1:], f"{number:05}"] for number, row in enumerate(ROWS)]
    run(f"train odd {LOGISTIC} -o odd.wm --ignore id", odd=text([[*HEADER, "id"], *rows]))
    expected = [labels[label] for label in run("predict model.wm clean").cells]
    lines = run("predict odd.wm odd --keep id --keep sex --proba").out.splitlines()
    assert lines[0] == "id,sex,prediction,p_007,p_1.10,p_NA"
    assert [line.split(",")[:3] for line in lines[1:]] == [
        [row[8], row[6], label] for row, label in zip(rows, expected, strict=True)
    ]
    assert run("evaluate odd.wm odd --json").json["n"] == 344


def test_the_three_outputs_agree(run, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 4000)
    for ending in ("csv", "jsonl", "parquet"):
        assert (
            "344 predictions" in run(f"predict model.wm clean --proba --keep sex -o o.{ending}").err
        )
    assert pl.read_csv("o.csv").equals(pl.read_parquet("o.parquet"))
    lines = Path("o.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == pl.read_csv("o.csv").to_dicts()


def test_every_text_cell_stays_text(run, monkeypatch):
    notes = ["=1+1", "@x", "-2+3", "\uff1dx", "-1", "+1,5", "a;=b", 'say "hi"\nthere', "\x1b[2J"]
    rows = [[*row, note] for row, note in zip(ROWS, notes, strict=False)]
    csv.writer(data := io.StringIO()).writerows([[*HEADER, "=note"], *rows])
    result = run("predict model.wm data --keep =note", data=data.getvalue())
    cells = [row[0] for row in csv.reader(io.StringIO(result.out))]
    assert cells == ["'=note", *(f"'{note}" for note in notes[:4]), *notes[4:]]
    assert ('"a;=b"' in result.out, result.err.count("apostrophe")) == (True, 1)
    run("predict model.wm data --keep =note -o o.parquet")
    assert pl.read_parquet("o.parquet")["=note"].to_list() == notes
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert r"\x1b[2J" in run("predict model.wm data --keep =note").out


def test_costs_and_priors_follow_the_rule(run):
    p = wm.load("model.wm").predict_proba(FRAME)
    truth = np.unique(FRAME["species"], return_inverse=True)[1]
    labels = np.array(["Adelie", "Chinstrap", "Gentoo", "ask"])
    chosen = (p @ COST_MATRIX).argmin(axis=1)
    result = run("predict model.wm clean --costs costs")
    assert (result.cells, "an action, 'ask'" in result.err) == (labels[chosen].tolist(), True)
    scores = run("evaluate model.wm clean --costs costs --json").json
    assert scores["mean_cost"] == pytest.approx(COST_MATRIX[truth, chosen].mean())
    assert scores["confusion"] == metrics.confusion_matrix(truth, chosen).tolist()
    assert f"({np.sum(chosen == 3)})" in run("evaluate model.wm clean --costs costs").out
    run(f"train clean {LOGISTIC} --costs costs -o costly.wm")
    assert run("evaluate costly.wm clean --json").json == scores

    shifted = p * [1, 8, 0] / np.bincount(truth)
    for model in ("model.wm", "costly.wm"):
        line = f"predict {model} clean --proba --priors priors"
        found = frame_of(run(line, priors="Gentoo,0\nAdelie,1\nChinstrap,8\n")).iloc[:, 1:]
        assert found.to_numpy() == pytest.approx(shifted / shifted.sum(axis=1)[:, None], abs=1e-6)
    uniform = labels[(p / np.bincount(truth)).argmax(axis=1)]
    assert run("predict model.wm clean --priors uniform").cells == uniform.tolist()


def test_evaluate_offers_the_renames_and_skips_rows_without_a_label(run):
    clean = run("evaluate model.wm clean --json").json
    rows = [[f"{row[0]}.", *row[1:]] for row in ROWS] + [[mark, *ROWS[0][1:]] for mark in ("", "?")]
    refused = run("evaluate model.wm data", data=text([HEADER, *rows]))
    assert refused.code == 2
    mapped = run("evaluate model.wm data --json", *shlex.split(refused.err.partition("add: ")[2]))
    assert mapped.json == clean | {"n_unlabelled": 2}
    renamed = text([["kind", *HEADER[1:]], *ROWS])
    assert run("evaluate model.wm data --json --target kind", data=renamed).json == clean


def test_a_regression_is_scored_across_batches(run, monkeypatch):
    run("train clean --target body_mass_g --model ridge --param alpha=1")
    known = FRAME.dropna(subset="body_mass_g")
    truth, expected = known["body_mass_g"], wm.load("model.wm").predict(known)
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 3000)
    scores = run("evaluate model.wm data --json", data=penguins.FORMS["decimal commas"]).json
    assert scores == pytest.approx(
        {
            "n": 342,
            "rmse": metrics.root_mean_squared_error(truth, expected),
            "mae": metrics.mean_absolute_error(truth, expected),
            "r2": metrics.r2_score(truth, expected),
            "n_unlabelled": 2,
        },
        rel=1e-5,
    )
    assert "a regressor" in run("predict model.wm clean --proba").err


def test_models_from_python_predict_from_tables(run):
    for X in (SIZES, SIZES.to_numpy()):
        model = wm.RidgeClassifier().fit(X, SPECIES)
        wm.save(model, "own.wm")
        expected, accuracy = model.predict(X).tolist(), model.score(X, SPECIES)
        assert run("predict own.wm data", data=SIZES.to_csv()).cells == expected
        assert (
            run("predict own.wm data", data=SIZES.to_csv(header=False, index=False)).cells
            == expected
        )
        last = SIZES.assign(kind=SPECIES).to_csv(index=False)
        assert run("evaluate own.wm data --json", data=last).json["accuracy"] == accuracy
        first = FRAME.dropna().iloc[:, [0, 2, 3, 4, 5]].to_csv(index=False)
        line = "evaluate own.wm data --json --target species"
        assert run(line, data=first).json["accuracy"] == accuracy
        assert (
            frame_of(run("predict own.wm data --keep species"))["prediction"].tolist() == expected
        )
        assert "line 5" in run("predict own.wm data", data=FRAME.iloc[:, 2:6].to_csv()).err
        assert "--probability" in run("predict own.wm data --costs costs").err
    auto = wm.AutoClassifier(model="ridge").fit(FRAME.iloc[:, 1:], FRAME["species"])
    wm.save(auto, "own.wm")
    accuracy = auto.score(FRAME, FRAME["species"])
    assert run("evaluate own.wm clean --json").json["accuracy"] == accuracy


@pytest.mark.parametrize(
    ("line", "data", "cause"),
    [
        ("predict model.wm data", text(row[:-1] for row in (HEADER, *ROWS)), "column 'year'"),
        ("predict model.wm data", text(row[2:] for row in ROWS), "6 columns"),
        ("predict model.wm data", text(row[::-1] for row in ROWS), "needs numbers"),
        ("predict model.wm data", "1 1:2\n", "trained on a table"),
        ("predict model.wm data -o old.csv", text() + text([ROWS[0][:3], *ROWS]), "line 346"),
        ("predict model.wm clean --keep yaer", "", "Is it 'year'"),
        ("predict model.wm data --keep prediction", text().replace("species", "prediction"), "own"),
        ("predict model.wm clean --costs data", COSTS.rpartition("Gentoo")[0], "class 'Gentoo'"),
        ("predict model.wm clean --costs costs -o costs", "", "overwrite"),
        ("predict model.wm clean --priors data", "Adelie,-1\nChinstrap,1\nGentoo,1", "negative"),
        ("predict model.wm clean --header first", "", "--header must"),
        ("evaluate model.wm data", REARRANGED["no target"], "column 'species'"),
        ("evaluate model.wm data", REARRANGED["no header, no target"], "lacks the true values"),
        ("evaluate model.wm data", text([HEADER, ["", *ROWS[0][1:]]]), "No row"),
    ],
    ids=lambda value: value[-24:],
)
def test_bad_input_names_the_cause_and_harms_nothing(run, monkeypatch, line, data, cause):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 4000)
    result = run(line, data=data, **{"old.csv": "kept"})
    assert (result.code, result.out, Path("old.csv").read_text()) == (2, "", "kept")
    assert cause in result.err


def test_a_pipeline_without_an_estimator_is_described_and_cannot_predict(run):
    wm.save(make_pipeline("passthrough").fit(SIZES), "idle.wm")
    assert "Pipeline" in run("inspect idle.wm").out
    assert "not a classifier or a regressor" in run("predict idle.wm clean").err


def test_a_closed_pipe_ends_quietly(run, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        patch.setattr(sys, "__stdout__", pipe)
        assert run("predict model.wm clean") == (0, "", "")


def test_a_libsvm_file_is_predicted_in_batches(run, monkeypatch):
    monkeypatch.setattr(svmlight, "_BLOCK_BYTES", 500)
    monkeypatch.setattr(batches, "_BLOCKS_PER_BATCH", 2)
    y = np.unique(SPECIES, return_inverse=True)[1]
    model = wm.RidgeClassifier().fit(SIZES.to_numpy(), y)
    wm.save(model, "own.wm")
    wm.write_svmlight(SIZES.to_numpy(), y, "data")
    assert run("predict own.wm data").cells == list(map(str, model.predict(SIZES.to_numpy())))
    late_zero = Path("data").read_bytes() + b"1 0:5\n"
    from_zero = run("predict own.wm data --index-base 0", data=late_zero).cells
    assert run("predict own.wm data").cells == from_zero
    assert run("predict own.wm data", data=gzip.compress(late_zero)).cells == from_zero
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(late_zero)))
    assert run("predict own.wm -").cells == from_zero


def test_the_whole_libsvm_file_settles_its_numbering(run, monkeypatch):
    monkeypatch.setattr(svmlight, "_BLOCK_BYTES", 500)
    monkeypatch.setattr(batches, "_BLOCKS_PER_BATCH", 2)
    run("train data --model ridge --param alpha=1", data="1 1:1 3:1\n2 1:-1 2:1\n")
    early_zero = "1 0:1 1:-1\n" * 9000 + "2 3:1\n"
    from_one = run("predict model.wm data --index-base 1", data=early_zero).cells
    assert run("predict model.wm data").cells == from_one == ["2"] * 9000 + ["1"]


def test_costs_price_the_plain_predictions_of_a_model_without_probabilities(run):
    run("train clean --target species --model ridge --param alpha=3000")
    confusion = run("evaluate model.wm clean --json").json["confusion"]
    result = run("evaluate model.wm clean --costs costs --json")
    assert result.json["confusion"] == confusion
    assert 0 < result.json["mean_cost"] == (COST_MATRIX[:, :3] * confusion).sum() / 344
    assert "plain predictions" in result.err
    assert "passed over 'ask'" in result.err


def test_a_recoded_column_is_refused_unless_that_is_allowed(run):
    recoded = text([HEADER, *([row[0], row[1][0], *row[2:]] for row in ROWS)])
    for command in ("predict", "evaluate"):
        refused = run(f"{command} model.wm data", data=recoded)
        assert (refused.code, refused.out) == (2, "")
        assert all(word in refused.err for word in ("'B'", "'Biscoe'", "--allow-unknown"))
        allowed = run(f"{command} model.wm data --allow-unknown")
        assert (allowed.code, "344 of 344 rows" in allowed.err) == (0, True)


@pytest.mark.parametrize(
    "content",
    [
        "x,z\n0.1,1\n,\n5.5,2\n,\n",
        "x,z\n,\n\n0.2,1\n \n5.5,2\n0.2,3\n\n",
        "x,z\n<0.1,<1\n0.2,1\n5.5,2\n0.2,3\n",
        "<0.1,<1\n0.2,1\n5.5,2\n0.2,3\n",
        "x,z\nn/d,n/d\n0.2,1\n5.5,2\n0.2,3\n",
        "tone,x,z\nred,0.1,1\nblue,0.2,1\nred,5.5,2\n\ngreen,,\n",
        "x,z\nlow,none\n0.2,1\n5.5,2\n0.2,3\n",
        "when,x,z\n9:15,0.1,1\n9:30,0.2,1\n9:45,5.5,2\n10:00,,\n",
        "rating,x,z\nGood,0.1,1\nPoor,0.2,1\nGood,5.5,2\nAverage,0.2,3\n",
        "name,x,z\nAda,0.1,1\n#7,0.2,1\nCy,5.5,2\nTotal,,\n",
        "note,x,z\na,0.1,1\nb,0.2,1\nc,5.5,2\nnot measured at all today,,\n",
    ],
)
def test_every_row_gets_a_prediction(run, content):
    run("train data --model ridge --param alpha=1", data="x,z,y\n0.5,1,a\n5.5,2,b\n")
    assert len(run("predict model.wm data", data=content).cells) == 4


def test_a_workbook_s_row_of_empty_texts_gets_a_prediction(run):
    """pandas writes a row of NaN so, by openpyxl."""
    run("train data --model ridge --param alpha=1", data="x,z,y\n0.5,1,a\n5.5,2,b\n")
    book = zipfile.ZipFile(io.BytesIO(penguins.workbook({"all": [["x", "z"], [1, 2], [3, 4]]})))
    empty = b'<row r="4"><c r="A4" t="inlineStr" /></row></sheetData>'
    with zipfile.ZipFile("data", "w") as changed:
        for name in book.namelist():
            changed.writestr(name, book.read(name).replace(b"</sheetData>", empty))
    assert len(run("predict model.wm data").cells) == 3


def test_a_lone_column_of_messages_keeps_its_rows(run):
    rows = [f"{kind}\tsee you at gate {n} today" for n, kind in enumerate(["ham", "spam"] * 9)]
    run("train data --target 1 --model logistic -C 1", data="\n".join(rows))
    for messages in (['"win a prize', "see you", '5 inch"', "ok"], ["see you at one"] * 4):
        assert len(run("predict model.wm data", data="\n".join(messages)).cells) == 4


def test_a_file_sorted_by_new_levels_is_answered(run, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 2000)
    rows = [[row[0], "AB"[n % 2], *row[2:]] if n < 150 else row for n, row in enumerate(ROWS)]
    result = run("predict model.wm data", data=text([HEADER, *rows]))
    assert (len(result.cells), "150 of 344 rows" in result.err) == (344, True)


def test_a_further_first_column_does_not_shift_the_features(run):
    X = SIZES.to_numpy()
    wm.save(model := wm.RidgeClassifier().fit(X, SPECIES), "own.wm")
    data = SIZES.reset_index(names="id").to_csv(index=False)
    assert "--keep 'id'" in run("predict own.wm data", data=data).err
    found = frame_of(run("predict own.wm data --keep id"))["prediction"]
    assert found.tolist() == model.predict(X).tolist()


def test_a_type_keeps_codes_apart(run):
    rows = [("code", "y"), *[("1.1", "a"), ("1.10", "b"), ("1.2", "c")] * 3]
    run("train data --model logistic -C 100 --type code=category", data=text(rows))
    assert run("predict model.wm data").cells == list("abc" * 3)
    assert run("predict model.wm data", data="code\n1.10\n").cells == ["b"]


def test_codes_become_numbers_on_request_and_lookalike_labels_are_one(run):
    rows = "hour,y\n01,caf\xe9\n02,cafe\u0301\n11,tea\n12,tea\n"
    run("train data --model ridge --param alpha=1 --type hour=number", data=rows)
    facts = run("inspect model.wm --json").json
    assert (facts["columns"], len(facts["classes"])) == ({"hour": "number"}, 2)
    assert run("evaluate model.wm data --json").json["accuracy"] == 1
    assert run("predict model.wm data", data="hour\n13\n").cells == ["tea"]


def test_a_frame_s_target_may_spell_its_numbers():
    frame = {"x": [1, 2, 3], "price": ["$1.50", "$2.50", "$3.50"]}
    model = wm.AutoRegressor("ridge", target="price", params={"alpha": 1e-6}).fit(frame)
    assert model.predict(frame) == pytest.approx([1.5, 2.5, 3.5], rel=1e-3)


def test_memory_does_not_grow_with_the_file(run, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 1 << 17)
    peaks = []
    for copies in (40, 200):
        saved(Path("data"), text([HEADER]) + text(ROWS) * copies)
        tracemalloc.start()
        assert run("predict model.wm data -o out.csv").code == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.parametrize("form", ["csv", "xlsx"])
def test_a_line_with_nothing_on_it_is_no_row(run, form):
    def predictions(spacer):
        rows = [HEADER, *spacer, *ROWS[:50], *spacer, *ROWS[50:], *spacer]
        content = text(rows) if form == "csv" else penguins.workbook({"all": rows})
        return run("predict model.wm data --proba", data=content)

    spaced = predictions([[]])
    assert (spaced.out, len(frame_of(spaced))) == (predictions([]).out, 344)


def test_a_mark_is_known_by_its_value(run):
    rows = [["-9", *row[1:]] for row in ROWS[:3]] + ROWS[3:]
    run(f"train data {LOGISTIC} --unlabelled=-9", data=text([HEADER, *rows]))
    resaved = text([HEADER, *rows]).replace("\n-9,", "\n-9.0,")
    assert run("evaluate model.wm data --json", data=resaved).json["n"] == 341


def test_a_model_remembers_its_code_page(run):
    towns = {"Biscoe": "Wrocław", "Dream": "Plzeň", "Torgersen": "Łódź"}
    rows = [HEADER, *([row[0], towns[row[1]], *row[2:]] for row in ROWS)]
    run(f"train data {LOGISTIC}", data=text(rows).encode("cp1250"))
    alone = text([HEADER, *(row for row in rows if row[1] == "Plzeň")])  # cp1252 has Plzeò
    line = "predict model.wm data --proba --keep island"
    assert run(line, data=alone.encode("cp1250")).out == run(line, data=alone).out


def test_a_class_too_rare_to_score_is_named(run):
    rows = [HEADER, ["Emperor", *ROWS[0][1:]], *ROWS]
    assert "Emperor (1): too few" in run(f"train data {LOGISTIC}", data=text(rows)).out
    assert "too few" not in run(f"train clean {LOGISTIC}").out


@pytest.mark.parametrize(("last", "task"), [((11, 12, 13), "classify"), ((14, 19, 31), "regress")])
def test_scattered_whole_numbers_are_a_quantity(run, last, task):
    rows = [("x", "y"), *enumerate([*range(11)] * 4 + [*last])]
    assert (
        run("train data --model ridge --param alpha=1 --json", data=text(rows)).json["task"] == task
    )
