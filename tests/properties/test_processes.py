"""Fits after a fork, and in joblib's workers."""

import contextlib
import threading
import time

import joblib
import numba
import numpy as np
import pytest
from joblib.externals.loky import get_reusable_executor
from numba.core.compiler_lock import global_compiler_lock
from threadpoolctl import threadpool_info, threadpool_limits

import widemargin as wm
from tests import oracles
from tests.properties.children import forking, in_child
from tests.properties.problems import (
    Shape,
    answers,
    answers_of,
    assert_identical,
    fitted,
    problem_for,
)
from tests.properties.table import TABLE
from widemargin.runtime import threads
from widemargin.runtime.disk import DiskArray
from widemargin.solvers.trees import ensemble

pytestmark = forking


def run_all():
    return [answers_of(e.model, problem_for(e.model, Shape(rows=45))) for e in TABLE.values()]


def threaded_scores(n_jobs):
    X, y = oracles.noisy_classes(1800, 80, classes=3)
    forest = wm.RandomForestClassifier(4, max_depth=4, random_state=0, n_jobs=n_jobs)
    return np.hstack(
        [wm.SVC(n_jobs=n_jobs).fit(X, y).decision_function(X), forest.fit(X, y).predict_proba(X)]
    )


@contextlib.contextmanager
def meanwhile(work):
    """Runs `work(pause)` on another thread, and enters once that has called `pause`."""
    paused, over = threading.Event(), threading.Event()

    def pause(seconds=None):
        paused.set()
        return over.wait(seconds)

    other = threading.Thread(target=work, args=[pause])
    other.start()
    try:
        assert paused.wait(120)
        yield
    finally:
        over.set()
        other.join()


def test_every_estimator_fits_in_a_child_of_a_process_that_has_used_it():
    expected = run_all()
    for pair in zip(in_child(run_all, 40), expected, strict=True):
        assert_identical(*pair)


def test_forks_while_another_thread_is_fitting():
    def fit_on(pause):
        while not pause(0):
            threaded_scores(2)

    expected = threaded_scores(1)
    with meanwhile(fit_on):
        for _ in range(3):
            np.testing.assert_array_equal(in_child(lambda: threaded_scores(3)), expected)


def test_a_fork_while_another_thread_holds_blas_and_the_pool():
    def hold(pause):
        def task(_):
            with threads._process.blas_lock:
                pause()

        threads.parallel_map(task, [0, 1], 2)

    expected = threaded_scores(2)
    with threadpool_limits(2, "blas"):
        blas = threadpool_info()
        with meanwhile(hold):
            found, blas_there = in_child(lambda: (threaded_scores(2), threadpool_info()))
    np.testing.assert_array_equal(found, expected)
    assert blas_there == blas


def test_a_forked_child_reads_a_table_after_its_parent_did(tmp_path):
    path = tmp_path / "d.csv"
    path.write_text("a,b,y\n" + "".join(f"{i}.5,{i % 7},{i % 2}\n" for i in range(3000)))

    def read(**options):
        return [np.asarray(part[:]) for part in wm.read_chunks(path, **options)]

    for pair in zip(read(), in_child(read), strict=True):
        np.testing.assert_array_equal(*pair)
    with pytest.raises(wm.InputError, match="no such column"):
        in_child(lambda: read(target="z"))


def test_a_fork_while_another_thread_compiles():
    def compile_slowly(pause):
        with global_compiler_lock:
            pause(0)
            time.sleep(0.3)

    with meanwhile(compile_slowly):
        assert in_child(lambda: numba.njit(lambda: 7)(), 30) == 7


def test_a_fork_while_another_thread_fills_a_cached_property(monkeypatch):
    model = TABLE["forest"].model
    problem, offsets = problem_for(model, Shape()), ensemble.offsets
    expected, unused = answers_of(model, problem), fitted(model, problem)._trees.part(0, 1)

    def fill(pause):
        def slowly(sizes):
            monkeypatch.undo()
            pause()
            return offsets(sizes)

        monkeypatch.setattr(ensemble, "offsets", slowly)
        return unused.roots

    with meanwhile(fill):
        assert_identical(in_child(lambda: answers_of(model, problem), 30), expected)


def test_a_child_and_its_parent_read_one_disk_array():
    rows, array = np.random.default_rng(0).random((4000, 8)), DiskArray()
    for start in range(0, len(rows), 10):
        array.append(rows[start : start + 10])

    def read_on(pause):
        while not pause(0):
            right.append(np.array_equal(array[:], rows))

    right = []
    with meanwhile(read_on):
        assert in_child(lambda: all(np.array_equal(array[:], rows) for _ in range(20)), 30)
    assert all(right)


@pytest.mark.parametrize("backend", ["threading", "multiprocessing", "loky"])
def test_fits_in_joblibs_workers(backend):
    """Processes get X as a read-only memory map, and send back the model."""
    names = ["svc", "logistic", "forest", "search"]
    jobs = [(TABLE[n].model, problem_for(TABLE[n].model, Shape(rows=600))) for n in names]
    expected = [answers_of(*job) for job in jobs]
    batch = len(jobs) if backend == "loky" else 1  # so that one worker pays for the imports
    try:
        models = joblib.Parallel(
            2, backend=backend, batch_size=batch, pre_dispatch="all", max_nbytes=100, timeout=300
        )(joblib.delayed(fitted)(model, problem) for model, problem in jobs)
    finally:
        if backend == "loky":
            get_reusable_executor(reuse=True).shutdown()
    for model, (_, problem), own in zip(models, jobs, expected, strict=True):
        assert_identical(answers(model, problem.queries), own)
