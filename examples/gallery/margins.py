"""The hard margin, and two soft ones."""

import matplotlib.pyplot as plt
import numpy as np

import widemargin as wm

random = np.random.default_rng(1)
X = np.vstack([random.normal((x, 0), (0.6, 1.3), (25, 2)) for x in (-2, 2)])
X[0] = 0.9, -2.2  # one stray row
y = np.repeat(["A", "B"], 25)

models = {C: wm.SVC(kernel="linear", C=C).fit(X, y) for C in (np.inf, 0.5, 0.02)}

figure, axes = plt.subplots(1, 3, figsize=(10, 4.2), sharey=True, layout="constrained")
for ax, (C, model) in zip(axes, models.items(), strict=True):
    wm.plot.decision_regions(model, X, y, feature_names=["x₁", "x₂"], resolution=300, ax=ax)
    name = "Hard, C = ∞" if np.isinf(C) else f"Soft, C = {C}"
    ax.set_title(f"{name}\nmargin {model.margin_:.2f}, {len(model.support_)} support vectors")
    ax.set_aspect("equal")
    ax.label_outer()
    (legend := ax.get_legend()).remove()  # one for the whole figure
names = ["class A", "class B", "margin", "support vector"]
figure.legend(legend.legend_handles, names, loc="outside lower center", ncols=len(names))
plt.show()
