"""What a fit leaves in an estimator, and what the model file keeps of that.

A field is declared as `name: type = saved(key, help)`, or with `fitted(help)` if it is worked out
again on loading, or written by the estimator's own `_export_state`.

The keys of a state are part of the file format: they outlive any attribute's name. Its values are
None, booleans, numbers, text, arrays, CSR matrices, kernels, certificates, other estimators, and
lists, tuples and dicts of these. Constructor parameters, `n_features_in_` and `feature_names_in_`
are saved beside the state, and are set before it is imported.
"""

import dataclasses
from collections.abc import Callable, Mapping
from numbers import Real
from types import EllipsisType
from typing import Any, Literal, Protocol, TypeVar, runtime_checkable

import numpy as np
import scipy.sparse as sp

from widemargin.protocol.parameters import options
from widemargin.runtime.errors import ModelFileError

Value = TypeVar("Value")
Shape = tuple[int | str | EllipsisType | None, ...]


@runtime_checkable
class Saveable(Protocol):
    def _export_state(self) -> dict[str, Any]: ...

    def _import_state(self, state: "SavedState") -> None: ...


class SavedState:
    """A state read from a file. Nothing in it is trusted, so every access says what it expects."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values
        self.lengths: dict[str, int] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def lacks(self, key: str) -> bool:
        return self._values.get(key) is None

    def value(self, key: str, kind: type[Value] | tuple[type, ...]) -> Value:
        self.require(key in self._values, f"{key} is missing")
        value = self._values[key]
        self.require(isinstance(value, kind), f"{key} has the wrong type")
        return value

    def array(self, key: str, shape: Shape, kinds: str = "f", *, sparse: bool = False) -> Any:
        """An array of this shape and of one of these NumPy dtype kinds.

        In the shape, None is any length, a name is the same length wherever it appears in this
        state, and `...` is one more axis or none.

        Floats must be finite. They come as float32 or float64, the only ones that compiled code
        takes. `sparse` also allows a CSR matrix.
        """
        array: Any = self.value(key, (np.ndarray, sp.csr_array, sp.csr_matrix))
        if array.ndim < len(shape) and not sp.issparse(array):
            shape = tuple(axis for axis in shape if axis is not ...)
        fits = array.ndim == len(shape) and all(map(self._fits, shape, array.shape))
        self.require(fits, f"{key} has shape {array.shape}, which does not fit the other arrays")
        self.require(sparse or not sp.issparse(array), f"{key} is sparse")
        self.require(array.dtype.kind in kinds, f"{key} holds {array.dtype}")
        if array.dtype.kind == "f":
            if array.dtype not in (np.float32, np.float64):
                with np.errstate(over="ignore"):
                    array = array.astype(np.float32 if array.dtype == np.float16 else np.float64)
            numbers = array.data if sp.issparse(array) else array
            self.require(np.isfinite(numbers).all(), f"{key} holds NaN or infinity")
        return array

    def _fits(self, wanted: int | str | EllipsisType | None, found: int) -> bool:
        if isinstance(wanted, str):
            return self.lengths.setdefault(wanted, found) == found
        return wanted in (None, ..., found)

    def texts(self, key: str) -> list[str]:
        texts = self.value(key, list)
        self.require(all(isinstance(text, str) for text in texts), f"{key} is not all text")
        return texts

    def classes(self, key: str = "classes") -> np.ndarray:
        classes = self.array(key, ("classes",), "biufUO")
        self.require(len(classes) >= 2, "it has fewer than two classes")
        if classes.dtype.kind == "O":
            are_labels = all(isinstance(label, str | Real | np.bool_) for label in classes)
            self.require(are_labels, "a class is neither text nor a number")
        return classes

    def shares(self, key: str, count: int | str = "classes") -> np.ndarray:
        """Class frequencies."""
        shares = self.array(key, (count,))
        self.require(shares.min() >= 0 and shares.any(), f"{key} is negative, or all zero")
        return shares

    def precision(self, key: str) -> str:
        self.require(self.value(key, str) in ("float32", "float64"), "its precision is unknown")
        return self._values[key]

    @staticmethod
    def require(condition: object, problem: str) -> None:
        if not condition:
            raise ModelFileError(problem)


@dataclasses.dataclass(frozen=True)
class Field:
    """The declaration of a fitted field. `saved` explains it."""

    help: str = ""
    key: str | None = None
    shape: Shape | None = None
    kinds: str = "f"
    read: Callable[[SavedState, str], object] | None = None
    if_unset: Literal["omit", "null"] | None = None
    is_cache: bool = False
    type: object = None

    def load(self, state: SavedState, key: str) -> object:
        """The value, which is refused unless it is as declared."""
        classes, values = options(self.type)
        found = state.value(key, object)
        if isinstance(found, str | None) and found in values:
            return found
        if self.read is not None:
            return self.read(state, key)
        if self.shape is not None:
            return state.array(key, self.shape, self.kinds, sparse=sp.csr_array in classes)
        state.require(classes, f"its {key} is unknown")
        return state.value(key, classes)


def saved(
    key: str,
    help: str = "",
    *,
    shape: Shape | None = None,
    kinds: str = "f",
    read: Callable[[SavedState, str], object] | None = None,
    if_unset: Literal["omit", "null"] | None = None,
    init: Literal[False] = False,
) -> Any:
    """A fitted field that the model file keeps under `key`.

    Args:
        shape, kinds: Of an array, as for `SavedState.array`. "features" is the number of those.
        read: Reads and checks the value, where its type and shape do not say enough.
        if_unset: Allows a model to lack the field, and says what is then written.
        init: Tells type checkers that the field is no parameter of the constructor.
    """
    return Field(help, key, shape, kinds, read, if_unset)


def fitted(help: str = "", *, init: Literal[False] = False) -> Any:
    """A fitted field that has no key of its own in the model file."""
    return Field(help)


def cache(*, init: Literal[False] = False) -> Any:
    """A dict that is filled as the model predicts. It is empty in a pickle, and after loading."""
    return Field(is_cache=True)
