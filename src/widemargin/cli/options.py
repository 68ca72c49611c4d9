"""Arguments and options that several commands share."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Annotated

import typer

from widemargin.runtime.errors import InputError
from widemargin.runtime.files import check_writable

Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="A LIBSVM / svmlight file (it may be gz, bz2 or xz), an .npz file with X and y, "
        "or - for standard input.",
    ),
]
ModelFile = Annotated[
    str, typer.Argument(metavar="MODEL", help="A file from train, or from widemargin.save.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
IndexBase = Annotated[
    int | None,
    typer.Option(
        min=0,
        max=1,
        metavar="0|1",
        help="The number of a LIBSVM file's first feature. Usually found by itself.",
    ),
]


def _not_zero(jobs: int | None) -> int | None:
    if jobs == 0:
        raise typer.BadParameter("use 1 or more, or -1 for all cores.")
    return jobs


Jobs = Annotated[
    int | None,
    typer.Option(metavar="N", callback=_not_zero, help="Threads to use. Default: all cores."),
]


def check_option(flag: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"{flag} must be one of {', '.join(choices)}; got {value!r}.")


def check_output(output: str, *inputs: str) -> None:
    """Before any work: the output can be written, and is none of the inputs."""
    check_writable(output)
    for path in inputs:
        if Path(output).is_file() and os.access(path, os.R_OK) and Path(output).samefile(path):
            raise InputError(f"-o {output} would overwrite an input. Choose another name.")
