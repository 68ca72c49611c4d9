import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy import stats
from sklearn.feature_extraction.text import TfidfVectorizer

import widemargin as wm
from widemargin import InputError
from widemargin.preprocessing.columns import text
from widemargin.preprocessing.columns.dates import DATE_PARTS, date_parts
from widemargin.preprocessing.columns.encoder import TableEncoder
from widemargin.preprocessing.columns.roles import survey
from widemargin.preprocessing.columns.text import terms
from widemargin.readers.frames import as_table

RANDOM = np.random.default_rng(0)
WORDS = ["the", "a", "film", "was", "good", "bad", "long", "short", "and", "very", "not", "plot"]
ROWS = 300


def sentences(count):
    return [" ".join(RANDOM.choice(WORDS, 8)) for _ in range(count)]


def encoded(columns, queries=None, **options):
    table = as_table(columns)
    encoder = TableEncoder(survey(table, {}).roles, **options).fit(table)
    X = encoder.transform(columns if queries is None else queries)
    return pd.DataFrame(
        X.toarray() if sp.issparse(X) else X, columns=encoder.get_feature_names_out()
    )


@pytest.mark.parametrize(
    ("name", "column", "role"),
    [
        ("size", RANDOM.normal(size=ROWS), "number"),
        ("income", RANDOM.choice(10**6, ROWS, replace=False), "number"),
        ("paid", RANDOM.choice(10**6, ROWS, replace=False), "number"),
        ("store_id", RANDOM.integers(0, 5, ROWS), "number"),
        ("customerID", RANDOM.choice(10**6, ROWS, replace=False), "identifier"),
        ("n", RANDOM.permutation(ROWS), "identifier"),
        ("sorted area", np.cumsum(RANDOM.integers(1, 9, ROWS)), "number"),
        ("code", [f"AB-{i}" for i in range(ROWS)], "identifier"),
        ("city", RANDOM.choice(["New York", "San Jose", "Oslo"], ROWS), "category"),
        ("ticked", RANDOM.choice(["x", None], ROWS), "category"),
        ("review", sentences(ROWS), "text"),
        (
            "chinese",
            ["".join(RANDOM.choice(list("这部电影很好不太长"), 9)) for _ in range(ROWS)],
            "text",
        ),
        ("day", pd.date_range("2020-01-01", periods=ROWS), "date"),
        ("same", ["a"] * ROWS, "constant"),
        ("void", [None] * ROWS, "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_column_gets_its_role(name, column, role):
    found = survey(as_table({name: column, "other": RANDOM.normal(size=ROWS)}), {})
    assert (found.roles | found.set_aside)[name] == role


def test_a_count_that_stands_alone_is_used_and_no_column_is_an_error():
    assert survey(as_table({"x": np.arange(50)}), {}).roles == {"x": "number"}
    with pytest.raises(InputError, match=r"'x' \(constant\)"):
        survey(as_table({"x": np.ones(50)}), {})


def test_numbers_are_filled_flagged_and_standardised():
    x = RANDOM.normal(5, 3, ROWS)
    x[:20] = np.nan
    found = encoded({"x": x, "rare": np.arange(ROWS) % 100 == 0})
    filled = np.where(np.isnan(x), np.nanmedian(x), x)
    np.testing.assert_allclose(found["x"], stats.zscore(filled), atol=1e-6)
    assert found["x is missing"].tolist() == np.isnan(x).tolist()
    assert np.ptp(found["rare"]) == pytest.approx(1)
    assert encoded({"x": x}, keep_gaps=True, scale="none")["x"].isna().sum() == 20


@pytest.mark.parametrize("sign", [1, -1])
def test_long_tails_are_drawn_in_and_keep_their_order(sign):
    x = sign * np.sort(RANDOM.lognormal(0, 2, 2000))
    compressed = encoded({"x": x})["x"]
    assert abs(stats.skew(compressed)) < 0.7 < 5 < abs(stats.skew(x))
    assert (sign * np.diff(compressed) >= 0).all()


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_a_columns_units_and_origin_do_not_matter(unit):
    x = RANDOM.lognormal(size=ROWS)
    np.testing.assert_allclose(encoded({"x": (x + 50) * unit}), encoded({"x": x}), atol=1e-4)
    assert np.isfinite(encoded({"x": x * 1e-200}, {"x": [1e300, -1e300]}).to_numpy()).all()


def test_levels_match_loosely_and_unseen_ones_are_zeros():
    train = {"c": ["Red", "blue", "007", None] * 3}
    found = encoded(train, {"c": ["RED", "7", "green", None]})
    assert [row[row > 0].index.tolist() for _, row in found.iterrows()] == [
        ["c = Red"],
        ["c = 007"],
        [],
        ["c is missing"],
    ]


def test_text_is_scikit_learns_tf_idf():
    train, queries = sentences(80) * 2 + ["one odd text"], [*sentences(5), "nothing known"]
    peer = TfidfVectorizer(analyzer=terms, min_df=2, sublinear_tf=True).fit(train)
    found = encoded({"t": train}, {"t": queries})[[f"t: {t}" for t in peer.get_feature_names_out()]]
    np.testing.assert_allclose(found, peer.transform(queries).toarray(), atol=1e-6)
    assert terms("Ça VA, 好吗") == ["ça", "va", "好", "吗", "ça va", "va 好", "好 吗"]


def test_character_ngrams_are_scikit_learns(monkeypatch, tmp_path):
    monkeypatch.setattr(text, "_TILE_CHARACTERS", 100)
    train, queries = [*sentences(40), "Odd, ODD!"] * 2, [*sentences(9), "plots, oddly", "", "q"]
    options = {"min_df": 2, "sublinear_tf": True}
    words = TfidfVectorizer(analyzer=terms, **options).fit(train)
    parts = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 4), **options).fit(train)
    wm.save(TableEncoder({"t": "text"}, ngrams=["t"]).fit({"t": train}), tmp_path / "t.wm")
    encoder = wm.load(tmp_path / "t.wm")
    own = encoder.encodings_["t"]
    expected = [
        share**0.5 * peer.transform(queries).toarray()[:, [peer.vocabulary_[t] for t in known]]
        for share, peer, known in ((0.2, words, own.vocabulary), (0.8, parts, own.ngrams))
    ]
    found = sp.csr_matrix(encoder.transform({"t": queries})).toarray()
    np.testing.assert_allclose(found, np.hstack(expected), atol=1e-6)
    assert len(own.ngrams) == len(parts.vocabulary_)
    assert len({*encoder.get_feature_names_out(), 't: "plo…"', 't: "…ot"'}) == found.shape[1]


def test_many_levels_give_a_sparse_matrix():
    table = as_table({"zip": [f"z{i % 1000}" for i in range(3000)], "x": RANDOM.normal(size=3000)})
    X = TableEncoder(survey(table, {}).roles).fit_transform(table)
    assert (X.format, X.shape, X.nnz) == ("csr", (3000, 1001), 6000)


def test_dates_agree_with_pandas():
    dates = pd.to_datetime(RANDOM.integers(-(10**9), 2 * 10**9, 200), unit="s")
    parts = dict(zip(DATE_PARTS, date_parts(dates.to_numpy("datetime64[s]")), strict=True))
    assert parts["weekday"].tolist() == dates.day_of_week.tolist()
    assert parts["day of the month"].tolist() == dates.day.tolist()
    hours = np.arctan2(parts["time of day (sine)"], parts["time of day (cosine)"]) % (2 * np.pi)
    assert (hours * 12 / np.pi + 1e-9).astype(int).tolist() == dates.hour.tolist()
    assert np.isnan(date_parts(np.array(["NaT"], "datetime64[s]"))).all()
