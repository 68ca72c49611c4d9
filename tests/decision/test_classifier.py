import numpy as np
import pandas as pd
import pytest
from sklearn import config_context, linear_model
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import accuracy_score, make_scorer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import widemargin as wm
from widemargin.decision.rule import decide, frequencies_of

REVIEW = {0: {1: 1, "review": 0.2}, 1: {0: 1, "review": 0.2}}


class Echo(ClassifierMixin, BaseEstimator):
    """Its rows are its probabilities."""

    def fit(self, X, y, sample_weight=None):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        return np.asarray(X, float)


def echo(y, **parameters):
    return wm.CostSensitiveClassifier(Echo(), **parameters).fit(np.zeros((len(y), 1)), y)


def overlapping(rows=300):
    random = np.random.default_rng(0)
    y = (random.random(rows) < 0.3).astype(int)
    return random.normal(size=(rows, 2)) + y[:, None], y


@pytest.mark.parametrize(
    "costs",
    [
        [[0, 2], [10, 0]],
        {"own": {"opponent": 10, "own": 0}, "opponent": {"own": 2}},
        pd.DataFrame([[0, 10], [2, 0]], ["own", "opponent"], ["own", "opponent"]),
    ],
)
def test_the_less_likely_class_wins_where_missing_it_is_dear(costs):
    model = echo(["opponent", "own"], costs=costs)
    np.testing.assert_allclose(model.expected_cost([[0.6, 0.4]]), [[4, 1.2]])
    queries = [[0.6, 0.4], [0.83, 0.17], [0.84, 0.16]]  # the boundary is at 5/6
    assert model.predict(queries).tolist() == ["own", "own", "opponent"]


def test_costs_and_priors_change_without_a_refit():
    model = echo([0, 0, 0, 1])
    inner, query = model.estimator_, [[0.6, 0.4]]
    assert model.predict(query) == [0]
    np.testing.assert_allclose(model.expected_cost(query), [[0.4, 0.6]])
    assert model.set_params(costs=[[0, 2], [10, 0]]).predict(query) == [1]
    model.costs, model.priors = None, "uniform"
    np.testing.assert_allclose(model.predict_proba(query), [[1 / 3, 2 / 3]])
    assert model.estimator_ is inner


@pytest.mark.parametrize(("extra", "kind"), [("review", "O"), (-1, "i")])
def test_an_extra_prediction_is_a_reject_option(extra, kind):
    model = echo([0, 1], costs={0: {1: 1, extra: 0.2}, 1: {0: 1, extra: 0.2}})
    queries = [[0.9, 0.1], [0.7, 0.3], [0.1, 0.9]]
    assert model.predict(queries).tolist() == [0, extra, 1]
    assert (model.actions_.tolist(), model.actions_.dtype.kind) == ([0, 1, extra], kind)
    assert model.score(queries, [0, 0, 1]) == pytest.approx(2 / 3)
    scorer = wm.cost_scorer(model.costs)
    assert scorer(model, queries, [1, 0, 1], sample_weight=[1, 2, 1]) == pytest.approx(-1.4 / 4)


def test_a_long_action_is_not_cut_to_the_length_of_the_labels():
    costs = {"a": {"b": 1, "ask a person": 0}, "b": {"a": 1, "ask a person": 0}}
    assert echo(["a", "b"], costs=costs).predict([[0.5, 0.5]]).tolist() == ["ask a person"]


def test_corrected_priors_equal_a_generative_model_that_was_given_them():
    X, y = overlapping()
    weights = np.random.default_rng(1).random(len(y))
    model = wm.CostSensitiveClassifier(GaussianNB(), priors={1: 9, 0: 1}).fit(X, y, weights)
    expected = GaussianNB(priors=[0.1, 0.9]).fit(X, y, weights).predict_proba(X)
    np.testing.assert_allclose(model.predict_proba(X), expected)
    inner = model.estimator_
    plain = decide(inner.predict_proba(X), inner.classes_, None, [1, 9], frequencies_of(inner))
    np.testing.assert_allclose(plain.probabilities, expected)
    np.testing.assert_array_equal(plain.chosen, expected.argmax(axis=1))


def test_a_prior_of_zero_leaves_the_best_of_the_rest_even_if_that_underflowed():
    X, y = np.array([[0], [1], [50], [51], [100], [101.0]]), [0, 0, 1, 1, 2, 2]
    assert wm.CostSensitiveClassifier(GaussianNB(), priors=[9, 1, 0]).fit(X, y).predict(X[5:]) == 1
    no_evidence = echo(y, priors=[3, 1, 0]).predict_proba([[0, 0, 1]])
    np.testing.assert_allclose(no_evidence, [[0.75, 0.25, 0]])


@pytest.mark.parametrize(
    "inner",
    [
        wm.LogisticRegression(class_weight={1: 3}),
        wm.SGDClassifier("log_loss", class_weight={1: 3}),
        linear_model.LogisticRegression(class_weight={1: 3}),
    ],
)
def test_training_frequencies_count_both_kinds_of_weight(inner):
    X, y = overlapping()
    weights = 1.0 + np.arange(len(y)) % 3
    totals = np.bincount(y, weights) * [1, 3]
    model = wm.CostSensitiveClassifier(make_pipeline(StandardScaler(), inner)).fit(X, y, weights)
    np.testing.assert_allclose(model.training_prior_, totals / totals.sum())
    np.testing.assert_allclose(model.estimator_[0].mean_, np.average(X, 0, weights))


def test_any_input_goes_to_the_pipeline_and_a_frozen_model_is_not_refitted():
    texts, y = ["win cash", "cash now", "see you", "you win"], ["spam", "spam", "ham", "ham"]
    pipeline = make_pipeline(CountVectorizer(), MultinomialNB())
    assert wm.CostSensitiveClassifier(pipeline).fit(texts, y).predict(["cash"]) == ["spam"]
    frozen = wm.CostSensitiveClassifier(FrozenEstimator(pipeline.fit(texts, y)), priors="uniform")
    assert frozen.fit(texts[:1], ["ham"]).predict(["cash"]) == ["spam"]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"costs": {"a": {"b": 1}}}, "no row for class 'b'"),
        ({"costs": {"a": {"b": 1}, "b": {}}}, "predict 'a' when the truth is 'b'"),
        (
            {"costs": {"a": {"b": 1, "ask": 1}, "b": {"a": 1}}},
            "predict 'ask' when the truth is 'b'",
        ),
        ({"costs": {"a": {"b": "1"}, "b": {"a": 1}}}, "finite numbers"),
        ({"costs": {"a": 1, "b": 2}}, "dict by prediction"),
        ({"costs": [[0, np.nan], [1, 0]]}, "predicting 'b' when the truth is 'a' costs nan"),
        ({"costs": [[0, 1, 1], [1, 0, 1]]}, r"shape \(2, 3\)"),
        ({"costs": [[0, 1], [1]]}, "square array"),
        ({"priors": {"a": 1}}, "no value for class 'b'"),
        ({"priors": [1, -1]}, "class 'b' has -1"),
        ({"priors": [0, 0]}, "all zero"),
        ({"priors": [1, 1, 1]}, "one number for each"),
        ({"priors": "flat"}, "'uniform'"),
    ],
)
def test_bad_costs_and_priors_are_refused_at_fit_and_later(parameters, message):
    with pytest.raises(wm.InputError, match=message):
        echo(["a", "b"], **parameters)
    with pytest.raises(wm.InputError, match=message):
        echo(["a", "b"]).set_params(**parameters).predict([[0.5, 0.5]])


def test_a_classifier_without_probabilities_is_refused_with_the_remedy():
    with pytest.raises(wm.InputError, match=r"SVC has no predict_proba.*probability=True"):
        wm.CostSensitiveClassifier(make_pipeline(wm.SVC())).fit(*overlapping())


def test_the_scorer_is_minus_the_mean_cost_in_either_search(tmp_path):
    X, y = overlapping()
    costs, grid = np.array([[0, 1], [5, 0]]), {"C": [0.1, 10]}
    by_hand = GridSearchCV(
        wm.SVC(), grid, scoring=lambda model, X, y: -costs[y, model.predict(X)].mean()
    ).fit(X, y)
    search = wm.GridSearchCV(wm.SVC(), grid, scoring=wm.cost_scorer(costs)).fit(X, y)
    key = "mean_test_score"
    np.testing.assert_allclose(search.cv_results_[key], by_hand.cv_results_[key])
    wm.save(search, tmp_path / "search.wm")
    assert wm.load(tmp_path / "search.wm").score(X, y) == search.score(X, y)
    aware = wm.CostSensitiveClassifier(GaussianNB(), costs)
    assert cross_val_score(aware, X, y, scoring=search.scoring).mean() > search.best_score_


def test_it_saves_and_loads_with_its_costs_and_priors(tmp_path):
    X, y = overlapping()
    X = pd.DataFrame(X, columns=["u", "v"])
    pipeline = make_pipeline(StandardScaler(), wm.LogisticRegression())
    model = wm.CostSensitiveClassifier(pipeline, REVIEW, [0.5, 0.5]).fit(X, y)
    wm.save(model, tmp_path / "model.wm")
    loaded = wm.load(tmp_path / "model.wm")
    assert loaded.predict(X).tolist() == model.predict(X).tolist()
    np.testing.assert_array_equal(loaded.expected_cost(X), model.expected_cost(X))
    np.testing.assert_allclose(frequencies_of(loaded.estimator_), np.bincount(y) / len(y))


def test_a_frozen_model_saves_with_costs_and_priors_from_pandas(tmp_path):
    X, y = overlapping()
    frozen = FrozenEstimator(make_pipeline(StandardScaler(), wm.LogisticRegression()).fit(X, y))
    costs = pd.DataFrame([[0, 5, 0.4], [1, 0, 0.4]], [1, 0], [1, 0, "review"])
    model = wm.CostSensitiveClassifier(frozen, costs, pd.Series([1, 9], [1, 0])).fit(X, y)
    wm.save(model, tmp_path / "model.wm")
    loaded = wm.load(tmp_path / "model.wm")
    np.testing.assert_array_equal(loaded.expected_cost(X), model.expected_cost(X))
    np.testing.assert_array_equal(loaded.fit(-X, y).expected_cost(X), model.expected_cost(X))
    with pytest.raises(wm.ModelFileError, match="not fitted"):
        wm.save(FrozenEstimator(wm.SVC()), tmp_path / "model.wm")


def test_a_class_that_a_frozen_model_knows_is_not_switched_off_for_lack_of_rows():
    frozen = FrozenEstimator(Echo().fit(None, [0, 1, 2]))
    with pytest.raises(wm.InputError, match="lacks class 2"):
        wm.CostSensitiveClassifier(frozen, priors="uniform").fit([[0], [0]], [0, 1])


def test_the_scorer_gets_weights_among_other_scorers_and_under_metadata_routing():
    X, y = overlapping()
    weights, scorer = 1.0 + 9 * y, wm.cost_scorer(1 - np.eye(2))
    scoring = {"cost": scorer, "accuracy": "accuracy"}
    search = GridSearchCV(GaussianNB(), {}, scoring=scoring, refit=False)
    results = search.fit(X, y, sample_weight=weights).cv_results_
    np.testing.assert_allclose(results["mean_test_cost"], results["mean_test_accuracy"] - 1)
    with config_context(enable_metadata_routing=True):
        model = GaussianNB().set_fit_request(sample_weight=True)
        accuracy = make_scorer(accuracy_score).set_score_request(sample_weight=True)
        cost, right = (
            cross_val_score(model, X, y, scoring=each, params={"sample_weight": weights})
            for each in (scorer, accuracy)
        )
    np.testing.assert_allclose(cost, right - 1)


def test_estimator_checks():
    check_estimator(wm.CostSensitiveClassifier(wm.LogisticRegression(tol=1e-12), priors="uniform"))
