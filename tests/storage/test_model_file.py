import hashlib
import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import preprocessing, svm
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_iris
from sklearn.pipeline import FeatureUnion, make_pipeline

import widemargin as wm
from widemargin.kernels.catalogue import BY_NAME, SAVEABLE
from widemargin.storage import archive, migrations, transformers, values

FIXTURES = Path(__file__).parents[1] / "fixtures" / "models"
X, Y = load_iris(return_X_y=True)
NAMES = np.array(["setosa", "versi\ncolor", "virgínica"], object)[Y]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.wm"


@pytest.fixture
def copied(path):
    def copied(model):
        wm.save(model, path)
        return wm.load(path)

    return copied


def rewrite(path, edit):
    """Change a file as someone who knows the format would: its checksum is right again."""
    with zipfile.ZipFile(path) as old:
        members = {name: old.read(name) for name in old.namelist()}
    manifest = json.loads(members.pop("manifest.json"))
    edit(manifest, members)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as new:
        for name, content in {"manifest.json": json.dumps(manifest), **members}.items():
            new.writestr(name, content)
        new.comment = b"sha256:" + bytes(64)
    body = buffer.getvalue()[:-64]
    path.write_bytes(body + hashlib.sha256(body).hexdigest().encode())


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


@pytest.mark.parametrize("file", sorted(FIXTURES.glob("*.wm")), ids=lambda file: file.stem)
def test_files_from_earlier_releases_predict_as_they_did(file):
    model, expected = wm.load(file), np.load(file.with_suffix(".npz"))
    scores = getattr(model, "decision_function", model.predict)(expected["X"])
    if expected["scores"].dtype.kind != "U":  # or they are the labels, which are checked below
        np.testing.assert_allclose(scores, expected["scores"], atol=1e-8)
    if is_classifier(model):
        assert model.predict(expected["X"]).tolist() == expected["predictions"].tolist()
        if "probabilities" in expected:
            found = model.predict_proba(expected["X"])
            np.testing.assert_allclose(found, expected["probabilities"], atol=1e-6)


def test_every_format_version_has_fixtures():
    versions = {int(file.stem.split("-")[0][1:]) for file in FIXTURES.glob("*.wm")}
    assert versions == set(range(1, archive.FORMAT_VERSION + 1))


@pytest.mark.parametrize("form", [np.asarray, np.float32, sp.csr_matrix, sp.csr_array])
@pytest.mark.parametrize(
    "y", [Y, Y > 0, Y * 2.0, NAMES, NAMES.astype(str)], ids=lambda y: y.dtype.kind
)
def test_a_loaded_model_is_the_saved_one(copied, form, y):
    model = wm.SVC(C=np.float32(2), max_time=np.inf, class_weight={y[0]: 2}).fit(form(X), y)
    loaded = copied(model)
    assert np.array_equal(loaded.decision_function(X), model.decision_function(X))
    assert np.array_equal(loaded.predict(X), model.predict(X))
    assert loaded.classes_.dtype == y.dtype
    assert loaded.get_params() == model.get_params()
    assert loaded.certificate_ == model.certificate_


def test_column_names_survive(copied):
    frame = pd.DataFrame(X, columns=list("abcd"))
    loaded = copied(wm.SVC().fit(frame, pd.Series(NAMES)))
    assert loaded.feature_names_in_.tolist() == list("abcd")
    with pytest.raises(ValueError, match="feature names"):
        loaded.predict(frame[list("dcba")])


def round_trip(value):
    arrays = []
    text = json.dumps(values.encode(value, arrays), allow_nan=False)
    return values.decode(json.loads(text), arrays.__getitem__)


def test_every_kernel_survives():
    k = wm.kernels
    kernels = [cls() for cls in BY_NAME.values()]
    kernels += [k.RBF(0.5).on([0, 2]), 2 * k.Linear(), k.RBF() + k.Cosine(), k.RBF() * k.Cosine()]
    kernels += [
        k.RBF().on(slice(1, None)),
        k.RBF().on(range(2)),
        k.Fisher([1, 3], [[0.0], [1.0]], [[1.0], [2.0]], means_only=True),
        k.RBF().on(np.array([True, False])),
    ]
    assert {type(kernel) for kernel in kernels} == set(SAVEABLE.values())
    assert round_trip(kernels) == kernels


def test_values_keep_their_types():
    value = [
        {1: np.nan, (2, "x"): -np.inf, None: 2**80, np.int8(3): np.float16(0.1), "tuple": (1.0,)},
        [np.True_, np.float64("inf"), "\ud800", np.array([[None, (1, 2)]], object)],
    ]
    assert repr(round_trip(value)) == repr(value)
    assert round_trip(np.random.RandomState(5)).rand() == np.random.RandomState(5).rand()


TRANSFORMERS = [
    *(transformers.class_named(name)() for name in transformers.NAMES),
    preprocessing.StandardScaler(with_mean=False, with_std=False),
    preprocessing.RobustScaler(with_centering=False),
    transformers.class_named("PCA")(2, whiten=True),
    transformers.class_named("TfidfTransformer")(use_idf=False),
]


@pytest.mark.filterwarnings("ignore:n_quantiles")
@pytest.mark.parametrize("transformer", TRANSFORMERS, ids=repr)
def test_listed_transformers_survive_inside_containers(copied, transformer):
    union = FeatureUnion(
        [("a", clone(transformer)), ("b", "passthrough"), ("c", "drop")],
        transformer_weights={"a": 0.5},
    )
    model = make_pipeline("passthrough", union, wm.SVC()).fit(X, Y)
    assert np.array_equal(copied(model).decision_function(X), model.decision_function(X))


class SVC(wm.SVC):
    pass


class RBF(wm.kernels.RBF):
    pass


def my_kernel(A, B):
    return A @ B.T


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (wm.SVC(kernel=my_kernel), "my_kernel"),
        (wm.SVC(kernel=2 * RBF()), "RBF"),
        (SVC(), "test_model_file.SVC"),
        (svm.SVC(), r"sklearn\.svm.*SVC"),
        (make_pipeline(preprocessing.FunctionTransformer(np.log1p), wm.SVC()), "log1p"),
        (make_pipeline(preprocessing.PowerTransformer(), wm.SVC()), "PowerTransformer"),
    ],
)
def test_anything_else_is_refused_by_name_and_the_older_file_stays(path, model, name):
    path.write_text("old")
    with pytest.raises(wm.ModelFileError, match=name):
        wm.save(model.fit(X, Y), path)
    assert path.read_text() == "old"


def test_an_unfitted_model_is_refused(path):
    with pytest.raises(wm.ModelFileError, match="SVC is not fitted"):
        wm.save(make_pipeline(wm.SVC()), path)


def test_any_cut_or_changed_byte_is_noticed(path):
    wm.save(wm.SVC().fit(X[::50], Y[::50]), path)
    whole = path.read_bytes()
    for at in [*range(0, len(whole), 13), *range(len(whole) - 100, len(whole))]:
        flipped = bytes([whole[at] ^ 1 << at % 8])
        for damaged in (whole[:at], whole[:at] + flipped + whole[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(wm.ModelFileError, match=r"model\.wm"):
                wm.load(path)


def top(manifest):
    return manifest["model"]["object"]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda m, _: m.update(format_version=99), "version 99.*Upgrade"),
        (lambda m, _: m.update(model=json.loads("[" * 200 + "]" * 200)), "nested"),
        (lambda m, _: m.update(model=5), "not a class"),
        (lambda m, _: top(m).update({"class": "os.system"}), "not a listed class"),
        (lambda m, _: top(m).update({"class": "save"}), "not a listed class"),
        (lambda m, _: top(m).update(fitted=None), "not fitted"),
        (lambda m, _: top(m)["parameters"].update(new=1), "no parameter.*new"),
        (lambda _, files: files.pop("arrays/0.npy"), "damaged"),
        (lambda _, files: files.update({"arrays/0.npy": npy([print])}), "Python objects"),
    ],
)
def test_a_resealed_file_is_still_checked(path, edit, cause):
    wm.save(wm.SVC().fit(X, Y), path)
    rewrite(path, edit)
    with pytest.raises(wm.ModelFileError, match=cause):
        wm.load(path)


@pytest.mark.parametrize(
    ("transformer", "name", "value"),
    [
        (preprocessing.Normalizer(), "norm", "l3"),
        (preprocessing.Binarizer(), "threshold", "high"),
        (preprocessing.StandardScaler(), "with_mean", [1, 2]),
        (preprocessing.MinMaxScaler(clip=True), "feature_range", {"tuple": [0]}),
        (preprocessing.FunctionTransformer(), "func", "print"),
    ],
)
def test_the_parameters_that_a_transformer_reads_are_checked(path, transformer, name, value):
    wm.save(transformer.fit(X), path)
    rewrite(path, lambda manifest, _: top(manifest)["parameters"].update({name: value}))
    with pytest.raises(wm.ModelFileError, match=name):
        wm.load(path)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix])
def test_no_replaced_array_gets_past_loading_only_to_fail_later(path, form):
    wm.save(make_pipeline(preprocessing.MaxAbsScaler(), wm.SVC()).fit(form(X), Y), path)
    whole = path.read_bytes()
    with zipfile.ZipFile(path) as file:
        arrays = {n: np.load(io.BytesIO(file.read(n))) for n in file.namelist() if ".npy" in n}
    refused = 0
    for name, array in arrays.items():
        for other in (array[:-1], array[None], array + 10**6, -1 - array, array.astype(str)):
            path.write_bytes(whole)
            new = {name: npy(other)}
            rewrite(path, lambda _, files, new=new: files.update(new))
            try:
                model = wm.load(path)
            except wm.ModelFileError:
                refused += 1
            else:
                assert model.predict(X).shape == Y.shape
    assert refused >= 2 * len(arrays)


@pytest.mark.parametrize(
    ("indices", "indptr"),
    [([0, 3], [0, 1, 2]), ([-1, 0], [0, 1, 2]), ([0, 1], [0, 9, 2]), ([0, 1], [0, 1, 1])],
)
def test_sparse_indices_are_checked(indices, indptr):
    arrays = [np.ones(2), np.array(indices), np.array(indptr)]
    node = {"csr_matrix": [[2, 3], {"array": 0}, {"array": 1}, {"array": 2}]}
    with pytest.raises(wm.ModelFileError, match="sparse matrix"):
        values.decode(node, arrays.__getitem__)


@pytest.mark.parametrize("limit", ["MAX_MANIFEST_BYTES", "MAX_UNPACKED_BYTES"])
def test_size_limits_hold_for_saving_and_loading(path, monkeypatch, limit):
    model = wm.SVC().fit(X, Y)
    wm.save(model, path)
    monkeypatch.setattr(archive, limit, 100)
    for action in (lambda: wm.load(path), lambda: wm.save(model, path)):
        with pytest.raises(wm.ModelFileError, match="limit"):
            action()


def test_older_files_are_migrated_and_missing_parameters_take_their_defaults(path, monkeypatch):
    def drop_tol(model, read):
        del model["object"]["parameters"]["tol"]

    wm.save(wm.SVC(tol=0.01).fit(X, Y), path)
    monkeypatch.setitem(migrations.MIGRATIONS, archive.FORMAT_VERSION, drop_tol)
    monkeypatch.setattr(archive, "FORMAT_VERSION", archive.FORMAT_VERSION + 1)
    assert wm.load(path).tol == wm.SVC().tol


@pytest.mark.parametrize(
    ("model", "later"),
    [
        (wm.DecisionTreeClassifier(verbose=""), {}),
        (wm.SVC(), {"n_jobs": 2.0, "probability": None, "break_ties": None}),
        (wm.SVC(), {"decision_function_shape": None}),
        (wm.RandomForestClassifier(2), {"n_estimators": 4.0}),
        (wm.KernelRidge(), {"fit_intercept": "yes"}),
    ],
)
def test_loose_parameters_that_prediction_takes_are_loaded(copied, model, later):
    model = clone(model).fit(X, Y).set_params(**later)
    loaded = copied(model)
    assert loaded.get_params() == model.get_params()
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))


def test_a_union_may_have_a_weight_of_none(copied):
    steps = [("a", preprocessing.StandardScaler()), ("b", "passthrough")]
    union = FeatureUnion(steps, n_jobs=1.0, transformer_weights={"a": None, "b": 2}).fit(X)
    np.testing.assert_array_equal(copied(union).transform(X), union.transform(X))


def test_a_pipeline_may_only_pass_its_rows_through(copied):
    np.testing.assert_array_equal(copied(make_pipeline("passthrough").fit(X)).transform(X), X)


def test_a_search_loads_if_refit_was_switched_on_after_the_fit(copied):
    search = wm.GridSearchCV(wm.SVC(), {"C": [1, 2]}, refit=False, cv=2).fit(X, Y)
    loaded = copied(search.set_params(refit=True))
    assert loaded.best_params_ == search.best_params_
    assert not hasattr(loaded, "predict")
