import subprocess
import sys

from tests import penguins

WITHOUT_AVX2 = """
import collections, importlib.util, os, sys
folder = importlib.util.find_spec("polars").submodule_search_locations[0]
spec = importlib.util.spec_from_file_location("polars._cpu_check", f"{folder}/_cpu_check.py")
check = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(check)

class NoFlags(collections.UserDict):
    __contains__, __missing__ = lambda *_: True, lambda *_: False

check._read_cpu_flags, real = NoFlags, check.check_cpu_flags
check.check_cpu_flags = lambda *_: real("+avx2")

from widemargin.cli.main import main
try:
    main(sys.argv[1:])
finally:
    assert "polars._plr" not in sys.modules
"""


def test_a_processor_that_polars_would_die_on_gets_the_remedy(tmp_path):
    words = ["train", penguins.PATH, "-o", tmp_path / "model.wm"]
    done = subprocess.run([sys.executable, "-c", WITHOUT_AVX2, *words], capture_output=True)
    assert done.returncode == 2, done.stderr
    assert b'without AVX2. Run: pip install "polars[rtcompat]"' in done.stderr
