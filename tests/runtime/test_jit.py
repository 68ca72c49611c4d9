import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import widemargin

CALLEE = """
from widemargin.runtime.jit import jit
@jit(inline=True)
def answer(): return {}
"""
CALLER = """
from widemargin.callee import answer
from widemargin.runtime.jit import jit
@jit
def ask(): return answer()
print(ask(), sum(ask.stats.cache_hits.values()))
"""


@pytest.fixture
def package(tmp_path):
    """A copy of the runtime, with a compiled call from one file to another."""
    home = tmp_path / "widemargin"
    source = Path(widemargin.__file__).parent / "runtime"
    shutil.copytree(source, home / "runtime", ignore=shutil.ignore_patterns("__pycache__"))
    (home / "__init__.py").touch()
    (home / "caller.py").write_text(CALLER)
    (home / "callee.py").write_text(CALLEE.format(1))
    return home


def ask(package, **variables):
    environment = {name: value for name, value in os.environ.items() if "NUMBA" not in name}
    command = [sys.executable, "-B", "-W", "error", "-c", "import widemargin.caller"]
    return subprocess.check_output(command, cwd=package.parent, env=environment | variables).split()


def test_the_cache_is_used_until_a_callee_changes_or_it_is_damaged(package):
    assert [ask(package), ask(package)] == [[b"1", b"0"], [b"1", b"1"]]
    (package / "callee.py").write_text(CALLEE.format(2))
    assert ask(package) == [b"2", b"0"]
    for index in package.rglob("*.nbi"):
        index.write_bytes(index.read_bytes()[:40])
    assert ask(package) == [b"2", b"0"]


def test_code_runs_where_no_cache_can_be_written(package):
    blocked = package / "__pycache__"  # a file in the folder's place stops even the superuser
    blocked.touch()
    assert ask(package, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == [b"1", b"0"]
