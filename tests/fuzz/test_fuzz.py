import copy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import widemargin as wm
from tests.fuzz import libsvm, model, svmlight
from widemargin.runtime.limits import available_cores
from widemargin.storage.libsvm import text

pytest.importorskip("resource")

from tests.fuzz.runner import numbered_case, run_case

HERE = Path(__file__).parent
TARGETS = {"svmlight": svmlight, "model": model, "libsvm": libsvm}
# All the others are refused.
USABLE = {
    "a-pca-alone",
    "half-a-thread",
    "neighbours-beyond-any-float",
    "refit-switched-off",
    "index-with-many-zeros",
    "means-by-column",
    "orientations-in-a-byte",
    "union-without-jobs",
}


@pytest.mark.parametrize("file", sorted(HERE.glob("found/*/*/*")), ids=lambda f: f.parent.name)
def test_inputs_that_once_failed(file, tmp_path):
    accepted = run_case(TARGETS[file.parts[-3]], (file.name, file.read_bytes()), tmp_path)
    assert accepted == (file.parent.name in USABLE)


@pytest.mark.parametrize(("name", "count"), [("svmlight", 600), ("model", 60), ("libsvm", 200)])
def test_a_short_seeded_run(name, count, tmp_path):
    cases = (numbered_case(TARGETS[name], 0, number) for number in range(count))
    accepted = sum(run_case(TARGETS[name], case, tmp_path) for case in cases)
    assert 0.1 * count < accepted < 0.9 * count


_FAULTY = """
import itertools, os, pathlib, signal, sys, types
from tests.fuzz import runner

def check(path):
    fault = path.read_bytes()
    if fault == b"crash": os.kill(os.getpid(), signal.SIGSEGV)
    if fault == b"hang": sum(itertools.repeat(0))
    if fault == b"memory": bytes(4 << 30)
    if fault == b"index": [][0]
    if fault == b"last": raise KeyboardInterrupt
    return True

faults = [b"crash", b"hang", b"memory", b"index", b"index", b"", b"last"]
runner.CASE_SECONDS, runner.numbered_case = 0.1, lambda _, seed, number: ("case", faults[number])
target = types.SimpleNamespace(originals=list, check=check)
sys.exit(runner.fuzz(target, 60, 0, pathlib.Path(sys.argv[1])))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the caps need Linux")
def test_the_fuzzer_notices_each_kind_of_failure_and_goes_on(tmp_path):
    command = [sys.executable, "-c", _FAULTY, tmp_path]
    run = subprocess.run(command, cwd=HERE.parents[1], capture_output=True, text=True)
    assert run.returncode == 1
    assert "1 accepted, 5 failures of 4 kinds" in run.stdout
    kept = {file.parent.name.split("-")[0]: file.read_text() for file in tmp_path.glob("*/case")}
    causes = {"SIGSEGV": "crash", "hang": "hang", "MemoryError": "memory", "IndexError": "index"}
    assert kept == causes


def edited(tmp_path, fixture, **changes):
    """The fixture, with a function applied to the outermost value of each of these names."""
    content = (model.FIXTURES / "models" / f"v1-{fixture}.wm").read_bytes()
    manifest = copy.deepcopy(model.unpacked(content))
    for parent, key, name in list(model.places(manifest)):
        if name in changes:
            parent[key] = changes.pop(name)(parent[key])
    assert not changes
    (tmp_path / "model.wm").write_bytes(model.packed(manifest))
    return tmp_path / "model.wm"


@pytest.mark.parametrize(
    ("fixture", "changes", "cause"),
    [
        # The intersection kernel's table would be filled from before its start.
        ("kernel-ridge-classifier", {"rows": np.negative}, "Negative values"),
        ("svc-composite-kernel", {"vectors": np.negative}, "Negative values"),
        ("svc-fisher-kernel", {"n_features": lambda _: 3, "vectors": lambda v: v[:, 1:]}, "Fisher"),
        ("ridge", {"n_features": lambda _: None}, "no features"),
    ],
)
def test_arrays_that_agree_in_shape_must_also_suit_the_loops(tmp_path, fixture, changes, cause):
    with pytest.raises(wm.ModelFileError, match=cause):
        wm.load(edited(tmp_path, fixture, **changes))


def test_long_doubles_are_narrowed_for_the_compiled_loops(tmp_path):
    X = np.load(model.FIXTURES / "models" / "v1-svc.npz")["X"]
    expected = wm.load(edited(tmp_path, "svc")).decision_function(X)
    loaded = wm.load(edited(tmp_path, "svc", vectors=lambda v: v.astype(np.longdouble)))
    np.testing.assert_allclose(loaded.decision_function(X), expected)


def test_narrow_integers_do_not_wrap_round_in_sizes(tmp_path):
    narrow = {"scalar": ["uint8", 255]}
    loaded = wm.load(edited(tmp_path, "kernel-neighbors-regressor", n_neighbors=lambda _: narrow))
    assert loaded.n_neighbors + 1 == 256


def test_a_file_cannot_ask_for_more_processes_than_there_are_cores(tmp_path):
    union = wm.load(edited(tmp_path, "maps", n_jobs=lambda _: 10**6))[0]
    assert union.n_jobs == available_cores()


def test_a_text_model_is_refused_if_its_lines_would_fill_the_memory(tmp_path, monkeypatch):
    header = "solver_type L2R_L2LOSS_SVR\nnr_class 2\nnr_feature 9000\nbias -1\nw\n"
    (tmp_path / "model").write_text(header + "0\n" * 9000)
    assert wm.load(tmp_path / "model").min_features_ == 9000
    monkeypatch.setattr(text, "available_memory", lambda: 1 << 20)
    with pytest.raises(wm.ModelFileError, match="lines need"):
        wm.load(tmp_path / "model")
