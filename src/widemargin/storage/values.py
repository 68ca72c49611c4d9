"""Python values as JSON plus a list of arrays.

None, booleans, integers, finite floats, text and lists are themselves. Everything else is an
object with one key, its tag, such as `{"tuple": [1, 2]}`. Estimators and kernels are left to
`storage.objects`.
"""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from widemargin.protocol.state import SavedState
from widemargin.runtime.errors import ModelFileError
from widemargin.runtime.types import Sparse, issparse
from widemargin.storage import objects

Json: TypeAlias = "bool | int | float | str | Sequence[Json] | Mapping[str, Json] | None"

MAX_NESTING = 100

_KINDS = "biufSU"
_CSR_CLASSES = {"csr_matrix": sp.csr_matrix, "csr_array": sp.csr_array}
_require = SavedState.require


def encode(value: object, arrays: list[np.ndarray], depth: int = 0) -> Json:
    """The JSON form of a value. Its arrays are appended to `arrays`."""
    _check_depth(depth)

    def nested(item: object) -> Json:
        return encode(item, arrays, depth + 1)

    if isinstance(value, np.generic) and value.dtype.kind in "biuf" and value.itemsize <= 8:
        return {"scalar": [value.dtype.name, nested(value.item())]}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, list):
        return [nested(item) for item in value]
    if isinstance(value, tuple):
        return {"tuple": [nested(item) for item in value]}
    if isinstance(value, Mapping):
        return {"dict": [[nested(key), nested(item)] for key, item in value.items()]}
    if isinstance(value, np.ndarray):
        if value.dtype.kind == "O":
            return {"objects": [list(value.shape), [nested(item) for item in value.flat]]}
        _require(value.dtype.kind in _KINDS, f"a model file cannot hold {value.dtype} arrays")
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if issparse(value):
        X = value.tocsr()
        tag = "csr_array" if isinstance(X, sp.csr_array) else "csr_matrix"
        return {tag: [[int(n) for n in X.shape], *map(nested, (X.data, X.indices, X.indptr))]}
    if isinstance(value, np.random.RandomState):
        _, *words = value.get_state()
        return {"random_state": nested(words)}
    name, parameters, state = objects.take_apart(value)
    return {
        "object": {
            "class": name,
            "parameters": {key: nested(item) for key, item in parameters.items()},
            "fitted": None if state is None else {key: nested(item) for key, item in state.items()},
        }
    }


def decode(node: Json, read: Callable[[int], np.ndarray], depth: int = 0) -> Any:
    """The value of a JSON form. A malformed one may also raise Python's own errors."""
    _check_depth(depth)

    def nested(item: Json) -> Any:
        return decode(item, read, depth + 1)

    if isinstance(node, list):
        return [nested(item) for item in node]
    if not isinstance(node, dict):
        return node
    ((tag, body),) = node.items()
    match tag, body:
        case "float", "inf" | "-inf" | "nan":
            return float(body)
        case "scalar", [str(dtype), item] if dtype.isalnum() and np.dtype(dtype).kind in "biuf":
            return np.dtype(dtype).type(nested(item))
        case "tuple", list():
            return tuple(nested(body))
        case "dict", list():
            return {nested(key): nested(item) for key, item in body}
        case "array", int():
            return read(body)
        case "objects", [list(shape), list(items)]:
            return np.fromiter(nested(items), object, len(items)).reshape(shape)
        case "csr_matrix" | "csr_array", [[int(rows), int(columns)], *parts]:
            return _checked_csr(_CSR_CLASSES[tag], (rows, columns), *nested(parts))
        case "random_state", [key, int(position), int(has_gauss), float(gauss)]:
            _require(0 <= position <= 624, "a random state is not valid")
            generator = np.random.RandomState(0)
            generator.set_state(("MT19937", nested(key), position, has_gauss, gauss))
            return generator
        case "object", {"class": str(name), "parameters": dict(parameters), "fitted": state}:
            return objects.put_together(
                name,
                {key: nested(item) for key, item in parameters.items()},
                state and {key: nested(item) for key, item in state.items()},
            )
    raise ModelFileError(f"it holds a {tag[:40]!r} value that is not valid")


def _check_depth(depth: int) -> None:
    _require(depth <= MAX_NESTING, f"it is nested more than the limit of {MAX_NESTING} levels deep")


def _checked_csr(
    cls: type[Sparse],
    shape: tuple[int, int],
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
) -> Sparse:
    """Compiled loops follow these indices without checking them."""
    parts = SavedState({"data": data, "indices": indices, "indptr": indptr})
    count = len(parts.array("data", (None,), "biuf"))
    parts.array("indices", (count,), "i")
    parts.array("indptr", (shape[0] + 1,), "i")
    _require(
        indptr[0] == 0 and indptr[-1] == count and (indptr[:-1] <= indptr[1:]).all(),
        "a sparse matrix has row pointers that are not valid",
    )
    _require(
        count == 0 or 0 <= indices.min() <= indices.max() < shape[1],
        "a sparse matrix has a column index outside its shape",
    )
    X = cls((data, indices, indptr), shape=shape)
    X.sum_duplicates()
    return X
