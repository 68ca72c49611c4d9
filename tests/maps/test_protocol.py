"""What every map promises."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.utils import estimator_checks

import widemargin as wm
from widemargin.kernels.compute.layout import to_dense

FEW = {"n_components": 9, "random_state": 0}
MAPS = [
    wm.maps.PolarMap(),
    wm.maps.AngleMap(),
    wm.maps.PowerMap(3),
    wm.maps.PolynomialMap(3, gamma=0.5),
    wm.maps.HellingerMap(),
    wm.maps.HomogeneousKernelMap(order=2),
    wm.maps.PrototypeDistanceMap(**FEW),
    wm.maps.RandomFourierFeatures(**FEW),
    wm.maps.RandomFourierFeatures("exp_chi2", **FEW),
    wm.maps.Nystroem(**FEW),
    wm.maps.Nystroem(landmarks="kmeans", **FEW),
]
KEEP_SPARSITY = ("PowerMap", "PolynomialMap", "HellingerMap", "HomogeneousKernelMap")
every_map = pytest.mark.parametrize("model", MAPS, ids=lambda model: type(model).__name__)
pytestmark = pytest.mark.filterwarnings("ignore:n_components is")


def counts(rows=60, columns=6, density=0.5):
    random = np.random.default_rng(0)
    X = random.integers(1, 5, (rows, columns)) * (random.random((rows, columns)) < density)
    X[3] = 0
    return X.astype(np.float64)


def test_every_map_is_tested():
    assert {type(model).__name__ for model in MAPS} == set(wm.maps.__all__)


@estimator_checks.parametrize_with_checks(MAPS)
def test_estimator_checks(estimator, check):
    check(estimator)


@every_map
@pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")
def test_feature_names(model):
    estimator_checks.check_transformer_get_feature_names_out("map", clone(model))
    estimator_checks.check_transformer_get_feature_names_out_pandas("map", clone(model))
    estimator_checks.check_get_feature_names_out_error("map", clone(model))
    frame = pd.DataFrame(counts(), columns=list("abcdef"))
    assert clone(model).set_output(transform="pandas").fit_transform(frame).columns.is_unique


@every_map
@pytest.mark.parametrize("shape", [(60, 6, 0.5), (60, 40, 0.03)])
def test_any_form_of_the_input_gives_the_dense_result(model, shape):
    X = counts(*shape)
    model = clone(model).fit(X)
    expected = model.transform(X)
    unsorted = sp.csr_array(X[:, ::-1])
    unsorted = sp.csr_array(
        (unsorted.data, X.shape[1] - 1 - unsorted.indices.astype(np.int64), unsorted.indptr),
        X.shape,
    )
    for array in (unsorted.data, unsorted.indices, unsorted.indptr):
        array.flags.writeable = False
    forms = [unsorted, sp.csc_matrix(X), sp.coo_array(X.astype(np.uint8)), np.asfortranarray(X)]
    for form in (*forms, X.astype(np.uint8), X.astype(">f8")):
        result = model.transform(form)
        assert sp.issparse(result) == (sp.issparse(form) and type(model).__name__ in KEEP_SPARSITY)
        assert result.dtype == np.float64
        np.testing.assert_allclose(to_dense(result), expected, atol=1e-6)
    nothing = model.transform(sp.csr_matrix((2, X.shape[1])))
    np.testing.assert_allclose(to_dense(nothing), expected[[3, 3]], atol=1e-6)


@every_map
@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix])
def test_float32_stays_float32_and_survives_a_file(model, form, tmp_path):
    X = form(counts().astype(np.float32))
    model = clone(model).fit(X)
    result = model.transform(X)
    assert result.dtype == np.float32
    exact = model.transform(X.astype(np.float64))
    np.testing.assert_allclose(to_dense(result), to_dense(exact), rtol=1e-5, atol=2e-5)
    wm.save(model, tmp_path / "map.wm")
    loaded = wm.load(tmp_path / "map.wm")
    assert np.array_equal(to_dense(loaded.transform(X)), to_dense(result))
    assert loaded.get_feature_names_out().tolist() == model.get_feature_names_out().tolist()


@every_map
@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix])
def test_tiles_and_threads_change_nothing(model, form):
    X = counts()
    model = clone(model).fit(X)
    many = form(np.tile(X, (800, 1)))
    one, two = (to_dense(model.set_params(n_jobs=n).transform(many)) for n in (1, 2))
    assert np.array_equal(one, two)
    assert np.abs(one - np.tile(model.transform(X), (800, 1))).max() < 1e-10


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (wm.maps.AngleMap(0), "period"),
        (wm.maps.PowerMap(0), "degree"),
        (wm.maps.PolynomialMap(coef0=-1), "coef0"),
        (wm.maps.PolynomialMap(100, n_jobs=0), "n_jobs"),
        (wm.maps.HomogeneousKernelMap("rbf"), "jensen_shannon"),
        (wm.maps.HomogeneousKernelMap(order=1.5), "order"),
        (wm.maps.RandomFourierFeatures("poly"), "Nystroem takes any kernel"),
        (wm.maps.RandomFourierFeatures(n_components=10**12), "GB of memory"),
        (wm.maps.Nystroem(landmarks="best"), "kmeans"),
        (wm.maps.Nystroem(landmarks=np.eye(2)), "2 columns, but X has 6"),
        (wm.maps.Nystroem("intersection", landmarks=-np.eye(6)), "Negative"),
        (wm.maps.Nystroem(kernel_params={"sigma": 1}), "sigma"),
        (wm.maps.PrototypeDistanceMap([[np.nan] * 6]), "finite"),
    ],
)
def test_a_bad_parameter_is_named_and_leaves_the_map_unfitted(model, cause):
    with pytest.raises(wm.InputError, match=cause):
        model.fit(counts())
    assert not hasattr(model, "n_features_in_")


@pytest.mark.parametrize(
    ("model", "change"),
    [
        (wm.maps.HomogeneousKernelMap(), {"amplitudes": np.empty(0)}),
        (wm.maps.RandomFourierFeatures(), {"width": 1000}),
        (wm.maps.PrototypeDistanceMap(**FEW), {"prototypes": np.ones((2, 3))}),
        (wm.maps.Nystroem(**FEW), {"normalization": np.eye(3)}),
        (wm.maps.Nystroem("precomputed", **FEW), {"positions": np.arange(9) * 100}),
    ],
)
def test_a_file_whose_arrays_do_not_fit_together_is_refused(model, change, tmp_path):
    state = model.fit(counts() @ counts().T)._export_state() | change
    model._export_state = lambda: state
    wm.save(model, tmp_path / "map.wm")
    with pytest.raises(wm.ModelFileError):
        wm.load(tmp_path / "map.wm")


@pytest.mark.parametrize(
    ("model", "name"),
    [(wm.maps.PowerMap(), "degree"), (wm.maps.AngleMap(), "period"), (MAPS[-2], "precision")],
)
def test_a_bad_parameter_that_is_set_after_the_fit_is_named(model, name):
    model = clone(model).fit(counts()).set_params(**{name: 0})
    with pytest.raises(wm.InputError, match=f"{name} must be"):
        model.transform(counts())


def test_what_is_no_kernel_is_named_even_with_kernel_params():
    with pytest.raises(wm.InputError, match="kernel must be"):
        wm.maps.Nystroem(3, kernel_params={"width": 1}).fit(counts())
