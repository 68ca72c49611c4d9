"""What users do with a model that has loaded. Each use may succeed, or be refused clearly."""

import contextlib
import io
import traceback
from unittest import mock

import widemargin as wm
from widemargin.cli.commands.inspect import inspect
from widemargin.storage import model_file


def attempt(use, *arguments):
    """scikit-learn's checks of X count as the project's own: they refuse a wrong width, or text."""
    try:
        use(*arguments)
    except wm.InputError:
        pass
    except ValueError as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_name == "_asarray_with_order":  # where they turn X into numbers
            frame = frame.f_back
        if frame.f_globals["__name__"] != "sklearn.utils.validation":
            raise


def describe_and_save(model, path):
    with (
        mock.patch.object(model_file, "load", return_value=model),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        attempt(inspect, path, False)
        attempt(inspect, path, True)
    attempt(wm.save, model, path.with_name("again.wm"))
