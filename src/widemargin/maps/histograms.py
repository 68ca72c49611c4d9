"""Maps for additive kernels on histograms. They work value by value, and keep zeros zero.

A kernel with k(cx, cz) = c k(x, z) is sqrt(xz) times a function of ln(x / z). Sampling that
function's spectrum kappa at 0, h, ..., Nh gives 2N + 1 features for each value:

    sqrt(h kappa(0) x),   sqrt(2 h kappa(jh) x) (cos, sin)(jh ln x),   j = 1, ..., N

Vedaldi and Zisserman, "Efficient Additive Kernels via Explicit Feature Maps", TPAMI 2012.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Annotated, NamedTuple

import numpy as np
from sklearn.utils import Tags

from widemargin.kernels.base import Kernel
from widemargin.kernels.operands import check_nonnegative
from widemargin.kernels.standard import AdditiveChi2, Intersection
from widemargin.maps.base import TILE_VALUES, FeatureMap, new_array, plain, result_type, sparse_like
from widemargin.maps.circle import cosines_and_sines
from widemargin.protocol.estimator import declared
from widemargin.protocol.parameters import Bounds, check_choice
from widemargin.protocol.state import SavedState, saved
from widemargin.protocol.types import ArrayLike
from widemargin.runtime.jit import jit
from widemargin.runtime.threads import spans
from widemargin.runtime.types import Matrix, issparse

MAX_ORDER = 100


class _Spectrum(NamedTuple):
    """`period(order)` is 2 pi / h, by VLFeat's rule for a uniform window."""

    kappa: Callable[[np.ndarray], np.ndarray]
    period: Callable[[int], float]


def _sech(u: np.ndarray) -> np.ndarray:
    return 2 * np.exp(-u) / (1 + np.exp(-2 * u))


_CHI2 = _Spectrum(lambda u: _sech(math.pi * u), lambda order: 5.86 * math.sqrt(order) + 3.65)
_SPECTRA = {
    "additive_chi2": _CHI2,
    "chi2": _CHI2,
    "intersection": _Spectrum(
        lambda u: 2 / math.pi / (1 + 4 * u**2), lambda order: 2.38 * math.log(order + 0.8) + 5.6
    ),
    "jensen_shannon": _Spectrum(
        lambda u: _sech(math.pi * u) / math.log(2) / (1 + 4 * u**2),
        lambda order: 6.64 * math.sqrt(order) + 7.24,
    ),
}
_NAMES = {AdditiveChi2: "additive_chi2", Intersection: "intersection"}


class _HistogramMap(FeatureMap):
    """Column f becomes `_per_value` neighbouring columns, so sparse rows stay sorted."""

    @property
    @abstractmethod
    def _per_value(self) -> int: ...

    @abstractmethod
    def _expand(self, values: np.ndarray, out: np.ndarray) -> None:
        """Write a row of `out` for each of the flat `values`."""

    @property
    @abstractmethod
    def _kernel_name(self) -> str: ...

    def _checked(self, X: ArrayLike, *, reset: bool) -> Matrix:
        X = super()._checked(X, reset=reset)
        check_nonnegative(X, self._kernel_name)
        return X

    def _transform(self, X: Matrix) -> Matrix:
        count, dtype = self._per_value, result_type(X)
        width = X.shape[1] * count
        if not issparse(X):
            out = new_array((len(X), width), dtype)

            def fill(rows: slice) -> None:
                self._expand(plain(X[rows], dtype).reshape(-1), out[rows].reshape(-1, count))

            self._run(fill, spans(len(X), max(1, TILE_VALUES // width)))
            return out

        values = new_array((X.nnz, count), dtype)
        columns = new_array(values.shape, np.int32 if width < 2**31 else np.int64)

        def fill_entries(part: slice) -> None:
            self._expand(plain(X.data[part], dtype), values[part])
            first = X.indices[part].astype(columns.dtype) * count
            for offset in range(count):
                np.add(first, offset, out=columns[part, offset])

        self._run(fill_entries, spans(X.nnz, TILE_VALUES // count))
        starts = X.indptr.astype(np.int64) * count
        return sparse_like(X, values.reshape(-1), columns.reshape(-1), starts, width)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags


@declared
class HellingerMap(_HistogramMap):
    """The square root of each value: the exact map of the `Hellinger` kernel.

    Examples
    --------
    >>> import widemargin as wm
    >>> wm.maps.HellingerMap().fit_transform([[4, 9]])
    array([[2., 3.]])
    """

    _per_value = 1
    _kernel_name = "Hellinger"

    def _expand(self, values: np.ndarray, out: np.ndarray) -> None:
        np.sqrt(values, out=out[:, 0])

    def _names(self, inputs: np.ndarray) -> list[str]:
        return [f"sqrt({name})" for name in inputs]


@declared
class HomogeneousKernelMap(_HistogramMap):
    """`2 * order + 1` features for each bin, whose inner products approximate an additive kernel.

    Counts of any size work, and sparse input stays sparse.

    Notes
    -----
    The kernels are "additive_chi2" (also "chi2"), `sum 2xz / (x + z)`; "intersection",
    `sum min(x, z)`; and "jensen_shannon", `sum (x log2(1 + z/x) + z log2(1 + x/z)) / 2`.

    Examples
    --------
    >>> import widemargin as wm
    >>> wm.maps.HomogeneousKernelMap(order=2).fit_transform([[3, 0, 1]]).shape
    (1, 15)
    """

    kernel: Annotated[str | Kernel, "A name from the notes, or a kernel object."] = "additive_chi2"
    order: Annotated[
        int,
        Bounds(at_least=0, at_most=MAX_ORDER),
        "Frequencies above zero. More is more exact.",
    ] = 1
    _: KW_ONLY
    step: Annotated[
        float | None, Bounds(above=0, at_most=100), "Between frequencies. None suits the order."
    ] = None

    step_: float = saved("step", "The step in use.")
    amplitudes_: np.ndarray = saved("amplitudes", "The factor of `sqrt(x)` at each frequency.")

    @property
    def _per_value(self) -> int:
        return 2 * len(self.amplitudes_) - 1

    @property
    def _kernel_name(self) -> str:
        return _NAMES.get(type(self.kernel), self.kernel)  # type: ignore[arg-type]  # checked at fit

    def _check_parameters(self) -> None:
        check_choice("kernel", self._kernel_name, _SPECTRA)
        super()._check_parameters()

    def _fit(self, X: Matrix) -> None:
        self.step_, self.amplitudes_ = sampled_spectrum(self._kernel_name, self.order, self.step)

    def _expand(self, values: np.ndarray, out: np.ndarray) -> None:
        expand(values, self.step_, self.amplitudes_, out)

    def _names(self, inputs: np.ndarray) -> list[str]:
        waves = [f"{f}{j}" for j in range(1, len(self.amplitudes_)) for f in ("cos", "sin")]
        return [f"{wave}({name})" for name in inputs for wave in ("sqrt", *waves)]

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        self.step_, self.amplitudes_ = saved_spectrum(state)


def sampled_spectrum(kernel: str, order: int, step: float | None) -> tuple[float, np.ndarray]:
    """The step h, and the amplitudes at 0, h, ..., order h."""
    spectrum = _SPECTRA[kernel]
    step = float(step or math.tau / spectrum.period(order))
    powers = 2 * step * spectrum.kappa(step * np.arange(order + 1))
    powers[0] /= 2
    return step, np.sqrt(powers)


def saved_spectrum(state: SavedState) -> tuple[float, np.ndarray]:
    step, amplitudes = state.value("step", float), state.array("amplitudes", (None,))
    state.require(0 < step <= 100 and 0 < len(amplitudes) <= MAX_ORDER + 1, "a map is not valid")
    return step, amplitudes


def expand(values: np.ndarray, step: float, amplitudes: np.ndarray, out: np.ndarray) -> None:
    """Write the features of each of the flat `values` to a row of `out`."""
    turns = np.log(values + (values == 0))
    turns *= step / math.tau
    circle = np.empty((2, len(values)), out.dtype)
    cosines_and_sines(turns[None], circle.reshape(1, -1))
    _harmonics(np.sqrt(values), circle, amplitudes.astype(out.dtype), out)


@jit(fastmath=["contract"])
def _harmonics(roots: np.ndarray, circle: np.ndarray, sizes: np.ndarray, out: np.ndarray) -> None:
    """Each frequency's point on the circle is the previous one's, turned by the first's."""
    cos, sin = circle[0], circle[1]
    for i in range(len(roots)):
        x, y = roots[i], roots[i] - roots[i]
        out[i, 0] = sizes[0] * x
        for j in range(1, len(sizes)):
            x, y = x * cos[i] - y * sin[i], x * sin[i] + y * cos[i]
            out[i, np.uint64(2 * j - 1)], out[i, np.uint64(2 * j)] = sizes[j] * x, sizes[j] * y
