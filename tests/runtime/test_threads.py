import _thread
import threading
import time
from types import SimpleNamespace

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from widemargin.runtime import limits, threads
from widemargin.runtime.threads import checkpoint, parallel_map, single_threaded_blas


def test_results_come_in_order():
    assert parallel_map(lambda x: x * x, range(50), 4) == [x * x for x in range(50)]


def test_nested_maps_use_idle_threads_and_no_more():
    running, most, lock = 0, 0, threading.Lock()

    def leaf(_):
        nonlocal running, most
        with lock:
            running += 1
            most = max(most, running)
        time.sleep(0.005)
        with lock:
            running -= 1

    parallel_map(lambda _: [parallel_map(leaf, range(6), 4) for _ in range(5)], range(2), 4)
    assert 2 < most <= 4


def test_a_nested_map_takes_up_a_thread_that_falls_idle_later():
    under_way, helped, names = threading.Event(), threading.Event(), set()

    def leaf(item):
        under_way.set()
        names.add(threading.get_ident())
        if len(names) > 1:
            helped.set()
        helped.wait(0.02)
        return item

    def branch(is_long):
        return parallel_map(leaf, range(200), 2) if is_long else under_way.wait(10)

    assert parallel_map(branch, [False, True], 2) == [True, list(range(200))]
    assert helped.is_set()


def test_a_failure_cancels_the_other_tasks_and_is_raised():
    started = threading.Barrier(2)

    def task(fails):
        started.wait(10)
        if fails:
            raise ZeroDivisionError
        for _ in range(10_000):
            checkpoint()
            time.sleep(0.001)
        finished.append(True)

    finished = []
    with pytest.raises(ZeroDivisionError):
        parallel_map(task, [False, True], 2)
    assert not finished


@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_is_noticed_where_it_does_not_end_a_wait():
    started, finished = threading.Barrier(2), []

    def task(_):
        started.wait(10)
        if threading.current_thread() is threading.main_thread():
            return
        time.sleep(0.05)
        _thread.interrupt_main()  # as on Windows, this wakes no thread
        for _ in range(3000):
            checkpoint()
            time.sleep(0.001)
        finished.append(True)

    with pytest.raises(KeyboardInterrupt):
        parallel_map(task, [0, 1], 2)
    assert not finished


def test_apples_blas_is_held_on_each_thread(monkeypatch):
    modes = {}
    accelerate = SimpleNamespace(
        BLASGetThreading=lambda: modes.get(threading.get_ident(), 0),
        BLASSetThreading=lambda mode: modes.update({threading.get_ident(): mode}),
    )
    monkeypatch.setattr(threads, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(threads, "ctypes", SimpleNamespace(CDLL=lambda _: accelerate))
    blas, both = threads._blas.__wrapped__(), threading.Barrier(2)
    monkeypatch.setattr(threads, "_blas", lambda: blas)

    def mode(_):
        both.wait(10)
        return accelerate.BLASGetThreading()

    assert parallel_map(mode, [0, 1], 2) == [1, 1]
    assert list(modes.values()) == [0, 0]


def test_blas_is_held_by_any_thread_and_restored_by_the_last():
    def counts():
        return {lib["num_threads"] for lib in threadpool_info() if lib["user_api"] == "blas"}

    def hold():
        with single_threaded_blas():
            entered.set()
            may_leave.wait(10)

    with single_threaded_blas():
        pass
    with threadpool_limits(2):
        pass
    before, entered, may_leave = counts(), threading.Event(), threading.Event()
    held = {1 for _ in before}  # none with Apple's
    other = threading.Thread(target=hold)
    other.start()
    entered.wait(10)
    assert counts() == held
    with single_threaded_blas():
        may_leave.set()
        other.join()
        assert counts() == held
    assert counts() == before


def test_n_jobs_follows_joblib_and_the_environment(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert [limits.thread_count(n_jobs) for n_jobs in (None, -1, -2, 5)] == [1, 1, 1, 5]


def test_a_container_limits_cores_and_memory(tmp_path, monkeypatch):
    files = {"cpu.max": "50000 100000", "memory.max": "9000", "memory.current": "5000"}
    for name, text in (files | {"memory.stat": "anon 1\ninactive_file 300"}).items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(limits, "_own_cgroups", lambda: (tmp_path,))
    monkeypatch.setattr(limits, "_cpu_quota", limits._cpu_quota.__wrapped__)
    assert (limits.available_cores(), limits.available_memory()) == (1, 4300)
