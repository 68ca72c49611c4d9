import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import make_friedman1, make_moons

from widemargin.preprocessing.steps import ColumnScaler
from widemargin.readers.dataset import Dataset
from widemargin.readers.frames import as_table
from widemargin.report.summary import summary_of
from widemargin.runtime import progress
from widemargin.search.state import OutOfTimeError, SearchState
from widemargin.train.examples import examples_of
from widemargin.train.families import FAMILIES, Family
from widemargin.train.labels import task_of
from widemargin.train.plans.candidates import candidate_for
from widemargin.train.request import Request, joined_parameters
from widemargin.train.training import prepare, train
from widemargin.train.tuning import contest


def checkerboard(rows, seed=0):
    """So fine that the usual C and gamma do no better than chance."""
    X = np.random.default_rng(seed).random((rows, 2))
    return Dataset("board", X, (6 * X).astype(int).sum(axis=1) % 2)


def test_tuning_finds_what_the_defaults_miss(monkeypatch):
    monkeypatch.setattr(contest, "_COARSE_ROWS", 500)
    data, test = checkerboard(1200), checkerboard(2000, seed=1)
    untuned = train(data, Request.of(parameters={"C": 1, "gamma": "scale"}))
    tuned = train(data, Request.of())
    accuracy = tuned.pipeline.score(test.X, test.y)
    assert untuned.tuning is None
    assert untuned.pipeline.score(test.X, test.y) < 0.65 < 0.9 < accuracy
    assert tuned.tuning.score == pytest.approx(accuracy, abs=0.03)
    assert tuned.tuning.rows == 1200


@pytest.mark.parametrize("model", FAMILIES)
def test_every_family_classifies_and_regresses(model):
    def score(X, y, **options):
        request = Request.of(model=model, **options)._replace(assess=True)
        return train(Dataset("data", X, y), request).assessment.mean

    assert score(*make_moons(200, noise=0.2, random_state=0)) > 0.8
    if FAMILIES[model].regressor:
        X, y = make_friedman1(150, 5, noise=0.1, random_state=0)
        least = 0.4 if model == "tree" else 0.6  # 120 rows are few for one tree's steps
        assert score(X, y, metric="r2") > least


@pytest.mark.parametrize("unit", [2.0**-20, 2.0**20])
def test_the_targets_units_do_not_matter(unit):
    X, y = make_friedman1(150, 5, noise=1, random_state=0)
    plain, scaled = (
        train(Dataset("curve", X, y * u), Request.of(task="regress")) for u in (1, unit)
    )
    assert scaled.tuning.score / unit == pytest.approx(plain.tuning.score, rel=0.01)


def test_scaling_is_fitted_inside_the_folds(monkeypatch):
    sizes, fit = [], ColumnScaler.fit
    monkeypatch.setattr(ColumnScaler, "fit", lambda s, X, y=None: sizes.append(len(X)) or fit(s, X))
    X, y = make_moons(100, noise=0.2, random_state=0)
    train(Dataset("moons", X, y), Request.of(scale="standard", cv=4))
    assert (set(sizes[:-1]), sizes[-1]) == ({75}, 100)


def test_rare_classes_and_matrices_are_tuned():
    X, y = make_moons(60, noise=0.2, random_state=0)
    y[:3] = [2, 3, 3]
    assert train(Dataset("rare", X, y), Request.of()).tuning.score > 0.7
    matrix = Dataset("matrix", X @ X.T, y)
    assert train(matrix, Request.of(parameters={"kernel": "precomputed"})).tuning.score > 0.7


def test_a_search_that_is_cut_short_keeps_its_best_so_far(monkeypatch):
    advance = SearchState.advance

    def impatient(state, fits):
        advance(state, fits)
        if len(state.outcomes) >= 60:
            raise OutOfTimeError

    monkeypatch.setattr(SearchState, "advance", impatient)
    found = train(checkerboard(300), Request.of(n_jobs=1)).tuning
    assert (found.limit_reached, found.candidates) == (True, 1 + 12)  # the first setting, too
    assert found.score is not None


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        ([0.5, 1, 1], "regress"),
        ([1.0, 2, 2], "classify"),
        (["a", "b"], "classify"),
        (np.arange(3000) // 10, "classify"),
        (np.random.default_rng(0).integers(20, 350, 400), "regress"),
    ],
)
def test_the_task_is_read_from_the_labels(labels, task):
    assert task_of(np.array(labels)) == task


def test_a_new_family_is_one_row_of_the_table(monkeypatch):
    monkeypatch.setitem(FAMILIES, "nu", Family("NuSVC", "NuSVR", ("gamma",), sees="distances"))
    X, y = make_moons(80, noise=0.2, random_state=0)
    for rows in (X, as_table(X)):
        found = train(Dataset("moons", rows, y), Request.of(model="nu", task="classify"))
        assert (list(found.tuning.chosen), found.tuning.score > 0.8) == (["gamma"], True)
        assert "NuSVC, gamma=" in dict(summary_of(found, Request.of(model="nu")))["Model"]


def test_a_count_may_be_typed_as_a_power_of_ten():
    given = joined_parameters({"C": None}, [("n_estimators", 1e1), ("max_features", 1.0)])
    assert repr(given) == "{'n_estimators': 10, 'max_features': 1.0}"
    boosted = candidate_for("boost", "classify", Request.of(parameters=given).models).estimator
    assert boosted.n_iter_no_change is None


def test_a_search_leaves_time_for_the_score_and_the_last_fit(monkeypatch):
    spent, advance = [0.0], SearchState.advance

    def counted(state, fits):  # a clock that a search's fits alone move
        spent[0] += fits / 100
        advance(state, fits)

    monkeypatch.setattr(SearchState, "advance", counted)
    monkeypatch.setattr(type(progress.clock), "__call__", lambda _: spent[0])
    monkeypatch.setattr(contest, "_COARSE_ROWS", 200)
    found = train(checkerboard(800), Request.of(time_limit=1, n_jobs=1)).tuning
    assert found.limit_reached
    assert found.score is not None
    assert spent[0] < 0.9  # a search that leaves no time stops only after the limit


@pytest.mark.parametrize(("classes", "families"), [(30, ["svm"]), (300, ["linear", "svm"])])
def test_a_matrix_of_very_many_classes_tries_a_cheap_model_first(classes, families):
    X, request = sp.random(900, 10, 0.5, "csr", random_state=0), Request.of(task="classify")
    examples = examples_of(Dataset("many", X, np.arange(900) % classes), request.data)
    assert prepare(examples, request).suited == families
