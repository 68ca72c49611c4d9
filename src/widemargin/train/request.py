"""What the user asks of `train` and `compare`, in four parts. A step gets only those it needs.

It imports nothing heavy. Messages name an option in backticks, as Python spells it, and the
command line turns that into its flag.
"""

import contextlib
import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple

from widemargin.preprocessing.choices import SCALINGS, feature_names
from widemargin.runtime.errors import InputError
from widemargin.train.families import FAMILIES, METRICS, TASKS

if TYPE_CHECKING:
    from dask.distributed import Client

    from widemargin.protocol.types import Costs

OFF = "none"  # for `group` and `time_order`: do not look for one

Parameters = Mapping[str, Any]


@dataclass(frozen=True)
class DataOptions:
    """What the columns mean.

    Attributes:
        types: The role of a column, where it is not to be guessed.
        unlabelled: The marks that stand for no label, where they are not to be guessed.
    """

    task: str = "auto"
    weight: str | None = None
    group: str | None = None
    time_order: str | None = None
    types: Mapping[str, str] = field(default_factory=dict)
    unlabelled: Sequence[str] | None = None

    def __post_init__(self) -> None:
        check_option("task", self.task, ("auto", *TASKS))


@dataclass(frozen=True)
class SplitOptions:
    """How rows go into folds. A `group` or a `time_order` that is None is looked for."""

    cv: int = 5
    seed: int = 0
    group: str | None = None
    time_order: str | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.cv, Integral) and int(self.cv) >= 2):
            raise InputError(f"`cv` must be a number of folds, 2 or more; got {self.cv!r}.")


@dataclass(frozen=True)
class ModelOptions:
    """Which models may be tried, and what is asked of them.

    Attributes:
        parameters: The estimator's. They are not tuned.
        single: Whether to keep the best one model in place of a blend.
        features: The descriptors of images, joined by "+".
        device: Where the last fit runs. Tuning is on the CPU, whose folds share kernel values.
        costs: `costs[truth][prediction]`, by the labels of `Examples.y` or in their order.
        recall, precision: What the threshold is to reach for the class `positive`, of two.
    """

    model: str = "auto"
    parameters: Parameters = field(default_factory=dict)
    scale: str = "auto"
    features: str = "auto"
    seed: int = 0
    device: str = "cpu"
    metric: str | None = None
    probability: bool = False
    single: bool = False
    costs: "Costs" = None
    recall: float | None = None
    precision: float | None = None
    positive: object = None

    def __post_init__(self) -> None:
        check_option("model", self.model, ("auto", *FAMILIES))
        check_option("scale", self.scale, ("auto", *SCALINGS))
        feature_names(self.features)
        if self.metric is not None:
            check_option("metric", self.metric, METRICS)
        shares = {"recall": self.recall, "precision": self.precision}
        for name, share in shares.items():
            if share is not None and not (isinstance(share, Real) and 0 < float(share) <= 1):
                raise InputError(f"`{name}` must be a share up to 1, such as 0.8; got {share!r}.")
        rules = [name for name, own in (shares | {"costs": self.costs}).items() if own is not None]
        if len(rules := rules + ['metric="f1"'] * (self.metric == "f1")) > 1:
            raise InputError(f"`{rules[0]}` and `{rules[1]}` both set the threshold. Keep one.")

    @property
    def aim(self) -> str | None:
        """What the threshold is to be set for."""
        if self.recall or self.precision:
            return "recall" if self.recall else "precision"
        return "f1" if self.metric == "f1" else None

    @property
    def needs_probabilities(self) -> bool:
        by_metric = self.metric is not None and METRICS[self.metric].needs_probabilities
        has_rule = self.aim or self.costs is not None or self.positive is not None
        return bool(self.probability or has_rule or by_metric)


@dataclass(frozen=True)
class Resources:
    """What the work may use.

    Attributes:
        memory: Bytes. Data that would need more is read in chunks. None is what is free.
        scheduler: Where the search runs: "local", the address of Dask's scheduler, or a client.
    """

    time_limit: float = 60.0
    n_jobs: int | None = None
    verbose: bool = False
    memory: float | None = None
    scheduler: "str | Client | None" = None

    def __post_init__(self) -> None:
        if not (isinstance(self.time_limit, Real) and float(self.time_limit) >= 0):
            raise InputError(
                f"`time_limit` must be a number of seconds, 0 or more; got {self.time_limit!r}."
            )


class Request(NamedTuple):
    """`assess` asks for a cross-validation even if nothing is tuned."""

    data: DataOptions
    split: SplitOptions
    models: ModelOptions
    resources: Resources
    assess: bool = False

    @classmethod
    def of(cls, **options: Any) -> "Request":
        """Each option goes to the parts that have a field of its name."""
        assess = options.pop("assess", False)
        kinds = (DataOptions, SplitOptions, ModelOptions, Resources)
        names = [options.keys() & {f.name for f in dataclasses.fields(kind)} for kind in kinds]
        assert set().union(*names) == options.keys(), "an option belongs to no part"
        data, split, models, resources = ({name: options[name] for name in own} for own in names)
        parts = DataOptions(**data), SplitOptions(**split), ModelOptions(**models)
        return cls(*parts, Resources(**resources), assess)

    @contextlib.contextmanager
    def connected(self) -> Iterator["Request"]:
        """The request with a client for its `scheduler`, as training and comparing take it."""
        from widemargin.runtime.cluster import connected

        with connected(self.resources.scheduler, self.resources.n_jobs) as client:
            yield self._replace(resources=replace(self.resources, scheduler=client))


def joined_parameters(flags: Parameters, more: Iterable[tuple[str, object]]) -> Parameters:
    """An estimator's parameters: those with an option of their own, unless None, and the others."""
    given = {name: value for name, value in flags.items() if value is not None}
    for name, value in more:
        if name in given:
            raise InputError(f"{name} is given twice. Keep one of them.")
        is_count = str(name).startswith("n_") or name == "max_iter"  # which may be typed as 1e6
        if is_count and isinstance(value, float) and value.is_integer():
            value = int(value)
        given[name] = value
    return given


def check_option(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"`{name}` must be one of {', '.join(choices)}; got {value!r}.")
