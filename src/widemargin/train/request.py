"""What the user asks of `train` and `compare`. It imports nothing heavy."""

import contextlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any

from widemargin.runtime.errors import InputError
from widemargin.train.families import BACKBONE, FAMILIES, FEATURES, METRICS, SCALINGS, TASKS

OFF = "none"  # for `group` and `time_order`: do not look for one


@dataclass(frozen=True)
class Request:
    """The options of `widemargin train`.

    Attributes:
        parameters: The estimator's. They are not tuned.
        features: The descriptors of images, joined by "+".
        device: Where the last fit runs. Tuning is on the CPU, whose folds share kernel values.
        costs: `costs[truth][prediction]`, by the labels of `Examples.y` or in their order.
        weight, group, time_order: Columns of a table. The last two are found if they are None.
        types: The role of a column, where it is not to be guessed.
        unlabelled: The marks that stand for no label, where they are not to be guessed.
        assess: Whether to cross-validate even if nothing is tuned.
        guesses_target: Whether the target is the last column because none was named.
        memory: Bytes. Data that would need more is read in chunks. None is what is free.
        scheduler: Where the search runs: "local", the address of Dask's scheduler, or a client.
    """

    model: str = "auto"
    task: str = "auto"
    parameters: Mapping[str, Any] = field(default_factory=dict)
    scale: str = "auto"
    features: str = "auto"
    folds: int = 5
    metric: str | None = None
    time_limit: float = 60.0
    seed: int = 0
    n_jobs: int | None = None
    device: str = "cpu"
    verbose: bool = False
    probability: bool = False
    costs: Any = None
    weight: str | None = None
    group: str | None = None
    time_order: str | None = None
    types: Mapping[str, str] = field(default_factory=dict)
    unlabelled: Sequence[str] | None = None
    assess: bool = False
    guesses_target: bool = False
    memory: float | None = None
    scheduler: Any = None

    def __post_init__(self) -> None:
        check_option("--task", self.task, ("auto", *TASKS))
        check_option("--model", self.model, ("auto", *FAMILIES))
        check_option("--scale", self.scale, ("auto", *SCALINGS))
        feature_names(self.features)
        if self.metric is not None:
            check_option("--metric", self.metric, METRICS)
        if not (isinstance(self.time_limit, Real) and float(self.time_limit) >= 0):
            raise InputError(
                f"--time-limit must be a number of seconds, 0 or more; got {self.time_limit!r}."
            )
        if not (isinstance(self.folds, Integral) and int(self.folds) >= 2):
            raise InputError(f"--cv must be a number of folds, 2 or more; got {self.folds!r}.")

    @contextlib.contextmanager
    def connected(self) -> Iterator["Request"]:
        """The request with a client for its `scheduler`, as training and comparing take it."""
        from widemargin.runtime.cluster import connected

        with connected(self.scheduler, self.n_jobs) as client:
            yield replace(self, scheduler=client)

    @property
    def needs_probabilities(self) -> bool:
        by_metric = self.metric is not None and METRICS[self.metric].needs_probabilities
        return self.probability or self.costs is not None or by_metric


def joined_parameters(flags: Mapping[str, Any], more: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """An estimator's parameters: those with an option of their own, unless None, and the others."""
    given = {name: value for name, value in flags.items() if value is not None}
    for name, value in more:
        if name in given:
            raise InputError(f"{name} is given twice. Keep one of them.")
        is_count = str(name).startswith("n_") or name == "max_iter"  # which may be typed as 1e6
        is_whole = isinstance(value, float) and value.is_integer()
        given[name] = int(value) if is_count and is_whole else value
    return given


def feature_names(features: Any) -> list[str]:
    """The parts of a value of `--features`, or none for "auto"."""
    if features == "auto":
        return []
    names = [name.strip() for name in str(features).split("+")]
    for name in names:
        if name not in FEATURES and not (name.startswith(f"{BACKBONE}:") and name[-1] != ":"):
            raise InputError(
                f"--features must be auto, or any of {', '.join(FEATURES)}:NAME, joined by +, as "
                f"in hog+pixels; got {features!r}."
            )
    return list(dict.fromkeys(names))


def check_option(flag: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{flag} must be one of {', '.join(choices)}; got {value!r}.")
