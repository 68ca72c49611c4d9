"""Writes an ONNX graph as NumPy would be written. Floats are float64 and integers int64."""

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from widemargin import __version__
from widemargin.runtime.errors import ModelFileError
from widemargin.runtime.extras import import_extra

if TYPE_CHECKING:
    import onnx
else:
    onnx = import_extra("onnx", "onnx", "Exporting to ONNX")

OPSET, ML_OPSET, IR_VERSION = 18, 3, 9  # what runtimes from 2023 on accept
MAX_BYTES = 2**31 - 2**24  # a protocol buffer's limit, less room for the nodes

_ML, _RUNTIME = "ai.onnx.ml", "com.microsoft"
_TEXT_OPSET = 20  # from 2024 on, and asked for only by a graph that reads dates or free text
_ROWS = "rows"

Operand: TypeAlias = "Value | ArrayLike"


def _operator(name: str, reflected: bool = False) -> Callable[["Value", Operand], "Value"]:
    return lambda self, other: self.graph.op(name, *(other, self) if reflected else (self, other))


@dataclass(frozen=True, eq=False)
class Value:
    graph: "Graph"
    name: str

    __array_ufunc__ = None  # so that array * value comes here

    __add__, __radd__ = _operator("Add"), _operator("Add", True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", True)
    __matmul__ = _operator("MatMul")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __and__, __or__, equals = _operator("And"), _operator("Or"), _operator("Equal")
    followed_by, kept = _operator("StringConcat"), _operator("Compress")

    def __invert__(self) -> "Value":
        return self.op("Not")

    def op(self, name: str, *others: Operand, **attributes: object) -> "Value":
        return self.graph.op(name, self, *others, **attributes)

    def take(self, places: Operand, axis: int = 1) -> "Value":
        return self.op("Gather", places, axis=axis)

    def cast(self, dtype: DTypeLike = np.float64) -> "Value":
        return self.op("Cast", to=_type(dtype))

    def sum(self, axis: int = 1, keep: bool = True) -> "Value":
        return self.op("ReduceSum", [axis], keepdims=int(keep))

    def max(self) -> "Value":
        return self.op("ReduceMax", [1])

    def argmax(self) -> "Value":
        """Each row's first highest."""
        return self.op("ArgMax", axis=1, keepdims=0)

    def clip(self, low: Operand, high: Operand) -> "Value":
        return self.op("Max", low).op("Min", high)

    def where(self, if_true: Operand, if_false: Operand) -> "Value":
        return self.op("Where", if_true, if_false)

    def rounded(self) -> "Value":
        """To the nearest float32."""
        return self.cast(np.float32).cast()

    def flat(self) -> "Value":
        return self.op("Reshape", [-1])

    def places(self) -> "Value":
        """Where a vector is true."""
        return self.op("NonZero").take(0, axis=0)

    def running_count(self) -> "Value":
        return self.cast(np.int64).op("CumSum", 0)

    def added_at(self, places: "Value", size: "Value") -> "Value":
        """As `np.bincount(places, self, size)`."""
        zeros = self.graph.op("Expand", 0.0, size.flat())
        return zeros.op("ScatterElements", places, self, reduction="add")

    def required(self, holds: "Value", message: str) -> "Value":
        """These booleans, or else an index error that the runtime reports with the message."""
        passed = self.graph.op("Gather", [True], (~holds).cast(np.int64), title=message)
        return self & passed

    def look_up(self, table: Mapping[str, int] | Mapping[str, str], default: int | str) -> "Value":
        kind = "string" if isinstance(default, str) else "int64"
        values = {f"values_{kind}s": list(table.values()), f"default_{kind}": default}
        return self.op("LabelEncoder", domain=_ML, keys_strings=list(table), **values)

    def matches(self, pattern: str) -> "Value":
        """Whether each whole text does, in RE2's syntax."""
        return self.op("RegexFullMatch", pattern=pattern)

    def split(self, pattern: str | None = None) -> "Value":
        """A row for each text, with its characters or else its matches, padded with ""."""
        how = {"separators": [""]} if pattern is None else {"tokenexp": pattern}
        return self.op("Tokenizer", domain=_RUNTIME, mark=0, mincharnum=1, pad_value="", **how)


class Graph:
    """`notes` say where it will not behave as the model does."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self._built: dict[Hashable, Value] = {}
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, np.ndarray] = {}
        self._inputs: dict[str, onnx.ValueInfoProto] = {}
        self._outputs: list[onnx.ValueInfoProto] = []
        self._taken: set[str] = set()
        self._numbers = itertools.count()
        self._bytes = 0
        self._domains: set[str] = set()

    def input(self, name: str, dtype: DTypeLike, width: int) -> Value:
        """A name gives the same input each time, as a blend's members read the same columns."""
        if name not in self._inputs:
            self._inputs[name] = _declared(self._free(name), dtype, [_ROWS, width])
        return Value(self, self._inputs[name].name)

    def output(self, name: str, value: Value, dtype: DTypeLike, width: int | None = None) -> None:
        name = self._free(name)
        self._nodes.append(onnx.helper.make_node("Identity", [value.name], [name]))
        self._outputs.append(_declared(name, dtype, [_ROWS] if width is None else [_ROWS, width]))

    def op(self, name: str, *inputs: Operand, **attributes: Any) -> Value:
        return self.ops(name, 1, *inputs, **attributes)[0]

    def ops(
        self, name: str, count: int, *inputs: Operand, title: str = "", **attributes: Any
    ) -> list[Value]:
        """An operator's `count` outputs. Inputs that are not values become constants."""
        names = [(x if isinstance(x, Value) else self.constant(x)).name for x in inputs]
        results = [self._fresh() for _ in range(count)]
        outputs, title = [each.name for each in results], title and self._free(title)
        self._nodes.append(onnx.helper.make_node(name, names, outputs, title, **attributes))
        self._domains.add(attributes.get("domain", ""))
        return results

    def once(self, key: Hashable, build: Callable[[], Value]) -> Value:
        """For work that a blend's members share."""
        if key not in self._built:
            self._built[key] = build()
        return self._built[key]

    def constant(self, values: ArrayLike) -> Value:
        array = np.asarray(values, object if isinstance(values, str) else None)
        self.check_room(array.size)
        self._bytes += 8 * array.size
        result, wide = self._fresh(), {"f": np.float64, "i": np.int64, "u": np.int64}
        self._constants[result.name] = array.astype(wide.get(array.dtype.kind, array.dtype))
        return result

    def join(self, values: Sequence[Operand], axis: int = 1) -> Value:
        return self.op("Concat", *values, axis=axis)

    def repeat(
        self,
        start: Value,
        step: Callable[[Value], tuple[Value, Value]],
        most: int,
        dtype: DTypeLike = np.float64,
        ndim: int = 2,
    ) -> Value:
        """`step` gives the next array, and a boolean scalar that says whether to go on."""
        turn, going, state = self._fresh(), self._fresh(), self._fresh()
        outer, self._nodes = self._nodes, []
        following, goes_on = step(state)
        nodes, self._nodes = self._nodes, outer
        flags = [_declared(value.name, np.bool_, []) for value in (going, goes_on)]
        states = [_declared(value.name, dtype, [None] * ndim) for value in (state, following)]
        inputs = [_declared(turn.name, np.int64, []), flags[0], states[0]]
        body = onnx.helper.make_graph(nodes, "step", inputs, [flags[1], states[1]])
        return self.op("Loop", most, True, start, body=body)

    def check_room(self, numbers: int) -> None:
        """Call this before making a large array."""
        if self._bytes + 8 * numbers > MAX_BYTES:
            raise ModelFileError(
                f"it needs at least {(self._bytes + 8 * numbers) / 2**30:,.1f} GiB, and an ONNX "
                "file holds 2 GiB. Export to libsvm or liblinear, or train a smaller model"
            )

    def to_bytes(self, metadata: dict[str, str]) -> bytes:
        helper = onnx.helper
        versions = {"": _TEXT_OPSET if _RUNTIME in self._domains else OPSET, _ML: ML_OPSET}
        sets = [(domain, versions.get(domain, 1)) for domain in sorted(self._domains)]
        model = helper.make_model(
            helper.make_graph(self._nodes, "widemargin", [*self._inputs.values()], self._outputs),
            opset_imports=[helper.make_opsetid(*each) for each in sets],
            ir_version=IR_VERSION,
            producer_name="widemargin",
            producer_version=__version__,
        )
        while self._constants:
            name, array = self._constants.popitem()
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        helper.set_model_props(model, metadata)
        return model.SerializeToString()

    def _fresh(self) -> Value:
        return Value(self, self._free(f"_{next(self._numbers)}"))

    def _free(self, name: str) -> str:
        """Inputs are named by the user's columns, so no name is safe from them."""
        while not name or name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


def _type(dtype: DTypeLike) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _declared(name: str, dtype: DTypeLike, shape: list[int | str | None]) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, _type(dtype), shape)
