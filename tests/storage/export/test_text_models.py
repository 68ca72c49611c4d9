from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, Normalizer, StandardScaler

import widemargin as wm
from tests.libsvm_tools import their_predictions, tool, write_data, write_kernel, write_samples
from widemargin.preprocessing.columns.encoder import TableEncoder
from widemargin.preprocessing.steps import ColumnScaler, FileInput
from widemargin.preprocessing.target_scaler import TargetScaler

PREDICTORS = {"libsvm": "svm-predict", "liblinear": "liblinear-predict"}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_travels(model, to, queries, has_probabilities=None):
    wm.export(model, "model", to)
    expected = model.predict(queries)
    assert_allclose(their_predictions(PREDICTORS[to]), expected, atol=1e-9)
    assert_allclose(wm.load("model").predict(queries), expected, atol=1e-9)
    if hasattr(model, "predict_proba") if has_probabilities is None else has_probabilities:
        assert_same_probabilities(model, to, queries)


def assert_same_probabilities(model, to, queries):
    labels, order, shares = their_predictions(PREDICTORS[to], probability=True)
    columns = [order.index(str(label)) for label in model.classes_]
    is_softmax = len(order) > 2 and not len(getattr(model, "probA_", ()))
    tolerance = 0.01 if is_softmax and to == "libsvm" else 2e-6  # LIBSVM's coupling stops early
    assert_allclose(shares[:, columns], model.predict_proba(queries), atol=tolerance)
    return labels


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    "model",
    [
        wm.SVC(probability=True, break_ties=False),
        wm.SVC(kernel="poly", degree=2, coef0=1, break_ties=False),
        wm.NuSVC(kernel="sigmoid", gamma=0.05, nu=0.4, break_ties=False),
        wm.SVC(multi_class="ovr", probability=True),
        wm.SVC(multi_class="crammer_singer", kernel="linear"),
        wm.KernelRidgeClassifier(kernel="rbf"),
        wm.SVC(n_landmarks=20, probability=True, break_ties=False),
        make_pipeline(StandardScaler(), wm.LogisticRegression()),
        make_pipeline(MinMaxScaler(), wm.SVC(kernel="linear", break_ties=False)),
        make_pipeline(MaxAbsScaler(), wm.SVC(kernel="poly", break_ties=False)),
    ],
    ids=repr,
)
def test_libsvm_gives_our_classes(model, classes):
    X, y, queries = write_samples(classes)
    assert_travels(clone(model).fit(X, y), "libsvm", queries)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize("model", [wm.SVR(), wm.SVR(epsilon=99), wm.NuSVR(), wm.OneClassSVM()])
def test_libsvm_gives_our_values(model, form):
    X, y, queries = write_samples(0)
    assert_travels(clone(model).fit(form(X), y), "libsvm", queries)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    "model",
    [
        wm.LinearSVC(fit_intercept=False),
        wm.LinearSVC(multi_class="crammer_singer"),
        wm.LogisticRegression(),
        wm.RidgeClassifier(),
        wm.SGDClassifier("log_loss", random_state=0),
        wm.SVC(kernel="linear", multi_class="ovr"),
        make_pipeline(ColumnScaler(), MinMaxScaler(), wm.LogisticRegression()),
    ],
    ids=repr,
)
def test_liblinear_gives_our_classes(model, classes):
    X, y, queries = write_samples(classes)
    assert_travels(clone(model).fit(X, y), "liblinear", queries)


@pytest.mark.parametrize("to", PREDICTORS)
@pytest.mark.parametrize("model", [wm.Ridge(), wm.SVR(kernel="linear")])
def test_a_scaler_folds_into_a_linear_regression(model, to):
    X, y, queries = write_samples(0)
    X[:, 2] = 3
    assert_travels(make_pipeline(ColumnScaler(), clone(model)).fit(X, y), to, queries)


def test_a_table_of_plain_numbers_folds_too_and_a_category_does_not():
    X, y, queries = write_samples(0)
    X[:, 2] = 3
    table = dict(zip("abcde", X.T, strict=True))
    encoder = TableEncoder(dict.fromkeys(table, "number"), compress=False)
    model = make_pipeline(encoder, TargetScaler(wm.Ridge())).fit(table, y)
    with pytest.warns(UserWarning, match="Features 1 to 5 are the columns"):
        wm.export(model, "model", "liblinear")
    expected = model.predict(dict(zip("abcde", queries.T, strict=True)))
    assert_allclose(their_predictions("liblinear-predict"), expected, atol=1e-5)
    encoder.roles["c"] = "category"
    with pytest.raises(wm.ModelFileError, match="column 'c' does not hold numbers"):
        wm.export(model.fit(table, y), "model", "liblinear")


def test_only_tied_votes_differ_and_a_warning_says_so():
    X, y, queries = write_samples(4)
    for model in (wm.SVC(C=30).fit(X, y), wm.LinearSVC(multi_class="ovo").fit(X, y)):
        with pytest.warns(UserWarning, match="tied vote"):
            wm.export(model, "model", "libsvm")
        votes = model.decision_function(queries).round()
        assert_array_equal(their_predictions("svm-predict"), model.classes_[votes.argmax(axis=1)])


@pytest.mark.parametrize(("to", "classes"), [("libsvm", 2), ("libsvm", 3), ("liblinear", 2)])
def test_a_model_that_decides_by_its_probabilities(to, classes, recwarn):
    X, y, queries = write_samples(classes)
    model = wm.CostSensitiveClassifier(wm.SVC(kernel="linear", probability=True)).fit(X, y)
    wm.export(model, "model", to)
    assert_array_equal(assert_same_probabilities(model, to, queries), model.predict(queries))
    assert any("-b 1" in str(each.message) for each in recwarn) == (to == "libsvm")


def test_a_precomputed_kernel_a_zero_based_file_and_rows_far_out():
    X, y, queries = write_samples(2)
    gram = write_kernel("test", queries, X, np.ones(300), np.ones(300))
    model = wm.SVC(kernel="precomputed").fit(write_kernel("train", X, X, y, y), y)
    assert_travels(model, "libsvm", gram)
    write_data("test", queries + 1e9, np.ones(300), base=0)
    assert_travels(make_pipeline(FileInput(0), wm.SVC()).fit(X + 1e9, y), "libsvm", queries + 1e9)


FAR_OUT = [
    wm.SVC(kernel="linear", break_ties=False),
    wm.SVC(kernel="linear", multi_class="ovr"),
    wm.NuSVC(kernel="linear", nu=0.4, break_ties=False),
    wm.SVR(kernel="linear"),
    TargetScaler(wm.SVR(kernel="linear")),
    wm.KernelRidge(fit_intercept=True),
    wm.KernelRidgeClassifier(fit_intercept=True),
]


def with_timestamps(classes, start=1.7e9):
    X, y, queries = write_samples(classes)
    X[:, 1] += start
    queries[:, 1] += start
    write_data("test", queries, np.ones(len(queries)))
    return X, y, queries


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("model", FAR_OUT, ids=repr)
def test_a_linear_kernel_with_a_timestamp_column_predicts_alike_everywhere(model, classes):
    X, y, queries = with_timestamps(classes if is_classifier(model) else 0)
    model = clone(model).fit(sp.csr_array(X) if classes == 3 else X, y)
    expected = model.predict(queries)
    for to in ["libsvm"] if getattr(model, "_is_pairwise", False) else PREDICTORS:
        wm.export(model, "model", to)
        assert_allclose(their_predictions(PREDICTORS[to]), expected, atol=1e-5)
    runtime = pytest.importorskip("onnxruntime")
    wm.export(model, "model", "onnx")
    found = runtime.InferenceSession("model").run(None, {"X": queries})[0]
    assert_allclose(found, expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("model", "start", "options"),
    [
        (wm.SVC(kernel="poly", degree=1, gamma=1, max_iter=500), 1.7e9, {"to": "libsvm"}),
        (wm.SVC(kernel="poly", degree=1, gamma=1, max_iter=500), 1.7e9, {"to": "onnx"}),
        (make_pipeline(StandardScaler(), wm.LinearSVC()), 1e15, {"to": "liblinear"}),
        (
            make_pipeline(StandardScaler(with_mean=False), wm.SVC(gamma=0.2)),
            1.7e9,
            {"to": "libsvm", "ranges": "ranges"},
        ),
    ],
)
def test_scores_that_rounding_would_swamp_are_refused(model, start, options):
    X, y, _ = with_timestamps(2, start)
    with pytest.raises(wm.ModelFileError, match="far from the origin"):
        wm.export(clone(model).fit(X, y), "model", **options)


def test_near_the_origin_a_linear_kernel_keeps_its_support_vectors():
    X, y, _ = write_samples(2)
    model = wm.SVC(kernel="linear").fit(X, y)
    wm.export(model, "model", "libsvm")
    assert wm.load("model").n_support_.sum() == len(model.support_)


@pytest.mark.parametrize("model", [wm.LinearSVC(), wm.SVC(kernel="linear", multi_class="ovr")])
def test_the_intercept_of_a_class_without_weight_is_no_sign_of_far_rows(model):
    X, y, queries = write_samples(3)
    assert_travels(clone(model).fit(X, y, y != 7), "liblinear", queries)


def test_one_common_stretch_folds_into_a_gaussian():
    X, y, queries = write_samples(2)
    X[:2] = [[-5], [9]]
    assert_travels(make_pipeline(ColumnScaler("minmax"), wm.SVC()).fit(X, y), "libsvm", queries)


@pytest.mark.parametrize("method", ["standard", "minmax", "maxabs"])
def test_other_scalings_go_to_a_range_file(method):
    X, y, queries = write_samples(0)
    X[:, 1] = 0
    model = make_pipeline(ColumnScaler(method), wm.SVR()).fit(X, y)
    with pytest.raises(wm.ModelFileError, match="--ranges FILE"):
        wm.export(model, "model", "libsvm")
    with pytest.warns(UserWarning, match="svm-scale -r"):
        wm.export(model, "model", "libsvm", ranges="ranges")
    Path("scaled").write_text(tool("svm-scale -r ranges test"))
    assert_allclose(
        their_predictions("svm-predict", data="scaled"), model.predict(queries), atol=1e-4
    )


@pytest.mark.filterwarnings("ignore:LIBSVM gives a tied vote")
@pytest.mark.parametrize("classes", [2, 3])
def test_an_imported_model_goes_to_the_other_tool(classes):
    *_, queries = write_samples(classes)
    tool("liblinear-train -s 0 train model")
    assert_travels(wm.load("model"), "libsvm", queries, has_probabilities=classes == 2)


@pytest.mark.parametrize(
    ("model", "to", "message"),
    [
        (wm.SVC(kernel="laplacian"), "libsvm", "its kernel is Laplacian"),
        (wm.SVC(), "liblinear", "only linear models"),
        (wm.SVC(kernel="linear"), "liblinear", "votes over pairs"),
        (make_pipeline(Normalizer(), wm.SVC()), "libsvm", "Normalizer step"),
        (make_pipeline(MinMaxScaler(clip=True), wm.RidgeClassifier()), "liblinear", "MinMaxScaler"),
        (wm.KernelNeighborsClassifier(), "libsvm", "KernelNeighborsClassifier"),
        (wm.CostSensitiveClassifier(wm.LogisticRegression(), priors="uniform"), "libsvm", "priors"),
    ],
)
def test_refusals_give_the_reason_and_keep_the_old_file(model, to, message):
    X, y, _ = write_samples(3)
    Path("model").write_text("old")
    with pytest.raises(wm.ModelFileError, match=message):
        wm.export(clone(model).fit(X, y), "model", to)
    assert Path("model").read_text() == "old"


def test_labels_must_be_whole_numbers_and_the_model_fitted():
    X, y, _ = write_samples(2)
    with pytest.raises(wm.ModelFileError, match="label 'no'"):
        wm.export(wm.SVC().fit(X, np.where(y > 0, "yes", "no")), "model", "libsvm")
    with pytest.raises(wm.ModelFileError, match="not a fitted model"):
        wm.export(wm.SVC(), "model", "libsvm")
