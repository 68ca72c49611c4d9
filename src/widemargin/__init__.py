"""Large-margin and kernel methods that are fast and prove their optimum.

Importing this package loads nothing heavy: each name is imported on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Public name -> its module. The model file accepts the estimators that are listed here.
_HOMES = {
    "SVC": "models.svc",
    "InputError": "runtime.errors",
    "ModelFileError": "runtime.errors",
    "NotSeparableError": "runtime.errors",
    "load": "storage.model_file",
    "save": "storage.model_file",
    "read_svmlight": "readers.svmlight",
    "write_svmlight": "readers.svmlight_writer",
}
_PACKAGES = ("kernels",)

__all__ = [*_HOMES, *_PACKAGES]

if TYPE_CHECKING:
    from widemargin import kernels as kernels
    from widemargin.runtime.errors import InputError as InputError
    from widemargin.runtime.errors import ModelFileError as ModelFileError
    from widemargin.runtime.errors import NotSeparableError as NotSeparableError


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])
