"""The Gaussian SVM on a GPU, beside the same machine's CPU and the GPU's matrix-product rate."""

import numpy as np

from benchmarks import datasets
from benchmarks.harness import Contestant, Run, Settings, median, print_table, race, timed
from benchmarks.landmarks import shifted

WORKLOADS = {"gpu-fashion": 60_000, "gpu-fashion-500k": 500_000}
_PRODUCT_SIZE = 8192
_WARM_ROWS = 6000
_LIBRARIES = {"cupy": "CuPyDevice", "torch": "TorchDevice"}


def run(names: list[str], settings: Settings) -> None:
    from widemargin.runtime import devices

    rates = {}
    for library in (name for name in _LIBRARIES if name not in settings.skip):
        try:
            device = getattr(devices, _LIBRARIES[library])(None)
        except devices.NoDeviceError as error:
            print(f"\nThe GPU workloads leave out {library}: {error}.")
            continue
        found = (product_rate(device, dtype) / 1e12 for dtype in ("float32", "float64"))
        rates[library] = [device.title, *(f"{rate:.3g}" for rate in found)]
    if not rates:
        return
    print_table("Matrix products, TFLOP/s", ["GPU", "float32", "float64"], rates.values())
    rows = [row for name in names for row in _race_libraries(name, [*rates, "cpu"], settings)]
    header = ["Rows", "On", "Fit s", "Predict s", "Accuracy", "Vectors", "Dual objective", "Gap"]
    print_table("Gaussian SVM on Fashion-MNIST, C = 10", header, rows)


def product_rate(device, dtype: str) -> float:
    """Operations a second. Fetching one value waits for the product."""
    values = np.random.default_rng(0).random((_PRODUCT_SIZE, _PRODUCT_SIZE)).astype(dtype)
    with device.working():
        square = device.upload(values)
        for at_least in (0.0, 1.0):  # the first loads the library
            seconds, _ = timed(lambda: device.download((square @ square)[0, :1]), at_least)
    return 2 * _PRODUCT_SIZE**3 / seconds


def fit_and_predict(library: str, rows: int, settings: Settings) -> Run:
    """The times run from arrays on the host to results on the host."""
    from widemargin import SVC
    from widemargin.runtime import devices

    if library != "cpu":
        devices.LIBRARIES = (getattr(devices, _LIBRARIES[library]),)
    X, y, X_test, y_test = datasets.load(settings.data, "fashion")
    if rows > len(X):
        X, y = shifted(np.rint(255 * X).astype(np.uint8), y, rows)
        X = np.divide(X, 255, dtype=np.float32)
    X, y, X_test = X[:rows].astype(settings.dtype), y[:rows], X_test.astype(settings.dtype)
    model = SVC(C=10, device="cpu" if library == "cpu" else "cuda", n_jobs=settings.threads)
    model.fit(X[:_WARM_ROWS], y[:_WARM_ROWS]).predict(X_test[:100])  # loads compiled code
    fit, _ = timed(lambda: model.fit(X, y))
    predict, predictions = timed(lambda: model.predict(X_test))
    return {
        "fit": fit,
        "predict": predict,
        "accuracy": float(np.mean(predictions == y_test)),
        "vectors": len(model.support_),
        "certificate": model.certificate_,
    }


def _race_libraries(name: str, libraries: list[str], settings: Settings) -> list[list[str]]:
    contestants = [
        Contestant(library, name, fit_and_predict, (library, WORKLOADS[name], settings))
        for library in libraries
        if library not in settings.skip
    ]
    return [
        [
            f"{WORKLOADS[name]:,}",
            contestant.library,
            *(f"{median(runs, step):.3g}" for step in ("fit", "predict")),
            f"{runs[0]['accuracy']:.2%}",
            f"{runs[0]['vectors']:,}",
            f"{runs[0]['certificate'].dual:.2f}",
            f"{runs[0]['certificate'].gap:.1e}",
        ]
        for contestant, runs in zip(contestants, race(contestants, settings), strict=True)
    ]
