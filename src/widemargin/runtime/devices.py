"""A GPU behind the array API, from CuPy or PyTorch. Every value that crosses goes through here."""

import contextlib
import importlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from widemargin.runtime.errors import InputError
from widemargin.runtime.extras import import_extra

CPU = "cpu"
_NAME = re.compile(r"cpu|cuda(?::([0-9]{1,4}))?")
_PROBE_SIZE = 256  # large enough for a library to choose its tensor cores


class NoDeviceError(InputError):
    """The GPU that was asked for is not there, or no library can reach it."""


class Device(ABC):
    """Arrays are made with NumPy's types, and are then worked on through `xp`.

    Attributes:
        xp: The array API namespace.
        place: The namespace's own object for this device.
        title: The hardware and the library, for people.
    """

    xp: ModuleType
    place: Any
    title: str
    has_float64 = True
    _out_of_memory: type[Exception] = MemoryError

    @abstractmethod
    def free_memory(self) -> int:
        """Bytes, with those that the library holds in its pool but does not use."""

    @abstractmethod
    def download(self, array: Any, out: np.ndarray | None = None) -> np.ndarray:
        """Waits for the device. `out` is C-contiguous, and of the array's shape and type."""

    def upload(self, values: np.ndarray) -> Any:
        return self.xp.asarray(np.ascontiguousarray(values), device=self.place)

    def host_buffer(self, count: int, dtype: DTypeLike) -> np.ndarray:
        """For repeated downloads. A GPU's is pinned, so that it is written without a detour."""
        return np.empty(count, dtype)

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
        return self.xp.empty(shape, dtype=self.type(dtype), device=self.place)

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
        return self.xp.zeros(shape, dtype=self.type(dtype), device=self.place)

    def cast(self, array: Any, dtype: DTypeLike) -> Any:
        return self.xp.astype(array, self.type(dtype), copy=False)

    def take(self, array: Any, positions: Any, axis: int = 0) -> Any:
        """`positions` are on the device, and none is negative."""
        return self.xp.take(array, positions, axis=axis)

    def type(self, dtype: DTypeLike) -> Any:
        return getattr(self.xp, np.dtype(dtype).name)

    def supports(self, dtype: DTypeLike) -> bool:
        return self.has_float64 or np.dtype(dtype) != np.float64

    @property
    def widest(self) -> np.dtype:
        return np.dtype(np.float64 if self.has_float64 else np.float32)

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Around all work on the device, on each thread that does any."""
        try:
            with self._current():
                yield
        except self._out_of_memory as error:
            raise InputError(
                f"The GPU ({self.title}) ran out of memory. Lower cache_size, use fewer rows, or "
                "use device='cpu'."
            ) from error

    def _current(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()


class CuPyDevice(Device):
    def __init__(self, number: int | None) -> None:
        self._cupy = cupy = _library("cupy")
        try:
            count = cupy.cuda.runtime.getDeviceCount()
        except cupy.cuda.runtime.CUDARuntimeError as error:
            raise NoDeviceError(f"CuPy finds no GPU ({error})") from error
        _check_number("CuPy", number, count)
        self.xp, self.place = _namespace("cupy"), cupy.cuda.Device(number)
        name = cupy.cuda.runtime.getDeviceProperties(self.place.id)["name"].decode()
        self.title = f"{name}, CuPy {cupy.__version__}"
        self._out_of_memory = cupy.cuda.memory.OutOfMemoryError

    def free_memory(self) -> int:
        with self._current():
            pooled = self._cupy.get_default_memory_pool().free_bytes()
            return int(self._cupy.cuda.runtime.memGetInfo()[0] + pooled)

    def download(self, array: Any, out: np.ndarray | None = None) -> np.ndarray:
        return np.asarray(array.get(out=out))

    def host_buffer(self, count: int, dtype: DTypeLike) -> np.ndarray:
        memory = self._cupy.cuda.alloc_pinned_memory(count * np.dtype(dtype).itemsize)
        return np.frombuffer(memory, dtype, count)

    def _current(self) -> contextlib.AbstractContextManager[object]:
        return self._cupy.cuda.Device(self.place.id)  # a new one, which no other thread has entered


class TorchDevice(Device):
    def __init__(self, number: int | None) -> None:
        self._torch = torch = _library("torch")
        _check_number("PyTorch", number, torch.cuda.is_available() and torch.cuda.device_count())
        self.xp = _namespace("torch")
        self.place = torch.device("cuda", torch.cuda.current_device() if number is None else number)
        self.title = f"{torch.cuda.get_device_name(self.place)}, PyTorch {torch.__version__}"
        self._out_of_memory = torch.cuda.OutOfMemoryError

    def free_memory(self) -> int:
        cuda, place = self._torch.cuda, self.place
        pooled = cuda.memory_reserved(place) - cuda.memory_allocated(place)
        return int(cuda.mem_get_info(place)[0] + pooled)

    def upload(self, values: np.ndarray) -> Any:
        # Memory that is not pinned has been read by the time this returns, so nothing need wait.
        values = np.require(values, requirements=["C", "A", "W"])
        if min(values.strides) < 0:  # one reversed row passes for contiguous
            values = values.copy()
        return self._torch.from_numpy(values).to(self.place, non_blocking=True, copy=True)

    def download(self, array: Any, out: np.ndarray | None = None) -> np.ndarray:
        if out is None:
            return np.asarray(array.to("cpu", copy=True).numpy())
        self._torch.from_numpy(out).copy_(array)
        return out

    def host_buffer(self, count: int, dtype: DTypeLike) -> np.ndarray:
        return np.asarray(self._torch.empty(count, dtype=self.type(dtype), pin_memory=True).numpy())

    def take(self, array: Any, positions: Any, axis: int = 0) -> Any:
        # The namespace's own spends three more launches on negative positions.
        return self._torch.index_select(array, axis, positions)


LIBRARIES: tuple[Callable[[int | None], Device], ...] = (CuPyDevice, TorchDevice)


def check_device_name(name: object) -> None:
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise InputError(f"device must be 'cpu', 'cuda', or 'cuda:N' for GPU N; got {name!r}.")


def open_device(name: str) -> Device | None:
    """From the first library that reaches it. None stands for the CPU."""
    check_device_name(name)
    if name == CPU:
        return None
    number, reasons = name.partition(":")[2], []
    for library in LIBRARIES:
        try:
            device = library(int(number) if number else None)
            _check_products(device)
        except NoDeviceError as error:
            reasons.append(str(error))
        else:
            return device
    raise NoDeviceError(
        f"Device {name!r} is not available: {', and '.join(reasons)}. It takes an NVIDIA GPU, and "
        "CuPy or PyTorch built for CUDA. Without them, use the device 'cpu'."
    )


def _library(name: str) -> ModuleType:
    title = {"cupy": "CuPy", "torch": "PyTorch"}[name]
    try:
        return importlib.import_module(name)
    except (ImportError, OSError) as error:
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == name
        problem = "is not installed" if is_absent else "cannot be loaded"
        raise NoDeviceError(f"{title} {problem}") from error


def _namespace(name: str) -> ModuleType:
    return import_extra(f"array_api_compat.{name}", "gpu", "A GPU")


def _check_number(library: str, number: int | None, count: int) -> None:
    if (number or 0) >= count:
        found = f"only {count}, numbered from 0" if count else "no GPU"
        raise NoDeviceError(f"{library} finds {found}")


def _check_products(device: Device) -> None:
    """TF32 keeps 10 of float32's 23 bits. It is off unless the process has switched it on."""
    value = np.float32(1 + 2.0**-16)
    with device.working():
        try:
            identity = device.upload(np.eye(_PROBE_SIZE, dtype=np.float32))
            product = device.cast((identity * float(value)) @ identity, np.float32)
            is_exact = device.download(product[0, :1])[0] == value
        except Exception as error:  # CuPy misses CUDA's libraries only when it first needs them
            cause = str(error).strip().partition("\n")[0]
            raise NoDeviceError(f"the GPU ({device.title}) cannot compute ({cause})") from error
    if not is_exact:
        raise InputError(
            "The GPU's float32 products are set to a lower precision, such as TF32, which is too "
            "coarse for kernel values. Unset CUPY_TF32; or for PyTorch, leave autocast and call "
            "torch.set_float32_matmul_precision('highest')."
        )
