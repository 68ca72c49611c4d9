"""The form that data and models come in: label names, dense against sparse, save and load."""

import inspect
import pickle
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import BaseEstimator, is_classifier

import widemargin as wm
from tests.properties.problems import (
    answers,
    answers_of,
    assert_close,
    assert_identical,
    fitted,
    problem_for,
    quick,
    shapes,
    takes_images,
)
from tests.properties.table import CLASS_ORDER, ELSEWHERE, SPARSE, TABLE, entries

SORTED_NAMES = [
    np.array(["10", "9", "a b", "é"]),
    np.array(["", "None", "nan", "no"], object),
    np.array([-7, -1, 1, 2**53 + 1]),
    np.array([-1.0, 0.0, 3.0, 1e9]),
    np.array([1, 2, 200, 255], np.uint8),
]


def test_every_public_estimator_is_in_the_table():
    public = [getattr(home, name) for home in (wm, wm.maps, wm.vision) for name in home.__all__]
    estimators = {
        each for each in public if inspect.isclass(each) and issubclass(each, BaseEstimator)
    }
    assert estimators == {type(entry.model) for entry in TABLE.values()} | set(ELSEWHERE)


@entries(None, is_classifier)
@quick
@given(shape=shapes, names=st.sampled_from(SORTED_NAMES))
def test_the_names_of_the_labels_change_nothing(entry, shape, names):
    problem = problem_for(entry.model, shape)
    expected = answers_of(entry.model, problem)
    found = answers_of(entry.model, problem._replace(y=names[problem.y]))
    assert_identical(found, expected | {"predict": names[expected["predict"]]})


@entries(CLASS_ORDER, is_classifier)
@quick
@given(shape=shapes)
def test_classes_in_another_order_only_move_the_columns(entry, shape):
    problem = problem_for(entry.model, shape)
    renamed = np.roll(np.arange(shape.classes), 1)
    found = answers_of(entry.model, problem._replace(y=renamed[problem.y]))
    for name, values in found.items():
        if name == "predict":
            found[name] = np.argsort(renamed)[values]
        else:
            found[name] = -values if values.ndim == 1 else values[:, renamed]
    assert_close(found, answers_of(entry.model, problem), entry.tolerance)


@entries(SPARSE, lambda model: not takes_images(model))
@quick
@given(shape=shapes, form=st.sampled_from([sp.csr_array, sp.csc_matrix, sp.coo_array]))
def test_sparse_rows_are_dense_rows(entry, shape, form):
    problem = problem_for(entry.model, shape)
    dense, sparse = (
        fitted(entry.model, problem),
        fitted(entry.model, problem._replace(X=form(problem.X))),
    )
    expected, queries = answers(dense, problem.queries), form(problem.queries)
    for model, rows in ((dense, queries), (sparse, queries), (sparse, problem.queries)):
        assert_close(answers(model, rows), expected, entry.tolerance)


@entries()
@quick
@given(shape=shapes, names=st.sampled_from(SORTED_NAMES), sparse=st.booleans())
def test_a_saved_or_pickled_model_is_the_same_model(entry, shape, names, sparse):
    problem = problem_for(entry.model, shape)
    if is_classifier(entry.model):
        problem = problem._replace(y=names[problem.y])
    if sparse and not takes_images(entry.model):
        problem = problem._replace(X=sp.csr_array(problem.X))
    model = fitted(entry.model, problem)
    expected = answers(model, problem.queries)
    with tempfile.TemporaryDirectory() as folder:
        wm.save(model, Path(folder, "model.wm"))
        loaded = wm.load(Path(folder, "model.wm"))
    for copy in (loaded, pickle.loads(pickle.dumps(model))):
        assert repr(copy) == repr(model)
        assert_identical(answers(copy, problem.queries), expected)
