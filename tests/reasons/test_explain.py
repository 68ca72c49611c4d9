import sys
import types
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, OneHotEncoder, StandardScaler

import widemargin as wm
from widemargin.preprocessing.columns.encoder import TableEncoder
from widemargin.preprocessing.target_scaler import TargetScaler
from widemargin.reasons.explainer import Explainer

FIXTURES = Path(__file__).parents[1] / "fixtures" / "models"
ROLES = {"size": "number", "plan": "category", "day": "date", "noise": "number"}


def orders(count=200):
    """`size`, its gaps, `plan`, weekends and one word of `note` all raise the amount."""
    random = np.random.default_rng(0)
    fillers = ["the", "parcel", "came", "on", "time", "and", "box", "was", "brown", "small"]
    frame = pd.DataFrame(
        {
            "size": np.where(random.random(count) < 0.1, np.nan, random.normal(size=count)),
            "plan": random.choice(["free", "plus", "gold"], count),
            "day": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(random.integers(99, size=count), "D"),
            "noise": random.normal(size=count),
            "note": [
                " ".join([*random.choice(fillers, 6), "Superb!" * (row % 3 == 0)])
                for row in range(count)
            ],
        }
    )
    amount = frame["size"].fillna(3) + 2 * (frame.plan == "gold") + (frame.day.dt.day_of_week > 4)
    return frame, 10 + amount.to_numpy() + 12 * (np.arange(count) % 3 == 0)


FRAME, AMOUNT = orders()
NUMBERS = np.random.default_rng(1).normal(size=(200, 3))


def totals(found):
    return found.base_values + found.values.sum(axis=1)


@pytest.fixture(scope="module")
def blend():
    def member(model, log=False, **options):
        steps = TableEncoder(ROLES | {"note": "text"}, **options), TargetScaler(model, log)
        return make_pipeline(*steps).fit(FRAME, AMOUNT)

    boost = wm.GradientBoostingRegressor(n_estimators=30, categorical_features=[10])
    members = [member(wm.Ridge(), True), member(boost, codes=True), member(wm.SVR(C=10))]
    return wm.BlendRegressor.of(list(zip("abc", members, strict=True)), np.array([0.3, 0.3, 0.4]))


def test_a_blend_of_a_table_is_explained_by_column_and_by_word(blend):
    found = wm.explain(blend, FRAME[:30])
    assert found.feature_names[:5] == [*ROLES, "note: (the rest)"]
    np.testing.assert_allclose(totals(found), blend.predict(FRAME[:30]), rtol=0, atol=1e-9)
    effects = pd.DataFrame(found.values, columns=found.feature_names)
    assert (effects["note: superb"][::3] > 2).all()
    assert not effects["note: superb"][1::3].any()
    assert ((effects.plan > 0) == (FRAME.plan[:30] == "gold")).all()
    assert (effects["size"][FRAME["size"][:30].isna()] > 1).all()
    assert effects.noise.abs().mean() < 0.3
    whole = wm.explain(blend, FRAME[:30], words=False)
    assert whole.feature_names == [*ROLES, "note"]
    np.testing.assert_allclose(whole.values[:, 4], found.values[:, 4:].sum(axis=1), atol=1e-6)
    assert found.display_data[0, 1] == FRAME.plan[0]


@pytest.mark.parametrize("ngrams", [(), ("a", "b")])
def test_words_take_all_of_a_linear_model_s_terms_in_each_text(ngrams):
    texts = pd.DataFrame({"a": FRAME.note + " :)", "b": FRAME.note.to_numpy()[::-1]})
    encoder = TableEncoder({"a": "text", "b": "text"}, ngrams=ngrams)
    model = make_pipeline(encoder, wm.Ridge()).fit(texts, AMOUNT)
    texts.loc[1, "a"] = None
    found = wm.explain(model, texts[:5])
    effects = pd.DataFrame(found.values, columns=found.feature_names)
    np.testing.assert_allclose(found.values[:, :2], 0, atol=1e-6)
    terms = sp.csr_array(encoder.transform(texts[:5])).toarray() * model[-1].coef_
    wanted = terms[:, : encoder.encodings_["a"].width].sum(axis=1)
    np.testing.assert_allclose(effects.filter(like="a: ").sum(axis=1), wanted, atol=1e-6)
    assert effects.iloc[0].idxmax() == "a: superb"


def test_only_rounding_is_left_to_correct(blend):
    costly = wm.CostSensitiveClassifier(wm.LogisticRegression(), priors="uniform")
    costly.fit(NUMBERS, NUMBERS[:, 0] > 1)
    for model, X, wanted in [
        (blend, FRAME[:9], blend.predict(FRAME[:9])),
        (costly, NUMBERS, costly.predict_proba(NUMBERS)[:, 1]),
    ]:
        explainer = Explainer(model, X)
        total = explainer.base + explainer._effects(explainer.X).sum(axis=1)
        np.testing.assert_allclose(total[:, 0], wanted, atol=1e-4)


def test_neither_batch_nor_threads_nor_saving_changes_a_row(blend, tmp_path, monkeypatch):
    monkeypatch.setattr("widemargin.reasons.columns.PIECE_VALUES", 1000)
    wm.save(blend, tmp_path / "m.wm")
    together = wm.explain(blend, FRAME[:20], n_jobs=2)
    alone = wm.explain(wm.load(tmp_path / "m.wm"), FRAME[17:18], n_jobs=1)
    places = [together.feature_names.index(name) for name in alone.feature_names]
    np.testing.assert_allclose(alone.values[0], together.values[17, places], atol=1e-9)
    assert alone.base_values[0] == together.base_values[17]


@pytest.mark.parametrize("family", ["logistic", "forest", "bayes"])
def test_auto_models_are_explained_in_probabilities(family):
    fixed = {
        "logistic": {"C": 1},
        "forest": {"n_estimators": 5, "max_features": 1.0, "min_samples_leaf": 5},
        "bayes": {"density": "gaussian"},
    }
    labels = np.array(["low", "mid", "top"])[np.digitize(AMOUNT, [11, 15])]
    model = wm.AutoClassifier(family, params=fixed[family], ignore="note").fit(FRAME, labels)
    found = wm.explain(model, FRAME[:5].iloc[:, ::-1])
    assert (found.unit, list(found.output_names)) == ("probability", ["low", "mid", "top"])
    assert found.feature_names == list(ROLES)
    np.testing.assert_allclose(totals(found), model.predict_proba(FRAME[:5]), atol=1e-12)


def test_one_of_several_targets_is_chosen():
    model = wm.AutoRegressor("ridge", params={"alpha": 1.0})
    model.fit(FRAME[["size", "noise"]], pd.DataFrame({"a": AMOUNT, "b": -AMOUNT}))
    found = wm.explain(model, FRAME[:4], target="b")
    np.testing.assert_allclose(totals(found), model.predict(FRAME[:4])[:, 1])
    with pytest.raises(wm.InputError, match="target must be 'a' or 'b'"):
        wm.explain(model, FRAME[:4])


@pytest.mark.parametrize("model", [wm.Ridge(), wm.SVR(), wm.DecisionTreeRegressor(max_depth=4)])
def test_sparse_rows_get_the_effects_of_dense_ones(model):
    X = NUMBERS * (NUMBERS > 0)
    model.fit(X, X[:, 0] * X[:, 1])
    dense, sparse = (wm.explain(model, form(X[:6])).values for form in (np.asarray, sp.coo_array))
    np.testing.assert_allclose(sparse, dense, atol=1e-6)


@pytest.mark.parametrize(
    "name",
    ["auto-classifier", "command-line", "svc", "logistic", "perceptron", "imported-regressor"],
)
def test_files_of_format_1_are_explained(name):
    model, X = wm.load(FIXTURES / f"v1-{name}.wm"), np.load(FIXTURES / f"v1-{name}.npz")["X"][:2]
    explainer = Explainer(model, X)
    [piece] = explainer.pieces()
    assert piece.effects.any()
    np.testing.assert_allclose(piece.effects, explainer._effects(explainer.X), atol=1e-4)


def test_other_libraries_steps_are_seen_through_or_need_a_background():
    frame = FRAME[["noise", "plan"]]
    y = frame.noise + 3 * (frame.plan == "gold")
    scaled = make_pipeline(StandardScaler(), wm.Ridge(alpha=1e-9)).fit(
        frame[["noise"]], frame.noise
    )
    found = wm.explain(scaled, frame[["noise"]])
    np.testing.assert_allclose(found.values[:, 0], frame.noise - frame.noise.mean(), atol=1e-6)
    columns = make_column_transformer((OneHotEncoder(), ["plan"]), remainder="passthrough")
    mixed = make_pipeline(columns, wm.Ridge(alpha=1e-6)).fit(frame, y)
    found = wm.explain(mixed, frame[:3], background=frame[:20])
    assert found.feature_names == ["noise", "plan"]
    wanted = frame.noise[:3] - frame.noise[:20].mean()
    np.testing.assert_allclose(found.values[:, 0], wanted, atol=1e-4)


@pytest.mark.parametrize("step", [PCA(3), wm.maps.Nystroem(gamma=0.01, random_state=0)])
def test_steps_that_mix_columns_supply_their_own_means(step):
    model = make_pipeline(step, wm.Ridge(alpha=1e-6)).fit(NUMBERS, 2 * NUMBERS[:, 1])
    wanted = (NUMBERS - NUMBERS.mean(axis=0))[:5] * [0, 2, 0]
    np.testing.assert_allclose(wm.explain(model, NUMBERS[:5]).values, wanted, atol=0.02)


def test_refusals_name_the_remedy():
    y = NUMBERS[:, 0] > 0
    model = wm.SVC().fit(NUMBERS, y)
    for given, X, options, message in [
        (make_pipeline(Normalizer(), wm.SVC()).fit(NUMBERS, y), NUMBERS, {}, "background=rows"),
        (wm.DecisionTreeClassifier(split="linear").fit(NUMBERS, y), NUMBERS, {}, "background=rows"),
        (wm.SVC(kernel="precomputed").fit(np.eye(2), [0, 1]), np.eye(2), {}, "precomputed"),
        (model, NUMBERS, {"unit": "probability"}, "'auto', 'score'"),
        (model, NUMBERS[0], {}, "rows and columns"),
        (NUMBERS, model, {}, "model comes first"),
    ]:
        with pytest.raises(wm.InputError, match=message):
            wm.explain(given, X, **options)


def test_the_result_is_of_shap_s_own_class_if_that_is_installed(monkeypatch):
    model = wm.Ridge().fit(NUMBERS, NUMBERS[:, 0])
    monkeypatch.setitem(sys.modules, "shap", None)
    own = wm.explain(model, NUMBERS)
    assert (len(own), own[3].values.tolist()) == (200, own.values[3].tolist())
    monkeypatch.setitem(
        sys.modules, "shap", types.SimpleNamespace(Explanation=types.SimpleNamespace)
    )
    theirs = wm.explain(model, NUMBERS)
    assert type(theirs) is types.SimpleNamespace
    assert vars(theirs).keys() == vars(own).keys()
