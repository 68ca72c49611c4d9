"""The kernel SVM's other costs: histogram kernels, and memory under a small cache."""

import numpy as np

from benchmarks import datasets, kernel_svm
from benchmarks.harness import OURS, Contestant, Run, Settings, median, print_table, race, timed


def chi2_gram(library: str, settings: Settings) -> Run:
    pixels = datasets.load(settings.data, "fashion").X[:3000].astype(settings.dtype)
    histograms = pixels / pixels.sum(axis=1, keepdims=True)
    if library == OURS:
        from widemargin.kernels import ExpChi2

        kernel = ExpChi2(gamma=1.0)
    else:
        from sklearn.metrics.pairwise import chi2_kernel as kernel
    kernel(histograms[:100])
    seconds, gram = timed(lambda: kernel(histograms), at_least=1.0)
    return {"seconds": seconds, "sample": gram[::7, ::7]}


def _chi2(settings: Settings) -> None:
    libraries = [OURS, *([] if kernel_svm.LIBSVM in settings.skip else [kernel_svm.LIBSVM])]
    key = f"chi2-{settings.dtype}"
    runs = race(
        [Contestant(name, key, chi2_gram, (name, settings)) for name in libraries], settings
    )
    rows = [
        [
            library,
            f"{median(own, 'seconds'):.3g}",
            f"{median(own, 'seconds') / median(runs[0], 'seconds'):.1f}",
            f"{np.abs(own[0]['sample'] - runs[0][0]['sample']).max():.0e}",
        ]
        for library, own in zip(libraries, runs, strict=True)
    ]
    title = f"Exponential chi-squared Gram matrix of 3,000 x 784 {settings.dtype} histograms"
    print_table(title, ["Library", "Seconds", "Over ours", "Largest difference"], rows)


def _small_cache(settings: Settings) -> None:
    problem = kernel_svm.WORKLOADS["fashion"]._replace(cache_size=500)
    arguments = (OURS, problem, "dense", settings)
    [runs] = race(
        [Contestant(OURS, "small-cache", kernel_svm.fit_and_predict, arguments)], settings
    )
    row = [f"{median(runs, 'fit'):.3g}", f"{max(run['peak_mb'] for run in runs):.0f}"]
    title = f"Fashion-MNIST, {settings.dtype}, cache_size=500"
    print_table(title, ["Fit s", "Peak MB of the process"], [row])


WORKLOADS = {"chi2": _chi2, "small-cache": _small_cache}


def run(names: list[str], settings: Settings) -> None:
    for name in names:
        WORKLOADS[name](settings)
