"""The public data sets, read without widemargin so that its readers cannot flatter it."""

import contextlib
import gzip
import lzma
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.datasets import load_svmlight_file

DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


class Split(NamedTuple):
    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray

    def converted(self, form: str, dtype: str) -> "Split":
        """The same rows as "dense" arrays or "sparse" matrices of the given type."""

        def convert(X: Any) -> Any:
            if form == "sparse":
                X = sp.csr_matrix(X, dtype=dtype)
                X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
                return X
            return np.ascontiguousarray(X.toarray() if sp.issparse(X) else X, dtype=dtype)

        return Split(convert(self.X), self.y, convert(self.X_test), self.y_test)


class Files(NamedTuple):
    """Where a set lives: a test file, or else the number of rows that train."""

    train: str
    test: str | int
    features: int
    shuffle: bool = False


SVMLIGHT_SETS = {
    "a9a": Files("a9a", "a9a.t", 123),
    "w8a": Files("w8a", 40_000, 300, shuffle=True),
    "ijcnn1": Files("ijcnn1.restored", 35_000, 22),
    "cod-rna": Files("cod-rna.standardized", 50_000, 8, shuffle=True),
    "letter": Files("letter.scale", "letter.scale.t", 16),
    "satimage": Files("satimage.scale", "satimage.scale.t", 36),
    "usps": Files("usps", "usps.t", 256),
    "sector": Files("sector.scale", "sector.t.scale", 55_197),
}


def load(folder: Path, name: str) -> Split:
    """A data set in float32, which float64 runs widen: both then pose the same problem."""
    if name == "fashion":
        return Split(*_fashion_mnist(folder, "train"), *_fashion_mnist(folder, "t10k"))
    if name == "fashion-tops":  # T-shirts and pullovers against coats and shirts
        parts = (_fashion_mnist(folder, part) for part in ("train", "t10k"))
        tops = [(X[rows := np.isin(y, (0, 2, 4, 6))], y[rows] // 4) for X, y in parts]
        return Split(*tops[0], *tops[1])
    files = SVMLIGHT_SETS[name]
    X, y = _svmlight(folder, files.train, files.features)
    if isinstance(files.test, str):
        return Split(X, y, *_svmlight(folder, files.test, files.features))
    order = np.random.default_rng(0).permutation(len(y)) if files.shuffle else np.arange(len(y))
    train, test = order[: files.test], order[files.test :]
    return Split(X[train], y[train], X[test], y[test])


@contextlib.contextmanager
def image_set(folder: Path, name: str) -> Iterator[Path]:
    """The folder of a set of images, unpacked for the while if it is a tar file."""
    if (folder / "images" / name).is_dir():
        yield folder / "images" / name
        return
    with tempfile.TemporaryDirectory() as scratch:
        with tarfile.open(folder / "images" / f"{name}.tar") as archive:
            archive.extractall(scratch, filter="data")
        yield Path(scratch, name)


def _svmlight(folder: Path, name: str, features: int) -> tuple[Any, np.ndarray]:
    for path in (folder / "libsvm" / f"{name}.xz", folder / "libsvm" / name):
        if path.exists():
            with lzma.open(path) if path.suffix == ".xz" else path.open("rb") as file:
                return load_svmlight_file(
                    file, n_features=features, dtype=np.float32, zero_based=False
                )
    raise FileNotFoundError(f"{folder / 'libsvm'} holds neither {name} nor {name}.xz")


def _fashion_mnist(folder: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    home = folder / "fashion-mnist" if (folder / "fashion-mnist").exists() else DEBIAN_FASHION_MNIST
    with gzip.open(home / f"{part}-images-idx3-ubyte.gz") as file:
        pixels = np.frombuffer(file.read(), np.uint8, offset=16).reshape(-1, 784)
    with gzip.open(home / f"{part}-labels-idx1-ubyte.gz") as file:
        labels = np.frombuffer(file.read(), np.uint8, offset=8)
    return np.divide(pixels, 255, dtype=np.float32), labels.astype(np.int64)


def unpacked(path: Path, folder: Path) -> Path:
    """A plain copy, in `folder`, of a file that may be stored as .xz."""
    packed = path.with_name(f"{path.name}.xz")
    text = lzma.decompress(packed.read_bytes()) if packed.exists() else path.read_bytes()
    (folder / path.name).write_bytes(text)
    return folder / path.name
