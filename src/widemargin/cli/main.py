"""The entry point: the list of commands, and the one place where errors become exit codes."""

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NoReturn

import typer

from widemargin import __version__
from widemargin.cli.commands import (
    compare,
    detect,
    evaluate,
    export,
    inspect,
    libsvm,
    predict,
    segment,
    train,
    warmup,
)
from widemargin.cli.printing import checked_standard_output, notify
from widemargin.runtime.errors import InputError

_BAD_INPUT, _FAILURE, _INTERRUPTED = 2, 1, 130
_OBJECTS_BETWEEN_COLLECTIONS = 20_000

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command()(train.train)
app.command()(predict.predict)
app.command(cls=evaluate.EvaluateCommand)(evaluate.evaluate)
app.command()(compare.compare)
app.command()(inspect.inspect)
app.command()(detect.detect)
app.command()(segment.segment)
app.command()(export.export)
for _tool in (libsvm.svm_train, libsvm.svm_predict, libsvm.svm_scale):
    app.command(context_settings=libsvm.RAW_WORDS)(_tool)
app.command()(warmup.warmup)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"widemargin {__version__}")
        raise typer.Exit


@app.callback()
def _widemargin(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Train support vector machines fast, with a proof of how near they are to the optimum.

    Start with: widemargin train DATA
    """


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run a command and exit. Without `arguments`, the process is taken to be the command's."""
    if arguments is None:
        _spare_the_collector()
    try:
        with checked_standard_output(), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            app(arguments, prog_name="widemargin")
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except Exception as error:
        if os.environ.get("WIDEMARGIN_DEBUG"):
            raise
        notify("error", _explanation(error))
        sys.exit(_BAD_INPUT if isinstance(error, InputError) else _FAILURE)
    sys.exit(0)


def _spare_the_collector() -> None:
    """Imports make many lasting objects, which it would search again and again for cycles."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


def libsvm_program(command: str) -> Callable[[], NoReturn]:
    """A command as a program of its own, for scripts such as grid.py that take one path."""
    return lambda: main([command, *sys.argv[1:]])


svm_train, svm_predict, svm_scale = map(libsvm_program, ("svm-train", "svm-predict", "svm-scale"))


def _explanation(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, MemoryError):
        return f"Out of memory. {error}"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}{f': {error.filename}' if error.filename else ''}."
    return f"{type(error).__name__}: {error} (set WIDEMARGIN_DEBUG=1 to see where)"


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    notify("warning", str(message))
