"""A short check that the product gives right answers here: `python tools/smoke.py [--full]`.

It compiles little, since an emulator is slow at that. `--full` adds a default `train` with a
report, and pipes, each in a process of its own.
"""

import contextlib
import csv
import os
import platform
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model, svm
from sklearn.metrics.pairwise import rbf_kernel

import widemargin as wm
from widemargin.cli.main import main

PENGUINS = str(Path(__file__).resolve().parents[1] / "examples/penguins.csv")
COMMAND = [sys.executable, "-m", "widemargin"]

X = np.random.default_rng(0).normal(size=(200, 5))
y = X[:, 0] + X[:, 1] ** 2 + np.random.default_rng(1).normal(0, 0.5, len(X)) > 1


def kernel_svm() -> None:
    """The certificate encloses LIBSVM's optimum, and the saved model predicts the same."""
    ours, peer = wm.SVC(gamma=0.2).fit(X, y), svm.SVC(gamma=0.2, tol=1e-8).fit(X, y)
    coef = peer.dual_coef_[0]
    optimum = np.abs(coef).sum() - coef @ rbf_kernel(peer.support_vectors_, gamma=0.2) @ coef / 2
    proof = ours.certificate_
    assert proof.converged, proof
    assert proof.dual - 1e-4 <= optimum <= proof.primal + 1e-4, (proof, optimum)
    assert_allclose([proof.dual, proof.primal], optimum, rtol=1e-3)
    assert_allclose(ours.decision_function(X), peer.decision_function(X), atol=0.01)
    wm.save(ours, "svc.wm")
    assert_array_equal(wm.load("svc.wm").decision_function(X), ours.decision_function(X))


def logistic_regression() -> None:
    ours = wm.LogisticRegression(tol=1e-8).fit(X, y)
    assert_allclose(
        ours.coef_, linear_model.LogisticRegression(tol=1e-8).fit(X, y).coef_, atol=1e-3
    )


def named_model() -> None:
    _command("train", PENGUINS, "--target", "species", "--model", "logistic", "-C", "1")
    _command("predict", "model.wm", PENGUINS, "--keep", "species", "-o", "pingüinos.csv")
    _check_predictions(Path("pingüinos.csv").read_bytes())


def default_training() -> None:
    words = ["train", PENGUINS, "--target", "species", "--report", "report.html"]
    subprocess.run([*COMMAND, *words], check=True)
    assert "Chinstrap" in Path("report.html").read_text("utf-8")


def pipes() -> None:
    """Parquet, which is read by seeking, comes through a pipe. Then the reader leaves early."""
    import polars as pl

    pl.read_csv(PENGUINS, null_values="NA").write_parquet("penguins.parquet")
    words, table = [*COMMAND, "predict", "model.wm"], Path("penguins.parquet").read_bytes()
    _check_predictions(subprocess.check_output([*words, "-", "--keep", "species"], input=table))
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        done = subprocess.run([*words, PENGUINS], stdout=pipe, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (0, b""), done


QUICK = (kernel_svm, logistic_regression, named_model)
FULL = (*QUICK, default_training, pipes)


def _command(*words: str) -> None:
    try:
        main(words)
    except SystemExit as exit:
        if exit.code:
            raise


def _check_predictions(content: bytes) -> None:
    rows = list(csv.DictReader(content.decode().splitlines()))
    assert len(rows) == 344
    assert sum(row["prediction"] == row["species"] for row in rows) >= 335


if __name__ == "__main__":
    from llvmlite.binding import get_host_cpu_name

    warnings.simplefilter("error", RuntimeWarning)
    print(sys.platform, platform.machine(), get_host_cpu_name(), sys.version, flush=True)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for check in FULL if "--full" in sys.argv else QUICK:
            started = time.monotonic()
            check()
            print(f"passed: {check.__name__}, in {time.monotonic() - started:.0f} s", flush=True)
