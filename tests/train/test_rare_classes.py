import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, precision_score, recall_score, roc_auc_score

import widemargin as wm
from widemargin.inference.anatomy import threshold_rule_of
from widemargin.train.tuning.scorers import RankingScorer


def cases(rows, level=-3.0, slope=1.0, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 4))
    return X, random.random(rows) < 1 / (1 + np.exp(-level - slope * X[:, 0]))


X, y = cases(1000)
NEW, TRUTH = cases(10_000, seed=1)


def figures(summary, label):
    line = next(line for line in summary.splitlines() if f"{label}: recall" in line)
    return [float(word.strip("%,")) / 100 for word in line.split() if "%" in word]


def test_a_rare_class_is_ranked_as_well_as_by_logistic_regression_and_is_found():
    model = wm.AutoClassifier(cv=3).fit(X, y)
    plain = roc_auc_score(TRUTH, LogisticRegression().fit(X, y).decision_function(NEW))
    assert roc_auc_score(TRUTH, model.predict_proba(NEW)[:, 1]) > plain - 0.02
    answers = model.predict(NEW)
    delivered = [recall_score(TRUTH, answers), precision_score(TRUTH, answers)]
    assert min(delivered) > 0.15
    np.testing.assert_allclose(figures(model.summary_, "True"), delivered, atol=0.15)  # 60 cases
    assert model.cv_scores_.mean() == pytest.approx(np.mean(answers == TRUTH), abs=0.03)


@pytest.mark.parametrize(
    "model",
    [
        wm.AutoClassifier("ridge"),
        wm.AutoClassifier("linear"),
        wm.AutoClassifier("logistic", C=1),
        wm.AutoClassifier("logistic", probability=True),
        wm.AutoClassifier("svm", kernel="rbf", gamma=0.02, cv=3),
    ],
    ids=repr,
)
@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix])
def test_no_family_gives_one_answer_while_it_ranks_well(model, form, tmp_path):
    wm.save(model.fit(form(X), y), tmp_path / "model.wm")
    answers = wm.load(tmp_path / "model.wm").predict(form(NEW))
    assert answers.tolist() == model.predict(form(NEW)).tolist()
    assert answers[TRUTH].mean() > max(0.1, 1.5 * answers[~TRUTH].mean())


def test_a_weak_signal_in_a_class_that_is_not_rare_is_used_too():
    answers = wm.AutoClassifier("ridge").fit(*cases(3000, -1.1, 0.35)).predict(NEW)
    assert 0.2 < answers.mean() < 0.55


def test_each_of_several_rare_classes_is_answered():
    labels = np.where(y, "fire", np.where(cases(1000, seed=2)[1], "flood", "none"))
    rows = np.column_stack([X, cases(1000, seed=2)[0]])
    model = wm.AutoClassifier("logistic").fit(rows, labels)
    assert min(figures(model.summary_, label)[0] for label in ("fire", "flood")) > 0.1
    assert set(model.predict(rows)) == {"fire", "flood", "none"}


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ((X, y), {"metric": "accuracy"}),
        ((X, y), {"costs": [[0, 1], [2, 0]]}),
        ((X, y), {"params": {"class_weight": {True: 2}}}),
        (cases(1000, slope=0), {}),
        (cases(1000, -9, 7), {}),
    ],
    ids=["metric", "costs", "weights", "noise", "found anyway"],
)
def test_there_is_no_threshold_where_the_user_has_chosen_or_it_would_not_help(data, options):
    model = wm.AutoClassifier("logistic", **options).fit(*data)
    assert threshold_rule_of(model) is None
    assert "AUC" in model.summary_


@pytest.mark.parametrize("classes", [2, 4])
def test_the_scorers_agree_with_scikit_learn(classes):
    labels, weights = np.digitize(X[:, 0] + X[:, 1], [0, 1, 2][: classes - 1]), 1 + y
    model = LogisticRegression().fit(X[:, 1:], labels)
    chances = model.predict_proba(X[:, 1:])
    scores = chances[:, 1] if classes == 2 else chances
    expected = {
        "roc_auc": roc_auc_score(labels, scores, sample_weight=weights, multi_class="ovr"),
        "log_loss": -log_loss(labels, chances, sample_weight=weights),
    }
    for metric, value in expected.items():
        assert RankingScorer(metric)(model, X[:, 1:], labels, weights) == pytest.approx(value)
