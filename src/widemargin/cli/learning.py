"""The options that `train` and `compare` share, and the reading of their data."""

import ast
import contextlib
import dataclasses
import re
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from widemargin.cli import options, printing
from widemargin.preprocessing.choices import FEATURES, SCALINGS
from widemargin.readers.tables.options import TableOptions
from widemargin.runtime.errors import InputError
from widemargin.train.families import CLASSIFY, METRICS, TASKS
from widemargin.train.request import Parameters, Request, joined_parameters

if TYPE_CHECKING:
    from widemargin.readers.dataset import Dataset
    from widemargin.report.summary import Reading
    from widemargin.train.examples import Examples, Overflow

_WORDS = {"true": True, "false": False, "none": None, "null": None}


def _option(metavar: str, meaning: str, **limits: Any) -> Any:
    return typer.Option(metavar=metavar, help=meaning, **limits)


Target = Annotated[
    list[str] | None,
    _option("COL", "The column to predict, by name or position. Repeatable. Default: the last."),
]
Ignore = Annotated[list[str] | None, _option("COL", "A column not to use. Repeatable.")]
Types = Annotated[
    list[str] | None,
    typer.Option(
        "--type",
        metavar="COL=TYPE",
        help="Read a column as number, category, date, text or image. Repeatable.",
    ),
]
Weight = Annotated[str | None, _option("COL", "The column with each row's weight.")]
Group = Annotated[
    str | None,
    _option("COL", "Rows that share its value share a fold; or none. Default: found."),
]
TimeOrder = Annotated[
    str | None, _option("COL", "Folds learn only from rows earlier in it; or none. Default: found.")
]
Unlabelled = Annotated[
    list[str] | None,
    _option("MARK", "What stands for no label, besides a blank. Repeatable. Default: ?, NA, ..."),
]
Task = Annotated[
    str, _option("|".join(("auto", *TASKS)), "What to predict. auto reads the labels.")
]
Scale = Annotated[
    str, _option("|".join(("auto", *SCALINGS)), "How to scale each feature. minmax is [-1, 1].")
]
Features = Annotated[
    str,
    _option("NAMES", f"For images: auto, or any of {', '.join(FEATURES)}:NAME, joined by +."),
]
Folds = Annotated[int, _option("N", "Folds of the cross-validation.", min=2, max=1000)]
MetricName = Annotated[
    str | None,
    _option("NAME", f"What to tune for: {', '.join(METRICS)}. Default: accuracy, or rmse."),
]
Costs = Annotated[
    str | None,
    _option("FILE", "The cost of each mistake: true labels down, predictions across."),
]
TimeLimit = Annotated[
    float, _option("SECONDS", "For the whole run. One cheap fit always finishes.")
]
Seed = Annotated[int, _option("N", "Seeds every random choice.", min=0, max=2**32 - 1)]
Memory = Annotated[
    str | None,
    _option("SIZE", "Data that needs more, such as 4GB, is read in chunks. Default: what is free."),
]
Scheduler = Annotated[
    str | None,
    _option("local|ADDRESS", "Tune on Dask's workers: new ones here, or a running scheduler's."),
]


class Source(NamedTuple):
    """The data and the cost file, and how to read them."""

    path: str
    table: TableOptions
    target: list[str]
    ignore: list[str]
    index_base: int | None
    costs: str | None


def request_of(given: Parameters, task: str, **own: object) -> Request:
    """`given` holds a command's arguments by name, and `own` the fields that it sets itself."""
    same = ("scale", "features", "metric", "time_limit", "seed", "scheduler", "cv")
    columns = ("weight", "group", "time_order")
    return Request.of(
        **{name: given[name] for name in (*same, *columns)},
        n_jobs=given["jobs"],
        memory=bytes_of(given["memory"]),
        types=dict(assignments("--type", "zip=category", given["types"])),
        unlabelled=given["unlabelled"] or None,
        verbose=printing.on_terminal(),
        task=CLASSIFY if task == "auto" and given["costs"] is not None else task,
        **own,
    )


def source_of(given: Parameters) -> Source:
    table, ignore = options.table_options(given), list(given["ignore"] or ())
    return Source(
        given["data"],
        table,
        list(given["target"] or ()),
        ignore,
        given["index_base"],
        given["costs"],
    )


def read_examples(source: Source, request: Request) -> tuple["Examples", Request, "Reading"]:
    """For a command that takes one target."""
    if len(source.target) > 1:
        raise InputError("Only train, for classes or a quantity, takes several --target. Name one.")
    return read_targets(source, request)[0]


def read_targets(source: Source, request: Request) -> list[tuple["Examples", Request, "Reading"]]:
    """For each target, also the request with the costs of the source's file."""
    from widemargin.inference.matching import match_costs
    from widemargin.readers.decisions import read_costs
    from widemargin.report.summary import Reading
    from widemargin.train.examples import examples_of

    written = None if source.costs is None else read_costs(source.costs, source.table)
    data, overflow = _read(source, request)
    if overflow and len(source.target) > 1:
        raise InputError(f"{overflow.reason}, and several targets need it there. Name one.")
    found = []
    for each in data.by_target():
        examples = dataclasses.replace(examples_of(each, request.data), overflow=overflow)
        costs: Mapping[Any, Mapping[Any, float]] | None = written
        if written is not None and examples.task == CLASSIFY:
            costs = match_costs(written, examples.classes, str(source.costs))
        own = request._replace(models=dataclasses.replace(request.models, costs=costs))
        found.append((examples, own, Reading(data.notes, not source.target)))
    return found


def _read(source: Source, request: Request) -> tuple["Dataset", "Overflow | None"]:
    """All the rows if they fit in memory, and otherwise a sample and the way to the rest."""
    from widemargin.readers.dataset import read_dataset
    from widemargin.readers.out_of_core.parts import Limit, Parts
    from widemargin.runtime.limits import available_memory
    from widemargin.train.examples import Overflow
    from widemargin.train.overflow import sample_limit

    resources = request.resources
    how: Parameters = {
        "table": source.table,
        "index_base": source.index_base,
        "n_jobs": resources.n_jobs,
        "types": request.data.types,
    }
    parts, memory = Parts.at(source.path, **how), resources.memory or available_memory()
    is_large = parts is not None and parts.exceeds(memory)
    if parts is None or not (is_large or parts.is_folder):
        data = read_dataset(source.path, target=source.target, ignore=source.ignore, **how)
        if resources.memory and not (parts and parts.has_chunks):
            unchunked = "only CSV, Parquet and LIBSVM files are read in chunks"
            warnings.warn(f"--memory has no effect on {data.name}: {unchunked}.", stacklevel=2)
        return data, None
    limit = sample_limit(memory) if is_large else Limit()
    data, rows = parts.sample(limit, request.split.seed, source.target, source.ignore)
    return data, Overflow(parts, data, rows, memory) if rows > data.X.shape[0] else None


def bytes_of(text: str | None) -> float | None:
    """The value of --memory."""
    if text is None:
        return None
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) *([kmgt])(i?)b?", text.strip().lower())
    if not match or not float(match[1]):
        raise InputError(
            f"--memory takes a size with its unit, such as 500MB or 4GB; got {text!r}."
        )
    return float(match[1]) * (1024.0 if match[3] else 1000.0) ** ("kmgt".index(match[2]) + 1)


def assignments(flag: str, example: str, texts: list[str] | None) -> list[tuple[str, str]]:
    """The halves of each NAME=VALUE. A column's name may hold an equals sign; its type cannot."""
    pairs = []
    for text in texts or ():
        parts = text.rpartition("=") if flag == "--type" else text.partition("=")
        name, equals, value = (part.strip() for part in parts)
        if not (name and equals and value):
            raise InputError(f"{flag} takes NAME=VALUE, such as {example}; got {text!r}.")
        pairs.append((name, value))
    return pairs


def parameters(flags: Parameters, texts: list[str] | None) -> Parameters:
    """The estimator's parameters: those with a flag of their own, and those of `--param`."""
    pairs = assignments("--param", "degree=2", texts)
    return joined_parameters(flags, [(name, value_of(text)) for name, text in pairs])


def value_of(text: str) -> object:
    """A number, true, false, none or a Python literal such as {1: 5}; otherwise the text."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for parse in (int, float, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError, TypeError):
            return parse(text)
    return text
