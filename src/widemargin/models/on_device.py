"""The `device` parameter of the kernel models: what it refuses, and where a model predicts."""

import warnings

from widemargin.kernels.base import Kernel
from widemargin.kernels.matrix import KernelMatrix
from widemargin.kernels.on_device import DeviceMatrix, check_device_kernel
from widemargin.protocol.kernel_estimator import KernelEstimator, wants_landmarks
from widemargin.protocol.types import Samples
from widemargin.runtime.devices import CPU, Device, NoDeviceError, check_device_name, open_device
from widemargin.runtime.errors import InputError

MOST_THREADS = 8  # that feed one device; they share the interpreter, and more only queue for it


def check_device(model: KernelEstimator, kernel: Kernel) -> None:
    """Refuse what the model's device cannot fit. The other parameters have been checked."""
    check_device_name(model.device)
    if model.device == CPU:
        return
    check_device_kernel(kernel)
    lacking = {"n_landmarks": wants_landmarks(model)} | model._not_on_gpu(kernel)
    for name, is_asked in lacking.items():
        if is_asked:
            raise InputError(f"{name} does not run on a GPU. Use device='cpu'.")


def training_matrix(model: KernelEstimator, kernel: Kernel, X: Samples) -> KernelMatrix:
    device = open_device(model.device)
    if device is None:
        return KernelMatrix(kernel, X)
    model._device_at_fit = model.device
    return DeviceMatrix(kernel, X, device, model._threads)


def predicting_device(model: KernelEstimator) -> Device | None:
    """A model that has been taken away from the GPU that fitted it goes on with the CPU."""
    check_device_name(model.device)
    if model.device != CPU:
        check_device_kernel(model.kernel_)
    try:
        return open_device(model.device)
    except NoDeviceError:
        if model.device != model._device_at_fit:
            raise
    warnings.warn(
        f"This model was fitted on {model.device!r}, which is not available here, so it predicts "
        "on the CPU. set_params(device='cpu') silences this.",
        stacklevel=2,
    )
    return None
