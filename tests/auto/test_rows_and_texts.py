"""One row in any form, and a plain sequence of texts."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline

import widemargin as wm
from widemargin.inference.anatomy import first_step
from widemargin.preprocessing.columns.encoder import TableEncoder

ROWS = 60


def frame():
    random = np.random.default_rng(0)
    days = pd.to_datetime(random.integers(16 * 10**8, 17 * 10**8, ROWS), unit="s")
    return pd.DataFrame(
        {
            "count": random.integers(0, 9, ROWS),
            "size": np.where(random.random(ROWS) < 0.4, np.nan, random.normal(size=ROWS)),
            "narrow": random.random(ROWS).astype(np.float32),
            "paid": random.random(ROWS) < 0.5,
            "price": [f"${n}" for n in random.integers(1, 99, ROWS)],
            "code": 10**17 + random.integers(0, 3, ROWS),
            "shop": random.choice(["north", "south", None], ROWS),
            "grade": pd.Categorical(random.choice(["a", "b"], ROWS)),
            "visits": pd.array(random.choice([1, 2, None], ROWS), "Int64"),
            "day": days.where(random.random(ROWS) < 0.7),
            "moment": days.tz_localize("UTC").tz_convert("Asia/Tokyo"),
            "wait": pd.to_timedelta(random.integers(1, 999, ROWS), "s"),
            "note": [" ".join(random.choice([*"abcdef"], 7)) for _ in range(ROWS)],
            "y": random.normal(size=ROWS),
        }
    )


@pytest.mark.parametrize("columns", [slice(None), ["count", "size", "y"], ["size", "y"]])
def test_one_row_gets_what_it_gets_in_its_batch(columns, tmp_path):
    table = frame().loc[:, columns]
    auto = wm.AutoRegressor("ridge", target="y", params={"alpha": 0.1}).fit(table)
    roles, X = first_step(auto).roles, table.drop(columns="y")
    members = [
        ("a", make_pipeline(TableEncoder(roles, scale), wm.Ridge()).fit(X, table["y"]))
        for scale in ("standard", "minmax")
    ]
    wm.save(wm.BlendRegressor.of(members, np.array([0.5, 0.5])), tmp_path / "blend.wm")
    for model in (auto, auto.best_estimator_, wm.load(tmp_path / "blend.wm")):
        expected = model.predict(table)
        for place, row in enumerate(table[:5].to_dict("records")):
            forms = (row, [row], table.iloc[place], table.iloc[place].to_dict(), table[place:][:1])
            with warnings.catch_warnings(action="error"):
                found = [model.predict(form) for form in forms]
            assert_allclose(found, np.full((len(forms), 1), expected[place]), atol=1e-6)


def test_a_bad_row_is_reported_as_a_batch_is():
    model = wm.AutoRegressor("ridge", params={"alpha": 1}).fit(
        frame()[["count", "shop"]], range(ROWS)
    )
    with pytest.raises(wm.InputError, match="lacks the model's column 'shop'"):
        model.predict({"count": 1})
    with pytest.raises(wm.InputError, match="one value for each row"):
        model.predict({"count": [1, 2], "shop": "north"})
    for odd in (np.inf, 10**400, "many"):
        with pytest.warns(UserWarning, match="'count' holds numbers"):
            assert np.isfinite(model.predict({"count": odd, "shop": "north"}))
    with pytest.warns(UserWarning, match="'count' is blank in 1 of 1 rows"):
        model.predict({"count": None, "shop": "north"})


def reviews(count, seed):
    """Each telling word is inflected in a way of its own, so that only its parts recur."""
    random = np.random.default_rng(seed)
    y = random.integers(0, 2, count)
    endings = ["".join(random.choice([*"abcdefghijkl"], 5)) for _ in y]
    stems = np.array(["schlecht", "prima"])[y]
    return [f"das war {stem}{end} heute" for stem, end in zip(stems, endings, strict=True)], y


@pytest.mark.parametrize("form", [list, tuple, np.array, pd.Series, pl.Series])
def test_a_sequence_of_texts_is_one_column(form):
    (texts, y), (queries, truth) = reviews(40, 0), reviews(30, 1)
    texts[0] += " photo.jpg"
    model = wm.AutoClassifier("logistic", C=10).fit(form(texts), y)
    assert first_step(model).roles == {"text": "text"}
    assert model.score(form(queries), truth) == 1
    assert model.predict({"text": queries[0]}) == model.predict(form(queries[:1])) == truth[0]
    assert len(model.predict(form([None, "prima"]))) == 2


@pytest.mark.parametrize("family", ["auto", "logistic"])
def test_the_folds_choose_character_ngrams_for_short_texts_alone(family):
    texts, y = reviews(60, 0)
    assert first_step(wm.AutoClassifier(family, cv=2).fit(texts, y)).ngrams == ("text",)
    long = [text * 30 for text in texts]
    assert not first_step(wm.AutoClassifier(family, cv=2).fit(long, y)).ngrams
