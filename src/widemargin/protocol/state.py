"""How a fitted estimator names what the model file keeps of it.

The keys of a state are part of the file format: they outlive any attribute's name. Its values are
None, booleans, numbers, text, arrays, CSR matrices, kernels, certificates, other estimators, and
lists, tuples and dicts of these. Constructor parameters, `n_features_in_` and `feature_names_in_`
are saved beside the state, and are set before it is imported.
"""

from collections.abc import Mapping
from numbers import Real
from typing import Any, Protocol, TypeVar, runtime_checkable

import numpy as np
import scipy.sparse as sp

from widemargin.runtime.errors import ModelFileError

Value = TypeVar("Value")


@runtime_checkable
class Saveable(Protocol):
    def _export_state(self) -> dict[str, Any]: ...

    def _import_state(self, state: "SavedState") -> None: ...


class SavedState:
    """A state read from a file. Nothing in it is trusted, so every access says what it expects."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def value(self, key: str, kind: type[Value] | tuple[type, ...]) -> Value:
        self.require(key in self._values, f"{key} is missing")
        value = self._values[key]
        self.require(isinstance(value, kind), f"{key} has the wrong type")
        return value

    def array(
        self, key: str, shape: tuple[int | None, ...], kinds: str = "f", *, sparse: bool = False
    ) -> Any:
        """An array of this shape (None is any length) and of one of these NumPy dtype kinds.

        Floats must be finite. They come as float32 or float64, the only ones that compiled code
        takes. `sparse` also allows a CSR matrix.
        """
        array: Any = self.value(key, (np.ndarray, sp.csr_array, sp.csr_matrix))
        fits = array.ndim == len(shape) and all(
            wanted in (None, found) for wanted, found in zip(shape, array.shape, strict=True)
        )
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

    def texts(self, key: str) -> list[str]:
        texts = self.value(key, list)
        self.require(all(isinstance(text, str) for text in texts), f"{key} is not all text")
        return texts

    def classes(self, key: str = "classes") -> np.ndarray:
        classes = self.array(key, (None,), "biufUO")
        self.require(len(classes) >= 2, "it has fewer than two classes")
        if classes.dtype.kind == "O":
            are_labels = all(isinstance(label, str | Real | np.bool_) for label in classes)
            self.require(are_labels, "a class is neither text nor a number")
        return classes

    def shares(self, key: str, count: int) -> np.ndarray:
        """Class frequencies."""
        shares = self.array(key, (count,))
        self.require(shares.min() >= 0 and shares.any(), f"{key} is negative, or all zero")
        return shares

    @staticmethod
    def require(condition: Any, problem: str) -> None:
        if not condition:
            raise ModelFileError(problem)
