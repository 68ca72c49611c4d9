"""Thresholds, intervals and several targets, against what new rows get."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import widemargin as wm


def customers(rows, seed=0):
    """The spread of `spend` follows a column that does not move its mean."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 3)), columns=["a", "b", "c"])
    frame["plan"] = random.choice(["flat", "metered"], rows)
    leaves = random.logistic(size=rows) < 1.5 * frame.a - frame.b - 1.5
    noise = np.where(frame.plan == "flat", 1, 6) * random.normal(size=rows)
    return frame, np.where(leaves, "left", "stayed"), (40 + 5 * frame.a + noise).to_numpy()


X, LABELS, SPEND = customers(2000)
NEW, NEW_LABELS, NEW_SPEND = customers(8000, seed=1)


@pytest.mark.parametrize("positive", [None, "stayed"])
@pytest.mark.parametrize(("aim", "share"), [("recall", 0.8), ("precision", 0.85)])
def test_new_rows_get_the_aim(aim, share, positive):
    model = wm.AutoClassifier("logistic", C=1, positive=positive, **{aim: share}).fit(X, LABELS)
    score = getattr(metrics, f"{aim}_score")
    found = score(NEW_LABELS, model.predict(NEW), pos_label=positive or "left")
    assert found == pytest.approx(share, abs=0.06)
    assert "95% interval" in model.summary_
    chances = model.predict_proba(NEW)[:, int(positive == "stayed")]
    for threshold, given in ((model.threshold_, None), (0.3, 0.3)):
        answers = model.predict(NEW, threshold=given) == (positive or "left")
        assert (answers == (chances > threshold)).all()


def test_a_blend_gets_its_threshold_and_f1_its_best_one():
    for options in ({"recall": 0.9}, {"metric": "f1"}):
        model = wm.AutoClassifier(cv=3, **options).fit(X[:600], LABELS[:600])
        flags, cases = model.predict(NEW) == "left", NEW_LABELS == "left"
        if "recall" in options:
            assert metrics.recall_score(cases, flags) == pytest.approx(0.9, abs=0.06)
        else:
            at_half = metrics.f1_score(cases, model.predict(NEW, threshold=0.5) == "left")
            assert metrics.f1_score(cases, flags) > max(at_half, model.cv_scores_.mean() - 0.05)


@pytest.mark.parametrize(
    ("options", "y", "cause"),
    [
        ({"recall": 80}, LABELS, "a share up to 1"),
        ({"recall": 0.8, "precision": 0.5}, LABELS, "both set the threshold"),
        ({"recall": 0.8, "positive": "gone"}, LABELS, "one of the classes"),
        ({"recall": 0.8}, np.arange(len(X)) % 3, "for two classes, but there are 3"),
        ({"precision": 0.99}, np.arange(len(X)) % 4 == 0, "The best is"),
    ],
)
def test_an_aim_that_cannot_be_met_is_refused(options, y, cause):
    with pytest.raises(wm.InputError, match=cause):
        wm.AutoClassifier("logistic", C=1, **options).fit(X, y)


@pytest.mark.parametrize("family", ["ridge", "boost"])
def test_metrics_are_scikit_learn_s_on_new_rows(family):
    y, new_y = np.exp(SPEND / 8), np.exp(NEW_SPEND / 8)
    model = wm.AutoRegressor(family, metric="rmsle", cv=3).fit(X, y)
    found = metrics.root_mean_squared_log_error(new_y, model.predict(NEW))
    assert model.cv_scores_.mean() == pytest.approx(found, rel=0.06)
    assert found < 0.56  # the noise alone gives 0.53
    family = "logistic" if family == "ridge" else family
    model = wm.AutoClassifier(family, metric="average_precision", cv=3).fit(X, LABELS)
    found = metrics.average_precision_score(NEW_LABELS == "left", model.predict_proba(NEW)[:, 0])
    assert model.cv_scores_.mean() == pytest.approx(found, abs=0.05)


@pytest.mark.parametrize("options", [{}, {"params": {"alpha": 1}}])
def test_intervals_cover_each_kind_of_row_and_survive_the_file(options, tmp_path):
    model = wm.AutoRegressor("ridge", **options).fit(X, SPEND)
    is_flat = (NEW.plan == "flat").to_numpy()
    for coverage in (0.5, 0.9):
        lower, upper = model.predict_interval(NEW, coverage).T
        inside = (lower <= NEW_SPEND) & (upper >= NEW_SPEND)
        assert inside.mean() == pytest.approx(coverage, abs=0.03)
        assert inside[~is_flat].mean() == pytest.approx(coverage, abs=0.07)
    assert (upper - lower)[~is_flat].mean() > 3 * (upper - lower)[is_flat].mean()
    wm.save(model.best_estimator_, tmp_path / "m.wm")
    loaded = wm.load(tmp_path / "m.wm")
    np.testing.assert_array_equal(loaded.predict_interval(NEW).T, [lower, upper])
    with pytest.raises(wm.InputError, match="has none"):
        loaded.fit(X, SPEND).predict_interval(NEW)


def test_intervals_hold_for_new_groups():
    def visits(seed):
        random = np.random.default_rng(seed)
        person = np.repeat(np.arange(250), 4)
        traits, levels = random.normal(size=(250, 3)), random.normal(size=250)
        frame = pd.DataFrame(traits[person] + 0.01 * random.normal(size=(1000, 3))).add_prefix("x")
        return frame.assign(person=person), levels[person] + 0.05 * random.normal(size=1000)

    model = wm.AutoRegressor("knn", group="person", params={"n_neighbors": 1}).fit(*visits(0))
    new, y = visits(1)
    lower, upper = model.predict_interval(new).T
    assert np.mean((lower <= y) & (y <= upper)) == pytest.approx(0.9, abs=0.06)


@pytest.mark.parametrize(
    ("coverage", "cause"), [(90, "between 0 and 1"), (0.99, "The most is 0.96")]
)
def test_a_coverage_that_cannot_be_given_is_refused(coverage, cause):
    with pytest.raises(wm.InputError, match=cause):
        wm.AutoRegressor("ridge").fit(X[:49], SPEND[:49]).predict_interval(NEW, coverage)


def test_each_of_several_targets_gets_the_model_that_it_would_alone(tmp_path):
    y = pd.DataFrame({"left": LABELS == "left", "high": SPEND > 40}).astype(int)
    alone = [wm.AutoClassifier("logistic").fit(X, y[name]).predict(NEW) for name in y]
    for model, data in (
        (wm.AutoClassifier("logistic"), (X, y.to_numpy())),
        (wm.AutoClassifier("logistic", target=["left", "high"]), (X.join(y),)),
    ):
        wm.save(model.fit(*data), tmp_path / "m.wm")
        np.testing.assert_array_equal(wm.load(tmp_path / "m.wm").predict(NEW).T, alone)
    assert [each.shape for each in model.predict_proba(NEW[:5])] == [(5, 2), (5, 2)]
    assert model.cv_scores_.shape == (2, 5)


def test_no_target_is_a_feature_for_another():
    y = pd.DataFrame({"p": np.random.default_rng(0).normal(size=len(X))}).eval("q = 2 * p")
    model = wm.AutoRegressor("ridge").fit(X.join(y), y)
    assert (model.cv_scores_.mean(axis=1) > [0.9, 1.8]).all()
    assert model.predict_interval(NEW[:4]).shape == (4, 2, 2)


def test_a_column_that_is_only_named_like_a_target_stays_a_feature():
    frame = pd.DataFrame(X.iloc[:200, :3].to_numpy())
    with pytest.warns(UserWarning, match="named like y"):
        model = wm.AutoRegressor("ridge").fit(frame, 3 * frame[[0, 1]])
    assert model.score(frame, 3 * frame[[0, 1]]) > 0.99


def test_the_score_of_several_targets_is_the_share_of_rows_that_are_all_right():
    y = pd.DataFrame({"churn": LABELS, "band": (SPEND // 10).astype(int).clip(3, 5)})
    model = wm.AutoClassifier("logistic", C=1).fit(X, y)
    assert model.score(X, y) == (model.predict(X) == y).all(axis=1).mean() > 0.3
