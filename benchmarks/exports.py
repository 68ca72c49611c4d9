"""How often ONNX Runtime gives our label, on real test rows as they are and far from the origin."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import widemargin as wm
from benchmarks.datasets import unpacked
from benchmarks.harness import Settings, print_table, timed
from widemargin.readers.dataset import read_dataset
from widemargin.readers.table import Texts

_SHIFTS = (0.0, 1e8)

Case = tuple[str, Any, Any, dict[str, np.ndarray]]


def _letter(data: Path, folder: Path, shift: float) -> Iterator[Case]:
    (X, y), (queries, _) = (
        wm.read_svmlight(unpacked(data / "libsvm" / name, folder))
        for name in ("letter.scale", "letter.scale.t")
    )
    X, queries = X.toarray() + shift, queries.toarray() + shift
    svm = wm.SVC(C=16, gamma=4)
    models = {"SVC": svm}
    if not shift:
        models["SVC, by probabilities"] = wm.CostSensitiveClassifier(
            wm.SVC(C=16, gamma=4, probability=True)
        )
        models["forest"] = wm.RandomForestClassifier(30, random_state=0)
    for title, model in models.items():
        yield title, model.fit(X, y), queries, {"X": queries}


def _adult(data: Path, folder: Path, shift: float) -> Iterator[Case]:
    (X, y), (queries, _) = (
        _columns(unpacked(data / "tables" / name, folder), shift)
        for name in ("adult.data", "adult.test")
    )
    models = {"SVC": wm.AutoClassifier("svm", kernel="rbf", C=1, gamma=0.1)}
    for title, model in models.items():
        yield title, model.fit(X, y), queries, {name: c[:, None] for name, c in queries.items()}


def _columns(path: Path, shift: float) -> tuple[dict[str, np.ndarray], np.ndarray]:
    table = read_dataset(path).X
    columns = {
        name: np.array([cell or "" for cell in column.tolist()], object)
        if isinstance(column, Texts)
        else column + shift
        for name, column in table.columns.items()
    }
    return columns, columns.pop(table.schema.target)


WORKLOADS = {"onnx-letter": _letter, "onnx-adult": _adult}


def run(names: list[str], settings: Settings) -> None:
    if not settings.takes_part("onnxruntime", "onnxruntime"):
        return
    with tempfile.TemporaryDirectory() as folder:
        rows = [
            [name, title, f"{shift:g}", *_compare(*case, Path(folder, "model.onnx"), settings)]
            for name in names
            for shift in _SHIFTS
            for title, *case in WORKLOADS[name](settings.data, Path(folder), shift)
        ]
    header = ["Workload", "Model", "Shift", "Same label", "File MB", "Ours s", "ONNX Runtime s"]
    print_table("Exported to ONNX", header, rows)


def _compare(model: Any, queries: Any, inputs: Any, path: Path, settings: Settings) -> list[str]:
    import onnxruntime

    wm.export(model, path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = settings.threads
    session = onnxruntime.InferenceSession(path, options)
    (ours, expected), (theirs, (labels,)) = (
        timed(lambda: model.predict(queries)),
        timed(lambda: session.run(["label"], inputs)),
    )
    same = f"{np.count_nonzero(labels == expected):,} of {len(expected):,}"
    return [same, f"{path.stat().st_size / 1e6:.1f}", f"{ours:.2g}", f"{theirs:.2g}"]
