"""Joining a Dask cluster, and waiting on it. Dask is imported only when it is asked for."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from types import ModuleType
from typing import Any

from widemargin.runtime.errors import InputError
from widemargin.runtime.extras import import_extra
from widemargin.runtime.limits import thread_count

LOCAL = "local"
CONNECT_SECONDS = 5.0

_LOOPBACK = "127.0.0.1"
_WORKER_SECONDS = 60.0
_POLL_SECONDS = 0.1


def is_dask(thing: object) -> bool:
    """Whether this is a Dask array, frame or series."""
    return "dask" in sys.modules and bool(sys.modules["dask"].is_dask_collection(thing))


def current_client() -> Any:
    """The client that Dask itself would compute on, or None."""
    if "distributed" in sys.modules:
        with contextlib.suppress(ValueError):
            return sys.modules["distributed"].get_client()
    return None


@contextlib.contextmanager
def connected(scheduler: Any, n_jobs: int | None = None) -> Iterator[Any]:
    """A client for "local", an address or a client; None for None. It closes what it opened."""
    if scheduler is None:
        yield None
        return
    distributed = import_extra("distributed", "dask", "A scheduler")
    with contextlib.ExitStack() as stack:
        if isinstance(scheduler, distributed.Client):
            client = scheduler
        elif not isinstance(scheduler, str) or not scheduler.strip():
            raise InputError(
                f"scheduler must be {LOCAL!r}, an address such as tcp://HOST:8786, or a Dask "
                f"Client; got {scheduler!r}."
            )
        elif scheduler == LOCAL:
            cluster = stack.enter_context(local_cluster(thread_count(n_jobs)))
            client = stack.enter_context(distributed.Client(cluster, set_as_default=False))
        else:
            client = stack.enter_context(_joined(distributed, scheduler.strip()))
        # Dask would advise scattering the data, which a lost worker would take with it.
        quietly = {"distributed.admin.large-graph-warning-threshold": "1TB"}
        stack.enter_context(sys.modules["dask"].config.set(quietly))
        worker_threads(client)
        yield client


def local_cluster(workers: int) -> Any:
    """Processes of one thread each, which listen on loopback only and serve no dashboard."""
    return import_extra("distributed", "dask", "A local cluster").LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host=_LOOPBACK,
        dashboard_address=None,
        # Without an address of its own, the scheduler's health check would take port 8787.
        scheduler_kwargs={"dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"},
        silence_logs=logging.CRITICAL,
    )


def worker_threads(client: Any) -> dict[str, int]:
    """Each worker's threads, by its address. An empty cluster gets a while to find one."""
    if client.status != "running":
        raise InputError("The connection to the Dask scheduler is closed. Connect again.")
    if threads := client.nthreads():
        return dict(threads)
    try:
        client.wait_for_workers(1, _WORKER_SECONDS)
    except TimeoutError:
        address = client.scheduler.address
        raise InputError(
            f"The scheduler at {address} has had no worker for {_WORKER_SECONDS:g} s. Start one "
            f"with: dask worker {address}"
        ) from None
    return dict(client.nthreads())


def as_finished(
    client: Any, futures: Iterable[Any], waiting: Callable[[], object] = lambda: None
) -> Iterator[Any]:
    """The futures' results as they come. `waiting` is called now and then, and may raise."""
    pending, wait = set(futures), sys.modules["distributed"].wait
    while pending:
        try:
            with client.as_current():
                done, pending = wait(pending, _POLL_SECONDS, "FIRST_COMPLETED")
            results = [future.result() for future in done]
        except TimeoutError:
            waiting()
            worker_threads(client)
        except CancelledError as error:
            raise InputError(
                "The Dask scheduler cancelled the work, or the connection to it was lost. See "
                "that it still runs, and try again."
            ) from error
        else:
            yield from results


def _joined(distributed: ModuleType, address: str) -> Any:
    try:
        return distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({error}). Give the address that "
            f"`dask scheduler` prints, such as tcp://HOST:8786, or {LOCAL!r}."
        ) from error
