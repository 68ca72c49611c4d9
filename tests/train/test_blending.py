import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import widemargin as wm
from widemargin.report.description import describe
from widemargin.runtime import progress
from widemargin.train.blending import outcome, run
from widemargin.train.blending.selection import Criterion, weigh


def mixed(rows, seed=0):
    """Steps in some columns, which suit trees, and a smooth ridge across the others."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 6))).add_prefix("x")
    frame["shop"] = random.choice(list("abcd"), rows)
    steps = 2 * (frame.x0 > 0.3) * (frame.x1 < 0.5) + frame.shop.isin(["a", "c"])
    smooth = 2 * np.sin(frame.x2 + frame.x3 - frame.x4)
    return frame, (steps + smooth + 0.3 * random.normal(size=rows)).to_numpy()


@pytest.fixture(scope="module")
def blend():
    return wm.AutoRegressor(cv=3).fit(*mixed(500))


def rmse(model, X, y):
    return metrics.root_mean_squared_error(y, model.predict(X))


def test_a_blend_beats_the_single_model_whose_score_it_names(blend):
    single, test = wm.AutoRegressor(cv=3, single=True).fit(*mixed(500)), mixed(3000, seed=1)
    assert describe(blend)["model"] == "BlendRegressor"
    assert describe(single)["members"] is None
    assert rmse(blend, *test) < rmse(single, *test)
    assert f"would score rmse {single.cv_scores_.mean():.4g}" in blend.summary_
    assert 0.75 < rmse(blend, *test) / blend.cv_scores_.mean() < 1.05
    for member in describe(blend)["members"]:
        assert f"{member['weight']:.0%} {member['name']}" in blend.summary_


def test_any_number_of_threads_and_the_model_file_give_the_same_model(blend, tmp_path):
    X, _ = mixed(50, seed=2)
    for n_jobs in (1, 3):
        again = wm.AutoRegressor(cv=3, n_jobs=n_jobs).fit(*mixed(500))
        np.testing.assert_array_equal(again.predict(X), blend.predict(X))
    wm.save(blend, tmp_path / "blend.wm")
    loaded = wm.load(tmp_path / "blend.wm")
    np.testing.assert_array_equal(loaded.predict(X), blend.predict(X))
    np.testing.assert_allclose(loaded.predict(X[7:8]), blend.predict(X)[7:8], rtol=1e-4)


def test_a_fold_s_rows_have_no_say_in_the_weights_that_score_it(monkeypatch):
    sizes, real = [], outcome.weigh
    monkeypatch.setattr(
        outcome, "weigh", lambda e, c, s: sizes.append(len(c.truth)) or real(e, c, s)
    )
    monkeypatch.setattr(run, "may_be_luck", lambda *_: False)  # nesting weighs again
    wm.AutoRegressor(cv=3, single=True).fit(*mixed(90))
    assert sizes.count(60) == 3


def test_noise_scores_as_chance():
    scores = []
    for seed in range(3):
        random = np.random.default_rng(seed)
        X, y = random.normal(size=(120, 8)), random.permutation(120) % 2
        model = wm.AutoClassifier(cv=3, time_limit=1e6).fit(X, y)
        scores.append(model.cv_scores_.mean())
        assert "nested" in model.summary_
    assert np.mean(scores) < 0.56


def test_a_product_is_learned_as_a_logarithm_and_its_mean_is_right():
    random = np.random.default_rng(0)
    X = random.normal(size=(6600, 4))
    means = 1000 * np.exp(0.4 * X.sum(axis=1))
    y = means * random.lognormal(-0.125, 0.5, len(X))
    model = wm.AutoRegressor(cv=3).fit(X[:600], y[:600])
    facts = describe(model)
    assert any(each["log_target"] for each in facts["members"] or [facts])
    assert np.median(model.predict(X[600:]) / means[600:]) == pytest.approx(1, abs=0.06)


def test_a_blend_must_beat_the_best_member_by_more_than_noise():
    random = np.random.default_rng(0)
    errors = random.normal(size=(2, 400))
    criterion = Criterion("rmse", np.zeros(400), np.ones(400))
    assert weigh(list(errors), criterion, single=False).min() > 0.3
    assert sorted(weigh(list(errors), criterion, single=True)) == [0, 1]
    twins = [errors[0] + 0.01 * random.normal(size=400) for _ in range(2)]
    assert sorted(weigh(twins, criterion, single=False)) == [0, 1]


COSTS = np.array([[0.0, 1, 4], [3, 0, 1], [1, 5, 0]])
ORACLES = {
    "log_loss": lambda y, p, w: metrics.log_loss(y, p, sample_weight=w),
    "accuracy": lambda y, p, w: 1 - metrics.accuracy_score(y, p.argmax(1), sample_weight=w),
    "balanced_accuracy": lambda y, p, w: (
        1 - metrics.balanced_accuracy_score(y, p.argmax(1), sample_weight=w)
    ),
    "f1_macro": lambda y, p, w: (
        1 - metrics.f1_score(y, p.argmax(1), average="macro", sample_weight=w)
    ),
    "roc_auc": lambda y, p, w: 1 - metrics.roc_auc_score(y, p, multi_class="ovr", sample_weight=w),
    "mean_cost": lambda y, p, w: np.average(COSTS[y, (p @ COSTS).argmin(1)], weights=w),
}


@pytest.mark.parametrize("metric", ORACLES)
def test_each_criterion_is_scikit_learn_s(metric):
    random = np.random.default_rng(0)
    y, p, w = random.integers(3, size=90), random.dirichlet([1, 1, 1], 90), random.random(90)
    criterion = Criterion(metric, y, w, COSTS)
    assert criterion(criterion.evidence(p)) == pytest.approx(ORACLES[metric](y, p, w), abs=1e-5)


def test_the_time_limit_ends_the_search_and_more_time_tries_more(monkeypatch):
    X, y = mixed(200)
    tried = []
    for limit in (0, 1, 1e9):
        ticks = itertools.count()  # a clock that moves only when it is read
        monkeypatch.setattr(type(progress.clock), "__call__", lambda _, t=ticks: next(t) / 200)
        model = wm.AutoRegressor(cv=3, time_limit=limit, n_jobs=1)
        if limit < 1e9:
            with pytest.warns(UserWarning, match="stopped at time_limit"):
                model.fit(X, y)
            assert next(ticks) / 200 < limit + 0.5
        else:
            model.fit(X, y)
        tried.append(rmse(model, *mixed(2000, seed=1)))
    assert tried[0] >= tried[1] > tried[2]
