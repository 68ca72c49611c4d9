"""Distances to prototypes as features."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.compute.formulas import EUCLIDEAN, Formula, root
from widemargin.kernels.standard import FormulaKernel
from widemargin.maps.base import FeatureMap, result_type
from widemargin.maps.landmarks import Comparison, choose_landmarks
from widemargin.protocol.parameters import check_number
from widemargin.protocol.state import SavedState
from widemargin.runtime.limits import thread_count

_FLOAT32_FROM = 1e-12  # the squares of smaller values lose their digits


@dataclass(frozen=True)
class _Distance(FormulaKernel):
    """|x - z|. It is no kernel, but the kernels' loops compute it."""

    @property
    def formula(self) -> Formula:
        return Formula(EUCLIDEAN, True, root)


class PrototypeDistanceMap(FeatureMap):
    """x to its Euclidean distances from some prototypes.

    Args:
        prototypes: "kmeans" for cluster centres, "random" for rows of X, or a table of them.
        n_components: How many to choose. A table ignores it.
        random_state: Seeds the choice.
        n_jobs: Threads. None is all the cores that this process may use.

    Attributes:
        prototypes_: One row for each feature of the result.
    """

    def __init__(
        self,
        prototypes: Any = "kmeans",
        *,
        n_components: int = 100,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.prototypes = prototypes
        self.n_components = n_components
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _check_parameters(self) -> None:
        check_number("n_components", self.n_components, at_least=1, integer=True)

    def _fit(self, X: Any) -> None:
        choice = (self.prototypes, X, self.n_components, self.random_state)
        self._keep(choose_landmarks("prototypes", *choice, thread_count(self.n_jobs))[0])

    def _keep(self, prototypes: Any) -> None:
        self.prototypes_ = prototypes
        self._comparison = Comparison(_Distance(), prototypes)
        # Sparse rows reach a distance through inner products, which cancel.
        self._needs_float64 = (
            sp.issparse(prototypes)
            or prototypes.dtype.itemsize > 4
            or np.abs(prototypes.astype(np.float64)).max() < _FLOAT32_FROM
        )

    def _transform(self, X: Any) -> np.ndarray:
        dtype = np.float64 if self._needs_float64 else result_type(X)
        return self._comparison.features(X, dtype, thread_count(self.n_jobs), self._overflow)

    def _names(self, inputs: Any) -> list[str]:
        return self._numbered(self.prototypes_.shape[0])

    def _export_state(self) -> dict[str, Any]:
        return {"prototypes": self.prototypes_}

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        prototypes = state.array("prototypes", (None, self.n_features_in_), "biuf", sparse=True)
        state.require(prototypes.shape[0], "a map has no prototypes")
        self._keep(prototypes)
