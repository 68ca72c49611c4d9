"""Asking for a device: refusals, searches, saved models and the command line."""

import pickle
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from typer.testing import CliRunner

import widemargin as wm
from tests.device.problems import blobs, scores
from tests.device.stand_ins import StrictDevice, install
from widemargin.runtime import devices

X, y, target, queries = blobs(120)


@pytest.mark.parametrize("model", [wm.SVC, wm.NuSVR, wm.OneClassSVM, wm.KernelRidge])
def test_without_a_gpu_the_error_says_what_was_tried(monkeypatch, model):
    torch = SimpleNamespace(cuda=SimpleNamespace(is_available=lambda: False))
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setitem(sys.modules, "torch", torch)
    message = "'cuda' is not available: CuPy is not installed, and PyTorch finds no GPU"
    with pytest.raises(wm.InputError, match=message):
        model(device="cuda").fit(X, y)
    with pytest.raises(wm.InputError, match=message):
        model().fit(X, y).set_params(device="cuda").predict(X)
    torch.cuda = SimpleNamespace(is_available=lambda: True, device_count=lambda: 2)
    with pytest.raises(wm.InputError, match="PyTorch finds only 2"):
        model(device="cuda:2").fit(X, y)


def test_a_library_that_cannot_compute_gives_way_to_the_next(monkeypatch):
    def upload(values):
        raise RuntimeError("libcublas.so.12 is missing\nand more")

    broken, working = StrictDevice("device1"), StrictDevice("device1")
    broken.upload = upload
    monkeypatch.setattr(devices, "LIBRARIES", (lambda _: broken, lambda _: working))
    assert devices.open_device("cuda") is working
    install(monkeypatch, broken)
    with pytest.raises(wm.InputError, match=r"cannot compute \(libcublas.so.12 is missing\)"):
        devices.open_device("cuda")


@pytest.mark.parametrize("name", ["gpu", "CUDA", "cuda:", "cuda:-1", "cpu:0", None, 0])
def test_an_unknown_name_is_refused(name):
    with pytest.raises(wm.InputError, match="device must be 'cpu', 'cuda', or 'cuda:N'"):
        wm.SVC(device=name).fit(X, y)


@pytest.mark.parametrize(
    ("model", "named"),
    [
        (wm.SVC(kernel="laplacian"), "Laplacian"),
        (wm.SVC(kernel="precomputed"), "Precomputed"),
        (wm.SVR(kernel=wm.kernels.RBF() + wm.kernels.Linear()), "Sum"),
        (wm.SVC(C=np.inf), "C=inf"),
        (wm.SVC(multi_class="crammer_singer"), "crammer_singer"),
        (wm.SVC(n_landmarks=20), "n_landmarks"),
        (wm.KernelRidge(n_landmarks=20), "n_landmarks"),
        (wm.KernelRidge(0), "alpha=0"),
        (wm.KernelRidge(kernel="sigmoid"), "Sigmoid"),
        (wm.AutoClassifier("forest"), "forest"),
        (wm.AutoClassifier(kernel="laplacian"), "Laplacian"),
    ],
)
def test_what_the_device_lacks_is_refused_by_name(stand_in, model, named):
    with pytest.raises(wm.InputError, match=f"{named}.* does not run on a GPU"):
        model.set_params(device="cuda").fit(X, y)


def test_products_in_lower_precision_are_refused(stand_in, monkeypatch):
    download = stand_in.download
    monkeypatch.setattr(stand_in, "download", lambda a: download(a).astype(np.float16))
    with pytest.raises(wm.InputError, match="TF32"):
        devices.open_device("cuda")


def test_too_little_memory_is_a_clear_error(monkeypatch):
    device = install(monkeypatch, StrictDevice("device1", memory=1000))
    with pytest.raises(wm.InputError, match="120 rows of 6 features take"):
        wm.SVC(device="cuda").fit(X, y)

    def exhausted(shape, dtype):
        raise MemoryError

    device.memory, device.empty = 1 << 30, exhausted
    with pytest.raises(wm.InputError, match="ran out of memory"):
        wm.SVC(device="cuda").fit(X, y)


@pytest.mark.parametrize("kind", [wm.SVC, wm.KernelRidge])
def test_a_model_goes_on_where_there_is_no_gpu(device, monkeypatch, tmp_path, kind):
    model = kind(kernel="rbf", device="cuda").fit(X, y)
    expected = scores(model, queries)
    wm.save(model, tmp_path / "model.wm")
    pickled = pickle.dumps(model)
    install(monkeypatch, None)
    assert not any(name in pickled for name in (b"array_api", b"cupy", b"torch"))
    for copy in (pickle.loads(pickled), wm.load(tmp_path / "model.wm")):
        with pytest.warns(UserWarning, match="predicts on the CPU"):
            np.testing.assert_allclose(scores(copy, queries), expected, atol=1e-9)


def test_a_grid_search_fits_each_candidate_on_its_device(stand_in):
    grid = {"C": [0.5, 2], "device": ["cpu", "cuda"]}
    results = wm.GridSearchCV(wm.SVC(), grid, cv=3, refit=False).fit(X, y).cv_results_
    on_cpu, on_device = results["mean_test_score"].reshape(2, 2).T
    np.testing.assert_allclose(on_device, on_cpu)
    assert stand_in.shapes("up").count((80, 6)) >= 6


def test_an_auto_model_makes_its_last_fit_on_the_device(stand_in, monkeypatch):
    model = wm.AutoClassifier(C=1.0, gamma=0.2, device="cuda").fit(X, y)
    assert (120, 6) in stand_in.shapes("up")
    assert "cuda" in model.summary_
    install(monkeypatch, None)
    assert model.score(X, y) > 0.8


def test_train_and_predict_take_a_device(stand_in, monkeypatch, tmp_path):
    from widemargin.cli.main import app

    def run(*words):
        stand_in.transfers.clear()
        return CliRunner().invoke(app, words, catch_exceptions=False).stdout

    monkeypatch.chdir(tmp_path)
    np.savez("data.npz", X=X, y=y)
    run("train", "data.npz", "-C", "1", "--gamma", "0.2", "--device", "cuda")
    assert (120, 6) in stand_in.shapes("up")
    run("predict", "model.wm", "data.npz", "-o", "cpu.csv")
    assert not stand_in.transfers
    run("predict", "model.wm", "data.npz", "-o", "gpu.csv", "--device", "cuda:0")
    assert (120, 6) in stand_in.shapes("up")
    assert (tmp_path / "gpu.csv").read_text() == (tmp_path / "cpu.csv").read_text()
    install(monkeypatch, None)
    for words in (("train", "data.npz"), ("predict", "model.wm", "data.npz")):
        with pytest.raises(wm.InputError, match="not available"):
            run(*words, "--device", "cuda")
