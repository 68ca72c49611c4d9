import itertools

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from sklearn.datasets import load_iris

import widemargin as wm

X, CODES = load_iris(return_X_y=True)
NAMES = ["a", "long" * 50, r"$\frac{$ and $5", "width"]


@pytest.mark.parametrize("kind", [wm.DecisionTreeClassifier, wm.DecisionTreeRegressor])
def test_each_node_has_a_box_of_its_own_and_names_stay_text(kind):
    model = kind().fit(X, CODES)
    canvas = FigureCanvasAgg(Figure(figsize=(7, 5)))
    ax = wm.plot.tree(model, feature_names=NAMES, max_depth=None, ax=canvas.figure.subplots())
    canvas.draw()
    boxes = [artist for artist in ax.texts if artist.get_bbox_patch()]
    assert len(boxes) == model.tree_.node_count
    assert boxes[-1].get_text().startswith(r"$\frac{$ and $5 <= 2.45")
    frames = [box.get_bbox_patch().get_window_extent() for box in boxes]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(frames, 2))


def test_a_box_lists_a_few_levels_of_a_category():
    levels = np.arange(20)[:, None]
    model = wm.DecisionTreeClassifier(categorical_features=[0]).fit(levels, levels[:, 0] % 2)
    ax = wm.plot.tree(model, ax=Figure().subplots())
    assert ax.texts[-1].get_text().startswith("x[0] in {0, 2, 4, 7 more}")


def test_what_cannot_be_drawn_is_refused_with_the_remedy():
    with pytest.raises(wm.InputError, match="one of its estimators_"):
        wm.plot.tree(wm.RandomForestClassifier(2).fit(X, CODES))
    large = wm.DecisionTreeRegressor().fit(X, np.arange(150))
    with pytest.raises(wm.InputError, match="Lower max_depth"):
        wm.plot.tree(large, max_depth=None)
    with pytest.raises(wm.InputError, match="4 features"):
        wm.plot.tree(large, feature_names=["a"])
