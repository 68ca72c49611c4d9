"""The figures of `evaluate`, against scikit-learn's."""

import json

import numpy as np
import pytest
from sklearn import metrics

import widemargin as wm
from widemargin.cli.main import main
from widemargin.diagnostics import evaluation
from widemargin.readers import batches


@pytest.fixture
def evaluate(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(batches, "_ARRAY_ROWS", 250)

    def evaluate(model, X, y, *flags):
        wm.save(model, tmp_path / "m.wm")
        np.savez(tmp_path / "d.npz", X=X, y=y)
        with pytest.raises(SystemExit, match=r"^0$"):
            main(["evaluate", str(tmp_path / "m.wm"), str(tmp_path / "d.npz"), *flags])
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in flags else " ".join(printed.split())

    return evaluate


def rows(*shares, count=900):
    random = np.random.default_rng(0)
    y = random.choice(len(shares), count, p=shares)
    return 2 * np.eye(3)[y] + random.normal(size=(count, 3)), y


@pytest.mark.parametrize("shares", [(0.93, 0.07), (0.07, 0.93), (0.8, 0.15, 0.05)])
@pytest.mark.parametrize("kind", [wm.LogisticRegression, wm.LinearSVC])
def test_ranking_and_each_class(evaluate, kind, shares):
    X, y = rows(*shares)
    model = kind().fit(X, y)
    found, has_probabilities = evaluate(model, X, y, "--json"), hasattr(model, "predict_proba")
    scores = model.predict_proba(X) if has_probabilities else model.decision_function(X)
    if has_probabilities:
        assert found["log_loss"] == pytest.approx(metrics.log_loss(y, scores))
    assert ("log_loss" in found) == has_probabilities
    scores = np.c_[-scores, scores] if scores.ndim == 1 else scores
    places = [int(np.argmin(shares))] if len(shares) == 2 else [0, 1, 2]
    assert found.get("positive") == (str(places[0]) if len(places) == 1 else None)
    for name in ("roc_auc", "average_precision"):
        expected = [getattr(metrics, f"{name}_score")(y == k, scores[:, k]) for k in places]
        assert found[name] == pytest.approx(np.mean(expected))
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(y, model.predict(X))
    assert found["precision"] == pytest.approx(dict(zip("012", precision, strict=False)))
    assert found["recall"] == pytest.approx(dict(zip("012", recall, strict=False)))
    assert found["f1_macro"] == pytest.approx(f1.mean())
    text = evaluate(model, X, y)
    assert f"ROC AUC {found['roc_auc']:.4f}" in text
    assert f"1 {np.sum(y == 1)} {recall[1]:.1%} {precision[1]:.1%}" in text


def test_what_the_rows_cannot_tell_is_left_out(evaluate):
    X, y = rows(0.93, 0.07)
    model = wm.LogisticRegression(C=1e-5).fit(X, y)
    assert "0.0% never predicted" in evaluate(model, X, y)
    found = evaluate(model, X[y == 0], y[y == 0], "--json")
    assert "roc_auc" not in found
    assert found["precision"] == found["recall"] == {"0": 1, "1": None}
    strangers = evaluate(model, np.r_[X, X[:50]], np.r_[y, [7] * 50], "--json")
    assert strangers["roc_auc"] == pytest.approx(evaluate(model, X, y, "--json")["roc_auc"])


def test_of_very_many_rows_a_fair_sample_is_ranked(evaluate, monkeypatch):
    X, y = rows(0.8, 0.2, count=8000)
    model, order = wm.LogisticRegression().fit(X, y), np.argsort(y)
    whole = evaluate(model, X, y, "--json")
    monkeypatch.setattr(evaluation, "_MOST_RANKED_SCORES", 5000)
    found = evaluate(model, X[order], y[order], "--json")
    assert 1000 < found["n_ranked"] <= 2500
    assert found["average_precision"] == pytest.approx(whole["average_precision"], abs=0.02)
    assert found["log_loss"] == pytest.approx(whole["log_loss"])
