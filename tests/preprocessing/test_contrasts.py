import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline

import widemargin as wm
from widemargin.preprocessing.columns.contrasts import strongest_pairs
from widemargin.preprocessing.columns.encoder import TableEncoder
from widemargin.readers.frames import as_table
from widemargin.train.blending import portfolio

ROLES = {"noise": "number", "rooms": "number", "homes": "number", "kind": "category"}


def districts(count, seed=0):
    """Only the rooms in each home matter."""
    random = np.random.default_rng(seed)
    homes, each = random.lognormal(5, 1, count), random.lognormal(1, 0.1, count)
    X = pd.DataFrame({"noise": random.random(count), "rooms": homes * each, "homes": homes})
    return X.assign(kind=random.choice(["a", "b", "c"], count)), each


@pytest.fixture(scope="module")
def model():
    X, y = districts(600)
    pairs = TableEncoder(ROLES).fit(X).contrasts_in(as_table(X))
    encoder = TableEncoder(ROLES, codes=True, contrasts=pairs)
    return make_pipeline(encoder, wm.GradientBoostingRegressor(categorical_features=[4])).fit(X, y)


def test_pairs_are_the_strongly_correlated_ones_and_cancel_what_they_share():
    a, b, c, d = np.random.default_rng(0).normal(size=(4, 500))
    columns = np.array([a, b, -a + 0.1 * c, b + 0.5 * d, np.sign(a), np.ones(500), c, 2 * c])
    assert strongest_pairs(columns) == ((0, 2, 1), (1, 3, -1))


def test_trees_learn_a_ratio_from_a_contrast(model):
    X, y = districts(600)
    plain = make_pipeline(TableEncoder(ROLES), wm.GradientBoostingRegressor()).fit(X, y)
    test = districts(1000, seed=1)
    assert model[0].get_feature_names_out()[3] == "rooms - homes"
    assert 1 - model.score(*test) < 0.5 * (1 - plain.score(*test))


def test_both_columns_get_the_credit(model):
    X = districts(200, seed=1)[0]
    found = wm.explain(model, X)
    np.testing.assert_allclose(found.values.sum(axis=1) + found.base_values, model.predict(X))
    noise, rooms, homes, kind = np.abs(found.values).mean(axis=0)
    assert min(rooms, homes) > 0.5 * max(rooms, homes) > 5 * max(noise, kind)


def test_files_keep_the_contrasts(model, tmp_path):
    X = districts(200, seed=1)[0]
    X.loc[::7, "homes"] = np.nan
    wm.save(model, tmp_path / "model.wm")
    np.testing.assert_array_equal(wm.load(tmp_path / "model.wm").predict(X), model.predict(X))
    wm.export(model, tmp_path / "model.onnx")
    inputs = {name: X[name].to_numpy(object if name == "kind" else float)[:, None] for name in X}
    exported = onnxruntime.InferenceSession(str(tmp_path / "model.onnx")).run(None, inputs)[0]
    np.testing.assert_allclose(exported.ravel(), model.predict(X), rtol=1e-5)


def test_a_large_table_gets_contrasts_and_no_exact_kernel_that_does_not_help(monkeypatch):
    monkeypatch.setattr(portfolio, "_MANY_ROWS", 100)
    monkeypatch.setattr(portfolio, "_SKETCH", {"n_landmarks": 2})
    added, real = [], portfolio.Library.add
    monkeypatch.setattr(
        portfolio.Library, "add", lambda own, *new: added.extend(new) or real(own, *new)
    )
    wm.AutoRegressor(cv=2).fit(*districts(700))
    by_name = {each.name: each.candidate for each in added}
    assert by_name["boost"].preprocessing[0][1].contrasts == ((1, 2, -1),)
    assert [name for name in by_name if "kernel" in name] == ["metric-kernel (landmarks)"]
