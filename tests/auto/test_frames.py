"""The labels and the columns of a data frame, as the auto models take them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import widemargin as wm

pytestmark = pytest.mark.filterwarnings("ignore:.*(without a label|gives the answer)")

CLASS = np.arange(60) % 2
X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)) + 9 * np.eye(2)[CLASS])


def classifier(**options):
    return wm.AutoClassifier("logistic", C=100, **options)


def regressor(**options):
    return wm.AutoRegressor("ridge", params={"alpha": 1e-6}, **options)


@pytest.mark.parametrize("names", [[False, True], [2**60 + 1, 2**60 + 2]])
@pytest.mark.parametrize(
    "series",
    [
        lambda cells: pd.Series(cells, dtype=object),
        lambda cells: pd.Series(pd.array(cells)),
        lambda cells: pd.Series(pd.array(cells)).astype("category"),
        pl.Series,
        lambda cells: [np.nan, *cells[1:]],
    ],
)
def test_labels_with_a_gap_keep_their_type(series, names):
    expected = np.array(names)[CLASS]
    y = series([None, *expected[1:].tolist()])
    in_frame = {"0": X[0], "1": X[1], "y": y}
    for model in (classifier().fit(X, y), classifier(target="y").fit(in_frame)):
        found = model.predict(X)
        assert (found.dtype, found.tolist()) == (expected.dtype, expected.tolist())


@pytest.mark.parametrize("origin", [pd.Timedelta(0), pd.Timestamp("2024-01-01")])
def test_a_target_of_times_with_a_gap(origin):
    days = pd.DataFrame({"days": np.arange(40.0) % 9 + 1})
    y = pd.Series(pd.to_timedelta(days["days"], unit="D") + origin).rename("y")
    with_gap = regressor().fit(days, y.mask(y.index == 5)).predict(days)
    assert with_gap == pytest.approx(regressor().fit(days, y).predict(days), rel=1e-4)
    assert with_gap[1] - with_gap[0] == pytest.approx(86_400, rel=1e-3)


def test_an_integer_names_the_column_that_has_that_name():
    frame = pd.DataFrame({2: X[0], 0: X[1], 1: 100 + X[0]})
    assert regressor(target=1).fit(frame).predict(frame) == pytest.approx(frame[1], abs=0.01)
    assert regressor(target=1, ignore=[2]).fit(frame).score(frame, frame[1]) < 0.99
    assert classifier().fit(X[[1, 0]], CLASS).score(X, CLASS) == 1
    years = X.set_axis([2021, 2022], axis=1)
    assert classifier().fit(years, CLASS).score(years[[2022, 2021]], CLASS) == 1


def test_a_column_named_like_y_is_left_out_only_if_it_equals_y():
    prices = pd.DataFrame({"price": np.sin(np.arange(80) / 9), "volume": np.arange(80) % 7})
    today, tomorrow = prices[:-1], prices["price"].shift(-1)[:-1]
    with pytest.warns(UserWarning, match="it is a feature"):
        assert regressor().fit(today, tomorrow).score(today, tomorrow) > 0.9
    with pytest.warns(UserWarning, match="left out"):
        assert regressor().fit(today, today["price"]).score(today, today["price"]) < 0.1


@pytest.mark.parametrize("pair", [("😍", "😡"), ("C++", "C#"), ("C", "C#"), ("🇫🇷", "🇩🇪")])
def test_emoji_and_names_with_signs_are_words(pair):
    rng, words = np.random.default_rng(0), ["see", "you", "at", "lunch", "then", "call", "home"]
    notes = [f"{' '.join(rng.choice(words, 6))} {pair[k]}" for k in CLASS]
    model = classifier().fit({"note": notes[:40]}, CLASS[:40])
    assert model.score({"note": notes[40:]}, CLASS[40:]) >= 0.9
