"""Distances to prototypes as features."""

from dataclasses import KW_ONLY, dataclass

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.compute.formulas import EUCLIDEAN, Formula, root
from widemargin.kernels.standard import FormulaKernel
from widemargin.maps.base import FeatureMap, result_type
from widemargin.maps.landmarks import Choice, Comparison, Count, choose_landmarks
from widemargin.protocol import shared
from widemargin.protocol.estimator import declared
from widemargin.protocol.state import SavedState, saved
from widemargin.runtime.types import Matrix

_FLOAT32_FROM = 1e-12  # the squares of smaller values lose their digits


@dataclass(frozen=True)
class _Distance(FormulaKernel):
    """|x - z|. It is no kernel, but the kernels' loops compute it."""

    @property
    def formula(self) -> Formula:
        return Formula(EUCLIDEAN, True, root)


@declared
class PrototypeDistanceMap(FeatureMap):
    """x to its Euclidean distances from some prototypes.

    Examples
    --------
    >>> import widemargin as wm
    >>> wm.maps.PrototypeDistanceMap([[0, 0], [3, 0]]).fit_transform([[3, 4]]).round(1)
    array([[5., 4.]])
    """

    prototypes: Choice = "kmeans"
    _: KW_ONLY
    n_components: Count = 100
    random_state: shared.RandomState = None

    prototypes_: Matrix = saved(
        "prototypes", "A row for each new feature.", shape=(None, "features"), kinds="biuf"
    )

    def _fit(self, X: Matrix) -> None:
        choice = (self.prototypes, X, self.n_components, self.random_state)
        self._keep(choose_landmarks("prototypes", *choice, self._threads)[0])

    def _keep(self, prototypes: Matrix) -> None:
        self.prototypes_ = prototypes
        self._comparison = Comparison(_Distance(), prototypes)
        # Sparse rows reach a distance through inner products, which cancel.
        self._needs_float64 = (
            sp.issparse(prototypes)
            or prototypes.dtype.itemsize > 4
            or np.abs(prototypes.astype(np.float64)).max() < _FLOAT32_FROM
        )

    def _transform(self, X: Matrix) -> np.ndarray:
        dtype = np.float64 if self._needs_float64 else result_type(X)
        return self._comparison.features(X, dtype, self._threads, self._overflow)

    def _names(self, inputs: np.ndarray) -> list[str]:
        return self._numbered(self.prototypes_.shape[0])

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        state.require(self.prototypes_.shape[0], "a map has no prototypes")
        self._keep(self.prototypes_)
