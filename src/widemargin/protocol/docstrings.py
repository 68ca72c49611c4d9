"""The Parameters and Attributes of an estimator's help, in NumPy's style."""

import dataclasses
import inspect
import re
import textwrap
from collections.abc import Iterator

from widemargin.protocol.parameters import Parameter, is_left_out, options
from widemargin.protocol.state import Field

_WIDTH = 96
_NAMES = {
    "Any": "float",
    "ArrayLike": "array-like",
    "BaseEstimator": "estimator",
    "Callable": "callable",
    "Mapping": "dict",
    "integer": "int",
    "csr_array": "sparse matrix",
    "csr_matrix": "sparse matrix",
}


def with_sections(cls: type, parameters: dict[str, Parameter], fields: dict[str, Field]) -> str:
    """The class's own docstring, with the two sections before any that it has."""
    summary, *rest = re.split(r"\n\n(?=\w+\n---)", inspect.cleandoc(cls.__doc__ or ""))
    attributes = {name: (field.type, field.help) for name, field in fields.items()}
    attributes |= _properties(cls)
    public = (name for name in attributes if name.endswith("_") and name[0] != "_")
    sections = [
        ["Parameters", "-" * 10, *map(_parameter, parameters.values())],
        ["Attributes", "-" * 10, *(_entry(name, *attributes[name]) for name in public)],
    ]
    return "\n\n".join([summary, *map("\n".join, sections), *rest])


def _parameter(parameter: Parameter) -> str:
    has_default = parameter.default is not dataclasses.MISSING
    default, text = f", default={parameter.default!r}" * has_default, parameter.help
    if parameter.bounds is not None and (limits := " and ".join(parameter.bounds.limits())):
        is_count = {int, float} <= set(parameter.classes)
        text += f" A count of {limits}, or a fraction." if is_count else f" {limits.capitalize()}."
    return _entry(parameter.name, parameter.type, text, default)


def _properties(cls: type) -> Iterator[tuple[str, tuple[object, str]]]:
    """Those of ours, with the type that each returns."""
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("widemargin."):
            for name, value in vars(base).items():
                if isinstance(value, property) and value.fget is not None:
                    yield name, (value.fget.__annotations__["return"], value.__doc__ or "")


def _entry(name: str, annotation: object, text: str, default: str = "") -> str:
    classes, values = options(annotation)
    words = [repr(value) for value in values if value is not None and not is_left_out(value)]
    kinds = [f"{{{', '.join(words)}}}" if words[1:] else words[0]] if words else []
    kinds += dict.fromkeys(_NAMES.get(each.__name__, each.__name__) for each in classes)
    kinds += ["None"] * (None in values)
    lines = textwrap.wrap(text, _WIDTH) if len(text) > _WIDTH else [text]
    return "\n    ".join([f"{name} : {' or '.join(kinds)}{default}", *lines])
