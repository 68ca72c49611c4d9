"""Three ways from two classes to many, where one class lies between the others."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_blobs

import widemargin as wm

X, y = make_blobs(120, centers=[(-3, -1), (0, 0), (3, 1)], cluster_std=0.75, random_state=0)
y = np.array(["A", "B", "C"])[y]

titles = {"ovr": "One-vs-rest", "ovo": "One-vs-one", "crammer_singer": "Crammer-Singer"}
models = {way: wm.SVC(kernel="linear", multi_class=way).fit(X, y) for way in titles}

figure, axes = plt.subplots(1, 3, figsize=(10, 3.9), sharey=True, layout="constrained")
for ax, (way, model) in zip(axes, models.items(), strict=True):
    wm.plot.decision_regions(model, X, y, feature_names=["x₁", "x₂"], resolution=300, ax=ax)
    score, count = model.score(X, y), len(model.support_)
    ax.set_title(f"{titles[way]}\n{score:.0%} right, {count} support vectors")
    ax.label_outer()
    (legend := ax.get_legend()).remove()  # one for the whole figure
names = ["class A", "class B", "class C", "margin", "support vector"]
figure.legend(legend.legend_handles, names, loc="outside lower center", ncols=len(names))
plt.show()
