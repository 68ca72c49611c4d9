"""The number of threads, and several callers at once."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_info, threadpool_limits

from tests.properties.problems import (
    Shape,
    answers,
    answers_of,
    assert_identical,
    fitted,
    problem_for,
    quick,
)
from tests.properties.table import TABLE, entries
from widemargin.runtime.muting import muted
from widemargin.runtime.threads import parallel_map


def on_threads(model, count):
    return {name: count for name in model.get_params() if name.endswith("n_jobs")}


def all_at_once(tasks):
    start = threading.Barrier(len(tasks))

    def run(task):
        start.wait(60)
        return task()

    with ThreadPoolExecutor(len(tasks)) as pool:
        return list(pool.map(run, tasks))


@entries()
@settings(quick, max_examples=max(1, quick.max_examples // 3))
@given(seed=st.integers(0, 2**16), threads=st.integers(3, 6))
def test_the_number_of_threads_changes_no_bit(entry, seed, threads):
    """With more rows than a small problem has, as that takes one thread anyway."""
    problem = problem_for(entry.model, Shape(seed, rows=600))
    problem = problem._replace(queries=problem.X)
    model = entry.model
    if "tol" in model.get_params() and (model.tol or 1) < 1e-3:
        model = type(model)(**model.get_params(deep=False) | {"tol": 1e-3})
    found, expected = (answers_of(model, problem, **on_threads(model, n)) for n in (threads, 1))
    assert_identical(found, expected)


@entries()
def test_fits_of_one_kind_and_predictions_of_one_model_may_overlap(entry):
    problems = [problem_for(entry.model, Shape(seed, rows=45)) for seed in range(2)]
    expected = [answers_of(entry.model, problem) for problem in problems]
    models = all_at_once([lambda p=p: fitted(entry.model, p) for p in problems])
    # A model's first prediction builds what the later ones use.
    turns = [0, 0, 0, 1]
    found = all_at_once([lambda n=n: answers(models[n], problems[n].queries) for n in turns])
    for turn, each in zip(turns, found, strict=True):
        assert_identical(each, expected[turn])


def test_fits_of_all_kinds_may_overlap_and_leave_the_process_as_it_was():
    def run(entry):
        model = entry.model
        return answers_of(model, problem_for(model, Shape()), **on_threads(model, 2))

    def ignored():
        return [
            each for each in warnings.filters if each[0] == "ignore" and issubclass(Own, each[2])
        ]

    class Own(ConvergenceWarning):
        pass

    expected = [run(entry) for entry in TABLE.values()]
    with threadpool_limits(2, "blas"):
        before = threadpool_info(), ignored(), np.geterr()
        with ThreadPoolExecutor(6) as pool:
            found = list(pool.map(run, TABLE.values()))
        assert (threadpool_info(), ignored(), np.geterr()) == before
    for pair in zip(found, expected, strict=True):
        assert_identical(*pair)


def test_muting_reaches_a_task_s_threads_and_no_other():
    def warn(text):
        warnings.warn(text, stacklevel=1)

    with warnings.catch_warnings(record=True, action="always") as heard, muted():
        parallel_map(warn, ["ours"] * 50, 2)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(warn, "theirs").result()
    assert [str(each.message) for each in heard] == ["theirs"]


def test_muting_ends_even_if_another_thread_puts_its_filter_back():
    ours, theirs = muted(), warnings.catch_warnings()
    with warnings.catch_warnings(action="error"):
        ours.__enter__()
        theirs.__enter__()
        warnings.warn("unheard", stacklevel=1)
        ours.__exit__(None, None, None)
        theirs.__exit__(None, None, None)
        with pytest.raises(UserWarning, match="heard"):
            warnings.warn("heard", stacklevel=1)
