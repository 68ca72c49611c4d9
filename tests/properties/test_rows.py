"""The order of the rows, and weights against repeats."""

import numpy as np
from hypothesis import given
from sklearn.utils.validation import has_fit_parameter

import widemargin as wm
from tests.properties.problems import (
    answers,
    answers_of,
    assert_close,
    fitted,
    problem_for,
    quick,
    shapes,
)
from tests.properties.table import ORDER, REPEATS, entries


def takes_weights(model):
    return has_fit_parameter(model, "sample_weight") or isinstance(model, wm.GridSearchCV)


@entries(ORDER)
@quick
@given(shape=shapes)
def test_the_order_of_the_rows_changes_nothing(entry, shape):
    problem = problem_for(entry.model, shape)
    shuffled = problem.rows(np.random.default_rng(shape.seed).permutation(len(problem.y)))
    found, expected = (answers_of(entry.model, each) for each in (shuffled, problem))
    assert_close(found, expected, entry.tolerance)


@entries(REPEATS, takes_weights)
@quick
@given(shape=shapes)
def test_whole_weights_are_repeats(entry, shape):
    problem = problem_for(entry.model, shape)
    counts = np.random.default_rng(shape.seed).integers(0, 4, shape.rows)
    weighted = problem._replace(weights=counts)
    repeated = problem.rows(np.repeat(np.arange(shape.rows), counts))
    found, expected = (answers_of(entry.model, each) for each in (weighted, repeated))
    assert_close(found, expected, entry.tolerance)


@entries(None, takes_weights)
@quick
@given(shape=shapes)
def test_a_row_without_weight_has_no_say(entry, shape):
    """Holds also where rows are drawn at random, so that weights cannot be repeats."""
    problem, random = problem_for(entry.model, shape), np.random.default_rng(shape.seed)
    problem = problem._replace(weights=random.integers(0, 4, shape.rows))
    X, absent = problem.X.copy(), problem.weights == 0
    X[absent] = np.round(9 * random.random(X[absent].shape))
    found, expected = (answers_of(entry.model, each) for each in (problem._replace(X=X), problem))
    assert_close(found, expected, entry.tolerance)


@entries(None, lambda model: hasattr(model, "transform"))
@quick
@given(shape=shapes)
def test_a_row_is_transformed_the_same_in_any_company(entry, shape):
    """Holds also where the fit depends on the order."""
    problem = problem_for(entry.model, shape)
    model = fitted(entry.model, problem)
    alone = [answers(model, row[None])["transform"] for row in problem.queries]
    assert_close({"transform": np.vstack(alone)}, answers(model, problem.queries), entry.tolerance)
