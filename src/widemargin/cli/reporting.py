"""`--report`, which `train` and `evaluate` share."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from widemargin.cli import printing
from widemargin.cli.flags import with_flags
from widemargin.runtime.errors import InputError
from widemargin.runtime.extras import import_extra
from widemargin.runtime.files import atomic_write
from widemargin.train.request import Request

if TYPE_CHECKING:
    from widemargin.diagnostics.evaluation import Evaluation
    from widemargin.inference.applying import Predictor
    from widemargin.train.training import Trained

Option = Annotated[
    str | None,
    typer.Option(metavar="FILE.html", help="Also write a page of scores, plots and mistakes."),
]


def check(path: str | None) -> None:
    """Before any work: the page can be made."""
    if path is None:
        return
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise InputError(
            f"--report writes a web page, so its name must end in .html; got {path!r}."
        )
    for module in ("jinja2", "matplotlib"):
        import_extra(module, "plot", "--report")


def paths(path: str | None, targets: int) -> list[str]:
    """A page for each of several targets, as report-1.html and report-2.html."""
    if path is None or targets < 2:
        return [] if path is None else [path]
    name = Path(path)
    return [str(name.with_stem(f"{name.stem}-{number + 1}")) for number in range(targets)]


@contextlib.contextmanager
def noted_warnings() -> Iterator[list[str]]:
    """Warnings are shown as ever, and kept for the page."""
    notes, show = list[str](), warnings.showwarning

    def note(message: Warning | str, *more: Any, **named: Any) -> None:
        notes.append(with_flags(str(message)))
        show(message, *more, **named)

    warnings.showwarning = note
    try:
        yield notes
    finally:
        warnings.showwarning = show


def write_training(
    path: str,
    model: str,
    trained: "Trained",
    request: Request,
    facts: Sequence[tuple[str, str]],
    notes: Sequence[str],
) -> None:
    """To be called once the model is saved, so that nothing here can lose it."""
    try:
        from widemargin.report.runs import training_page

        write(path, training_page(trained, request, facts, notes))
    except BaseException:
        printing.notify("note", f"the report was not written, but the model is saved in {model}.")
        raise


def write_evaluation(
    path: str,
    model: str,
    data: str,
    predictor: "Predictor",
    result: "Evaluation",
    notes: Sequence[str],
) -> None:
    from widemargin.report.runs import evaluation_page

    write(path, evaluation_page(model, data, predictor, result, notes))


def write(path: str, page: str) -> None:
    with atomic_write(path) as file:
        file.write(page.encode())
    printing.notify("report", path)
