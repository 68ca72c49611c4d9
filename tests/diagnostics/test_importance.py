import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.metrics import average_precision_score, roc_auc_score

from widemargin.decision.ranking import areas, ranking_loss
from widemargin.diagnostics import importance
from widemargin.diagnostics.importance import HeldOut, measure_importance
from widemargin.readers.table import NUMBER, Schema, Table

X = np.random.default_rng(0).normal(size=(2000, 3))
WEIGHTS = np.array([1, 0, 3])


def table(values):
    names = tuple(map(str, range(values.shape[1])))
    columns = dict(zip(names, values.T, strict=True))
    return Table(columns, np.arange(len(values)), Schema(names, dict.fromkeys(names, NUMBER)))


FORMS = {
    "array": (np.copy, np.asarray),
    "sparse": (sp.csc_array, lambda batch: batch.toarray()),
    "frame": (lambda values: pd.DataFrame(values, np.arange(len(values))[::-1]), np.asarray),
    "table": (table, lambda batch: np.column_stack(list(batch.columns.values()))),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_linear_model_s_rises_are_the_known_ones(form):
    wrap, unwrap = FORMS[form]
    data, y = wrap(X), X @ WEIGHTS

    def loss(batch, rows):
        return np.abs(unwrap(batch) @ WEIGHTS - y[rows])

    parts = [HeldOut(np.arange(start, 2000, 2), loss) for start in (0, 1)]
    found = measure_importance(data, y, parts, np.inf)
    assert found.columns.tolist() == [2, 0, 1]
    # The mean distance between two standard normal values is 2 / sqrt(pi).
    assert found.rises == pytest.approx(np.array([3, 1, 0]) * 2 / np.sqrt(np.pi), 0.04, 1e-12)
    assert found.rows == 2000
    assert (unwrap(data) == X).all()


def test_the_clock_ends_it_early_or_altogether(monkeypatch):
    monkeypatch.setattr(importance, "clock", itertools.count().__next__)
    y = X @ WEIGHTS
    parts = [HeldOut(np.arange(2000), lambda batch, rows: np.abs(batch @ WEIGHTS - y[rows]))]
    assert 16 <= measure_importance(X, y, parts, 7.5).rows < 2000
    assert measure_importance(X, y, parts, 1) is None


@pytest.mark.parametrize("form", FORMS)
def test_the_useful_column_is_found_among_very_many(form, monkeypatch):
    monkeypatch.setattr(importance, "_REPEATS", 1)
    wrap, unwrap = FORMS[form]
    wide = np.random.default_rng(0).normal(size=(60, 300))
    y = (wide[:, 234] > 0).astype(int)

    def loss(batch, rows):
        return 1.0 * ((unwrap(batch)[:, 234] > 0) != y[rows])

    found = measure_importance(wrap(wide), y, [HeldOut(np.arange(60), loss)], np.inf)
    assert (found.columns[0], len(found.columns)) == (234, importance.MOST_COLUMNS)


def test_the_ranking_loss_averages_to_one_minus_the_auc():
    random = np.random.default_rng(0)
    y, weights = random.choice(3, 300, p=[0.8, 0.1, 0.1]), random.uniform(0.1, 2, 300)
    scores = (np.eye(3)[y] + random.normal(size=(300, 3))).round(1)
    expected = roc_auc_score(np.eye(3)[y], scores, sample_weight=weights)
    assert ranking_loss(y, scores, np.arange(3), weights).mean() == pytest.approx(1 - expected)


def test_tied_scores_give_the_areas_of_scikit_learn():
    y, scores = X[:, 0] + X[:, 1] > 2, X[:, 0].round()
    expected = roc_auc_score(y, scores), average_precision_score(y, scores)
    assert areas(scores[y], scores[~y]) == pytest.approx(expected)


def test_a_very_rare_class_is_ranked_with_all_of_its_rows(monkeypatch):
    monkeypatch.setattr(importance, "_MOST_ROWS", 200)
    y, seen = (X[:, 2] > np.sort(X[:, 2])[-9]).astype(int), set()

    def loss(batch, rows):
        seen.update(rows.tolist())
        return ranking_loss(y[rows], batch[:, 1:], np.array([1]), np.ones(len(rows)))

    found = measure_importance(X, y, [HeldOut(np.arange(2000), loss)], np.inf, ranks=True)
    assert seen >= set(np.flatnonzero(y).tolist())
    assert found.columns[0] == 2
    assert found.rises == pytest.approx([0.5, 0, 0], abs=0.25)
