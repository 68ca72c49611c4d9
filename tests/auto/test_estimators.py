import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.datasets import make_friedman1
from sklearn.utils.estimator_checks import parametrize_with_checks

import widemargin as wm
from widemargin.preprocessing.columns.encoder import TableEncoder

SAMPLES = "folds are drawn from the rows, and statistics of columns count each row once"


@parametrize_with_checks(
    [
        wm.AutoClassifier("ridge", cv=2, params={"alpha": 1}),
        wm.AutoRegressor(C=1, gamma=0.1, params={"epsilon": 0.1}),
    ],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": SAMPLES,
        "check_sample_weight_equivalence_on_sparse_data": SAMPLES,
    },
)
def test_estimator_checks(estimator, check):
    check(estimator)


def shop(rows, seed=0):
    """Whether an order comes back depends on a word, a level, a skewed number and the weekday."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "order": np.arange(rows),
            "price": random.lognormal(3, 2, rows),
            "shop": random.choice(["north", "south", "web"], rows),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 700, rows), "D"),
            "note": [
                " ".join(
                    random.choice(["it", "was", "broken", "fine", "late", "so", "a", "box"], 7)
                )
                for _ in range(rows)
            ],
        }
    )
    signs = [frame.price > 20, frame.shop == "web", frame.day.dt.day_of_week > 4]
    points = sum(map(np.int_, [*signs, frame.note.str.contains("broken")]))
    return frame.assign(outcome=np.where(points >= 2, "returned", "kept"))


@pytest.fixture(scope="module")
def fitted():
    return wm.AutoClassifier("logistic", target="outcome", probability=True).fit(shop(700))


def test_every_kind_of_column_is_learned_from(fitted):
    test = shop(500, seed=1)
    accuracy = fitted.score(test, test.outcome)
    assert accuracy > 0.87
    assert fitted.cv_scores_.mean() == pytest.approx(accuracy, abs=0.05)
    assert "1 number (price), 1 category (shop), 1 date (day), 1 of text" in fitted.summary_
    assert "order (identifier)" in fitted.summary_
    assert (fitted.classes_[fitted.predict_proba(test).argmax(1)] == fitted.predict(test)).all()


def test_columns_are_found_by_name_in_any_container(fitted, tmp_path):
    test = shop(30, seed=1)
    expected = fitted.predict_proba(test)
    wm.save(fitted, tmp_path / "model.wm")
    loaded = wm.load(tmp_path / "model.wm")
    assert loaded.summary_ == fitted.summary_
    shuffled = test[["note", "day", "shop", "price"]].assign(extra=1)
    as_text = shuffled.astype(str).to_dict("list")
    for X in (shuffled, as_text, pl.DataFrame(as_text), test.to_numpy()):
        np.testing.assert_allclose(loaded.predict_proba(X), expected, atol=1e-6)
    with pytest.raises(wm.InputError, match="'price'"):
        fitted.predict(test.drop(columns="price"))
    assert np.isfinite(fitted.predict_proba(test.assign(shop="new", price=np.nan, note=None))).all()


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_rows_without_a_label_are_skipped(dtype):
    frame, model = shop(60), wm.AutoClassifier(C=1, gamma=0.1)
    y = frame.pop("outcome").astype(dtype).mask(frame.index < 9)
    with pytest.warns(UserWarning, match="Skipped 9 rows"):
        model.fit(frame, y)
    assert (model.predict(frame) == clone(model).fit(frame[9:], y[9:]).predict(frame)).all()


def test_nothing_is_fitted_on_held_out_rows(monkeypatch):
    frame, seen, fit = shop(100).assign(client=np.arange(100) // 5), [], TableEncoder.fit
    monkeypatch.setattr(TableEncoder, "fit", lambda s, X, y=None: seen.append(X.lines) or fit(s, X))
    wm.AutoClassifier("ridge", target="outcome", group="client", time_order="none", cv=4).fit(frame)
    probe, *folds, final = seen  # the probe only tells whether the matrix will be sparse
    assert len(probe) == len(final) == 100
    assert max(map(len, folds)) <= 80
    assert all(set(np.bincount((lines - 1) // 5)) <= {0, 5} for lines in folds)


@pytest.mark.parametrize("family", ["ridge", "auto"])
def test_a_straight_line_in_a_skewed_column_stays_straight(family):
    x = np.random.default_rng(0).lognormal(0, 1.5, (200, 1))
    model = wm.AutoRegressor(family).fit(x, 1e9 + 3e4 * x[:, 0])
    assert model.predict([[500.0]]) - 1e9 == pytest.approx(1.5e7, rel=1e-3)


@pytest.mark.parametrize("seed", range(2))
def test_shuffled_labels_score_at_chance_on_a_wide_table(seed):
    random = np.random.default_rng(seed)
    X, y = random.normal(size=(40, 500)), np.arange(40) % 2
    model = wm.AutoClassifier("knn", cv=4).fit(X, y)
    assert "nested" in model.summary_
    assert model.cv_scores_.mean() < 0.65


def test_costs_change_the_decisions():
    frame = shop(150)
    costs = {"kept": {"returned": 1, "ask": 0.3}, "returned": {"kept": 30, "ask": 0.3}}
    model = wm.AutoClassifier("logistic", target="outcome", costs=costs, ignore="note").fit(frame)
    assert "mean_cost" in model.summary_
    table = np.array([[0, 1, 0.3], [30, 0, 0.3]])
    cheapest = np.array(["kept", "returned", "ask"])[(model.predict_proba(frame) @ table).argmin(1)]
    assert model.predict(frame).tolist() == cheapest.tolist()
    assert "ask" in cheapest


def test_marked_rows_are_skipped():
    X, y = make_friedman1(40, 5, random_state=0)
    is_kept = np.arange(40) % 4 > 0
    cases = [
        (wm.AutoRegressor, y, -999, -999),
        (wm.AutoClassifier, np.where(y > 14, "high", "low"), "?", ["?", "unknown"]),
    ]
    for cls, labels, mark, given in cases:
        auto = cls("ridge", params={"alpha": 1})
        expected = clone(auto).fit(X[is_kept], labels[is_kept]).predict(X)
        with pytest.warns(UserWarning, match="Skipped 10 rows"):
            auto.set_params(unlabelled=given).fit(X, np.where(is_kept, labels, mark))
        np.testing.assert_array_equal(auto.predict(X), expected)
