import pytest

from tools import smoke


@pytest.mark.parametrize("check", smoke.QUICK)
def test_the_smoke_test_of_other_platforms_passes_here(check, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check()
