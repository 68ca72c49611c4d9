"""EM per step beside scikit-learn's; the Bayes classifier on new skin colours; segmentation."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image
from sklearn.mixture import GaussianMixture

from benchmarks.datasets import Split
from benchmarks.harness import OURS, Contestant, Run, Settings, median, print_table, race, timed

PEER = "scikit-learn"
WORKLOADS = ("em", "skin", "segment")
ROWS, FEATURES, COMPONENTS, STEPS = 100_000, 64, 64, 4
DENSITIES = ("histogram", "mixture", "kde", "gaussian")


def run(names: list[str], settings: Settings) -> None:
    if "em" in names:
        libraries = [name for name in (OURS, PEER) if name not in settings.skip]
        key = f"em-{settings.dtype}"
        entries = [Contestant(one, key, em_steps, (one, settings)) for one in libraries]
        rows = [
            [library, f"{1e3 * median(runs, 'step'):.0f}", f"{median(runs, 'likelihood'):.4f}"]
            for library, runs in zip(libraries, race(entries, settings), strict=True)
        ]
        title = f"EM, {ROWS:,} x {FEATURES} {settings.dtype}, {COMPONENTS} diagonal components"
        print_table(title, ["Library", "ms per step", "Log likelihood"], rows)
    if "skin" in names:
        entries = [Contestant(OURS, f"skin-{one}", classify, (one, settings)) for one in DENSITIES]
        rows = [
            [
                density,
                runs[0]["choice"],
                f"{median(runs, 'accuracy'):.2%}",
                f"{median(runs, 'fit'):.2f}",
                f"{median(runs, 'first') / 1e6:.3g}",
                f"{median(runs, 'later') / 1e6:.3g}",
            ]
            for density, runs in zip(DENSITIES, race(entries, settings), strict=True)
        ]
        header = ["Density", "Chosen", "Accuracy", "fit s", "Million pixels/s, first call", "Later"]
        print_table("Skin pixels, split by distinct colour", header, rows)
    if "segment" in names:
        (runs,) = race([Contestant(OURS, "segment", segment, (settings,))], settings)
        row = [f"{1e3 * median(runs, step):.3g}" for step in ("fit", "mask", "labels", "priors")]
        header = ["fit ms", "segment ms", "predict ms", "New priors ms", "Accuracy"]
        title = "PixelClassifier, fitted on skin pixels, on a 640 x 480 photograph"
        print_table(title, header, [[*row, f"{median(runs, 'accuracy'):.2%}"]])


def em_steps(library: str, settings: Settings) -> Run:
    """Both take the same steps from the same start. A fit of one step is subtracted as set-up."""
    from widemargin.solvers.mixture.em import fit_mixture
    from widemargin.solvers.mixture.model import Mixture

    random = np.random.default_rng(0)
    X = random.normal(size=(200, FEATURES))[random.integers(200, size=ROWS)] / 2
    X = (X + random.normal(size=X.shape)).astype(settings.dtype)
    weights, means = np.full(COMPONENTS, 1 / COMPONENTS), X[:COMPONENTS]

    def fit(steps: int) -> Any:
        if library == OURS:
            return fit_mixture(
                X, Mixture(weights, means, np.ones(means.shape)), extra_variance=1e-6,
                dtype=X.dtype, tol=0, max_iter=steps, threads=settings.threads,
            ).log_likelihoods[-1]  # fmt: skip
        peer = GaussianMixture(
            COMPONENTS, covariance_type="diag", tol=0, max_iter=steps,
            init_params="random_from_data", weights_init=weights, means_init=means,
            precisions_init=np.ones_like(means),
        )  # fmt: skip
        with warnings.catch_warnings(action="ignore"):
            return peer.fit(X).lower_bound_

    fit(1)
    (one, _), (more, likelihood) = timed(lambda: fit(1)), timed(lambda: fit(1 + STEPS))
    return {"step": (more - one) / STEPS, "likelihood": float(likelihood)}


def classify(density: str, settings: Settings) -> Run:
    import widemargin as wm

    X, y, X_test, y_test = skin(settings.data)
    wm.BayesClassifier(density).fit(X[::300], y[::300]).predict(X[:5000])  # loads compiled code
    seconds, model = timed(lambda: wm.BayesClassifier(density).fit(X, y))
    pixels = X_test[::10] if density == "kde" else np.tile(X_test, (20, 1))
    first, later = (len(pixels) / timed(lambda: model.predict(pixels))[0] for _ in range(2))
    attribute = {"histogram": "bins_", "mixture": "n_components_", "kde": "bandwidth_"}
    name = attribute.get(density, "shrinkage_")
    choice = f"{name[:-1]} {', '.join(f'{x:.2g}' for x in np.ravel(getattr(model, name)))}"
    accuracy = model.score(X_test, y_test)
    return {"fit": seconds, "first": first, "later": later, "accuracy": accuracy, "choice": choice}


def segment(settings: Settings) -> Run:
    import widemargin as wm

    X, y, X_test, y_test = skin(settings.data)
    frame = np.asarray(Image.fromarray(load_sample_image("china.jpg")).resize((640, 480)))
    wm.vision.PixelClassifier().fit(X[::300], y[::300]).segment(frame)
    seconds, model = timed(lambda: wm.vision.PixelClassifier().fit(X, y))
    return {
        "fit": seconds,
        "accuracy": model.score(X_test, y_test),
        "mask": timed(lambda: model.segment(frame), at_least=0.1)[0],
        "labels": timed(lambda: model.predict(frame), at_least=0.1)[0],
        "priors": timed(lambda: model.set_params(priors="uniform").segment(frame))[0],
    }


def skin(folder: Path, seed: int = 0) -> Split:
    """A quarter of the distinct colours, with all their rows, is for testing."""
    table = np.loadtxt(next((folder / "tables").glob("Skin_NonSkin.txt*")), np.uint8)
    X, y = np.ascontiguousarray(table[:, 2::-1]), table[:, 3]
    colours = np.unique(X @ [1 << 16, 1 << 8, 1], return_inverse=True)[1]
    tests = (np.random.default_rng(seed).random(colours.max() + 1) < 0.25)[colours]
    return Split(X[~tests], y[~tests], X[tests], y[tests])
