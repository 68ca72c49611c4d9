"""Systems that do not say how much memory is free."""

import ctypes
from types import SimpleNamespace

import pytest

from widemargin.runtime import limits, memory

INSTALLED = 64 << 30


@pytest.mark.parametrize("platform", ["darwin", "win32"])
def test_a_job_is_refused_only_beyond_the_installed_memory(platform, monkeypatch):
    def fill(status):
        assert status[0] == ctypes.sizeof(status)
        status[1] = INSTALLED

    windows = SimpleNamespace(kernel32=SimpleNamespace(GlobalMemoryStatusEx=fill))
    pages = {"SC_PHYS_PAGES": INSTALLED // 4096, "SC_PAGE_SIZE": 4096}
    system = SimpleNamespace(sysconf=pages.get) if platform == "darwin" else SimpleNamespace()
    monkeypatch.setattr(ctypes, "windll", windows, raising=False)
    monkeypatch.setattr(limits, "os", system)
    monkeypatch.setattr(limits, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr(limits, "_text", lambda path: "")
    monkeypatch.setattr(limits, "_own_cgroups", tuple)
    assert limits.available_memory() == INSTALLED // 2
    memory.require_memory(0.9 * INSTALLED, "It", "Do less")
    with pytest.raises(memory.TooLargeError):
        memory.require_memory(1.1 * INSTALLED, "It", "Do less")
