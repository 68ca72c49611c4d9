import io
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import widemargin as wm
from tests.cli import test_training
from tests.reasons.test_explain import AMOUNT, FRAME
from tests.report.test_page import read

run = test_training.run
TABLE = FRAME.rename(columns={"size": "=1+1"})


def predictions(run, line, **files):
    return pd.read_csv(io.StringIO(run(f"predict model.wm {line}", **files).out))


def test_predict_writes_the_largest_effects_in_every_format(run):
    run("train data --target y --model ridge --param alpha=1", data=TABLE.assign(y=AMOUNT))
    found = predictions(run, "new --explain 2", new=TABLE[:20])
    assert list(found) == ["prediction", "reason_1", "effect_1", "reason_2", "effect_2"]
    assert set(found.reason_1[::3]) == {"note: superb"}
    assert "'=1+1" in {*found.reason_1, *found.reason_2}
    wanted = wm.explain(wm.load("model.wm"), TABLE[:20]).values
    np.testing.assert_allclose(found.effect_2.abs(), np.sort(np.abs(wanted))[:, -2], atol=1e-6)
    alone = predictions(run, "one --explain 2", one=TABLE[7:8])
    pd.testing.assert_frame_equal(alone, found[7:8].reset_index(drop=True))
    for name, reader in (("o.jsonl", pl.read_ndjson), ("o.parquet", pl.read_parquet)):
        run(f"predict model.wm new --explain 30 -o {name}")
        written = reader(name)
        assert written["reason_2"].to_list() == found.reason_2.str.lstrip("'").tolist()
        assert written["reason_30"].null_count() == written["effect_30"].null_count() == 20


@pytest.mark.parametrize(("cuts", "whose"), [([14], "'b'"), ([11, 15], "the predicted class")])
def test_predict_says_whose_probability_the_effects_move(run, cuts, whose):
    data = TABLE.drop(columns="note").assign(y=np.array([*"abc"])[np.digitize(AMOUNT, cuts)])
    run("train data --target y --model logistic -C 1", data=data)
    assert f"the probability of {whose}." in run("predict model.wm new --explain 1", new=data).err
    found = predictions(run, "new --explain 4 --proba")
    own = found.p_b if len(cuts) == 1 else found.filter(like="p_").max(axis=1)
    bases = own - found.filter(like="effect_").sum(axis=1)
    assert (bases.groupby(found.prediction).std() < 1e-9).all()
    assert "Drop --priors" in run("predict model.wm new --explain 1 --priors uniform").err


def test_the_report_gives_reasons_and_responses_of_used_columns_only(run, monkeypatch):
    for module in ("importance", "reasons", "responses"):
        monkeypatch.setattr(f"widemargin.diagnostics.{module}.clock", lambda: 0)
    data = TABLE.assign(y=AMOUNT, secret="hush" + TABLE.plan)
    data.loc[3, "y"] -= 50
    line = "--ignore secret --model ridge --param alpha=1 --cv 2"
    run(f"train data --target y {line} --report r.html", data=data)
    page = read()
    assert page.sections["mistakes"][page.sections["mistakes"].index("5") + 3].startswith("-")
    first_row = page.text("reasons").split("largest first")[1].split()
    assert (first_row[0], first_row[2][0], first_row[3:5]) == ("5", "+", ["note:", "superb"])
    assert {"=1+1", "plan"} <= set(page.sections["responses"])
    assert {"free", "plus", "gold"} <= set(page.drawn)
    assert "hush" not in Path("r.html").read_text("utf-8")
