"""array-api-strict in the place of a GPU. Its devices refuse every copy that is not asked for."""

import array_api_strict as strict
import numpy as np

from widemargin.runtime import devices


class StrictDevice(devices.Device):
    """Notes the direction and the number of values of each transfer."""

    xp = strict

    def __init__(self, name, memory=1 << 30):
        self.place, self.title, self.memory = strict.Device(name), name, memory
        self.has_float64 = name != "no_float64"
        self.transfers = []

    def free_memory(self):
        return self.memory

    def upload(self, values):
        self.transfers.append(("up", values.shape))
        return super().upload(values.copy())

    def download(self, array, out=None):
        assert array.device == self.place
        self.transfers.append(("down", array.shape))
        values = np.from_dlpack(array.to_device(strict.Device("CPU_DEVICE"))).copy()
        if out is None:
            return values
        assert (out.shape, out.dtype, out.flags.c_contiguous) == (values.shape, values.dtype, True)
        out[...] = values
        return out

    def shapes(self, direction):
        return [shape for way, shape in self.transfers if way == direction]


def install(monkeypatch, device):
    """Make "cuda" mean this device, or with None, make it absent."""

    def library(number):
        if device is None:
            raise devices.NoDeviceError("there is no GPU")
        return device

    monkeypatch.setattr(devices, "LIBRARIES", (library,))
    return device
