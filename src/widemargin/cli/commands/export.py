"""`widemargin export`."""

from pathlib import Path
from typing import Annotated

import typer

from widemargin.cli import options, outputs, printing
from widemargin.train.request import check_option

_FORMATS = ("onnx", "libsvm", "liblinear")


def export(
    model: options.ModelFile,
    to: Annotated[str, typer.Option(metavar="|".join(_FORMATS), help="The format.")],
    output: Annotated[str, typer.Option("-o", "--output", metavar="FILE", help="Where to write.")],
    ranges: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="With --to libsvm: also write the model's scaling here, for svm-scale -r.",
        ),
    ] = None,
) -> None:
    """Write a model for ONNX Runtime, LIBSVM or LIBLINEAR to run."""
    check_option("to", to, _FORMATS)
    written = [output] if ranges is None else [output, ranges]
    outputs.check(written, [model])

    from widemargin.storage.export import formats
    from widemargin.storage.model_file import load

    formats.export(load(model), output, to, ranges=ranges)
    for path in written:
        printing.notify("note", f"wrote {path} ({Path(path).stat().st_size:,} bytes)")
