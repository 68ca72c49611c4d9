"""Keeps a command from waiting for libraries that it will not use."""

import importlib
import sys


def import_sklearn_alone() -> None:
    """It loads pandas wherever that is installed, which takes a sixth of a small job's time."""
    if "pandas" not in sys.modules:
        sys.modules["pandas"] = None  # type: ignore[assignment]
        try:
            importlib.import_module("sklearn.base")
        finally:
            del sys.modules["pandas"]
