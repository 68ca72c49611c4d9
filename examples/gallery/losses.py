"""Four losses, and the boundary that each draws when some rows are very easy."""

import matplotlib.pyplot as plt
import numpy as np

import widemargin as wm

random = np.random.default_rng(0)
clusters = [((-1.3, 1.3), 50), ((1.3, -1.3), 50), ((9, -3), 30)]
X = np.vstack([random.normal(centre, 0.6, (count, 2)) for centre, count in clusters])
y = np.repeat([-1, 1], [50, 80])

z = np.linspace(-2, 3, 501)
losses = {
    "hinge": (np.maximum(0, 1 - z), wm.LinearSVC(loss="hinge")),
    "squared hinge": (np.maximum(0, 1 - z) ** 2, wm.LinearSVC()),
    "logistic": (np.logaddexp(0, -z), wm.LogisticRegression()),
    "squared": ((1 - z) ** 2, wm.RidgeClassifier()),
}
models = {name: model.fit(X, y) for name, (_, model) in losses.items()}

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.7), layout="constrained")
left.fill_between([-2, 0], 1, color="0.88", label="0/1: a mistake")
right.scatter(*X[y < 0].T, s=14, color="0.3", label="y = -1")
right.scatter(*X[y > 0].T, s=16, color="0.65", marker="^", label="y = +1")
ends = np.array([-5, 4])
for (name, (loss, model)), dashes in zip(losses.items(), ["-", "--", "-.", ":"], strict=True):
    left.plot(z, loss, dashes, linewidth=2, label=name)
    (w1, w2), b = model.coef_.ravel(), model.intercept_[0]
    right.plot(-(w2 * ends + b) / w1, ends, dashes, linewidth=2)
left.set(title="The losses", xlabel="y f(x)", ylabel="loss", xlim=(-2, 3), ylim=(-0.05, 4))
right.set(title="Their boundaries", xlabel="x₁", ylabel="x₂", xlim=(-5, 11), ylim=ends)
left.legend()
right.legend()
plt.show()
