"""Six kernels on the same rows."""

import matplotlib.pyplot as plt
from sklearn.datasets import make_moons

import widemargin as wm

X, y = make_moons(2120, noise=0.2, random_state=0)
X += 2  # the intersection kernel needs x ≥ 0
train, test = slice(120), slice(120, None)

kernels = {
    "Linear()": wm.kernels.Linear(),
    "Polynomial(degree=3)": wm.kernels.Polynomial(degree=3),
    "Intersection()": wm.kernels.Intersection(),
    "Laplacian(gamma=1)": wm.kernels.Laplacian(gamma=1),
    "RBF(gamma=1)": wm.kernels.RBF(gamma=1),
    "RBF(gamma=50)": wm.kernels.RBF(gamma=50),
}
models = {name: wm.SVC(kernel=k, C=10).fit(X[train], y[train]) for name, k in kernels.items()}
accuracies = {name: model.score(X[test], y[test]) for name, model in models.items()}

figure, axes = plt.subplots(2, 3, figsize=(10, 6), layout="constrained")
for ax, (name, model) in zip(axes.flat, models.items(), strict=True):
    wm.plot.decision_regions(
        model, X[train], y[train], feature_names=["x₁", "x₂"], resolution=200, ax=ax
    )
    count = len(model.support_)
    ax.set_title(f"{name}\ntest {accuracies[name]:.0%}, {count} support vectors")
    ax.label_outer()
    (legend := ax.get_legend()).remove()  # one for the whole figure
names = ["class 0", "class 1", "margin", "support vector"]
figure.legend(legend.legend_handles, names, loc="outside lower center", ncols=len(names))
plt.show()
