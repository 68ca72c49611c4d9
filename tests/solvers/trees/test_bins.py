import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from widemargin.solvers.trees.bins import bin_columns

ROWS = 4000


def columns():
    random = np.random.default_rng(0)
    smooth, chance = random.normal(size=ROWS), random.random(ROWS)
    capped, mostly_zero = np.minimum(smooth, -1), smooth * (chance < 0.2)
    gaps, few = np.where(chance < 0.3, np.nan, smooth), random.integers(-3, 4, ROWS)
    return np.column_stack([smooth, capped, mostly_zero, gaps, few, np.ones(ROWS), chance < 0.001])


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("max_bins", [2, 7, 100, 255])
def test_every_value_lies_in_its_bin_and_no_bin_is_wasted(form, max_bins):
    X = columns()
    binned = bin_columns(form(X), max_bins, 20, 2)
    assert_array_equal(binned.features, range(5))  # the others cannot part 20 rows
    for column, x in enumerate(X.T[:5]):
        codes, known = binned.spread[binned.spread_at[column]], ~np.isnan(x)
        assert_array_equal(codes > 0, known)
        slots = slice(binned.starts[column] + 1, binned.starts[column + 1])
        groups = [x[codes == code] for code in range(1, codes.max() + np.int64(1))]
        assert_array_equal([group.min() for group in groups], binned.low[slots])
        assert_array_equal([group.max() for group in groups], binned.high[slots])
        assert (binned.high[slots][:-1] < binned.low[slots][1:]).all()
        assert len(groups) == min(max_bins, len(np.unique(x[known])))
        sizes = [len(group) for group in groups if np.ptp(group)]
        if max_bins >= 100 and sizes:
            assert max(sizes) <= 2 * np.median(sizes)
