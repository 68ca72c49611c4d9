"""Systems that do not say how much memory is free."""

from types import SimpleNamespace

import psutil
import pytest

from widemargin.runtime import limits, memory

INSTALLED = 64 << 30


@pytest.mark.parametrize("platform", ["darwin", "win32"])
def test_a_job_is_refused_only_beyond_the_installed_memory(platform, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=INSTALLED))
    monkeypatch.setattr(limits, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr(limits, "_text", lambda path: "")
    monkeypatch.setattr(limits, "_own_cgroups", tuple)
    assert limits.available_memory() == INSTALLED // 2
    memory.require_memory(0.9 * INSTALLED, "It", "Do less")
    with pytest.raises(memory.TooLargeError):
        memory.require_memory(1.1 * INSTALLED, "It", "Do less")
