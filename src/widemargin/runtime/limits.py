"""The cores and the memory that this process may really use.

psutil knows no control groups, and joblib only the topmost, where Slurm and systemd set no limit.
"""

import functools
import math
import os
import sys
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")


def available_cores() -> int:
    """The least of the affinity mask, the container's quota and OMP_NUM_THREADS.

    joblib sets that variable in its workers, so nested fits share the machine.
    """
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    bounds = [cores, _cpu_quota(), int(requested) if requested.isdecimal() else None]
    return min((bound for bound in bounds if bound), default=1)


def thread_count(n_jobs: int | None) -> int:
    """Threads for an `n_jobs` parameter: None and -1 are all cores, -2 all but one, and so on."""
    if n_jobs is None:
        return available_cores()
    return max(1, int(n_jobs) if n_jobs > 0 else available_cores() + 1 + int(n_jobs))


def available_memory() -> int:
    """Bytes that can still be allocated, within the container's and the process's own limits."""
    bounds = [_free_system_memory(), *_room_under_ulimits()]
    for folder in _own_cgroups():
        for limit, usage in (
            ("memory.max", "memory.current"),
            ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes"),
        ):
            if most := _numbers(folder / limit):
                reclaimable = _page_cache((folder / limit).with_name("memory.stat"))
                bounds.append(most[0] - sum(_numbers(folder / usage)) + reclaimable)
    return max(0, min(bounds))


def _page_cache(statistics: Path) -> int:
    """What a group holds of files that it has read, and would give up before it is killed."""
    inactive, active, mapped, mapped_in_v1 = (
        _named_number(statistics, name) or 0
        for name in ("inactive_file", "active_file", "file_mapped", "mapped_file")
    )
    return inactive + max(0, active - mapped - mapped_in_v1)


def _room_under_ulimits() -> list[int]:
    """For `ulimit -v` and `ulimit -d`, which batch schedulers set."""
    if sys.platform != "linux":
        return []
    import resource

    rooms = []
    for kind, usage in ((resource.RLIMIT_AS, "VmSize:"), (resource.RLIMIT_DATA, "VmData:")):
        if (most := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            rooms.append(most - 1024 * (_named_number(Path("/proc/self/status"), usage) or 0))
    return rooms


def upper_bound(available: int) -> int:
    """The most that may be free, given `available_memory`, which off Linux is only a guess."""
    is_guess = sys.platform != "linux" and available == _installed_memory() // 2
    return _installed_memory() if is_guess else available


def _free_system_memory() -> int:
    kilobytes = _named_number(Path("/proc/meminfo"), "MemAvailable:")
    return _installed_memory() // 2 if kilobytes is None else kilobytes * 1024


def _installed_memory() -> int:
    import psutil  # takes 35 ms, so Linux goes without

    return psutil.virtual_memory().total


@functools.cache
def _cpu_quota() -> int | None:
    quotas = [_numbers(folder / "cpu.max") for folder in _own_cgroups()]
    quotas.append(
        [n for f in ("quota", "period") for n in _numbers(_CGROUP / f"cpu/cpu.cfs_{f}_us")]
    )
    return min((math.ceil(q[0] / q[1]) for q in quotas if len(q) == 2), default=None)


@functools.cache
def _own_cgroups() -> tuple[Path, ...]:
    """This process's control group and those above it; any of them may set a limit."""
    lines = _text(Path("/proc/self/cgroup")).splitlines()
    own = Path(next((line[4:] for line in lines if line.startswith("0::/")), ""))
    return tuple(_CGROUP / folder for folder in (own, *own.parents))


def _numbers(path: Path) -> list[int]:
    return [int(word) for word in _text(path).split() if word.isdecimal()]


def _named_number(path: Path, name: str) -> int | None:
    words = _text(path).split()
    return int(words[words.index(name) + 1]) if name in words else None


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
