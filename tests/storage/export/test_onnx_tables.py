"""Dates and free text in ONNX Runtime."""

import sys
import unicodedata

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

import widemargin as wm
from widemargin.preprocessing.columns.encoder import TableEncoder
from widemargin.readers.tables.marks import SPACES
from widemargin.storage.export.onnx_graph import Graph
from widemargin.storage.export.onnx_tables import encoded_table
from widemargin.storage.export.onnx_unicode import END, folded_characters

pytestmark = pytest.mark.filterwarnings("ignore:The ONNX model", "ignore:X. column")

PIECES = [
    *("good", "Bad", "STRASSE", "Straße", "İstanbul", "ΟΔΟΣ", "ﬁne", "caf\xe9", "cafe\u0301"),
    *("c", "C++", "c#", "+", "#", "_", "1", "\xbd", "好", "吗", "\uff76\uff9e", "한국", "हिन्दी"),
    *("\u0645\u0651\u064e", "\u0645\u064e\u0651", "\ufdfa", "\u2776", "😀", "👍🏽", "\U0001f1e9"),
    *(" ", " ", " ", " ", " ", "\n", "\xa0", "\u200b", "\0", "\u0301", "!", "NA", "x" * 7),
]


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model, options)


def column(cells):
    return np.array(list(cells), object)[:, None]


def assert_encoded_alike(encoder, *batches):
    graph = Graph()
    graph.output("X", encoded_table(graph, encoder), float, len(encoder.get_feature_names_out()))
    session = session_of(graph.to_bytes({}))
    for cells in batches:
        expected = encoder.transform({"x": cells})
        expected = expected.toarray() if sp.issparse(expected) else expected
        assert_allclose(session.run(None, {"x": column(cells)})[0], expected, rtol=2e-7)
    return session


def scribbles(count, seed):
    random = np.random.default_rng(seed)
    picks = (random.integers(len(PIECES), size=random.integers(14)) for _ in range(count))
    return ["".join(PIECES[place] for place in each) for each in picks]


def test_characters_are_folded_as_python_does():
    random, every = np.random.default_rng(0), map(chr, range(1, sys.maxunicode + 1))
    changed = [c for c in every if unicodedata.normalize("NFKD", c).casefold() != c]
    marks = [chr(code) for code in range(0x300, 0x1000) if unicodedata.combining(chr(code))]
    parts = sorted(set(unicodedata.normalize("NFD", "".join(changed[:2500]) + "각")))
    accented = [*marks[:60], *"aeuoω" * 6]
    mixed = ["".join(random.choice(pool, 5)) for pool in (parts, accented) * 1000]
    texts = ["\u0301 first", *changed, *mixed, "", "\u1100\u1161\u11a8"]
    graph = Graph()
    graph.output("folded", folded_characters(graph.input("x", object, 1)), object)
    [found] = session_of(graph.to_bytes({})).run(None, {"x": column(texts)})
    expected = [unicodedata.normalize("NFKC", text.translate(SPACES)).casefold() for text in texts]
    assert "".join(found).split(END)[:-1] == expected


@pytest.mark.parametrize(("ngrams", "has_signs"), [((), False), ((), True), (("x",), True)])
def test_awkward_texts_get_the_same_terms(ngrams, has_signs):
    encoder = TableEncoder({"x": "text"}, ngrams=ngrams).fit({"x": scribbles(300, 0) * 2})
    object.__setattr__(encoder.encodings_["x"], "has_signs", has_signs)
    lone = [[""], [" NA "], ["q"], ["c#"], ["\U0001f1e9" * 3], ["x" * 99]]
    assert_encoded_alike(encoder, scribbles(300, 0), scribbles(300, 1), *lone)


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y-%m-%d %H:%M:%S.25", "%Y%m%dT%H%M%S", "%Y/%m/%dT%H:%M", "%Y-%m"),
        *("%d.%m.%Y", "%d/%m/%y %H:%M", "%m/%d/%Y %H:%M:%S", "%m-%d-%y"),
        *("%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S-03:30"),
    ],
)
def test_dates_get_the_same_parts(form):
    seconds = np.random.default_rng(0).integers(-(10**9), 10**9, 300)
    cells = pd.to_datetime([*seconds, *range(0, 86_400, 21_600)], unit="s").strftime(form).tolist()
    encoder = TableEncoder({"x": "date"}, scale="none", keep_gaps=True).fit({"x": cells})
    odd = ["", "NaT", "2023-02-29", "2000-02-29", "1900-02-29", "2020-13-01", " 2020-1-2 "]
    session = assert_encoded_alike(encoder, cells + odd, [""])
    for unread in ("3 March 2020", "2020-01-02 3:04 pm", "31/31/2020"):
        with pytest.raises(Exception, match="Column 'x' has a date in a form that is not read"):
            session.run(None, {"x": column([unread])})


def test_another_offset_from_utc_stops_the_run():
    times = pd.date_range("2020-01-01", periods=40, freq="230h", tz="Europe/Berlin")
    encoder = TableEncoder({"x": "date"}).fit({"x": pd.Series(times)})
    session = assert_encoded_alike(encoder, times.strftime("%Y-%m-%d %H:%M").tolist())
    with pytest.raises(Exception, match="not read"):
        session.run(None, {"x": column(["2020-07-01 12:00:00+01:00"])})


def orders(count, seed):
    random = np.random.default_rng(seed)
    days = pd.to_datetime(random.integers(16 * 10**8, 17 * 10**8, count), unit="s")
    table = {
        "note": scribbles(count, seed),
        "price": np.where(random.random(count) < 0.1, np.nan, random.lognormal(size=count)),
        "day": np.where(random.random(count) < 0.1, "", days.strftime("%Y-%m-%d %H:%M")).tolist(),
        "shop": random.choice(["north", "south", ""], count).tolist(),
    }
    signal = np.array(["good" in note for note in table["note"]]) + (days.day_of_week > 4) * 1.0
    return table, signal + (table["price"] > 1) + random.normal(0, 0.3, count)


def exported_outputs(model, table, path):
    with pytest.warns(UserWarning, match="The ONNX model") as caught:
        wm.export(model, path)
    assert sum("column 'day' as text such as 2024-12-31" in str(w.message) for w in caught) == 1
    onnx.checker.check_model(path, full_check=True)
    inputs = {n: cells[:, None] if n == "price" else column(cells) for n, cells in table.items()}
    return session_of(path).run(None, inputs)


def test_a_blend_of_every_type_of_column_with_a_threshold(tmp_path):
    (table, y), (queries, _) = orders(200, 0), orders(100, 1)
    model = wm.AutoClassifier(types={"note": "text"}, recall=0.9, cv=2).fit(table, y > 1.2)
    labels, probabilities, *_ = exported_outputs(model, queries, tmp_path / "model.onnx")
    assert_allclose(probabilities, model.predict_proba(queries), atol=1e-5)
    assert_array_equal(labels, model.predict(queries))


def test_members_that_encode_every_type_in_their_own_ways(tmp_path):
    (table, y), (queries, _) = orders(200, 0), orders(100, 1)
    roles = {"note": "text", "price": "number", "day": "date", "shop": "category"}
    trees = wm.GradientBoostingRegressor(n_estimators=30, random_state=0)
    members = [
        make_pipeline(TableEncoder(roles, codes=True, max_terms=30), trees),
        make_pipeline(TableEncoder(roles), wm.Ridge()),
        *(
            make_pipeline(TableEncoder(roles, ngrams=["note"]), wm.SVR(kernel=kernel, gamma=0.1))
            for kernel in ("rbf", "exponential", "poly")
        ),
    ]
    model = wm.BlendRegressor.of([("a", each.fit(table, y)) for each in members], np.full(5, 0.2))
    [found] = exported_outputs(model, queries, tmp_path / "model.onnx")
    assert_allclose(found, model.predict(queries), atol=1e-5)
