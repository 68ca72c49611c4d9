"""Memory, threads, the clock and Ctrl-C."""

import _thread
import threading
import tracemalloc

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_info

from tests import oracles
from widemargin import SVC
from widemargin.runtime.progress import Monitor
from widemargin.solvers.kernel import smo


def peak_bytes(call):
    call()  # compile first
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("precision", ["auto", "float64"])
@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_narrow_input_is_never_widened_whole(dtype, precision):
    random = np.random.default_rng(0)
    y = np.arange(12_000) % 2
    X = (random.random((12_000, 400)) * 9 + 100 * y[:, None] + 20).astype(dtype)
    model = SVC(cache_size=2, precision=precision, n_jobs=1)
    assert peak_bytes(lambda: model.fit(X, y).predict(X)) < 0.9 * 8 * X.size


@pytest.mark.parametrize(("width", "classes"), [(5, 2), (80, 2), (80, 3)])
def test_the_cache_size_holds_for_the_whole_fit(width, classes):
    X, y = oracles.noisy_classes(4000, width, classes)
    X = X.astype(np.float32)
    small, large = (
        peak_bytes(lambda size=size: SVC(cache_size=size, n_jobs=2).fit(X, y)) for size in (8, 200)
    )
    assert small < 8 * 2**20 + 3 * X.nbytes + 3e6 < large


@pytest.mark.parametrize("classes", [2, 5])
def test_max_time_leaves_a_usable_model_and_a_warning(classes):
    X, y = oracles.noisy_classes(3000, classes=classes)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = SVC(max_time=1e-9).fit(X, y)
    assert not model.certificate_.converged
    assert model.certificate_.gap > 0.01
    assert model.predict(X).shape == y.shape
    ample = SVC(max_time=1e4).fit(X, y)
    np.testing.assert_array_equal(ample.dual_coef_, SVC().fit(X, y).dual_coef_)


@pytest.mark.parametrize("width", [5, 90])
def test_a_fit_cut_short_is_the_model_of_a_subsample(width, monkeypatch):
    X, y = oracles.noisy_classes(8000, width)
    whole = SVC().fit(X, y)
    rounds, optimise = [], smo.optimise
    monkeypatch.setattr(smo, "optimise", lambda *given: rounds.append(None) or optimise(*given))
    monkeypatch.setattr(Monitor, "seconds_left", lambda _: -1 if len(rounds) >= 2 else 0.012)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        hurried = SVC(max_time=100).fit(X, y)
    assert len(hurried.support_) < len(whole.support_) / 3
    assert np.mean(hurried.predict(X) == whole.predict(X)) > 0.85


@pytest.mark.parametrize("classes", [2, 6])
@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_stops_every_thread_within_a_few_rounds(classes, monkeypatch):
    X, y = oracles.noisy_classes(12_000, classes=classes)
    rounds, optimise = [], smo.optimise

    def interrupting(*arguments):
        rounds.append(None)
        if len(rounds) == 2:
            _thread.interrupt_main()
        return optimise(*arguments)

    monkeypatch.setattr(smo, "optimise", interrupting)
    model, blas = SVC(n_jobs=2), threadpool_info()
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert len(rounds) < 8
    assert not hasattr(model, "classes_")
    assert threadpool_info() == blas


def test_a_function_is_called_from_the_callers_thread_alone():
    X, y = oracles.noisy_classes(900, classes=4)
    callers = set()

    def kernel(A, B):
        callers.add(threading.current_thread())
        return oracles.gaussian(A, B, 0.2)

    SVC(kernel=kernel, n_jobs=3).fit(X, y).predict(X)
    assert callers == {threading.current_thread()}


def test_verbose_writes_to_stderr_alone(capsys):
    SVC(verbose=True).fit(*oracles.noisy_classes(60, classes=3))
    out, err = capsys.readouterr()
    assert not out
    assert "SVC: done" in err
