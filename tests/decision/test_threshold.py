import numpy as np
import pytest

import widemargin as wm
from tests.libsvm_tools import sample
from tests.storage.export.test_onnx import assert_same
from widemargin.decision.threshold import ThresholdClassifier

QUERIES = sample(400, 2, seed=1)[0]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def with_threshold(estimator, classes):
    threshold = 0.2 if hasattr(estimator, "predict_proba") else -0.3
    model = ThresholdClassifier(estimator, threshold, usual=1).fit(*sample(150, classes))
    assert (model.predict(QUERIES) != model.estimator_.predict(QUERIES)).any()
    return model


@pytest.mark.parametrize("classes", [2, 3])
def test_it_decides_as_the_matching_costs_do(classes):
    model = with_threshold(wm.LogisticRegression(), classes)
    costs = (1 - np.eye(classes)) * np.where(np.arange(classes) == 1, 1, 4)[:, None]
    cheapest = (model.predict_proba(QUERIES) @ costs).argmin(axis=1)
    assert model.predict(QUERIES).tolist() == model.classes_[cheapest].tolist()


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "estimator",
    [wm.RidgeClassifier(), wm.SVC(probability=True), wm.RandomForestClassifier(7, random_state=0)],
    ids=repr,
)
def test_onnx_keeps_the_threshold(estimator, classes):
    assert_same(with_threshold(estimator, classes), tolerance=1e-6)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("to", ["libsvm", "liblinear"])
@pytest.mark.parametrize("estimator", [wm.RidgeClassifier(), wm.LogisticRegression()], ids=repr)
def test_a_text_model_gives_the_same_labels(estimator, to, classes):
    model = with_threshold(estimator, classes)
    wm.export(model, "model", to)
    assert wm.load("model").predict(QUERIES).tolist() == model.predict(QUERIES).tolist()


def test_a_threshold_on_votes_is_refused_by_libsvm_s_format():
    with pytest.raises(wm.ModelFileError, match="threshold"):
        wm.export(with_threshold(wm.SVC(probability=True), 3), "model", "libsvm")
