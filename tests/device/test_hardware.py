"""What only a real GPU can show. Without one, these are skipped."""

import os
import subprocess
import sys

import numpy as np
import pytest

import widemargin as wm
from tests.device.problems import blobs

pytestmark = pytest.mark.parametrize("device", ["cupy", "torch"], indirect=True)

_FIT_WITH_TF32 = """
import widemargin as wm
from widemargin.runtime import devices

devices.LIBRARIES = (devices.{library},)
if devices.LIBRARIES == (devices.TorchDevice,):
    import torch

    torch.set_float32_matmul_precision("high")
wm.SVC(device="cuda").fit([[0], [1]], [0, 1])
"""


def test_tf32_is_refused(device):
    """In a new process, since CuPy reads its setting once. GPUs before Ampere have no TF32."""
    if type(device).__name__ == "CuPyDevice":
        generation = int(device.place.compute_capability) // 10
    else:
        generation = sys.modules["torch"].cuda.get_device_capability(device.place)[0]
    if generation < 8:
        pytest.skip("this GPU has no TF32")
    command = [sys.executable, "-c", _FIT_WITH_TF32.format(library=type(device).__name__)]
    environment = os.environ | {"CUPY_TF32": "1"}
    ended = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert "lower precision, such as TF32" in ended.stderr


def test_running_out_of_memory_is_a_clear_error_and_leaves_the_gpu_usable(device, monkeypatch):
    X, y, _, _ = blobs()
    model, empty = wm.SVC(device="cuda"), device.empty
    with monkeypatch.context() as patch:
        patch.setattr(device, "empty", lambda shape, dtype: empty((1 << 40,), np.float32))
        with pytest.raises(wm.InputError, match="ran out of memory"):
            model.fit(X, y)
    assert model.fit(X, y).certificate_.converged
