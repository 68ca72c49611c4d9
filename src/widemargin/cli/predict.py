"""`widemargin predict`."""

import contextlib
import csv
import io
import json
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from widemargin.cli import options, printing
from widemargin.runtime.errors import InputError
from widemargin.runtime.files import atomic_write
from widemargin.runtime.progress import monitored
from widemargin.runtime.threads import spans

_JSON_LINES = (".jsonl", ".ndjson")
_OTHER_FORMATS = (".bz2", ".gz", ".json", ".npy", ".npz", ".parquet", ".tsv", ".wm", ".xlsx", ".xz")
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")


def predict(
    model: options.ModelFile,
    data: options.Data,
    output: Annotated[
        str,
        typer.Option(
            "-o",
            "--output",
            metavar="FILE",
            show_default=False,
            help="A CSV file, or JSON Lines if it ends in .jsonl. Default: CSV on standard output.",
        ),
    ] = "-",
    index_base: options.IndexBase = None,
    jobs: options.Jobs = None,
) -> None:
    """Predict a label or a number for each row, in order. The data needs no labels."""
    ending = Path(output).suffix.lower()
    if ending in _OTHER_FORMATS:
        raise InputError(f"Predictions cannot be written as {ending}. Use .csv or .jsonl.")
    if output != "-":
        options.check_output(output, model, data)

    from widemargin.auto import applying
    from widemargin.readers.dataset import read_dataset
    from widemargin.storage.model_file import load

    fitted = load(model)
    applying.check_predictor(fitted)
    expected = applying.expected_columns(fitted)
    dataset = read_dataset(data, expected, index_base=index_base, need_labels=False, n_jobs=jobs)
    as_json, is_classifier = ending in _JSON_LINES, hasattr(fitted, "classes_")
    with monitored("Predicting", None, printing.on_terminal()) as monitor:
        apply = applying.predict_classes if is_classifier else applying.predict_values
        values = apply(fitted, dataset.X, jobs, monitor)

    line_for: Callable[[Any], bytes]
    if not is_classifier:
        line_for = (b'{"prediction": %r}\n' if as_json else b"%r\n").__mod__
    elif as_json:
        line_for = _json_lines(applying.class_texts(fitted), fitted.classes_.tolist()).__getitem__
    else:
        labels = applying.class_texts(fitted)
        if output == "-" and sys.stdout.isatty():
            labels = [printing.printable(label) for label in labels]
        line_for = _csv_lines(labels).__getitem__
    stdout = contextlib.nullcontext(sys.stdout.buffer)
    with stdout if output == "-" else atomic_write(output) as file:
        file.write(b"" if as_json else b"prediction\n")
        for rows in spans(len(values), 1 << 16):
            file.write(b"".join(map(line_for, values[rows].tolist())))
        file.flush()
    if output != "-":
        printing.notify("note", f"wrote {printing.counted(len(values), 'prediction')} to {output}")


def _csv_lines(labels: Sequence[str]) -> list[bytes]:
    """One line per class. Text that a spreadsheet would run gets an apostrophe in front."""
    lines, escaped = [], []
    for label in labels:
        is_formula = _FORMULA.match(label) and not _NUMBER.fullmatch(label)
        if is_formula:
            escaped.append(label)
        line = io.StringIO()
        # A spreadsheet may split at a semicolon or a tab, and start a new cell after it.
        quoting: Any = csv.QUOTE_ALL if {";", "\t"} & set(label) else csv.QUOTE_MINIMAL
        csv.writer(line, quoting=quoting).writerow(["'" + label if is_formula else label])
        lines.append(line.getvalue().removesuffix("\r\n").encode(errors="replace") + b"\n")
    if escaped:
        printing.notify(
            "note",
            f"a spreadsheet would run a label such as {escaped[0]!r} as a formula, so the CSV has "
            "an apostrophe before it. Use -o FILE.jsonl for the exact labels.",
        )
    return lines


def _json_lines(labels: Sequence[str], classes: Sequence[object]) -> list[bytes]:
    """One line per class. Numbers stay numbers unless JSON cannot spell one as written, as +1."""
    if all(isinstance(value, bool) for value in classes):
        values = [label.lower() for label in labels]
    elif any(isinstance(v, str) for v in classes) or not all(map(_JSON_NUMBER.fullmatch, labels)):
        values = [json.dumps(label) for label in labels]
    else:
        values = list(labels)
    return [f'{{"prediction": {value}}}\n'.encode() for value in values]
