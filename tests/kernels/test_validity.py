import numpy as np
import pytest
import scipy.sparse as sp

from tests.kernels import naive
from widemargin import InputError
from widemargin.kernels import RBF, check_kernel

X = np.random.default_rng(0).random((80, 5))


@pytest.mark.parametrize("name", naive.TWINS)
def test_built_in_kernels_are_what_they_claim(name):
    result = check_kernel(naive.TWINS[name][0], X)
    assert result.symmetric
    assert bool(result) == (name not in ("sigmoid", "neg_chi2"))
    assert result.conditionally_positive == (name != "sigmoid")


def test_asymmetry_is_found_in_functions_and_matrices():
    def lopsided(A, B):
        return A @ B.T + 0.01 * A[:, :1]

    for result in (check_kernel(lopsided, X), check_kernel("precomputed", lopsided(X, X))):
        assert not result
        assert result.asymmetry == pytest.approx(0.01 * np.ptp(X[:, 0]))
        assert "Not symmetric" in str(result)


def test_objects_and_a_negative_eigenvalue():
    result = check_kernel(lambda A, B: [[min(a, b) for b in B] for a in A], [-1, 2])
    assert not result
    assert result.min_eigenvalue == pytest.approx(-1.3028, abs=1e-4)
    assert "-1.3" in str(result)


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_float32_rounding_passes_and_a_small_defect_does_not(scale):
    K = RBF(0.1)(X.astype(np.float32)).astype(float) * scale
    assert check_kernel("precomputed", K)
    assert not check_kernel("precomputed", K - 1e-4 * scale * np.eye(80))


def test_sampling_and_errors():
    assert check_kernel("rbf", sp.coo_array(X), max_samples=10).n_samples == 10
    with pytest.raises(InputError, match="square"):
        check_kernel("precomputed", X)
    with pytest.raises(InputError, match="shape"):
        check_kernel(lambda A, B: B @ A.T, X)
    with pytest.raises(InputError, match="two samples"):
        check_kernel("rbf", X[:1])
