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
        assert max(sizes, default=0) <= 2 * known.sum() / max(1, max_bins - 1) + 1


def bins_of(x, max_bins=255):
    return bin_columns(x[:, None], max_bins, 1, 1).spread[0]


def test_an_even_column_keeps_most_bins_for_its_middle():
    codes = bins_of(np.sort(np.random.default_rng(0).random(ROWS)))
    assert codes[-ROWS // 10] - codes[ROWS // 10] > 160  # equal counts would give it 204


@pytest.mark.parametrize("max_bins", [16, 255])
@pytest.mark.parametrize("outlier", [1e4, 1e30, np.finfo(float).max])
def test_an_outlier_costs_one_bin(outlier, max_bins):
    x = np.random.default_rng(0).normal(size=ROWS)
    codes = bins_of(np.r_[-outlier, outlier, x], max_bins)
    assert_array_equal(codes[:2], [1, max_bins])
    assert_array_equal(np.unique(codes[2:]), range(2, max_bins))


def test_values_of_every_magnitude_fill_the_bins():
    for x in (10.0 ** np.linspace(-320, 308, ROWS), 5e-324 * np.arange(ROWS)):
        sizes = np.bincount(bins_of(x))[1:]
        assert len(sizes) == 255
        assert 0 < sizes.min() <= sizes.max() <= 2 * ROWS / 254 + 1


def test_a_few_far_rows_among_very_many_have_bins_to_themselves():
    x = np.random.default_rng(0).random(500_000)
    x[250_000:] += 10
    x[:3] = -4, 5, 20
    codes = bins_of(x)
    assert_array_equal(np.bincount(codes)[codes[:3]], 1)
