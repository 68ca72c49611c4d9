import io
import subprocess
import sys
import warnings

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image
from sklearn.datasets import make_blobs
from sklearn.linear_model import LinearRegression
from sklearn.metrics import confusion_matrix
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from widemargin.plot.text import shown

HOSTILE = ["_under", r"$\frac{$ and $5", "<b>猫</b>\x1b", "long" * 100]
X, CODES = make_blobs(120, centers=4, cluster_std=4, random_state=0)
Y = np.array(HOSTILE)[CODES]
MODEL = GaussianNB().fit(X, Y)
PLOTS = {
    "confusion_matrix": (Y, MODEL.predict(X)),
    "roc_curve": (Y, MODEL.predict_proba(X)),
    "precision_recall_curve": (Y, MODEL.predict_proba(X)),
    "decision_regions": (MODEL, X, Y),
    "worst_mistakes": (MODEL, X, Y),
    "column_importance": (MODEL, X, Y),
}


def texts(ax):
    return [artist.get_text() for artist in ax.findobj(Text)]


@pytest.mark.parametrize("name", PLOTS)
def test_labels_stay_text_and_settings_stay_as_they_were(ax, name):
    options = {
        "decision_regions": {"resolution": 20},
        "worst_mistakes": {"count": 30},
        "column_importance": {"feature_names": HOSTILE[:2], "max_time": 1e6},
    }
    before = dict.copy(matplotlib.rcParams)
    with warnings.catch_warnings(action="error"):
        assert getattr(wm.plot, name)(*PLOTS[name], ax=ax, **options.get(name, {})) is ax
        ax.figure.savefig(io.BytesIO(), format="png")
    assert dict.copy(matplotlib.rcParams) == before
    for label in HOSTILE[:2]:
        assert any(label in text for text in texts(ax))
    assert max(map(len, texts(ax))) < 70
    assert not any("\x1b" in text for text in texts(ax))


def test_labels_that_differ_only_in_the_middle_stay_different():
    assert len(set(shown(f"{'a' * 50}{middle}{'a' * 50}" for middle in "xyz"))) == 3


def test_confusion_counts_are_in_their_cells(ax):
    predicted = np.roll(CODES, 1)
    wm.plot.confusion_matrix(CODES, predicted, classes=[3, 1, 0, 2], ax=ax)
    drawn = np.zeros((4, 4), int)
    for artist in ax.texts:
        drawn[artist.get_position()[::-1]] = int(artist.get_text())
    assert (drawn == confusion_matrix(CODES, predicted, labels=[3, 1, 0, 2])).all()


def test_a_hundred_names_do_not_overlap():
    figure = Figure(figsize=(10.5, 10.5), layout="constrained")
    ax = wm.plot.confusion_matrix(range(100), range(100), ax=figure.add_subplot())
    assert len(ax.get_yticklabels()) == 100
    assert ax.get_yticklabels()[0].get_fontsize() * 100 <= 10.5 * 72


def test_of_very_many_classes_the_confused_ones_are_drawn(ax):
    truth = np.arange(1000)
    wm.plot.confusion_matrix(truth, np.where(truth == 777, 888, truth), ax=ax)
    assert {"777", "888"} <= {label.get_text() for label in ax.get_xticklabels()}


def test_a_heat_map_cell_holds_the_best_over_the_other_parameters(ax):
    grid = {"n_neighbors": [1, 5, 9, 25], "p": [1, 2, 3], "weights": ["uniform", "distance"]}
    search = GridSearchCV(KNeighborsClassifier(), grid, cv=2).fit(X, CODES)
    wm.plot.tuning_heatmap(search, ax=ax)
    best = search.cv_results_["mean_test_score"].reshape(4, 3, 2).max(axis=2)
    assert len(ax.texts) == 12
    for artist in ax.texts:
        assert float(artist.get_text()) == pytest.approx(best[artist.get_position()], abs=6e-4)
    assert best[tuple(np.add(ax.patches[0].get_xy(), 0.5).astype(int))] == search.best_score_
    with pytest.raises(wm.InputError, match="It has: n_neighbors"):
        wm.plot.tuning_heatmap(search, x="C", ax=ax)


def test_an_automatic_search_has_a_heat_map_with_its_choice_outlined(ax):
    auto = wm.AutoRegressor("ridge", cv=2).fit(X, CODES * 1.5)
    wm.plot.tuning_heatmap(auto, ax=ax)
    place = round(ax.patches[0].get_x() + 0.5)
    label = ax.get_xticklabels()[place].get_text().replace(",", "")
    assert float(label) == pytest.approx(auto.best_params_["alpha"], rel=0.01)
    scores = {artist.get_position()[0]: float(artist.get_text()) for artist in ax.texts}
    assert scores[place] == max(scores.values()) < 0


def test_the_worst_mistake_is_the_planted_one_and_shows_its_picture(ax):
    y = X @ [1, 2]
    y[17] += 50
    images = np.arange(len(y))[:, None, None] * np.ones((4, 6))
    wm.plot.worst_mistakes(LinearRegression().fit(X, y), X, y, images=images, count=3, ax=ax)
    assert (ax.images[0].get_array() == 17).all()


def test_pictures_go_by_position_and_may_be_files_or_floats_up_to_255(ax, tmp_path):
    y, color = np.array([0, 9, 0, 0.0]), np.full((4, 6, 3), [200.0, 100, 50])
    Image.fromarray(color.astype(np.uint8)).save(path := tmp_path / "wrong.png")
    model = LinearRegression().fit(X[:4], 0 * y)
    for images in pd.Series(["", path, "", ""], [3, 2, 1, 0]), [color] * 4:
        wm.plot.worst_mistakes(model, X[:4], y, images=images, count=1, ax=ax)
        assert np.array_equal(ax.images[-1].get_array(), color)


@pytest.mark.parametrize("name", ["residuals", "residual_histogram", "predicted_vs_true"])
@pytest.mark.parametrize("truth", [[3.0], [1e12] * 9, np.linspace(0, 1, 200_000) ** 2])
def test_residual_plots_take_any_size_and_stay_small(ax, name, truth):
    getattr(wm.plot, name)(truth, np.roll(truth, 5000), ax=ax)
    ax.figure.savefig(file := io.BytesIO(), format="svg")
    assert file.tell() < 100_000


def test_a_residual_is_truth_minus_prediction(ax):
    points = wm.plot.residuals([1, 5], [2, 3], ax=ax).lines[0].get_xydata()
    assert points.tolist() == [[2, -1], [3, 2]]


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("confusion_matrix", ([1, 2], [1]), "1 values, but there are 2"),
        ("confusion_matrix", ([1, 2], ["1", "2"]), "text and others are numbers"),
        ("confusion_matrix", ([1, np.nan], [1, 1]), "missing"),
        ("roc_curve", ([0, 1, 2], [0.1, 0.2, 0.3]), "classes=model.classes_"),
        ("calibration_curve", ([0, 1], [-2, 3]), "between 0 and 1"),
        ("residuals", ([0, np.inf], [1, 1]), "NaN or infinity"),
        ("tuning_heatmap", (MODEL,), "fitted search"),
    ],
)
def test_bad_input_is_explained(ax, name, arguments, message):
    with pytest.raises(wm.InputError, match=message):
        getattr(wm.plot, name)(*arguments, ax=ax)


def test_without_matplotlib_the_error_names_the_extra():
    code = "import sys, widemargin as wm; sys.modules['matplotlib'] = None; wm.plot.roc_curve"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert '".[plot]"' in result.stderr


def test_learned_importance_is_sorted_and_named_by_the_steps(ax):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 3)), columns=["a", "b", "c"])
    model = make_pipeline(StandardScaler(), wm.MetricKernelRegressor(kernel="matern"))
    wm.plot.learned_importance(model.fit(rows, rows.b + 3 * rows.c), count=2, ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["c", "b"]
    assert [bar.get_width() for bar in ax.patches] == pytest.approx([0.75, 0.25], abs=0.05)
    with pytest.raises(wm.InputError, match="column_importance"):
        wm.plot.learned_importance(MODEL)


def test_with_a_rare_class_importance_is_the_auc_lost(ax):
    rows = np.random.default_rng(0).normal(size=(1000, 2))
    rare = rows[:, 1] > 1.6
    model = wm.LogisticRegression(C=1e-4).fit(rows, rare)
    wm.plot.column_importance(model, rows, rare, max_time=1e6, ax=ax)
    assert ax.get_xlabel() == "ROC AUC lost when shuffled"
    assert [bar.get_width() for bar in ax.patches] == pytest.approx([0.5, 0], abs=0.06)
