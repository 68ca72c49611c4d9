"""A straight line in polar coordinates is a curve around the origin in the plane."""

import matplotlib.pyplot as plt
from sklearn.datasets import make_circles
from sklearn.pipeline import make_pipeline

import widemargin as wm

X, ring = make_circles(120, noise=0.07, factor=0.4, random_state=0)
y = [["outer", "inner"][each] for each in ring]

plain = wm.LogisticRegression().fit(X, y)
mapped = make_pipeline(wm.maps.PolarMap(), wm.SVC(kernel="linear", C=100)).fit(X, y)

figure, axes = plt.subplots(1, 3, figsize=(10, 3.9), layout="constrained")
panels = [
    ("A line in the plane", plain, X, ["x₁", "x₂"]),
    ("A line after PolarMap", mapped[-1], mapped[0].transform(X), ["radius", "angle"]),
    ("The same, in the plane", mapped, X, ["x₁", "x₂"]),
]
for ax, (title, model, rows, names) in zip(axes, panels, strict=True):
    wm.plot.decision_regions(model, rows, y, feature_names=names, resolution=200, ax=ax)
    ax.set_title(f"{title}: {model.score(rows, y):.0%} right")
    ax.set_box_aspect(1)
    (legend := ax.get_legend()).remove()  # one for the whole figure
names = ["inner", "outer", "margin", "support vector"]
figure.legend(legend.legend_handles, names, loc="outside lower center", ncols=len(names))
plt.show()
