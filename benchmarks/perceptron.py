"""The multilayer perceptron on Fashion-MNIST beside scikit-learn's, for equal numbers of epochs."""

import importlib
import warnings

from benchmarks import datasets
from benchmarks.harness import OURS, Contestant, Run, Settings, median, print_table, race, timed

MODULES = {OURS: "widemargin", "scikit-learn": "sklearn.neural_network"}
# Hidden layers and epochs. The short run ends before denormal numbers slow the peer down.
WORKLOADS = {"mlp": ((256,), 20), "mlp-short": ((256,), 2)}


def run(names: list[str], settings: Settings) -> None:
    rows = []
    for name in names:
        epochs = WORKLOADS[name][1]
        contestants = [
            Contestant(
                library, f"{name}-{settings.dtype}", fit_and_score, (library, name, settings)
            )
            for library, module in MODULES.items()
            if settings.takes_part(library, module.partition(".")[0])
        ]
        for contestant, runs in zip(contestants, race(contestants, settings), strict=True):
            times = [f"{median(runs, 'fit') / epochs:.3g}", f"{median(runs, 'predict'):.3g}"]
            quality = [f"{median(runs, 'loss'):.4f}", f"{median(runs, 'accuracy'):.2%}"]
            rows.append([str(epochs), contestant.library, *times, *quality])
    header = ["Epochs", "Library", "s per epoch", "Predict s", "Training loss", "Test accuracy"]
    print_table(f"Perceptron with 256 hidden units, {settings.dtype} input", header, rows)


def fit_and_score(library: str, name: str, settings: Settings) -> Run:
    warnings.simplefilter("ignore")  # the epochs are fixed, so both warn that they ran out
    data = datasets.load(settings.data, "fashion").converted("dense", settings.dtype)
    layers, epochs = WORKLOADS[name]
    model = importlib.import_module(MODULES[library]).MLPClassifier(
        layers, max_iter=epochs, random_state=0
    )
    model.fit(data.X[:400], data.y[:400])  # load compiled code and start threads
    fit, _ = timed(lambda: model.fit(data.X, data.y))
    predict, accuracy = timed(lambda: model.score(data.X_test, data.y_test), at_least=0.2)
    return {"fit": fit, "predict": predict, "accuracy": accuracy, "loss": model.loss_}
