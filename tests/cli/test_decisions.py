import io
import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest

from tests.auto.test_decisions import customers
from tests.cli import test_training

run = test_training.run


def table(rows, seed=0):
    frame, labels, spend = customers(rows, seed)
    return frame.assign(churn=labels, spend=spend)


def predictions(run, line, **files):
    return pd.read_csv(io.StringIO(run(f"predict model.wm {line}", **files).out))


def test_a_threshold_is_set_changed_and_reported(run):
    line = "train data --target churn --model logistic -C 1 --recall 0.8 --report r.html"
    summary = run(line, data=table(600)).out
    assert "of left is caught" in summary
    assert "in use:" in Path("r.html").read_text("utf-8")
    scores = run("evaluate model.wm new --json", new=table(4000, 1)).json
    assert scores["recall"]["left"] == pytest.approx(0.8, abs=0.08)
    found = predictions(run, "new --threshold 0.7 --proba")
    assert ((found.prediction == "left") == (found.p_left > 0.7)).all()
    stricter = run("evaluate model.wm new --threshold 0.7 --json").json
    assert stricter["precision"]["left"] > scores["precision"]["left"] + 0.1
    assert "from 0 to 1" in run("predict model.wm new --threshold 70").err
    assert "for a quantity" in run("predict model.wm new --interval 0.9").err


def test_intervals_are_written_scored_and_drawn(run):
    run("train data --target spend --model ridge --report r.html", data=table(600))
    assert "Coverage of the intervals" in Path("r.html").read_text("utf-8")
    new = table(2000, 1)
    found = predictions(run, "new --interval 0.8", new=new)
    assert list(found) == ["prediction", "lower", "upper"]
    inside = new.spend.between(found.lower, found.upper).mean()
    assert inside == pytest.approx(0.8, abs=0.05)
    scores = run("evaluate model.wm new --interval 0.8 --json --report e.html").json
    assert scores["coverage"] == pytest.approx(inside)
    assert "Coverage of the intervals" in Path("e.html").read_text("utf-8")


def test_several_targets_of_both_kinds_share_one_file(run):
    data, new = table(300), table(50, 1)
    options = "--model tree --param min_samples_leaf=20"
    run(f"train data --target churn --ignore spend {options}", data=data)
    alone = predictions(run, "new", new=new).prediction
    line = f"train data --target churn --target spend {options} --json --report r.html"
    trained = run(line, data=data).json
    assert [each["task"] for each in trained["targets"].values()] == ["classify", "regress"]
    assert all(len(each["columns"]) == 4 for each in trained["targets"].values())
    assert sorted(map(str, Path().glob("*.html"))) == ["r-1.html", "r-2.html"]
    found = predictions(run, "bare --proba --interval 0.9", bare=new.iloc[:, :4])
    assert found.prediction_churn.equals(alone)
    assert list(found)[1:] == [
        *("p_left_churn", "p_stayed_churn", "prediction_spend", "lower_spend", "upper_spend")
    ]
    scores = run("evaluate model.wm new --json").json["targets"]
    assert scores["churn"]["accuracy"] == (alone == new.churn).mean()
    assert run("evaluate model.wm new --target spend --json").json == scores["spend"]
    assert run("inspect model.wm").out.count("Target") == 2
    run("export model.wm --to onnx -o m.onnx")
    session = onnxruntime.InferenceSession("m.onnx")
    inputs = {each.name: new[[each.name]].to_numpy() for each in session.get_inputs()}
    labels, spend = session.run(["label_churn", "prediction_spend"], inputs)
    assert labels.tolist() == alone.tolist()
    np.testing.assert_allclose(spend, found.prediction_spend, rtol=1e-6)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes_churn"])[0] == "left"
