import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import widemargin
from widemargin.runtime.compiling import processors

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


def python(package, code, **variables):
    environment = {name: value for name, value in os.environ.items() if "NUMBA" not in name}
    environment |= {"XDG_CACHE_HOME": str(package.parent / "user")} | variables
    command = [sys.executable, "-B", "-W", "error", "-c", code]
    return subprocess.check_output(command, cwd=package.parent, env=environment, text=True).split()


def ask(package, before="pass", **variables):
    """The answer, and whether it came from a cache."""
    answer, hits = python(package, f"{before}; import widemargin.caller", **variables)
    return int(answer), hits == "1"


def compiled_files(package):
    return list(package.glob("__pycache__/*/*"))


def ship(package, level):
    """As `tools/wheel.py` does."""
    cache = package.parent / "cache"
    ask(package, NUMBA_CACHE_DIR=str(cache), **as_processor(level))
    shutil.move(cache / "widemargin", package / "compiled")


def as_processor(level):
    return {"NUMBA_CPU_NAME": level.name, "NUMBA_CPU_FEATURES": level.features}


def test_the_cache_is_used_until_a_callee_changes_or_it_is_damaged(package):
    assert [ask(package), ask(package)] == [(1, False), (1, True)]
    (package / "callee.py").write_text(CALLEE.format(2))
    assert ask(package) == (2, False)
    [file] = compiled_files(package)  # the outdated one is gone
    assert len(str(file.relative_to(package))) < 80  # Windows allows a path 260 characters
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    assert ask(package) == (2, False)


@pytest.mark.skipif(sys.platform == "win32", reason="the user's folder cannot be moved")
def test_code_runs_where_no_cache_can_be_written(package):
    blocked = package / "__pycache__"  # a file in the folder's place stops even the superuser
    blocked.touch()
    assert ask(package, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == (1, False)


@pytest.mark.skipif(not processors.levels(), reason="no wheel's code suits this processor")
def test_a_wheel_s_code_serves_only_its_own_numba_and_python(package):
    ship(package, processors.levels()[-1])
    assert ask(package) == (1, True)
    assert not (package / "__pycache__").exists()  # so a read-only folder would do
    assert ask(package, "import numba; numba.__version__ += '.1'") == (1, False)
    assert ask(package, "import sys; sys.implementation.cache_tag = 'cpython-399'") == (1, False)


@pytest.mark.skipif(len(processors.levels()) < 2, reason="it takes AVX-512 to run both levels")
def test_a_wheel_s_code_for_a_higher_level_is_passed_over(package):
    higher, lower = processors.levels()
    ship(package, higher)
    assert ask(package, **as_processor(lower)) == (1, False)
    assert ask(package, **as_processor(higher)) == (1, True)


@pytest.mark.parametrize(
    ("architecture", "lacks", "expected"),
    [
        ("x86_64", "sse4a", ["x86-64-v4", "x86-64-v3"]),
        ("x86_64", "avx512bw", ["x86-64-v3"]),
        ("x86_64", "fma", []),
        ("arm64", "avx", ["generic"]),
        ("riscv64", "avx", []),
    ],
)
@pytest.mark.parametrize("lacking", ["host", "target"])
def test_a_level_needs_every_one_of_its_features(
    monkeypatch, architecture, lacks, expected, lacking
):
    features = dict.fromkeys(("host", "target"), processors._V4)
    features[lacking] = processors._V4.replace(f"+{lacks}", f"-{lacks}")
    monkeypatch.setattr(processors, "architecture", lambda: architecture)
    monkeypatch.setattr(processors, "get_host_cpu_features", lambda: features["host"])
    monkeypatch.setattr(processors, "target", lambda: processors.Processor("", features["target"]))
    assert [level.name for level in processors.levels()] == expected


def test_another_library_s_functions_compile_as_ever(package):
    """They may share built-ins that were compiled as our helpers."""
    (package / "callee.py").write_text(CALLEE.format("min(3, len((1, 2)))"))
    code = (
        "import gc, numba, widemargin.caller; "
        "print(numba.njit(lambda n: sum([min(3, k) for k in range(n)]))(5), gc.isenabled())"
    )
    assert python(package, code) == ["2", "0", "9", "True"]
