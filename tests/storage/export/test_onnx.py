import json

import numpy as np
import onnx
import onnxruntime
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition, preprocessing
from sklearn.base import clone
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline

import widemargin as wm
from tests.libsvm_tools import sample, tool, write_samples
from tests.models.trees import naive
from widemargin.preprocessing.columns.encoder import TableEncoder
from widemargin.preprocessing.steps import ColumnScaler
from widemargin.preprocessing.target_scaler import TargetScaler
from widemargin.protocol.cross_fitting import Folded
from widemargin.storage.export import onnx_sums

QUERIES = sample(400, 2, seed=1)[0]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(onnx_sums, "_BLOCK_VECTORS", 16)


def run(model, inputs):
    wm.export(model, "model.onnx")
    onnx.checker.check_model("model.onnx", full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession("model.onnx", options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def assert_same(model, queries=QUERIES, inputs=None, tolerance=1e-7):
    outputs = run(model, inputs or {"X": queries})
    if "prediction" in outputs:
        assert_allclose(outputs["prediction"], model.predict(queries), atol=tolerance, strict=True)
        return
    assert outputs["label"].tolist() == model.predict(queries).tolist()
    assert ("probabilities" in outputs) == hasattr(model, "predict_proba")
    if "probabilities" in outputs:
        assert_allclose(outputs["probabilities"], model.predict_proba(queries), atol=tolerance)
    if hasattr(model, "decision_function"):
        assert_allclose(outputs["scores"], model.decision_function(queries), atol=tolerance)


CLASSIFIERS = [
    wm.SVC(C=30, probability=True),
    wm.SVC(kernel="poly", degree=5, coef0=1, probability=True, multi_class="ovr"),
    wm.SVC(kernel="linear", multi_class="crammer_singer"),
    wm.NuSVC(kernel="sigmoid", gamma=0.05, nu=0.4),
    wm.KernelRidgeClassifier(kernel="rbf"),
    wm.LinearSVC(multi_class="ovo", probability=True),
    wm.LogisticRegression(),
    wm.RidgeClassifier(),
    wm.SVC(kernel="laplacian"),
    wm.SGDClassifier("log_loss", random_state=0),
    wm.SGDClassifier("modified_huber", random_state=0),
]


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("model", CLASSIFIERS, ids=repr)
def test_classifiers(model, classes):
    assert_same(clone(model).fit(*sample(120, classes)))


@pytest.mark.parametrize("model", [CLASSIFIERS[0], CLASSIFIERS[1], CLASSIFIERS[6]], ids=repr)
@pytest.mark.parametrize("classes", [3, 4])
def test_a_class_without_weight(model, classes):
    X, y = sample(120, classes)
    assert_same(clone(model).fit(X, y, sample_weight=y != 7))


@pytest.mark.parametrize("metric", ["diagonal", "full"])
@pytest.mark.parametrize("kernel", ["exponential", "laplacian", "matern"])
def test_learned_metrics(metric, kernel, monkeypatch):
    monkeypatch.setattr("widemargin.solvers.gram.metric._MOST_MIXED", 2)
    X, y = sample(120, 4)
    model = wm.MetricKernelClassifier(metric, kernel=kernel)
    assert_same(clone(model).fit(X, y == 7))
    assert_same(model.fit(X, y, sample_weight=y != 7))
    X = sample(600, 2)[0]  # enough to be kept in float32
    model = wm.MetricKernelRegressor(metric, kernel=kernel).fit(X, 50 + 9 * X[:, 0] * X[:, 1])
    assert model.n_rounds_
    assert_same(model)


def test_both_rules_for_tied_votes():
    X, y = sample(120, 4)
    ours, theirs = (wm.SVC(C=30, break_ties=flag).fit(X, y) for flag in (True, False))
    assert (ours.predict(QUERIES) != theirs.predict(QUERIES)).any()
    assert_array_equal(run(theirs, {"X": QUERIES})["label"], theirs.predict(QUERIES))


@pytest.mark.parametrize(
    "model",
    [wm.SVR(), wm.SVR(epsilon=99), wm.NuSVR(kernel="poly"), wm.OneClassSVM(), wm.Ridge()],
    ids=repr,
)
def test_models_of_one_output(model):
    X, y = sample(120, 0)
    assert_same(clone(model).fit(sp.csr_matrix(X), y))


def test_several_targets_and_a_precomputed_kernel():
    X, y = sample(120, 0)
    assert_same(wm.KernelRidge(kernel="rbf").fit(X, np.column_stack([y, y * y])))
    assert_same(wm.SVR(kernel="precomputed").fit(X @ X.T, y), QUERIES @ X.T)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_far_from_the_origin(kernel):
    X, y = sample(120, 3)
    assert_same(wm.SVC(kernel=kernel).fit(X + 1e8, y), QUERIES + 1e8, tolerance=1e-5)


@pytest.mark.parametrize("gap", [0, 100, 1e4])
def test_the_exponential_kernel_even_at_its_own_rows(gap):
    X, y = sample(120, 0)
    X[::2, 0] += gap
    model = wm.KernelRidge(0.1, kernel="exponential", gamma=0.5).fit(X + 1e6, y)
    assert_same(model, np.vstack([X, QUERIES]) + 1e6, tolerance=1e-5)


def test_clusters_far_from_each_other():
    X, y = sample(120, 0)
    X[::2, 0] += 1e9
    assert_same(wm.SVR(gamma=0.2).fit(X, y), X + 0.125, tolerance=1e-5)


@pytest.mark.parametrize(
    "step",
    [
        ColumnScaler("minmax"),
        preprocessing.StandardScaler(with_mean=False),
        preprocessing.MinMaxScaler((1, 3), clip=True),
        preprocessing.MaxAbsScaler(),
        preprocessing.RobustScaler(),
        preprocessing.Normalizer(),
        preprocessing.Normalizer("max"),
        decomposition.PCA(3, whiten=True),
        decomposition.TruncatedSVD(2),
    ],
    ids=repr,
)
def test_steps(step):
    X, y = sample(120, 0)
    X[:, 3] = 2
    assert_same(make_pipeline(clone(step), wm.SVR()).fit(X, y), np.vstack([QUERIES, np.zeros(5)]))


@pytest.mark.parametrize("labels", [["é", "b", "007"], [3.0, 1.0, -2.0], [True, False, True]])
def test_labels_keep_their_kind(labels):
    X, y = sample(120, 3)
    model = wm.SVC().fit(X, np.array(labels)[np.unique(y, return_inverse=True)[1]])
    assert_same(model)
    metadata = {entry.key: entry.value for entry in onnx.load("model.onnx").metadata_props}
    assert json.loads(metadata["classes"]) == model.classes_.tolist()


@pytest.mark.parametrize("priors", [None, [1, 0, 5]])
@pytest.mark.parametrize("inner", [wm.SVC(probability=True), wm.LogisticRegression()], ids=repr)
def test_costs_priors_and_an_extra_action(inner, priors):
    X, y = sample(120, 3)
    names = np.array(["a", "b", "c"])[np.unique(y, return_inverse=True)[1]]
    costs = {t: {p: (t != p) * (1 + (t == "a")) for p in "abc"} | {"review": 0.3} for t in "abc"}
    model = wm.CostSensitiveClassifier(make_pipeline(ColumnScaler(), inner), costs, priors)
    assert "review" in model.fit(X, names).predict(QUERIES)
    assert_same(model)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("training", ["svm-train -b 1", "liblinear-train -s 0 -B 1"])
def test_imported_models(training, classes):
    write_samples(classes)
    tool(f"{training} train model")
    assert_same(wm.load("model"))


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    "model",
    [
        wm.DecisionTreeClassifier(),
        wm.RandomForestClassifier(40, max_depth=4, random_state=0),
        wm.GradientBoostingClassifier(n_estimators=20, random_state=0),
        wm.AdaBoostClassifier(n_estimators=10, random_state=0),
    ],
    ids=repr,
)
def test_trees_with_missing_values(model, classes):
    (X, y), queries = sample(120, classes), np.where(QUERIES == 0, np.nan, QUERIES)
    X[X[:, 1] == 0, 1] = np.nan
    assert_same(clone(model).fit(X, y), np.vstack([queries, X]))


@pytest.mark.parametrize("columns", [[0], [0, 2, 3], [3]])
def test_trees_with_categories(columns):
    (X, signal), (queries, _) = naive.categories(), naive.categories(seed=1)
    queries[:5, columns] = np.array([-1, 999, 0.5, 2**31 + 1, 1e300])[:, None]
    options = {"categorical_features": columns, "n_estimators": 9, "random_state": 0}
    assert_same(wm.RandomForestRegressor(**options).fit(X, signal), queries)
    model = wm.GradientBoostingClassifier(vector_leaves=True, **options)
    data = Folded(X, naive.classes_of(signal, 20), None, list(KFold(2).split(X)))
    assert_same(model._from_folds(model._fit_folds(data), data), queries)


def test_tree_regressors():
    X, y = sample(120, 0)
    assert_same(wm.GradientBoostingRegressor(n_estimators=40).fit(X + 1e9, y), QUERIES + 1e9)
    assert_same(wm.RandomForestRegressor(3, random_state=0).fit(X, np.column_stack([y, -y])))


def table(count, seed):
    """Awkward names, a long tail, gaps, a category of numbers, and levels that come later."""
    (X, y), random = sample(count, 0, seed), np.random.default_rng(seed)
    later = ["new", "RED", " blue", "NA"] * seed
    columns = {
        "label": np.where(X[:, 0] == 0, np.nan, X[:, 0] + 1e9),
        "_1": np.exp(3 * X[:, 1]),
        "colour é": random.choice(["red", "blue", "?", "", *later], count).astype(object),
        "grade": random.choice([1, 2.5, np.nan, 3 + seed], count),
    }
    return columns, y + (columns["colour é"] == "red") + (columns["grade"] == 1)


@pytest.mark.parametrize(
    ("encoder", "rest"),
    [
        ({}, [TargetScaler(wm.SVR())]),
        ({"scale": "none", "codes": True}, [wm.GradientBoostingRegressor(n_estimators=20)]),
        ({"scale": "minmax", "compress": False}, [TargetScaler(wm.Ridge())]),
        ({"scale": "none", "keep_gaps": True}, [wm.GradientBoostingRegressor(n_estimators=20)]),
    ],
)
def test_tables(encoder, rest):
    roles = {"label": "number", "colour é": "category", "_1": "number", "grade": "category"}
    model = make_pipeline(TableEncoder(roles, **encoder), *rest).fit(*table(150, 0))
    assert ("_1" in model[0].compressed_columns) == encoder.get("compress", True)
    queries, _ = table(200, 1)
    inputs = {name: column[:, None] for name, column in queries.items()}
    assert_same(model, queries, inputs, tolerance=1e-5)


@pytest.mark.parametrize("count", [2, 3])
def test_a_blend_of_classifiers(count):
    X, y = sample(150, count)
    forest = wm.RandomForestClassifier(5, random_state=0)
    members = [wm.SVC(probability=True), wm.LogisticRegression(), forest]
    named = [("a", make_pipeline(ColumnScaler(), each).fit(X, y)) for each in members]
    assert_same(wm.BlendClassifier.of(named, np.array([0.5, 0.3, 0.2])))


def test_a_blend_of_a_table_s_encodings_with_a_log_target():
    roles = {"label": "number", "colour é": "category", "_1": "number", "grade": "category"}
    (X, y), (queries, _) = table(150, 0), table(200, 1)
    members = [
        make_pipeline(TableEncoder(roles), TargetScaler(wm.Ridge(), log=True)),
        make_pipeline(TableEncoder(roles, codes=True), TargetScaler(wm.DecisionTreeRegressor())),
    ]
    named = [("a", each.fit(X, np.exp(y))) for each in members]
    inputs = {name: column[:, None] for name, column in queries.items()}
    assert_same(wm.BlendRegressor.of(named, np.array([0.7, 0.3])), queries, inputs, tolerance=1e-4)


def test_an_automatic_classifier_with_costs():
    (X, y), (queries, _) = table(150, 0), table(200, 1)
    costs = {"high": {"low": 5}, "low": {"high": 1}}
    model = wm.AutoClassifier("svm", C=1, gamma=0.2, kernel="rbf", costs=costs)
    model.fit(X, np.where(y > 0, "high", "low"))
    outputs = run(model, {name: column[:, None] for name, column in queries.items()})
    assert outputs["label_"].tolist() == model.predict(queries).tolist()
    assert_allclose(outputs["probabilities"], model.predict_proba(queries), atol=1e-6)


def test_refusals():
    X, y = sample(120, 2)
    wide = sp.hstack([sp.csr_matrix(X), sp.csr_matrix((120, 5_000_000))], format="csr")
    for model, message in [
        (wm.SVC(kernel="cosine").fit(X, y), "its kernel is Cosine"),
        (make_pipeline(preprocessing.Binarizer(), wm.SVC()).fit(X, y), "Binarizer step"),
        (wm.SVC(gamma=0.2).fit(1e3 * wide, y), "holds 2 GiB"),
    ]:
        with pytest.raises(wm.ModelFileError, match=message):
            wm.export(model, "model.onnx")


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    "model", [wm.SVC(probability=True), wm.KernelRidge(kernel="rbf")], ids=repr
)
def test_landmark_models(model, classes):
    assert_same(clone(model).set_params(n_landmarks=20).fit(*sample(120, classes)))
