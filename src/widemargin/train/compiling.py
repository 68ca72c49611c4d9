"""On a first run, helper processes compile a table's later models while this one fits the first."""

from collections.abc import Sequence

from widemargin.runtime.compiling import helpers, places
from widemargin.runtime.limits import available_cores, thread_count
from widemargin.train.request import Resources

# Jobs of `warmup/jobs.py`, each with a file that shows whether it has run.
_TELLTALES = {
    "bins": "solvers/trees/bins.py",
    "boost": "solvers/trees/by_panel.py",
    "boost, many classes": "solvers/trees/vector_leaves.py",
    "metric-kernel": "solvers/gram/metric.py",
    "svm": "solvers/kernel/stored.py",
}


def while_reading(resources: Resources) -> None:
    """Nearly every table needs these, whatever its target."""
    start(["metric-kernel", "bins"], 0, resources)


def start(families: Sequence[str], n_classes: int, resources: Resources) -> None:
    """The families come in the order of their fits, so the helpers begin with the last."""
    jobs = [_job(family, n_classes) for family in reversed(families) if family in _TELLTALES]
    cores = min(thread_count(resources.n_jobs), available_cores())
    helpers.start((j for j in jobs if not places.has_code(places.PACKAGE / _TELLTALES[j])), cores)


def before_fitting(family: str, n_classes: int) -> None:
    if not helpers.take_back(job := _job(family, n_classes)):
        helpers.wait_for(job)


def _job(family: str, n_classes: int) -> str:
    return "boost, many classes" if family == "boost" and n_classes > 2 else family
