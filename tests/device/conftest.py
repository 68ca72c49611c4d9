"""The same tests run on the stand-ins, and on a real GPU with each library that reaches one."""

import functools
from pathlib import Path

import array_api_strict as strict
import pytest

from tests.device.stand_ins import StrictDevice, install
from widemargin.runtime import devices
from widemargin.solvers.gram import on_device as ridge
from widemargin.solvers.kernel.device import rows, variables

REAL = {"cupy": devices.CuPyDevice, "torch": devices.TorchDevice}


@functools.cache
def real_device(library):
    """No library is imported on a machine without NVIDIA's driver."""
    if not any(Path(node).exists() for node in ("/dev/nvidiactl", "/dev/dxg")):
        return "this machine has no NVIDIA GPU"
    try:
        return REAL[library](None)
    except devices.NoDeviceError as error:
        return str(error)


@pytest.fixture(autouse=True)
def small_rounds(monkeypatch):
    """So that small problems take many rounds and rungs, and no number leaves the device unseen."""
    monkeypatch.setattr(rows, "LARGEST_WORKING_SET", 96)
    monkeypatch.setattr(variables, "SENT_WHOLE_UP_TO", 4)
    monkeypatch.setattr(ridge, "FIRST_RANK", 32)
    monkeypatch.setattr(ridge, "_SMALLEST_PANEL", 200)
    for name in ("__bool__", "__float__", "__int__", "__index__"):
        monkeypatch.setattr(type(strict.zeros(1)), name, lambda _: pytest.fail("a hidden wait"))


@pytest.fixture(params=["device1", "no_float64", *REAL])
def device(request, monkeypatch):
    found = real_device(request.param) if request.param in REAL else StrictDevice(request.param)
    if isinstance(found, str):
        pytest.skip(found)
    return install(monkeypatch, found)


@pytest.fixture
def stand_in(monkeypatch):
    return install(monkeypatch, StrictDevice("device1"))
