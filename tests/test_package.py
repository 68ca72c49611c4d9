import subprocess
import sys

import widemargin


def test_importing_loads_nothing_heavy():
    code = "import sys, widemargin; print({'numba', 'numpy', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_every_public_name_exists_and_is_documented():
    for name in widemargin.__all__:
        assert getattr(widemargin, name).__doc__
