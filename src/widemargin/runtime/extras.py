"""Optional dependencies, imported when they are first needed."""

import importlib
from types import ModuleType

from widemargin.runtime.errors import MissingExtraError


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module of one of the package's extras, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{purpose} needs {error.name}, which is not installed. In widemargin's source "
            f'folder, run: pip install ".[{extra}]"'
        ) from error
