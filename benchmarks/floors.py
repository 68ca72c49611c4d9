"""The least time in which this machine could fit, or apply, an exact Gaussian SVM.

To know that a model is optimal, a solver must have the kernel value between each support vector and
each row of that vector's problems. The floor counts each such value once, whatever the symmetry,
the class pairs that share it and the rows that repeat. A value costs a multiply-add for each
feature (for sparse data, each one that is not zero) and an exponential. The floor is that time, or
the time to read the data once if that is longer. Finding the support vectors is free.
"""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from benchmarks.datasets import Split
from benchmarks.harness import OURS, Contestant, Run, Settings, print_table, race, timed

_SPARSE_BELOW = 0.3  # share of values that are not zero


class Needs(NamedTuple):
    """Kernel values to fit and to predict, the multiply-adds in each, and the bytes of the data."""

    fit_values: float
    predict_values: float
    terms: float
    fit_bytes: int
    predict_bytes: int


def needs(data: Split, support: np.ndarray, coef: np.ndarray) -> Needs:
    """`coef` is in LIBSVM's layout. A regression comes as one class."""
    kinds, test_kinds = _kinds(data.X), _kinds(data.X_test)
    classes, codes = np.unique(data.y, return_inverse=True)
    sizes = [len(np.unique(kinds[codes == code])) for code in range(len(classes))]

    def vectors(code: int, lines: Any = slice(None)) -> int:
        is_used = (codes[support] == code) & np.atleast_2d(coef[lines]).any(axis=0)
        return len(np.unique(kinds[support[is_used]]))

    values = sum(vectors(code) * (size - vectors(code) / 2) for code, size in enumerate(sizes))
    for first, second in combinations(range(len(classes)), 2):
        ours, theirs = vectors(first, second - 1), vectors(second, first)
        values += ours * sizes[second] + theirs * sizes[first] - ours * theirs
    width, filled = data.X.shape[1], np.count_nonzero(data.X) / len(data.X)
    terms = filled if filled < _SPARSE_BELOW * width else width
    predict_values = len(np.unique(kinds[support])) * len(np.unique(test_kinds))
    return Needs(
        values, predict_values, terms, *(4 * terms * len(X) for X in (data.X, data.X_test))
    )


def _kinds(X: np.ndarray) -> np.ndarray:
    """A number for each row, the same for equal rows."""
    numbers: dict[int, int] = {}
    return np.array([numbers.setdefault(hash(row.tobytes()), len(numbers)) for row in X])


def rates(threads: int) -> Run:
    """Each second, on all threads, in float32: operations, exponentials and bytes read.

    Each is the best of the ways at hand, our own loops among them, so that the floor is low.
    """
    from widemargin.kernels import RBF, Linear
    from widemargin.kernels.compute import formulas
    from widemargin.kernels.compute.loops import link_loop
    from widemargin.runtime.threads import parallel_map, single_threaded_blas

    random = np.random.default_rng(0)
    square, wide = (random.standard_normal((n, 1024), np.float32) for n in (1024, 512))
    evaluator = Linear().bind(wide, np.float32)
    points, starts = evaluator.points(wide), 512 * np.arange(96)
    columns, long = evaluator.columns(points), np.ones(50_000_000, np.float32)
    constants = RBF(1.0).bind(wide, np.float32).constants
    unused = np.zeros(1024, np.float32)
    unused.flags.writeable = False

    def packed_products() -> None:
        for _ in range(20):
            columns.write(points[:96], slice(0, 512), np.empty(96 * 512, np.float32), starts)

    def exponentials() -> None:
        block, spare = np.ones(64 * 1024, np.float32), np.zeros(64, np.float32)
        for _ in range(400):
            link_loop(formulas.decay, False)(block, unused[:64], unused, constants, spare)

    def best(task: Any, amount: float) -> float:
        def on_all_threads() -> None:
            parallel_map(lambda _: task(), range(threads), threads)

        with single_threaded_blas():
            return threads * amount / min(timed(on_all_threads)[0] for _ in range(6))

    by_blas = best(lambda: square @ square, 2 * 1024**3)
    return {
        "operations": max(by_blas, best(packed_products, 20 * 2 * 96 * 512 * 1024)),
        "exponentials": best(exponentials, 400 * 64 * 1024),
        "bytes": best(long.max, long.nbytes),
    }


class Meter:
    """Keeps the best rates that it has seen, since a shared machine's speed comes and goes."""

    def __init__(self, settings: Settings) -> None:
        self._settings = Settings(settings.data, settings.threads, 1, settings.dtype)
        self._runs: list[Run] = []

    def measure(self) -> None:
        contestant = Contestant(OURS, "the machine's rates", rates, (self._settings.threads,))
        self._runs += race([contestant], self._settings)[0]

    def print_floors(self, workloads: dict[str, tuple[Needs, float, float]]) -> None:
        """Each workload comes with our seconds to fit and to predict."""
        operations, exponentials, read = (
            max(run[rate] for run in self._runs) for rate in ("operations", "exponentials", "bytes")
        )
        rows = []
        for name, (need, fit, predict) in workloads.items():
            each = 2 * need.terms / operations + 1 / exponentials
            rows.append([name, f"{need.terms:.0f}"])
            for values, size, seconds in (
                (need.fit_values, need.fit_bytes, fit),
                (need.predict_values, need.predict_bytes, predict),
            ):
                floor = max(values * each, size / read)
                rows[-1] += [f"{values / 1e6:.3g}", f"{floor:.2g}", f"{seconds / floor:.1f}"]
        title = (
            f"Our time over the floor, at {operations / 1e9:.0f} GFLOP/s, "
            f"{exponentials / 1e9:.1f} billion exponentials a second and {read / 1e9:.0f} GB/s"
        )
        header = ["Workload", "Terms", "Fit: million values", "Fit floor s", "Fit over floor"]
        header += ["Predict: million values", "Predict floor s", "Predict over floor"]
        print_table(title, header, rows)
