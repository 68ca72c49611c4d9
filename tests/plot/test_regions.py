import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb
from matplotlib.contour import ContourSet
from sklearn.datasets import make_blobs
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from widemargin.plot.style import COLORS

X, Y = make_blobs(60, centers=[(0, 0), (5, 1), (2, 6)], cluster_std=0.7, random_state=0)


def contour(ax, level):
    sets = [c for c in ax.collections if isinstance(c, ContourSet) and c.levels[0] == level]
    return np.concatenate([path.vertices for each in sets for path in each.get_paths()])


def rings(ax):
    found = [c.get_offsets() for c in ax.collections if c.get_gid() == "support vectors"]
    return sorted(map(tuple, found[0].tolist())) if found else []


def test_the_lines_are_the_boundary_and_the_margin(ax):
    model = wm.SVC(gamma=0.1, C=10).fit(X, Y == 1)
    assert wm.plot.decision_regions(model, X, Y == 1, resolution=150, ax=ax) is ax
    assert np.abs(model.decision_function(contour(ax, 0))).max() < 0.01
    assert np.abs(model.decision_function(contour(ax, 1))) == pytest.approx(1, abs=0.01)
    assert rings(ax) == sorted(map(tuple, X[model.support_].tolist()))


@pytest.mark.parametrize("scheme", ["ovo", "ovr", "crammer_singer"])
def test_a_hard_margin_of_several_classes_touches_each_class(ax, scheme):
    model = wm.SVC(kernel="linear", C=1e3, multi_class=scheme).fit(X, Y)
    wm.plot.decision_regions(model, X, Y, resolution=200, ax=ax)
    distances = np.linalg.norm(X[:, None] - contour(ax, 1), axis=2).min(axis=1)
    assert distances[model.support_[np.abs(model.dual_coef_).max(axis=0) > 1e-9]].max() < 0.05
    assert np.median(distances) > 0.3


def test_regions_take_their_class_s_colour_through_a_pipeline_on_a_frame(ax):
    frame = pd.DataFrame(X * [100, 1], columns=["mass", "length"])
    model = make_pipeline(StandardScaler(), wm.SVC()).fit(frame, Y)
    wm.plot.decision_regions(model, frame, Y, resolution=50, ax=ax)
    left, right, bottom, top = ax.images[0].get_extent()
    cells = np.rint(49 * (frame.to_numpy() - [left, bottom]) / [right - left, top - bottom])
    tints = ax.images[0].get_array()[cells[:, 1].astype(int), cells[:, 0].astype(int), :3]
    assert np.allclose(tints, [to_rgb(COLORS[label]) for label in Y])
    assert rings(ax) == sorted(map(tuple, frame.to_numpy()[model[-1].support_].tolist()))
    assert ax.get_xlabel() == "mass"


def test_other_rows_are_never_ringed_as_a_pipeline_s_support_vectors(ax):
    model = make_pipeline(StandardScaler(), wm.SVC()).fit(X, Y)
    wm.plot.decision_regions(model, X[::-1], Y[::-1], resolution=20, ax=ax)
    assert rings(ax) == []


def test_a_histogram_kernel_is_never_asked_about_negative_values(ax):
    counts = X - X.min(axis=0)
    model = wm.SVC(kernel="hellinger").fit(counts, Y)
    assert wm.plot.decision_regions(model, counts, resolution=20, ax=ax).get_xlim()[0] == 0


def test_an_action_gets_a_region_beside_numbered_classes(ax):
    costs = {0: {1: 1, "ask": 0.1}, 1: {0: 1, "ask": 0.1}}
    model = wm.CostSensitiveClassifier(GaussianNB(), costs).fit(X, Y % 2)
    wm.plot.decision_regions(model, X, Y % 2, resolution=30, ax=ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["0", "1", "ask"]
    assert len(np.unique(ax.images[0].get_array().reshape(-1, 4), axis=0)) == 3


def test_more_than_two_columns_are_refused(ax):
    wide = np.hstack([X, X])
    with pytest.raises(wm.InputError, match="two columns"):
        wm.plot.decision_regions(wm.SVC().fit(wide, Y), wide, Y, ax=ax)
