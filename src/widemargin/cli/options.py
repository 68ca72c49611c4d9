"""Arguments and options that several commands share."""

import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from widemargin.readers.tables.options import SEPARATOR_NAMES, TableOptions
from widemargin.runtime.errors import InputError

_FORMS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet", ".pq": "parquet"}
_OTHER_FORMATS = (".bz2", ".gz", ".json", ".npy", ".npz", ".tsv", ".wm", ".xls", ".xlsx", ".xz")

Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="A table (CSV, TSV, xlsx, Parquet), a LIBSVM / svmlight file, an .npz file with X "
        "and y, or - for standard input; it may be packed as gz, bz2 or xz. Or a folder with a "
        "folder of images for each class.",
    ),
]
ModelFile = Annotated[
    str, typer.Argument(metavar="MODEL", help="A file from train, or from widemargin.save.")
]
Results = Annotated[
    str,
    typer.Option(
        "-o",
        "--output",
        metavar="FILE",
        show_default=False,
        help="A .csv, .jsonl or .parquet file. Default: CSV on standard output.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Device = Annotated[
    str,
    typer.Option(
        metavar="NAME", help="cpu, or for a kernel SVM or kernel ridge a GPU: cuda or cuda:N."
    ),
]
IndexBase = Annotated[
    int | None,
    typer.Option(
        min=0,
        max=1,
        metavar="0|1",
        help="The number of a LIBSVM file's first feature. Usually found by itself.",
    ),
]


def _detected(metavar: str, meaning: str) -> Any:
    return typer.Option(metavar=metavar, help=f"{meaning} Usually found by itself.")


Sep = Annotated[str | None, _detected("CHAR", "A table's separator, such as ';', tab or space.")]
Decimal = Annotated[str | None, _detected(".|,", "The mark before a number's decimals.")]
Encoding = Annotated[str | None, _detected("NAME", "A table's encoding, such as cp1252.")]
Header = Annotated[str | None, _detected("ROW|none", "The row of the column names, from 1.")]
Sheet = Annotated[str | None, _detected("NAME", "The sheet of a workbook.")]
DateOrder = Annotated[str | None, _detected("dmy|mdy", "How to read a date such as 03/04/2020.")]
AllowUnknown = Annotated[
    bool,
    typer.Option(
        "--allow-unknown", help="Go on although the model knows none of a category's values."
    ),
]
Costs = Annotated[
    str | None,
    typer.Option(
        metavar="FILE",
        help="Predict what costs least. A table: true labels down, predictions across.",
    ),
]
Threshold = Annotated[
    float | None,
    typer.Option(metavar="P", help="Answer the positive class where its probability is over P."),
]
Interval = Annotated[
    float | None,
    typer.Option(metavar="SHARE", help="Bounds that hold this share of a quantity, such as 0.9."),
]
Priors = Annotated[
    str | None,
    typer.Option(
        metavar="FILE",
        help="How common each class is in this data: rows of label and share, or uniform.",
    ),
]


def table_options(given: Mapping[str, Any]) -> TableOptions:
    """From a command's arguments, by name."""
    sep, decimal, header, order = (given[k] for k in ("sep", "decimal", "header", "date_order"))
    spelled = {name: mark for mark, name in SEPARATOR_NAMES.items()} | {"\\t": "\t", "point": "."}
    row: Any = header and (
        int(header) if header.isdecimal() and len(header) < 10 else header.lower()
    )
    return TableOptions(
        sep and spelled.get(sep.lower(), sep),
        decimal and spelled.get(decimal.lower(), decimal),
        given["encoding"],
        row,
        given["sheet"],
        order and order.lower(),
        given.get("allow_unknown") or None,
    )


def _not_zero(jobs: int | None) -> int | None:
    if jobs == 0:
        raise typer.BadParameter("use 1 or more, or -1 for all cores.")
    if jobs is not None and jobs > 0:  # read once, when Polars is loaded
        os.environ.setdefault("POLARS_MAX_THREADS", str(min(jobs, os.cpu_count() or 1)))
    return jobs


Jobs = Annotated[
    int | None,
    typer.Option(metavar="N", callback=_not_zero, help="Threads to use. Default: all cores."),
]


def results_form(output: str) -> str:
    """The format that `writing.write` should give a file of this name."""
    if (ending := Path(output).suffix.lower()) in _OTHER_FORMATS:
        raise InputError(f"Results cannot be written as {ending}. Use .csv, .jsonl or .parquet.")
    return _FORMS.get(ending, "csv")


def refuse_other_flags(
    context: typer.Context, allowed: Collection[str], case: Callable[[str], str]
) -> None:
    """Refuse what was typed but is not allowed. `case(name)` says where it does not apply."""
    for option in context.command.params:
        origin = context.get_parameter_source(name := str(option.name))
        if name not in allowed and origin and origin.name == "COMMANDLINE":
            raise InputError(f"{option.opts[-1]} does not apply to {case(name)}.")
