from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from tests.solvers.linear.cases import make
from widemargin.solvers.linear import parts
from widemargin.solvers.linear.losses import Loss


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_large_data_is_copied_only_if_a_row_without_weight_stands_out(form, dtype, monkeypatch):
    monkeypatch.setattr(parts, "_CHEAP_COPY", 0)
    problem = make(Loss.EPSILON_INSENSITIVE)
    X, idle = (10 * problem.X.toarray()).astype(dtype), problem.costs[:, 0] == 0
    plain = replace(problem, X=form(X))
    assert parts.without_idle_rows(plain) is plain
    X[idle.argmax(), 0] = -30_000
    wild_targets = np.where(idle[:, None], 1e9, problem.targets)
    for wild in (replace(plain, X=form(X)), replace(plain, targets=wild_targets)):
        kept = parts.without_idle_rows(wild)
        assert_array_equal(sp.csr_array(kept.X).toarray(), X[~idle])
        assert_array_equal(kept.targets, problem.targets[~idle])
        assert kept.costs.all()
