"""The L1 penalty finds the 4 features that matter among 60."""

import matplotlib.pyplot as plt
import numpy as np

import widemargin as wm

random = np.random.default_rng(0)
X = random.normal(size=(2150, 60))
y = X[:, :4] @ [2, -2, 1.5, -1] + 0.5 * random.normal(size=len(X)) > 0
train, test = slice(150), slice(150, None)

Cs = np.geomspace(0.002, 1, 20)
weights, accuracies = {}, {}
for penalty in ("l2", "l1"):
    models = [wm.LinearSVC(penalty=penalty, C=C).fit(X[train], y[train]) for C in Cs]
    weights[penalty] = np.array([model.coef_[0] for model in models])
    accuracies[penalty] = [model.score(X[test], y[test]) for model in models]

figure, (*paths, scores) = plt.subplots(1, 3, figsize=(10, 3.4), layout="constrained")
for ax, penalty, look in zip(paths, weights, ["C1--", "C0-"], strict=True):
    noise = ax.semilogx(Cs, weights[penalty][:, 4:], color="0.7", linewidth=0.7)
    signal = ax.semilogx(Cs, weights[penalty][:, :4], look, linewidth=2)
    ax.set(title=f"Weights under {penalty.upper()}", xlabel="C", ylabel="weight", ylim=(-1.5, 1.5))
    ax.legend([signal[0], noise[0]], ["4 that matter", "56 of noise"], loc="upper left")
    scores.semilogx(Cs, accuracies[penalty], look, linewidth=2, label=penalty.upper())
scores.set(title="Accuracy on new rows", xlabel="C", ylabel="accuracy")
scores.legend()
plt.show()
