"""The kernel of each fold, and the table of distances that folds and kernels have in common."""

from collections.abc import Hashable

import numpy as np

from widemargin.kernels.base import Kernel
from widemargin.kernels.compute.evaluator import row_count
from widemargin.kernels.external import Precomputed, take_rows
from widemargin.kernels.tabulated import Table, Tabulated
from widemargin.protocol.inputs import check_sample_weight
from widemargin.protocol.kernel_estimator import KernelEstimator
from widemargin.runtime.forks import cached_property
from widemargin.runtime.memory import cache_budget
from widemargin.runtime.types import Matrix
from widemargin.search.folds import Fold, Stage

_TABLE_SHARE = 0.6  # of the budget
_FEWEST_FITS = 4  # that repay a table


class SharedKernels:
    """For kernel machines on one stage whose kernels are of one `family`.

    Attributes:
        X: The stage's rows, checked.
        budget: Bytes left for the solvers.
    """

    @staticmethod
    def family(model: KernelEstimator) -> Hashable:
        """Equal for models that can share a table."""
        return Table.key(model._checked_kernel().resolved(np.eye(2), np.ones(2), 1))

    def __init__(self, model: KernelEstimator, stage: Stage, threads: int) -> None:
        self._stage, self._threads = stage, threads
        self._table: Table | None = None
        self._kernel = model._checked_kernel()
        self.X = model._checked_samples(self._kernel, stage.X, reset=True)
        self.budget = memory_budget(model)

    def tabulate(self, fits: int, sweeps: int, is_small: bool, labels: np.ndarray | None) -> None:
        """Make the table, if so many fits would repay it. Small fits take float64 values.

        `sweeps` is as for `Table.pays`.
        """
        if fits < _FEWEST_FITS or (is_small and not self._kernel.takes_objects):
            return
        kernel = self.resolved(self._kernel, self._stage.folds[0])
        if Table.pays(kernel, self.X, int(_TABLE_SHARE * self.budget), sweeps):
            count = row_count(self.X)
            order = np.arange(count) if labels is None else np.argsort(labels, kind="stable")
            self._table = Table(kernel, self.X, order, self._threads)
            self.budget -= self._table.values.nbytes

    @property
    def is_tabulated(self) -> bool:
        return self._table is not None

    @cached_property
    def sample_weight(self) -> np.ndarray:
        return check_sample_weight(self._stage.fit_params.get("sample_weight"), row_count(self.X))

    def resolved(self, kernel: Kernel, fold: Fold) -> Kernel:
        """With gamma="scale" worked out from the fold's training rows alone."""
        if kernel.is_resolved or isinstance(kernel, Precomputed):
            return kernel
        weights = self.sample_weight[fold.train]
        return kernel.resolved(take_rows(self.X, fold.train), weights, self._threads)

    def view(self, kernel: Kernel) -> tuple[Kernel, Matrix]:
        """A kernel and rows that give the same values as `kernel` on X."""
        if self._table is None or not self._table.serves(kernel):
            return kernel, self.X
        return Tabulated(kernel, self._table), self._table.row_numbers()


def memory_budget(model: KernelEstimator) -> int:
    """Bytes for all the kernel values of a search: the model's `cache_size`."""
    return cache_budget(model.cache_size)
